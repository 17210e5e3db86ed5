"""Says what each of TVM's Relax passes promises, and what it asks for. A pass that is not listed keeps values."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from ...core.format.contract import HALF_PRECISION, Promise
from . import nodes as n
from .cases import INPUTS


def _batch_norms_are(training: bool) -> Callable[[n.Program], bool]:
    return lambda program: all(
        bool(b.value.attributes.get("training", True)) == training
        for b in program.bindings
        if isinstance(b.value, n.Op) and b.value.name == "nn.batch_norm"
    )


def _has_weights(program: n.Program) -> bool:
    return INPUTS in program.main.attributes


def _is_one_dataflow_block(program: n.Program) -> bool:
    return all(binding.dataflow for binding in program.main.body.bindings)


@dataclass(frozen=True)
class RelaxContract:
    """What one pass promises, and the conditions under which it can be held to that."""

    promise: Promise = Promise.KEEPS_VALUES
    #: Passes that must have run before it, and that must follow it before a build.
    needs: tuple[str, ...] = ()
    then: tuple[str, ...] = ()
    #: The programs whose meaning it keeps.
    applies: Callable[[n.Program], bool] = lambda program: True
    #: For an approximate pass, its error in units of float32's.
    coarseness: float = 1.0
    #: It rewrites one block at a time, so that is what is cut out of a test.
    by_block: bool = False
    #: Its result has kernels, so it is judged by a build.
    lowers: bool = False
    #: False if its result can only be built with a vendor's library.
    builds: bool = True
    #: It is a stage of every build, and has no meaning outside one.
    in_builds: bool = False
    #: False if it takes only functions of one form, which a context would break.
    spliced: bool = True
    #: The errors with which it states a limit on purpose.
    declines: str = "is not supported"

    @property
    def ignores_callers(self) -> bool:
        """Whether it may change the parameters of a function, and takes it for granted that nothing calls that."""
        return self.applies is _has_weights or self.promise is Promise.CRASH_ONLY


def _all(names: str, terms: RelaxContract) -> dict[str, RelaxContract]:
    return dict.fromkeys(names.split(), terms)


_LEGAL = ("LegalizeOps", "AnnotateTIROpPattern")
_BY_BLOCK = RelaxContract(by_block=True)
_CRASH = RelaxContract(Promise.CRASH_ONLY)
CONTRACTS = {
    **_all(
        "AdjustMatmulOrder CombineParallelMatmul ExpandMatmulOfSum RemoveRedundantReshape "
        "ReorderPermuteDimsAfterConcat ReorderTakeAfterMatmul",
        _BY_BLOCK,
    ),
    **_all(
        "CanonicalizeBindings ConvertToDataflow DeadCodeElimination EliminateCommonSubexpr "
        "ExpandTupleArguments FoldConstant InlinePrivateFunctions LambdaLift Normalize "
        "RemoveUnusedOutputs RemoveUnusedParameters ToNonDataflow TopologicalSort",
        RelaxContract(),
    ),
    **_all(
        "AttachGlobalSymbol CallTIRRewrite ComputePrimValue DispatchSampling DispatchSortScan "
        "KillAfterLastUse LowerAllocTensor LowerRuntimeBuiltin RemovePurityChecking "
        "RewriteDataflowReshape StaticPlanBlockMemory VMShapeLower",
        RelaxContract(in_builds=True, lowers=True),
    ),
    "LegalizeOps": RelaxContract(by_block=True, lowers=True),
    "AnnotateTIROpPattern": RelaxContract(needs=_LEGAL[:1], lowers=True),
    "FuseOps": RelaxContract(Promise.NEEDS_FOLLOW_UP, _LEGAL, ("FuseTIR",), by_block=True, lowers=True),
    "FuseTIR": RelaxContract(needs=(*_LEGAL, "FuseOps"), lowers=True),
    "FuseOpsByPattern": RelaxContract(
        Promise.NEEDS_FOLLOW_UP,
        then=("InlinePrivateFunctions",),
        by_block=True,
        declines="A cyclic dependency",
    ),
    "MergeCompositeFunctions": RelaxContract(Promise.NEEDS_FOLLOW_UP, ("FuseOpsByPattern",), builds=False),
    "FuseTransposeMatmul": RelaxContract(by_block=True, lowers=True),
    "DataflowUseInplaceCalls": RelaxContract(by_block=True, lowers=True),
    "AttachAttrLayoutFreeBuffers": RelaxContract(needs=_LEGAL[:1], applies=_has_weights, lowers=True),
    "ConvertLayout": RelaxContract(by_block=True, declines="Only support|not supported|Unsupported"),
    "DecomposeOpsForInference": RelaxContract(applies=_batch_norms_are(training=False), by_block=True),
    "DecomposeOpsForTraining": RelaxContract(applies=_batch_norms_are(training=True), by_block=True),
    "FoldBatchnormToConv2D": RelaxContract(applies=_batch_norms_are(training=False), by_block=True),
    # Polynomials stand for exp, erf and tanh.
    "FastMathTransform": RelaxContract(Promise.APPROXIMATE, coarseness=2**6, by_block=True, lowers=True),
    "ToMixedPrecision": RelaxContract(Promise.APPROXIMATE, coarseness=HALF_PRECISION, by_block=True),
    "BindParams": RelaxContract(Promise.CHANGES_SIGNATURE),
    "BindSymbolicVars": RelaxContract(Promise.CHANGES_SIGNATURE),
    "BundleModelParams": RelaxContract(Promise.CHANGES_SIGNATURE, applies=_has_weights),
    "LiftTransformParams": RelaxContract(
        Promise.CHANGES_SIGNATURE, applies=_has_weights, declines="should be the same"
    ),
    "Gradient": RelaxContract(
        Promise.CRASH_ONLY,
        applies=_is_one_dataflow_block,
        spliced=False,
        declines=r"gradient|only supports?|should have only one|must be a float scalar|not supported",
    ),
    **_all(
        "AllocateWorkspace AlterOpImpl IPCAllReduceRewrite LazyGetInput LazySetOutput LazyTransformParams "
        "LowerGPUIPCAllocStorage NormalizeGlobalVar RealizeVDevice RewriteCUDAGraph "
        "SpecializePrimFuncBasedOnCallSite SplitLayoutRewritePreproc UpdateParamType UpdateVDevice",
        _CRASH,
    ),
    "OptimizeLayoutTransform": _BY_BLOCK,
}
#: These write files, or start other compilers, so a stored program may not ask for them.
FORBIDDEN = re.compile(r"MetaSchedule\w*|RunCodegen|AttachExternModules|SplitCallTIRByPattern")
_EXTERNAL = re.compile(rb"call_(pure_)?extern|tvm_call_c?packed|call_llvm")


def contract(name: str) -> RelaxContract:
    return CONTRACTS.get(name, RelaxContract())


def builds(name: str, arguments: Mapping[str, Any]) -> bool:
    """Return whether the pass's result can be built.

    TVM says that it cannot legalise layouts with blocks, nor a convolution that changes its layout.
    """
    layouts = arguments.get("desired_layouts", {}).values()
    return contract(name).builds and not any(len(x) > 2 or re.search(r"\d", "".join(x)) for x in layouts)


def not_lowered(program: n.Program) -> str:
    """Return what a user's script has that `LegalizeOps` says it leaves alone, or ""."""
    declared = [type for function in program.functions.values() for type in function.parameters.values()]
    declared += [
        binding.type for binding in program.bindings if isinstance(binding.value, n.Cast) and binding.type
    ]
    if any(isinstance(type, n.Vague) for type in declared):
        return "an operator on a value whose shape or dtype the script leaves open"
    text = program.verbatim.text if program.verbatim else ""
    layouts = (re.findall(r"(data|out)_layout='(\w+)'", line) for line in text.splitlines())
    if re.search(r"layout='\w*\d", text) or any(len({name for _, name in found}) > 1 for found in layouts):
        return "a layout with blocks, or an operator that changes its layout"
    return ""


def describe(step: n.Step) -> str:
    """Return a step as the comment `# passes:` writes it."""
    arguments = ", ".join(f"{key}={value!r}" for key, value in step.arguments.items())
    return f"{step.name}({arguments})" if arguments else step.name


def unsafe_request(program: n.Program) -> str:
    """Return why running the program's passes could do more than rewrite it, or ""."""
    for step in program.steps:
        if not re.fullmatch(r"[A-Z]\w*", step.name, re.ASCII) or FORBIDDEN.fullmatch(step.name):
            return f"the pass {step.name} is not allowed"
    module = program.foreign.module if program.foreign else b""
    folds = any(step.name == "FoldConstant" for step in program.steps)
    if b"ffi.Module" in module or (folds and _EXTERNAL.search(module)):
        return "it holds compiled code, or a kernel that calls out and would be run"
    return ""


def _with_helpers(program: n.Program) -> Iterator[n.Step]:
    """Yield the program's passes that apply to it, each with those that must run before and after it."""
    done: set[str] = set()
    names = [step.name for step in program.steps]
    for index, step in enumerate(program.steps):
        terms = contract(step.name)
        # Once a signature has changed, our wrapper calls that function.
        if terms.ignores_callers and any(contract(x).promise is Promise.CHANGES_SIGNATURE for x in done):
            continue
        if terms.applies(program) and not terms.in_builds:
            yield from (n.Step(name) for name in terms.needs if name not in done)
            yield step
            later = [contract(name) for name in names[index + 1 :]]
            if not any(step.name in each.needs for each in later):
                yield from map(n.Step, terms.then)
            done |= {*terms.needs, step.name}
            if terms.promise is Promise.CRASH_ONLY or not builds(step.name, step.arguments):
                return


def plan(program: n.Program) -> list[n.Step]:
    """Return the passes to run, in order. A foreign part was recorded just before its pass, so it needs no others."""
    return list(program.steps if program.foreign else _with_helpers(program))

"""The short script in `issue.md` for a Relax program."""

from __future__ import annotations

from ....core.case import definition
from ....core.format import format_of
from ....core.format.contract import Promise
from ....core.outcome import Verdict
from ....programs.relax import nodes
from ....programs.relax.passes import ILL_FORMED, helpers_for
from ...short_scripts.recipe import Recipe, Request
from ..short_builds import IMPORTS, building, calling
from .oracles import oracle_of
from .oracles.rejection import RejectionOracle
from .oracles.round_trip import RoundTripOracle
from .oracles.types import TypesOracle
from .standalone import LIFT

_PARSING = "module = tvm.script.from_source(model)"
_WELL_FORMED = "relax.analysis.well_formed(module)"
#: Shapes and numbers come as Python values, and a tuple may hold others.
_FLATTENING = [
    "def arrays(y):",
    "    if isinstance(y, (tvm_ffi.Array, list, tuple)) and not isinstance(y, tvm_ffi.Shape):",
    "        return [array for part in y for array in arrays(part)]",
    "    return [y.numpy() if hasattr(y, 'numpy') else np.array(y)]",
    "outputs = arrays(result)",
]


def relax_recipe(request: Request) -> Recipe | None:
    """Return the lines that parse a module and do what its pipeline does, or None if that takes our own checks."""
    case, oracle = request.case, oracle_of(request.pipeline)
    program = definition(case)
    if not isinstance(program, nodes.Program) or program.foreign or program.is_opaque:
        return None
    script = Recipe(
        [*IMPORTS, "import tvm_ffi"], program=[format_of(case).script(case)], importing=[_PARSING]
    )
    is_mismatch = request.failure.verdict is Verdict.MISMATCH
    if oracle.compiles:
        return _compiling(script, request, program)
    if isinstance(oracle, RoundTripOracle):
        printed = "tvm.script.from_source(module.script(show_meta=True))"
        script.importing.append(f"tvm.ir.assert_structural_equal({printed}, module)")
    elif isinstance(oracle, RejectionOracle) and is_mismatch:
        script.importing = _ignoring_diagnostics("raise AssertionError('the ill-typed program is accepted')")
    elif oracle.judges_diagnostics and not isinstance(oracle, RejectionOracle):
        script.importing = _ignoring_diagnostics()
    elif not isinstance(oracle, TypesOracle):
        return None
    script.asserts = True
    return script


def _ignoring_diagnostics(*then: str) -> list[str]:
    body = [f"    {line}" for line in (_PARSING, *then)]
    return ["try:", *body, "except tvm.error.DiagnosticError:", "    pass  # This is the right answer."]


def _compiling(script: Recipe, request: Request, program: nodes.Program) -> Recipe | None:
    """Add the program's own passes, and then the build and the run as far as the failure takes those."""
    pipeline, failure = request.pipeline, request.failure
    steps = [step for step in pipeline.options.get("steps", ()) if step[0] not in pipeline.disabled]
    for name, arguments, promise in steps:
        changes_signature = promise == Promise.CHANGES_SIGNATURE and failure.site.phase == "run"
        if changes_signature or "complete" in helpers_for(name, promise, runs=False):
            return None
        if not all(word.isidentifier() for word in (name, *arguments)):
            return None
        call = ", ".join(f"{key}={value!r}" for key, value in arguments.items())
        script.compiling += [f"    module = relax.transform.{name}({call})(module)", f"    {_WELL_FORMED}"]
    if steps:
        script.compiling.insert(0, "with tvm.target.Target('llvm'):")
    if failure.verdict is Verdict.MISMATCH and failure.site.phase != "run":
        # Of the checks between passes, only this one is TVM's own.
        script.asserts = True
        return script if steps and ILL_FORMED in failure.key else None
    if not pipeline.runs:
        return script
    if script.program[0].count("@R.function") > len(program.functions):  # It has local functions.
        script.compiling.append(f"module = relax.transform.{LIFT}()(module)")
    script.compiling += building(pipeline)
    takes_tensors = all(isinstance(kind, nodes.Tensor) for kind in program.main.parameters.values())
    if failure.site.phase == "run" and not (takes_tensors and request.case.expected):
        return None
    script.running = [calling(request.case, list(request.case.inputs))]
    if failure.verdict is Verdict.MISMATCH:
        script.running += _FLATTENING
    return script

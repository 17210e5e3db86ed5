"""TVM: import to Relax, then the default pipeline and, for ONNX, the fusing one or passes that the user names.

Programs in its own formats, Relax and TIR, have modules of their own here.
"""

from __future__ import annotations

import re
from collections.abc import Sequence
from functools import cached_property
from importlib import import_module
from traceback import FrameSummary
from types import MappingProxyType
from typing import Any, cast

from msgspec.structs import replace

from ...core.backend import Code
from ...core.case import Array, Case, definition
from ...core.context import RunContext
from ...core.errors import HarnessError, UsageError, choose_all
from ...core.format import format_of
from ...core.pipeline import Pipeline
from ...core.run_options import RunOptions
from ...core.units import parse_names
from ..driven import DrivenBackend
from . import driver
from .messages import UNSUPPORTED
from .routes import ROUTES
from .targets import target_for

_OWN_FORMATS = ("relax", "tir")
#: Where a message goes on to quote the program.
_QUOTATION = re.compile(
    r",? (?:but (?:expression|got (?:`|[RT]\.|\w+\.shape: ))|for types \[|: An? (?:empty )?SeqStmt )"
)
_OP_DUMP = re.compile(r'ir\.Op\(span=.*?name="([\w.]+)".*?support_level=\d+\)')
#: What differs with the program, where the fault is the same.
_PARTICULARS = {
    r"type `prim\.\w+` as": "an expression as",
    r"PrimExpr .* in function": "an expression in function",
    r"Cannot decide m(?:ax|in)_value": "Cannot decide the extreme value",
}
_SPECIFIC = re.compile(r"/legalize_ops/|/frontend/torch/")
_SCRIPT = """\
def run(model, inputs):
    import onnx
    import tvm
    from tvm import relax
    from tvm.relax.frontend.onnx import from_onnx

    model = onnx.load_from_string(model)
    module = from_onnx(model)
    if not any(a.name == "training_mode" and a.i for node in model.graph.node for a in node.attribute):
        module = relax.transform.DecomposeOpsForInference()(module)
    target = tvm.target.Target({target!r})
    for name in {passes!r}:
        with target:
            module = getattr(relax.transform, name)()(module)
    executable = relax.build(module, target, relax_pipeline={pipeline})
    device = tvm.device(target.kind.name if "gpu" in target.keys else "cpu")
    arrays = [tvm.runtime.tensor(inputs[info.name], device) for info in model.graph.input if info.name in inputs]
    results = relax.VirtualMachine(executable, device)["main"](*arrays)
    results = results if len(model.graph.output) > 1 else [results]
    dtypes = [onnx.helper.tensor_dtype_to_np_dtype(info.type.tensor_type.elem_type) for info in model.graph.output]
    return [y.numpy() if hasattr(y, "numpy") else np.array(y, dtype) for y, dtype in zip(results, dtypes)]"""


def _why_unjudged(case: Case) -> str:
    """Why a user's script for the CPU has no value to compare, or "". Only a crash can then be found."""
    program = definition(case)
    if getattr(program, "target", "llvm") not in ("llvm", "c"):
        return ""
    if program.verbatim.unrunnable:
        return "it builds, but was not run"
    idle = case.format == "tir" and not (program.verbatim.unevaluable or format_of(case).output_names(case))
    return "it builds and runs, but writes no parameter" if idle else ""


class Tvm(DrivenBackend):
    name = "tvm"
    module = "tvm"
    requirement = "pytest-aifuzz[tvm]"
    formats = ("onnx", "torch", "keras", "relax", "tir")
    driver = driver
    routes = ROUTES
    timeout = 30.0
    slow_builds = True
    unneeded_modules = ("torch",)
    _has_fast_settings = True
    broad_passes = frozenset({"FoldConstant", "FuseOps", "FuseTIR", "LegalizeOps"})
    pass_aliases = MappingProxyType(
        {f"BF16{kind}Legalize": f"FP8{kind}Legalize" for kind in ("Compute", "Storage")}
    )
    defaults = MappingProxyType({"target": "llvm", "passes": ""})

    #: The passes that the user has named, for Relax and for TIR.
    _named: Sequence[str] = ()
    _named_for_tir: Sequence[str] = ()
    _gpu = False

    def load(self) -> None:
        super().load()
        if self.options["passes"]:
            low = self._tir.steps.PASSES
            named = choose_all(
                "pass", parse_names(self.options["passes"]), [*self.inquire("named_passes"), *low]
            )
            self._named = [name for name in named if name not in low]
            self._named_for_tir = [name for name in named if name in low]
        if (target := self.options["target"]) != self.defaults["target"]:
            try:
                self._gpu = self.inquire("is_gpu", target)
            except (HarnessError, UsageError) as error:
                raise UsageError(f"TVM refuses the target {target!r}: {error.__cause__}") from error

    def code(self) -> Code:
        return Code(("tvm",), ("libtvm*.so*",), bundled=True)

    def self_test(self) -> None:
        self._call("self_test")

    def pipelines(self, case: Case) -> Sequence[Pipeline]:
        return self._pipelines_for(case, RunOptions())

    def _pipelines_for(self, case: Case, run_options: RunOptions) -> Sequence[Pipeline]:
        if case.format == "relax":
            routes = list(self._relax.pipelines(case, self.options["target"], self._named, run_options))
            # In another interpreter that one takes a build too, and would be charged with the bugs of every build.
            return sorted(routes, key=lambda route: route.name == "normalize") if self._python else routes
        if case.format == "tir":
            return list(
                self._tir.pipelines(case, self.options["target"], self._gpu, self._named_for_tir, run_options)
            )
        if case.format != "onnx":
            return self.route_pipelines(case.format, target=self.options["target"])
        plain = {"target": self.options["target"], "passes": [], "fuse": False}
        if self._named:
            return [Pipeline("default", plain), Pipeline("named", {**plain, "passes": list(self._named)})]
        return [Pipeline("default", plain), Pipeline("fusing", {**plain, "fuse": True})]

    @cached_property
    def _relax(self) -> Any:
        """Imported late, since this module is imported just to see whether TVM is installed."""
        return import_module(".relax.pipelines", __name__)

    @cached_property
    def _tir(self) -> Any:
        return import_module(".tir.running", __name__)

    @cached_property
    def _relax_runner(self) -> Any:
        return self._relax.Runner()

    def _plainest(self, case: Case) -> Pipeline:
        if case.format == "relax":
            return cast(Pipeline, self._relax.plainest(self.options["target"]))
        if case.format == "tir":
            return cast(Pipeline, self._tir.plainest(self.options["target"], self._gpu))
        return super()._plainest(case)

    def watched_passes(self, format: str) -> Sequence[str]:
        if format == "tir":
            return () if self._python else list(self._tir.tir_passes.watched())
        return list(self._call("watched", format == "relax")) if format in ("onnx", "relax") else ()

    def _variants(self, case: Case, pipeline: Pipeline) -> Sequence[Case]:
        return list(self._relax.variants(case, pipeline)) if case.format == "relax" else [case]

    def passes(self, pipeline: Pipeline) -> Sequence[str]:
        if pipeline.export == "tir":
            return list(self._tir.passes(pipeline))
        return (
            list(self._relax.passes(pipeline))
            if pipeline.export == "relax" and not self._python
            else super().passes(pipeline)
        )

    def run(self, case: Case, pipeline: Pipeline, trace: RunContext) -> list[Array]:
        if case.format == "onnx":
            target = target_for(pipeline.options["target"], trace.run_options)
            pipeline = replace(pipeline, options={**pipeline.options, "target": target})
        if case.format not in _OWN_FORMATS:
            return super().run(case, pipeline, trace)
        script = getattr(definition(case), "verbatim", None)
        for note in script.notes() if script else ():
            trace.note(note)
        if script:
            trace.undefined = trace.undefined or _why_unjudged(case)
        if self._python is None and case.format == "tir":
            return list(self._tir.Run(self, case, pipeline, trace).outputs())
        if self._python is None:
            return list(self._relax_runner.run(case, pipeline, trace))
        own = self._own(case)
        source = own.remote_script(case, pipeline)
        with own.remote_errors(self, case, pipeline, trace):
            outputs = list(self._call("run_script", source, case.inputs, trace=trace))
        if script and script.unevaluable and pipeline.runs:
            import_module(".baseline", __name__).count(outputs, trace)
            return []
        return outputs if pipeline.runs else case.expected

    def _route_script(self, case: Case, pipeline: Pipeline) -> str | None:
        if case.format in _OWN_FORMATS:
            return str(self._own(case).script(case, pipeline))
        return super()._route_script(case, pipeline)

    def _own(self, case: Case) -> Any:
        return self._tir if case.format == "tir" else self._relax

    def is_unsupported(self, phase: str, message: str) -> bool:
        return phase in UNSUPPORTED and bool(UNSUPPORTED[phase].search(message))

    def summarise(self, message: str) -> str:
        """The first sentence, and the operator that it is about. What follows is a dump of the program."""
        line = _OP_DUMP.sub(r"'\1'", re.sub(r"^\[[\d:]+\] \S+ ", "", super().summarise(message))[:4000])
        for particular, general in _PARTICULARS.items():
            line = re.sub(particular, general, line)
        first, _, rest = line.partition(" However, ")
        first = _QUOTATION.split(first)[0]
        call = re.match(r"R\.[\w.]+", rest)
        return f"{first.strip()} ({call[0]})" if call else first.strip()

    def telling_frames(self, frames: list[FrameSummary]) -> list[FrameSummary]:
        """The innermost code that is specific to an operator, or else the innermost of all."""
        specific = [
            frame for frame in frames if frame.name.startswith("_impl_v") or _SPECIFIC.search(frame.filename)
        ]
        # Each version of an operator has a copy of its converter.
        return [
            FrameSummary(f.filename, f.lineno, re.sub(r"^_impl_v\d+", "_impl", f.name), line=f.line)
            for f in (specific or frames)[-1:]
        ]

    def script(self, pipeline: Pipeline) -> str:
        stock = "relax.get_default_pipeline(target)" if pipeline.options["fuse"] else '"default"'
        return _SCRIPT.format(**pipeline.options, pipeline=stock)

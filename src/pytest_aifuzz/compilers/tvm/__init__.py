"""The backend for Apache TVM. It passes each case on to the `Handler` for its kind of program.

This module is imported just to see whether TVM is installed, so it imports the costly handlers only on demand.
"""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from traceback import FrameSummary
from types import MappingProxyType

from ...core.backend import Code
from ...core.case import Array, Case
from ...core.context import RunContext
from ...core.errors import HarnessError, UsageError, choose_all
from ...core.pipeline import Condition, Pipeline, RunPlan
from ...core.run_options import RunOptions
from ...core.units import parse_names
from ..driven import DrivenBackend
from . import driver
from .handler import PRELIMINARY, Handler
from .messages import LEGALISER_LIMITS, UNSUPPORTED
from .onnx import OnnxHandler, onnx_script
from .routes import ROUTES, RouteHandler

#: Where a message goes on to quote the program.
_QUOTATION = re.compile(
    r",? (?:but (?:expression|got (?:`|[RT]\.|\w+\.shape: ))|for types \[|: An? (?:empty )?SeqStmt )"
)
#: The time and the place in the source, with which TVM's log starts a line.
_LOG_PREFIX = re.compile(r"^\[[\d:]+\] \S+ ")
_OP_DUMP = re.compile(r'ir\.Op\(span=.*?name="([\w.]+)".*?support_level=\d+\)')
#: What differs with the program, where the fault is the same.
_PARTICULARS = {
    r"type `prim\.\w+` as": "an expression as",
    r"PrimExpr .* in function": "an expression in function",
    r"Cannot decide m(?:ax|in)_value": "Cannot decide the extreme value",
}
#: The folders whose code is specific to an operator.
_SPECIFIC = re.compile(r"/legalize_ops/|/frontend/torch/")


def _handler_class(kind: str) -> type[Handler]:
    """Return the handler for a format, or for the `export` of a pipeline."""
    if kind == "relax":
        from .relax.handler import RelaxHandler

        return RelaxHandler
    if kind == "tir":
        from .tir.handler import TirHandler

        return TirHandler
    return OnnxHandler if kind == "onnx" else RouteHandler


class Tvm(DrivenBackend):
    """Builds and runs ONNX, torch, Keras, Relax and TIR programs with TVM."""

    name = "tvm"
    module = "tvm"
    requirement = "pytest-aifuzz[tvm]"
    formats = ("onnx", "torch", "keras", "relax", "tir")
    driver = driver
    routes = ROUTES
    timeout = 30.0
    slow_builds = True
    unneeded_modules = ("torch",)
    _case_seconds = 1.0
    _has_fast_settings = True
    _checked_beyond_scripts = ("relax", "tir")
    broad_passes = frozenset({"FoldConstant", "FuseOps", "FuseTIR", "LegalizeOps"})
    pass_aliases = MappingProxyType(
        {f"BF16{kind}Legalize": f"FP8{kind}Legalize" for kind in ("Compute", "Storage")}
    )
    defaults = MappingProxyType({"target": "llvm", "passes": ""})

    #: The passes that the user has named in the option "passes", for Relax and for TIR.
    relax_passes: Sequence[str] = ()
    tir_passes: Sequence[str] = ()
    target_is_gpu = False
    _handlers: Mapping[str, Handler] = MappingProxyType({})

    @property
    def target(self) -> str:
        return self.options["target"]

    @property
    def is_remote(self) -> bool:
        """Whether TVM runs in another interpreter."""
        return self._python is not None

    def _handler(self, kind: str) -> Handler:
        """Return this backend's handler for a format, or for the `export` of a pipeline."""
        handler = self._handlers.get(kind)
        # The backend of another build is a shallow copy, and must neither use nor change the original's handlers.
        if handler is None or handler.backend is not self:
            handler = _handler_class(kind)(self)
            self._handlers = {**self._handlers, kind: handler}
        return handler

    def load(self) -> None:
        super().load()
        if self.options["passes"]:
            from ...programs.tir.steps import PASSES

            known = [*self.inquire("named_passes"), *PASSES]
            named = choose_all("pass", parse_names(self.options["passes"]), known)
            self.relax_passes = [name for name in named if name not in PASSES]
            self.tir_passes = [name for name in named if name in PASSES]
        if self.target != self.defaults["target"]:
            try:
                self.target_is_gpu = self.inquire("is_gpu", self.target)
            except (HarnessError, UsageError) as error:
                raise UsageError(f"TVM refuses the target {self.target!r}: {error.__cause__}") from error

    def code(self) -> Code:
        return Code(("tvm",), ("libtvm*.so*",), bundled=True)

    def self_test(self) -> None:
        self._call("self_test")

    def pipelines(self, case: Case) -> Sequence[Pipeline]:
        return self._pipelines_for(case, RunOptions())

    def _pipelines_for(self, case: Case, run_options: RunOptions) -> Sequence[Pipeline]:
        return self._handler(case.format).pipelines(case, run_options)

    def _plainest(self, case: Case) -> Pipeline:
        return self._handler(case.format).plainest(case)

    def _is_preliminary(self, pipeline: Pipeline) -> bool:
        return bool(pipeline.options.get(PRELIMINARY))

    def _variants(self, case: Case, pipeline: Pipeline) -> Sequence[Case]:
        return self._handler(case.format).variants(case, pipeline)

    def passes(self, pipeline: Pipeline) -> Sequence[str]:
        return self._handler(pipeline.export or "onnx").passes(pipeline)

    def watched_passes(self, format: str) -> Sequence[str]:
        return self._handler(format).watched_passes()

    def run(self, case: Case, pipeline: Pipeline, trace: RunContext) -> list[Array]:
        return self._handler(case.format).run(case, pipeline, trace)

    def _conditions(self, case: Case) -> Mapping[str, Condition]:
        return self._handler(case.format).conditions(case)

    def _production(self, case: Case, conditions: tuple[str, ...]) -> Pipeline | None:
        return self._handler(case.format).production(case, conditions)

    def _production_of_route(
        self, case: Case, route: Pipeline, conditions: tuple[str, ...]
    ) -> Pipeline | None:
        return self._handler(case.format).production_of_route(case, route, conditions)

    def _run_in_turn(
        self, case: Case, pipeline: Pipeline, plan: RunPlan, trace: RunContext
    ) -> list[tuple[list[Array], int]]:
        return self._handler(case.format).run_in_turn(case, pipeline, plan, trace)

    def _production_script(self, case: Case, pipeline: Pipeline) -> str:
        return self._handler(case.format).production_script(case, pipeline)

    def script(self, pipeline: Pipeline) -> str:
        return onnx_script(pipeline)

    def _route_script(self, case: Case, pipeline: Pipeline) -> str | None:
        return self._handler(case.format).script(case, pipeline)

    def is_unsupported(self, phase: str, message: str) -> bool:
        return phase in UNSUPPORTED and bool(UNSUPPORTED[phase].search(message))

    def _declines_in_pass(self, message: str) -> bool:
        return bool(re.search(LEGALISER_LIMITS, message))

    def summarise(self, message: str) -> str:
        """Return the first sentence, and the operator that it is about. What follows is a dump of the program."""
        line = _LOG_PREFIX.sub("", super().summarise(message))[:4000]
        line = _OP_DUMP.sub(r"'\1'", line)
        for particular, general in _PARTICULARS.items():
            line = re.sub(particular, general, line)
        first, _, rest = line.partition(" However, ")
        first = _QUOTATION.split(first)[0]
        call = re.match(r"R\.[\w.]+", rest)
        return f"{first.strip()} ({call[0]})" if call else first.strip()

    def telling_frames(self, frames: list[FrameSummary]) -> list[FrameSummary]:
        """Return the innermost code that is specific to an operator, or else the innermost of all."""
        specific = [
            frame for frame in frames if frame.name.startswith("_impl_v") or _SPECIFIC.search(frame.filename)
        ]
        # Each version of an operator has a copy of its converter.
        return [
            FrameSummary(f.filename, f.lineno, re.sub(r"^_impl_v\d+", "_impl", f.name), line=f.line)
            for f in (specific or frames)[-1:]
        ]

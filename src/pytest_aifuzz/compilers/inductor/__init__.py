"""Inductor, the compiler behind `torch.compile`."""

from __future__ import annotations

import os
import re
import shutil
import sys
from collections.abc import Sequence
from contextlib import nullcontext, suppress
from traceback import FrameSummary

from msgspec.structs import replace

from ...core.case import Array, Case, definition
from ...core.context import ALL_PASSES, PastFocus, RunContext
from ...core.errors import HarnessError
from ...core.format import load_format
from ...core.outcome import Tolerance
from ...core.pipeline import Pipeline
from ...oracles.numerics import close
from ...programs.calls.format import no_monitor
from ...programs.torch_programs.program import Program
from ..driven import DrivenBackend
from ..route import Route
from . import building, driver, watching
from .promise import BuildRationing
from .running import compile_and_run
from .steps import LAYERS, SWITCHES, arguments_without
from .watching import Watch

#: Dynamo says so when it meets what it cannot put into one graph, and AOTAutograd for writes that it cannot replay.
_UNSUPPORTED = re.compile(
    r"^(Unsupported|UserError|NotImplementedError)\b|DynamicOutputShapeException|DataDependentOutputException"
    r"|GuardOnDataDependentSymNode|UnsupportedOperatorException|aot_autograd\(\) does not yet handle"
    r"|which is not supported when compiling with dynamic shapes|but at least one input is mutated and is being compiled"
    r"|a tensor being mutated that has internal overlap"
)
_WRAPPING = re.compile(r"^backend='\w+' raised:")
_GENERATED = re.compile(r"[a-z0-9]{40,}\.py$|^<eval_with_key>")
#: The first line has only numbers, which are masked, so it would be the same for every operator.
_WRONG_LAYOUT = re.compile(r"^expected size .*\nError in op: torch\.ops\.(\w+\.\w+)")
#: Dynamo's first line is the same whichever operator has failed, and why.
_FAKE_CALL = re.compile(
    r"with fake tensors: call_\w+ (?:<[^>]*?(?:method|function) '?)?([\w.]+).*?\): got \w+\(['\"]?(.*?)(?:\\n|['\"]?\)$)",
    re.MULTILINE,
)
_FAKE_TENSOR = re.compile(r"(?<=outputs )FakeTensor\(.*")
_CXX_ERROR = re.compile(r"\berror: (.+)")


def _has_one_graph(case: Case) -> bool:
    """Say whether all is compiled before anything runs. A backward graph or another size is compiled later."""
    program = definition(case)
    return not (isinstance(program, Program) and (program.gradients or program.earlier_call))


class Inductor(DrivenBackend):
    """The backend of `torch.compile`. Disabling a layer stops before it, and `watching` leaves out the finer steps."""

    name = "inductor"
    module = "torch"
    requirement = "pytest-aifuzz[torch]"
    formats = ("torch",)
    driver = driver
    routes = (Route("default", "torch", "module", compile_and_run, modules=["torch._inductor.compile_fx"]),)
    broad_passes = frozenset(
        [*LAYERS, *SWITCHES, "remove_noop_ops", "reinplace_inplaceable_ops", "reorder_for_locality"]
    )
    timeout = 60.0
    _case_seconds = 5.0
    _has_fast_settings = True

    _rationing: BuildRationing | None = None
    #: The error of the first build, "" if there was none, or None before it.
    _broken: str | None = None

    def load(self) -> None:
        super().load()
        wanted = os.environ.get("CXX") or ("clang++" if sys.platform == "darwin" else "g++")
        if not shutil.which(wanted):
            raise HarnessError(f"inductor needs the C++ compiler {wanted}; install it, or set CXX")

    def prepare(self, format: str) -> None:
        super().prepare(format)
        if self._python is None and self._broken is None:  # Each child would otherwise spend seconds on this.
            self._warm_up()

    def start(self) -> None:
        if self._python and self._interpreter:
            return
        super().start()
        if self._python or self._broken is None:
            self._warm_up()
        if self._broken:
            raise HarnessError(f"inductor cannot build even a trivial program here: {self._broken}")

    def _warm_up(self) -> None:
        """Build a trivial program. The first build probes the processor and precompiles headers, for half a minute."""
        building.remove_leftovers()
        case, self._broken = load_format("torch").trivial(), ""
        try:
            with no_monitor():
                super().run(case, self.pipelines(case)[0], RunContext())
        except Exception as error:
            self._broken = str(error)

    def pipelines(self, case: Case) -> Sequence[Pipeline]:
        return self.route_pipelines("torch")

    def passes(self, pipeline: Pipeline) -> Sequence[str]:
        """Return the steps that any program meets. `run` adds those of the case at hand."""
        return [*LAYERS, *SWITCHES]

    def watched_passes(self, format: str) -> Sequence[str]:
        if self._python:
            return ()
        return [*watching.GRAPH_PASSES, *watching.registered_patterns(), *watching.FUSIONS]

    def run(self, case: Case, pipeline: Pipeline, trace: RunContext) -> list[Array]:
        options, program = trace.run_options, definition(case)
        asked = replace(pipeline, options=arguments_without(pipeline.disabled))
        if self._python:
            return super().run(case, asked, trace)
        if options.disabled == ALL_PASSES:
            trace.observations.passes[pipeline.name] = self._steps_of(case, pipeline)
        if not (options.fast_settings or pipeline.disabled):
            # A failure is confirmed in this way, so that it cannot be due to how we watch and build.
            with building.scratch_cache(), watching.reporting_phases(trace, _has_one_graph(case)):
                return super().run(case, asked, trace)
        is_hasty = options.fast_settings and not options.as_shipped
        if is_hasty and not options.focus and isinstance(program, Program):
            self._rationing = self._rationing or BuildRationing()
            if not self._rationing.is_promising(program) and (outputs := self._unbuilt(case, asked, trace)):
                return outputs
        return self._run_here(case, asked, trace, Watch(pipeline.disabled), is_hasty)

    def _run_here(
        self, case: Case, pipeline: Pipeline, trace: RunContext, watch: Watch, is_hasty: bool
    ) -> list[Array]:
        has_one_graph = _has_one_graph(case)
        # Most errors come before any kernel is built, so a run that is only to show one needs no C++ compiler.
        needs_kernels = not (has_one_graph and trace.last_phase == "compile")
        with (
            building.scratch_cache(),
            building.joint_builds(needs_kernels) if is_hasty else nullcontext(),
            watching.reporting_phases(trace, may_stop=has_one_graph),
            watch.active(),
        ):
            try:
                return super().run(case, pipeline, trace)
            finally:
                trace.fired([*watch.rewrites, *watch.fusions])

    def _unbuilt(self, case: Case, pipeline: Pipeline, trace: RunContext) -> list[Array] | None:
        """Return the outputs of all layers but the kernels, if they are right. Only a real build can accuse Inductor."""
        with suppress(Exception):
            outputs = self._run_here(case, pipeline, trace, Watch([watching.EVERY_LOWERING]), is_hasty=True)
            pairs = zip(case.expected, outputs, strict=True)
            if all(
                (y.shape, y.dtype) == (got.shape, got.dtype) and close(y, got, Tolerance())
                for y, got in pairs
            ):
                return outputs
        return None

    def _steps_of(self, case: Case, pipeline: Pipeline) -> tuple[str, ...]:
        """Return the steps that this case meets. The finer ones come after the layers, so they are suspected first."""
        watch, apart = Watch(()), RunContext()
        apart.last_phase = "compile"
        with suppress(Exception, PastFocus):
            self._run_here(case, pipeline, apart, watch, is_hasty=True)
        return (*LAYERS, *watch.decompositions, *watch.rewrites, *watch.lowerings, *SWITCHES)

    def is_unsupported(self, phase: str, message: str) -> bool:
        return bool(_UNSUPPORTED.search(message))

    def telling_frames(self, frames: list[FrameSummary]) -> list[FrameSummary]:
        """Return the innermost frame. Generated code has another file in each build, so only its function counts."""
        return [
            FrameSummary("generated code", 0, frame.name, line="")
            if _GENERATED.search(frame.filename)
            else frame
            for frame in frames[-1:]
        ]

    def summarise(self, message: str) -> str:
        if "C++ compile error" in message[:200] and (
            error := _CXX_ERROR.search(message.partition("Output:")[2])
        ):
            return f"the generated C++ does not compile: {error[1]}"
        if failed := _FAKE_CALL.search(message[:8000]):
            return f"{failed[1]} fails on fake tensors: {failed[2]}"
        if operator := _WRONG_LAYOUT.search(message[:2000]):
            return f"{operator[1]} gives other sizes or strides than its meta function"
        return _FAKE_TENSOR.sub("a tensor", super().summarise(_WRAPPING.sub("", message)))

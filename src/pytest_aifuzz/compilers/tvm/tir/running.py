"""Runs a TIR program through one of its pipelines."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from typing import Any

from msgspec.structs import replace

from ....core.backend import Backend
from ....core.case import Array, Case, definition
from ....core.context import UNOPTIMISED_RUN, RunContext
from ....core.errors import RemoteError, Unsupported
from ....core.messages import headline
from ....core.outcome import Failed, Failure, FailureSite, Verdict
from ....core.pipeline import Pipeline
from ....oracles.errors import failure_of, raise_if_our_fault
from ....programs.tir import cases, scheduling, steps
from ....programs.tir.program import Program
from .. import baseline
from ..messages import EXPLAINED, SCRIPT_FAULTS, TIR_LIMITS
from ..targets import target_for
from . import builds
from . import passes as tir_passes
from . import pipelines as routes
from .faults import first_fault
from .pipelines import DEVICE, NVCC, POCL, STEPS, passes, pipelines, plainest, unexecuted
from .scripts import remote_script, script
from .tools import compile_cuda, handlers_kept

__all__ = ["Run", "passes", "pipelines", "plainest", "remote_errors", "remote_script", "script", "unexecuted"]


def _raise_if_declined(error: Exception, program: Program, backend: Backend) -> None:
    text, script = f"{type(error).__name__}: {error}", program.verbatim
    # Nothing vouches for such a script, so where TVM explains why it refuses it as it stands, TVM may be right.
    doubtful = (
        script
        and (script.unevaluable or script.unrunnable)
        and program.plain == replace(program, target="llvm")
    )
    if (
        TIR_LIMITS.search(text)
        or (script and SCRIPT_FAULTS.search(text))
        or (doubtful and EXPLAINED.match(text))
    ):
        raise Unsupported(headline(error, backend.summarise(str(error)))) from error


def _refusal(error: Exception) -> Unsupported:
    said = re.search(r"error: .*", str(error))
    return Unsupported(f"TVM refuses the program: {said[0] if said else headline(error)}")


@contextmanager
def remote_errors(backend: Backend, case: Case, pipeline: Pipeline, trace: RunContext) -> Iterator[None]:
    """Give the errors of another interpreter the meaning that they have in this one."""
    try:
        yield
    except RemoteError as error:
        raise_if_our_fault(error, backend.name)
        if trace.site.phase == "import":
            raise _refusal(error) from error
        if trace.site.phase != UNOPTIMISED_RUN:
            _raise_if_declined(error, routes.planned(case, pipeline), backend)
        if type(error).__name__ == "AssertionError" and error.starts_in_driver:
            message, _, detail = str(error).partition("\n")
            raise Failed(Failure(Verdict.MISMATCH, trace.site, message, detail=detail)) from None
        raise


class Run:
    def __init__(
        self, backend: Backend, case: Case, pipeline: Pipeline, trace: RunContext, exact: bool = False
    ) -> None:
        #: The steps that TVM refused, with its reasons.
        self.refusals: dict[str, str] = {}
        self._backend, self._case, self._pipeline, self._trace = backend, case, pipeline, trace
        self._program = routes.planned(case, pipeline)
        self._watch = tir_passes.Watch(self._program.source, exact)
        #: The steps that TVM took, each with the module after it.
        self._history: list[tuple[str, Any]] = []
        self._seed: Any = None

    def outputs(self) -> list[Array]:
        module = self._scheduled()
        if self._pipeline.name == STEPS:
            self._blame_a_step()
            return self._case.expected
        try:
            outputs = self._built(module, self._pipeline)
        except Failed:
            self._blame_a_step()
            raise
        if self._differ(outputs):
            self._blame_a_step()
        return outputs

    def _differ(self, outputs: list[Array]) -> bool:
        expected = self._case.expected
        return outputs is not expected and bool(cases.difference(self._program.kernel, expected, outputs))

    @property
    def _at_the_steps(self) -> FailureSite:
        return FailureSite(self._backend.name, routes.of_steps(self._program), "compile")

    def _builds_right(self, module: Any) -> bool:
        place = self._at_the_steps
        assert place.pipeline
        self._trace.last_phase = "run"
        with suppress(Failed), self._trace.at(place):
            return not self._differ(self._built(module, place.pipeline))
        return False

    def _blame_a_step(self) -> None:
        """Only if a build shows the fault too, since that is all that a reproducer can do."""
        if not (self._case.expected and (fault := first_fault(self._case, self._history))):
            return
        modules, place = [self._seed, *(module for _, module in self._history)], self._at_the_steps
        if self._builds_right(modules[-1]) or not (fault.certain or self._builds_right(modules[fault.place])):
            return
        blame = (steps.name_of(self._history[fault.place][0]),)
        raise Failed(Failure(Verdict.MISMATCH, place, fault.message, fault.message, fault.detail, blame))

    @contextmanager
    def _blaming(self, suspects: Sequence[str]) -> Iterator[None]:
        """The first of `suspects`, as the list is at the time of an error, is at work."""
        try:
            yield
        except Exception as error:
            if self._trace.site.phase != UNOPTIMISED_RUN:
                _raise_if_declined(error, self._program, self._backend)
            failure = failure_of(error, self._case, self._trace.site, self._backend)
            raise Failed(replace(failure, blame=tuple(suspects[:1]))) from error

    def _scheduled(self) -> Any:
        program = self._program
        if not isinstance(definition(self._case), Program):
            self._trace.phase("compile")
            return self._case.program
        try:
            sch = scheduling.start(program)
        except Exception as error:
            raise_if_our_fault(error, self._backend.name)
            raise _refusal(error) from error
        self._seed = sch.mod
        self._trace.phase("compile")
        with self._trace.at(self._at_the_steps):
            for step in program.steps:
                with self._blaming([steps.name_of(earlier) for earlier, _ in self._history[-1:]]):
                    sch.copy()
                with self._blaming([steps.name_of(step)]):
                    sch, reason = scheduling.applied(sch, steps.function(step))
                if reason:
                    self.refusals[step] = reason
                    self._trace.note(f"TVM refuses this step, so it was left out: {step}")
                else:
                    self._history.append((step, sch.mod))
        if program.target != "cuda" and any("async_stages" in step for step, _ in self._history):
            raise Unsupported("only CUDA has asynchronous stages")
        gpu = program.target in steps.GPU_TARGETS
        if routes.checks_soundness(program) and (why := builds.unsound(sch, gpu)):
            raise Unsupported(f"the schedule is not sound: {why}")
        return sch.mod

    def _built(self, module: Any, pipeline: Pipeline) -> list[Array]:
        import tvm

        program, trace, watch = self._program, self._trace, self._watch
        named, config, hosts = pipeline.options["target"], program.config, list[str]()
        target = target_for(named, trace.run_options)
        if target != named and not pipeline.options.get("asserts"):
            config = config | {"tirx.disable_assert": True}
        instruments = [watch.instrument(), *[builds.launches(hosts)] * (pipeline.name == POCL)]
        off = tir_passes.qualified(pipeline.disabled)
        watch.running.clear()
        try:
            with (
                self._blaming(watch.running),
                tvm.transform.PassContext(config=config, disabled_pass=off, instruments=instruments),
            ):
                for name in program.passes:
                    watch.by_hand = name
                    module, watch.by_hand = builds.after_passes(module, target, [name]), ""
                library = tvm.tirx.build(module, target, program.pipeline)
        finally:
            trace.fired(watch.fired)
        with self._blaming([]):
            if pipeline.name == NVCC:
                compile_cuda(library.imports[0].inspect_source())
            if not pipeline.runs:
                return self._case.expected
            library = builds.through_c(library) if target == "c" else library
            script = program.verbatim
            plain = (
                tvm.tirx.build(scheduling.start(program.plain).mod, baseline.TARGET, program.pipeline)
                if script and script.unevaluable
                else None
            )
        trace.phase("run")
        with self._blaming([]), trace.active():
            try:
                return self._compared(library, plain) if plain else self._execute(library, pipeline, hosts)
            except AssertionError as error:
                message, _, detail = str(error).partition("\n")
        raise Failed(Failure(Verdict.MISMATCH, trace.site, message, detail=detail))

    def _compared(self, library: Any, plain: Any) -> list[Array]:
        buffers, unit = routes.buffers(self._program, self._case), baseline.rounding(self._program.text)
        runs = [partial(builds.executed, each, buffers) for each in (plain, library)]
        baseline.count(baseline.compared(runs[0], runs[1], self._case.inputs, unit), self._trace)
        return []

    def _execute(self, library: Any, pipeline: Pipeline, hosts: list[str]) -> list[Array]:
        import tvm

        buffers, inputs = routes.buffers(self._program, self._case), self._case.inputs
        if pipeline.name == POCL:
            with handlers_kept():
                return builds.on_pocl(library, hosts[0], buffers, inputs)
        device = tvm.target.Target(pipeline.options["target"]).kind.name if pipeline.name == DEVICE else "cpu"
        if not tvm.device(device).exist:
            raise NotImplementedError(f"there is no {device} device")
        return builds.executed(library, buffers, inputs, device)

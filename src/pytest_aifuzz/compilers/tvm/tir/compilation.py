"""Runs a TIR program through one of its pipelines, in this process."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from typing import Any

from msgspec.structs import replace

from ....core.backend import Backend
from ....core.case import Array, Case, definition
from ....core.context import UNOPTIMISED_RUN, RunContext
from ....core.errors import Unsupported
from ....core.outcome import Failed, Failure, FailureSite, Verdict
from ....core.pipeline import Pipeline, RunPlan
from ....oracles.errors import failure_of, raise_if_our_fault
from ....oracles.outputs import allowed
from ....programs.tir import cases, scheduling, sizes, steps
from ....programs.tir.program import Program
from ....programs.tvmscript.answers import WrongAnswer
from ....remote import reuse
from .. import baseline
from ..targets import NATIVE, target_of
from . import builds, pipelines, pocl, soundness
from .errors import mismatch, raise_if_declined, refusal
from .faults import first_fault
from .passes import PassTracker, qualified
from .pipelines import DEVICE, NVCC, POCL, STEPS
from .tools import compile_cuda, handlers_kept


class Compilation:
    """Schedules, builds and runs one case, and blames the step or the pass that is at work when that fails."""

    def __init__(
        self, backend: Backend, case: Case, pipeline: Pipeline, trace: RunContext, exact: bool = False
    ) -> None:
        """With `exact`, a pass has fired only if its change shows in the text."""
        #: The steps that TVM refused, with its reasons.
        self.refusals: dict[str, str] = {}
        self._backend, self._case, self._pipeline, self._trace = backend, case, pipeline, trace
        self._program = pipelines.planned(case, pipeline)
        self._tracker = PassTracker(self._program.source, exact)
        #: The steps that TVM took, each with the module after it.
        self._history: list[tuple[str, Any]] = []
        self._unscheduled: Any = None

    def outputs(self) -> list[Array]:
        """Return the outputs, which are the expected ones if nothing is run. Raises `Failed` or `Unsupported`."""
        module = self._scheduled()
        if self._pipeline.name == STEPS:
            self._blame_a_step()
            return self._case.expected
        try:
            outputs = self._build_and_run(module, self._pipeline)
        except Failed:
            self._blame_a_step()
            raise
        if self._differ(outputs):
            self._blame_a_step()
        return outputs

    def results(self, plan: RunPlan) -> list[tuple[list[Array], int]]:
        """Build once, and return what `run_in_turn` does."""
        library = self._build(self._scheduled(), self._pipeline, [])
        layouts = [pipelines.buffers_for(self._program, each) for each in (plan.inputs, *plan.others)]
        execute = builds.executor(library, layouts, pipelines.threads(self._pipeline))
        self._trace.phase("run")
        with self._blaming([]):
            return [(outputs, count) for outputs, count in reuse.run_in_turn(execute, *plan)]

    def _differ(self, outputs: list[Array]) -> bool:
        """Say whether outputs are wrong by more than another order of the kernel's sums explains."""
        case = self._case
        if outputs is case.expected or not cases.difference(self._program.kernel, case.expected, outputs):
            return False
        if not sizes.long_extents(case):
            return True
        # No fixed tolerance suits a long sum.
        bounds, _ = allowed(case, self._trace.run_options.tolerance, outputs)
        return any(limits.wrong(y).any() for limits, y in zip(bounds, outputs, strict=True))

    @property
    def _site_of_steps(self) -> FailureSite:
        return FailureSite(self._backend.name, pipelines.of_steps(self._program), "compile")

    def _builds_right(self, module: Any) -> bool:
        """Return whether a plain build of the module gives the expected outputs."""
        site = self._site_of_steps
        assert site.pipeline
        self._trace.last_phase = "run"
        with suppress(Failed), self._trace.at(site):
            return not self._differ(self._build_and_run(module, site.pipeline))
        return False

    def _blame_a_step(self) -> None:
        """Raise `Failed` if our interpreter finds a step that spoils the program.

        A build must show the fault too, since that is all that a reproducer can do. A base is spared that, because
        whether a build shows a stray access depends on what lies in memory, and the base has the fault either way.
        """
        if not self._case.expected:
            return
        fault = first_fault(self._case, self._history)
        if fault is None:
            return
        modules = [self._unscheduled, *(module for _, module in self._history)]
        if not self._trace.run_options.without_script and self._builds_right(modules[-1]):
            return
        if fault.certain or self._builds_right(modules[fault.place]):
            site, blame = self._site_of_steps, (steps.name_of(self._history[fault.place][0]),)
            raise Failed(Failure(Verdict.MISMATCH, site, fault.message, fault.message, fault.detail, blame))

    @contextmanager
    def _blaming(self, suspects: Sequence[str]) -> Iterator[None]:
        """Turn an error into `Failed`, and blame the first of `suspects`, as the list is at that time."""
        try:
            yield
        except reuse.Overwritten:
            raise
        except WrongAnswer as wrong:
            raise Failed(mismatch(wrong, self._trace.site)) from None
        except Exception as error:
            if self._trace.site.phase != UNOPTIMISED_RUN:
                raise_if_declined(error, self._program, self._backend)
            failure = failure_of(error, self._case, self._trace.site, self._backend)
            raise Failed(replace(failure, blame=tuple(suspects[:1]))) from error

    def _scheduled(self) -> Any:
        """Return the module after the schedule steps. Raises `Unsupported` if the schedule is its author's mistake."""
        program = self._program
        if not isinstance(definition(self._case), Program):
            self._trace.phase("compile")
            return self._case.program
        try:
            sch = scheduling.start(program)
        except Exception as error:
            raise_if_our_fault(error, self._backend.name)
            raise refusal(error) from error
        self._unscheduled = sch.mod
        self._trace.phase("compile")
        with self._trace.at(self._site_of_steps):
            for step in program.steps:
                sch = self._take_step(sch, step)
        if program.target != "cuda" and any("async_stages" in step for step, _ in self._history):
            raise Unsupported("only CUDA has asynchronous stages")
        gpu = program.target in steps.GPU_TARGETS
        if pipelines.checks_soundness(program) and (why := soundness.unsound(sch, gpu)):
            raise Unsupported(f"the schedule is not sound: {why}")
        return sch.mod

    def _take_step(self, sch: Any, step: str) -> Any:
        """Return the schedule after a step, or as it was if TVM refuses the step."""
        with self._blaming([steps.name_of(earlier) for earlier, _ in self._history[-1:]]):
            sch.copy()  # This fails if the step before has left the schedule's state broken.
        with self._blaming([steps.name_of(step)]):
            sch, reason = scheduling.applied(sch, steps.function(step))
        if reason:
            self.refusals[step] = reason
            self._trace.note(f"TVM refuses this step, so it was left out: {step}")
        else:
            self._history.append((step, sch.mod))
        return sch

    def _build_and_run(self, module: Any, pipeline: Pipeline) -> list[Array]:
        """Build a scheduled module, give it to the pipeline's outside tool, and run it if the pipeline does."""
        program, hosts = self._program, list[str]()
        library = self._build(module, pipeline, hosts)
        with self._blaming([]):
            if pipeline.name == NVCC:
                compile_cuda(library.imports[0].inspect_source())
            if not pipeline.runs:
                return self._case.expected
            if pipeline.options["target"] == "c":
                library = builds.through_c(library)
            plain = None
            if program.verbatim and program.verbatim.unevaluable:
                plain = builds.built(scheduling.start(program.plain).mod, baseline.TARGET, program.pipeline)
        self._trace.phase("run")
        with self._blaming([]), self._trace.active():
            return self._compare(library, plain) if plain else self._execute(library, pipeline, hosts)

    def _build(self, module: Any, pipeline: Pipeline, hosts: list[str]) -> Any:
        """Return the built library. For PoCL, `hosts` gets the text of the function that launches the kernels."""
        program, tracker, config = self._program, self._tracker, self._program.config
        target = target_of(pipeline, self._trace.run_options)
        is_fast_build = target != pipeline.options["target"] and NATIVE not in pipeline.conditions
        if is_fast_build and not pipeline.options.get("asserts"):
            config = config | {"tirx.disable_assert": True}
        instruments = [tracker.instrument()]
        if pipeline.name == POCL:
            instruments.append(pocl.keeping_host(hosts))
        by_hand, disabled = tracker.announcing(program.passes), qualified(pipeline.disabled)
        tracker.running.clear()
        try:
            with self._blaming(tracker.running):
                return builds.built(module, target, program.pipeline, by_hand, config, disabled, instruments)
        finally:
            self._trace.fired(tracker.fired)

    def _compare(self, library: Any, plain: Any) -> list[Array]:
        """Judge the library against the least optimised build, which leaves no outputs to compare."""
        buffers, unit = pipelines.buffers(self._program, self._case), baseline.rounding(self._program.text)
        run_plain, run_library = (partial(builds.executed, each, buffers) for each in (plain, library))
        baseline.count(baseline.compared(run_plain, run_library, self._case.inputs, unit), self._trace)
        return []

    def _execute(self, library: Any, pipeline: Pipeline, hosts: list[str]) -> list[Array]:
        """Run the library on the pipeline's device."""
        import tvm

        buffers, inputs = pipelines.buffers(self._program, self._case), self._case.inputs
        if pipeline.name == POCL:
            with handlers_kept():
                return pocl.on_pocl(library, hosts[0], buffers, inputs)
        device = tvm.target.Target(pipeline.options["target"]).kind.name if pipeline.name == DEVICE else "cpu"
        if not tvm.device(device).exist:
            raise NotImplementedError(f"there is no {device} device")
        return builds.executed(library, buffers, inputs, device)

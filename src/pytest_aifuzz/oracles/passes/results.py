"""Runs the program that a pass has made of a case, so that its outputs can be compared with the case's own."""

from __future__ import annotations

from functools import cache, partial
from typing import Any

from ...core import registry
from ...core.backend import Backend
from ...core.case import Array, Case
from ...core.context import RunContext
from ...core.errors import InvalidProgram, OtherOutputs, Unevaluable, Unsupported, UsageError
from ...core.format import format_of
from ...core.format.fallback import falling_back_on
from ...core.messages import clip, first_line, normalise
from ...core.outcome import Failed, Failure, FailureSite, Tolerance, Verdict
from ..outputs import compare
from ..pipeline_runner import PipelineRunner, stand_in_for_reference

_CANNOT_RUN = "the result cannot be run"


class PassResults:
    """Checks and runs results for one case. A result that is broken raises `Failed`, with this site and blame."""

    def __init__(
        self, case: Case, site: FailureSite, tolerance: Tolerance, blame: tuple[str, ...] = ()
    ) -> None:
        self._case = case
        self._format = format_of(case)
        self._site = site
        self._tolerance = tolerance
        self._blame = blame

    def validate(self, program: Any) -> None:
        """Raise `Failed` unless the result is a valid program."""
        try:
            self._format.validate(program)
        except InvalidProgram as error:
            raise self._broken("the result is not a valid program", error) from error

    def bind(self, program: Any) -> Case:
        """Return a valid result with the case's inputs. Raise `Failed` if it is called in another way."""
        try:
            return self._format.rebind(self._case, program)
        except UsageError as error:
            raise self._broken("the result takes other inputs", error) from error
        except OtherOutputs as error:
            raise self._broken("the result gives other outputs", error) from error
        except InvalidProgram as error:
            raise self._broken(_CANNOT_RUN, error) from error

    def on_reference(self, after: Case) -> list[Array]:
        """Return the outputs of a bound result, or raise `Unevaluable` if the reference cannot run it.

        A result that may trap is broken, even if the reference happens to give the right values for it.
        """
        if trap := self._format.new_trap(self._case, after):
            raise self._broken("the result has undefined behaviour", Unevaluable(trap))
        return after.expected

    def outputs(self, after: Case) -> list[Array]:
        """Return the outputs of a bound result, from the reference or else from the format's runtime."""
        try:
            return self.on_reference(after)
        except Unevaluable as error:
            return self._on_runtime(after, error)

    def _broken(self, problem: str, error: Exception) -> Failed:
        key = f"{problem}: {normalise(first_line(error), self._format.names(self._case))}"
        return Failed(Failure(Verdict.CRASH, self._site, problem, key, clip(str(error)), self._blame))

    def _on_runtime(self, after: Case, problem: Unevaluable) -> list[Array]:
        """Return the outputs of a result that the reference cannot run, from the format's runtime."""
        if not self._format.runtime:
            raise self._broken(_CANNOT_RUN, problem) from problem
        backend = _runtime(self._format.runtime)
        with (apart := RunContext()).active():
            runner = PipelineRunner(backend, apart)
            trusted = self._gets_the_case_right(runner)
            if not trusted and not self._format.borrows_nodes:
                raise Unevaluable(f"{backend.name} fails on the case even before the pass")
            try:
                if trusted:
                    return runner.run_unoptimised(after)
                # The runtime has a gap or a bug of its own here, so it gets as few nodes as can be.
                with falling_back_on(partial(stand_in_for_reference, backend)):
                    return after.expected
            except (Failed, Unsupported, Unevaluable) as error:
                raise self._broken(_CANNOT_RUN, error) from error

    def _gets_the_case_right(self, runner: PipelineRunner) -> bool:
        """Say whether the runtime is right on the case before the pass, so that it can be trusted after it."""
        try:
            outputs = runner.run_unoptimised(self._case)
            compare(self._case, outputs, FailureSite(), self._tolerance, runner.context)
        except (Failed, Unsupported):
            return False
        return True


@cache
def _runtime(name: str) -> Backend:
    """Load the compiler that runs results. Raises `UsageError` if it is missing, since they would go unjudged."""
    try:
        return registry.require(registry.load_backend(name))
    except UsageError as error:
        raise UsageError(f"the reference cannot run the result of the pass, and {error}") from error

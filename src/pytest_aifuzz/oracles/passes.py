"""Judges what a pass of the user's makes of one case."""

from __future__ import annotations

from collections.abc import Callable
from functools import cache, partial
from typing import Any

from ..core import registry
from ..core.backend import Backend
from ..core.case import Array, Case, copy_for_test
from ..core.context import RunContext
from ..core.errors import InvalidProgram, OtherOutputs, Unevaluable, Unsupported, UsageError, choose
from ..core.format import format_of
from ..core.format.contract import HALF_PRECISION, Promise
from ..core.format.fallback import falling_back_on
from ..core.messages import clip, first_line, normalise
from ..core.outcome import Failed, Failure, FailureSite, Tolerance, Verdict
from .outputs import compare
from .pipeline_runner import PipelineRunner, stand_in_for_reference
from .user_code import call_user

_CANNOT_RUN = "the result cannot be run"


class PassCheck:
    """Makes the checks of `check_pass`, for one case and any version of one pass."""

    def __init__(
        self, case: Case, name: str, contract: str | None, tolerance: Tolerance, has_base: bool
    ) -> None:
        self._case = case
        self._format = format_of(case)
        self._name = name
        self._tolerance = tolerance
        self._site = FailureSite(has_base=has_base)
        self._promise = (
            Promise(choose("contract", contract, list(Promise)))
            if contract
            else self._format.usual_promise(case, name)
        )

    def run(self, transform: Callable[[Any], Any], context: RunContext) -> None:
        """Apply the pass to a copy of the program, and raise `Failed` unless the result is valid and keeps the promise."""
        __tracebackhide__ = True
        self._require_sound_case()
        program = copy_for_test(self._case).program
        context.packages.add(str(getattr(transform, "__module__", "")).partition(".")[0])
        result = call_user(transform, program)
        program = program if result is None else result
        try:
            self._format.validate(program)
        except InvalidProgram as error:
            self._count(context, changed=True)
            raise self._broken("the result is not a valid program", error) from error
        changed = self._format.has_changed(self._case, program)
        self._count(context, changed=False)
        try:
            judged = self._judge(program, context)
        except Failed:
            self._count(context, changed)
            raise
        if judged:
            self._count(context, changed)

    def _require_sound_case(self) -> None:
        """Raise unless the case can be judged without the pass, since otherwise it says nothing about the pass."""
        case = self._case
        if trap := self._format.undefined(case).trap:
            raise Unevaluable(trap)
        try:
            self._format.validate(case.program)
        except InvalidProgram as error:
            if not case.expected:
                raise Unevaluable("the program must be refused, so it has no meaning to keep") from error
            raise UsageError(f"the case is not a valid program even before the pass: {error}") from error

    def _count(self, context: RunContext, changed: bool) -> None:
        """Record for the summary that the pass has run, and whether it changed the program."""
        seen = context.observations.own_passes
        if not self._format.needs_export:
            seen[self._name] = seen.get(self._name, False) or changed

    def _broken(self, problem: str, error: Exception) -> Failed:
        key = f"{problem}: {normalise(first_line(error), self._format.names(self._case))}"
        return Failed(Failure(Verdict.CRASH, self._site, problem, key, clip(str(error)), (self._name,)))

    def _judge(self, program: Any, context: RunContext) -> bool:
        """Raise `Failed` unless a valid result keeps the promise. Returns False if that could not be checked."""
        __tracebackhide__ = True
        case = self._case
        if self._promise in (Promise.CRASH_ONLY, Promise.CHANGES_SIGNATURE) or not case.expected:
            return True
        try:
            after = self._format.rebind(case, program)
        except UsageError as error:
            raise self._broken("the result takes other inputs", error) from error
        except OtherOutputs as error:
            raise self._broken("the result gives other outputs", error) from error
        except InvalidProgram as error:
            raise self._broken(_CANNOT_RUN, error) from error
        try:
            self._require_defined(after)
            outputs = after.expected
        except Unevaluable as error:
            if self._promise is Promise.NEEDS_FOLLOW_UP:
                return False
            outputs = self._on_runtime(after, error)
        coarseness = HALF_PRECISION if self._promise is Promise.APPROXIMATE else 1.0
        compare(case, outputs, self._site, self._tolerance, context, (self._name,), coarseness=coarseness)
        return True

    def _require_defined(self, after: Case) -> None:
        """Raise `Failed` for a result that may trap, even if the reference happens to give the right values for it."""
        if trap := self._format.new_trap(self._case, after):
            raise self._broken("the result has undefined behaviour", Unevaluable(trap))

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

"""Judges what a pass of the user's makes of one case."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from ..core.case import Case, copy_for_test
from ..core.context import RunContext
from ..core.errors import InvalidProgram, Unevaluable, UsageError, choose
from ..core.format import format_of
from ..core.format.contract import HALF_PRECISION, Promise
from ..core.outcome import Failed, FailureSite, Tolerance
from .outputs import compare
from .pass_results import PassResults
from .user_code import call_user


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
        self._results = PassResults(case, self._site, tolerance, (name,))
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
            self._results.validate(program)
        except Failed:
            self._count(context, changed=True)
            raise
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

    def _judge(self, program: Any, context: RunContext) -> bool:
        """Raise `Failed` unless a valid result keeps the promise. Returns False if that could not be checked."""
        __tracebackhide__ = True
        case = self._case
        if self._promise in (Promise.CRASH_ONLY, Promise.CHANGES_SIGNATURE) or not case.expected:
            return True
        after = self._results.bind(program)
        if self._promise is Promise.NEEDS_FOLLOW_UP:
            try:
                outputs = self._results.on_reference(after)
            except Unevaluable:
                return False
        else:
            outputs = self._results.outputs(after)
        coarseness = HALF_PRECISION if self._promise is Promise.APPROXIMATE else 1.0
        compare(case, outputs, self._site, self._tolerance, context, (self._name,), coarseness=coarseness)
        return True

"""Judges what the user's passes make of one case, and blames one of them."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

from ...core import registry
from ...core.case import Case, copy_for_test, definition
from ...core.context import RunContext
from ...core.errors import InvalidProgram, Unevaluable, Unsupported, UsageError, choose
from ...core.format import format_of
from ...core.format.contract import HALF_PRECISION, Promise
from ...core.messages import headline
from ...core.outcome import Failed, FailureSite, PassDetails, Tolerance, Verdict
from ..outputs import compare
from ..user_code import call_user
from .naming import Pass
from .results import PassResults
from .source import source_of_passes
from .watching import note_output, note_rewrite, watching


class _Step(NamedTuple):
    """What one pass has made of the program."""

    name: str
    before: Any
    after: Any
    changed: bool


class PassCheck:
    """Makes the checks of `check_pass`, for one case and any version of its passes."""

    def __init__(self, case: Case, contract: str | None, tolerance: Tolerance, has_base: bool) -> None:
        self._case = case
        self._format = format_of(case)
        self._tolerance = tolerance
        self._site = FailureSite(has_base=has_base, in_pass=True)
        self._contract = Promise(choose("contract", contract, list(Promise))) if contract else None

    def run(self, passes: Sequence[Pass], context: RunContext) -> None:
        """Apply the passes to a copy of the program, and raise `Failed` unless the last result is right."""
        __tracebackhide__ = True
        self._require_sound_case()
        if context.run_options.describe_pass:
            context.observations.pass_details = self._details(passes, context)
        steps: list[_Step] = []
        # Copying a module of TVM's is far cheaper than building it again.
        program = (
            self._format.copy(self._case.program) if self._format.owner else copy_for_test(self._case).program
        )
        for each in passes:
            try:
                program = self._apply(each, program, steps, context)
            except Exception as error:
                self._raise_if_stated_limit(error)
                # A pass may rightly choke on what an earlier one has broken.
                if (failed := self._earliest_failure(steps, context)) is None:
                    raise
                self._count(steps, context, judged=True)
                raise failed from None
        try:
            judged = self._judge(steps, context)
        except Failed as failed:
            self._require_judgeable_case()
            self._count(steps, context, judged=True)
            self._note_failure(failed, steps[-1], context)
            raise self._earliest_failure(steps[:-1], context) or failed from failed.__cause__
        self._count(steps, context, judged)

    def _details(self, passes: Sequence[Pass], context: RunContext) -> PassDetails:
        """Start the details. A script holds the result to the usual standard, so a test with another gets none."""
        promises = {self._contract or self._format.usual_promise(self._case, each.name) for each in passes}
        is_usual = promises == {Promise.KEEPS_VALUES} and self._tolerance == context.run_options.tolerance
        source = source_of_passes([each.transform for each in passes]) if is_usual else None
        return PassDetails([each.name for each in passes], source=source)

    def _note_failure(self, failed: Failed, step: _Step, context: RunContext) -> None:
        """Add the output of the pass that is blamed to the details, if those are wanted."""
        note_output(context, self._format, step.before, step.after)
        details = context.observations.pass_details
        # A build need not show what our interpreter does, such as a read outside a buffer.
        if (
            details
            and self._format.owner
            and failed.failure.verdict is Verdict.CRASH
            and self._is_valid(step.after)
        ):
            details.source = None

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
            if self._format.owner and definition(case) is not case.program:
                raise Unsupported(f"the compiler's own code has built an invalid program: {error}") from error
            raise UsageError(f"the case is not a valid program even before the pass: {error}") from error

    def _raise_if_stated_limit(self, error: Exception) -> None:
        """Raise `Unsupported` if the compiler that the pass is built on says that it does not take the program."""
        owner = self._format.owner
        if owner and registry.load_backend(owner)._declines_in_pass(str(error)):
            raise Unsupported(headline(error)) from error

    def _require_judgeable_case(self) -> None:
        """Raise `Unsupported` if the program that the passes got would fail as a result too.

        Where the compiler builds that from our definition, it may be wrong already, or beyond the reference.
        """
        program = self._case.program
        if not self._format.owner or definition(self._case) is program:
            return
        try:
            self._judge([_Step("", program, program, changed=True)], RunContext())
        except Failed as failed:
            raise Unsupported(f"even before the pass, {failed.failure.message}") from failed

    def _apply(self, each: Pass, program: Any, steps: list[_Step], context: RunContext) -> Any:
        """Run one pass, add its step, and return its result."""
        __tracebackhide__ = True
        before = steps[-1].after if steps else self._case.program
        # The pass may work in place, and the last step must keep its result.
        if steps and type(program) is type(self._case.program):
            program = self._format.copy(program)
        context.packages.add(str(getattr(each.transform, "__module__", "")).partition(".")[0])
        context.mark_pass(True, each.name if each.blamed_for_errors else "")

        def call(*arguments: Any) -> Any:
            __tracebackhide__ = True
            with watching(context, self._format, each.name, [each.transform]):
                return call_user(each.transform, *arguments)

        result = self._format.apply_pass(self._case, program, each.transform, call)
        context.mark_pass(False)
        after = program if result is None else result
        comparable = self._is_valid(after) and (not steps or self._is_valid(before))
        changed = not comparable or self._format.has_changed(
            Case(before, {}, format=self._case.format) if steps else self._case, after
        )
        if changed and comparable:
            note_rewrite(context, self._format, each.name, before, after)
        steps.append(_Step(each.name, before, after, changed))
        return after

    def _is_valid(self, program: Any) -> bool:
        try:
            self._format.validate(program)
        except InvalidProgram:
            return False
        return True

    def _count(self, steps: Sequence[_Step], context: RunContext, judged: bool) -> None:
        """Record for the summary that the passes have run, and which of them changed a program that was judged."""
        seen = context.observations.own_passes
        for step in steps if self._format.sees_changes(self._case) else ():
            seen[step.name] = seen.get(step.name, False) or (step.changed and judged)

    def _earliest_failure(self, steps: Sequence[_Step], context: RunContext) -> Failed | None:
        """Return the failure of the pass from which on all these results are wrong, or None if the last is right.

        A result that a later pass has put right is nobody's fault.
        """
        earliest = None
        for count in range(len(steps), 0, -1):
            try:
                self._judge(steps[:count], context)
            except Failed as failed:
                earliest = failed
                self._note_failure(failed, steps[count - 1], context)
            except Unevaluable:
                break
            else:
                break
        return earliest

    def _promises(self, steps: Sequence[_Step]) -> set[Promise]:
        """Return what the passes promise. One that has changed nothing excuses nothing of the others."""
        if self._contract:
            return {self._contract}
        active = [step for step in steps if step.changed] or steps
        return {self._format.usual_promise(self._case, step.name) for step in active}

    def _judge(self, steps: Sequence[_Step], context: RunContext) -> bool:
        """Raise `Failed` unless the last result is valid and keeps the promises. Returns False if that is not known."""
        __tracebackhide__ = True
        case, promises, blame = self._case, self._promises(steps), (steps[-1].name,)
        results = PassResults(case, self._site, self._tolerance, blame)
        if not any(step.changed for step in steps) and self._format.is_untouched(case, steps[-1].after):
            return True
        results.validate(steps[-1].after)
        if promises & {Promise.CRASH_ONLY, Promise.CHANGES_SIGNATURE} or not case.expected:
            return True
        after = results.bind(steps[-1].after)
        if Promise.NEEDS_FOLLOW_UP in promises:
            try:
                outputs = results.on_reference(after)
            except Unevaluable:
                return False
        else:
            outputs = results.outputs(after)
        coarseness = HALF_PRECISION if Promise.APPROXIMATE in promises else 1.0
        compare(case, outputs, self._site, self._tolerance, context, blame, coarseness=coarseness)
        return True

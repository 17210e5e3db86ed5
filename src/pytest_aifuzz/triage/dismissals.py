"""Lists every reason for which a failure does not become a finding. Nothing else overturns a verdict.

The functions here make the checks that need no further run. `Triager` in `pipeline.py` applies them, and chooses the
other reasons from its experiments. A policy of the loop may choose one too.
"""

from __future__ import annotations

import re
from contextlib import suppress
from enum import Enum

from ..core.case import Case, known_outputs
from ..core.context import EXPORT, UNOPTIMISED_RUN
from ..core.errors import Refused, Unevaluable
from ..core.format import format_of
from ..core.outcome import Failure, Outcome, Verdict
from ..core.settings import Limits

_FULL_DISK = re.compile("No space left on device|Disk quota exceeded")


class Dismissal(Enum):
    """A reason for dropping a failure, with the verdict that the case gets instead and a template for the text."""

    FULL_DISK = Verdict.ERROR, "a disk is full ({cause}): {message}"
    EXPORTER = Verdict.EXPORT_FAILED, "{cause} itself: {message}"
    MAY_TRAP = Verdict.UNDEFINED, "{cause}"
    NO_BASELINE = (
        Verdict.UNDEFINED,
        "even its unoptimised run fails, perhaps by a fault of the program: {message}",
    )
    REFUSED_INPUTS = Verdict.UNDEFINED, "the inputs do not fit the program: {message}; and {cause}"
    TOO_LARGE = (
        Verdict.UNDEFINED,
        "the program's own tensors take half of the memory limit or more: {message}",
    )
    FAULTY_PATTERN = Verdict.SET_ASIDE, "{cause}: {message}"
    OLD = Verdict.OLD, "the base fails in the same way: {message}"
    #: Declining a program is a failure only if the base gets it right.
    DECLINED_BEFORE = Verdict.UNSUPPORTED, "{message}"
    LIMIT_PASSED_ONCE = Verdict.UNCONFIRMED, "{message}, but only once"
    ONLY_FAST_SETTINGS = Verdict.UNCONFIRMED, "{message}, but not at the compiler's default settings"
    ENDED_FROM_OUTSIDE = (
        Verdict.UNCONFIRMED,
        "{message}, but only once; the signal seems to have come from outside",
    )
    DAMAGED_PROCESS = (
        Verdict.UNCONFIRMED,
        "{cause}: {message}, on a case that passes in a new process; "
        "the signal came from outside, or an earlier case has damaged its memory",
    )
    NOT_WHEN_EXPORTED_AGAIN = Verdict.UNCONFIRMED, "{message}, but not when exported again"
    #: Only for a test that fails anyway.
    OUT_OF_TIME = Verdict.INTERRUPTED, "the budget ended before a failure was identified"

    def outcome(self, message: str = "", cause: str = "") -> Outcome:
        """Return the outcome that takes the failure's place."""
        verdict, template = self.value
        return Outcome(verdict, reason=template.format(message=message, cause=cause))


def disputed(outcome: Outcome) -> Outcome:
    """Return the outcome of a mismatch that other compilers share. Its finding is saved, but fails no run."""
    return Outcome(Verdict.DISPUTED, observations=outcome.observations)


def drop_if_environment(case: Case, outcome: Outcome) -> Outcome:
    """Dismiss a failure of the machine, or of the library that the program comes from."""
    if (failure := outcome.failure) is None:
        return outcome
    if full := _FULL_DISK.search(f"{failure.message} {failure.detail} {outcome.output}"):
        return Dismissal.FULL_DISK.outcome(failure.message, full[0])
    if failure.site.phase == EXPORT:
        return Dismissal.EXPORTER.outcome(failure.message, case.format)
    if failure.site.phase == UNOPTIMISED_RUN:
        return Dismissal.NO_BASELINE.outcome(failure.message)
    return outcome


def drop_if_undefined(case: Case, outcome: Outcome) -> Outcome:
    """Dismiss all that can be without another run: `drop_if_environment`, and a program that may rightly trap."""
    outcome = drop_if_environment(case, outcome)
    if (failure := outcome.failure) is None:
        return outcome
    try:
        trap = format_of(case).undefined(case).trap
    except Refused as error:
        # Outputs on record show that the library which the case comes from takes it.
        if failure.site.phase == "run" and failure.verdict is Verdict.CRASH and not known_outputs(case):
            return Dismissal.REFUSED_INPUTS.outcome(failure.message, str(error))
        return outcome
    except Unevaluable:
        return outcome
    return Dismissal.MAY_TRAP.outcome(cause=trap) if trap else outcome


def needs_the_memory(case: Case, failure: Failure, limits: Limits) -> bool:
    """Say whether a program that ran out of memory is simply too large for the limit."""
    with suppress(Unevaluable):
        if failure.verdict is Verdict.MEMORY:
            return 2 * sum(x.nbytes for x in format_of(case).tensors(case)) >= limits.memory
    return False

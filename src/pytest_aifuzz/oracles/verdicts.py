"""Decides the verdict of a case, from how its run ended. Every `Outcome` starts here.

An oracle that finds a bug raises `Failed`, and `judge` turns that, or whatever else the test body did, into an
outcome. A `Failed` brings its verdict with it: `outputs.compare` chooses `mismatch` for a wrong output, and
`errors.failure_of` chooses the verdict of an exception. The public functions after `judge` are for runs that never
returned. Only `triage.dismissals` can overturn a verdict.
"""

from __future__ import annotations

import traceback
import warnings

from hypothesis.errors import HypothesisDeprecationWarning, UnsatisfiedAssumption

from ..core.case import Case, copy_for_test
from ..core.context import RunContext
from ..core.errors import ExportFailed, HarnessError, NotRun, Unevaluable, Unsupported, UsageError
from ..core.messages import clip
from ..core.outcome import Failed, Failure, FailureSite, NoVerdict, Observations, Outcome, Verdict
from .errors import failure_of, failure_of_refusal
from .user_code import Body, call_body, is_our_fault

#: The errors that end a case without a finding, and their verdicts.
_WITHOUT_FINDING: dict[type[Exception], Verdict] = {
    Unsupported: Verdict.UNSUPPORTED,
    ExportFailed: Verdict.EXPORT_FAILED,
    NotRun: Verdict.NOT_RUN,
    Unevaluable: Verdict.UNDEFINED,
    UsageError: Verdict.ERROR,
    HarnessError: Verdict.ERROR,
}


def judge(body: Body, case: Case, context: RunContext) -> Outcome:
    """Call a test body on a copy of the case, in this process, and return the outcome."""
    # Hypothesis does not know that this is a property-based test.
    warnings.filterwarnings("ignore", "Using `(assume|reject)` outside", HypothesisDeprecationWarning)
    try:
        with context.active():
            call_body(body, copy_for_test(case))
    except KeyboardInterrupt:
        raise
    except BaseException as error:
        outcome = _of_error(error, case, context)
    else:
        outcome = _of_return(context)
    outcome.observations = context.observations
    outcome.observations.has_base = context.site.has_base
    return outcome


def _of_return(context: RunContext) -> Outcome:
    """A body that returns has passed, unless an oracle had to excuse a difference."""
    if context.limit:
        return Outcome(Verdict.LIMIT, reason=context.limit)
    if context.undefined:
        return Outcome(Verdict.UNDEFINED, reason=context.undefined)
    return Outcome(Verdict.PASS)


def _of_error(error: BaseException, case: Case, context: RunContext) -> Outcome:
    site = context.site
    own_code = FailureSite(has_base=site.has_base, in_pass=site.in_pass, own_pass=site.own_pass)
    if isinstance(error, Failed):
        return Outcome.of(error.failure)
    if isinstance(error, Unsupported) and context.run_options.must_accept:
        return Outcome.of(failure_of_refusal(error, case, own_code))
    if isinstance(error, NoVerdict):
        return Outcome(error.verdict, reason=clip(str(error)))
    if isinstance(error, UnsatisfiedAssumption):
        return Outcome(Verdict.REJECTED, reason="an assumption did not hold")
    for kind, verdict in _WITHOUT_FINDING.items():
        if isinstance(error, kind):
            return Outcome(verdict, reason=clip(str(error)))
    if is_our_fault(error):
        return of_our_error(error)
    return Outcome.of(failure_of(error, case, own_code))


def of_our_error(error: BaseException) -> Outcome:
    """A fault of the fuzzer fails the test, but is never a finding."""
    return Outcome(Verdict.ERROR, reason=clip("".join(traceback.format_exception(error))))


def of_death(site: FailureSite, message: str, key: str, detail: str, signal: int, own_fault: bool) -> Outcome:
    """A process that dies during a case has crashed. Triage checks whether a signal came from outside."""
    failure = Failure(Verdict.CRASH, site, message, key, detail, site.blame, signal)
    return Outcome(Verdict.CRASH, failure, signal_was_sent=bool(signal) and not own_fault)


def of_exceeded_limit(
    verdict: Verdict, site: FailureSite, message: str, detail: str, in_reference: bool
) -> Outcome:
    """Passing the limit on time or memory is a `HANG` or a `MEMORY` failure, unless our own reference did it.

    Where a limit strikes is chance, so the failure has no key.
    """
    if in_reference and not site.compiler:
        seen = Observations(reference_passed_limit=True)
        return Outcome(
            Verdict.UNDEFINED, reason=f"the reference passed a limit: {message}", observations=seen
        )
    return Outcome.of(Failure(verdict, site, message, detail=detail, blame=site.blame))


def of_interruption() -> Outcome:
    """A case that the budget cuts off says nothing about the code under test."""
    return Outcome(Verdict.INTERRUPTED, reason="the budget ended while the case ran")


def of_rejected_draw() -> Outcome:
    """A strategy may give no case for an index."""
    return Outcome(Verdict.REJECTED, reason="the strategy rejected the draw")


def of_oversized_program(reason: str) -> Outcome:
    """A program that is too large for any ordinary machine is not run."""
    return Outcome(Verdict.UNDEFINED, reason=reason)

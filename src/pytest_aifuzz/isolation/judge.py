"""Turns whatever a test body does with a case into an outcome."""

from __future__ import annotations

import traceback
import warnings
from collections.abc import Callable

from hypothesis.errors import HypothesisDeprecationWarning, UnsatisfiedAssumption

from ..core.case import Case, copy_for_test, format_of
from ..core.context import RunContext
from ..core.errors import ExportFailed, HarnessError, Unevaluable, Unsupported, UsageError
from ..core.messages import clip, failure_of, first_line, is_ours, normalise
from ..core.outcome import CompilerDeclined, Failed, Failure, FailureSite, NoVerdict, Outcome, Verdict

Body = Callable[[Case], object]


def judge(body: Body, case: Case, context: RunContext) -> Outcome:
    outcome = _call(body, case, context)
    outcome.observations = context.observations
    outcome.observations.has_base = context.site.has_base
    return outcome


def _call(body: Body, case: Case, context: RunContext) -> Outcome:
    # Hypothesis does not know that this is a property-based test.
    warnings.filterwarnings("ignore", "Using `(assume|reject)` outside", HypothesisDeprecationWarning)
    try:
        with context.active():
            body(copy_for_test(case))
    except Failed as failed:
        return Outcome.of(failed.failure)
    except Unsupported as error:
        if context.run_options.must_accept:
            return Outcome.of(_refusal(error, case, context))
        return Outcome(Verdict.UNSUPPORTED, reason=clip(str(error)))
    except ExportFailed as error:
        return Outcome(Verdict.EXPORT_FAILED, reason=clip(str(error)))
    except Unevaluable as error:
        return Outcome(Verdict.UNDEFINED, reason=clip(str(error)))
    except UnsatisfiedAssumption:
        return Outcome(Verdict.REJECTED, reason="an assumption did not hold")
    except NoVerdict as declined:
        return Outcome(declined.verdict, reason=clip(str(declined)))
    except (UsageError, HarnessError) as error:
        return Outcome(Verdict.ERROR, reason=clip(str(error)))
    except KeyboardInterrupt:
        raise
    except BaseException as error:
        if _is_our_fault(error):
            return Outcome(Verdict.ERROR, reason=clip(traceback.format_exc()))
        return Outcome.of(failure_of(error, case, FailureSite(has_base=context.site.has_base)))
    if context.limit:
        return Outcome(Verdict.LIMIT, reason=context.limit)
    return (
        Outcome(Verdict.UNDEFINED, reason=context.undefined) if context.undefined else Outcome(Verdict.PASS)
    )


def _refusal(error: Unsupported, case: Case, context: RunContext) -> Failure:
    """Describe as a crash that the code under test declines a program."""
    site = error.site if isinstance(error, CompilerDeclined) else FailureSite(has_base=context.site.has_base)
    key = f"declines: {normalise(first_line(error), format_of(case).names(case))}"
    return Failure(Verdict.CRASH, site, clip(f"declines: {first_line(error)}", 600), key, clip(str(error)))


def _is_our_fault(error: BaseException) -> bool:
    """The body called into the fuzzer, and the error did not come from a pass of the user's in there."""
    ours = [frame for frame in traceback.extract_tb(error.__traceback__) if is_ours(frame.filename)]
    return ours[-1].name not in ("_call", "_call_user")

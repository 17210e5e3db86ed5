"""The oracles that a test body calls on the user's own code."""

from __future__ import annotations

from typing import Any

from ..core.case import Case, original_of
from ..core.context import RunContext, current_context, in_test_body
from ..core.errors import HarnessError, Unevaluable, Unsupported, UsageError
from ..core.outcome import Failed, FailureSite, Outcome
from ..core.pipeline import Build
from . import results
from .errors import failure_of
from .likeness import fail_alike
from .outputs import as_arrays, compare, tolerance_of
from .passes.check import PassCheck
from .passes.naming import Pass, Transforms, passes_of


def check_outputs(case: Case, outputs: Any, *, rtol: float | None = None, atol: float | None = None) -> None:
    """Assert that `outputs` are a right answer for `case`: in number, shape, dtype and value.

    `outputs` is a list in the program's order, a dict by output name, or one array. Differences that
    rounding or undefined behaviour can explain are accepted. So are those within `rtol` and `atol`,
    which by default are a few units in the last place.
    """
    __tracebackhide__ = True
    case, context = original_of(case), current_context()
    arrays = as_arrays(case, outputs)
    compare(case, arrays, FailureSite(), tolerance_of(rtol, atol, context.run_options), context)
    results.note(case, arrays)


def check_pass(
    case: Case,
    transform: Transforms,
    *,
    base: Transforms | None = None,
    contract: str | None = None,
    rtol: float | None = None,
    atol: float | None = None,
) -> None:
    """Assert that `transform` turns the program into a valid one that has the same interface and computes the same.

    It gets a copy of the program, and returns the new one, or None if it worked in place.
    `rtol` and `atol` are as for `check_outputs`.

    `transform` may be several passes, as a dict by name or as a list. They run in order, and the last result is
    judged. If that is wrong, the pass from which on all results are wrong is blamed.

    `base` is the pass as it was before a change. A case that fails in the same way with it is counted as old,
    and one that it gets right is a regression, whatever the known issues say.

    `contract` is what the pass promises. The default is "keeps values", but TVM's own passes have theirs.
    "approximate" allows the rounding error of float16. With "needs follow-up passes", values are compared only
    if the reference can run the result. With "changes the signature" or "crash only", the result need only be
    a valid program.
    """
    __tracebackhide__ = True
    case, context = original_of(case), current_context()
    passes = passes_of(transform, case.format)
    check = PassCheck(case, contract, tolerance_of(rtol, atol, context.run_options), base is not None)
    if base is None:
        check.run(passes, context)
        return
    old = passes_of(base, case.format)
    if len(old) == len(passes) == 1:  # They are one pass, whatever the old one is called.
        old = [passes[0]._replace(transform=old[0].transform)]
    if in_test_body():
        # The engine runs a failing case again on the base, which also works if the pass kills its process.
        context.mark_base(True)
        check.run(old if context.run_options.build is Build.BASE else passes, context)
        context.mark_base(False)
    else:
        _check_against_base(case, check, passes, old)


def _check_against_base(case: Case, check: PassCheck, passes: list[Pass], base: list[Pass]) -> None:
    """Raise what the passes fail with, unless `base` does too.

    This is for a plain `@given`, where no engine can run the base.
    """
    __tracebackhide__ = True

    def attempt(version: list[Pass]) -> tuple[Outcome | None, Exception | None]:
        """Return the outcome if this version of the pass fails, and whatever it raises."""
        with (context := RunContext()).active():
            try:
                check.run(version, context)
            except (UsageError, HarnessError, Unevaluable, Unsupported) as error:
                return None, error
            except Exception as error:
                failure = (
                    error.failure if isinstance(error, Failed) else failure_of(error, case, FailureSite())
                )
                outcome = Outcome.of(failure)
                outcome.observations = context.observations
                return outcome, error
        return None, None

    ours, error = attempt(passes)
    theirs = attempt(base)[0] if ours else None
    if error and not (ours and theirs and fail_alike(ours, theirs)):
        raise error

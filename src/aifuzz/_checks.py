"""Defines the public checks, which under a plain `@given` tell Hypothesis what the engine would be told."""

import time
from collections.abc import Callable
from functools import wraps
from typing import ParamSpec

from hypothesis import currently_in_test_context, reject, settings
from hypothesis.control import cleanup, current_build_context

from pytest_aifuzz.core.context import in_test_body
from pytest_aifuzz.core.errors import Unevaluable, Unsupported
from pytest_aifuzz.oracles import checks

Arguments = ParamSpec("Arguments")
_TIME_KEY = "generate:aifuzz check"


def _exempt_from_default_deadline(seconds: float) -> None:
    """Keep this time from counting against Hypothesis's default deadline, which the reference alone can exceed.

    Hypothesis takes the time spent on draws off a test's, and has no public way to take off any other. The entry is
    removed before the health checks read it. A deadline that the user has chosen is left as it is.
    """
    if settings().deadline == settings.get_profile("default").deadline:
        times = current_build_context().data.draw_times
        times[_TIME_KEY] = times.get(_TIME_KEY, 0) + seconds
        cleanup(lambda: times.pop(_TIME_KEY, None))


def _fit_for_given(check: Callable[Arguments, None]) -> Callable[Arguments, None]:
    """Have a check reject a case that gets no verdict, which Hypothesis would take for a failure."""

    @wraps(check)
    def checked(*arguments: Arguments.args, **keywords: Arguments.kwargs) -> None:
        __tracebackhide__ = True
        if in_test_body() or not currently_in_test_context():
            return check(*arguments, **keywords)
        start = time.perf_counter()
        try:
            return check(*arguments, **keywords)
        except (Unsupported, Unevaluable):
            reject()
        finally:
            _exempt_from_default_deadline(time.perf_counter() - start)

    return checked


check_outputs = _fit_for_given(checks.check_outputs)
check_pass = _fit_for_given(checks.check_pass)

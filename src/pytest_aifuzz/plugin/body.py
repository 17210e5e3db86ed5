"""Turns a test function into the body that the engine calls for each case."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pytest

from ..core.case import Case, copy_for_test, original_of
from ..core.context import current_context
from ..core.errors import UsageError
from ..core.outcome import NoVerdict, Verdict
from ..oracles.user_code import call_user
from .fixtures import BACKEND
from .item_params import SUITE

if TYPE_CHECKING:
    from pluggy import HookCaller

    from ..isolation.child import Workload
    from ..oracles.results import Result

Body = Callable[[Case], None]
_CAPTURING = {"capsys", "capsysbinary", "capfd", "capfdbinary", "capteesys"}


def _oracles(item: pytest.Function) -> HookCaller:
    """Return the user's oracle hooks for an item.

    The built-in suite lies outside the user's project, so it gets the conftests of the working directory.
    """
    if item.module.__name__ != SUITE:
        return item.ihook.pytest_aifuzz_oracle
    plugins, here = item.config.pluginmanager, item.config.invocation_params.dir
    elsewhere = [
        plugin
        for name, plugin in plugins.list_name_plugin()
        if Path(name).name == "conftest.py" and not here.is_relative_to(Path(name).parent)
    ]
    return plugins.subset_hook_caller("pytest_aifuzz_oracle", elsewhere)


def _consult(oracles: Callable[..., object], case: Case, compiler: object, results: list[Result]) -> None:
    """Call the user's own oracles, once the body has passed."""
    __tracebackhide__ = True
    context = current_context()
    # While a compiler's failure is studied, its pipelines are run only in part.
    if context.undefined or (context.run_options.focus and context.run_options.focus.compiler):
        return
    calls: list[tuple[Case, object]] = [*results] or [(copy_for_test(original_of(case)), None)]
    for judged, outputs in calls:
        answers = call_user(oracles, case=judged, compiler=compiler, outputs=outputs)
        if answers:
            raise UsageError("pytest_aifuzz_oracle returned a value, which checks nothing; use assert")


@contextmanager
def intercepted(item: pytest.Function, run: Callable[[Body], None]) -> Iterator[None]:
    """Send pytest's one call of the test function to `run`, as a body with its fixtures bound."""
    from ..oracles import results

    function, oracles = item.obj, _oracles(item)

    def call(**arguments: Any) -> None:
        __tracebackhide__ = True

        def body(case: Case) -> None:
            __tracebackhide__ = True
            if current_context().run_options.bypass_test_body and BACKEND in item.stash:
                from ..oracles.compiler import Compiler

                Compiler(item.stash[BACKEND]).check(case)
                return
            try:
                with results.gathered() if oracles.get_hookimpls() else nullcontext() as gathered:
                    result = call_user(function, **{**arguments, "case": case})
                if result is False or inspect.isawaitable(result):
                    raise UsageError(f"the test returned {result!r}, which checks nothing; use assert")
                if gathered is not None:
                    compiler = item.funcargs["compiler"] if BACKEND in item.stash else None
                    _consult(oracles, case, compiler, gathered)
            except pytest.skip.Exception as skipped:
                raise NoVerdict(Verdict.SKIPPED, skipped.msg or "skipped") from None
            except pytest.xfail.Exception as xfailed:
                raise NoVerdict(Verdict.XFAILED, xfailed.msg or "xfailed") from None

        run(body)

    item.obj = call
    try:
        yield
    finally:
        item.obj = function


def job(item: pytest.Function, body: Body) -> Workload:
    from ..isolation.child import Workload

    return Workload(body, item.stash.get(BACKEND, None), redirect=_CAPTURING.isdisjoint(item.fixturenames))

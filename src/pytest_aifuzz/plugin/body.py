"""A test function as the engine calls it."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

import pytest

from ..core.case import Case
from ..core.errors import UsageError
from ..core.outcome import Declined, Verdict
from ..core.trace import current_trace
from .fixtures import BACKEND

if TYPE_CHECKING:
    from ..isolation.child import Job

Body = Callable[[Case], None]
_CAPTURING = {"capsys", "capsysbinary", "capfd", "capfdbinary", "capteesys"}


def _call_user(function: Callable[..., object], arguments: dict[str, Any]) -> object:
    """An error below a function of this name is the user's, and any other in our code is ours."""
    __tracebackhide__ = True
    return function(**arguments)


@contextmanager
def intercepted(item: pytest.Function, run: Callable[[Body], None]) -> Iterator[None]:
    """While this is open, pytest's one call of the test function goes to `run`, with the fixtures bound."""
    function = item.obj

    def call(**arguments: Any) -> None:
        __tracebackhide__ = True

        def body(case: Case) -> None:
            __tracebackhide__ = True
            if current_trace().wishes.alone and BACKEND in item.stash:
                from ..oracles.compiler import Compiler

                Compiler(item.stash[BACKEND]).check(case)
                return
            try:
                result = _call_user(function, {**arguments, "case": case})
            except pytest.skip.Exception as skipped:
                raise Declined(Verdict.SKIPPED, skipped.msg or "skipped") from None
            except pytest.xfail.Exception as xfailed:
                raise Declined(Verdict.XFAILED, xfailed.msg or "xfailed") from None
            if result is False or inspect.isawaitable(result):
                raise UsageError(f"the test returned {result!r}, which checks nothing; use assert")

        run(body)

    item.obj = call
    try:
        yield
    finally:
        item.obj = function


def job(item: pytest.Function, body: Body) -> Job:
    from ..isolation.child import Job

    return Job(body, item.stash.get(BACKEND, None), redirect=_CAPTURING.isdisjoint(item.fixturenames))

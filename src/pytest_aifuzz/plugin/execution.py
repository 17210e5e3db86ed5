"""Runs fuzz items."""

from __future__ import annotations

from collections.abc import Generator
from functools import partial

import pytest

from .body import intercepted
from .link import Briefing, Link
from .options import Options
from .slots import slot_of


class FuzzFailure(AssertionError):
    """Its text is the whole report: a traceback through the engine would tell nothing."""

    def __init__(self, headline: str, details: str = "") -> None:
        super().__init__(headline)
        self.text = f"{headline}\n\n{details}".rstrip()


class Execution:
    def __init__(self, options: Options, briefing: Briefing, link: Link) -> None:
        self.options = options
        self.briefing = briefing
        self.link = link

    @pytest.hookimpl(wrapper=True)
    def pytest_pyfunc_call(self, pyfuncitem: pytest.Function) -> Generator[None, object, object]:
        __tracebackhide__ = True
        if (slot := slot_of(pyfuncitem)) is None:
            return (yield)
        from .item import run_item

        with intercepted(pyfuncitem, partial(run_item, self, pyfuncitem, slot)):
            return (yield)

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_makereport(
        self, call: pytest.CallInfo[None]
    ) -> Generator[None, pytest.TestReport, pytest.TestReport]:
        report = yield
        if call.excinfo and isinstance(call.excinfo.value, FuzzFailure):
            report.longrepr = call.excinfo.value.text
        return report

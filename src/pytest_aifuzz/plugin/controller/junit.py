"""Adds a run's findings to pytest's JUnit file, and keeps that file within its schema."""

from __future__ import annotations

import copy
from collections.abc import Generator
from typing import Any

import pytest

from ...core.files.private_paths import without_paths
from ...reporting.escaping import one_line
from ...reporting.run import RunState
from ...reporting.summary import worst_first
from ..outcomes import ending_of


class JUnit:
    """The hooks around pytest's own writer of JUnit files."""

    def __init__(self, config: pytest.Config, run: RunState) -> None:
        self._config = config
        self._run = run
        #: By test and worker, the report of a setup that no other report has followed yet.
        self._running: dict[tuple[str, object], pytest.TestReport] = {}

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_logreport(self, report: pytest.TestReport) -> Generator[None, None, None]:
        """Take the paths out of a report while JUnit reads it, and put them back for the terminal."""
        key = report.nodeid, getattr(report, "node", None)
        self._running.pop(key, None)
        if report.when == "setup" and report.passed:
            self._running[key] = report
        if not ending_of(report):
            return (yield)
        text, properties = report.longrepr, report.user_properties
        if isinstance(text, str):
            report.longrepr = without_paths(text)
        elif isinstance(text, tuple):
            report.longrepr = (without_paths(text[0]), text[1], without_paths(text[2]))
        if self._config.getini("junit_family") == "xunit2":  # It allows no properties on a test case.
            report.user_properties = [pair for pair in properties if not str(pair[0]).startswith("aifuzz_")]
        try:
            return (yield)
        finally:
            report.longrepr, report.user_properties = text, properties

    @pytest.hookimpl(tryfirst=True)
    def pytest_sessionfinish(self) -> None:
        for plugin in self._config.pluginmanager.get_plugins():
            if hasattr(type(plugin), "add_global_property"):
                self._add_properties(plugin)
                self._fail_running_tests(plugin)

    def _add_properties(self, writer: Any) -> None:
        """List all findings on the test suite, since known ones fail no item, and nor do those of a lost worker."""
        run, add = self._run, writer.add_global_property
        for stored in worst_first(run):
            status = "flaky" if stored.finding.flaky else "new"
            if not stored.fails_the_run:
                status = "known" if stored.known else "disputed"
            add(f"aifuzz_{status}", f"{stored.finding.id} {one_line(without_paths(stored.finding.title))}")
        for id in sorted(set(run.fixed) - run.findings.keys()):
            add("aifuzz_fixed", id)
        for reason in run.incomplete_because:
            add("aifuzz_incomplete", one_line(without_paths(reason)))

    def _fail_running_tests(self, writer: Any) -> None:
        """Record a test that was cut short as failed.

        pytest would write a case without a name, in a suite without a failure.
        """
        for setup in self._running.values():
            call = copy.copy(setup)
            call.when, call.outcome, call.longrepr = (
                "call",
                "failed",
                "the run was cut short during this test",
            )
            writer.pytest_runtest_logreport(call)

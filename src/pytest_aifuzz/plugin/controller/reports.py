"""The hooks that show and save the results of a run."""

from __future__ import annotations

import uuid
from collections.abc import Generator, Sequence
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

import pytest

from ...core.errors import UsageError
from ...core.files import seen_from
from ...core.messages import printable
from ...reporting import output
from ...reporting.run import RunState
from ...reporting.summary import summary_lines
from ...reporting.timeline import Timeline
from ...results.gitignore import ignore_results
from ...results.known import Issue, shipped_bugs
from ..distributed.coordinator import Coordinator
from ..item_params import params_of, shard_in
from ..options import Options
from ..outcomes import ending_of
from .failures import Failures

if TYPE_CHECKING:
    from ...reporting.report import Report
    from ...results.overview import Overview

_NOT_ENDED = "the run was killed, or has not ended yet"


def shown(path: str | Path, config: pytest.Config) -> str:
    """Return a path as seen from the working directory, if it is below that."""
    return seen_from(config.invocation_params.dir, Path(path))


class Reports:
    """The hooks that print the summary and write the JSON report, the page and the Markdown summary."""

    def __init__(
        self, config: pytest.Config, options: Options, coordinator: Coordinator, issues: Sequence[Issue]
    ) -> None:
        self._issues = issues
        self._config = config
        self._options = options
        self._coordinator = coordinator
        self._timeline = Timeline()
        self._id = uuid.uuid4().hex
        self._page: Path | None = None
        self._fuzzes = self._has_placeholder = False
        #: False once a whole collection has shown that there is no fuzz test.
        self._may_fuzz = True
        coordinator.observers.append(self._timeline.observe)
        config.pluginmanager.register(Failures(), "aifuzz-failures")

    def _report(self) -> Report:
        from ...reporting.report import report_of

        return report_of(self._coordinator.run, self._timeline, self._id)

    @cached_property
    def _results(self) -> Overview:
        from ...results.overview import Overview

        return Overview.of_run(
            self._report(), self._options.directory, shipped_bugs.chosen(self._options.known)
        )

    def _look_up_causes(self) -> None:
        run = self._coordinator.run
        if run.findings:
            from ...results.known.causes import Causes

            causes = Causes(self._issues)
            run.causes = {id: causes.of(stored.finding) for id, stored in run.findings.items()}

    def _write_html(self, path: Path) -> None:
        from ...results import write_reports

        write_reports.write_page(self._results, path)
        self._page = path

    def _write_markdown(self, path: Path) -> None:
        from ...results import write_reports

        write_reports.append_summary(self._results, path)

    def _write_report(self, path: Path) -> None:
        self._write_json(self._report(), path)

    def _write_json(self, report: Report, path: Path) -> None:
        output.write(path, report.shareable(self._config.invocation_params.dir).encode())

    def _is_wanted(self, name: str) -> bool:
        """Say whether to write a report. One that only the ini file asks for is not written by runs of ordinary tests."""
        cut_short = self._may_fuzz and self._coordinator.run.incomplete_because
        fuzzes = self._fuzzes or self._coordinator.active or cut_short
        return bool(getattr(self._options, name) and (fuzzes or self._config.getoption(f"aifuzz_{name}")))

    def pytest_collection_finish(self, session: pytest.Session) -> None:
        self._may_fuzz = bool(session.testsfailed or not session.items or any(map(params_of, session.items)))

    @pytest.hookimpl(optionalhook=True)
    def pytest_xdist_node_collection_finished(self, ids: list[str]) -> None:
        failed = bool(self._coordinator.run.incomplete_because)
        self._may_fuzz = failed or any(shard_in(id) is not None for id in ids)

    def pytest_sessionstart(self) -> None:
        self._write_placeholder()

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        if ending_of(report):
            self._fuzzes = True
            self._write_placeholder()

    def _write_placeholder(self) -> None:
        """Write an incomplete JSON report, so that a run which is killed leaves neither none nor an earlier run's."""
        if self._has_placeholder or not self._is_wanted("report"):
            return
        from ...reporting.report import report_of

        self._has_placeholder = True
        run, path = self._coordinator.run, self._options.report
        unfinished = RunState(run.seed, shard=run.shard, incomplete_because=[_NOT_ENDED])
        if path and output.is_replaceable(path):
            with suppress(UsageError):  # The end of the run says so.
                self._write_json(report_of(unfinished, Timeline(), self._id), path)
            self._ignore_results()

    def _ignore_results(self) -> None:
        options, junit = self._options, self._config.getoption("xmlpath", None)
        reports = (options.report, options.html, options.markdown, junit)
        ignore_results(options.directory, [Path(path) for path in reports if path])

    def pytest_unconfigure(self) -> None:
        self._ignore_results()

    # Tearing fixtures down can take longer than a cancelled job is given.
    @pytest.hookimpl(tryfirst=True)
    def pytest_sessionfinish(self, session: pytest.Session) -> None:
        self._look_up_causes()
        # The JSON report is last, so that it has the warnings about the others.
        wanted = [
            (path, write)
            for name, path, write in (
                ("html", self._options.html, self._write_html),
                ("markdown", self._options.markdown, self._write_markdown),
                ("report", self._options.report, self._write_report),
            )
            if path and self._is_wanted(name)
        ]
        if self._coordinator.run.incomplete_because and (wanted or self._fuzzes):
            self._coordinator.active = True
        for path, write in wanted:
            try:
                write(path)
            except UsageError as error:
                self._coordinator.run.warnings.insert(0, str(error))
                self._coordinator.active = True
                session.exitstatus = session.exitstatus or pytest.ExitCode.USAGE_ERROR

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_terminal_summary(
        self, terminalreporter: pytest.TerminalReporter
    ) -> Generator[None, None, None]:
        yield
        if self._coordinator.active:
            terminalreporter.section("aifuzz")
            verbose = self._config.get_verbosity() > 0
            for line in summary_lines(self._coordinator.run, lambda path: shown(path, self._config), verbose):
                terminalreporter.line(printable(line), yellow=line.startswith(("warning", "incomplete")))
            if self._page:
                terminalreporter.line(printable(f"report: {shown(self._page, self._config)}"))

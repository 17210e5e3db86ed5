"""The hooks that show and save the results of a run."""

from __future__ import annotations

from collections.abc import Generator
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

import pytest

from ..campaign import published
from ..core.errors import UsageError
from ..core.files import seen_from
from ..core.messages import printable
from ..reporting import output
from ..reporting.escaping import one_line
from ..reporting.summary import by_title, summary_lines
from ..reporting.timeline import Timeline
from .coordinator import Coordinator
from .failures import Failures
from .options import Options

if TYPE_CHECKING:
    from ..campaign.results import Results
    from ..reporting.report import Report


def shown(path: str | Path, config: pytest.Config) -> str:
    """Relative to the working directory, if it is below that."""
    return seen_from(config.invocation_params.dir, Path(path))


class Reports:
    def __init__(self, config: pytest.Config, options: Options, coordinator: Coordinator) -> None:
        self._config = config
        self._options = options
        self._coordinator = coordinator
        self._timeline = Timeline()
        self._page: Path | None = None
        coordinator.observers.append(self._timeline.observe)
        config.pluginmanager.register(Failures(), "aifuzz-failures")

    def _report(self) -> Report:
        from ..reporting.report import report_of

        return report_of(self._coordinator.run, self._timeline)

    @cached_property
    def _results(self) -> Results:
        from ..campaign.results import Results

        return Results.of_run(self._report(), self._options.directory, published.chosen(self._options.known))

    def _write_html(self, path: Path) -> None:
        from ..campaign import publishing

        publishing.write_page(self._results, path)
        self._page = path

    def _write_markdown(self, path: Path) -> None:
        from ..campaign import publishing

        publishing.append_summary(self._results, path)

    def _write_report(self, path: Path) -> None:
        output.write(path, self._report().encode())

    @pytest.hookimpl(specname="pytest_sessionfinish", tryfirst=True)
    def pytest_sessionfinish_junit(self) -> None:
        """Known findings fail no item, and nor do those of a lost worker, so the test suite lists them all."""
        run = self._coordinator.run
        for plugin in self._config.pluginmanager.get_plugins() if run.findings or run.fixed else ():
            if hasattr(type(plugin), "add_global_property"):
                add = plugin.add_global_property
                for stored in by_title(run):
                    status = "flaky" if stored.finding.flaky else "new"
                    if not stored.fails_the_run:
                        status = "known" if stored.known else "disputed"
                    add(f"aifuzz_{status}", f"{stored.finding.id} {one_line(stored.finding.title)}")
                for id in sorted(set(run.fixed) - run.findings.keys()):
                    add("aifuzz_fixed", id)

    @pytest.hookimpl(trylast=True)
    def pytest_sessionfinish(self, session: pytest.Session) -> None:
        # The JSON report is last, so that it has the warnings about the others.
        wanted = [
            (path, write)
            for name, path, write in (
                ("html", self._options.html, self._write_html),
                ("markdown", self._options.markdown, self._write_markdown),
                ("report", self._options.report, self._write_report),
            )
            if path and (self._coordinator.active or self._config.getoption(f"aifuzz_{name}"))
        ]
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
                terminalreporter.line(printable(line), yellow=line.startswith("warning"))
            if self._page:
                terminalreporter.line(printable(f"report: {shown(self._page, self._config)}"))

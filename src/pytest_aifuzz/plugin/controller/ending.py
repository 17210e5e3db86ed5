"""Notes why a run is incomplete, and winds up one that is cut short before its reports are written."""

from __future__ import annotations

from collections.abc import Generator
from typing import Any

import pytest
from msgspec.structs import replace

from ...core.errors import UsageError
from ...core.messages import clip, first_line
from ...results.findings import index
from ...results.known import shipped_bugs
from .. import declarations
from ..options import Options
from ..outcomes import Ended, ending_of
from .session import Controller
from .termination import Termination

#: After SIGTERM, workers have this long to tear their fixtures down. Docker kills a job ten seconds after it.
_WORKER_SECONDS = 5
_COLLECTION_ERROR = "there was an error during collection"


class Ending:
    """The hooks that notice errors, lost workers, interrupts and SIGTERM."""

    def __init__(self, config: pytest.Config, options: Options, controller: Controller) -> None:
        self._config = config
        self._options = options
        self._controller = controller
        self._coordinator = controller.coordinator
        self._termination = Termination()
        self._interrupted = False
        #: xdist wakes the plugin in any project. One that does not fuzz keeps the usual meaning of SIGTERM.
        self._fuzzes = declarations.in_use(config)
        if self._fuzzes:
            self._termination.install()
        config.add_cleanup(self._termination.uninstall)

    def _note(self, reason: str) -> None:
        if reason not in self._coordinator.run.incomplete_because:
            self._coordinator.run.incomplete_because.append(reason)

    @pytest.hookimpl(wrapper=True)
    def pytest_collection(self) -> Generator[None, object, object]:
        self._termination.allow_interrupt()
        return (yield)

    def pytest_collectreport(self, report: pytest.CollectReport) -> None:
        if report.failed:
            self._note(_COLLECTION_ERROR)

    def pytest_collection_finish(self, session: pytest.Session) -> None:
        if session.testsfailed:  # It may have come before the plugin woke.
            self._note(_COLLECTION_ERROR)

    @pytest.hookimpl(trylast=True)
    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        if (ended := ending_of(report)) and not self._fuzzes:
            self._fuzzes = True
            self._termination.install()
        if ended is Ended.IN_ERROR:
            self._note(f"{report.nodeid} ended in an error")
        # This also repeats an interrupt that a test has swallowed.
        self._termination.allow_interrupt()

    @pytest.hookimpl(optionalhook=True)
    def pytest_testnodedown(self, node: Any, error: object) -> None:
        if error:
            self._note(f"the worker {node.gateway.id} was lost")

    def pytest_internalerror(self, excinfo: pytest.ExceptionInfo[BaseException]) -> None:
        self._note(f"pytest met an internal error ({excinfo.typename})")

    def pytest_keyboard_interrupt(self, excinfo: pytest.ExceptionInfo[BaseException]) -> None:
        self._termination.forbid_interrupt()
        self._interrupted = True
        if self._termination.received:
            self._note("the run was cancelled by SIGTERM")
        elif not (words := first_line(excinfo.value)):
            self._note("the run was interrupted")
        elif not words.endswith("during collection"):
            self._note(f"the run was stopped: {clip(words, 300)}")

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_sessionfinish(self, session: pytest.Session) -> Generator[None, None, None]:
        self._termination.forbid_interrupt()
        if session.shouldfail and not self._interrupted:
            self._note(f"the run was stopped: {session.shouldfail}")
        if self._coordinator.misuse or session.exitstatus == pytest.ExitCode.USAGE_ERROR:
            self._note("there was a usage error")
        if self._coordinator.run.incomplete_because and self._fuzzes:
            self._stop_workers()
            self._adopt_unreported_findings()
        self._controller.save_history()
        return (yield)

    def _stop_workers(self) -> None:
        """Wait for them here, as xdist would later, so that the reports have their last news."""
        if nodes := getattr(self._config.pluginmanager.get_plugin("dsession"), "nodemanager", None):
            if self._termination.received:
                for worker in self._controller.workers:
                    worker.cancel()
            nodes.group.terminate(_WORKER_SECONDS if self._termination.received else nodes.EXIT_TIMEOUT)

    def _adopt_unreported_findings(self) -> None:
        """List the findings that an item had saved, and was still shrinking when it was cut short."""
        from ...results.findings.statuses import Statuses

        run, run_config = self._coordinator.run, self._controller.run_config
        listed = {*run.findings, *run.duplicates, *(stored.finding.id for stored in run_config.saved)}
        unreported = [
            stored
            for stored in index.read_all(self._options.directory)[0]
            if stored.finding.id not in listed and stored.finding.test in self._coordinator.unfinished
        ]
        if not unreported:
            return
        try:
            statuses = Statuses([], shipped_bugs.chosen(self._options.known))
        except UsageError:  # The file has changed since the run began.
            statuses = Statuses([], run_config.issues)
        for stored in unreported:
            # Several workers often shrink one bug at once. The next run tells whether it is the same.
            errors = {each.finding.failure.symptom for each in run.findings.values() if each.fails_the_run}
            if not stored.finding.failure.key or stored.finding.failure.symptom not in errors:
                run.findings[stored.finding.id] = replace(stored, known=statuses.of(stored.finding).known)

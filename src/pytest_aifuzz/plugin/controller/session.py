"""Starts a run in the process that owns the terminal, which is the only one or xdist's controller."""

from __future__ import annotations

import secrets
from contextlib import nullcontext
from typing import Any

import pytest

from ...core import notices
from ...core.errors import UsageError
from ...core.finding import StoredFinding
from ...core.messages import printable
from ...core.shards import Shard
from ...coverage.change.reading import Change, read_change
from ...reporting.run import RunState
from ...results import history, known
from ...results.findings import index
from ..collection import USAGE
from ..distributed.coordinator import Coordinator
from ..distributed.link import ControllerPaths, RunConfig
from ..distributed.workers import Worker, go_on_without_lost_machines, is_remote
from ..options import Options


def _change(config: pytest.Config, options: Options) -> Change | None:
    """Return what differs from the revision that the user has named, if any."""
    try:
        return None if options.changed is None else read_change(config.rootpath, options.changed)
    except UsageError as error:
        raise pytest.UsageError(f"--aifuzz-changed: {error}") from None


def _shards(config: pytest.Config) -> int:
    """Return the number of shards of each test, which is one for each worker.

    In xdist's other distribution modes it is 1, since they would give all shards to one worker, or each to all.
    """
    if config.getoption("dist", "no") not in ("load", "worksteal") or not config.getoption("tx"):
        return 1
    # xdist's own parser of `--tx 4*popen` has had several names.
    counts = (spec.partition("*")[0].strip() for spec in config.getoption("tx"))
    return sum(int(count) if count.isdecimal() else 1 for count in counts)


def _findings_to_replay(
    config: pytest.Config, options: Options, issues: list[known.Issue]
) -> tuple[list[StoredFinding], list[str]]:
    """Return the saved findings and this machine's share of the known issues, and what could not be read."""
    if options.replay:
        return [index.find(options.replay, options.directory, config.invocation_params.dir)], []
    saved, problems = index.read_all(options.directory)
    on_disk = {stored.finding.id for stored in saved}
    on_file = {issue.id: known.unpack(issue) for issue in issues if issue.reproducer}
    # Every machine has the same known issues, but findings of its own.
    ids = sorted(on_file)
    mine = [ids[place] for place in (options.shard or Shard()).indices(len(ids))]
    return saved + [on_file[id] for id in mine if id not in on_disk], problems


class Controller:
    """The hooks that decide the seed and the replays, hand them to the workers, and set the exit status."""

    def __init__(self, config: pytest.Config, options: Options) -> None:
        self._config = config
        self._options = options
        self._misused = self._remote = False
        self.workers: list[Worker] = []
        seed = options.seed
        if seed is None:
            seed = secrets.randbelow(10**9) if options.budget else 0
        try:
            issues = options.known.own()
            saved, problems = _findings_to_replay(config, options, issues)
        except UsageError as error:
            raise pytest.UsageError(f"aifuzz: {error}") from None
        # A fixed count must give the same cases on every run.
        with notices.heard_by(lambda text, warning: problems.append(text)):
            covered = history.read(options.directory) if options.budget else {}
            change = _change(config, options)
        home = ControllerPaths(
            str(options.directory), str(config.rootpath), str(config.invocation_params.dir)
        )
        self.run_config = RunConfig(seed, _shards(config), home, saved, issues, covered, change)
        first_only = config.getoption("maxfail") == 1
        run = RunState(seed, warnings=problems, known_ids=[issue.id for issue in issues])
        run.timed, run.shard = bool(options.budget), str(options.shard or "")
        self.coordinator = Coordinator(run, options.budget, self.run_config.shards, first_only, self._say)

    def _say(self, line: str) -> None:
        """Print a line at once, whatever is being captured."""
        plugins = self._config.pluginmanager
        terminal, capture = plugins.get_plugin("terminalreporter"), plugins.get_plugin("capturemanager")
        if terminal and self._config.get_verbosity() > -2:
            capturing = capture and not plugins.has_plugin("dsession")
            with capture.global_and_fixture_disabled() if capture and capturing else nullcontext():
                writer = self._config.get_terminal_writer()
                if writer.width_of_current_line:
                    writer.line()
                writer.line(printable(line))
                writer.flush()

    def pytest_report_header(self) -> str | None:
        return f"aifuzz: --aifuzz-seed={self.run_config.seed}" if self._options.budget else None

    @pytest.hookimpl(optionalhook=True)
    def pytest_configure_node(self, node: Any) -> None:
        if is_remote(node) and not self._remote:
            self._remote = True
            go_on_without_lost_machines(self._config.pluginmanager.get_plugin("dsession"), self.coordinator)
        self.workers.append(Worker(node, self.run_config, self.coordinator))

    @pytest.hookimpl(optionalhook=True)
    def pytest_xdist_make_scheduler(self, config: pytest.Config, log: Any) -> Any:
        if not self._options.long_run or config.getoption("dist") != "load":
            return None
        from ..distributed.scheduling import ShardScheduling

        return ShardScheduling(config, log)

    @pytest.hookimpl(optionalhook=True)
    def pytest_xdist_node_collection_finished(self) -> None:
        self.coordinator.collected()

    def pytest_collection_finish(self) -> None:
        self.coordinator.collected()

    def pytest_terminal_summary(self, terminalreporter: pytest.TerminalReporter) -> None:
        if self.coordinator.misuse:
            terminalreporter.line(printable(f"ERROR: {USAGE}{self.coordinator.misuse}"), red=True)

    def pytest_collectreport(self, report: pytest.CollectReport) -> None:
        self._misused |= report.failed and str(report.longrepr).startswith(USAGE)

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        if report.failed:
            self.coordinator.failed()

    @pytest.hookimpl(trylast=True)
    def pytest_sessionfinish(self, session: pytest.Session) -> None:
        if self._misused or self.coordinator.misuse:
            session.exitstatus = pytest.ExitCode.USAGE_ERROR
        # With a budget, `--lf` would draw other cases, so it must select the replays.
        if self.coordinator.replays and (cache := getattr(self._config, "cache", None)):
            failed = cache.get("cache/lastfailed", {})
            cache.set("cache/lastfailed", {**failed, **dict.fromkeys(self.coordinator.replays, True)})

    def save_history(self) -> None:
        """Record which instances a run with a budget has covered, so that the next one starts with others."""
        run = self.coordinator.run
        if self._options.budget and run.instances:
            with notices.heard_by(lambda text, warning: run.warnings.append(text)):
                history.add(self._options.directory, run.instances)

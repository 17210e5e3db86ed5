"""One fuzz item, from its share of the budget to its pytest outcome."""

from __future__ import annotations

import os
import shlex
import time
from contextlib import ExitStack, closing, suppress
from functools import partial
from pathlib import Path

import pytest

from ..core.case import copy_for_test
from ..core.errors import HarnessError, UsageError
from ..core.finding import Stored
from ..core.outcome import Verdict
from ..core.run_options import Runner
from ..core.settings import Limits, Selection
from ..core.shards import Shard
from ..core.target import FuzzTarget
from ..core.units import counted
from ..coverage.tracker import CoverageTracker
from ..engine.budget import TimeSlice
from ..engine.loop import Campaign
from ..engine.search.guided import GuidedSearch
from ..isolation.runners import InProcess, Isolated
from ..reporting.description import describe
from ..reporting.tally import Update
from ..results import shipped_bugs
from ..results.corpus import Corpus
from ..results.known import Issue
from ..results.records import DirectoryRecords
from ..results.store import Store
from ..stages import Cases, load_generator
from ..stages.draw import Stream
from ..triage.pipeline import Triager
from . import child_pytest
from .body import Body, job
from .distributed.link import Begin, End, Progress, Reply
from .execution import Execution
from .fixtures import BACKEND
from .interrupts import LostInterrupts
from .item_params import SUITE, ItemParams, function_of, params_of, renamed, test_of
from .outcomes import FuzzFailure
from .preloading import preload

_PLAN = pytest.StashKey[list[tuple[pytest.Item, ItemParams, str]]]()


def run_item(execution: Execution, item: pytest.Function, params: ItemParams, body: Body) -> None:
    __tracebackhide__ = True
    run = _Item(execution, item, params)
    try:
        campaign, reply = run.execute(body)
    except (UsageError, HarnessError) as error:
        raise FuzzFailure(str(error)) from None
    if campaign.new_findings and item.config.getoption("usepdb", False):
        # Fail again on the shrunk case, so that the debugger opens in the test's own frames.
        print(run.failure(campaign, reply).text)
        body(copy_for_test(next(iter(campaign.new_findings.values())).case))
    if campaign.new_findings or Verdict.ERROR in campaign.reasons:
        raise run.failure(campaign, reply)
    if not campaign.tally.judged and not campaign.findings:
        # The user did not choose this operator for this compiler, which may well lack it.
        _nothing_judged(
            campaign, reply, excusable=params.stage == "load" and bool(params.part or execution.options.ops)
        )


def _nothing_judged(campaign: Campaign, reply: Reply, excusable: bool) -> None:
    __tracebackhide__ = True
    outcomes, reasons = campaign.tally.outcomes, campaign.reasons
    if Verdict.XFAILED in outcomes:
        pytest.xfail(reasons[Verdict.XFAILED])
    if set(outcomes) == {Verdict.SKIPPED}:
        pytest.skip(reasons[Verdict.SKIPPED])
    lines = [f"{count:,} {name}: {reasons.get(Verdict(name), '')}" for name, count in outcomes.items()]
    if reply.judged_nothing and reply.go_on and not excusable:
        raise FuzzFailure("no case was judged, so this test checked nothing", "\n".join(lines))
    pytest.skip(f"this item judged no case ({'; '.join(lines) or 'the run was stopped'})")


class _Item:
    def __init__(self, execution: Execution, item: pytest.Function, params: ItemParams) -> None:
        self._execution = execution
        self._options = execution.options
        self._run_config = execution.run_config
        self._link = execution.link
        self._item = item
        self._params = params
        self._interrupts = LostInterrupts()
        self._test = test_of(item, params)
        self._part = (self._options.machine or Shard()).divided(params.shard, params.shards)
        self._backend = item.stash.get(BACKEND, None)
        usual = self._backend.timeout if self._backend else Limits.timeout
        self._limits = Limits(self._options.timeout or usual, self._options.memory)

    def execute(self, body: Body) -> tuple[Campaign, Reply]:
        params, start = self._params, time.monotonic()
        time_slice = self._slice()
        target = FuzzTarget(
            params.stage,
            self._limits,
            self._backend,
            self._options.tolerance,
            self._options.setups,
            function_of(self._item),
            self._test,
            self._arguments(),
            params.format,
            params.selection.passes,
            params.selection.dtypes,
        )
        with self._interrupts, ExitStack() as stack:
            runner = self._runner(body, stack)
            store, timesheet = Store(self._options.directory, self._link.saved), self._execution.timesheet
            records = DirectoryRecords(target, store, self._issues())
            triager = stack.enter_context(
                closing(Triager(target, runner, records, lambda: self._runner(body, stack)))
            )
            campaign = Campaign(target, runner, triager, store.directory, self._report, timesheet)
            try:
                if params.replay:
                    with timesheet.doing("replaying"):
                        campaign.replay(params.replay)
                else:
                    self._fuzz(campaign, time_slice, target, runner)
            except KeyboardInterrupt:
                with suppress(KeyboardInterrupt):  # The controller may be gone.
                    campaign.flush()
                raise
        self._item.user_properties.append(("aifuzz_cases", campaign.tally.cases))
        self._item.user_properties += [("aifuzz_finding", id) for id in campaign.new_findings]
        shards = 0 if params.replay else sum(test == self._test for _, _, test in self._plan())
        replays = {
            id: renamed(self._item.nodeid, params, params.replay_id(id)) for id in campaign.new_findings
        }
        return campaign, self._link.ask(
            End(self._test, shards, time.monotonic() - start, campaign.tally.judged, replays)
        )

    def _issues(self) -> list[Issue]:
        """The published bugs are not in the briefing: only a test of their compiler pays for reading them."""
        own, opted_in = self._run_config.issues, self._options.known.published
        if self._backend and shipped_bugs.are_needed(own, opted_in):
            return shipped_bugs.in_force(own, shipped_bugs.recognisable(self._backend.name), opted_in)
        return own

    def _fuzz(self, campaign: Campaign, time_slice: TimeSlice, target: FuzzTarget, runner: Runner) -> None:
        params, config, feedback = self._params, self._item.config, self._options.feedback
        # A fixed count must give the same cases on every run.
        wanted = bool(feedback.signals) and params.examples is None
        cases = self._cases(wanted)
        gauge = None
        if wanted and (feedback.named or isinstance(cases, GuidedSearch)):
            gauge = CoverageTracker(feedback, target, runner, self._options.isolation != "none")
        first_only = config.getoption("maxfail") == 1 or config.getoption("usepdb", False)
        with self._execution.timesheet.doing("fuzzing"):
            campaign.fuzz(cases, self._part.indices(params.examples), time_slice, first_only, gauge)

    def _cases(self, guided: bool) -> Cases:
        params, seed, directory = self._params, self._run_config.seed, self._options.directory
        if params.strategy is not None:
            return Stream(params.strategy, seed, self._test)
        source = load_generator(params.stage, params.format, directory)
        covered = self._run_config.covered.get(self._test, {})

        def stream(selection: Selection) -> Cases:
            ordered = source.ordered(selection, seed, params.compiler or "", covered)
            return Stream(source.strategy(selection), seed, self._test) if ordered is None else ordered

        if not (guided and source.guided):
            return stream(params.selection)
        corpus = Corpus(directory, self._test, params.format, params.selection)
        return GuidedSearch(
            source, params.selection, stream, corpus, f"{seed}/{self._test}/{self._part.first}"
        )

    def _report(self, update: Update) -> bool:
        reply = self._link.ask(Progress(update))
        self._interrupts.deliver()
        return reply.go_on

    def _plan(self) -> list[tuple[pytest.Item, ItemParams, str]]:
        """The shards that are selected and can run, each with its test."""
        session = self._item.session
        if _PLAN not in session.stash:
            plan: list[tuple[pytest.Item, ItemParams, str]] = [
                (item, params, test_of(item, params))
                for item in session.items
                if isinstance(item, pytest.Function) and (params := params_of(item)) and not params.replay
                if not item.get_closest_marker("skip")
            ]
            session.stash[_PLAN] = plan
        return session.stash[_PLAN]

    def _slice(self) -> TimeSlice:
        left = self._link.ask(Begin(self._test, replay=self._params.replay is not None)).seconds_left
        if left is None or self._params.replay:
            return TimeSlice()
        deadline = time.monotonic() + left
        mine = {item: params for item, params, _ in self._plan() if params.shard == self._params.shard}
        if (place := list(mine).index(self._item)) == 0:
            preload(mine.values(), self._options)
        now = time.monotonic()
        return self._execution.budget.slice(deadline - now, len(mine) - place, now)

    def _runner(self, body: Body, stack: ExitStack) -> Runner:
        config, isolation = self._item.config, self._options.isolation
        if isolation == "none":
            return InProcess(job(self._item, body))
        watchdog = config.pluginmanager.has_plugin("faulthandler") and float(
            config.getini("faulthandler_timeout") or 0
        )
        runner = Isolated(
            job(self._item, body),
            self._limits,
            command=child_pytest.command(self._item, self._test, self._run_config, self._options.directory),
            hosts=self._execution.hosts,
            starting=partial(self._execution.timesheet.doing, "starting"),
            harmless_threads=hasattr(config, "workerinput") + bool(watchdog) if isolation == "auto" else None,
            echo=config.getoption("capture") in ("no", "tee-sys"),
        )
        return stack.enter_context(closing(runner))

    def _arguments(self) -> tuple[str, ...]:
        """What makes pytest collect the test, when it is started in the rootdir."""
        item = self._item
        if item.module.__name__ == SUITE:
            return ("--pyargs", SUITE)
        path = os.path.relpath(item.path, item.config.rootpath)
        return (f"{path}::{function_of(item).partition('::')[2]}", "--rootdir=.")

    def _commands(self, stored: Stored) -> list[str]:
        config, arguments, home = self._item.config, self._arguments(), self._run_config.home
        if not stored.path:
            return [f"not saved: cannot write to {home.directory}"]
        path = Path(stored.path)
        if path.is_relative_to(self._options.directory):
            path = home.directory / path.relative_to(self._options.directory)
        folder = home.shown(path)
        test = arguments if arguments[0] == "--pyargs" else (home.shown(Path(home.root, arguments[0])),)
        settings = []
        for name in ("timeout", "memory", "rtol", "atol", "python", "base", "option"):
            given = config.getoption(f"aifuzz_{name}") or []
            settings += [
                f"--aifuzz-{name}={text}" for text in (given if isinstance(given, list) else [given])
            ]
        return [
            f"replay:     {shlex.join(['pytest', *test, f'--aifuzz-replay={folder}', *settings])}",
            f"reproducer: {shlex.join(['python', f'{folder}/repro.py'])}",
        ]

    def failure(self, campaign: Campaign, reply: Reply) -> FuzzFailure:
        full, brief = [], []
        for id, (stored, case) in campaign.new_findings.items():
            if id in reply.shown:
                brief.append(f"[{id}] {stored.finding.title} (shown in full by another item)")
            else:
                full.append(describe(stored.finding, case, self._commands(stored)))
        headline = (
            f"{counted(len(campaign.new_findings), 'finding')} in {counted(campaign.tally.cases, 'case')}"
        )
        if errors := campaign.tally.outcomes.get(Verdict.ERROR):
            problem = (
                f"{counted(errors, 'case')} could not be judged, which is no fault of the code under test"
            )
            full.append(f"{problem}:\n{campaign.reasons[Verdict.ERROR]}")
            headline = headline if campaign.new_findings else "the fuzzer met an error"
        return FuzzFailure(headline, "\n\n".join([*full, "\n".join(brief)]), errors=bool(errors))

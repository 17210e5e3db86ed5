"""One fuzz item, from its share of the budget to its pytest outcome."""

from __future__ import annotations

import os
import shlex
import time
from contextlib import ExitStack, closing, suppress
from functools import partial
from pathlib import Path

import pytest

from ..core.case import lend
from ..core.errors import HarnessError, UsageError
from ..core.finding import Stored
from ..core.outcome import Runner, Verdict
from ..core.settings import Limits, Selection
from ..core.shards import Part
from ..core.target import Subject
from ..core.units import counted
from ..coverage.tracker import Gauge
from ..engine.budget import Slice
from ..engine.loop import Campaign
from ..engine.search.guided import Search
from ..isolation.runners import InProcess, Isolated
from ..reporting.description import describe
from ..reporting.tally import Update
from ..results import shipped_bugs
from ..results.corpus import Corpus
from ..results.known import Issue
from ..results.records import DirectoryRecords
from ..results.store import Store
from ..stages import Cases, load_source
from ..stages.draw import Stream
from ..triage.pipeline import Triager
from . import child_pytest
from .body import Body, job
from .distributed.link import Begin, End, Progress, Reply
from .execution import Execution
from .fixtures import BACKEND
from .interrupts import LostInterrupts
from .item_params import SUITE, Slot, function_of, renamed, slot_of, test_of
from .outcomes import FuzzFailure
from .preloading import preload

_PLAN = pytest.StashKey[list[tuple[pytest.Item, Slot, str]]]()


def run_item(execution: Execution, item: pytest.Function, slot: Slot, body: Body) -> None:
    __tracebackhide__ = True
    run = _Item(execution, item, slot)
    try:
        campaign, reply = run.execute(body)
    except (UsageError, HarnessError) as error:
        raise FuzzFailure(str(error)) from None
    if campaign.new_findings and item.config.getoption("usepdb", False):
        # Fail again on the shrunk case, so that the debugger opens in the test's own frames.
        print(run.failure(campaign, reply).text)
        body(lend(next(iter(campaign.new_findings.values())).case))
    if campaign.new_findings or Verdict.ERROR in campaign.reasons:
        raise run.failure(campaign, reply)
    if not campaign.tally.judged and not campaign.findings:
        # The user did not choose this operator for this compiler, which may well lack it.
        _nothing_judged(
            campaign, reply, excusable=slot.stage == "load" and bool(slot.part or execution.options.ops)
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
    def __init__(self, execution: Execution, item: pytest.Function, slot: Slot) -> None:
        self._execution = execution
        self._options = execution.options
        self._briefing = execution.briefing
        self._link = execution.link
        self._item = item
        self._slot = slot
        self._interrupts = LostInterrupts()
        self._test = test_of(item, slot)
        self._part = (self._options.machine or Part()).divided(slot.shard, slot.shards)
        self._backend = item.stash.get(BACKEND, None)
        usual = self._backend.timeout if self._backend else Limits.timeout
        self._limits = Limits(self._options.timeout or usual, self._options.memory)

    def execute(self, body: Body) -> tuple[Campaign, Reply]:
        slot, start = self._slot, time.monotonic()
        time_slice = self._slice()
        subject = Subject(
            slot.stage,
            self._limits,
            self._backend,
            self._options.tolerance,
            self._options.setups,
            function_of(self._item),
            self._test,
            self._arguments(),
            slot.format,
            slot.selection.passes,
            slot.selection.dtypes,
        )
        with self._interrupts, ExitStack() as stack:
            runner = self._runner(body, stack)
            store, timesheet = Store(self._options.directory, self._link.saved), self._execution.timesheet
            records = DirectoryRecords(subject, store, self._issues())
            triager = stack.enter_context(
                closing(Triager(subject, runner, records, lambda: self._runner(body, stack)))
            )
            campaign = Campaign(subject, runner, triager, store.directory, self._report, timesheet)
            try:
                if slot.replay:
                    with timesheet.doing("replaying"):
                        campaign.replay(slot.replay)
                else:
                    self._fuzz(campaign, time_slice, subject, runner)
            except KeyboardInterrupt:
                with suppress(KeyboardInterrupt):  # The controller may be gone.
                    campaign.flush()
                raise
        self._item.user_properties.append(("aifuzz_cases", campaign.tally.cases))
        self._item.user_properties += [("aifuzz_finding", id) for id in campaign.new_findings]
        shards = 0 if slot.replay else sum(test == self._test for _, _, test in self._plan())
        replays = {id: renamed(self._item.nodeid, slot, slot.replay_id(id)) for id in campaign.new_findings}
        return campaign, self._link.ask(
            End(self._test, shards, time.monotonic() - start, campaign.tally.judged, replays)
        )

    def _issues(self) -> list[Issue]:
        """The published bugs are not in the briefing: only a test of their compiler pays for reading them."""
        own, opted_in = self._briefing.issues, self._options.known.published
        if self._backend and shipped_bugs.are_needed(own, opted_in):
            return shipped_bugs.in_force(own, shipped_bugs.recognisable(self._backend.name), opted_in)
        return own

    def _fuzz(self, campaign: Campaign, time_slice: Slice, subject: Subject, runner: Runner) -> None:
        slot, config, feedback = self._slot, self._item.config, self._options.feedback
        # A fixed count must give the same cases on every run.
        wanted = bool(feedback.signals) and slot.examples is None
        cases = self._cases(wanted)
        gauge = None
        if wanted and (feedback.named or isinstance(cases, Search)):
            gauge = Gauge(feedback, subject, runner, self._options.isolation != "none")
        first_only = config.getoption("maxfail") == 1 or config.getoption("usepdb", False)
        with self._execution.timesheet.doing("fuzzing"):
            campaign.fuzz(cases, self._part.indices(slot.examples), time_slice, first_only, gauge)

    def _cases(self, guided: bool) -> Cases:
        slot, seed, directory = self._slot, self._briefing.seed, self._options.directory
        if slot.strategy is not None:
            return Stream(slot.strategy, seed, self._test)
        source = load_source(slot.stage, slot.format, directory)
        covered = self._briefing.covered.get(self._test, {})

        def stream(selection: Selection) -> Cases:
            ordered = source.ordered(selection, seed, slot.compiler or "", covered)
            return Stream(source.strategy(selection), seed, self._test) if ordered is None else ordered

        if not (guided and source.guided):
            return stream(slot.selection)
        corpus = Corpus(directory, self._test, slot.format, slot.selection)
        return Search(source, slot.selection, stream, corpus, f"{seed}/{self._test}/{self._part.first}")

    def _report(self, update: Update) -> bool:
        reply = self._link.ask(Progress(update))
        self._interrupts.deliver()
        return reply.go_on

    def _plan(self) -> list[tuple[pytest.Item, Slot, str]]:
        """The shards that are selected and can run, each with its test."""
        session = self._item.session
        if _PLAN not in session.stash:
            plan: list[tuple[pytest.Item, Slot, str]] = [
                (item, slot, test_of(item, slot))
                for item in session.items
                if isinstance(item, pytest.Function) and (slot := slot_of(item)) and not slot.replay
                if not item.get_closest_marker("skip")
            ]
            session.stash[_PLAN] = plan
        return session.stash[_PLAN]

    def _slice(self) -> Slice:
        left = self._link.ask(Begin(self._test, replay=self._slot.replay is not None)).seconds_left
        if left is None or self._slot.replay:
            return Slice()
        deadline = time.monotonic() + left
        mine = {item: slot for item, slot, _ in self._plan() if slot.shard == self._slot.shard}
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
            command=child_pytest.command(self._item, self._test, self._briefing, self._options.directory),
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
        config, arguments, home = self._item.config, self._arguments(), self._briefing.home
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

"""Runs one fuzz item on the engine, and turns what it found into the item's pytest outcome."""

from __future__ import annotations

import os
import shlex
import time
from contextlib import closing, suppress
from functools import partial
from pathlib import Path

import pytest

from ..core import registry
from ..core.backend import Backend
from ..core.case import copy_for_test
from ..core.errors import HarnessError, UsageError
from ..core.events import Event
from ..core.finding import StoredFinding
from ..core.outcome import Verdict
from ..core.settings import Limits
from ..core.shards import Shard
from ..core.target import FuzzTarget
from ..core.units import counted
from ..coverage.leads import mentions
from ..engine.budget import TimeSlice
from ..engine.progress import Progress
from ..engine.run import Engine
from ..engine.settings import FuzzSettings
from ..isolation.runners import InProcessRunner, IsolatedRunner
from ..reporting.description import describe
from ..reporting.severity import severity_of
from ..results.known import Issue, shipped_bugs
from . import child_pytest
from .body import Body, job
from .distributed.link import Begin, End, Events, Reply
from .execution import Execution
from .fixtures import BACKEND
from .interrupts import LostInterrupts
from .item_params import SUITE, ItemParams, function_of, params_of, renamed, test_of
from .outcomes import FuzzFailure
from .preloading import preload

_PLAN = pytest.StashKey[list[tuple[pytest.Item, ItemParams, str]]]()


def run_item(execution: Execution, item: pytest.Function, params: ItemParams, body: Body) -> None:
    """Fuzz or replay, and then pass, fail or skip the item."""
    __tracebackhide__ = True
    run = _Item(execution, item, params)
    try:
        progress, reply = run.execute(body)
    except (UsageError, HarnessError) as error:
        raise FuzzFailure(str(error)) from None
    if progress.new_findings and item.config.getoption("usepdb", False):
        # Fail again on the shrunk case, so that the debugger opens in the test's own frames.
        print(run.failure(progress, reply).text)
        body(copy_for_test(next(iter(progress.new_findings.values())).case))
    if progress.new_findings or Verdict.ERROR in progress.reasons:
        raise run.failure(progress, reply)
    if not progress.tally.judged and not progress.findings:
        # The user did not choose this operator for this compiler, which may well lack it.
        _nothing_judged(
            progress,
            reply,
            excusable=params.stage == "load" and bool(params.split_value or execution.options.ops),
        )


def _nothing_judged(progress: Progress, reply: Reply, excusable: bool) -> None:
    """Skip an item that has judged no case, or fail it if none of its test's shards has."""
    __tracebackhide__ = True
    outcomes, reasons = progress.tally.outcomes, progress.reasons
    if Verdict.XFAILED in outcomes:
        pytest.xfail(reasons[Verdict.XFAILED])
    if set(outcomes) == {Verdict.SKIPPED}:
        pytest.skip(reasons[Verdict.SKIPPED])
    lines = [f"{count:,} {name}: {reasons.get(Verdict(name), '')}" for name, count in outcomes.items()]
    if reply.judged_nothing and reply.go_on and not excusable:
        raise FuzzFailure("no case was judged, so this test checked nothing", "\n".join(lines))
    pytest.skip(f"this item judged no case ({'; '.join(lines) or 'the run was stopped'})")


def _case_seconds(params: ItemParams) -> float:
    """Return about what one case of an item costs."""
    return (registry.load_backend(params.compiler) if params.compiler else Backend)._case_seconds


class _Item:
    """Translates one item's parameters and the options into the engine's settings."""

    def __init__(self, execution: Execution, item: pytest.Function, params: ItemParams) -> None:
        self._execution = execution
        self._options = execution.options
        self._run_config = execution.run_config
        self._link = execution.link
        self._item = item
        self._params = params
        self._interrupts = LostInterrupts()
        self._test = test_of(item, params)
        self._backend = item.stash.get(BACKEND, None)
        usual = self._backend.timeout if self._backend else Limits.timeout
        self._limits = Limits(
            self._options.timeout or params.decorators.timeout or usual, self._options.memory
        )

    def execute(self, body: Body) -> tuple[Progress, Reply]:
        """Run the engine, and tell the controller that the item has ended."""
        params, start = self._params, time.monotonic()
        time_slice = self._slice()
        with self._interrupts, self._engine(body) as engine:
            if params.replay:
                engine.replay(params.replay)
            else:
                engine.fuzz(self._settings(), time_slice)
        progress = engine.progress
        self._item.user_properties.append(("aifuzz_cases", progress.tally.cases))
        self._item.user_properties += [("aifuzz_finding", id) for id in progress.new_findings]
        shards = 0 if params.replay else sum(test == self._test for _, _, test in self._plan())
        replays = {
            id: renamed(self._item.nodeid, params, params.replay_id(id)) for id in progress.new_findings
        }
        return progress, self._link.ask(
            End(self._test, shards, time.monotonic() - start, progress.tally.judged, replays)
        )

    def _issues(self) -> list[Issue]:
        """Return the known issues in force.

        The published ones are read here, so that only tests of their compiler pay for that.
        """
        own, opted_in = self._run_config.issues, self._options.known.published
        if self._backend and shipped_bugs.are_needed(own, opted_in):
            return shipped_bugs.in_force(own, shipped_bugs.recognisable(self._backend.name), opted_in)
        return own

    def _engine(self, body: Body) -> Engine:
        options, params = self._options, self._params
        target = FuzzTarget(
            stage=params.stage,
            format=params.format,
            limits=self._limits,
            backend=self._backend,
            tolerance=options.tolerance,
            setups=options.setups,
            function=function_of(self._item),
            test=self._test,
            test_arguments=self._arguments(),
            root=str(self._item.config.rootpath),
            passes=params.selection.passes,
            dtypes=params.selection.dtypes,
        )
        return Engine(
            target,
            lambda: closing(self._runner(body)),
            options.directory,
            issues=self._issues(),
            listener=self._report,
            timesheet=self._execution.timesheet,
            on_saved=self._link.saved,
        )

    def _settings(self) -> FuzzSettings:
        options, params, config = self._options, self._params, self._item.config
        decorators, shard = params.decorators, (options.shard or Shard()).divided(params.shard, params.shards)
        has_own_seed = options.seed is None and decorators.seed is not None
        return FuzzSettings(
            seed=(decorators.seed or 0) if has_own_seed else self._run_config.seed,
            explicit=decorators.examples if shard.first == 0 else (),
            examples=params.examples,
            shard=shard,
            selection=params.selection,
            strategy=params.strategy,
            covered=self._run_config.covered.get(self._test, {}),
            feedback=options.feedback,
            calls_check_pass=mentions([self._item.function, *self._item.funcargs.values()], "check_pass"),
            change=self._run_config.change,
            isolated=options.isolation != "none",
            preparation=self._execution.preparation,
            stop_at_first_finding=decorators.stops_at_first_finding
            or config.getoption("maxfail") == 1
            or config.getoption("usepdb", False),
        )

    def _report(self, batch: list[Event]) -> bool:
        reply = self._link.ask(Events(batch))
        self._interrupts.deliver()
        return reply.go_on

    def _plan(self) -> list[tuple[pytest.Item, ItemParams, str]]:
        """Return the shards that are selected and can run, each with its test."""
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

    def _wait_for_cache(self) -> float:
        """Wait for what the generator cannot begin without, and return how many seconds that took."""
        start, generator = time.monotonic(), self._params.generator(self._options.directory)
        if generator and not generator.early_cases(self._params.selection, seed=0):
            with suppress(UsageError, HarnessError):  # The engine says so.
                generator.prepare()
        return time.monotonic() - start

    def _slice(self) -> TimeSlice:
        """Tell the controller that the item begins, and return its share of the time that is left."""
        begin = Begin(self._test, replay=self._params.replay is not None, waited=self._wait_for_cache())
        left = self._link.ask(begin).seconds_left
        if left is None or self._params.replay:
            return TimeSlice()
        deadline = time.monotonic() + left
        mine = {item: params for item, params, _ in self._plan() if params.shard == self._params.shard}
        if (place := list(mine).index(self._item)) == 0:
            preload(mine.values(), self._options)
        costs = [_case_seconds(params) for params in list(mine.values())[place:]]
        now = time.monotonic()
        return self._execution.budget.slice(deadline - now, costs, self._params.shards, now)

    def _runner(self, body: Body) -> InProcessRunner | IsolatedRunner:
        """Return a new runner of the test body, as `--aifuzz-isolation` asks."""
        config, isolation = self._item.config, self._options.isolation
        if isolation == "none":
            return InProcessRunner(job(self._item, body))
        watchdog = config.pluginmanager.has_plugin("faulthandler") and float(
            config.getini("faulthandler_timeout") or 0
        )
        return IsolatedRunner(
            job(self._item, body),
            self._limits,
            command=child_pytest.command(self._item, self._test, self._run_config, self._options.directory),
            fork_servers=self._execution.hosts,
            starting=partial(self._execution.timesheet.doing, "starting"),
            harmless_threads=hasattr(config, "workerinput") + bool(watchdog) if isolation == "auto" else None,
            echo=config.getoption("capture") in ("no", "tee-sys"),
        )

    def _arguments(self) -> tuple[str, ...]:
        """Return the arguments that make pytest collect the test, when it is started in the rootdir."""
        item = self._item
        if item.module.__name__ == SUITE:
            return ("--pyargs", SUITE)
        path = os.path.relpath(item.path, item.config.rootpath)
        return (f"{path}::{function_of(item).partition('::')[2]}", "--rootdir=.")

    def _commands(self, stored: StoredFinding) -> list[str]:
        """Return the commands that replay a finding, as they are typed on the controller's machine."""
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
            texts = given if isinstance(given, list) else [given]
            settings += [f"--aifuzz-{name}={text}" for text in texts]
        return [
            f"replay:     {shlex.join(['pytest', *test, f'--aifuzz-replay={folder}', *settings])}",
            f"reproducer: {shlex.join(['python', f'{folder}/repro.py'])}",
        ]

    def failure(self, progress: Progress, reply: Reply) -> FuzzFailure:
        """Return the item's failure, with each finding in full unless another item has shown it."""
        full, brief = [], []
        ranked = sorted(progress.new_findings.values(), key=lambda met: severity_of(met.stored.finding).rank)
        for stored, case in ranked:
            id = stored.finding.id
            if reply.joined.get(id) in progress.new_findings:
                brief.append(f"[{id}] {stored.finding.title} (another form of {reply.joined[id]})")
            elif id in reply.shown:
                brief.append(f"[{id}] {stored.finding.title} (shown in full by another item)")
            else:
                full.append(describe(stored.finding, case, self._commands(stored)))
        distinct = [id for id in progress.new_findings if reply.joined.get(id) not in progress.new_findings]
        headline = f"{counted(len(distinct), 'finding')} in {counted(progress.tally.cases, 'case')}"
        if errors := progress.tally.outcomes.get(Verdict.ERROR):
            problem = (
                f"{counted(errors, 'case')} could not be judged, which is no fault of the code under test"
            )
            full.append(f"{problem}:\n{progress.reasons[Verdict.ERROR]}")
            headline = headline if progress.new_findings else "the fuzzer met an error"
        return FuzzFailure(headline, "\n\n".join([*full, "\n".join(brief)]), errors=bool(errors))

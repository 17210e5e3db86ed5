"""Runs fuzz items."""

from __future__ import annotations

from collections.abc import Generator, Iterable
from contextlib import ExitStack, suppress
from functools import cached_property, partial
from typing import TYPE_CHECKING

import pytest

from ..core import notices
from ..core.errors import HarnessError, UsageError
from ..engine.budget import Budget, Timesheet
from ..engine.preparation import BackgroundPreparation, is_prepared
from ..stages import Generator as CaseGenerator
from .body import intercepted
from .distributed.link import Link, Notice, RunConfig
from .item_params import params_of
from .options import Options
from .outcomes import annotate

if TYPE_CHECKING:
    from ..isolation.fork_server import ForkServerPool


def _prepare(generators: Iterable[CaseGenerator]) -> None:
    for generator in generators:
        with suppress(UsageError, HarnessError):  # The items say so.
            generator.prepare()


class Execution:
    """The hooks that hand each fuzz item to the engine, and hold what the items of one process share."""

    def __init__(self, options: Options, run_config: RunConfig, link: Link) -> None:
        self.options = options
        self.run_config = run_config
        self.link = link
        self.budget = Budget()
        self.preparation: BackgroundPreparation | None = None
        #: By stage and format, the generators whose caches it makes.
        self._unprepared: dict[tuple[str, str], CaseGenerator] = {}
        self._listening = ExitStack()
        #: That of the item that is running.
        self.timesheet = Timesheet("starting")

    @cached_property
    def hosts(self) -> ForkServerPool:
        from ..isolation.fork_server import ForkServerPool

        return ForkServerPool()

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_setup(self) -> None:
        self.timesheet = Timesheet("starting")

    def pytest_unconfigure(self) -> None:
        self._listening.close()
        if self.preparation:
            self.preparation.close()
        if "hosts" in vars(self):
            self.hosts.close()

    def _notify(self, text: str, warning: bool) -> None:
        self.link.ask(Notice(text, warning))

    def listen(self) -> None:
        """Send notices to the controller until collection ends."""
        self._listening.enter_context(notices.heard_by(self._notify))

    @pytest.hookimpl(tryfirst=True)
    def pytest_collection(self) -> None:
        self.listen()

    @pytest.hookimpl(tryfirst=True)
    def pytest_collection_finish(self, session: pytest.Session) -> None:
        """Prepare the generators. With a budget, those that lack their caches get them in the background."""
        items = () if session.config.getoption("collectonly") else session.items
        generators = {
            (params.stage, params.format): generator
            for params in filter(None, map(params_of, items))
            if (generator := params.generator(self.options.directory))
        }
        if self.options.budget:
            self._unprepared = {name: each for name, each in generators.items() if not is_prepared(each)}
        if self._unprepared:
            notices.say("filling the cache in the background, once")
            self.preparation = BackgroundPreparation(self._unprepared)
        _prepare(generator for name, generator in generators.items() if name not in self._unprepared)
        self._listening.close()

    @pytest.hookimpl(wrapper=True)
    def pytest_runtestloop(self) -> Generator[None, object, object]:
        """Finish the caches, which runs with a short budget would otherwise never have."""
        result = yield
        with notices.heard_by(self._notify):
            _prepare(each for each in self._unprepared.values() if not is_prepared(each))
        return result

    @pytest.hookimpl(wrapper=True)
    def pytest_pyfunc_call(self, pyfuncitem: pytest.Function) -> Generator[None, object, object]:
        __tracebackhide__ = True
        if (params := params_of(pyfuncitem)) is None:
            return (yield)
        from ..isolation.collector import rare_collections
        from .item import run_item

        with (
            notices.heard_by(self._notify),
            rare_collections(),
            intercepted(pyfuncitem, partial(run_item, self, pyfuncitem, params)),
        ):
            return (yield)

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_makereport(
        self, item: pytest.Item, call: pytest.CallInfo[None]
    ) -> Generator[None, pytest.TestReport, pytest.TestReport]:
        report = yield
        if params_of(item):
            annotate(report, call.excinfo.value if call.excinfo else None)
        return report

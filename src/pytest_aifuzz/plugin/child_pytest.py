"""Runs a second pytest where the first cannot fork safely.

It collects one file, sets up an item's fixtures, and takes cases for the first.
"""

from __future__ import annotations

import os
import sys
from collections.abc import Generator
from pathlib import Path
from typing import TYPE_CHECKING, NoReturn

import msgspec
import pytest

from ..core.installation.import_path import python_path
from .body import Body, intercepted, job
from .declarations import CHILD_CONFIG
from .distributed.link import RunConfig
from .item_params import SUITE, params_of, test_of

if TYPE_CHECKING:
    from ..isolation.fork_server import Command

#: It gets the same command line, but must neither distribute, nor select, nor write the first one's files.
_OVERRIDES = {
    "numprocesses": 0,
    "lf": False,
    "failedfirst": False,
    "stepwise": False,
    "cacheclear": False,
    "keyword": "",
    "markexpr": "",
    "deselect": None,
    "xmlpath": None,
    "log_file": os.devnull,
    "report_log": None,
    "no_cov": True,
    "timeout": 0,
    "aifuzz_replay": None,
    "aifuzz_shard": "1/1",
}


class ChildConfig(msgspec.Struct):
    """What the child pytest is told through its environment."""

    run_config: RunConfig
    path: str
    directory: str


_KEY = pytest.StashKey[ChildConfig]()


def command(item: pytest.Function, test: str, run_config: RunConfig, directory: Path) -> Command:
    """Return the command that starts a child pytest for this item."""
    from ..isolation.fork_server import Command

    path = SUITE if item.module.__name__ == SUITE else str(item.path)
    config = ChildConfig(RunConfig(run_config.seed, 1, run_config.home), path, str(directory))
    environment = {**os.environ, CHILD_CONFIG: msgspec.json.encode(config).decode()}
    environment["PYTHONPATH"] = python_path()
    environment.pop("PYTEST_CURRENT_TEST", None)
    start = item.config.invocation_params
    return Command(
        [sys.executable, "-P", "-m", "pytest", *map(str, start.args)], environment, start.dir, test
    )


def prepare(config: pytest.Config) -> None:
    """Override the child's options, before any plugin reads them."""
    if text := os.environ.pop(CHILD_CONFIG, None):
        config.stash[_KEY] = given = msgspec.json.decode(text, type=ChildConfig)
        from ..isolation.fork_server import temporary_folder

        vars(config.option).update(
            _OVERRIDES, basetemp=str(temporary_folder() / "basetemp"), pyargs=given.path == SUITE
        )
        config.args = [given.path]


def child_config(config: pytest.Config) -> ChildConfig | None:
    """Return this process's configuration as a child pytest, or None if it is not one."""
    return config.stash.get(_KEY, None)


class ChildPytest:
    """The hooks that make a pytest serve its parent in place of running tests."""

    def __init__(self) -> None:
        self._reached = False

    def pytest_collectreport(self, report: pytest.CollectReport | pytest.TestReport) -> None:
        if report.failed:
            print(report.longreprtext, file=sys.__stderr__, flush=True)

    pytest_runtest_logreport = pytest_collectreport

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtestloop(self, session: pytest.Session) -> NoReturn:
        """Leaves without finishing the session, at which other plugins write their reports."""
        from ..isolation.fork_server import tasks

        functions = (item for item in session.items if isinstance(item, pytest.Function))
        items = {test_of(item, params): item for item in functions if (params := params_of(item))}
        for test in tasks():
            self._reached = False
            # pytest cannot set an item up twice, so the parent starts anew for a second turn.
            if item := items.pop(test, None):
                item.ihook.pytest_runtest_protocol(item=item, nextitem=None)
            else:
                print(f"{test} was not collected; its id must be the same in every run", flush=True)
            if not self._reached:
                break
        os._exit(0)

    @pytest.hookimpl(wrapper=True)
    def pytest_pyfunc_call(self, pyfuncitem: pytest.Function) -> Generator[None, object, object]:
        from ..isolation.fork_server import serve_children

        def serve(body: Body) -> None:
            self._reached = True
            serve_children(job(pyfuncitem, body))

        with intercepted(pyfuncitem, serve):
            return (yield)

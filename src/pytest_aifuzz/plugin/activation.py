"""Registers the plugins that this process needs to fuzz. Which those are depends on its role."""

from __future__ import annotations

from pathlib import Path

import pytest

from . import child_pytest, options
from .collection import Collection
from .controller.ending import Ending
from .controller.junit import JUnit
from .controller.reports import Reports
from .controller.session import Controller
from .custom_programs import CustomPrograms
from .distributed.link import Link, Notice, RunConfig, WorkerLink
from .execution import Execution


def activate(config: pytest.Config, collecting: bool) -> None:
    """Set this process up as a child pytest, an xdist worker, or the controller, which may run items too.

    `collecting` says that collection has begun already, because only a marked test showed that the project fuzzes.
    """
    plugins = config.pluginmanager
    if not collecting:
        plugins.register(CustomPrograms(config, collecting), "aifuzz-custom-programs")
    link: Link | None = None
    if child := child_pytest.child_config(config):
        chosen, run_config = _read_options(config, Path(child.directory)), child.run_config
        plugins.register(child_pytest.ChildPytest(), "aifuzz-child")
    elif hasattr(config, "workerinput"):
        link = worker = WorkerLink(config)
        chosen, run_config = _read_options(config, worker.directory), worker.run_config
    else:
        chosen = _read_options(config, None)
        run_config, link = _register_controller(config, chosen)
    execution = Execution(chosen, run_config, link) if link else None
    if execution:
        plugins.register(execution, "aifuzz-execution")
    if chosen.record:
        from .recording import Recording

        plugins.register(Recording(config, chosen.directory), "aifuzz-recording")

    def report_misuse(text: str) -> None:
        if link:
            link.ask(Notice(text, warning=False, misuse=True))

    plugins.register(Collection(chosen, run_config, report_misuse), "aifuzz-collection")
    if collecting and execution:
        execution.listen()
        plugins.register(CustomPrograms(config, collecting), "aifuzz-custom-programs")


def _read_options(config: pytest.Config, directory: Path | None) -> options.Options:
    config.stash[options.OPTIONS] = options.read(config, directory)
    return config.stash[options.OPTIONS]


def _register_controller(config: pytest.Config, chosen: options.Options) -> tuple[RunConfig, Link]:
    """Register the hooks that start and end the run and write its reports."""
    plugins, controller = config.pluginmanager, Controller(config, chosen)
    plugins.register(controller, "aifuzz-controller")
    plugins.register(Ending(config, chosen, controller), "aifuzz-ending")
    reports = Reports(config, chosen, controller.coordinator, controller.run_config.issues)
    plugins.register(reports, "aifuzz-reports")
    if config.getoption("xmlpath", None):
        plugins.register(JUnit(config, controller.coordinator.run), "aifuzz-junit")
    return controller.run_config, controller.coordinator

"""Registers the plugins that this process needs to fuzz."""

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
from .distributed.link import Link, Notice, WorkerLink
from .execution import Execution


def activate(config: pytest.Config, collecting: bool) -> None:
    orders = child_pytest.orders(config)
    link = WorkerLink(config) if hasattr(config, "workerinput") and not orders else None
    directory = Path(orders.directory) if orders else link.directory if link else None
    plugins = config.pluginmanager
    if not collecting:
        plugins.register(CustomPrograms(config, collecting), "aifuzz-supply")
    config.stash[options.OPTIONS] = chosen = options.read(config, directory)
    reporter: Link | None = link
    if orders:
        run_config = orders.run_config
        plugins.register(child_pytest.ChildPytest(), "aifuzz-stand-in")
    elif link:
        run_config = link.run_config
        plugins.register(Execution(chosen, run_config, link), "aifuzz-execution")
    else:
        controller = Controller(config, chosen)
        run_config, reporter = controller.run_config, controller.coordinator
        plugins.register(controller, "aifuzz-controller")
        plugins.register(Ending(config, chosen, controller), "aifuzz-ending")
        plugins.register(Reports(config, chosen, controller.coordinator), "aifuzz-reports")
        if config.getoption("xmlpath", None):
            plugins.register(JUnit(config, controller.coordinator.run), "aifuzz-junit")
        plugins.register(Execution(chosen, run_config, controller.coordinator), "aifuzz-execution")
    if chosen.record:
        from .recording import Recording

        plugins.register(Recording(config, chosen.directory), "aifuzz-recording")

    def misuse(text: str) -> None:
        if reporter:
            reporter.ask(Notice(text, warning=False, misuse=True))

    plugins.register(Collection(chosen, run_config, misuse), "aifuzz-collection")
    if collecting:
        plugins.get_plugin("aifuzz-execution").listen()  # type: ignore[union-attr]
        plugins.register(CustomPrograms(config, collecting), "aifuzz-supply")

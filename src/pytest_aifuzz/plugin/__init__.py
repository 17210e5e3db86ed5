"""The pytest plugin. It loads with every pytest run, so all the rest waits until something shows that it is needed."""

from __future__ import annotations

import os
from collections.abc import Generator
from pathlib import Path
from typing import Any

import pytest

from ..core.installation.telemetry import switch_off_telemetry
from ..results.findings.file_names import is_stored_code
from . import declarations, hookspecs
from .fixtures import case, compiler, has_marked_parameters

__all__ = ["case", "compiler"]

_ACTIVE = pytest.StashKey[bool]()


def pytest_addhooks(pluginmanager: pytest.PytestPluginManager) -> None:
    pluginmanager.add_hookspecs(hookspecs)


def pytest_addoption(parser: pytest.Parser) -> None:
    declarations.declare(parser)


@pytest.hookimpl(wrapper=True)
def pytest_cmdline_main(config: pytest.Config) -> Generator[None, object, object]:
    if declarations.CHILD_CONFIG in os.environ:
        from . import child_pytest

        child_pytest.prepare(config)
        config.stash[_ACTIVE] = True
    return (yield)


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line("markers", "aifuzz(stage, ...): a fuzz test; make the marker with aifuzz.stage")
    switch_off_telemetry()
    # xdist's controller must brief its workers before they have collected anything.
    distributed = hasattr(config, "workerinput") or config.getoption("tx", None)
    hooked = (
        config.hook.pytest_aifuzz_patterns.get_hookimpls() or config.hook.pytest_aifuzz_seeds.get_hookimpls()
    )
    if _ACTIVE in config.stash or distributed or hooked or declarations.in_use(config):
        _activate(config, collecting=False)


@pytest.hookimpl(tryfirst=True)
def pytest_ignore_collect(collection_path: Path) -> bool | None:
    """Keep pytest from collecting a stored script. That would run it, and it may have come from another machine."""
    return is_stored_code(collection_path) or None


@pytest.hookimpl(tryfirst=True)
def pytest_pycollect_makeitem(collector: pytest.Module | pytest.Class, name: str, obj: object) -> Any:
    if _ACTIVE in collector.config.stash or not collector.istestfunction(obj, name):
        return None
    own = getattr(getattr(obj, "__func__", obj), "pytestmark", [])
    marks = [*collector.iter_markers(), *(own if isinstance(own, list) else [own])]
    if not any(getattr(mark, "name", None) == "aifuzz" for mark in marks):
        return None
    _activate(collector.config, collecting=True)
    # The plugins that have just been registered are not part of this call.
    return collector.ihook.pytest_pycollect_makeitem(collector=collector, name=name, obj=obj)


@pytest.hookimpl(trylast=True)
def pytest_generate_tests(metafunc: pytest.Metafunc) -> None:
    """Activate the plugin if the first marker is on a `pytest.param`, which shows only once that has been applied."""
    if _ACTIVE not in metafunc.config.stash and has_marked_parameters(metafunc):
        _activate(metafunc.config, collecting=True)
        collection: Any = metafunc.config.pluginmanager.get_plugin("aifuzz-collection")
        collection.pytest_generate_tests(metafunc)


def _activate(config: pytest.Config, collecting: bool) -> None:
    """Load the rest of the plugin."""
    from ..core.messages import printable
    from .activation import activate

    config.stash[_ACTIVE] = True
    try:
        activate(config, collecting)
    except pytest.UsageError as error:
        raise pytest.UsageError(*(printable(str(text)) for text in error.args)) from None

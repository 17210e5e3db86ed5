"""Supplies the stages with what the hooks for patterns and seeds give."""

from __future__ import annotations

import traceback
from collections.abc import Iterable

import pytest

from ..core.errors import UsageError
from ..core.messages import headline, printable
from .collection import USAGE

_HOOKS = ("pytest_aifuzz_patterns", "pytest_aifuzz_seeds")


class CustomPrograms:
    """Connects the stages to the user's hooks, and refuses a hook that is found too late.

    Options are checked before collection, and every process must see the same passes, so the hooks cannot come from a
    file that only collection finds.
    """

    def __init__(self, config: pytest.Config, collecting: bool) -> None:
        self._config = config
        self._collecting = collecting

    def pytest_plugin_registered(self, plugin: object) -> None:
        for name in _HOOKS:
            if any(each.plugin is plugin for each in getattr(self._config.hook, name).get_hookimpls()):
                if self._collecting:
                    pytest.fail(
                        f"{USAGE}{name} in {printable(str(getattr(plugin, '__file__', plugin)))} was found only during "
                        "collection; move it to the conftest.py of the rootdir, or name its folder on the "
                        "command line",
                        pytrace=False,
                    )
                self._supply()

    @pytest.hookimpl(tryfirst=True)
    def pytest_collectstart(self) -> None:
        self._collecting = True

    def _supply(self) -> None:
        """Let the stages ask the hooks, until the run ends."""
        from ..stages import custom

        before = custom.supply(self._ask)

        @self._config.add_cleanup
        def restore() -> None:
            custom.supply(before)

    def _ask(self, kind: str, format: str) -> list[object]:
        """Return all that the hooks give for a format, or raise `UsageError` with the place of their error."""
        name = f"pytest_aifuzz_{kind}"
        try:
            entries: list[object] = []
            for answer in getattr(self._config.hook, name)(format=format):
                entries += answer if isinstance(answer, Iterable) else [answer]
            return entries
        except Exception as error:
            frames = traceback.extract_tb(error.__traceback__)[1:]
            own = next((frame for frame in frames if frame.name == name), frames[-1] if frames else None)
            where = f" at {own.filename}:{own.lineno}" if own else ""
            raise UsageError(f"{name}({format!r}) failed{where}: {headline(error)}") from error

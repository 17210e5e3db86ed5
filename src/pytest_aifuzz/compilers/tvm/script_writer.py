"""Writes a script that calls the very functions with which a case was checked."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from ...core.source import call_source, runner_source


class ScriptWriter:
    """Gathers the body of `run(model, inputs)`, and the functions that it calls.

    With `remote`, the script is for another interpreter, to which it reports its phases. Otherwise it is a reproducer.
    """

    def __init__(self, remote: bool = False) -> None:
        self.remote = remote
        #: Assignments that go to the top of the script.
        self.constants: list[str] = []
        self._functions: list[Callable[..., Any]] = []
        self._lines: list[str] = []

    def name(self, function: Callable[..., Any]) -> str:
        """Put a function into the script, and return its name there."""
        self._functions.append(function)
        return function.__name__

    def call(self, function: Callable[..., Any], /, *expressions: str, **values: Any) -> str:
        """Put a function into the script, and return a call of it. `values` become literals."""
        self._functions.append(function)
        return call_source(function, *expressions, **values)

    def add(self, *lines: str) -> None:
        self._lines += lines

    def phase(self, name: str) -> None:
        if self.remote:
            self.add(f"phase({name!r})")

    def source(self, name: str = "run") -> str:
        """Return the script, whose last function has this name."""
        runner = runner_source(self._functions, self._lines, self.remote, name)
        return "\n\n\n".join([*self.constants, runner])

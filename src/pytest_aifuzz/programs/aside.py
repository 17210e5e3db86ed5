"""Runs functions of ours in a process of their own, since TVM or a user's file may crash."""

from __future__ import annotations

import sys
from typing import Any

from ..core.errors import RemoteError
from ..core.messages import first_line
from ..remote.interpreter import Died, Interpreter
from . import aside_driver

_SECONDS = 300


class Lost(Exception):
    """The function raised an error, died, or took too long."""


class Aside:
    """The process starts at the first call, and again after it has died."""

    def __init__(self, seconds: float = _SECONDS, *, runs: str = "TVM", with_torch: bool = False) -> None:
        """`seconds` is the limit for one call, and `runs` says in messages what has died."""
        self._seconds = seconds
        self._runs = runs
        self._with_torch = with_torch
        self._interpreter: Interpreter | None = None

    def call(self, module: str, function: str, *arguments: Any) -> Any:
        """Arguments and results are JSON values, bytes or arrays."""
        try:
            if not self._interpreter:
                self._interpreter = Interpreter(sys.executable, aside_driver, self._seconds)
                if not self._with_torch:
                    self._interpreter.call("hide_torch")
            return self._interpreter.call("call", [*map(str, sys.path)], module, function, arguments)
        except RemoteError as error:
            raise Lost(str(error).strip()) from error
        except Died as error:
            self.close()
            raise Lost(f"{self._runs} crashed or hung: {first_line(error)}") from error

    def close(self) -> None:
        if self._interpreter:
            self._interpreter.close()
            self._interpreter = None

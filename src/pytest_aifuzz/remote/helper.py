"""Runs functions of this package in a process of their own, because a library or a user's file may crash."""

from __future__ import annotations

import os
import sys
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any

from ..core.errors import HarnessError, RemoteError
from ..core.messages import first_line
from . import helper_driver
from .interpreter import InterpreterDied, RemoteInterpreter

#: Enough to import a large library on a busy machine.
START_SECONDS = 300


class HelperFailed(Exception):
    """The function raised an error, died, or took too long. `cause` says which."""

    def __init__(self, message: str, cause: RemoteError | InterpreterDied) -> None:
        super().__init__(message)
        self.cause = cause


class HelperProcess:
    """A process that starts at the first call, and again after it has died. A fork starts one of its own.

    `name` says in messages what has died, and `seconds` is the limit for one call. The `hidden` modules cannot
    be imported there. `setup` is a module-level function that runs there first, outside the limit.
    """

    def __init__(
        self,
        name: str,
        seconds: float = START_SECONDS,
        *,
        hidden: Sequence[str] = (),
        setup: Callable[[], None] | None = None,
    ) -> None:
        self.name = name
        self._seconds = seconds
        self._hidden = hidden
        self._setup = setup
        self._interpreter: RemoteInterpreter | None = None
        self._owner = os.getpid()

    def call(self, module: str, function: str, *arguments: Any) -> Any:
        """Call a function there, or raise `HelperFailed`. Arguments and results are JSON values, bytes or arrays."""
        try:
            return _call(self._started(), module, function, arguments)
        except RemoteError as error:
            raise HelperFailed(str(error).strip(), error) from error
        except InterpreterDied as error:
            self.close()
            raise HelperFailed(f"{self.name} crashed or hung: {first_line(error)}", error) from error
        except BaseException:  # A reply may still be on its way, and would answer the next call.
            self.close()
            raise

    def close(self) -> None:
        """End the process, unless it belongs to the parent of this fork."""
        if self._interpreter and self._owner == os.getpid():
            with suppress(OSError):
                self._interpreter.close()
        self._interpreter = None

    def _started(self) -> RemoteInterpreter:
        if self._interpreter and self._owner == os.getpid():
            return self._interpreter
        interpreter = RemoteInterpreter(sys.executable, helper_driver, START_SECONDS)
        self._interpreter, self._owner = interpreter, os.getpid()
        if self._hidden:
            interpreter.call("hide_modules", self._hidden)
        if self._setup:
            try:
                _call(interpreter, self._setup.__module__, self._setup.__name__, ())
            except (RemoteError, InterpreterDied) as error:
                raise HarnessError(f"the installation of {self.name} is broken: {error}") from error
        interpreter.timeout = self._seconds
        return interpreter


def _call(interpreter: RemoteInterpreter, module: str, function: str, arguments: Sequence[Any]) -> Any:
    path = [str(folder) for folder in sys.path]
    return interpreter.call(helper_driver.call.__name__, path, module, function, arguments)

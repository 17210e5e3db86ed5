"""Runs the reference in a process of its own.

A library may crash on an unusual call, and its threads would keep this process from forking. Only a
test body, which is isolated already, calls the library directly.
"""

from __future__ import annotations

import atexit
import os
import sys
import traceback
from contextlib import suppress
from typing import Any

from msgspec.structs import replace

from ...core.context import EXPORT, current_context, in_test_body
from ...core.errors import HarnessError, InvalidProgram, RemoteError
from ...core.messages import headline
from ...remote.interpreter import Died, Interpreter
from . import helper_driver
from .library import LibraryError

_START_SECONDS = 300
_CALL_SECONDS = 30


class LibraryDied(LibraryError):
    """The library crashed or hung by itself."""


#: The errors that keep their meaning on the way here. Any other is a fault of ours.
_EXPECTED = {kind.__name__: kind for kind in (LibraryError, InvalidProgram, HarnessError)}


class _Helper:
    def __init__(self) -> None:
        self._interpreter: Interpreter | None = None
        self._owner = os.getpid()
        atexit.register(self.close)

    def call(self, function: str, library: str, *arguments: Any) -> Any:
        if self._interpreter is None or self._owner != os.getpid():
            self._interpreter, self._owner = self._start(), os.getpid()
        try:
            return self._interpreter.call("call", function, library, *arguments)
        except Died as died:
            self.close()
            raise LibraryDied(f"{library} itself crashed or hung (status {died.status})") from None
        except RemoteError as error:
            if kind := _EXPECTED.get(type(error).__name__):
                raise kind(str(error)) from None
            stack = "".join(traceback.format_list(error.frames[-3:]))
            raise HarnessError(
                f"the fuzzer failed while it ran {library}: {headline(error)}\n{stack}"
            ) from None
        except BaseException:  # The reply is still on its way, and would answer the next call.
            self.close()
            raise

    def _start(self) -> Interpreter:
        interpreter = Interpreter(sys.executable, helper_driver, _START_SECONDS)
        try:
            interpreter.call("load", [str(folder) for folder in sys.path])
        except BaseException as error:
            interpreter.close()
            if isinstance(error, Died | RemoteError):
                raise HarnessError(f"the installation of torch is broken: {error}") from error
            raise
        interpreter.timeout = _CALL_SECONDS
        return interpreter

    def close(self) -> None:
        if self._interpreter and self._owner == os.getpid():
            with suppress(OSError):
                self._interpreter.close()
        self._interpreter = None


_HELPER = _Helper()


def ask(function: str, library: str, program: Any, *arguments: Any) -> Any:
    """Call a function of `reference`. A program that is not encoded cannot leave this process."""
    if in_test_body() or not isinstance(program, bytes):
        from . import reference

        # If the library dies here on a program of ours, that is not the test's fault.
        trace = current_context()
        with trace.at(replace(trace.site, phase=EXPORT) if isinstance(program, bytes) else trace.site):
            return getattr(reference, function)(library, program, *arguments)
    return _HELPER.call(function, library, program, *arguments)

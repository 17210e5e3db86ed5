"""Runs the functions of `reference` in a helper process.

A library may crash on an unusual call, and its threads would keep this process from forking. Only a
test body, which is isolated already, calls the library directly.
"""

from __future__ import annotations

import atexit
import os
import sys
import traceback
from collections.abc import Callable
from typing import Any

from msgspec.structs import replace

from ...core.context import EXPORT, current_context, in_test_body
from ...core.errors import HarnessError, InvalidProgram
from ...core.messages import headline
from ...remote.helper import HelperFailed, HelperProcess
from ...remote.interpreter import InterpreterDied
from . import reference
from .library import LibraryError

_CALL_SECONDS = 30
#: A variant that wants more is refused by the allocator, and so is not valid.
_MEMORY = 6 * 2**30
#: The errors that keep their meaning on the way here. Any other is a fault of ours.
_EXPECTED = {kind.__name__: kind for kind in (LibraryError, InvalidProgram, HarnessError)}


class LibraryDied(LibraryError):
    """The library crashed or hung by itself."""


def _set_up() -> None:
    """Import torch in the helper process, and then limit its memory."""
    os.environ.update(KERAS_BACKEND="torch", OMP_NUM_THREADS="1")
    reference.load()
    if sys.platform == "linux":
        import resource

        hard = resource.getrlimit(resource.RLIMIT_DATA)[1]
        resource.setrlimit(resource.RLIMIT_DATA, (_MEMORY if hard < 0 else min(_MEMORY, hard), hard))


_HELPER = HelperProcess("torch", _CALL_SECONDS, setup=_set_up)
atexit.register(_HELPER.close)


def ask(function: Callable[..., Any], library: str, program: Any, *arguments: Any) -> Any:
    """Call a function of `reference`, in the helper process where that is needed and possible."""
    trace = current_context()
    if not isinstance(program, bytes):  # A model that a user's pass returned cannot leave this process.
        with trace.at(trace.site):
            return function(library, program, *arguments)
    if in_test_body():
        # If the library dies here on a program of ours, that is not the test's fault.
        with trace.at(replace(trace.site, phase=EXPORT)):
            return function(library, program, *arguments)
    try:
        return _HELPER.call(function.__module__, function.__name__, library, program, *arguments)
    except HelperFailed as failure:
        raise _local_error(failure, library) from None


def _local_error(failure: HelperFailed, library: str) -> Exception:
    """Return the error that a failure in the helper process stands for."""
    error = failure.cause
    if isinstance(error, InterpreterDied):
        return LibraryDied(f"{library} itself crashed or hung (status {error.status})")
    if kind := _EXPECTED.get(type(error).__name__):
        return kind(str(error))
    stack = "".join(traceback.format_list(error.frames[-3:]))
    return HarnessError(f"the fuzzer failed while it ran {library}: {headline(error)}\n{stack}")

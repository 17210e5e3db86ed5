"""Our end of the connection to a driver that runs in another interpreter."""

from __future__ import annotations

import inspect
import os
import subprocess
import tempfile
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from traceback import FrameSummary
from types import ModuleType
from typing import Any

from ..core.context import RunContext
from ..core.errors import RemoteError
from . import reuse, server

_MAX_OUTPUT_BYTES = 2000


class InterpreterDied(Exception):
    """The interpreter is gone. `status` is negative for a signal."""

    def __init__(self, status: int, output: str) -> None:
        super().__init__(f"the interpreter ended with status {status}\n{output}".strip())
        self.status = status


class RemoteInterpreter:
    """A process of the interpreter `python`, in which the functions of the module `driver` can be called.

    Without a `timeout` it is the compiler under test: the caller is being watched for hangs, and shares its
    output. With one it only assists: a call is cut off after that time, and what it prints is kept to itself.
    """

    def __init__(self, python: str, driver: ModuleType, timeout: float | None = None) -> None:
        (theirs_in, ours_out), (ours_in, theirs_out) = os.pipe(), os.pipe()
        self._requests, self._replies = open(ours_out, "wb"), open(ours_in, "rb")  # noqa: SIM115
        self._log = tempfile.TemporaryFile() if timeout else None  # noqa: SIM115
        self.timeout = timeout
        try:
            # -I keeps this environment's packages out of that one.
            self._process = subprocess.Popen(
                [python, "-I", "-c", inspect.getsource(server), str(theirs_in), str(theirs_out)],
                stdin=subprocess.DEVNULL,
                stdout=self._log,
                stderr=self._log,
                pass_fds=[theirs_in, theirs_out],
            )
        except OSError:
            self._close_files()
            raise
        finally:
            os.close(theirs_in)
            os.close(theirs_out)
        with suppress(BrokenPipeError):
            server.send(self._requests, [inspect.getsource(driver), inspect.getsource(reuse)])

    def call(self, function: str, *arguments: Any, trace: RunContext | None = None) -> Any:
        """Call a function of the driver. With a `trace`, it gets a stand-in for that as its last argument.

        Raises `InterpreterDied`, or a `RemoteError` that has the name of the error there.
        """
        try:
            with self._time_limit():
                server.send(self._requests, [function, arguments, trace is not None])
                kind, content = self._final_reply(trace)
        except (EOFError, BrokenPipeError):
            raise InterpreterDied(self._process.wait(), self._output()) from None
        if kind == server.ERROR:
            raise _remote_error(*content)
        return content

    def close(self) -> None:
        """Kill the process, and wait for it."""
        self._process.kill()
        self._process.wait()
        self._close_files()

    def _final_reply(self, trace: RunContext | None) -> tuple[str, Any]:
        """Pass the driver's reports on to `trace`, until its result or its error arrives."""
        while True:
            kind, content = server.receive(self._replies)
            if kind in (server.RESULT, server.ERROR):
                return kind, content
            if trace and kind == server.PHASE:
                trace.phase(content, stoppable=False)
            elif trace:
                trace.fired(content)

    @contextmanager
    def _time_limit(self) -> Iterator[None]:
        """Kill the process if the block outlasts the timeout."""
        if not self.timeout:
            yield
            return
        timer = threading.Timer(self.timeout, self._process.kill)
        timer.start()
        try:
            yield
        except (EOFError, BrokenPipeError):
            self._process.wait()  # It may have closed its pipes and still hang, so the limit must still hold.
            raise
        finally:
            timer.cancel()
            timer.join()

    def _output(self) -> str:
        if not self._log:
            return ""
        return os.pread(self._log.fileno(), _MAX_OUTPUT_BYTES, 0).decode(errors="replace")

    def _close_files(self) -> None:
        for file in filter(None, (self._requests, self._replies, self._log)):
            with suppress(BrokenPipeError):
                file.close()


def _remote_error(name: str, text: str, frames: list[Any], fields: dict[str, Any]) -> Exception:
    """Return an error whose class has the name of the one that the server describes."""
    summaries = [FrameSummary(file, number, function, line=line) for file, number, function, line in frames]
    kind: type[Exception] = type(
        name, (RemoteError,), {**fields, "frames": summaries, "__module__": "builtins"}
    )
    return kind(text)

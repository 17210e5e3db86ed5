"""Our side of a driver that runs in another interpreter."""

from __future__ import annotations

import inspect
import os
import subprocess
import tempfile
import threading
from contextlib import suppress
from traceback import FrameSummary
from types import ModuleType
from typing import Any

from ..core.context import RunContext
from ..core.errors import RemoteError
from . import server as remote_main


class Died(Exception):
    """The interpreter is gone. `status` is negative for a signal."""

    def __init__(self, status: int, output: str) -> None:
        super().__init__(f"the interpreter ended with status {status}\n{output}".strip())
        self.status = status


class Interpreter:
    def __init__(self, python: str, driver: ModuleType, timeout: float | None = None) -> None:
        """With a `timeout` it is a bystander: calls are cut off then, and what it prints is kept to itself."""
        (theirs_in, ours_out), (ours_in, theirs_out) = os.pipe(), os.pipe()
        self._requests, self._replies = open(ours_out, "wb"), open(ours_in, "rb")  # noqa: SIM115
        self._log = tempfile.TemporaryFile() if timeout else None  # noqa: SIM115
        self.timeout = timeout
        try:
            # -I keeps this environment's packages out of that one.
            self._process = subprocess.Popen(
                [python, "-I", "-c", inspect.getsource(remote_main), str(theirs_in), str(theirs_out)],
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
            remote_main.send(self._requests, inspect.getsource(driver))

    def call(self, function: str, *arguments: Any, trace: RunContext | None = None) -> Any:
        timer = threading.Timer(self.timeout, self._process.kill) if self.timeout else None
        if timer:
            timer.start()
        try:
            remote_main.send(self._requests, [function, arguments, trace is not None])
            while (reply := remote_main.receive(self._replies))[0] in ("phase", "fired"):
                if trace and reply[0] == "phase":
                    trace.phase(reply[1], stoppable=False)
                elif trace:
                    trace.fired(reply[1])
        except (EOFError, BrokenPipeError):
            status = self._process.wait()
            output = os.pread(self._log.fileno(), 2000, 0).decode(errors="replace") if self._log else ""
            raise Died(status, output) from None
        finally:
            if timer:
                timer.cancel()
                timer.join()
        if reply[0] == "error":
            kind, text, frames, fields = reply[1]
            fields["frames"] = [FrameSummary(*frame[:3], line=frame[3]) for frame in frames]
            raise type(kind, (RemoteError,), {**fields, "__module__": "builtins"})(text)
        return reply[1]

    def close(self) -> None:
        self._process.kill()
        self._process.wait()
        self._close_files()

    def _close_files(self) -> None:
        for file in filter(None, (self._requests, self._replies, self._log)):
            with suppress(BrokenPipeError):
                file.close()

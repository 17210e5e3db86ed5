"""A new interpreter that stands in for a parent which cannot fork safely.

It sets the test up for itself. If it can fork then, it forks a child for each request, so that a crash
does not cost another start. If it cannot, it takes the cases itself, or on request forks all the same.
"""

from __future__ import annotations

import os
import select
import socket
import struct
import subprocess
import tempfile
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from ..core.errors import HarnessError
from ..core.messages import clip
from . import child
from .reaper import Reaper
from .wire import Scratch, read_tail

_CONTROL = "AIFUZZ_CONTROL_FD"
_NUMBER = struct.Struct("q")
_START_SECONDS = 600
_TEARDOWN_SECONDS = 5


@dataclass(frozen=True)
class Command:
    """Starts a process that ends up calling `host` with the same job."""

    arguments: Sequence[str]
    environment: Mapping[str, str]
    directory: Path


class FreshHost:
    """The parent's side."""

    def __init__(self, command: Command, reaper: Reaper) -> None:
        self._reaper = reaper
        self._log = tempfile.TemporaryFile()  # noqa: SIM115
        self._control, theirs = socket.socketpair()
        with theirs:
            self._process = subprocess.Popen(
                command.arguments,
                cwd=command.directory,
                env={**command.environment, _CONTROL: str(theirs.fileno())},
                stdin=subprocess.DEVNULL,
                stdout=self._log,
                stderr=subprocess.STDOUT,
                pass_fds=[theirs.fileno()],
                start_new_session=True,
            )
        reaper.watch(self._process.pid)

    @property
    def alive(self) -> bool:
        return self._process.poll() is None

    def is_host(self, pid: int) -> bool:
        return pid == self._process.pid

    def spawn(self, channel: int, scratch: Scratch, gamble: bool) -> tuple[int, bool]:
        """The child's pid, and whether it was forked unsafely, which only happens with `gamble`."""
        with suppress(ConnectionError):
            socket.send_fds(self._control, [bytes([gamble])], [channel, *scratch])
        pid = self._receive()
        if pid is None:
            log = clip(read_tail(self._log.fileno(), 4000).decode(errors="replace"))
            raise HarnessError(f"the new process that was to run this test did not reach it:\n{log}")
        return abs(pid), pid < 0

    def wait(self, pid: int) -> int:
        status = None if self.is_host(pid) else self._receive()
        return self._process.wait() if status is None else status

    def _receive(self) -> int | None:
        with suppress(ConnectionError, struct.error):
            if select.select([self._control], [], [], _START_SECONDS)[0]:
                return int(_NUMBER.unpack(self._control.recv(_NUMBER.size, socket.MSG_WAITALL))[0])
        return None

    def close(self, patient: bool) -> None:
        """If `patient`, give it a moment to tear its fixtures down."""
        self._control.close()
        with suppress(subprocess.TimeoutExpired):
            self._process.wait(_TEARDOWN_SECONDS if patient else 0)
        self._reaper.kill(self._process.pid)
        self._process.wait()
        self._log.close()


def host(job: child.Job) -> None:
    """The new process's side. Returns when the parent needs no more children."""
    with socket.socket(fileno=int(os.environ.pop(_CONTROL))) as control, suppress(ConnectionError):
        control.set_inheritable(False)
        while (request := socket.recv_fds(control, 1, 4))[0]:
            (gamble,), descriptors = request[:2]
            serve = partial(child.serve, job, descriptors[0], Scratch(*descriptors[1:]))
            safe = child.fork_is_safe(0)
            if not safe and not (gamble and child.can_fork()):
                control.sendall(_NUMBER.pack(os.getpid()))
                serve()
                return
            pid = child.fork(serve)
            for descriptor in descriptors:
                os.close(descriptor)
            control.sendall(_NUMBER.pack(pid if safe else -pid))
            control.sendall(_NUMBER.pack(os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])))

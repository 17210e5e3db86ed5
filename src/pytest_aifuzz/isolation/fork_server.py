"""A new interpreter that stands in for a parent which cannot fork safely.

It sets the test up for itself. If it can fork then, it forks a child for each request, so that a crash
does not cost another start. If it cannot, it takes the cases itself, or on request forks all the same.
One that has only ever forked is kept for the next test, with all that it has imported.
"""

from __future__ import annotations

import os
import select
import socket
import struct
import subprocess
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cache, partial
from pathlib import Path

from ..core.errors import HarnessError
from ..core.messages import clip
from . import child
from .reaper import Reaper
from .wire import Scratch, read_tail

_CONTROL = "AIFUZZ_CONTROL_FD"
_SCRATCH = "AIFUZZ_SCRATCH"
#: What the parent asks of a host that has a test set up.
_FORK, _FORK_DESPITE_THREADS, _RELEASE = range(3)
_NUMBER = struct.Struct("q")
_START_SECONDS = 600
_TEARDOWN_SECONDS = 5


@dataclass(frozen=True)
class Command:
    """Starts a process that ends up calling `host` with the same job."""

    arguments: Sequence[str]
    environment: Mapping[str, str]
    directory: Path
    #: For a process that reads `tasks`: the one that leads to that job.
    task: str = field(default="", compare=False)


class ForkServer:
    """The parent's side."""

    def __init__(self, command: Command) -> None:
        self.command = command
        #: The tasks that it has had.
        self.tasks: set[str] = set()
        #: It has had no threads, and has run no case itself.
        self.clean = True
        self._reaper = Reaper()
        self._scratch = tempfile.TemporaryDirectory(prefix="aifuzz-", ignore_cleanup_errors=True)
        self._log = tempfile.TemporaryFile()  # noqa: SIM115
        self._control, theirs = socket.socketpair()
        with theirs:
            self._process = subprocess.Popen(
                command.arguments,
                cwd=command.directory,
                env={**command.environment, _CONTROL: str(theirs.fileno()), _SCRATCH: self._scratch.name},
                stdin=subprocess.DEVNULL,
                stdout=self._log,
                stderr=subprocess.STDOUT,
                pass_fds=[theirs.fileno()],
                start_new_session=True,
            )
        self._reaper.watch(self._process.pid)

    def assign(self, task: str) -> None:
        self.tasks.add(task)
        with suppress(ConnectionError):
            self._control.sendall(_NUMBER.pack(len(data := task.encode())) + data)

    def release(self) -> bool:
        """End its task. True if it has torn that down in time, and can take another."""
        with suppress(ConnectionError):
            self._control.sendall(bytes([_RELEASE]))
        return self._receive(_TEARDOWN_SECONDS) is not None

    @property
    def alive(self) -> bool:
        return self._process.poll() is None

    def is_host(self, pid: int) -> bool:
        return pid == self._process.pid

    def spawn(self, channel: int, scratch: Scratch, despite_threads: bool) -> tuple[int, bool]:
        """The child's pid, and whether it was forked unsafely, which only happens with `despite_threads`."""
        with suppress(ConnectionError):
            socket.send_fds(
                self._control,
                [bytes([_FORK_DESPITE_THREADS if despite_threads else _FORK])],
                [channel, *scratch],
            )
        pid = self._receive()
        if pid is None:
            log = clip(read_tail(self._log.fileno(), 4000).decode(errors="replace"))
            raise HarnessError(f"the new process that was to run this test did not reach it:\n{log}")
        self.clean &= pid > 0 and not self.is_host(pid)
        return abs(pid), pid < 0

    def wait(self, pid: int) -> int:
        status = None if self.is_host(pid) else self._receive()
        return self._process.wait() if status is None else status

    def _receive(self, seconds: float = _START_SECONDS) -> int | None:
        with suppress(ConnectionError, struct.error):
            if select.select([self._control], [], [], seconds)[0]:
                return int(_NUMBER.unpack(self._control.recv(_NUMBER.size, socket.MSG_WAITALL))[0])
        return None

    def close(self, patient: bool) -> None:
        """If `patient`, give it a moment to tear its fixtures down."""
        self._control.close()
        with suppress(subprocess.TimeoutExpired):
            self._process.wait(_TEARDOWN_SECONDS if patient else 0)
        self._reaper.close()
        self._process.wait()
        self._log.close()
        self._scratch.cleanup()


class ForkServerPool:
    """Keeps one host between tests."""

    def __init__(self) -> None:
        self._idle: ForkServer | None = None

    def take(self, command: Command) -> ForkServer:
        host = self._idle
        if host and host.alive and host.command == command and command.task not in host.tasks:
            self._idle = None
        else:
            self.close()
            host = ForkServer(command)
        if command.task:
            host.assign(command.task)
        return host

    def give_back(self, host: ForkServer) -> None:
        self.close()
        if host.tasks and host.clean and host.release():
            self._idle = host
        else:
            host.close(patient=True)

    def close(self) -> None:
        if self._idle:
            self._idle.close(patient=False)
            self._idle = None


def scratch() -> Path:
    """In the new process: a folder that goes when it does."""
    return Path(os.environ[_SCRATCH])


@cache
def _control() -> socket.socket:
    control = socket.socket(fileno=int(os.environ.pop(_CONTROL)))
    control.set_inheritable(False)
    return control


def tasks() -> Iterator[str]:
    """In the new process: each task in turn. It must call `host` for each."""
    control = _control()
    with suppress(ConnectionError, struct.error):
        while True:
            (length,) = _NUMBER.unpack(control.recv(_NUMBER.size, socket.MSG_WAITALL))
            yield control.recv(length, socket.MSG_WAITALL).decode()
            control.sendall(_NUMBER.pack(0))


def host(job: child.Job) -> None:
    """The new process's side. Returns when the parent needs no more children."""
    control = _control()
    with suppress(ConnectionError):
        while (request := socket.recv_fds(control, 1, 4))[0] not in (b"", bytes([_RELEASE])):
            despite_threads, descriptors = request[0][0] == _FORK_DESPITE_THREADS, request[1]
            serve = partial(child.serve, job, descriptors[0], Scratch(*descriptors[1:]))
            safe = child.fork_is_safe(0)
            if not safe and not (despite_threads and child.can_fork()):
                control.sendall(_NUMBER.pack(os.getpid()))
                serve()
                return
            pid = child.fork(serve)
            for descriptor in descriptors:
                os.close(descriptor)
            control.sendall(_NUMBER.pack(pid if safe else -pid))
            control.sendall(_NUMBER.pack(os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])))

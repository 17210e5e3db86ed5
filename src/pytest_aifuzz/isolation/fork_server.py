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
from .wire import ChildFiles, read_tail

_CONTROL = "AIFUZZ_CONTROL_FD"
_FOLDER = "AIFUZZ_SCRATCH"
#: What the parent asks of a fork server that has a test set up.
_FORK, _FORK_DESPITE_THREADS, _RELEASE = range(3)
_NUMBER = struct.Struct("q")
_START_SECONDS = 600
_TEARDOWN_SECONDS = 5


@dataclass(frozen=True)
class Command:
    """Starts a process that ends up calling `serve_children` with the same workload."""

    arguments: Sequence[str]
    environment: Mapping[str, str]
    directory: Path
    #: For a process that reads `tasks`: the one that leads to that workload.
    task: str = field(default="", compare=False)


class ForkServer:
    """The parent's handle on a fork server, which `command` starts."""

    def __init__(self, command: Command) -> None:
        self.command = command
        #: The tasks that it has had.
        self.tasks: set[str] = set()
        #: It has had no threads, and has run no case itself.
        self.clean = True
        self._reaper = Reaper()
        self._folder = tempfile.TemporaryDirectory(prefix="aifuzz-", ignore_cleanup_errors=True)
        self._log = tempfile.TemporaryFile()  # noqa: SIM115
        self._control, theirs = socket.socketpair()
        with theirs:
            self._process = subprocess.Popen(
                command.arguments,
                cwd=command.directory,
                env={**command.environment, _CONTROL: str(theirs.fileno()), _FOLDER: self._folder.name},
                stdin=subprocess.DEVNULL,
                stdout=self._log,
                stderr=subprocess.STDOUT,
                pass_fds=[theirs.fileno()],
                start_new_session=True,
            )
        self._reaper.watch(self._process.pid)

    def assign(self, task: str) -> None:
        """Have it set up the test that `task` names."""
        self.tasks.add(task)
        data = task.encode()
        with suppress(ConnectionError):
            self._control.sendall(_NUMBER.pack(len(data)) + data)

    def release(self) -> bool:
        """End its task, and return whether it has torn that down in time and can take another."""
        with suppress(ConnectionError):
            self._control.sendall(bytes([_RELEASE]))
        return self._receive(_TEARDOWN_SECONDS) is not None

    @property
    def alive(self) -> bool:
        return self._process.poll() is None

    @property
    def pid(self) -> int:
        return self._process.pid

    def spawn(self, channel: int, files: ChildFiles, despite_threads: bool) -> tuple[int, bool]:
        """Have it start a child on the socket `channel`. Return the pid, and whether the fork was unsafe."""
        request = _FORK_DESPITE_THREADS if despite_threads else _FORK
        with suppress(ConnectionError):
            socket.send_fds(self._control, [bytes([request])], [channel, *files])
        pid = self._receive()
        if pid is None:
            log = clip(read_tail(self._log.fileno(), 4000).decode(errors="replace"))
            raise HarnessError(f"the new process that was to run this test did not reach it:\n{log}")
        unsafe = pid < 0  # See `serve_children`.
        if unsafe or pid == self.pid:
            self.clean = False
        return abs(pid), unsafe

    def wait(self, pid: int) -> int:
        """Return the exit status of a child that has been killed, which may be the server itself."""
        status = None if pid == self.pid else self._receive()
        return self._process.wait() if status is None else status

    def _receive(self, seconds: float = _START_SECONDS) -> int | None:
        """Return its next number, or None if it is gone or too slow."""
        with suppress(ConnectionError, struct.error):
            if select.select([self._control], [], [], seconds)[0]:
                return int(_NUMBER.unpack(self._control.recv(_NUMBER.size, socket.MSG_WAITALL))[0])
        return None

    def close(self, patient: bool) -> None:
        """End the process. If `patient`, give it a moment to tear its fixtures down."""
        self._control.close()
        with suppress(subprocess.TimeoutExpired):
            self._process.wait(_TEARDOWN_SECONDS if patient else 0)
        self._reaper.close()
        self._process.wait()
        self._log.close()
        self._folder.cleanup()


class ForkServerPool:
    """Keeps one fork server between tests, with all that it has imported."""

    def __init__(self) -> None:
        self._idle: ForkServer | None = None

    def take(self, command: Command) -> ForkServer:
        """Return a fork server that is at work on the command's task: the idle one if it fits, or else a new one."""
        server = self._idle
        if server and server.alive and server.command == command and command.task not in server.tasks:
            self._idle = None
        else:
            self.close()
            server = ForkServer(command)
        if command.task:
            server.assign(command.task)
        return server

    def give_back(self, server: ForkServer) -> None:
        """Keep a fork server if it can take another task, and else close it."""
        self.close()
        if server.tasks and server.clean and server.release():
            self._idle = server
        else:
            server.close(patient=True)

    def close(self) -> None:
        if self._idle:
            self._idle.close(patient=False)
            self._idle = None


def temporary_folder() -> Path:
    """In the fork server: return a folder that goes when the process does."""
    return Path(os.environ[_FOLDER])


@cache
def _control() -> socket.socket:
    control = socket.socket(fileno=int(os.environ.pop(_CONTROL)))
    control.set_inheritable(False)
    return control


def tasks() -> Iterator[str]:
    """In the fork server: yield each task in turn. The caller sets it up and calls `serve_children`."""
    control = _control()
    with suppress(ConnectionError, struct.error):
        while True:
            (length,) = _NUMBER.unpack(control.recv(_NUMBER.size, socket.MSG_WAITALL))
            yield control.recv(length, socket.MSG_WAITALL).decode()
            control.sendall(_NUMBER.pack(0))


def serve_children(workload: child.Workload) -> None:
    """In the fork server: start a child for each request, and return when the parent needs no more.

    The first reply to a request is the child's pid, negated for an unsafe fork. The second is its exit status.
    """
    control = _control()
    with suppress(ConnectionError):
        while True:
            request, descriptors, _, _ = socket.recv_fds(control, 1, 1 + len(ChildFiles._fields))
            if not request or request[0] == _RELEASE:
                return
            serve = partial(child.serve, workload, descriptors[0], ChildFiles(*descriptors[1:]))
            safe = child.fork_is_safe(0)
            if not safe and not (request[0] == _FORK_DESPITE_THREADS and child.can_fork()):
                control.sendall(_NUMBER.pack(os.getpid()))
                serve()
                return
            pid = child.fork(serve)
            for descriptor in descriptors:
                os.close(descriptor)
            control.sendall(_NUMBER.pack(pid if safe else -pid))
            control.sendall(_NUMBER.pack(os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])))

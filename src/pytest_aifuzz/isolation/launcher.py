"""Starts and ends the processes of children, as forks of this process or of a fork server."""

from __future__ import annotations

import os
import socket
import sys
from typing import NamedTuple

from ..core.errors import HarnessError
from . import child
from .fork_server import Command, ForkServer, ForkServerPool
from .reaper import Reaper
from .wire import Channel, ChildFiles


class Launched(NamedTuple):
    """A process that has just been started."""

    pid: int
    channel: Channel
    #: It was forked from a process that has threads.
    unsafe: bool


class Launcher:
    """Forks this process while that is safe and `harmless_threads` is not None, and else starts `command`.

    Once it has a fork server it stays with that. `pool` may have a warm one, and gets ours back.
    """

    def __init__(
        self,
        workload: child.Workload,
        files: ChildFiles,
        command: Command | None,
        harmless_threads: int | None,
        pool: ForkServerPool | None,
    ) -> None:
        self._workload = workload
        self._files = files
        self._command = command
        self._harmless_threads = harmless_threads
        self._pool = pool or ForkServerPool()
        self._owns_pool = pool is None
        self._reaper = Reaper()
        self._server: ForkServer | None = None

    def launch(self, despite_threads: bool) -> Launched:
        """Start a child. With `despite_threads`, a fork server forks even if that is not safe."""
        ours, theirs = socket.socketpair()
        with ours, theirs:
            if self._can_fork_here():
                pid, unsafe = self._fork_here(ours, theirs), False
            else:
                pid, unsafe = self._live_server().spawn(theirs.fileno(), self._files, despite_threads)
            self._reaper.watch(pid)
            return Launched(pid, Channel(ours.detach()), unsafe)

    def kill(self, process: Launched) -> int:
        """Kill a child and all that it started, and return its exit status."""
        self._reaper.kill(process.pid)
        process.channel.close()
        if self._server:
            return self._server.wait(process.pid)
        return os.waitstatus_to_exitcode(os.waitpid(process.pid, 0)[1])

    def dismiss(self, process: Launched) -> None:
        """End an idle child. If it is the fork server itself, it first gets to tear its fixtures down."""
        if self._server and self._server.pid == process.pid:
            process.channel.close()
            self._server.close(patient=True)
            self._server = None
        else:
            self.kill(process)

    def close(self) -> None:
        """Give the fork server back, and kill whatever else is left."""
        try:
            if self._server:
                self._pool.give_back(self._server)
            if self._owns_pool:
                self._pool.close()
        finally:
            self._reaper.close()

    def _can_fork_here(self) -> bool:
        if self._server or self._harmless_threads is None:
            return False
        return child.fork_is_safe(self._harmless_threads)

    def _fork_here(self, ours: socket.socket, theirs: socket.socket) -> int:
        def work() -> None:
            ours.close()
            os.close(self._reaper.lifeline)
            child.serve(self._workload, theirs.detach(), self._files)

        sys.stdout.flush()
        return child.fork(work)

    def _live_server(self) -> ForkServer:
        if self._command is None:
            raise HarnessError("this process cannot fork safely, and there is no way to start another")
        if self._server and not self._server.alive:
            self._server.close(patient=False)
            self._server = None
        if self._server is None:
            self._server = self._pool.take(self._command)
        return self._server

"""Kills the children even if their parent dies by SIGKILL."""

from __future__ import annotations

import os
import signal
import subprocess
import sys
from contextlib import suppress

# Each line replaces the list of process groups. The input ends when the parent does, however it ends.
_SOURCE = """
import os, sys
groups = ""
for groups in sys.stdin:
    pass
for group in groups.split():
    try:
        os.killpg(int(group), 9)
    except OSError:
        pass
"""


class Reaper:
    """A small process that kills the watched process groups once the pipe `lifeline` is closed.

    A fork must close its copy of that pipe.
    """

    def __init__(self) -> None:
        self._groups: set[int] = set()
        read, self.lifeline = os.pipe()
        self._process = subprocess.Popen(
            [sys.executable, "-I", "-S", "-c", _SOURCE],
            stdin=read,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            start_new_session=True,
        )
        os.close(read)

    def watch(self, leader: int) -> None:
        """Add a process that leads its own group, or is about to."""
        self._groups.add(leader)
        self._tell()

    def kill(self, leader: int) -> None:
        """End a watched process and all that it started."""
        if leader in self._groups:
            for send in (os.killpg, os.kill):
                with suppress(ProcessLookupError, PermissionError):
                    send(leader, signal.SIGKILL)
        self._groups.discard(leader)
        self._tell()

    def _tell(self) -> None:
        with suppress(BrokenPipeError):
            os.write(self.lifeline, f"{' '.join(map(str, self._groups))}\n".encode())

    def close(self) -> None:
        """Kill all that is still watched, and end the reaper."""
        for leader in list(self._groups):
            self.kill(leader)
        self._process.kill()
        self._process.wait()
        os.close(self.lifeline)

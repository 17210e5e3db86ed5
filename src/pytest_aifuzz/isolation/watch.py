"""Measures a child's time and memory from outside, where a native loop cannot stop the clock."""

from __future__ import annotations

import time
from collections.abc import Callable
from contextlib import suppress

import psutil

#: Listing descendants reads every process, so it is done only for slow cases, and not on each poll.
_FAMILY_SECONDS = 0.25
#: However starved of the processor, a case gets at most this many times its limit.
_MOST_EXTENSION = 4


class Watch:
    def __init__(self, pid: int) -> None:
        self.pid = pid
        self._process = psutil.Process(pid)
        self._family: list[psutil.Process] = []
        self._first = self._before = 0
        self._began = self._listed = self._polled = self._starved = 0.0
        self._cpu: float | None = None
        #: For how long the child has used no processor time, as of the last `exceeded`.
        self.idle = 0.0

    def _resident(self) -> int:
        total = 0
        for process in (self._process, *self._family):
            with suppress(psutil.Error):
                total += process.memory_info().rss
        return total

    def settle(self) -> None:
        self._first = self._before = self._resident()

    def begin(self) -> None:
        self._began = self._listed = self._polled = time.monotonic()
        self._starved, self._cpu, self.idle = 0.0, None, 0.0

    def leaked(self) -> int:
        """Between cases: how much the child has grown since it started."""
        self._before = self._resident()
        return self._before - self._first

    def growth(self) -> int:
        """How much the child and its descendants have grown during this case."""
        if time.monotonic() > self._listed + _FAMILY_SECONDS:
            self._listed = time.monotonic()
            with suppress(psutil.Error):
                self._family = self._process.children(recursive=True)
        return self._resident() - self._before

    def exceeded(self, timeout: float) -> bool:
        """Time that the child spent waiting for a busy processor is not its fault."""
        now = time.monotonic()
        with suppress(psutil.Error):
            cpu = sum(self._process.cpu_times()[:2])
            if self._cpu is not None and self._process.status() == psutil.STATUS_RUNNING:
                self._starved += now - self._polled - (cpu - self._cpu)
                self.idle = 0.0
            else:
                self.idle = self.idle + now - self._polled if cpu == self._cpu else 0.0
            self._cpu, self._polled = cpu, now
        elapsed = now - self._began
        return elapsed - max(self._starved, 0) > timeout or elapsed > _MOST_EXTENSION * timeout

    def dead(self) -> bool:
        try:
            return self._process.status() == psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return True

    def wait_until(self, done: Callable[[], bool], seconds: float) -> None:
        until = time.monotonic() + seconds
        while not done() and time.monotonic() < until:
            time.sleep(0.001)

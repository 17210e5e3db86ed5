"""Measures a child's time and memory from outside, where a native loop cannot stop the clock."""

from __future__ import annotations

import os
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import TypeVar

import psutil

#: Listing descendants reads every process, so it is done only for slow cases, and not on each poll.
_SAMPLE_SECONDS = 0.25
#: A short time limit still gets this many samples.
_LEAST_SAMPLES = 8
_HAS_THREAD_STATES = os.path.isdir("/proc/self/task")
#: Without the states of threads, a deadlock can look like starvation. A case then gets this many times its limit.
_MOST_EXTENSION = 4
_Value = TypeVar("_Value")


def _runnable_threads(process: psutil.Process) -> int:
    """Return how many threads of a process are on a processor or waiting for one."""
    if not _HAS_THREAD_STATES:
        return int(process.status() == psutil.STATUS_RUNNING)
    count = 0
    for thread in os.listdir(f"/proc/{process.pid}/task"):
        with suppress(OSError):
            after_name = Path(f"/proc/{process.pid}/task/{thread}/stat").read_bytes().rpartition(b") ")[2]
            if after_name.startswith(b"R"):
                count += 1
    return count


def _processors() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


class ResourceMonitor:
    """Measures a child together with all its threads and descendants."""

    def __init__(self, pid: int) -> None:
        self._process = psutil.Process(pid)
        self._descendants: list[psutil.Process] = []
        self._memory_at_start = self._memory_before_case = 0
        self._began = self._sampled = self._cpu = 0.0
        #: How long the case would have run on an idle machine, as of the last sample.
        self._charged = 0.0
        #: For how long the case has neither used a processor nor waited for one, as of the last sample.
        self.idle = 0.0

    def _of_each(self, measure: Callable[[psutil.Process], _Value]) -> Iterator[_Value]:
        for process in (self._process, *self._descendants):
            with suppress(psutil.Error, OSError):
                yield measure(process)

    def _resident(self) -> int:
        return sum(self._of_each(lambda process: process.memory_info().rss))

    def _cpu_seconds(self) -> float:
        """Return the processor time so far, with that of descendants that have ended and been waited for."""
        return sum(self._of_each(lambda process: sum(process.cpu_times()[:4])))

    def mark_start(self) -> None:
        """Note the memory of the child once it is ready for its first case."""
        self._memory_at_start = self._memory_before_case = self._resident()

    def begin_case(self) -> None:
        """Start the clock of a case."""
        self._began = self._sampled = time.monotonic()
        self._cpu, self._charged, self.idle = self._cpu_seconds(), 0.0, 0.0

    def end_case(self) -> int:
        """Note the memory that the next case starts with, and return how much the child has grown since it started."""
        self._memory_before_case = self._resident()
        return self._memory_before_case - self._memory_at_start

    def growth(self) -> int:
        """Return how much the child and its descendants have grown during this case."""
        return self._resident() - self._memory_before_case

    def exceeded(self, timeout: float) -> bool:
        """Return whether the case has passed its time limit. Waiting for a busy processor does not count."""
        now = time.monotonic()
        if now > self._sampled + min(_SAMPLE_SECONDS, timeout / _LEAST_SAMPLES):
            self._sample(now)
        if not _HAS_THREAD_STATES and now - self._began > _MOST_EXTENSION * timeout:
            return True
        return self._charged > timeout

    def _sample(self, now: float) -> None:
        """Charge the time since the last sample: all of it if every thread sleeps, and else as much as the work took."""
        with suppress(psutil.Error):
            self._descendants = self._process.children(recursive=True)
        cpu, runnable = self._cpu_seconds(), sum(self._of_each(_runnable_threads))
        elapsed, used = now - self._sampled, max(cpu - self._cpu, 0.0)
        self._sampled, self._cpu = now, cpu
        if runnable:
            self._charged += min(elapsed, used / min(runnable, _processors()))
        else:
            self._charged += elapsed
        self.idle = 0.0 if runnable or used else self.idle + elapsed

    def dead(self) -> bool:
        try:
            return self._process.status() == psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return True

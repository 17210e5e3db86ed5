"""The life of one child as its parent sees it: it gets ready, takes cases, and dies or is ended."""

from __future__ import annotations

import math
import os
import signal
import time
from collections.abc import Callable
from contextlib import suppress

import msgspec

from ..core.case import Case
from ..core.outcome import Outcome, Verdict
from ..core.settings import Limits
from ..core.units import format_duration
from ..oracles import verdicts
from . import post_mortem, stacks
from .launcher import Launched, Launcher
from .resources import ResourceMonitor
from .wire import MAX_OUTPUT_BYTES, ChildFiles, clear

_POLL_SECONDS = 0.02
_START_SECONDS = 300
#: How long a child may take to write its stacks when it dies, and when it is asked for them.
_DYING_SECONDS, _ASKED_SECONDS = 0.5, 0.1
#: An unsafe fork that has been idle for this long probably waits for a thread that it has not inherited.
_DEADLOCK_SECONDS = 1.0


class StartFailed(Exception):
    """A child has ended, or was given up, before its first case. `status` is negative for a signal."""

    def __init__(self, status: int, by_itself: bool) -> None:
        super().__init__(f"the child process ended with status {status} before its first case")
        #: A signal that we did not send has ended it.
        self.by_signal = by_itself and status < 0


class SupervisedChild:
    """A child process, which is killed if a case passes one of the `limits`."""

    def __init__(self, process: Launched, launcher: Launcher, files: ChildFiles, limits: Limits) -> None:
        self.alive = True
        #: It has been given a case.
        self.used = False
        #: It was forked from a process that has threads.
        self.unsafe = process.unsafe
        #: It was killed as a hang because it is unsafe and stood still.
        self.deadlocked = False
        self._process = process
        self._launcher = launcher
        self._files = files
        self._limits = limits
        self._resources = ResourceMonitor(process.pid)
        self._busy = False

    def wait_until_ready(self) -> None:
        """Wait until it has started its compiler, or raise `StartFailed`."""
        with suppress(EOFError, OSError):
            if self._process.channel.ready(_START_SECONDS):
                self._process.channel.receive()
                self._resources.mark_start()
                return
        by_itself = _wait_until(self._resources.dead, _DYING_SECONDS)
        raise StartFailed(self._kill(), by_itself)

    def run(self, case: Case, request: bytes, timeout: float, is_cut_off: Callable[[], bool]) -> Outcome:
        """Send the `request` for a case, and return its outcome. The child may not be `alive` after that."""
        for descriptor in self._files:
            clear(descriptor)
        self._resources.begin_case()
        self._busy = self.used = True
        with suppress(ConnectionError):
            self._process.channel.send(request)
        outcome = self._supervise(case, timeout, is_cut_off) or self._answer()
        self._busy = False
        return outcome

    def has_leaked(self) -> bool:
        """Return whether it has grown so much that it should be replaced. Call this after each case."""
        return self._resources.end_case() > self._limits.memory / 4

    def end(self) -> None:
        """End the process, gently if it is idle."""
        if self._busy:
            self._kill()
        else:
            self.alive = False
            self._launcher.dismiss(self._process)

    def _supervise(self, case: Case, timeout: float, is_cut_off: Callable[[], bool]) -> Outcome | None:
        """Poll until an answer is ready, and return None. If it dies or has to be killed, return that outcome."""
        dying_since = math.inf
        while not self._process.channel.ready(_POLL_SECONDS):
            now = time.monotonic()
            if os.fstat(self._files.output).st_size > MAX_OUTPUT_BYTES:
                clear(self._files.output)
            if os.fstat(self._files.stacks).st_size:
                dying_since = min(dying_since, now)
            if self._resources.dead() or now > dying_since + _DYING_SECONDS:
                return self._death()
            if self._resources.growth() > self._limits.memory:
                return self._excess(
                    case, Verdict.MEMORY, f"grew by more than {self._limits.memory >> 20:,} MB"
                )
            exceeded = self._resources.exceeded(timeout)
            self.deadlocked = self.unsafe and self._resources.idle > min(timeout / 2, _DEADLOCK_SECONDS)
            if exceeded or self.deadlocked:
                return self._excess(
                    case, Verdict.HANG, f"no answer within {format_duration(self._limits.timeout)}"
                )
            if is_cut_off():
                self._kill()
                return verdicts.of_interruption()
        return None

    def _answer(self) -> Outcome:
        """Return the outcome that it has sent, or its death if it has only hung up."""
        try:
            return msgspec.msgpack.decode(self._process.channel.receive(), type=Outcome)
        except (EOFError, OSError):
            _wait_until(self._resources.dead, _DYING_SECONDS)
            return self._death()

    def _death(self) -> Outcome:
        status = self._kill()
        return post_mortem.death(status, self._files.read_site(), self._files.read_stacks())

    def _excess(self, case: Case, verdict: Verdict, message: str) -> Outcome:
        """Ask it for its stacks, kill it, and describe the limit that it has passed."""
        with suppress(ProcessLookupError):
            os.kill(self._process.pid, signal.SIGUSR1)
        _wait_until(lambda: stacks.has_test_body(self._files.read_stacks()), _ASKED_SECONDS)
        self._kill()
        return post_mortem.excess(verdict, message, case, self._files.read_site(), self._files.read_stacks())

    def _kill(self) -> int:
        self.alive = False
        return self._launcher.kill(self._process)


def _wait_until(done: Callable[[], bool], seconds: float) -> bool:
    """Return whether a condition comes true in time."""
    until = time.monotonic() + seconds
    while not done() and time.monotonic() < until:
        time.sleep(0.001)
    return done()

"""The two runners, which take a case through a test body: in this process, or in a warm child."""

from __future__ import annotations

import math
import os
import sys
import time
from collections.abc import Callable
from contextlib import AbstractContextManager, ExitStack, nullcontext

import msgspec

from ..core.case import Case
from ..core.context import RunContext
from ..core.errors import HarnessError
from ..core.messages import printable
from ..core.outcome import Outcome
from ..core.run_options import RunOptions
from ..core.settings import Limits
from ..remote.request import Request
from .child import Workload
from .fork_server import Command, ForkServerPool
from .launcher import Launcher
from .observer import Observer
from .supervision import StartFailed, SupervisedChild
from .unsafe_forks import UnsafeForkRule
from .wire import MAX_OUTPUT_BYTES, ChildFiles, nameless_file, read_tail

#: So much of the end of what a child has printed is kept.
_OUTPUT_TAIL = 2000


class InProcessRunner:
    """Runs cases in this process, without protection or limits, for debuggers."""

    cutoff = math.inf

    def __init__(self, workload: Workload) -> None:
        self._observer = Observer(workload.body, workload.backend)

    def run(self, case: Case, run_options: RunOptions, timeout: float | None = None) -> Outcome:
        return self._observer.judge(case, RunContext(run_options))

    def restart(self) -> None:
        pass

    def close(self) -> None:
        pass


class IsolatedRunner:
    """Runs cases in one child after another. A child is started when it is needed, and kept while it is fit.

    `command`, `harmless_threads` and `fork_servers` are for the `Launcher`. Each start of a child is inside
    `starting`. With `echo`, all that a child prints is printed here too.
    """

    def __init__(
        self,
        workload: Workload,
        limits: Limits,
        *,
        command: Command | None,
        harmless_threads: int | None,
        echo: bool = False,
        fork_servers: ForkServerPool | None = None,
        starting: Callable[[], AbstractContextManager[None]] = nullcontext,
    ) -> None:
        if os.name != "posix":
            raise HarnessError("isolation needs a POSIX system; pass --aifuzz-isolation=none")
        self.cutoff = math.inf
        self._limits = limits
        self._echo = echo
        self._starting = starting
        self._cleanup = ExitStack()
        self._files = ChildFiles(
            *(self._cleanup.enter_context(nameless_file()).fileno() for _ in ChildFiles._fields)
        )
        self._launcher = Launcher(workload, self._files, command, harmless_threads, fork_servers)
        self._cleanup.callback(self._launcher.close)
        self._unsafe_forks = UnsafeForkRule()
        self._child: SupervisedChild | None = None

    def run(self, case: Case, run_options: RunOptions, timeout: float | None = None) -> Outcome:
        request = msgspec.msgpack.encode(Request.of(case, run_options))
        child = self._ready_child()
        outcome = self._run_in(child, case, request, timeout)
        if child.unsafe and self._unsafe_forks.doubts(outcome, child.deadlocked):
            self.restart()
            doubted, outcome = outcome, self._run_in(self._ready_child(), case, request, timeout)
            self._unsafe_forks.compare(doubted, outcome)
        self._unsafe_forks.confirm(outcome)
        return outcome

    def restart(self) -> None:
        self._unsafe_forks.require_sound_process()
        child = self._child
        if child and child.alive and (child.used or child.unsafe):
            child.end()

    def close(self) -> None:
        with self._cleanup:
            if self._child and self._child.alive:
                self._child.end()

    def _run_in(self, child: SupervisedChild, case: Case, request: bytes, timeout: float | None) -> Outcome:
        """Run a case, add what it has printed, and replace the child if it is unfit for another."""
        outcome = child.run(
            case, request, timeout or self._limits.timeout, lambda: time.monotonic() > self.cutoff
        )
        self._unsafe_forks.after_case(child_lost=not child.alive)
        if outcome.failure or self._echo:
            output = read_tail(self._files.output, MAX_OUTPUT_BYTES if self._echo else _OUTPUT_TAIL)
            outcome.output = printable(output[-_OUTPUT_TAIL:].decode(errors="replace"))
            if self._echo:
                sys.stdout.write(output.decode(errors="replace"))
        if child.alive and (outcome.observations.needs_new_process or child.has_leaked()):
            self.restart()
        return outcome

    def _ready_child(self) -> SupervisedChild:
        with self._starting():
            if self._child and self._child.alive:
                return self._child
            return self._start_child(may_retry=True)

    def _start_child(self, may_retry: bool) -> SupervisedChild:
        """Start a child. A signal that ends it before it is ready may have come from outside, so try once more."""
        process = self._launcher.launch(despite_threads=self._unsafe_forks.allowed)
        self._child = SupervisedChild(process, self._launcher, self._files, self._limits)
        try:
            self._child.wait_until_ready()
        except StartFailed as failure:
            if may_retry and failure.by_signal:
                return self._start_child(may_retry=False)
            output = read_tail(self._files.output, _OUTPUT_TAIL).decode(errors="replace")
            raise HarnessError(f"{failure}\n{output}") from None
        return self._child

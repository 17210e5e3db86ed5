"""The parent's side: hand cases to a warm child, and watch its time and memory."""

from __future__ import annotations

import math
import os
import signal
import socket
import sys
import time
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext, suppress

import msgspec

from ..core.case import Case
from ..core.context import RunContext
from ..core.errors import HarnessError
from ..core.messages import printable
from ..core.outcome import FailureSite, Outcome, Verdict
from ..core.run_options import RunOptions
from ..core.settings import Limits
from ..core.units import format_duration
from ..oracles import verdicts
from . import child, post_mortem, stacks
from .fork_server import Command, ForkServer, ForkServerPool
from .observer import Observer
from .reaper import Reaper
from .watch import Watch
from .wire import Channel, Request, Scratch, clear, nameless_file, read_tail

_POLL_SECONDS = 0.02
#: How long a child may take to write its stacks.
_LAST_WORDS_SECONDS = 0.5
_START_SECONDS = 300
_DEADLOCK_SECONDS = 1.0
_OUTPUT_TAIL = 2000
_MAX_OUTPUT = 64 * 2**20


class InProcess:
    """No protection and no limits, for debuggers."""

    cutoff = math.inf

    def __init__(self, job: child.Job) -> None:
        self._observer = Observer(job.body, job.backend)

    def run(self, case: Case, run_options: RunOptions, timeout: float | None = None) -> Outcome:
        return self._observer.judge(case, RunContext(run_options))

    def restart(self) -> None:
        pass

    def close(self) -> None:
        pass


class Isolated:
    """Forks while that is safe and `harmless_threads` is not None, and else starts `command`."""

    def __init__(
        self,
        job: child.Job,
        limits: Limits,
        *,
        command: Command | None,
        harmless_threads: int | None,
        echo: bool = False,
        hosts: ForkServerPool | None = None,
        starting: Callable[[], AbstractContextManager[None]] = nullcontext,
    ) -> None:
        """`hosts` may have a warm process, and gets ours back. Each start of a child is inside `starting`."""
        if os.name != "posix":
            raise HarnessError("isolation needs a POSIX system; pass --aifuzz-isolation=none")
        self.cutoff = math.inf
        self._job = job
        self._limits = limits
        self._command = command
        self._harmless_threads = harmless_threads
        self._echo = echo
        self._hosts, self._own_hosts = hosts or ForkServerPool(), hosts is None
        self._starting = starting
        self._files = [nameless_file() for _ in Scratch._fields]
        self._scratch = Scratch(*(file.fileno() for file in self._files))
        self._reaper = Reaper()
        self._host: ForkServer | None = None
        self._child: tuple[Channel, Watch] | None = None
        self._busy = False
        self._untouched = True
        # Where even a new process has threads, each crash would cost a new start. So after a crash it forks
        # regardless. Such a child is doubtful: its failure counts only if a sound process has shown it too.
        self._forks_work = True
        self._fork_despite_threads = self._unsafe_fork = self._blocked = False
        self._confirmed_symptoms: set[tuple[str, ...]] = set()

    def run(self, case: Case, run_options: RunOptions, timeout: float | None = None) -> Outcome:
        request = msgspec.msgpack.encode(Request.of(case, run_options))
        outcome = self._exchange(case, request, timeout)
        if self._unsafe_fork and (doubted := outcome.failure):
            if doubted.symptom in self._confirmed_symptoms and not self._blocked:
                return outcome
            self.restart()
            outcome = self._exchange(case, request, timeout)
            self._forks_work &= outcome.failure is not None and outcome.failure.symptom == doubted.symptom
        if outcome.failure:
            self._confirmed_symptoms.add(outcome.failure.symptom)
        return outcome

    def _exchange(self, case: Case, request: bytes, timeout: float | None) -> Outcome:
        with self._starting():
            connection, watch = self._child or self._start()
        for descriptor in self._scratch:
            clear(descriptor)
        watch.begin()
        self._busy, self._untouched = True, False
        with suppress(ConnectionError):
            connection.send(request)
        outcome = self._await(case, connection, watch, timeout or self._limits.timeout)
        self._busy = False
        self._fork_despite_threads = self._forks_work and self._child is None
        if outcome.failure or self._echo:
            output = read_tail(self._scratch.output, _MAX_OUTPUT if self._echo else _OUTPUT_TAIL)
            outcome.output = printable(output[-_OUTPUT_TAIL:].decode(errors="replace"))
            if self._echo:
                sys.stdout.write(output.decode(errors="replace"))
        if self._child and (
            outcome.observations.needs_new_process or watch.leaked() > self._limits.memory / 4
        ):
            self.restart()
        return outcome

    def _await(self, case: Case, connection: Channel, watch: Watch, timeout: float) -> Outcome:
        dying_since, self._blocked = math.inf, False
        while not connection.ready(_POLL_SECONDS):
            now = time.monotonic()
            if os.fstat(self._scratch.output).st_size > _MAX_OUTPUT:
                clear(self._scratch.output)
            if os.fstat(self._scratch.stacks).st_size:
                dying_since = min(dying_since, now)
            if watch.dead() or now > dying_since + _LAST_WORDS_SECONDS:
                return self._died()
            if watch.growth() > self._limits.memory:
                return self._stopped(
                    case, Verdict.MEMORY, f"grew by more than {self._limits.memory >> 20:,} MB"
                )
            exceeded = watch.exceeded(timeout)
            self._blocked = self._unsafe_fork and watch.idle > min(timeout / 2, _DEADLOCK_SECONDS)
            if exceeded or self._blocked:
                return self._stopped(
                    case, Verdict.HANG, f"no answer within {format_duration(self._limits.timeout)}"
                )
            if now > self.cutoff:
                self._stop()
                return verdicts.of_interruption()
        try:
            return msgspec.msgpack.decode(connection.receive(), type=Outcome)
        except (EOFError, OSError):
            watch.wait_until(watch.dead, _LAST_WORDS_SECONDS)
            return self._died()

    def _died(self) -> Outcome:
        return post_mortem.death(self._stop(), *self._last_words())

    def _stopped(self, case: Case, verdict: Verdict, message: str) -> Outcome:
        assert self._child
        watch = self._child[1]
        with suppress(ProcessLookupError):
            os.kill(watch.pid, signal.SIGUSR1)
        watch.wait_until(lambda: stacks.has_test_body(self._stacks()), 0.1)
        self._stop()
        return post_mortem.excess(verdict, message, case, *self._last_words())

    def _last_words(self) -> tuple[FailureSite, str]:
        site = os.pread(self._scratch.site, child.PLACE_BYTES, 0) or b"{}"
        return msgspec.json.decode(site, type=FailureSite), self._stacks()

    def _stacks(self) -> str:
        return os.pread(self._scratch.stacks, 2**16, 0).decode(errors="replace")

    def _start(self, again: bool = True) -> tuple[Channel, Watch]:
        """Start a child. If a signal ends it before it is ready, that may have come from outside, so try `again`."""
        ours, theirs = socket.socketpair()
        with ours, theirs:
            pid = self._spawn(ours, theirs)
            self._reaper.watch(pid)
            connection = Channel(ours.detach())
        watch = Watch(pid)
        self._child, self._untouched = (connection, watch), True
        with suppress(EOFError, OSError):
            if connection.ready(_START_SECONDS):
                connection.receive()
                watch.settle()
                return self._child
        output = read_tail(self._scratch.output, _OUTPUT_TAIL).decode(errors="replace")
        died = watch.wait_until(watch.dead, _LAST_WORDS_SECONDS)
        status = self._stop()
        if again and died and status < 0:
            return self._start(again=False)
        raise HarnessError(f"the child process ended with status {status} before its first case\n{output}")

    def _spawn(self, ours: socket.socket, theirs: socket.socket) -> int:
        threads = self._harmless_threads
        if self._host is None and threads is not None and child.fork_is_safe(threads):

            def work() -> None:
                ours.close()
                os.close(self._reaper.lifeline)
                child.serve(self._job, theirs.detach(), self._scratch)

            sys.stdout.flush()
            return child.fork(work)
        if self._command is None:
            raise HarnessError("this process cannot fork safely, and there is no way to start another")
        if self._host and not self._host.alive:
            self._host.close(patient=False)
            self._host = None
        self._host = self._host or self._hosts.take(self._command)
        pid, self._unsafe_fork = self._host.spawn(theirs.fileno(), self._scratch, self._fork_despite_threads)
        return pid

    def _stop(self) -> int:
        """Kill the child and all that it started, and return its exit status."""
        assert self._child
        (connection, watch), self._child = self._child, None
        self._reaper.kill(watch.pid)
        connection.close()
        return (
            self._host.wait(watch.pid)
            if self._host
            else os.waitstatus_to_exitcode(os.waitpid(watch.pid, 0)[1])
        )

    def restart(self) -> None:
        self._fork_despite_threads = False
        if self._child and (self._unsafe_fork or not self._untouched):
            self._release()

    def _release(self) -> None:
        """Like `_stop`, but a child that owns fixtures and is idle gets to tear them down."""
        assert self._child
        if self._host and self._host.is_host(self._child[1].pid) and not self._busy:
            self._child[0].close()
            self._host.close(patient=True)
            self._child = self._host = None
        else:
            self._stop()

    def close(self) -> None:
        try:
            if self._child:
                self._release()
            if self._host:
                self._hosts.give_back(self._host)
            if self._own_hosts:
                self._hosts.close()
        finally:
            self._reaper.close()
            for file in self._files:
                file.close()

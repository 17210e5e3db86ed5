"""The child's side: take cases until the parent hangs up."""

from __future__ import annotations

import faulthandler
import gc
import os
import resource
import signal
import sys
import threading
import traceback
import warnings
from collections.abc import Callable
from contextlib import suppress
from typing import NamedTuple

import msgspec
import psutil

from ..core.backend import Backend
from ..core.context import RunContext
from ..core.errors import HarnessError
from ..core.messages import printable
from ..core.outcome import FailureSite
from ..oracles.user_code import Body
from ..remote.server import poison_heap
from . import stacks
from .observer import Observer
from .wire import Channel, Request, Scratch

PLACE_BYTES = 4096


class Job(NamedTuple):
    body: Body
    #: The compiler to start before the first case.
    backend: Backend | None = None
    #: False leaves the output to whatever captures it already.
    redirect: bool = True


def serve(job: Job, channel: int, scratch: Scratch) -> None:
    poison_heap()
    gc.freeze()  # Collecting what was inherited is slow, and may run finalisers that are the parent's.
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    # A handler of pytest's process would turn a signal from outside into an error of the case.
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, signal.SIG_DFL)
    stacks.record_to(scratch.stacks)
    if job.redirect:
        for descriptor in (1, 2):
            os.dup2(scratch.output, descriptor)
        sys.stdout = sys.stderr = open(1, "w", buffering=1, errors="backslashreplace", closefd=False)  # noqa: SIM115
    try:
        if job.backend:
            job.backend.start()
    except HarnessError as error:
        print(error, flush=True)
        return
    connection = Channel(channel)
    decoder = msgspec.msgpack.Decoder(Request)
    observer = Observer(job.body, job.backend)

    def note(site: FailureSite) -> None:
        os.pwrite(scratch.site, msgspec.json.encode(site).ljust(PLACE_BYTES), 0)

    with suppress(EOFError, ConnectionError):
        connection.send(b"")
        while True:
            request = decoder.decode(connection.receive())
            outcome = observer.judge(request.case(), RunContext(request.run_options, note))
            with suppress(ValueError, OSError):
                sys.stdout.flush()
            outcome.reason = printable(outcome.reason)  # A lone surrogate cannot be encoded.
            connection.send(msgspec.msgpack.encode(outcome))


def fork(work: Callable[[], None]) -> int:
    """Run `work` in a child that leads its own process group and never returns into the caller."""
    with warnings.catch_warnings(action="ignore", category=DeprecationWarning):
        pid = os.fork()
    if pid:
        return pid
    status = 1
    try:
        os.setsid()
        signal.signal(signal.SIGTERM, signal.SIG_DFL)
        work()
        status = 0
    except BaseException:
        traceback.print_exc()
    finally:
        os._exit(status)


def can_fork() -> bool:
    """On macOS the system's own libraries do not survive a fork."""
    return hasattr(os, "fork") and sys.platform != "darwin"


def fork_is_safe(harmless_threads: int) -> bool:
    """Whether the process has no threads but the main one, timers, and this many others.

    A child inherits a thread pool but not its threads, and would wait for them for ever.
    """
    if not can_fork():
        return False
    allowed = 1 + harmless_threads + sum(isinstance(t, threading.Timer) for t in threading.enumerate())
    process = psutil.Process()
    if process.num_threads() > allowed:
        # OpenBLAS, which NumPy starts, stops its pool whenever the process forks.
        os.waitpid(fork(faulthandler.disable), 0)
    return process.num_threads() <= allowed

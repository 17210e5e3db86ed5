"""The child's side: how it is forked, and how it takes cases until the parent hangs up."""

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
from ..remote.request import Request
from ..remote.server import poison_heap
from . import stacks
from .observer import Observer
from .wire import Channel, ChildFiles


class Workload(NamedTuple):
    """What a child does with each case."""

    body: Body
    #: The compiler to start before the first case.
    backend: Backend | None = None
    #: False leaves the output to whatever captures it already.
    redirect: bool = True


def serve(workload: Workload, descriptor: int, files: ChildFiles) -> None:
    """Judge the cases that arrive on the socket `descriptor`, until the parent hangs up."""
    _set_up_process(files, workload.redirect)
    try:
        if workload.backend:
            workload.backend.start()
    except HarnessError as error:
        print(error, flush=True)
        return
    channel = Channel(descriptor)
    decoder = msgspec.msgpack.Decoder(Request)
    observer = Observer(workload.body, workload.backend)

    def note_site(site: FailureSite) -> None:
        files.write_site(site)
        stacks.claim_signal_stack()

    with suppress(EOFError, ConnectionError):
        channel.send(b"")  # It is ready.
        while True:
            request = decoder.decode(channel.receive())
            stacks.claim_signal_stack()
            outcome = observer.judge(request.case(), RunContext(request.run_options, note_site))
            with suppress(ValueError, OSError):
                sys.stdout.flush()
            outcome.reason = printable(outcome.reason)  # A lone surrogate cannot be encoded.
            channel.send(msgspec.msgpack.encode(outcome))


def _set_up_process(files: ChildFiles, redirect: bool) -> None:
    """Make this process show bugs and die cleanly, with its stacks and its output in the parent's `files`."""
    poison_heap()
    gc.freeze()  # Collecting what was inherited is slow, and may run finalisers that are the parent's.
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    # A handler of pytest's process would turn a signal from outside into an error of the case, and a shell's
    # background job inherits that some are ignored.
    for number in (signal.SIGINT, signal.SIGQUIT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, signal.SIG_DFL)
    stacks.record_to(files.stacks)
    if redirect:
        for descriptor in (1, 2):
            os.dup2(files.output, descriptor)
        sys.stdout = sys.stderr = open(1, "w", buffering=1, errors="backslashreplace", closefd=False)  # noqa: SIM115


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
    """Return whether this system can fork. On macOS its own libraries do not survive that."""
    return hasattr(os, "fork") and sys.platform != "darwin"


def fork_is_safe(harmless_threads: int) -> bool:
    """Return whether the process has no threads but the main one, timers, and this many others.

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

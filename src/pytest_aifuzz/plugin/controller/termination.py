"""Turns SIGTERM into an interrupt, so that a run which CI cancels ends as it does on Ctrl-C, with its reports."""

from __future__ import annotations

import os
import signal
import threading
import time
from functools import cache

#: A SIGTERM that comes this long after the first ends the process at once. `timeout` sends two together.
_INSISTENCE_SECONDS = 5.0


class Termination:
    """The handler of SIGTERM. It only notes the signal until `allow_interrupt`, and after `forbid_interrupt`.

    pytest calls no hook for the end of a session that is interrupted while it starts, and skips the remaining
    ones if it is interrupted while it ends.
    """

    def __init__(self) -> None:
        self._received_at: float | None = None
        self._may_interrupt = False

    @property
    def received(self) -> bool:
        return self._received_at is not None

    def install(self) -> None:
        """Take the signal, unless the project handles or ignores it itself."""
        in_main_thread = threading.current_thread() is threading.main_thread()
        if in_main_thread and signal.getsignal(signal.SIGTERM) == signal.SIG_DFL:
            _keep_from_forks()
            signal.signal(signal.SIGTERM, self)

    def uninstall(self) -> None:
        if signal.getsignal(signal.SIGTERM) is self:
            signal.signal(signal.SIGTERM, signal.SIG_DFL)

    def allow_interrupt(self) -> None:
        self._may_interrupt = True
        self.interrupt_if_received()

    def forbid_interrupt(self) -> None:
        self._may_interrupt = False

    def interrupt_if_received(self) -> None:
        if self.received and self._may_interrupt:
            raise KeyboardInterrupt("SIGTERM")

    def __call__(self, number: int, frame: object) -> None:
        if self._received_at is None:
            self._received_at = time.monotonic()
            self.interrupt_if_received()
        elif time.monotonic() > self._received_at + _INSISTENCE_SECONDS:
            self.uninstall()
            signal.raise_signal(signal.SIGTERM)


@cache
def _keep_from_forks() -> None:
    """Give every fork the default action back, so that a test can still terminate a process that it has forked.

    The signal is blocked meanwhile, because Python drops one that reaches a handler before the fork has settled.
    """
    forking = threading.local()

    def block() -> None:
        forking.mask = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTERM])

    def unblock() -> None:
        signal.pthread_sigmask(signal.SIG_SETMASK, forking.mask)

    def restore_default() -> None:
        if isinstance(handler := signal.getsignal(signal.SIGTERM), Termination):
            handler.uninstall()
        unblock()

    if hasattr(os, "register_at_fork"):
        os.register_at_fork(before=block, after_in_parent=unblock, after_in_child=restore_default)

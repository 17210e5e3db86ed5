"""Lends the reference a compiler, for the operators that it lacks."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from ..case import Array, Case

#: Runs a case of one node without optimisation, or raises `Unevaluable`.
Fallback = Callable[[Case], list[Array]]

_CURRENT: ContextVar[Fallback | None] = ContextVar("aifuzz_fallback", default=None)
if hasattr(os, "register_at_fork"):
    # A child must not talk to a process that belongs to its parent.
    os.register_at_fork(after_in_child=lambda: _CURRENT.set(None))


@contextmanager
def falling_back_on(run: Fallback | None) -> Iterator[None]:
    """Let the reference use `run` for the operators that it lacks, for the length of the block."""
    token = _CURRENT.set(run)
    try:
        yield
    finally:
        _CURRENT.reset(token)


def current_fallback() -> Fallback | None:
    """Return the function that `falling_back_on` has set, if any."""
    return _CURRENT.get()

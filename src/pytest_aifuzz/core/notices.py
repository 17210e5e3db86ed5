"""Passes progress and warnings from anywhere in the engine to whichever front end is running."""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager

#: Takes the text, and whether it is a warning.
Listener = Callable[[str, bool], None]


def _print(text: str, warning: bool) -> None:
    from .messages import printable

    prefix = "aifuzz: warning:" if warning else "aifuzz:"
    print(f"{prefix} {printable(text)}", file=sys.stderr, flush=True)


_listeners: list[Listener] = [_print]


def say(text: str) -> None:
    """Tell the user how a slow step is going."""
    _listeners[-1](text, False)


def warn(text: str) -> None:
    """Tell the user of a problem that does not stop the run."""
    _listeners[-1](text, True)


@contextmanager
def heard_by(listener: Listener) -> Iterator[None]:
    """Send notices to `listener`, in place of standard error, for the length of the block."""
    _listeners.append(listener)
    try:
        yield
    finally:
        _listeners.remove(listener)

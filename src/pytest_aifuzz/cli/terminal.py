"""Keeps control characters, in whatever a command prints, from acting on the terminal."""

from __future__ import annotations

import io
import os
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any, TextIO

from ..core.messages import printable


class _Printable:
    """A text stream that shows each control character as a question mark."""

    def __init__(self, stream: TextIO) -> None:
        self._stream = stream

    def write(self, text: str) -> int:
        try:
            self._stream.write(printable(text))
            self._stream.flush()
        except BrokenPipeError:
            # A reader such as `head` has seen enough. The exit status must still say what was found.
            os.dup2(os.open(os.devnull, os.O_WRONLY), self._stream.fileno())
        return len(text)

    def writelines(self, lines: Iterable[str]) -> None:
        self.write("".join(lines))

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)


@contextmanager
def printable_output() -> Iterator[None]:
    """Filter standard output and standard error for the length of the block."""
    streams = sys.stdout, sys.stderr
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    # A stream that was closed when Python started is None.
    sys.stdout, sys.stderr = (stream and _Printable(stream) for stream in streams)
    try:
        yield
    finally:
        sys.stdout, sys.stderr = streams

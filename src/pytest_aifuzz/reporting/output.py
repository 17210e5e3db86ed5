"""Writes reports to wherever the user says, which may be a link or a device such as /dev/stdout."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from ..core.errors import UsageError
from ..core.files import write_atomically


@contextmanager
def _writing(path: Path) -> Iterator[None]:
    """Turn an `OSError` into a `UsageError` that names the report."""
    try:
        yield
    except OSError as error:
        # Making a folder where a file is says that the file exists.
        cause = "a part of its path is not a folder" if isinstance(error, FileExistsError) else error.strerror
        raise UsageError(f"cannot write the report {path}: {cause}") from error


def is_replaceable(path: Path) -> bool:
    """Return whether a second write takes the place of the first, as it does not in a pipe or on /dev/stdout."""
    return not path.is_relative_to("/dev") and (os.path.isfile(path) or not os.path.exists(path))


def write(path: Path, data: bytes) -> None:
    """Write a report. If that fails, an earlier file stays as it was. Raises `UsageError`."""
    with _writing(path):
        if path.exists() and not path.is_file():
            path.write_bytes(data)
        else:
            write_atomically(Path(os.path.realpath(path)), data)


def append(path: Path, text: Callable[[int], str]) -> None:
    """Append what `text` makes of the number of bytes that are there. Raises `UsageError`, and then adds nothing."""
    with _writing(path):
        path.parent.mkdir(parents=True, exist_ok=True)
        size = path.stat().st_size if path.is_file() else 0
        gap = "\n\n" if size else ""
        data = (gap + text(size + 2)).encode()
        try:
            with path.open("ab") as file:
                file.write(data)
        except OSError:
            with suppress(OSError):
                os.truncate(path, size)
            raise

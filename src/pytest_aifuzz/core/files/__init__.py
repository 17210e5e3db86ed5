"""Writes that a crash cannot leave half done, and reads within a limit of size."""

import os
import shutil
import uuid
from collections.abc import Mapping
from pathlib import Path

import webencodings


def write_durably(path: Path, data: bytes) -> None:
    """Write a file, and wait until it is on the disk."""
    with path.open("wb") as file:
        file.write(data)
        file.flush()
        os.fsync(file.fileno())


def write_atomically(path: Path, data: bytes, durable: bool = True) -> None:
    """Write a file so that readers see the old one or the new one. If `durable`, that outlasts a power cut too."""
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f".{path.name}.{uuid.uuid4().hex}")
    try:
        if durable:
            write_durably(draft, data)
        else:
            draft.write_bytes(data)
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def hidden_sibling(folder: Path) -> Path:
    """Return a new name beside a folder, which readers skip for its leading dot."""
    return folder.with_name(f".{uuid.uuid4().hex}")


def write_folder(folder: Path, files: Mapping[str, bytes]) -> bool:
    """Write a folder so that readers see all of it or none. Return False if another is in its place.

    Raises `OSError`.
    """
    draft = hidden_sibling(folder)
    try:
        draft.mkdir(parents=True)
        for name, data in files.items():
            write_durably(draft / name, data)
        draft.rename(folder)
    except OSError:
        if folder.exists():
            return False
        raise
    finally:
        shutil.rmtree(draft, ignore_errors=True)
    return True


def discard(folder: Path) -> None:
    """Remove a folder so that readers see all of it or none. Raises `OSError`."""
    shutil.rmtree(folder.rename(hidden_sibling(folder)))


def decode_text(data: bytes, errors: str = "strict") -> str:
    """Return text as editors save it: UTF-8, or UTF-16 or UTF-8 with a byte order mark. Raises `ValueError`."""
    text: str = webencodings.decode(data, "utf-8", errors=errors)[0]
    return text


def read_bytes(path: Path, limit: int) -> bytes:
    """Return the content of a file of at most `limit` bytes. Raises `OSError` or `ValueError`."""
    if path.stat().st_size > limit:
        size = f"{limit >> 20:,} MB" if limit >= 2**20 else f"{limit >> 10} KB"
        raise ValueError(f"it is larger than the limit of {size}")
    return path.read_bytes()


def read_text(path: Path, limit: int) -> str:
    """Return the text of a file of at most `limit` bytes. Raises `OSError` or `ValueError`."""
    return decode_text(read_bytes(path, limit))


def cause_of(error: Exception) -> str:
    """Return what an error says, without the number and the path that an `OSError` adds."""
    return getattr(error, "strerror", None) or str(error)


def link_on_the_way(top: Path, path: Path) -> Path | None:
    """Return the first link among `path` and the folders above it that are below `top`."""
    below = path.relative_to(top)
    steps = (top / step for step in reversed((below, *below.parents[:-1])))
    return next(filter(os.path.islink, steps), None)


def seen_from(here: Path, path: Path) -> str:
    """Return a path relative to `here` if it is below that, and else as it is."""
    return str(path.relative_to(here) if path.is_relative_to(here) else path)

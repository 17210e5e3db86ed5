"""Writes that a crash cannot leave half done, and text in any usual encoding."""

import os
import shutil
import uuid
from collections.abc import Mapping
from pathlib import Path


def write_durably(path: Path, data: bytes) -> None:
    with path.open("wb") as file:
        file.write(data)
        file.flush()
        os.fsync(file.fileno())


def write_atomically(path: Path, data: bytes, durable: bool = True) -> None:
    """Readers see the old file or the new one. Only if `durable` does that outlast a power cut too."""
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f".{path.name}.{uuid.uuid4().hex}")
    try:
        (write_durably if durable else Path.write_bytes)(draft, data)
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def write_folder(folder: Path, files: Mapping[str, bytes]) -> bool:
    """Readers see all of it or none. False if another folder is in its place. Raises `OSError`."""
    draft = folder.with_name(f".{uuid.uuid4().hex}")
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


def decode_text(data: bytes) -> str:
    """Text as editors save it: UTF-8, or UTF-16 or UTF-8 with a byte order mark."""
    return data.decode("utf-16" if data[:2] in (b"\xff\xfe", b"\xfe\xff") else "utf-8-sig")


def read_text(path: Path, limit: int) -> str:
    """`limit` is in bytes, and a whole number of MB. Raises `OSError` or `ValueError`."""
    if path.stat().st_size > limit:
        raise ValueError(f"it is larger than the limit of {limit >> 20} MB")
    return decode_text(path.read_bytes())


def discard(folder: Path) -> None:
    """Readers see all of the folder or none of it. Raises `OSError`."""
    shutil.rmtree(folder.rename(folder.with_name(f".{uuid.uuid4().hex}")))


def link_on_the_way(top: Path, path: Path) -> Path | None:
    """The first link among `path` and the folders above it that are below `top`."""
    below = path.relative_to(top)
    steps = (top / step for step in reversed((below, *below.parents[:-1])))
    return next(filter(os.path.islink, steps), None)


def seen_from(here: Path, path: Path) -> str:
    """Relative to `here`, if it is below that."""
    return str(path.relative_to(here) if path.is_relative_to(here) else path)

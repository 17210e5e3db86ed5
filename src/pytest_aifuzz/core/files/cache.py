"""The cache for what is slow to make, and is the same for every project.

An entry is one file. Its name ends in a hash of all that its content depends on: the releases of libraries, and
our own code that makes it. So an entry is never stale, and checkouts with different code can share the folder.
"""

from __future__ import annotations

import functools
import hashlib
import os
import re
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from types import ModuleType
from typing import NamedTuple, TypeVar

import filelock
import platformdirs

from .. import notices
from ..errors import InvalidProgram
from . import read_bytes, write_atomically
from .versioned import UnreadableFile, reading

T = TypeVar("T")

_HASH_DIGITS = 12
_MAX_BYTES = 1024 * 2**20
#: An entry for other releases or other code stays for this long after its last use.
_KEEP_SECONDS = 14 * 24 * 3600


class Incomplete(Exception):
    """A maker has only a part of the content. That serves for this run, and is not kept."""

    def __init__(self, data: bytes) -> None:
        super().__init__()
        self.data = data


def folder() -> Path:
    """Return the folder that `AIFUZZ_CACHE` names, or else the user's usual one."""
    return Path(os.environ.get("AIFUZZ_CACHE") or platformdirs.user_cache_path("pytest-aifuzz"))


class Entry(NamedTuple):
    """Names one file of the cache, by all that its content depends on."""

    #: Such as "seeds.json".
    name: str
    #: What the content depends on outside this package.
    versions: Sequence[str]
    #: Our modules and packages that make it.
    code: Sequence[ModuleType]

    @property
    def path(self) -> Path:
        stem, suffix = os.path.splitext(self.name)
        key = hashlib.sha256(repr([*self.versions, code_hash(self.code)]).encode()).hexdigest()
        return folder() / f"{stem}-{key[:_HASH_DIGITS]}{suffix}"


def cached(entry: Entry, *, make: Callable[[str], bytes], decode: Callable[[bytes], T]) -> T:
    """Return the decoded content of an entry, and make it if it is missing or damaged.

    `make` gets the reason as the end of a sentence, for a notice to the user, and may raise `Incomplete`.
    `decode` raises `ValueError`, `InvalidProgram` or an error of msgspec if the content is damaged.
    """
    path = entry.path
    with suppress(UnreadableFile, InvalidProgram):
        return _read(path, decode)
    with _locked(path):
        with suppress(UnreadableFile, InvalidProgram):  # Whoever had the lock may have made it.
            return _read(path, decode)
        try:
            data = make("because the cache is damaged" if os.path.exists(path) else "once")
        except Incomplete as incomplete:
            return decode(incomplete.data)
        try:
            write_atomically(path, data)
        except OSError as error:
            notices.warn(f"cannot keep {entry.name} in {path.parent} ({error.strerror}); set AIFUZZ_CACHE")
    _remove_outdated(*os.path.splitext(entry.name))
    return decode(data)


def code_hash(code: Sequence[ModuleType]) -> str:
    """Return a hash of the files of these modules and packages, which is the same wherever they are installed."""
    return hashlib.sha256(b"".join(map(_module_hash, code))).hexdigest()[:_HASH_DIGITS]


@functools.cache
def _module_hash(module: ModuleType) -> bytes:
    source = Path(module.__file__ or "")
    files = sorted(source.parent.rglob("*")) if hasattr(module, "__path__") else [source]
    digest = hashlib.sha256()
    for file in files:
        if file.is_file() and file.parent.name != "__pycache__" and not file.name.startswith("."):
            digest.update(file.relative_to(source.parent).as_posix().encode() + b"\0" + file.read_bytes())
    return digest.digest()


def _read(path: Path, decode: Callable[[bytes], T]) -> T:
    """Return an entry's content, and note in its time of modification that it is still in use."""
    with reading():
        content = decode(read_bytes(path, _MAX_BYTES))
    with suppress(OSError):
        os.utime(path)
    return content


@contextmanager
def _locked(path: Path) -> Iterator[None]:
    """Let xdist's workers wait for the first. Where no lock can be had, each makes the entry, which is only slower."""
    with ExitStack() as stack:
        with suppress(OSError):
            path.parent.mkdir(parents=True, exist_ok=True)
            stack.enter_context(filelock.FileLock(path.with_suffix(".lock")))
        yield


def _remove_outdated(stem: str, suffix: str) -> None:
    """Remove the entries of this name, and their locks, that nobody has used for long."""
    pattern = re.compile(rf"{re.escape(stem)}-[0-9a-f]{{{_HASH_DIGITS}}}({re.escape(suffix)}|\.lock)")
    for path in folder().glob("*"):
        with suppress(OSError):
            if pattern.fullmatch(path.name) and time.time() - path.stat().st_mtime > _KEEP_SECONDS:
                path.unlink()

"""What each kind of stored file works with to say how it is checked and merged.

A kind has one function of the type `MergeStep`, beside the code that reads it. `results.merging` lists them.
"""

from __future__ import annotations

import os
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from .. import notices
from ..messages import clip
from . import link_on_the_way, write_atomically
from .result_directory import FileKind, ResultDirectory


class Merge:
    """One merge of result directories into `out`. The sources are only read, and may come from anywhere."""

    def __init__(self, sources: Sequence[Path], out: Path) -> None:
        self.out = ResultDirectory(out)
        #: By the noun for a kind of thing, how many of them `out` has gained.
        self.added: Counter[str] = Counter()
        #: What could not be merged.
        self.problems: list[str] = []
        self.warnings: list[str] = []
        self._sources = [ResultDirectory(source) for source in sources if source != out]

    @contextmanager
    def trying(self, path: Path) -> Iterator[None]:
        """Note an error or a warning about one file as a problem, so that it costs only that file."""
        try:
            with notices.heard_by(lambda text, warning: self.problems.append(text)):
                yield
        except (OSError, ValueError) as error:
            self.problems.append(f"{path} is not merged: {clip(str(error), 500)}")

    def files(self, kind: FileKind) -> Iterator[tuple[Path, Path]]:
        """Yield each plain file of one kind in the sources, with its place in `out`.

        A link is not followed: in a folder from elsewhere it could lead to any file.
        """
        for source in self._sources:
            for path in source.files(kind):
                if link := link_on_the_way(source.root, path):
                    self.problems.append(f"{link} is not merged: it is a link")
                elif not path.is_file():
                    self.problems.append(f"{path} is not merged: it is not a plain file")
                else:
                    yield path, self.out.root / path.relative_to(source.root)

    def take_newest(self, kind: FileKind, read_checked: Callable[[Path], bytes], noun: str) -> None:
        """Merge files that replace their earlier selves. `read_checked` raises `ValueError` for a bad one."""
        for path, target in self.files(kind):
            with self.trying(path):
                data = read_checked(path)
                if target.exists():
                    with protecting(target):
                        old = read_checked(target)
                    if old == data or target.stat().st_mtime_ns >= path.stat().st_mtime_ns:
                        continue
                write_atomically(target, data)
                copy_times(path, target)
                self.added[noun] += 1


#: Adds the sources' files of one kind to `Merge.out`.
MergeStep = Callable[[Merge], None]


@contextmanager
def protecting(target: Path) -> Iterator[None]:
    """Wrap the reading of a file that is about to be changed. One that cannot be read is not written over."""
    try:
        require_plain_file(target)
        yield
    except ValueError as error:
        raise ValueError(f"{target} is in its way: {error}") from error


def require_plain_file(path: Path) -> None:
    """Raise `ValueError` for a link, a folder or a pipe."""
    if path.is_symlink() or not path.is_file():
        raise ValueError("it is not a plain file")


def require_room(target: Path, size: int, limit: int) -> None:
    """Raise `ValueError` if a file of this size could no longer be read."""
    if size > limit:
        raise ValueError(f"{target} would be larger than the limit of {limit >> 20} MB")


def copy_times(source: Path, target: Path) -> None:
    """Give a copy the times of its original, which say which is newer and when it was last of use."""
    status = source.stat()
    os.utime(target, ns=(status.st_atime_ns, status.st_mtime_ns))

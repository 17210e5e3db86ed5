"""Joins result directories. The sources are only read, and each file arrives by one rename."""

from __future__ import annotations

import hashlib
import os
import shutil
import uuid
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import msgspec

from ..core import notices
from ..core.errors import UsageError
from ..core.files import decode_text, link_on_the_way, write_atomically, write_durably
from ..core.files.versioned import Versioned, require_known, require_known_json
from ..core.finding import Stored
from ..core.messages import clip
from ..stages.high import mined
from ..stages.load.archive import MAX_FILE_BYTES as MAX_ARCHIVE_BYTES
from ..stages.load.archive import InstanceArchive
from ..stages.low.tir import llm_store
from ..stages.low.tir.pattern import TirPattern
from ..stages.low.tir.seed import TirSeed
from . import corpus, history, set_aside
from .findings import index
from .findings.duplicates import Distinct, distinct
from .findings.file_names import finding_files
from .findings.statuses import Statuses
from .findings.store import Store, load_case


def _read(path: Path, limit: int) -> bytes:
    """A link is not followed: in a folder from elsewhere it could lead to any file."""
    if path.is_symlink() or not path.is_file():
        raise ValueError(f"{path.name} is not a plain file")
    if path.stat().st_size > limit:
        raise ValueError(f"{path.name} is larger than the limit of {limit:,} bytes")
    return path.read_bytes()


def _keep_time(source: Path, target: Path) -> None:
    status = source.stat()
    os.utime(target, ns=(status.st_atime_ns, status.st_mtime_ns))


class Merger:
    def __init__(self, directories: Sequence[Path], out: Path) -> None:
        #: By kind, how many things `out` has gained.
        self.added: Counter[str] = Counter()
        self.problems: list[str] = []
        self.warnings: list[str] = []
        self._sources = [directory for directory in directories if directory != out]
        self._out = out

    @contextmanager
    def _trying(self, path: Path) -> Iterator[None]:
        """What goes wrong with one file is noted, and costs only that file."""
        try:
            with notices.heard_by(lambda text, warning: self.problems.append(text)):
                yield
        except (OSError, ValueError, RecursionError, msgspec.MsgspecError) as error:
            self.problems.append(f"{path} is not merged: {clip(str(error), 500)}")

    def _files(self, pattern: str) -> Iterator[tuple[Path, Path]]:
        """Each file of the sources, with its place in `out`. Names with a leading dot are drafts."""
        for source in self._sources:
            for path in sorted(source.glob(pattern)):
                if path.name[0] != "." and self._is_inside(path, source):
                    yield path, self._out / path.relative_to(source)

    def _is_inside(self, path: Path, source: Path) -> bool:
        """False, with a problem noted, if the way to it from `source` goes through a link."""
        if link := link_on_the_way(source, path):
            self.problems.append(f"{link} is not merged: it is a link")
        return link is None

    def findings(self, found: Sequence[Stored], statuses: Statuses) -> Distinct:
        """With the folders that they have in `out`."""
        own, problems = index.read_all(self._out)
        self.problems += problems
        sound = [stored for stored in {s.path: s for s in (*own, *found)}.values() if self._is_sound(stored)]
        result = distinct(sound, statuses, self._out)
        arrived = set()
        for id, stored in result.kept.items():
            with self._trying(Path(stored.path)):
                if stored not in own:
                    result.kept[id] = self._copy(
                        stored, replacing=any(s.finding.id == id and s in sound for s in own)
                    )
                arrived.add(id)
        for stored in own:
            winner = result.aliases.get(stored.finding.id)
            if winner != stored.finding.id and winner in arrived:
                Store(self._out).remove(stored)
        return result

    def _is_sound(self, stored: Stored) -> bool:
        folder = Path(stored.path)
        try:
            if odd := sorted(name for name in finding_files() if (folder / name).is_symlink()):
                raise UsageError(f"the finding {folder} is damaged: {odd[0]} is a link")
            if not (folder / "repro.py").is_file():
                raise UsageError(f"the finding {folder} is damaged: it has no repro.py")
            load_case(stored)
        except (UsageError, OSError) as error:
            self.problems.append(str(error))
            return False
        return True

    def _copy(self, stored: Stored, replacing: bool) -> Stored:
        """The folder that it takes the place of goes only once the copy is whole. An unreadable one is kept."""
        folder = self._out / "findings" / stored.finding.id
        draft, old = (folder.with_name(f".{uuid.uuid4().hex}") for _ in range(2))
        try:
            draft.mkdir(parents=True)
            for path in sorted(Path(stored.path).iterdir()):
                if path.name not in finding_files() or not path.is_file():
                    self.warnings.append(f"{path} is left out, since it is no part of a finding")
                    continue
                write_durably(draft / path.name, path.read_bytes())
                _keep_time(path, draft / path.name)
            if replacing:
                folder.rename(old)
            elif folder.exists():
                Store(self._out).move_to_damaged(folder)
            draft.rename(folder)
        finally:
            for leftover in (draft, old):
                shutil.rmtree(leftover, ignore_errors=True)
        self.added["finding"] += 1
        return Stored(stored.finding, str(folder))

    def the_rest(self) -> None:
        self._corpora()
        self._history()
        self._patterns()
        self._low()
        for path, target in self._files(f"{mined.FOLDER}/set-aside/*.json"):
            self._newest(path, target, 2**20, _check_reason, "set-aside pattern")
        for path, target in self._files("corpus/*.zip"):
            self._newest(path, target, MAX_ARCHIVE_BYTES, InstanceArchive, "instance archive")

    def _newest(
        self, path: Path, target: Path, limit: int, check: Callable[[bytes], object], kind: str
    ) -> None:
        """For a file that replaces its earlier self."""
        with self._trying(path):
            check(data := _read(path, limit))
            if target.exists():
                with _in_the_way(target):
                    check(old := _read(target, limit))
                if old == data or target.stat().st_mtime_ns >= path.stat().st_mtime_ns:
                    return
            write_atomically(target, data)
            _keep_time(path, target)
            self.added[kind] += 1

    def _corpora(self) -> None:
        """Within the bounds, those that were last of use stay."""
        pattern = f"{corpus.FOLDER}/*/*.msgpack"
        files = []
        for path, target in [*((path, path) for path in self._out.glob(pattern)), *self._files(pattern)]:
            with self._trying(path):
                files.append((_check_case(path), path == target, target, path))
        kept: set[Path] = set()
        bounds = corpus.Bounds()
        for _, _, target, path in sorted(files, reverse=True):
            if target in kept:
                continue
            with self._trying(path):
                if not bounds.admits(target.parent, path.stat().st_size):
                    target.unlink(missing_ok=True)
                    continue
                if path != target:
                    self.added["corpus case"] += not target.exists()
                    write_atomically(target, path.read_bytes(), durable=False)
                    _keep_time(path, target)
                kept.add(target)

    def _history(self) -> None:
        covered: history.History = {}
        for path, _ in self._files(history.FILE):
            history.merge(covered, history.read(path.parent, self.problems.append))
        before = history.read(self._out, self.problems.append) if covered else {}
        history.merge(covered, before)
        if gain := _instances(covered) - _instances(before):
            history.add(self._out, covered, self.problems.append)
            self.added["covered instance"] += gain * (history.read(self._out, lambda text: None) == covered)

    def _patterns(self) -> None:
        """Lines are added to a file, so that those which cannot be read stay in it."""
        for path, target in self._files(f"{mined.FOLDER}/*.jsonl"):
            with self._trying(path):
                label, old, present = _label(path), b"", set()
                if target.exists():
                    with _in_the_way(target):
                        _label(target)
                    old = decode_text(target.read_bytes()).rstrip().encode()
                    present = {pattern.id for pattern in mined.read_file(target)}
                if new := {p.id: p for p in mined.read_file(path) if p.id not in present}:
                    data = b"\n".join(
                        [old or msgspec.json.encode(label), *map(msgspec.json.encode, new.values()), b""]
                    )
                    _refuse_above(len(data), mined.MAX_BYTES, target)
                    write_atomically(target, data)
                    self.added["mined pattern"] += len(new)

    def _low(self) -> None:
        for source in self._sources:
            self._entries(source, TirSeed)
            self._entries(source, TirPattern)
            self._entries(source, llm_store.Mutant)

    def _entries(self, source: Path, kind: type[llm_store.Entry]) -> None:
        path, target = llm_store.path_of(source, kind), llm_store.path_of(self._out, kind)
        with self._trying(path):
            for entry in llm_store.read(source, kind) if self._is_inside(path, source) else ():
                size = target.stat().st_size if target.exists() else 0
                _refuse_above(size + len(msgspec.json.encode(entry)) + 64, llm_store.MAX_BYTES, target)
                self.added["model-written item"] += llm_store.add(self._out, entry)


@contextmanager
def _in_the_way(target: Path) -> Iterator[None]:
    """A file that cannot be read is not written over."""
    try:
        yield
    except (ValueError, msgspec.MsgspecError) as error:
        raise ValueError(f"{target} is in its way: {error}") from error


def _refuse_above(size: int, limit: int, target: Path) -> None:
    if size > limit:
        raise ValueError(f"{target} would be larger than the limit of {limit >> 20} MB")


def _instances(covered: history.History) -> int:
    return sum(len(set(ids)) for operators in covered.values() for ids in operators.values())


def _label(path: Path) -> mined.Label:
    first = decode_text(_read(path, mined.MAX_BYTES)).lstrip().partition("\n")[0]
    require_known_json(first, mined.SCHEMA)
    return msgspec.json.decode(first, type=mined.Label)


def _check_reason(data: bytes) -> None:
    require_known_json(decode_text(data), set_aside.SCHEMA)


def _check_case(path: Path) -> int:
    """Returns when it was last of use. Its program is screened by the run that reads it."""
    data = _read(path, corpus.MAX_ENTRY_BYTES)
    require_known(msgspec.msgpack.decode(data, type=Versioned).schema, corpus.SCHEMA)
    if not hashlib.sha256(data).hexdigest().startswith(path.stem):
        raise ValueError("its content has changed")
    return path.stat().st_mtime_ns

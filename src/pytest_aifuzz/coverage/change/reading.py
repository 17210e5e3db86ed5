"""Turns a diff into plain data: the lines that cases can reach, and the names around each edit."""

from __future__ import annotations

import ast
import inspect
import re
import tokenize
import warnings
from collections.abc import Iterator, Sequence
from functools import cached_property
from pathlib import Path, PurePosixPath
from types import CodeType

import msgspec

from ...core import notices
from .diff import FileDiff, Repository

_NATIVE = re.compile(r"\.(c|cc|cpp|cxx|h|hh|hpp|inc|cu|cuh|cl|metal|m|mm|rs|td|mlir|s|S|asm)")
#: Folders that hold a project's packages, and are no part of their names.
_SOURCE_FOLDERS = ("src", "python", "lib")
#: A change to more files is no single change, and only the first of them are aimed at.
MOST_FILES = 500
MOST_BYTES = 5 * 2**20
_MOST_WORDS = 200
#: An operator's class may reach a helper through its base class and two other helpers.
_LONGEST_CHAIN_OF_USERS = 4


class Edit(msgspec.Struct, frozen=True):
    """The words around one changed function, class or native file."""

    #: What it is called and registered as.
    titles: tuple[str, ...]
    #: The same for the definitions in its file that use it.
    users: tuple[str, ...] = ()
    strings: tuple[str, ...] = ()
    identifiers: tuple[str, ...] = ()
    numbers: tuple[float, ...] = ()


class ChangedFile(msgspec.Struct, frozen=True):
    """A Python file with changed lines inside its functions."""

    #: From the root of the repository.
    path: str
    #: How the path of the file ends wherever it is installed, or its whole path if it is in no package.
    ending: str
    lines: frozenset[int]
    #: It holds tests, so it is of interest only if the code under test is in it too.
    is_test: bool


class Change(msgspec.Struct, frozen=True):
    """What differs from a revision."""

    revision: str
    files: tuple[ChangedFile, ...] = ()
    edits: tuple[Edit, ...] = ()


def read_change(folder: Path, revision: str) -> Change:
    """Return how the working tree around a folder differs from a revision, or raise `UsageError`."""
    repository = Repository(folder)
    commit, untracked = repository.commit(revision), repository.untracked_files()
    paths = [
        path for path in (*repository.changed_files(commit), *untracked) if _is_code(repository.root / path)
    ]
    if len(paths) > MOST_FILES:
        notices.warn(f"{len(paths):,} source files differ from {revision}; only {MOST_FILES} are aimed at")
    files, edits = [], []
    for path in paths[:MOST_FILES]:
        diff = None if path in untracked else repository.diff(commit, path)
        if not path.endswith(".py"):
            edits.append(_of_native_file(path, diff.text if diff else ""))
            continue
        try:
            python = _PythonFile(repository.root / path, diff)
        except (OSError, SyntaxError, ValueError, RecursionError) as error:
            notices.warn(f"cannot aim at {path}, which cannot be read as Python: {error}")
            continue
        edits += python.edits()
        if lines := python.reachable_lines():
            is_test = bool(re.fullmatch(r"test_.*|.*_test|conftest", PurePosixPath(path).stem))
            files.append(ChangedFile(path, _ending(repository.root, path), frozenset(lines), is_test))
    return Change(revision, tuple(files), tuple(dict.fromkeys(edits)))


def _is_code(path: Path) -> bool:
    """Say whether it is a source file, and not so large that it must have been generated."""
    is_source = path.suffix == ".py" or _NATIVE.fullmatch(path.suffix) is not None
    return is_source and path.is_file() and path.stat().st_size <= MOST_BYTES


def _ending(root: Path, path: str) -> str:
    """Return the part of a file's path that an installed copy of it has too."""
    parts = PurePosixPath(path).parts
    packages = (n for n in range(len(parts) - 1) if root.joinpath(*parts[: n + 1], "__init__.py").exists())
    parts = parts[next(packages, int(parts[0] in _SOURCE_FOLDERS)) :]
    return "/".join(parts) if len(parts) > 1 else str(root / path)


def _of_native_file(path: str, text: str) -> Edit:
    """Return the name of a native file, with the strings and the names of classes in its changed lines."""
    strings, names = re.findall(r'"([\w.]+)"', text), re.findall(r"\b([A-Z]\w+)(?=::|<|\()", text)
    return Edit((PurePosixPath(path).stem,), strings=_few(strings), identifiers=_few(names))


def _few(words: Sequence[str]) -> tuple[str, ...]:
    return tuple(dict.fromkeys(words))[:_MOST_WORDS]


class _PythonFile:
    """One changed Python file. It is compiled to learn which lines have code, and never run."""

    def __init__(self, path: Path, diff: FileDiff | None) -> None:
        """Without a diff, all of it is new."""
        with tokenize.open(path) as file:
            source = file.read()
        with warnings.catch_warnings(action="ignore"):
            self._tree = ast.parse(source, path.name)
            self._executable = set(_lines_in_functions(compile(self._tree, path.name, "exec")))
        self._stem = path.stem
        text = dict(enumerate(source.split("\n"), 1))
        changed = diff.lines if diff else text
        self._lines = {n for n in changed if text.get(n, "").strip()[:1] not in ("", "#")}
        self._lines.update(self._after_deletion(line) for line in (diff.deletions if diff else ()))

    def _after_deletion(self, line: int) -> int:
        """Return the line that now runs in the place of those that were deleted after this one."""
        around = next((node for node in self._tree.body if line in _span(node)), None)
        later = [n for n in self._executable if n > line and around and n in _span(around)]
        return min(later, default=line)

    def reachable_lines(self) -> set[int]:
        return self._lines & self._executable

    def edits(self) -> Iterator[Edit]:
        """Yield an edit for each top-level statement that has changed."""
        for node in self._tree.body:
            if isinstance(node, ast.Import | ast.ImportFrom) or self._lines.isdisjoint(_span(node)):
                continue
            inside = list(ast.walk(node))
            prose = {id(each.value) for each in inside if isinstance(each, ast.Expr)}
            values = [
                each.value for each in inside if isinstance(each, ast.Constant) and id(each) not in prose
            ]
            yield Edit(
                _few(_titles(node)),
                _few([*(title for user in self._users(node) for title in _titles(user)), self._stem]),
                _few([value for value in values if isinstance(value, str)]),
                _few([each.attr for each in inside if isinstance(each, ast.Attribute)]),
                tuple(sorted({v for v in values if type(v) in (int, float) and abs(v) < 2**64}))[:24],  # type: ignore[arg-type, type-var]
            )

    def _users(self, node: ast.stmt) -> list[ast.stmt]:
        """Return the top-level statements that use what this one defines, directly or through a few others."""
        users = [node]
        for _ in range(_LONGEST_CHAIN_OF_USERS):
            names = {name for user in users for name in _defined(user)}
            users += [
                other for other, used in self._names_used.items() if names & used and other not in users
            ]
        return users[1:]

    @cached_property
    def _names_used(self) -> dict[ast.stmt, set[str]]:
        return {
            node: {each.id for each in ast.walk(node) if isinstance(each, ast.Name)}
            for node in self._tree.body
        }


def _span(node: ast.stmt) -> range:
    first = min(each.lineno for each in (node, *getattr(node, "decorator_list", ())))
    return range(first, (node.end_lineno or first) + 1)


def _defined(node: ast.stmt) -> list[str]:
    """Return the names that a top-level statement binds."""
    if isinstance(node, ast.FunctionDef | ast.ClassDef):
        return [node.name]
    targets = node.targets if isinstance(node, ast.Assign) else [getattr(node, "target", None)]
    return [target.id for target in targets if isinstance(target, ast.Name)]


def _titles(node: ast.stmt) -> list[str]:
    """Return a statement's names, and the strings under which a decorator or a call registers it."""
    calls = [node.value] if isinstance(node, ast.Expr) else getattr(node, "decorator_list", [])
    arguments = (each for call in calls if isinstance(call, ast.Call) for each in call.args)
    registered = [each.value for each in arguments if isinstance(each, ast.Constant)]
    return [*(name for name in registered if isinstance(name, str)), *_defined(node)]


def _lines_in_functions(code: CodeType) -> Iterator[int]:
    """Yield the lines that run when a function is called, as opposed to those that run on import."""
    for inner in filter(inspect.iscode, code.co_consts):
        if inner.co_flags & inspect.CO_OPTIMIZED and (
            inner.co_name == "<lambda>" or "<" not in inner.co_name
        ):
            header = inner.co_firstlineno if inner.co_name != "<lambda>" else None
            yield from (line for _, _, line in inner.co_lines() if line and line != header)
        yield from _lines_in_functions(inner)

"""Maps the lines of a Python file to its statements."""

from __future__ import annotations

import ast
import linecache
import re
from collections.abc import Collection, Iterator
from functools import lru_cache
from typing import NamedTuple

from ..core.messages import clip

#: A file with more lines is about many things, so only the definition that a statement is in says what that is about.
_LARGE_FILE = 500


class Statement(NamedTuple):
    """A simple statement, or the head of a compound one."""

    lines: range
    is_condition: bool
    #: The name of the function that it is in.
    function: str
    #: The lines of the top-level definition that it is in.
    within: range


class SourceFile:
    """One file of a pass. If it cannot be read, it has no statements."""

    def __init__(self, path: str) -> None:
        self._lines = linecache.getlines(path)
        self._parsed = _parsed("".join(self._lines))

    def statement_at(self, line: int) -> Statement | None:
        return self._parsed.statements.get(line)

    def text(self, statement: Statement) -> str:
        """Return the statement on one line."""
        return clip(" ".join(self._lines[line - 1].strip() for line in statement.lines), 200)

    def names_any(self, statement: Statement, words: Collection[str]) -> bool:
        """Say whether the code around a statement has one of these words. Comments and docstrings do not count."""
        if len(self._lines) > _LARGE_FILE:
            return not self._parsed.words[statement.within].isdisjoint(words)
        return any(not own.isdisjoint(words) for own in self._parsed.words.values())


class _Parsed(NamedTuple):
    #: By line.
    statements: dict[int, Statement]
    #: By the lines of each top-level statement.
    words: dict[range, set[str]]


@lru_cache(maxsize=128)
def _parsed(source: str) -> _Parsed:
    try:
        tree = ast.parse(source)
    except SyntaxError:  # The file has changed since it was imported.
        return _Parsed({}, {})
    found = (each for top in tree.body for each in _statements(top, "", _span(top, top)))
    statements = {line: statement for statement in found for line in statement.lines}
    return _Parsed(statements, {_span(top, top): set(_words(top)) for top in tree.body})


def _words(top: ast.stmt) -> Iterator[str]:
    """Yield the names that a statement defines or takes from objects, and the words in its strings."""
    inside = list(ast.walk(top))
    prose = {id(node.value) for node in inside if isinstance(node, ast.Expr)}
    for node in inside:
        if isinstance(node, ast.Attribute):
            yield node.attr
        elif isinstance(node, ast.FunctionDef | ast.ClassDef):
            yield from (node.name, node.name.removeprefix("visit_"))
        elif isinstance(node, ast.Constant) and isinstance(node.value, str) and id(node) not in prose:
            yield from re.findall(r"\w+", node.value)


def _span(first: ast.stmt, last: ast.stmt | ast.expr) -> range:
    return range(first.lineno, (last.end_lineno or first.lineno) + 1)


def _statements(node: ast.AST, function: str, within: range) -> Iterator[Statement]:
    """Yield the statements at and inside a node, each before those in its body."""
    if isinstance(node, ast.FunctionDef | ast.ClassDef):
        function = f"{function}.{node.name}".lstrip(".")
    elif isinstance(node, ast.stmt) and (head := _head(node)):
        parts = ast.walk(head)
        decides = isinstance(node, ast.If) or any(
            isinstance(x, ast.Compare | ast.BoolOp | ast.IfExp) for x in parts
        )
        yield Statement(_span(node, head), decides, function, within)
    for child in ast.iter_child_nodes(node):
        if not isinstance(child, ast.expr):
            yield from _statements(child, function, within)


def _head(node: ast.stmt) -> ast.stmt | ast.expr | None:
    """Return the part of a statement that is not its body."""
    match node:
        case ast.If(test=head) | ast.While(test=head) | ast.For(iter=head) | ast.Match(subject=head):
            return head
        case ast.With(items=items):
            return items[-1].context_expr
        case ast.Try():
            return None
    return node

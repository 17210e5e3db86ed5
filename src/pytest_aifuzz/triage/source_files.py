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
        self._statements = _by_line("".join(self._lines))
        self._words: dict[range, set[str]] = {}

    def statement_at(self, line: int) -> Statement | None:
        return self._statements.get(line)

    def text(self, statement: Statement) -> str:
        """Return the statement on one line."""
        return clip(" ".join(self._lines[line - 1].strip() for line in statement.lines), 200)

    def names_any(self, statement: Statement, words: Collection[str]) -> bool:
        """Say whether the code around a statement has one of these words."""
        around = statement.within if len(self._lines) > _LARGE_FILE else range(1, len(self._lines) + 1)
        if around not in self._words:
            self._words[around] = set(
                re.findall(r"\w+", "".join(self._lines[around.start - 1 : around.stop - 1]))
            )
        return not self._words[around].isdisjoint(words)


@lru_cache(maxsize=64)
def _by_line(source: str) -> dict[int, Statement]:
    try:
        tree = ast.parse(source)
    except SyntaxError:  # The file has changed since it was imported.
        return {}
    found = (each for top in tree.body for each in _statements(top, "", _span(top, top)))
    return {line: statement for statement in found for line in statement.lines}


def _span(first: ast.stmt, last: ast.stmt | ast.expr) -> range:
    return range(first.lineno, (last.end_lineno or first.lineno) + 1)


def _statements(node: ast.AST, function: str, within: range) -> Iterator[Statement]:
    """Yield the statements at and inside a node, each before those in its body."""
    if isinstance(node, ast.FunctionDef | ast.ClassDef):
        function = f"{function}.{node.name}".lstrip(".")
    elif isinstance(node, ast.stmt) and (head := _head(node)):
        parts = (part for part in ast.walk(head))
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

"""Ranks the lines of a Python pass by how much more a failing case has to do with them than its passing neighbours."""

from __future__ import annotations

import ast
import linecache
import math
import os
import re
import sys
from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import NamedTuple

from ..core.finding import Suspect
from ..core.messages import clip
from ..coverage.branches import OUTSIDE, ends_of
from ..coverage.probes.lines import installed_folders

#: By file, the branches that one case has taken.
Trace = Mapping[str, Collection[int]]

SHOWN = 5
#: Where all the cases that fire run the same lines, a guard is missing or too weak. So a condition is more suspect
#: than what follows from it, and most of all one that has let every case through.
_PLAIN_STATEMENT, _TWO_WAY_CONDITION = 0.5, 0.8
#: A library's code for matching and rewiring runs for every rewrite, and names none of the case's operators.
_MACHINERY = 0.3
#: A file with more lines is about many things, so only the definition that a statement is in says what that is about.
_LARGE_FILE = 500


class _Statement(NamedTuple):
    """A simple statement, or the head of a compound one."""

    lines: range
    is_condition: bool
    #: The top-level definition that it is in.
    within: range


def ranked(failing: Sequence[Trace], passing: Sequence[Trace], ops: Collection[str]) -> tuple[Suspect, ...]:
    """Return the most suspect of the statements that the first failing case runs. `ops` are that case's operators."""
    scored = []
    for file in failing[0]:
        source = _SourceFile(file)
        steps = [[source.steps(trace.get(file, ())) for trace in traces] for traces in (failing, passing)]
        in_failing, in_passing = (Counter(step for taken in each for step in taken) for each in steps)
        ways_on = Counter(statement for statement, _ in {*in_failing, *in_passing})
        best: dict[_Statement, float] = {}
        for step in steps[0][0]:
            # This is Ochiai's coefficient.
            score = in_failing[step] / math.sqrt(len(failing) * (in_failing[step] + in_passing[step]))
            best[step[0]] = max(best.get(step[0], 0), score)
        for statement, score in best.items():
            if not statement.is_condition:
                score *= _PLAIN_STATEMENT
            elif ways_on[statement] > 1:
                score *= _TWO_WAY_CONDITION
            if not source.is_about(statement, ops):
                score *= _MACHINERY
            scored.append((-score, _short_path(file), -statement.lines.start, source.text(statement)))
    return tuple(Suspect(path, -line, text) for _, path, line, text in sorted(scored)[:SHOWN])


class _SourceFile:
    """Maps the lines of a file to its statements."""

    def __init__(self, path: str) -> None:
        self._lines = linecache.getlines(path)
        self._is_installed = path.startswith(installed_folders())
        self._mentions: dict[range, bool] = {}
        self._statements: dict[int, _Statement] = {}
        try:
            tree = ast.parse("".join(self._lines))
        except SyntaxError:  # The file has changed since it was imported.
            return
        for top in tree.body:
            for statement in _statements(top):
                self._statements.update(dict.fromkeys(statement.lines, statement))

    def steps(self, branches: Collection[int]) -> set[tuple[_Statement, int]]:
        """Return each statement that ran, with each line outside it that came next."""
        pairs = ((self._statements.get(start), end) for start, end in map(ends_of, branches))
        return {
            (statement, self._statements[end].lines.start if end in self._statements else OUTSIDE)
            for statement, end in pairs
            if statement and end not in statement.lines
        }

    def is_about(self, statement: _Statement, ops: Collection[str]) -> bool:
        """Say whether the statement is the user's own, or the code around it names one of the operators."""
        if not self._is_installed:
            return True
        around = statement.within if len(self._lines) > _LARGE_FILE else range(1, len(self._lines) + 1)
        if around not in self._mentions:
            words = set(re.findall(r"\w+", "".join(self._lines[around.start - 1 : around.stop - 1])))
            self._mentions[around] = any(op.rpartition(".")[2] in words for op in ops)
        return self._mentions[around]

    def text(self, statement: _Statement) -> str:
        return clip(self._lines[statement.lines.start - 1].strip(), 200)


def _statements(top: ast.stmt) -> Iterator[_Statement]:
    """Yield the statements inside a top-level one, each before those in its body."""
    within = range(top.lineno, (top.end_lineno or top.lineno) + 1)
    for node in ast.walk(top):
        if not isinstance(node, ast.stmt) or isinstance(node, ast.FunctionDef | ast.ClassDef):
            continue
        heads = [node.test] if isinstance(node, ast.If | ast.While) else [node]
        if isinstance(node, ast.For):
            heads = [node.iter]
        elif isinstance(node, ast.With):
            heads = [item.context_expr for item in node.items]
        elif isinstance(node, ast.Try | ast.Match):
            continue
        last = max(head.end_lineno or node.lineno for head in heads)
        decides = isinstance(node, ast.If) or any(
            isinstance(part, ast.Compare | ast.BoolOp | ast.IfExp)
            for head in heads
            for part in ast.walk(head)
        )
        yield _Statement(range(node.lineno, last + 1), decides, within)


def _short_path(file: str) -> str:
    """Return a file's path from the folder that it was imported from, or else its name."""
    folders = [os.path.join(os.path.abspath(folder), "") for folder in sys.path]
    return file.removeprefix(
        max(filter(file.startswith, folders), key=len, default=os.path.dirname(file) + os.sep)
    )

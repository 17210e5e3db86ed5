"""Ranks the lines of a Python pass by how much more a failing case has to do with them than its passing neighbours."""

from __future__ import annotations

import math
import os
import sys
from collections import Counter
from collections.abc import Collection, Mapping, Sequence

from ...core.finding import Suspect
from ...coverage.branches import ends_of
from ...coverage.source_files import SourceFile, Statement

#: By file, the branches that one case has taken.
Trace = Mapping[str, Collection[int]]

SHOWN = 5
#: Where all the cases that fire run the same lines, a guard is missing or too weak. So a condition is more suspect
#: than what follows from it, and most of all one that has let every case through.
_PLAIN_STATEMENT, _TWO_WAY_CONDITION = 0.5, 0.8
#: A library's code for matching and rewiring runs for every rewrite, and names none of the case's operators.
_MACHINERY = 0.2


def ranked(failing: Sequence[Trace], passing: Sequence[Trace], ops: Collection[str]) -> tuple[Suspect, ...]:
    """Return the most suspect of the statements that the first failing case runs. `ops` are that case's operators."""
    scored, words = [], {op.rpartition(".")[2] for op in ops}
    for file in failing[0]:
        source = SourceFile(file)
        steps = [[_steps(source, trace.get(file, ())) for trace in traces] for traces in (failing, passing)]
        in_failing, in_passing = (Counter(step for taken in each for step in taken) for each in steps)
        ways_on = Counter(statement for statement, _ in {*in_failing, *in_passing})
        best: dict[Statement, float] = {}
        for step in steps[0][0]:
            # This is Ochiai's coefficient.
            score = in_failing[step] / math.sqrt(len(failing) * (in_failing[step] + in_passing[step]))
            best[step[0]] = max(best.get(step[0], 0), score)
        for statement, score in best.items():
            if not statement.is_condition:
                score *= _PLAIN_STATEMENT
            elif ways_on[statement] > 1:
                score *= _TWO_WAY_CONDITION
            if not source.names_any(statement, words):
                score *= _MACHINERY
            scored.append((-score, _short_path(file), -statement.lines.start, source.text(statement)))
    return tuple(Suspect(path, -line, text) for _, path, line, text in sorted(scored)[:SHOWN])


def _steps(source: SourceFile, branches: Collection[int]) -> set[tuple[Statement, Statement | None]]:
    """Return each statement that ran, with each other one that came next, or None where its function returned."""
    pairs = ((source.statement_at(start), source.statement_at(end)) for start, end in map(ends_of, branches))
    return {(statement, after) for statement, after in pairs if statement and after != statement}


def _short_path(file: str) -> str:
    """Return a file's path from the folder that it was imported from, or else its name."""
    folders = [os.path.join(os.path.abspath(folder), "") for folder in sys.path]
    return file.removeprefix(
        max(filter(file.startswith, folders), key=len, default=os.path.dirname(file) + os.sep)
    )

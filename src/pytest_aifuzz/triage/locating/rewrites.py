"""Tells whether two wrong results come from one rewrite of a pass, as those of one missing guard do."""

from __future__ import annotations

import os
from collections.abc import Sequence

from ...core.finding import Finding, RewritePath
from ...core.outcome import Observations
from ...coverage.branches import lines_of
from ...coverage.source_files import SourceFile

#: A path through more code is that of a whole optimiser, in which several rewrites have a part.
_MOST_FUNCTIONS = 150


def path_of(failing: Observations, idle: Sequence[Observations]) -> RewritePath:
    """Return what a pass does for a failing case, and for none of the cases that it leaves alone."""
    functions: dict[str, list[int]] = {}
    for file, branches in sorted(failing.branches.items()):
        source, usual = SourceFile(file), [lines_of(seen.branches.get(file, ())) for seen in idle]
        for statement in filter(
            None, map(source.statement_at, sorted(lines_of(branches).difference(*usual)))
        ):
            functions.setdefault(f"{os.path.basename(file)}:{statement.function}", []).append(
                statement.lines.start
            )
    if len(functions) > _MOST_FUNCTIONS:
        return RewritePath()
    removed = sorted({op for rewrite in failing.rewrites.values() for op in rewrite.removed})
    return RewritePath({name: tuple(sorted(set(lines))) for name, lines in functions.items()}, tuple(removed))


def same_rewrite(one: Finding, other: Finding) -> bool:
    """Say whether one pass of one test has given both wrong results in the same way.

    That is too weak to excuse a failure, since a rewrite can lack two guards. It only lists two findings as one.
    """
    if not (one.rewrite and other.rewrite) or (one.compiler, one.blame) != (other.compiler, other.blame):
        return False
    fewer, more = sorted((one.rewrite.functions, other.rewrite.functions), key=len)
    if not more:  # The pass is native.
        return bool(one.ops) and one.ops == other.ops and one.rewrite.removed == other.rewrite.removed
    if not fewer or not fewer.keys() <= more.keys():
        return False
    return all(_mostly_shared(set(lines), set(more[name])) for name, lines in fewer.items())


def _mostly_shared(these: set[int], those: set[int]) -> bool:
    return 2 * len(these & those) >= min(len(these), len(those))

"""Says what a run has aimed at for `--aifuzz-changed`, and which changed lines it has not reached."""

from __future__ import annotations

import itertools
import textwrap
from collections.abc import Collection, Iterator

from ..core.events import ChangeCoverage
from ..core.units import counted
from .escaping import one_line

#: Without -v, this many names and this many files are listed.
_NAMES, _FILES = 12, 10
_WIDTH = 110


def change_lines(coverage: ChangeCoverage | None, verbose: bool) -> Iterator[str]:
    """Yield the terminal's lines on the change."""
    if coverage is None:
        return
    since = f"the change since {one_line(coverage.revision)}"
    total, missed = sum(map(len, coverage.lines.values())), coverage.unreached
    if not (total or coverage.operators or coverage.passes):
        yield f"nothing to aim at in {since}: it has no line of a Python function, and names no operator or pass"
        return
    for kind, names in (("passes", coverage.passes), ("operators", coverage.operators)):
        if names:
            text = f"aimed at the {kind} of {since}: {_listed(names, verbose)}"
            yield from textwrap.wrap(text, _WIDTH, subsequent_indent="  ")
    if not total:
        return
    reached = total - sum(map(len, missed.values()))
    yield f"reached {reached:,} of {counted(total, 'Python line')} of {since}{'; no case ran' if missed else ''}"
    for path, lines in itertools.islice(missed.items(), None if verbose else _FILES):
        yield from textwrap.wrap(
            f"{one_line(path)}: {_ranges(lines)}",
            _WIDTH,
            initial_indent="  ",
            subsequent_indent="    ",
            break_on_hyphens=False,
            break_long_words=False,
        )
    if not verbose and len(missed) > _FILES:
        yield f"  and lines of {counted(len(missed) - _FILES, 'more file')} (-v lists them)"


def _listed(names: Collection[str], verbose: bool) -> str:
    shown = sorted(names)[: None if verbose else _NAMES]
    return ", ".join(shown) + (f" and {len(names) - len(shown)} more" if len(shown) < len(names) else "")


def _ranges(lines: list[int]) -> str:
    """Return ascending numbers as text such as "3-5, 9"."""
    runs = [
        [line for _, line in run]
        for _, run in itertools.groupby(enumerate(lines), lambda pair: pair[1] - pair[0])
    ]
    return ", ".join(f"{run[0]}-{run[-1]}" if len(run) > 1 else str(run[0]) for run in runs)

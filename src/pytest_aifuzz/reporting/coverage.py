"""What a run reached, and which passes it did not."""

from __future__ import annotations

import textwrap
from collections.abc import Iterator

from ..core.events import Coverage
from ..core.units import counted
from ..coverage.signals import KINDS, kind_of
from .escaping import one_line
from .tally import Tally

#: Without -v, a run with a budget names this many passes that never fired.
_LISTED = 40
#: A run without a budget names them only if there are no more than this.
_LISTED_BRIEFLY = 3
_WIDTH = 100


def never_fired(tally: Tally) -> dict[str, list[str]]:
    """Return, by compiler, the watched passes that changed no case."""
    return {
        compiler: sorted(watched - tally.passes_fired.get(compiler, {}).keys())
        for compiler, watched in sorted(tally.watched.items())
        if watched
    }


def reached(coverage: Coverage) -> dict[str, int]:
    """Return how many places of each kind were reached, for the kinds that have any."""
    counts = dict.fromkeys(KINDS, 0)
    for unit, places in coverage.reached.items():
        if (kind := kind_of(unit)) in counts:
            counts[kind] += len(places)
    return {kind: count for kind, count in counts.items() if count}


def coverage_lines(tally: Tally, timed: bool, verbose: bool) -> Iterator[str]:
    """Yield the terminal's lines on the user's own passes, on passes that never fired, and on code coverage."""
    for name, counts in sorted(tally.own_passes.items()):
        hint = "" if counts["changed"] else ", so it is hardly tested; narrow ops=, or give it patterns"
        yield f"{one_line(name)} changed {counts['changed']:,} of {counted(counts['cases'], 'program')}{hint}"
    for compiler, names in never_fired(tally).items():
        if names:
            head = f"never fired in {compiler}: {len(names)} of {len(tally.watched[compiler])} watched passes"
            yield from _never_fired_lines(head, names, timed, verbose)
    for subject, coverage in sorted(tally.coverage.items()):
        yield from _code_lines(subject, coverage)


def _never_fired_lines(head: str, names: list[str], timed: bool, verbose: bool) -> list[str]:
    """Return `head`, followed by as many of the names as suit the run."""
    if not verbose and not timed and len(names) > _LISTED_BRIEFLY:
        return [f"{head} (-v names them)"]
    if not verbose and len(names) > _LISTED:
        names = [*names[:_LISTED], f"and {len(names) - _LISTED} more"]
    return textwrap.wrap(
        f"{head}: {', '.join(names)}", _WIDTH, subsequent_indent="  ", break_long_words=False
    )


def _code_lines(subject: str, coverage: Coverage) -> Iterator[str]:
    """Yield what was reached in one compiler or test, and which kinds of feedback were not to be had."""
    parts = []
    for kind, count in reached(coverage).items():
        singular, plural = KINDS[kind]
        parts.append(f"{count:,} {plural if count > 1 else singular}")
    line = f"coverage of {subject}: {', '.join(parts) or 'nothing seen'}"
    if coverage.corpora:
        line += f"; {counted(sum(coverage.corpora.values()), 'case')} in the corpus"
    yield line
    if coverage.missing:
        reasons = "; ".join(dict.fromkeys(coverage.missing.values()))
        yield f"  without {' and '.join(coverage.missing)} feedback: {reasons}"

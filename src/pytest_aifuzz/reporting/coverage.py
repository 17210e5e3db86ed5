"""What a run reached, and which passes it did not."""

from __future__ import annotations

import textwrap
from collections.abc import Iterator

from ..core.events import Coverage
from ..core.units import counted
from ..coverage.signals import KINDS, kind_of
from .escaping import one_line
from .tally import Tally

#: Without -v, a run with a budget names this many passes that never fired, and one without a budget these.
_LISTED, _LISTED_BRIEFLY = 40, 3
_WIDTH = 100


def never_fired(tally: Tally) -> dict[str, list[str]]:
    return {
        compiler: sorted(watched - tally.passes_fired.get(compiler, {}).keys())
        for compiler, watched in sorted(tally.watched.items())
        if watched
    }


def reached(coverage: Coverage) -> dict[str, int]:
    counts = {
        kind: sum(len(v) for unit, v in coverage.reached.items() if kind_of(unit) == kind) for kind in KINDS
    }
    return {kind: count for kind, count in counts.items() if count}


def coverage_lines(tally: Tally, timed: bool, verbose: bool) -> Iterator[str]:
    for name, counts in sorted(tally.own_passes.items()):
        hint = "" if counts["changed"] else ", so it is hardly tested; narrow ops=, or give it patterns"
        yield f"{one_line(name)} changed {counts['changed']:,} of {counted(counts['cases'], 'program')}{hint}"
    for compiler, names in never_fired(tally).items():
        head = f"never fired in {compiler}: {len(names)} of {len(tally.watched[compiler])} watched passes"
        shown = names if verbose else names[:_LISTED] if timed or len(names) <= _LISTED_BRIEFLY else []
        rest = [f"and {len(names) - len(shown)} more"] * (len(shown) < len(names))
        if shown:
            text = f"{head}: {', '.join([*shown, *rest])}"
            yield from textwrap.wrap(text, _WIDTH, subsequent_indent="  ", break_long_words=False)
        elif names:
            yield f"{head} (-v names them)"
    for subject, coverage in sorted(tally.coverage.items()):
        parts = [f"{count:,} {KINDS[kind][count > 1]}" for kind, count in reached(coverage).items()]
        size = (
            f"; {counted(sum(coverage.corpora.values()), 'case')} in the corpus" if coverage.corpora else ""
        )
        yield f"coverage of {subject}: {', '.join(parts) or 'nothing seen'}{size}"
        if coverage.missing:
            reasons = "; ".join(dict.fromkeys(coverage.missing.values()))
            yield f"  without {' and '.join(coverage.missing)} feedback: {reasons}"

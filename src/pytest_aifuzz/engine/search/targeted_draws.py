"""Draws fresh cases from a narrower selection than the test's: of one dtype, or for one pass.

A generator draws what is common in real programs, and those soon reach nothing new. Most of what is left in a
compiler is the code for rare types, and passes with few patterns.
"""

from __future__ import annotations

import random
import time
from collections import Counter
from collections.abc import Callable, Collection
from dataclasses import replace

from ...core.case import Case
from ...core.errors import UsageError
from ...core.format import format_of
from ...core.outcome import Observations
from ...core.settings import Selection
from ...stages import Cases, Generator

DTYPE, PASS = "dtype", "pass"
#: Setting a generator up for a selection is slow, and may take this share of the time.
_SET_UP_SHARE = 0.2
#: A dtype starts as if one case had gained this much, and its totals fade by this factor with each of its cases.
_PRIOR_GAIN, _FADE = 3.0, 0.95


class TargetedDraws:
    """Favours the dtypes that have lately gained most, and the passes that have fired least."""

    def __init__(
        self, generator: Generator, selection: Selection, stream: Callable[[Selection], Cases]
    ) -> None:
        self._selection = selection
        self._stream = stream
        self._streams: dict[Selection, Cases] = {}
        self._passes = _choice(selection.passes or generator.passes)
        #: By way, the names that it can draw for. Which passes the compiler reports is not known yet.
        self.names = {DTYPE: _choice(selection.dtypes or generator.dtypes), PASS: []}
        self._yields = dict.fromkeys(self.names[DTYPE], (_PRIOR_GAIN, 1.0))
        self._fired: Counter[str] = Counter()
        self._tried: Counter[str] = Counter()
        #: By dtype, how often each operator has been run, and how rare those of its latest draws were.
        self._run: dict[str, Counter[str]] = {name: Counter() for name in self.names[DTYPE]}
        self._rarities: dict[str, float] = {}
        self._last = ""
        #: Seconds spent on setting generators up.
        self.set_up = 0.0
        #: Seconds that the search has spent on its cases. Another search may have most of the test's time.
        self.searched = 0.0

    def _narrowed(self, approach: str, name: str) -> Selection:
        if approach == PASS:
            return replace(self._selection, passes=(name,))
        return replace(self._selection, dtypes=(name,), hasty=not self._selection.passes)

    def _weight(self, approach: str, name: str) -> float:
        if approach == PASS:
            return 1 / (1 + self._fired[name] + self._tried[name]) ** 3
        gain, cases = self._yields[name]
        return (max(gain, 0.1) / cases) ** 2

    def case(self, approach: str, rng: random.Random) -> Case | None:
        """Draw a case for one dtype or one pass, as `approach` says, or return None if this try gave none."""
        names, start = self.names[approach], time.monotonic()
        if self.set_up > _SET_UP_SHARE * (self.searched + self.set_up):
            names = [name for name in names if self._narrowed(approach, name) in self._streams]
        if not names:
            return None
        self._last = name = rng.choices(names, [self._weight(approach, name) for name in names])[0]
        self._tried[name] += 1
        selection = self._narrowed(approach, name)
        try:
            if selection not in self._streams:
                try:
                    self._streams[selection] = self._stream(selection)
                finally:
                    self.set_up += time.monotonic() - start
            case = self._streams[selection].case(rng.getrandbits(48))
        except UsageError:  # Nothing can be made from it.
            self.names[approach].remove(name)
            return None
        return case if case is None or approach == PASS or self._unusual(name, case) else None

    def _unusual(self, dtype: str, case: Case) -> bool:
        """Running costs more than drawing, so only cases whose operators are rarer than usual in this dtype are run."""
        ops, counts = set(format_of(case).ops(case)), self._run[dtype]
        rarity = sum(1 / (1 + counts[op]) ** 2 for op in ops)
        usual = self._rarities.get(dtype, 0)
        self._rarities[dtype] = (2 * usual + rarity) / 3
        if rarity >= usual:
            counts.update(ops)
        return rarity >= usual

    def learn(self, approach: str, seen: Observations, gain: float) -> None:
        """Learn from any case of the search, whichever way it came."""
        if seen.watched is not None:
            self.names[PASS] = [name for name in self._passes if name in seen.watched]
        for names in seen.fired.values():
            self._fired.update(names)
        if approach == DTYPE:
            total, cases = self._yields[self._last]
            self._yields[self._last] = total * _FADE + gain, cases * _FADE + 1


def _choice(names: Collection[str]) -> list[str]:
    return sorted(names) if len(names) > 1 else []

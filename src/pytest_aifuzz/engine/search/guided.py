"""Chooses the next case of a guided run: a fresh draw, a targeted one, a lone operator, a mutant, or a stored one."""

from __future__ import annotations

import math
import random
import time
from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import dataclass

from ...core.case import Case, aim_of, with_aim
from ...core.events import Coverage
from ...core.outcome import Outcome, Verdict
from ...core.settings import Selection
from ...results.corpus import MAX_ENTRIES, Corpus
from ...stages import Cases, Generator
from .targeted_draws import DTYPE, PASS, TargetedDraws

FRESH, MUTANT, STORED, OPERATOR = "fresh", "mutant", "stored", "operator"
#: Against a line or a function. There are many pairs, and most come by themselves.
_WEIGHTS = {"passes": 10.0, "pairs": 0.05}
_FINDING_GAIN = 10.0
#: Each way to get cases keeps a share of the time, so that a change in its luck is noticed. Fresh draws and
#: those for a pass keep the most, because a pattern in a new context can show a bug and yet reach nothing new.
_LEAST_SHARES = {STORED: 0.1, FRESH: 0.33, MUTANT: 0.07, DTYPE: 0.07, PASS: 0.1, OPERATOR: 0.02}
#: Yields fall as a run goes on, so they are averaged over about the latest quarter of its cases, and 40 at least.
_MEMORY, _LEAST_MEMORY = 0.25, 40
#: A failure is charged up to this many times a usual case. Beyond that it is being shrunk, which happens only once.
_MOST_CHARGE = 20
_TRIES = 8
_PARENTS_AT_ONCE = 4
_SYNC_SECONDS = 5.0


@dataclass
class _Arm:
    """The recent yield of one way to get cases. The totals fade, and start as if one case had gained something."""

    gain: float = 1.0
    seconds: float = 0.0
    cases: float = 0.0

    def fade(self, factor: float) -> None:
        self.gain, self.seconds, self.cases = self.gain * factor, self.seconds * factor, self.cases * factor


@dataclass
class _Parent:
    """A case that has reached something new, from which mutants are made."""

    case: Case
    name: str
    worth: float
    #: Spent on it and its mutants.
    seconds: float

    @property
    def promise(self) -> float:
        """How likely it is to be chosen: more for its worth, and much less for the time that it has had."""
        return self.worth / self.seconds**2


class GuidedSearch:
    """Shares the time between several ways to get cases, by how much new coverage each has lately brought."""

    def __init__(
        self,
        generator: Generator,
        selection: Selection,
        stream: Callable[[Selection], Cases],
        corpus: Corpus,
        seed: str,
    ) -> None:
        """`stream` gives the fresh draws for a selection."""
        self.corpus = corpus
        self._counts: Counter[str] = Counter()
        self._generator = generator
        self._selection = selection
        self._fresh = stream(selection)
        self._targeted = TargetedDraws(generator, selection, stream)
        self._rng = random.Random(seed)
        self._arms = {name: _Arm() for name in _LEAST_SHARES}
        self._parents: list[_Parent] = []
        self._next_parents: list[_Parent] = []
        self._unread: list[str] = []
        self._synced = -math.inf
        self._total = 0
        # About the case that was given last.
        self._arm = FRESH
        self._parent: _Parent | None = None
        self._start = 0.0
        #: Another search may be giving some of the loop's cases.
        self._awaits_outcome = False

    def case(self, index: int) -> Case | None:
        """Return the next case. The index counts only if that is a fresh draw."""
        if self._awaits_outcome:  # The last case was skipped, and drawing it has brought nothing.
            self._charge(0, self._elapsed())
        self._awaits_outcome = True
        if time.monotonic() > self._synced + _SYNC_SECONDS:
            self._unread += self.corpus.unread()
            self._synced = time.monotonic()
        for _ in range(_TRIES):
            self._arm, self._parent, self._start = self._choose(), None, time.monotonic()
            if self._arm == FRESH:
                break
            if case := self._draw():
                return case
            self._charge(0, self._elapsed())
        else:
            self._arm, self._parent, self._start = FRESH, None, time.monotonic()
        return self._fresh.case(index)

    def _choose(self) -> str:
        """Pick a way to get the next case.

        Each has a least share of the time, and the rest goes by the square of its yield per second.
        """
        ready = {STORED: self._unread, FRESH: True, MUTANT: self._parents, **self._targeted.names}
        ready[OPERATOR] = self._generator.has_lone_operators and not self._selection.passes
        arms = {name: arm for name, arm in self._arms.items() if ready[name]}
        if untried := [name for name, arm in arms.items() if not arm.seconds]:
            return untried[0]
        merits = [(max(arm.gain, 0.1) / arm.seconds) ** 2 for arm in arms.values()]
        free = (1 - sum(_LEAST_SHARES[name] for name in arms)) / sum(merits)
        shares = [_LEAST_SHARES[name] + free * merit for name, merit in zip(arms, merits, strict=True)]
        odds = [share * arm.cases / arm.seconds for share, arm in zip(shares, arms.values(), strict=True)]
        return self._rng.choices(list(arms), odds)[0]

    def _draw(self) -> Case | None:
        """Try once to get a case in the chosen way."""
        if self._arm in (MUTANT, STORED):
            return self._mutant() if self._arm == MUTANT else self._stored()
        if self._arm == OPERATOR:
            return self._generator.lone_operator(self._rng, self._selection)
        before = self._targeted.set_up
        case = self._targeted.case(self._arm, self._rng)
        self._start += self._targeted.set_up - before
        return case

    def _elapsed(self) -> float:
        return max(time.monotonic() - self._start, 1e-6)

    def _stored(self) -> Case | None:
        if not (entry := self.corpus.read(name := self._unread.pop())):
            return None
        self._parent = _Parent(entry[0], name, entry[1], 0)
        return entry[0]

    def _mutant(self) -> Case | None:
        """Mutate a parent, and keep the record of the mined patterns that are in it."""
        if not self._next_parents:
            self._next_parents = self._rng.choices(
                self._parents, [p.promise for p in self._parents], k=_PARENTS_AT_ONCE
            )
        self._parent = parent = self._next_parents.pop()
        if not (case := self._generator.mutate(parent.case, self._rng, self._selection)):
            return None
        mined_patterns = {
            recorded.id: recorded
            for recorded in (*aim_of(parent.case).mined_patterns, *aim_of(case).mined_patterns)
        }
        return with_aim(case, aim_of(case)._replace(mined_patterns=tuple(mined_patterns.values())))

    def _charge(self, gain: float, seconds: float) -> None:
        """Add a case's gain and time to the way that gave it."""
        for arm in self._arms.values():
            arm.fade(1 - 1 / max(_LEAST_MEMORY, _MEMORY * self._total))
        self._targeted.searched += seconds
        arm = self._arms[self._arm]
        arm.gain, arm.seconds, arm.cases = arm.gain + gain, arm.seconds + seconds, arm.cases + 1
        if self._parent:
            self._parent.seconds += seconds

    def learn(self, case: Case, outcome: Outcome, new: Mapping[str, int], found: bool) -> None:
        """Learn from the case that was given last, and keep it if it reached something new.

        `found` says that it showed a new bug.
        """
        if not self._awaits_outcome:
            return
        self._awaits_outcome = False
        arm, parent = self._arms[self._arm], self._parent
        seconds = self._elapsed()
        # The first case of a process pays for its start.
        if arm.seconds:
            seconds = min(seconds, _MOST_CHARGE * arm.seconds / arm.cases)
        gain = math.sqrt(sum(_WEIGHTS.get(kind, 1) * count for kind, count in new.items()))
        self._total += 1
        self._counts[self._arm] += 1
        self._charge(gain + found * _FINDING_GAIN, seconds)
        self._targeted.learn(self._arm, outcome.observations, gain + found * _FINDING_GAIN)
        if not gain or outcome.verdict is not Verdict.PASS:
            return
        # What takes n cases to reach is reached by about one in n, so a late discovery is a rare one.
        worth = gain * math.sqrt(self._total)
        if parent:
            self.corpus.touch(parent.name)
        if parent and self._arm == STORED:
            self._keep(parent)
        elif name := self.corpus.add(case, worth):
            self._keep(_Parent(case, name, worth, seconds))
            if parent:
                parent.worth += worth

    def take_unreported(self) -> Coverage:
        """Return the size of the corpus, and the numbers of cases since the last call."""
        counts, self._counts = self._counts, Counter()
        return Coverage(corpora={self.corpus.folder.name: self.corpus.size}, cases=counts)

    def _keep(self, parent: _Parent) -> None:
        self._parents.append(parent)
        if len(self._parents) > MAX_ENTRIES:
            self._parents.pop(min(range(MAX_ENTRIES), key=lambda index: self._parents[index].promise))

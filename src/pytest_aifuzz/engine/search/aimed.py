"""Aims cases at the code under test: at what its code names, at what it changes, and at its rare branches.

It reads no clock, and drawing a case changes nothing. So the same reactions always lead to the same cases.
"""

from __future__ import annotations

import math
import random
from collections.abc import Callable, Hashable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cache

from ...core.case import Case
from ...core.errors import UsageError
from ...core.format import format_of
from ...core.outcome import RIGHT, Observations, Outcome, Verdict
from ...core.settings import Focus, Lead, Selection
from ...coverage.branches import ends_of
from ...coverage.source_files import SourceFile
from ...stages import Cases, Generator
from ...stages.draw import Stream
from .reactions import LEAST_URGENCY, MOST_URGENCY, Example, Reactions

PLAIN, FOCUSED = "plain", "focused"
#: A near miss starts from a case with a rare change, a rare branch, or a rare trait among those that are changed.
NEAR_CHANGE, NEAR_BRANCH, NEAR_TRAIT = "near a change", "near a branch", "near a trait"
_SHARES = {FOCUSED: 0.33, NEAR_CHANGE: 0.15, NEAR_BRANCH: 0.24, NEAR_TRAIT: 0.28}
#: A pass can break what its code never names, so there are this many plain cases for each aimed one.
_PLAIN_SHARE = 0.07
#: A test of a whole compiler is about more than its leads.
_PLAIN_SHARE_OF_A_COMPILER = 0.4
#: At first little is known, and a plain case holds many more operators than an aimed one. So there are this many
#: more plain cases for each aimed one, divided by the number of cases so far.
_EARLY_PLAIN_SHARE = 8
_TRIES = 6
#: A case with more nodes is often cut down, to keep only the part that the pass reacts to.
_SMALL = 4
#: A pass that removes more kinds of operators at once has had several things to do.
_MOST_LEARNT_OPS = 5
#: A lead that may spell out a pattern gets this many times the cases of a mere set of operators.
_PATTERN_PRIOR = 3.0
_MOST_LEADS = 2_000
#: Against another branch, what one at a changed line is worth, and one in code that names no operator.
_CHANGED_LINE, _MACHINERY = 30.0, 0.02


@dataclass
class _Yield:
    """How often a lead has been followed, and what that has brought."""

    prior: float
    numbers: tuple[float, ...] = ()
    cases: int = 0
    gain: float = 0.0

    @property
    def promise(self) -> float:
        """Untried leads come first. One that never makes anything happen still gets a case now and then."""
        return self.prior * (math.pow((1 + self.gain) / (1 + self.cases), 1.5) + 0.01)


class AimedSearch:
    """Shares the cases between plain draws, small programs that follow a lead, and near misses."""

    def __init__(
        self,
        generator: Generator,
        selection: Selection,
        plain: Cases,
        stream: Callable[[Selection], Cases],
        seed: str,
        is_changed: Callable[[str, int], bool] = lambda file, branch: False,
    ) -> None:
        """`stream` gives draws for a narrower selection. `is_changed` says whether a branch meets a changed line."""
        #: Whether any case has been given to a pass.
        self.has_pass = False
        #: How many traced cases in a row have taken no new branch.
        self.cases_since_new_branch = 0
        #: How the latest case came about, and what it was aimed at.
        self.way = PLAIN
        self._lead: Lead | None = None
        self._chosen_for: list[Hashable] = []
        self._cases_learnt_from = 0
        self._generator = generator
        self._selection = selection
        self._plain = plain
        self._stream = stream
        self._streams: dict[Selection, Cases | None] = {}
        self._seed = seed
        self._vocabulary = frozenset(generator.vocabulary)
        self._leads: dict[Lead, _Yield] = {}
        self._changes = Reactions()
        self._words = frozenset(name.rpartition(".")[2] for name in self._vocabulary)
        self._source_file = cache(SourceFile)
        self._branches = Reactions(cache(lambda reaction: self._importance(*reaction)))
        #: One object for each branch, since hundreds of examples hold thousands of them each.
        self._shared_branch = cache(lambda file, branch: (file, branch))
        self._varieties = Reactions(steepness=1.0)
        self._examples = {
            NEAR_CHANGE: self._changes,
            NEAR_BRANCH: self._branches,
            NEAR_TRAIT: self._varieties,
        }
        self._is_changed = is_changed

    def follow(self, leads: Sequence[Lead]) -> None:
        """Add leads, as far as the selection allows their operators. Those of the same operators become one."""
        allowed = self._vocabulary
        if self._selection.ops and allowed.issuperset(self._selection.ops):
            allowed = frozenset(self._selection.ops)
        for lead in leads:
            groups = tuple(
                filter(None, (tuple(op for op in group if op in allowed) for group in lead.groups))
            )
            passes = tuple(name for name in lead.passes if name in (self._selection.passes or lead.passes))
            kept = Lead(groups, (), passes, lead.is_pattern and len(groups) > 1)
            if (groups or passes) and len(self._leads) < _MOST_LEADS:
                record = self._leads.setdefault(
                    kept, _Yield(prior=_PATTERN_PRIOR if kept.is_pattern else 1.0)
                )
                record.numbers = tuple(sorted({*record.numbers, *lead.numbers}))

    def case(self, index: int) -> Case | None:
        """Return the case with this index, given all that has been learnt so far."""
        rng = random.Random(f"{self._seed}/{index}")
        shares, self._chosen_for = self._shares(), []
        if case := self._next_in_order(index):
            self.way, self._lead = FOCUSED, None
            return case
        (self.way,) = rng.choices(list(shares), list(shares.values()))
        for _ in range(_TRIES if self.way != PLAIN else 0):
            if case := self._focused(rng) if self.way == FOCUSED else self._near_miss(rng):
                return case
        self.way, self._lead = PLAIN, None
        return self._plain.case(index)

    def _shares(self) -> dict[str, float]:
        """Return the odds of each way to a case. Each gets more while it has something rare or untried."""
        promise = sum(each.promise for each in self._leads.values())
        urgency = {
            FOCUSED: min(max(math.sqrt(promise), LEAST_URGENCY), MOST_URGENCY) if self._leads else 0.0,
            NEAR_CHANGE: self._changes.urgency,
            NEAR_BRANCH: self._branches.urgency,
            # Some trait is always rare.
            NEAR_TRAIT: min(self._varieties.urgency, max(self._changes.urgency, 2 * LEAST_URGENCY)),
        }
        shares = {way: _SHARES[way] * each for way, each in urgency.items() if each}
        if self._selection.compiler or not self.has_pass:
            plain = _PLAIN_SHARE_OF_A_COMPILER
        else:  # Until the pass has fired, it may be that only the generator's own patterns can make it.
            plain = _PLAIN_SHARE if self._changes.urgency else 2 * _PLAIN_SHARE
        plain += _EARLY_PLAIN_SHARE / (1 + self._cases_learnt_from) if self.has_pass else 0.0
        return {PLAIN: plain * sum(shares.values()) or 1.0, **shares}

    def _importance(self, file: str, branch: int) -> float:
        """Return what a branch is worth. Most of a library's are in machinery that knows no operator."""
        if self._is_changed(file, branch):
            return _CHANGED_LINE
        source = self._source_file(file)
        statement = source.statement_at(max(ends_of(branch)))
        return 1.0 if statement and source.names_any(statement, self._words) else _MACHINERY

    def _choose_lead(self, rng: random.Random) -> Lead:
        return rng.choices(list(self._leads), [each.promise for each in self._leads.values()])[0]

    def _focus(self, lead: Lead, rng: random.Random) -> Focus:
        """Take a lead for a pattern, or pick a few of its operators, now and then with those of another."""
        groups, numbers = list(lead.groups), self._leads[lead].numbers if lead in self._leads else ()
        if lead.is_pattern and rng.random() < 0.7:
            # Code may spell a pattern from its inputs on, or from its result.
            return Focus(
                tuple(rng.choice(group) for group in groups[:: rng.choice((1, -1))]), numbers, ordered=True
            )
        if rng.random() < 0.2 and self._leads:
            other = self._choose_lead(rng)
            groups, numbers = [*groups, *other.groups], numbers + self._leads[other].numbers
        if groups and rng.random() < 0.7:
            groups = rng.sample(groups, min(len(groups), rng.choice((1, 2, 2, 2, 3))))
        ops = [op for group in groups[:8] for op in rng.choices(group, k=rng.choice((1, 1, 2)))]
        return Focus(tuple(dict.fromkeys(ops)), numbers)

    def _focused(self, rng: random.Random) -> Case | None:
        """Try once to make a case that follows a lead."""
        self._lead = lead = self._choose_lead(rng)
        selection = self._selection
        if lead.passes and (not lead.groups or rng.random() < 0.6):
            return self._drawn(replace(selection, passes=(rng.choice(lead.passes),)), rng)
        if selection.passes:  # The user wants one of their patterns in every case.
            return None
        focus = self._focus(lead, rng)
        if self._generator.can_focus:
            return self._generator.focused(focus, rng, selection)
        op = rng.choice(focus.ops)
        return self._drawn(replace(selection, focus=op), rng) if selection.focus in (None, op) else None

    def _drawn(self, selection: Selection, rng: random.Random) -> Case | None:
        """Draw from a narrower selection, if anything can be made from that."""
        stream = self._narrowed(selection)
        return stream.case(rng.getrandbits(16)) if stream else None

    def _next_in_order(self, index: int) -> Case | None:
        """Give two cases in three to the operators of the leads, if the generator has an order to go through."""
        if self._generator.can_focus or self._selection.focus or index % 3 == 2:
            return None
        ops = sorted({op for lead in self._leads for group in lead.groups for op in group})
        stream = self._narrowed(replace(self._selection, ops=tuple(ops))) if ops else None
        return None if stream is None or isinstance(stream, Stream) else stream.case(index - index // 3)

    def _narrowed(self, selection: Selection) -> Cases | None:
        if selection not in self._streams:
            self._streams[selection] = None
            with suppress(UsageError):
                self._streams[selection] = self._stream(selection)
        return self._streams[selection]

    def _near_miss(self, rng: random.Random) -> Case | None:
        """Try once to make a case that is a step from an example, or a part of one."""
        example, self._chosen_for = self._examples[self.way].choose(rng)
        self._lead = example.lead
        if example.size > _SMALL and rng.random() < 1 - _SMALL / example.size:
            return self._part_of(example, rng)
        lead = example.lead or (self._choose_lead(rng) if self._leads else Lead())
        return self._generator.near_miss(example.case, self._focus(lead, rng), rng, self._selection)

    def _part_of(self, example: Example, rng: random.Random) -> Case | None:
        """Keep the operators of the example's lead, or a stretch of its nodes, or any half of them."""
        format = format_of(example.case)
        ops, cut = format.ops(example.case), format.cut(example.case)
        named = {op for group in (example.lead or Lead()).groups for op in group}
        kept = {index for index, op in enumerate(ops) if op in named}
        if not 0 < len(kept) < len(ops) or rng.random() < 0.5:
            length = rng.randint(cut.parts // 3 + 1, max(cut.parts - 1, cut.parts // 3 + 1))
            start = rng.randint(0, max(cut.parts - length, 0))
            stretch = range(start, start + length)
            kept = {*(stretch if rng.random() < 0.6 else rng.sample(range(cut.parts + 1), length))}
        if self._selection.focus:
            kept |= {index for index, op in enumerate(ops) if op == self._selection.focus}
        return cut.build(kept) if len(kept) < cut.parts else None

    def learn(self, case: Case, outcome: Outcome) -> None:
        """Learn from the case that was given last, and from its outcome before triage."""
        seen = outcome.observations
        self._cases_learnt_from += 1
        self.has_pass = self.has_pass or bool(seen.own_passes or seen.rewrites)
        if self.way in self._examples:
            self._examples[self.way].charge(self._chosen_for)
        changes = _changes_of(seen)
        branches = frozenset(
            self._shared_branch(file, branch) for file, taken in seen.branches.items() for branch in taken
        )
        gain = 0.0
        if outcome.verdict in RIGHT or outcome.verdict is Verdict.IMPORTED:
            size, lead = len(format_of(case).ops(case)), self._learn_lead(seen) or self._lead
            reaches_change = any(self._is_changed(*reaction) for reaction in branches)
            new = self._changes.add(Example(case, size, changes, lead))
            if branches:
                new_branches = self._branches.add(Example(case, size, branches, lead))
                self.cases_since_new_branch = 0 if new_branches else self.cases_since_new_branch + 1
                new += new_branches
            if (changes or reaches_change) and size <= 2 * _SMALL:
                self._varieties.add(Example(case, size, self._traits(case, seen, lead), lead))
            rarest = min(map(self._changes.count, changes), default=math.inf)
            telling = (each for each in branches if self._branches.importance(each) >= 1)
            rarest_branch = min(map(self._branches.count, telling), default=math.inf)
            gain = (
                min(new, 2) / 2 + 1 / math.sqrt(rarest) + 1 / math.sqrt(rarest_branch) + 0.5 * reaches_change
            )
        elif outcome.failure:
            self._changes.add_failure(changes)
            self._branches.add_failure(branches)
        if self.way == FOCUSED and self._lead in self._leads:
            self._leads[self._lead].cases += 1
            self._leads[self._lead].gain += gain

    def _traits(self, case: Case, seen: Observations, lead: Lead | None) -> frozenset[Hashable]:
        """Return the traits of the nodes that the passes seem to be about, each with the passes that have fired."""
        ops = {op for rewrite in seen.rewrites.values() for op in rewrite.removed}
        ops.update(op for group in (lead or Lead()).groups for op in group)
        traits = self._generator.traits(case, ops or self._vocabulary)
        # Many passes of an optimiser fire on any program, and the one that fires least is what makes this one special.
        rarest = min(sorted(seen.rewrites), key=lambda name: self._changes.count((name,)), default="")
        return frozenset((rarest, *trait) for trait in traits)

    def _learn_lead(self, seen: Observations) -> Lead | None:
        """Take the operators that the passes have removed for a lead, which works for native passes too."""
        removed = sorted({op for rewrite in seen.rewrites.values() for op in rewrite.removed})
        if not 0 < len(removed) <= _MOST_LEARNT_OPS:
            return None
        lead = Lead(tuple((op,) for op in removed))
        self.follow([lead])
        return None if self.way != PLAIN and self._lead else lead


def _changes_of(seen: Observations) -> frozenset[Hashable]:
    """Return that each pass has fired, and each operator that it has removed or added."""
    changes: set[Hashable] = set()
    for name, rewrite in seen.rewrites.items():
        changes.add((name,))
        changes.update((name, "removed", op) for op in rewrite.removed)
        changes.update((name, "added", op) for op in rewrite.added)
    return frozenset(changes)

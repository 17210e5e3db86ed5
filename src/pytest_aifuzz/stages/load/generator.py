"""The generator of stage load, whose cases are recorded instances, as they are and varied."""

from __future__ import annotations

import random
from collections.abc import Collection, Iterator, Sequence
from functools import cached_property
from importlib import import_module
from pathlib import Path

from hypothesis import reject
from hypothesis import strategies as st

from ...core.case import Case, Lineage, with_lineage
from ...core.errors import HarnessError, UsageError
from ...core.files.cache import Entry
from ...core.settings import Focus, Selection
from ...programs import large
from .. import Cases, Covered, Generator, extents, ranges
from . import cache
from .corpus import InstanceCorpus
from .early import InstancesSoFar
from .instance import Instance
from .order import Order
from .variation import Context, InstanceVariations

#: The share of cases that are varied, while there are recorded instances left to run.
_VARIED_SHARE = 0.4
_ATTEMPTS = 4
_MAX_CHANGES = 3
#: How many instances are tried for a large case, and how many before a range counts as one that cannot be met.
_LARGE_ATTEMPTS, _RANGE_ATTEMPTS = 8, 200
#: The change that gives long axes. It comes after the others, which are then cheap, but before `_SYMBOLIC`.
_LONG = "long axes"
_SYMBOLIC = "symbolic extents"

#: The name of a variation, and the seed for its choices.
Change = tuple[str, int]


class _Pool:
    """The instances that a selection allows."""

    def __init__(self, corpus: InstanceCorpus, variations: InstanceVariations, selection: Selection) -> None:
        self.variations = variations
        self.vary = selection.vary
        self.selection = selection
        self._corpus = corpus
        self._dtypes = selection.dtypes
        self.ops = [selection.focus] if selection.focus else list(selection.ops or corpus.counts)
        #: The operators with instances that can run as they are.
        self.counts = {op: corpus.counts[op] for op in self.ops}
        if selection.dtypes:
            likely = (op for op in self.ops if not corpus.dtypes[op].isdisjoint(selection.dtypes))
            self.counts = {op: count for op in likely if (count := len(self.fitting(op)))}
        if not self.vary:
            self.ops = list(self.counts)
        if not self.ops:
            raise UsageError(f"no recorded instance has the dtypes {', '.join(selection.dtypes)}")

    def _fits(self, dtypes: Collection[str]) -> bool:
        return not self._dtypes or (bool(dtypes) and set(dtypes) <= set(self._dtypes))

    def fitting(self, op: str) -> list[Instance]:
        """Return the operator's instances that have selected dtypes."""
        return [i for i in self._corpus.instances(op) if self._fits(i.dtypes)]

    def bases(self, op: str) -> list[Instance]:
        """Return the instances to vary. If none has a selected dtype, any will do, and is given one."""
        return self.fitting(op) or self._corpus.instances(op)

    def make(self, instance: Instance, changes: Sequence[Change] = ()) -> Case | None:
        """Return the instance as a case, with those of the changes that keep it valid. None if it cannot be used."""
        if (case := self.variations.template(instance)) is None:
            return None
        fits = self._fits(instance.dtypes)
        if not fits:
            changes = [("dtype", instance.id), *changes]
        made: list[str] = []
        if any(name == _LONG for name, _ in changes):
            changes = sorted(changes, key=lambda change: (change[0] == _SYMBOLIC, change[0] == _LONG))
        for name, seed in changes:
            context = Context(random.Random(seed), self._corpus.instances(instance.op), self._dtypes)
            varied = self._enlarged(case, context.rng) if name == _LONG else self._varied(case, name, context)
            if varied:
                case = varied
                if name not in made:
                    made.append(name)
        if not (made or fits) or not extents.within(case, self.selection):
            return None
        origin = f"{instance.test}, varied in {' and '.join(made)}" if made else instance.test
        return with_lineage(case, origin, Lineage(instance.op, instance.id, bool(made)))

    def near_miss(self, case: Case, rng: random.Random) -> Case | None:
        """Return the case of an instance after one more variation, or None if the one drawn does not fit."""
        if not (self.vary and (lineage := case._lineage)):
            return None
        (name,) = rng.choices(list(self.variations.WEIGHTS), list(self.variations.WEIGHTS.values()))
        varied = self._varied(
            case, name, Context(rng, self._corpus.instances(lineage.operator), self._dtypes)
        )
        if not (varied and extents.within(varied, self.selection)):
            return None
        test, _, made = case.origin.partition(", varied in ")
        names = dict.fromkeys(filter(None, [*made.split(" and "), name]))
        origin = f"{test}, varied in {' and '.join(names)}"
        return with_lineage(varied, origin, Lineage(lineage.operator, lineage.instance, True))

    def variant(self, rng: random.Random, is_large: bool) -> Case | None:
        """Return a variant of a random instance. If a few tries change nothing, return an instance as it is."""
        weights, case = self.variations.WEIGHTS, None
        is_large = is_large or bool(self.selection.elements)
        for _ in range(_LARGE_ATTEMPTS if is_large else _ATTEMPTS):
            if bases := self.bases(rng.choice(self.ops)):
                count = rng.randint(0, _MAX_CHANGES - 1) if is_large else rng.randint(1, _MAX_CHANGES)
                names = rng.choices(list(weights), list(weights.values()), k=count)
                if is_large:
                    names.append(_LONG)
                changes = [(name, rng.getrandbits(32)) for name in names] if self.vary else []
                case = self.make(rng.choice(bases), changes) or case
            if case and case._lineage and case._lineage.varied and (not is_large or extents.is_long(case)):
                break
        return case

    def _enlarged(self, case: Case, rng: random.Random) -> Case | None:
        """Lengthen one group of axes, or two, so that the largest tensor has about as many elements as are drawn."""
        elements, found = extents.aim(rng, self.selection), None
        if not self.selection.elements and "float16" in self.variations.dtypes(case):
            elements = min(elements, extents.HALF_TERMS)
        size = max(extents.largest_input(case), 1)
        first = round((size * elements) ** 0.5) if rng.random() < 0.5 else elements
        for limit in (first, elements):
            tries = (self.variations.enlarged(found or case, limit, rng) for _ in range(_ATTEMPTS))
            found = next(filter(None, tries), found)
            if found and extents.largest_input(found) * 2 > elements:
                break
        return found

    def _varied(self, case: Case, name: str, context: Context) -> Case | None:
        """Try one variation a few times, until it gives a valid case of selected dtypes."""
        for _ in range(_ATTEMPTS):
            varied = self.variations.vary(case, name, context)
            if varied and self._fits(self.variations.dtypes(varied)):
                return varied
        return None


class _OrderedCases:
    """Recorded instances in their order, with varied ones between and after them."""

    def __init__(self, pool: _Pool, order: Order, seed: int) -> None:
        self._pool = pool
        self._order = order
        self._seed = seed
        self._rng = random.Random(f"{seed}/kinds")
        #: For each index, its place in the order, or None for a varied case.
        self._places: list[int | None] = []
        self._recorded = 0
        #: For each index, how many recorded instances have come before it.
        self._recorded_before: list[int] = []

    def case(self, index: int) -> Case | None:
        place = self._place(index)
        if place is not None and (instance := self._order.at(place)):
            recorded = self._pool.make(instance)
            if recorded or not self._pool.selection.elements:
                return recorded
        rng = random.Random(f"{self._seed}/{index}")
        # Only variants can be large, so among few of them more must be.
        share = (
            large.SHARE / _VARIED_SHARE if self._order.reaches(self._recorded_before[index]) else large.SHARE
        )
        return self._pool.variant(rng, is_large=rng.random() < share)

    def _place(self, index: int) -> int | None:
        """Return the place in the order of the case with this index, or None if it is to be a varied one."""
        while len(self._places) <= index:
            self._recorded_before.append(self._recorded)
            if self._rng.random() >= _VARIED_SHARE and self._order.reaches(self._recorded):
                self._places.append(self._recorded)
                self._recorded += 1
            else:
                self._places.append(None)
        return self._places[index]


class OperatorGenerator(Generator):
    """Makes single-operator cases from the instances in one library's tests."""

    ranges = ("elements",)

    def __init__(self, library: str, directory: Path | None) -> None:
        self._library = library
        self._directory = directory
        self._variations: InstanceVariations = import_module(
            f".variation.{'onnx' if library == 'onnx' else 'calls'}", __package__
        )
        self._pools: dict[Selection, _Pool] = {}
        self.dtypes = self._variations.DTYPES
        self.examples = Generator.examples if library == "onnx" else 10

    @cached_property
    def corpus(self) -> InstanceCorpus:
        return InstanceCorpus.load(self._library, self._directory)

    @property
    def ops(self) -> Collection[str]:
        return self.corpus.counts

    def cache_entries(self) -> list[Entry]:
        return cache.entries(self._library)

    def early_cases(self, selection: Selection, seed: int) -> Cases | None:
        if selection.ops or selection.focus or selection.dtypes or selection.elements:
            return None
        return InstancesSoFar(self._library, self._variations, seed)

    def prepare(self) -> None:
        if not self.corpus.counts:
            raise HarnessError(f"no instance of {self._library} could be recorded; the warnings say why")

    def pool(self, selection: Selection) -> _Pool:
        """Return the instances that a selection allows. Raise `UsageError` if there are none."""
        self.prepare()
        pool = _Pool(self.corpus, self._variations, selection)
        if selection.elements and not any(self._candidates(pool)):
            raise UsageError(
                f"elements of {ranges.spelt(selection.elements)} cannot be met: "
                f"no {'variant of an ' if selection.vary else 'recorded '}instance of these operators has so many"
            )
        return pool

    def _candidates(self, pool: _Pool) -> Iterator[Case | None]:
        """Yield tries at a case of the pool, enough to tell that it has none."""
        if pool.vary:
            return (
                pool.variant(random.Random(seed), True) for seed in range(_RANGE_ATTEMPTS // _LARGE_ATTEMPTS)
            )
        return (pool.make(instance) for op in pool.ops for instance in pool.fitting(op))

    def allows(self, case: Case, selection: Selection) -> bool:
        return extents.within(case, selection)

    def ordered(self, selection: Selection, seed: int, compiler: str, covered: Covered) -> Cases:
        pool = self.pool(selection)
        return _OrderedCases(
            pool, Order(pool.counts, pool.fitting, seed, self.corpus.tested_by(compiler), covered), seed
        )

    def near_miss(self, case: Case, focus: Focus, rng: random.Random, selection: Selection) -> Case | None:
        if selection not in self._pools:
            self._pools[selection] = self.pool(selection)
        return self._pools[selection].near_miss(case, rng)

    def strategy(self, selection: Selection) -> st.SearchStrategy[Case]:
        pool = self.pool(selection)
        change = st.tuples(st.sampled_from(list(pool.variations.WEIGHTS)), st.integers(0, 2**16))

        # The operator comes first, because a few operators have most of the instances.
        @st.composite
        def operators(draw: st.DrawFn) -> Case:
            if not (bases := pool.bases(draw(st.sampled_from(pool.ops)))):
                reject()
            instance = bases[draw(st.sampled_from(range(len(bases))))]
            changes = draw(st.lists(change, max_size=_MAX_CHANGES)) if pool.vary else []
            # The seed 0, to which Hypothesis shrinks, gives a small case.
            rng = random.Random(draw(st.integers(0, 2**32)) if pool.vary else 0)
            if pool.vary and (selection.elements or rng.random() < large.SHARE):
                changes.append((_LONG, rng.getrandbits(32)))
            case = pool.make(instance, changes)
            if case is None and selection.elements:
                rng.seed(f"{instance.id}/{changes}")
                case = next(filter(None, (pool.variant(rng, True) for _ in range(_LARGE_ATTEMPTS))), None)
            if case is None:
                reject()
            return case

        return operators()


def generator(format: str, directory: Path | None) -> Generator:
    """Return the generator that the entries of the formats onnx, torch and keras name for stage load."""
    return OperatorGenerator(format, directory)

"""Relax programs that aim at a pass: patterns, written or mined, spliced into a seed."""

from __future__ import annotations

import random
from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

from msgspec.structs import replace

from ....core.case import Aim, Case, RecordedPattern, aim_of, definition, with_aim
from ....core.errors import Unevaluable
from ....core.format.contract import Promise
from ....core.settings import Selection
from ....programs.relax import contracts, reducers
from ....programs.relax import nodes as n
from ....programs.relax.cases import case_of, draw_inputs, is_defined
from ....programs.relax.editing import tensors
from ....programs.relax.lifting import program_of
from .custom import NamedProgram
from .library import MinedPattern, RelaxPatternLibrary
from .mutation import mutated
from .patterns import PATTERNS, RelaxPattern, instantiate
from .splice import splice
from .typed.policy import CONSTRUCTS, Policy
from .typed.programs import generate, operator_weights

_ATTEMPTS = 60
_NEAR_MISS = 0.45
#: The share of seeds that are the user's own, if there are any.
_CUSTOM = 0.4
_MAX_BINDINGS = 40
_MAX_STEPS = 6
_SEEDS = [Policy(size=(2, 6))] * 3 + [Policy(shapes="symbolic", size=(2, 6))]
_ONLY_OPERATORS = dict.fromkeys(CONSTRUCTS, 0.0) | {"operator": 30.0, "reuse": 12.0, "parameter": 1.0}
#: A foreign part may be far down a pipeline, where passes need not know the other constructs.
_AROUND_FOREIGN = Policy(size=(1, 4), constructs=_ONLY_OPERATORS)


class _Piece(NamedTuple):
    program: n.Program
    name: str
    near_miss: bool = False
    donors: tuple[RecordedPattern, ...] = ()


def _companions() -> list[str]:
    """The passes that take no argument and any program, and so can stand anywhere in a sequence."""
    targets = {target for pattern in PATTERNS for target in pattern.targets} - {"ConvertLayout"}
    terms = {name: contracts.contract(name) for name in sorted(targets)}
    exact = (Promise.KEEPS_VALUES, Promise.NEEDS_FOLLOW_UP)
    return [
        name for name, each in terms.items() if each.promise in exact and each.builds and not each.in_builds
    ]


class RelaxSynthesiser:
    def __init__(self, selection: Selection, library: RelaxPatternLibrary) -> None:
        self._selection = selection
        self._library = library
        self._weights = operator_weights(_SEEDS[0], selection)
        self._companions = _companions()
        #: By pass. A pass is chosen first, since a third of all mined patterns are for one.
        self._makers: dict[str, list[list[Callable[[random.Random], _Piece]]]] = {}
        for name in selection.passes or library.passes:
            written = [partial(self._written, p, name) for p in PATTERNS if name in p.targets]
            mined = [partial(self._mined, p) for p in library.mined.get(name, ())]
            given = [partial(self._given, p) for p in library.custom.patterns.get(name, ())]
            self._makers[name] = [[*group] for group in (written, mined, given) if group]

    def _target(self, rng: random.Random) -> str:
        """Every build runs the passes of a build, so those need few cases of their own."""
        names = list(self._makers)
        return rng.choices(names, [0.25 if contracts.contract(name).in_builds else 1 for name in names])[0]

    def _written(self, pattern: RelaxPattern, target: str, rng: random.Random) -> _Piece:
        program = instantiate(pattern, target, rng, self._selection, list(self._weights))
        return _Piece(program, f"the pattern {pattern.name}")

    def _mined(self, pattern: MinedPattern, rng: random.Random) -> _Piece:
        donor = pattern.donor
        return _Piece(definition(donor.case), donor.case.origin, pattern.near_miss, (donor,))

    def _given(self, pattern: NamedProgram, rng: random.Random) -> _Piece:
        return _Piece(pattern.program, f"the pattern {pattern.name}")

    def _piece(self, target: str, rng: random.Random) -> _Piece:
        piece = rng.choice(rng.choice(self._makers[target]))(rng)
        kinds = []
        for _ in range(rng.choice((1, 1, 2)) if rng.random() < _NEAR_MISS else 0):
            program, kind = mutated(piece.program, rng)
            piece = piece._replace(program=program, near_miss=True)
            kinds.append(kind)
        return piece._replace(name=f"{piece.name}, varied in {' and '.join(kinds)}") if kinds else piece

    def _seed(self, rng: random.Random, foreign: bool) -> n.Program:
        narrowed = self._selection.ops or self._selection.dtypes or self._selection.focus
        if (
            not (foreign or narrowed)
            and rng.random() < 0.25
            and (imported := self._library.imported(self._selection.models))
        ):
            return rng.choice(imported)
        policy = _AROUND_FOREIGN if foreign else rng.choice(_SEEDS)
        if (case := generate(rng, policy, self._weights, self._selection)) is None:
            raise Unevaluable("there is no seed")
        return replace(program_of(case), trials=1)

    def _sequence(self, steps: Sequence[n.Step], rng: random.Random) -> tuple[n.Step, ...]:
        """Other passes around these. One that lowers comes last, since it would leave no pattern."""
        others = [n.Step(name) for name in rng.sample(self._companions, rng.randint(1, 4))]
        late = [step for step in others if contracts.contract(step.name).lowers or rng.random() < 0.5]
        return (*(step for step in others if step not in late), *steps, *late)[:_MAX_STEPS]

    def _into(self, seed: n.Program, pieces: Sequence[_Piece], rng: random.Random) -> n.Program:
        """Each is fed from the one before: from its result, so that they touch, or from inside it."""
        near: list[str] = []
        steps: list[n.Step] = []
        for piece in pieces:
            seed = splice(seed, piece.program, rng, near, bridges=not self._selection.ops)
            inner = [
                name for name in tensors(piece.program.main) if name not in piece.program.main.parameters
            ]
            near = inner[-1:] if rng.random() < 0.5 else inner
            steps[:0] = piece.program.steps
        return replace(seed, steps=tuple(steps))

    def _case(self, program: n.Program, rng: random.Random, origin: str, aim: Aim) -> Case:
        selection, calls = (
            self._selection,
            [b.value.name for b in program.bindings if isinstance(b.value, n.Op)],
        )
        dtypes = {
            type.dtype
            for type in program.main.parameters.values()
            if isinstance(type, n.Tensor) and type.low is None
        }
        if (
            selection.ops and (program.foreign or not set(calls) <= set(selection.ops))
        ) or selection.focus not in (None, *calls):
            raise Unevaluable("it has other operators")
        if selection.dtypes and (program.foreign or not dtypes <= {*selection.dtypes, "bool"}):
            raise Unevaluable("it has other dtypes")
        inputs = draw_inputs(program, rng)
        case = with_aim(case_of(program, inputs, origin), aim)
        if not program.foreign and not (is_defined(program, inputs) and case.expected):
            raise Unevaluable("it has no single right answer")
        return case

    def _attempt(self, target: str, rng: random.Random) -> Case:
        first = self._piece(target, rng)
        program, pieces, within = first.program, [first], ""
        if contracts.contract(target).spliced:
            if not program.foreign and rng.random() < 0.25:
                second = self._piece(
                    rng.choice(self._companions if not self._selection.passes else list(self._makers)), rng
                )
                pieces[:0] = (
                    []
                    if second.program.foreign
                    or not all(contracts.contract(s.name).spliced for s in second.program.steps)
                    else [second]
                )
            if (seeds := self._library.custom.seeds) and not program.foreign and rng.random() < _CUSTOM:
                name, seed = rng.choice(seeds)
                within = f" in the seed {name}"
            else:
                seed = self._seed(rng, bool(program.foreign))
            program = self._into(seed, pieces, rng)
            if program.steps and not program.foreign and rng.random() < 0.3:
                program = replace(program, steps=self._sequence(program.steps, rng))
        if not program.main.body.bindings or bool(program.foreign) != bool(first.program.foreign):
            raise Unevaluable("the pattern fell away")
        donors = tuple(donor for piece in pieces for donor in piece.donors)
        origin = " after ".join(piece.name for piece in reversed(pieces)) + within
        return self._case(program, rng, origin, Aim((target,), first.near_miss, donors))

    def case(self, rng: random.Random) -> Case | None:
        for _ in range(_ATTEMPTS // 4):
            target = self._target(rng)
            for _ in range(4):
                try:
                    return self._attempt(target, rng)
                except Unevaluable:
                    continue
        return None

    def relative(self, case: Case, rng: random.Random) -> Case | None:
        """An earlier case, mutated, or under other passes, or as the seed of another pattern."""
        program, aim = replace(program_of(case), trials=1), aim_of(case)
        if program.fault or program.misprint:
            return None
        way = (
            0
            if program.foreign or not all(contracts.contract(s.name).spliced for s in program.steps)
            else rng.randrange(4)
        )
        try:
            if way < 2:
                program, aim = mutated(program, rng)[0], aim._replace(near_miss=True)
            elif way == 2:
                kept = [
                    step
                    for step in program.steps
                    if step.name in self._selection.passes or rng.random() < 0.5
                ]
                program, aim = (
                    replace(program, steps=self._sequence(kept[:2], rng)),
                    aim._replace(near_miss=True),
                )
            else:
                if (size := len(program.main.body.bindings)) > _MAX_BINDINGS // 2:
                    start = rng.randrange(size - _MAX_BINDINGS // 2)
                    program = program_of(
                        reducers.cut(case).build(range(start, start + _MAX_BINDINGS // 2)) or case
                    )
                piece = self._piece(target := self._target(rng), rng)
                if piece.program.foreign or not contracts.contract(target).spliced:
                    return None
                program, aim = (
                    self._into(program, [piece], rng),
                    Aim((target,), piece.near_miss, (*aim.donors, *piece.donors)),
                )
            if len(program.bindings) > 2 * _MAX_BINDINGS:
                return None
            return self._case(
                program, rng, f"a relative of {case.origin.removeprefix('a relative of ')}", aim
            )
        except Unevaluable:
            return None

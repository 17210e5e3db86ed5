"""Makes Relax programs that aim at a pass: patterns, written or mined, spliced into a seed."""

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
_NEAR_MISS_SHARE = 0.45
#: The share of seeds that are the user's own, if there are any.
_CUSTOM_SEED_SHARE = 0.4
_MAX_BINDINGS = 40
_MAX_STEPS = 6
_SEED_POLICIES = [Policy(size=(2, 6))] * 3 + [Policy(shapes="symbolic", size=(2, 6))]
_ONLY_OPERATORS = dict.fromkeys(CONSTRUCTS, 0.0) | {"operator": 30.0, "reuse": 12.0, "parameter": 1.0}
#: A foreign part may be far down a pipeline, where passes need not know the other constructs.
_AROUND_FOREIGN = Policy(size=(1, 4), constructs=_ONLY_OPERATORS)


class _PatternInstance(NamedTuple):
    """One instance of a pattern, before it is spliced into a seed."""

    program: n.Program
    name: str
    near_miss: bool = False
    mined_patterns: tuple[RecordedPattern, ...] = ()


def _composable_passes() -> list[str]:
    """Return the passes that take no argument and any program, and so can stand anywhere in a sequence."""
    targets = {target for pattern in PATTERNS for target in pattern.targets} - {"ConvertLayout"}
    terms = {name: contracts.contract(name) for name in sorted(targets)}
    exact = (Promise.KEEPS_VALUES, Promise.NEEDS_FOLLOW_UP)
    return [
        name for name, each in terms.items() if each.promise in exact and each.builds and not each.in_builds
    ]


def _can_splice(program: n.Program) -> bool:
    """Return whether the program may be combined with another pattern and with other passes."""
    return not program.foreign and all(contracts.contract(step.name).spliced for step in program.steps)


def _check_selected(program: n.Program, selection: Selection) -> None:
    """Raise `Unevaluable` unless the program keeps to the selected operators and dtypes."""
    calls = {binding.value.name for binding in program.bindings if isinstance(binding.value, n.Op)}
    if selection.ops and (program.foreign or not calls <= set(selection.ops)):
        raise Unevaluable("it has other operators")
    if selection.focus is not None and selection.focus not in calls:
        raise Unevaluable("it lacks the operator in focus")
    dtypes = {
        type.dtype
        for type in program.main.parameters.values()
        if isinstance(type, n.Tensor) and type.low is None
    }
    if selection.dtypes and (program.foreign or not dtypes <= {*selection.dtypes, "bool"}):
        raise Unevaluable("it has other dtypes")


def selected_case(program: n.Program, rng: random.Random, origin: str, selection: Selection) -> Case:
    """Return the program with inputs. Raise `Unevaluable` if it is not selected, or is undefined on them."""
    _check_selected(program, selection)
    inputs = draw_inputs(program, rng)
    case = case_of(program, inputs, origin)
    if not program.foreign and not (is_defined(program, inputs) and case.expected):
        raise Unevaluable("it has no single right answer")
    return case


class RelaxSynthesiser:
    """Makes the cases of one selection, and mutates them for a guided search."""

    def __init__(self, selection: Selection, library: RelaxPatternLibrary) -> None:
        self._selection = selection
        self._library = library
        self._weights = operator_weights(_SEED_POLICIES[0], selection)
        self._composable_passes = _composable_passes()
        #: By pass. A pass is chosen first, since a third of all mined patterns are for one.
        self._makers: dict[str, list[list[Callable[[random.Random], _PatternInstance]]]] = {}
        for name in selection.passes or library.passes:
            written = [partial(self._from_template, p, name) for p in PATTERNS if name in p.targets]
            mined = [partial(self._from_mined, p) for p in library.mined.get(name, ())]
            given = [partial(self._from_custom, p) for p in library.custom.patterns.get(name, ())]
            self._makers[name] = [[*group] for group in (written, mined, given) if group]

    def _draw_target(self, rng: random.Random) -> str:
        """Choose a pass. Those that every build runs need few cases of their own."""
        names = list(self._makers)
        return rng.choices(names, [0.25 if contracts.contract(name).in_builds else 1 for name in names])[0]

    def _from_template(self, pattern: RelaxPattern, target: str, rng: random.Random) -> _PatternInstance:
        program = instantiate(pattern, target, rng, self._selection, list(self._weights))
        return _PatternInstance(program, f"the pattern {pattern.name}")

    def _from_mined(self, pattern: MinedPattern, rng: random.Random) -> _PatternInstance:
        recorded = pattern.recorded
        return _PatternInstance(
            definition(recorded.case), recorded.case.origin, pattern.near_miss, (recorded,)
        )

    def _from_custom(self, pattern: NamedProgram, rng: random.Random) -> _PatternInstance:
        return _PatternInstance(pattern.program, f"the pattern {pattern.name}")

    def _draw_pattern(self, target: str, rng: random.Random) -> _PatternInstance:
        """Return an instance of one of the pass's patterns, or a near miss of it."""
        instance = rng.choice(rng.choice(self._makers[target]))(rng)
        if rng.random() >= _NEAR_MISS_SHARE:
            return instance
        program, kinds = instance.program, []
        for _ in range(rng.choice((1, 1, 2))):
            program, kind = mutated(program, rng)
            kinds.append(kind)
        name = f"{instance.name}, varied in {' and '.join(kinds)}"
        return instance._replace(program=program, name=name, near_miss=True)

    def _draw_seed(self, rng: random.Random, foreign: bool) -> tuple[n.Program, str]:
        """Return a seed, and its name if it is the user's. Around a `foreign` pattern it is always a generated one."""
        selection = self._selection
        if (custom := self._library.custom.seeds) and not foreign and rng.random() < _CUSTOM_SEED_SHARE:
            name, program = rng.choice(custom)
            return program, name
        narrowed = selection.ops or selection.dtypes or selection.focus
        wants_imported = not (foreign or narrowed) and rng.random() < 0.25
        if wants_imported and (imported := self._library.imported(selection.models)):
            return rng.choice(imported), ""
        policy = _AROUND_FOREIGN if foreign else rng.choice(_SEED_POLICIES)
        if (case := generate(rng, policy, self._weights, selection)) is None:
            raise Unevaluable("there is no seed")
        return replace(program_of(case), trials=1), ""

    def _with_other_passes(self, steps: Sequence[n.Step], rng: random.Random) -> tuple[n.Step, ...]:
        """Return these steps with others around them. One that lowers comes last, since it leaves no pattern."""
        others = [n.Step(name) for name in rng.sample(self._composable_passes, rng.randint(1, 4))]
        late = [step for step in others if contracts.contract(step.name).lowers or rng.random() < 0.5]
        return (*(step for step in others if step not in late), *steps, *late)[:_MAX_STEPS]

    def _spliced_into(
        self, seed: n.Program, instances: Sequence[_PatternInstance], rng: random.Random
    ) -> n.Program:
        """Splice the instances into the seed. Each is fed from the result of the one before, or from inside it."""
        near: list[str] = []
        steps: list[n.Step] = []
        for instance in instances:
            seed = splice(seed, instance.program, rng, near, bridges=not self._selection.ops)
            inner = [
                name
                for name in tensors(instance.program.main)
                if name not in instance.program.main.parameters
            ]
            near = inner[-1:] if rng.random() < 0.5 else inner
            steps[:0] = instance.program.steps
        return replace(seed, steps=tuple(steps))

    def _case(self, program: n.Program, rng: random.Random, origin: str, aim: Aim) -> Case:
        return with_aim(selected_case(program, rng, origin, self._selection), aim)

    def _attempt(self, target: str, rng: random.Random) -> Case:
        """Make a case that aims at one pass. Raise `Unevaluable` if this try gives none."""
        main = self._draw_pattern(target, rng)
        program, instances, seed_name = main.program, [main], ""
        foreign = bool(program.foreign)
        if contracts.contract(target).spliced:
            if not foreign and rng.random() < 0.25:
                others = list(self._makers) if self._selection.passes else self._composable_passes
                second = self._draw_pattern(rng.choice(others), rng)
                if _can_splice(second.program):
                    instances.insert(0, second)
            seed, seed_name = self._draw_seed(rng, foreign)
            program = self._spliced_into(seed, instances, rng)
            if program.steps and not program.foreign and rng.random() < 0.3:
                program = replace(program, steps=self._with_other_passes(program.steps, rng))
        if not program.main.body.bindings or bool(program.foreign) != foreign:
            raise Unevaluable("the pattern fell away")
        mined_patterns = tuple(recorded for instance in instances for recorded in instance.mined_patterns)
        origin = " after ".join(instance.name for instance in reversed(instances))
        if seed_name:
            origin += f" in the seed {seed_name}"
        return self._case(program, rng, origin, Aim((target,), main.near_miss, mined_patterns))

    def case(self, rng: random.Random) -> Case | None:
        """Return a case that aims at a selected pass, or None if many tries gave none."""
        for _ in range(_ATTEMPTS // 4):
            target = self._draw_target(rng)
            for _ in range(4):
                try:
                    return self._attempt(target, rng)
                except Unevaluable:
                    continue
        return None

    def relative(self, case: Case, rng: random.Random) -> Case | None:
        """Return an earlier case mutated, or under other passes, or as the seed of another pattern. None on failure."""
        program, aim = replace(program_of(case), trials=1), aim_of(case)._replace(near_miss=True)
        if program.fault or program.misprint:
            return None
        way = rng.choice(("mutate", "mutate", "other passes", "splice")) if _can_splice(program) else "mutate"
        try:
            if way == "mutate":
                program, _ = mutated(program, rng)
            elif way == "other passes":
                kept = [
                    step
                    for step in program.steps
                    if step.name in self._selection.passes or rng.random() < 0.5
                ]
                program = replace(program, steps=self._with_other_passes(kept[:2], rng))
            else:
                program, aim = self._with_another_pattern(case, program, rng)
            if len(program.bindings) > 2 * _MAX_BINDINGS:
                return None
            return self._case(
                program, rng, f"a relative of {case.origin.removeprefix('a relative of ')}", aim
            )
        except Unevaluable:
            return None

    def _with_another_pattern(
        self, case: Case, program: n.Program, rng: random.Random
    ) -> tuple[n.Program, Aim]:
        """Splice a new pattern into the case's program, or into a stretch of it if it is long."""
        size, stretch = len(program.main.body.bindings), _MAX_BINDINGS // 2
        if size > stretch:
            start = rng.randrange(size - stretch)
            program = program_of(reducers.cut(case).build(range(start, start + stretch)) or case)
        target = self._draw_target(rng)
        instance = self._draw_pattern(target, rng)
        if instance.program.foreign or not contracts.contract(target).spliced:
            raise Unevaluable("the pattern must stand alone")
        aim = Aim((target,), instance.near_miss, (*aim_of(case).mined_patterns, *instance.mined_patterns))
        return self._spliced_into(program, [instance], rng), aim

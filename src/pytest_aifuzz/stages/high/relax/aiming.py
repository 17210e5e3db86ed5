"""Makes the small Relax programs that passes look for: chosen operators that feed each other, with coincidences."""

from __future__ import annotations

import random
from collections.abc import Collection, Iterable, Mapping
from contextlib import suppress
from typing import Any

import numpy as np
from msgspec.structs import replace

from ....core.arrays import pack, unpack
from ....core.case import Case
from ....core.errors import Unevaluable
from ....core.settings import Focus, Selection
from ....programs.relax import editing
from ....programs.relax import nodes as n
from ....programs.relax.cases import closed
from ....programs.relax.lifting import program_of
from ....programs.relax.registry import Solution
from ...constants import neat_array
from ...traits import Trait, classes_of, shape_classes
from .mutation import MUTATIONS, Site, mutated
from .synthesis import selected_case
from .typed import solving
from .typed.generator import TypedGenerator
from .typed.policy import Policy
from .typed.programs import solvable
from .typed.scope import Scope

_GOALS = 30
_PROPOSALS = 8
_MOST_CONSTANT_ELEMENTS = 128
_MAX_BINDINGS = 24
_SYMBOLIC = 0.3
#: Every operand of these may hold any number, or the reference says that the result is undefined.
_TAKE_ANY_NUMBER = {
    *(
        "add",
        "subtract",
        "multiply",
        "divide",
        "floor_divide",
        "floor_mod",
        "mod",
        "power",
        "maximum",
        "minimum",
    ),
    *("equal", "not_equal", "less", "less_equal", "greater", "greater_equal", "bitwise_and", "bitwise_or"),
    *("logical_and", "logical_or", "logical_xor", "matmul", "where", "concat", "full", "full_like"),
}


class _FocusedGenerator(TypedGenerator):
    """Writes a program whose operators are exactly those of a plan, each of which gives an operand of another."""

    def __init__(self, rng: random.Random, focus: Focus, selection: Selection, symbolic: bool) -> None:
        super().__init__(rng, Policy(shapes="symbolic" if symbolic else "static"), {}, selection.dtypes)
        #: The operators that are still to be placed.
        self.plan: list[str] = []
        self._numbers_of_focus = focus.numbers
        #: The calls that are waiting for an operand, the outermost first, each with its goal.
        self._readers: list[tuple[Solution, n.Tensor]] = []

    def random_tensor(self) -> n.Tensor:
        """Return a type, often with extents that are equal, or that look so. A pass can mix those up unnoticed."""
        type = super().random_tensor()
        if self.symbols and self.rng.random() < 0.4:
            shape: list[n.Dim] = [*self.symbols, *self.rng.choices((2, 3), k=self.rng.choice((0, 0, 1)))]
            return replace(type, shape=tuple(self.rng.sample(shape, len(shape))))
        if self.rng.random() < 0.3:
            extent = self.rng.randint(2, 3 if type.ndim < 5 else 2)
            return replace(type, shape=tuple(extent if isinstance(d, int) else d for d in type.shape))
        return type

    def solve(self, goal: n.Type, scope: Scope) -> n.Expr:
        if not isinstance(goal, n.Tensor):
            return super().solve(goal, scope)
        is_free = goal.low is None or self.rng.random() < 0.3  # If the values stray, the case is dropped.
        if self.plan and is_free and (not self._readers or self.rng.random() < 0.75):
            for name in list(self.plan):
                if (proposal := self._proposal(name, goal)) is None:
                    continue
                self.plan.remove(name)
                self._readers.append((proposal[0], goal))
                result = solving.bind(self, name, *proposal, goal.like(), scope)
                self._readers.pop()
                return result
        return self.leaf(goal, scope)

    def _proposal(self, name: str, goal: n.Tensor) -> tuple[Solution, str] | None:
        """Return a call that gives the goal. At times it is the one of several that comes closest to undoing its reader."""
        count = _PROPOSALS if self._readers and self.rng.random() < 0.45 else 2
        proposals = [found for _ in range(count) if (found := solving.proposal(self, name, goal))]
        if count == _PROPOSALS:
            exactly = self.rng.random() < 0.5
            proposals.sort(key=lambda found: -self._likeness(found[0], exactly))
        return proposals[0] if proposals else None

    def _likeness(self, solution: Solution, exactly: bool) -> int:
        """Count the ways in which a call mirrors the one that reads it. Unless `exactly`, all symbols look alike."""
        reader, result = self._readers[-1]

        def looks(type: n.Tensor) -> object:
            return type.dtype, [d if exactly or isinstance(d, int) else None for d in type.shape]

        operands = [x for x in solution._operands if isinstance(x, n.Tensor)]
        shared = reader._attributes.keys() & solution._attributes.keys()
        same_attributes = sum(reader._attributes[key] == solution._attributes[key] for key in shared)
        return 2 * any(looks(x) == looks(result) for x in operands[:1]) + same_attributes

    def leaf(self, goal: n.Tensor, scope: Scope) -> n.Expr:
        """Return a value that is in use already, a constant or a parameter. The first is most often a parameter."""
        if self.rng.random() < 0.25 and (found := self.reuse(goal, scope)):
            return found
        if self.rng.random() < (0.6 if scope.parameters else 0.2):
            if (
                goal.low is None
                and self.rng.random() < 0.7
                and (neat := _neat(goal, self._numbers_of_focus, self.rng))
            ):
                return neat
            if found := self.constant(goal, scope, _MOST_CONSTANT_ELEMENTS):
                return found
        return self.parameter(goal, scope) or super().leaf(goal, scope)

    def body(self, scope: Scope, result: n.Expr) -> n.Body:
        """Return the bindings, most often in one dataflow block, which is where patterns are matched."""
        if self.rng.random() < 0.25:
            return super().body(scope, result)
        return n.Body(tuple(replace(binding, dataflow=True) for binding in scope.bindings), result)


def _neat(type: n.Tensor, numbers: tuple[float, ...], rng: random.Random) -> n.Const | None:
    """Return a constant of this type that a pass may look for, if the type is static and small."""
    shape = tuple(d for d in type.shape if isinstance(d, int))
    if not type.static or np.prod(shape) > _MOST_CONSTANT_ELEMENTS:
        return None
    return n.Const(pack(neat_array(shape, np.dtype(type.dtype), numbers, rng)))


def focused(focus: Focus, rng: random.Random, selection: Selection) -> Case | None:
    """Return a case in which the operators of the focus feed each other, or None if this try gave none."""
    ops = list(dict.fromkeys([*focus.ops, *filter(None, [selection.focus])]))
    plan = ops + rng.choices(ops, k=rng.choice((0, 1, 1, 1, 2) if len(ops) == 1 else (0, 0, 0, 1, 1, 2)))
    rng.shuffle(plan)
    if focus.ordered and not selection.focus:
        plan = list(reversed(focus.ops))
    symbolic = rng.random() < _SYMBOLIC
    for _ in range(_GOALS):
        g, scope = _FocusedGenerator(rng, focus, selection, symbolic), Scope({})
        g.plan = list(plan)
        result = g.solve(g.random_tensor(), scope)
        if not g.plan:
            break
    else:
        return None
    assert scope.parameters is not None
    program, _ = closed(
        n.Program(functions={"main": n.Function(scope.parameters, g.body(scope, result))}), {}
    )
    with suppress(Unevaluable):
        if "split" in ops and rng.random() < (0.6 if "concat" in ops else 0.1):
            program = _edited(program, focus, rng, "join")
        elif rng.random() < 0.2:
            program = _edited(program, focus, rng, "twin")
    with suppress(Unevaluable):
        return selected_case(program, rng, f"a small program of {', '.join(ops)}", selection)
    return None


def near_miss(case: Case, focus: Focus, rng: random.Random, selection: Selection) -> Case | None:
    """Return the case after an edit or two, or None if this try gave none."""
    program = replace(program_of(case), trials=1)
    if program.fault or program.misprint or program.foreign or not program.main.body.bindings:
        return None
    with suppress(Unevaluable):
        for _ in range(rng.choice((1, 1, 1, 2, 2, 3))):
            kind = rng.choice(("twin", "neat", "neat", "source", "attributes", "attributes", *[""] * 8))
            program = _edited(program, focus, rng, kind)
        if len(program.bindings) <= _MAX_BINDINGS:
            origin = f"a near miss of {case.origin.removeprefix('a near miss of ')}"
            return selected_case(program, rng, origin, selection)
    return None


def _edited(program: n.Program, focus: Focus, rng: random.Random, kind: str) -> n.Program:
    """Return the program after an edit of this kind, or for "" after any mutation. Raises `Unevaluable`."""
    edits = {"twin": _twin, "neat": _neat_operand, "source": _source, "join": _joined_parts}
    if kind not in edits:
        return mutated(program, rng, kind or None)[0]
    changed, _ = mutated(program, rng, kind, {kind: lambda site: edits[kind](site, focus)})
    if kind == "twin" and rng.random() < 0.7:
        with suppress(Unevaluable):
            return mutated(changed, rng, "attributes", {"attributes": _attributes_of_a_twin})[0]
    return changed


def _twin(c: Site, focus: Focus) -> n.Program:
    """Bind a call a second time, and return its result too."""
    c.require(isinstance(c.binding.type, n.Tensor))
    c.results.append(c.writer.bind(c.call, c.binding.type))
    return c.done()


def _attributes_of_a_twin(c: Site) -> n.Program:
    """Give one of two equal calls other attributes, or its operands in the other order."""
    c.require(sum(binding.value == c.call for binding in c.program.main.body.bindings) > 1)
    return MUTATIONS["swapped operands" if c.rng.random() < 0.25 else "attributes"](c)


def _neat_operand(c: Site, focus: Focus) -> n.Program:
    """Replace a constant or a parameter with a constant that a pass may look for."""
    c.require(c.call.name in _TAKE_ANY_NUMBER)
    old, type = c.operand(lambda x, type: isinstance(x, n.Const) or getattr(x, "name", "") in c.parameters)
    if c.call.name not in ("matmul", "concat") and (not type.static or c.rng.random() < 0.3):
        type = type.like(())
    return c.with_operand(old, c.pick([*filter(None, [_neat(type, focus.numbers, c.rng)])]))


def _source(c: Site, focus: Focus) -> n.Program:
    """Let a call of an operator of the focus give an operand that was a parameter."""
    old, type = c.operand(lambda x, type: type.low is None and getattr(x, "name", "") in c.parameters)
    g, scope = _FocusedGenerator(c.rng, focus, Selection(), symbolic=False), Scope({})
    g.plan = [c.pick([op for op in focus.ops if op in solvable()])]
    result = g.solve(type, scope)
    c.require(not g.plan)
    names = {name: c.parameter(kind) for name, kind in (scope.parameters or {}).items()}
    for binding in scope.bindings:
        names[binding.name] = c.writer.bind(editing.substituted(binding.value, names), binding.type)
    return c.with_operand(old, editing.substituted(result, names))


def _joined_parts(c: Site, focus: Focus) -> n.Program:
    """Concatenate the parts of a split again: all in order along its axis, or nearly so."""
    c.require(c.call.name == "split" and isinstance(c.binding.type, n.TupleType))
    assert isinstance(c.binding.type, n.TupleType)
    whole, types = c.writer.bind(c.call, c.binding.type), c.binding.type.fields
    parts = [c.writer.bind(n.Item(whole, index), type) for index, type in enumerate(types)]
    if c.rng.random() < 0.3:
        parts = c.rng.choices(parts, k=len(parts))
    rank, axis = len(n.dims_of(types[0])), c.call.attributes.get("axis", 0)
    if c.rng.random() < 0.4:
        axis = c.rng.randrange(-rank, rank)
    c.results[:] = [c.writer.bind(n.Op("concat", (n.Tuple(tuple(parts)),), {"axis": axis}), None)]
    return c.done()


def traits(case: Case, ops: Collection[str]) -> set[Trait]:
    """Return the traits of the case's calls of these operators."""
    main = program_of(case).main
    types, found = editing.tensors(main), set[Trait]()
    for binding in main.body.bindings:
        if isinstance(call := binding.value, n.Op) and call.name in ops:
            facts = [f"{key} {each}" for key, value in call.attributes.items() for each in _classes(value)]
            for position, operand in enumerate(call.args):
                described = _operand_traits(operand, types, main.parameters)
                facts += [f"operand {position} {fact}" for fact in described]
            found.update((call.name, fact) for fact in facts)
    return found


def _classes(value: Any) -> Iterable[str]:
    is_plain = not isinstance(value, list | tuple) or all(isinstance(item, int | float) for item in value)
    return classes_of(value) if is_plain else ()


def _operand_traits(operand: n.Expr, types: Mapping[str, n.Tensor], parameters: Collection[str]) -> list[str]:
    if isinstance(operand, n.Const):
        array = unpack(operand.array)
        return ["constant", *shape_classes(array), *classes_of(array)]
    if isinstance(operand, n.Tuple):
        return [f"{len(operand.fields)} fields"]
    if not (isinstance(operand, n.Var) and (type := types.get(operand.name))):
        return []
    symbols = sum(not isinstance(extent, int) for extent in type.shape)
    origin = "parameter" if operand.name in parameters else "computed"
    return [
        origin,
        type.dtype,
        f"rank {type.ndim}",
        f"{symbols} symbolic extents",
        f"{type.shape.count(1)} extents of 1",
    ]

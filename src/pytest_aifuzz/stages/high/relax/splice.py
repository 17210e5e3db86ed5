"""Puts a pattern into a seed. Both are plain programs, wherever they came from."""

from __future__ import annotations

import itertools
import math
import random
from collections.abc import Collection

from msgspec.structs import replace

from ....core.format.contract import Promise
from ....programs.relax import contracts
from ....programs.relax import nodes as n
from ....programs.relax.cases import INPUTS, closed
from ....programs.relax.editing import names, renamed, results_of, substituted, tensors, tuple_of

_MAX_BRIDGED = 2**24


def _size(type: n.Tensor) -> int:
    """Zero if it is not known."""
    return math.prod(d if isinstance(d, int) else 0 for d in type.shape)


class BindingWriter:
    """Appends bindings under names that the programs do not use."""

    def __init__(self, *programs: n.Program) -> None:
        self.bindings: list[n.Binding] = []
        self.dataflow = False
        taken = set[str]().union(*map(names, programs))
        self._names = (name for number in itertools.count() if (name := f"t{number}") not in taken)

    def name(self) -> str:
        return next(self._names)

    def bind(self, value: n.Expr, type: n.Type | None) -> n.Var:
        self.bindings.append(n.Binding(self.name(), value, type, self.dataflow))
        return n.Var(self.bindings[-1].name)

    def bridge(self, value: n.Expr, type: n.Tensor, wanted: n.Tensor) -> n.Expr:
        """Cast, flatten, repeat or slice, and reshape, as far as needed."""
        if type.dtype != wanted.dtype:
            value = self.bind(
                n.Op("astype", (value,), {"dtype": wanted.dtype}), type := type.like(dtype=wanted.dtype)
            )
        if type.shape != wanted.shape and (size := _size(type)) != (goal := _size(wanted)):
            if type.ndim != 1:
                value = self.bind(n.Op("flatten", (value,)), type.like([size]))
            if size < goal:
                times = math.ceil(goal / size)
                value = self.bind(
                    n.Op("tile", (value,), {"repeats": [times]}), type.like([size := size * times])
                )
            if size > goal:
                limits = [n.Tuple((n.Prim(number),)) for number in (0, 0, goal)]
                value = self.bind(n.Op("strided_slice", (value, *limits)), type.like([goal]))
            type = type.like([goal])
        if type.shape != wanted.shape:
            value = self.bind(n.Op("reshape", (value, n.Shape(wanted.shape))), wanted.like())
        return value


def _bridgeable(one: n.Tensor, other: n.Tensor) -> bool:
    known = {one.dtype, other.dtype} <= set(n.DTYPES)
    return known and (
        one.shape == other.shape or all(0 < _size(type) < _MAX_BRIDGED for type in (one, other))
    )


def _is_pinned(pattern: n.Program) -> bool:
    """Its pass goes by the names or the places of its parameters."""
    promises = {contracts.contract(step.name).promise for step in pattern.steps}
    return (
        bool(promises & {Promise.CHANGES_SIGNATURE, Promise.CRASH_ONLY}) or INPUTS in pattern.main.attributes
    )


def _feed(
    w: BindingWriter,
    wanted: n.Type,
    edges: dict[str, n.Tensor],
    near: Collection[str],
    rng: random.Random,
    bridges: bool,
) -> n.Expr | None:
    """An edge of the same type, else any edge through auxiliary bindings, else nothing."""
    if not isinstance(wanted, n.Tensor) or wanted.low is not None:
        return None
    fitting = [name for name, type in edges.items() if type.like() == wanted]
    usable = [name for name, type in edges.items() if bridges and _bridgeable(type, wanted)]
    close = [name for name in fitting or usable if name in near]
    if choices := close or (
        fitting[-3:] if fitting and rng.random() < 0.85 else usable[-4:] if rng.random() < 0.45 else []
    ):
        # Operands tend to be fed from separate edges, as in the models that the pattern stands for.
        return w.bridge(n.Var(name := rng.choice(choices)), edges.pop(name), wanted)
    return None


def splice(
    seed: n.Program, pattern: n.Program, rng: random.Random, near: Collection[str] = (), bridges: bool = True
) -> n.Program:
    """The result has the pattern's steps and names. The values `near` feed the pattern if they can."""
    w = BindingWriter(seed, pattern)
    new = {name: w.name() for name in sorted(names(seed) & names(pattern))}
    seed, near = renamed(seed, new), {new.get(name, name) for name in near}
    outer, inner = seed.main.body, pattern.main.body
    first = max(
        (index + 1 for index, binding in enumerate(outer.bindings) if binding.name in near), default=0
    )
    point = rng.randint(first, len(outer.bindings))
    w.bindings, w.dataflow = list(outer.bindings[:point]), inner.bindings[0].dataflow
    edges, fed = tensors(seed.main, point), {}
    for name, type in () if _is_pinned(pattern) else pattern.main.parameters.items():
        if value := _feed(w, type, edges, near, rng, bridges):
            fed[name] = value
    inner = substituted(inner, fed)
    w.bindings += inner.bindings
    rest, results, types = (
        list(outer.bindings[point:]),
        results_of(outer),
        tensors(seed.main) | tensors(pattern.main),
    )
    # To replace the only use of an earlier pattern would remove that pattern.
    replaceable = tensors(seed.main).keys() - near
    for result in results_of(inner):
        own = types.get(result.name) if isinstance(result, n.Var) else None
        slots = [
            (index, place, types[operand.name])
            for index, binding in enumerate(rest)
            for place, operand in enumerate(binding.value.args if isinstance(binding.value, n.Op) else ())
            if own
            and isinstance(operand, n.Var)
            and operand.name in replaceable
            and types[operand.name].low is None
            if types[operand.name] == own.like() or (bridges and _bridgeable(own, types[operand.name]))
        ]
        fitting = [slot for slot in slots if own and slot[2] == own.like()]
        if own and slots and rng.random() < (0.85 if fitting else 0.5):
            index, place, wanted = rng.choice(fitting or slots)
            call = rest[index].value
            assert isinstance(call, n.Op)
            w.dataflow = inner.bindings[-1].dataflow
            operands = (*call.args[:place], w.bridge(result, own, wanted), *call.args[place + 1 :])
            rest[index] = replace(rest[index], value=replace(call, args=operands))
        else:
            results.append(result)
    parameters = {
        **{k: t for k, t in pattern.main.parameters.items() if k not in fed},
        **seed.main.parameters,
    }
    body = n.Body((*w.bindings, *rest), tuple_of(results))
    main = n.Function(parameters, body, None, seed.main.pure and pattern.main.pure, pattern.main.attributes)
    functions = {k: f for k, f in (seed.functions | pattern.functions).items() if k != "main"} | {
        "main": main
    }
    return closed(replace(pattern, functions=functions, kernels=seed.kernels | pattern.kernels), {})[0]

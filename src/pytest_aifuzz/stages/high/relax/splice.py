"""Puts a pattern into a seed. Both are plain programs, wherever they came from."""

from __future__ import annotations

import itertools
import math
import random
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import NamedTuple

from msgspec.structs import replace

from ....core.format.contract import Promise
from ....programs.relax import contracts
from ....programs.relax import nodes as n
from ....programs.relax.cases import INPUTS, closed
from ....programs.relax.editing import names, renamed, results_of, substituted, tensors, tuple_of

_MAX_BRIDGED_ELEMENTS = 2**24


def _elements(type: n.Tensor) -> int:
    """Return the number of elements, or zero if an extent is symbolic."""
    return math.prod(d if isinstance(d, int) else 0 for d in type.shape)


class BindingWriter:
    """Appends bindings under names that the programs do not use."""

    def __init__(self, *programs: n.Program) -> None:
        self.bindings: list[n.Binding] = []
        self.dataflow = False
        taken = set[str]().union(*map(names, programs))
        self._names = (name for number in itertools.count() if (name := f"t{number}") not in taken)

    def name(self) -> str:
        """Return an unused name."""
        return next(self._names)

    def bind(self, value: n.Expr, type: n.Type | None) -> n.Var:
        self.bindings.append(n.Binding(self.name(), value, type, self.dataflow))
        return n.Var(self.bindings[-1].name)

    def bridge(self, value: n.Expr, type: n.Tensor, wanted: n.Tensor) -> n.Expr:
        """Convert a value to the wanted type: cast it, change its number of elements and reshape it, as needed."""
        if type.dtype != wanted.dtype:
            type = type.like(dtype=wanted.dtype)
            value = self.bind(n.Op("astype", (value,), {"dtype": wanted.dtype}), type)
        if _elements(type) != _elements(wanted):
            value = self._resize(value, type, _elements(wanted))
            type = type.like([_elements(wanted)])
        if type.shape != wanted.shape:
            value = self.bind(n.Op("reshape", (value, n.Shape(wanted.shape))), wanted.like())
        return value

    def _resize(self, value: n.Expr, type: n.Tensor, wanted: int) -> n.Expr:
        """Flatten a value, and repeat or slice it to `wanted` elements."""
        size = _elements(type)
        if type.ndim != 1:
            value = self.bind(n.Op("flatten", (value,)), type.like([size]))
        if size < wanted:
            times = math.ceil(wanted / size)
            size *= times
            value = self.bind(n.Op("tile", (value,), {"repeats": [times]}), type.like([size]))
        if size > wanted:
            limits = [n.Tuple((n.Prim(number),)) for number in (0, 0, wanted)]
            value = self.bind(n.Op("strided_slice", (value, *limits)), type.like([wanted]))
        return value


def _bridgeable(one: n.Tensor, other: n.Tensor) -> bool:
    """Return whether `BindingWriter.bridge` can convert between these types."""
    known = {one.dtype, other.dtype} <= set(n.DTYPES)
    return known and (
        one.shape == other.shape or all(0 < _elements(type) < _MAX_BRIDGED_ELEMENTS for type in (one, other))
    )


def _is_pinned(pattern: n.Program) -> bool:
    """Return whether the pattern must keep its parameters, because its pass goes by their names or places."""
    promises = {contracts.contract(step.name).promise for step in pattern.steps}
    return (
        bool(promises & {Promise.CHANGES_SIGNATURE, Promise.CRASH_ONLY}) or INPUTS in pattern.main.attributes
    )


class _Operand(NamedTuple):
    """An operand of one of the seed's calls, which a result of the pattern could replace."""

    binding: int
    position: int
    type: n.Tensor


class _Splicer:
    """Connects a pattern to a seed at one point. The two must have no name in common."""

    def __init__(
        self, writer: BindingWriter, near: Collection[str], rng: random.Random, bridges: bool
    ) -> None:
        self._writer = writer
        self._near = near
        self._rng = rng
        self._bridges = bridges

    def feed(self, pattern: n.Program, edges: dict[str, n.Tensor]) -> dict[str, n.Expr]:
        """Return values of the seed for some of the pattern's parameters. `edges` are those that are visible."""
        fed: dict[str, n.Expr] = {}
        if _is_pinned(pattern):
            return fed
        for name, wanted in pattern.main.parameters.items():
            if not isinstance(wanted, n.Tensor) or wanted.low is not None:
                continue
            if choices := self._candidates(wanted, edges):
                edge = self._rng.choice(choices)
                # Each edge feeds one operand, as in the models that the pattern stands for.
                fed[name] = self._writer.bridge(n.Var(edge), edges.pop(edge), wanted)
        return fed

    def _candidates(self, wanted: n.Tensor, edges: Mapping[str, n.Tensor]) -> list[str]:
        """Return the edges to choose from: near ones, else the latest of the same type, else any, else none."""
        fitting = [name for name, type in edges.items() if type.like() == wanted]
        usable = [name for name, type in edges.items() if self._bridges and _bridgeable(type, wanted)]
        if close := [name for name in fitting or usable if name in self._near]:
            return close
        if fitting and self._rng.random() < 0.85:
            return fitting[-3:]
        return usable[-4:] if self._rng.random() < 0.45 else []

    def consume(
        self, result: n.Expr, type: n.Tensor, rest: list[n.Binding], edges: Mapping[str, n.Tensor]
    ) -> bool:
        """Perhaps make one of the bindings `rest` read `result` in place of one of `edges`. Return whether it did."""
        operands = [
            operand
            for operand in self._replaceable(rest, edges)
            if operand.type == type.like() or (self._bridges and _bridgeable(type, operand.type))
        ]
        fitting = [operand for operand in operands if operand.type == type.like()]
        if not operands or self._rng.random() >= (0.85 if fitting else 0.5):
            return False
        index, position, wanted = self._rng.choice(fitting or operands)
        call = rest[index].value
        assert isinstance(call, n.Op)
        args = (*call.args[:position], self._writer.bridge(result, type, wanted), *call.args[position + 1 :])
        rest[index] = replace(rest[index], value=replace(call, args=args))
        return True

    def _replaceable(
        self, bindings: Sequence[n.Binding], edges: Mapping[str, n.Tensor]
    ) -> Iterator[_Operand]:
        """Yield the operands that may take any value."""
        for index, binding in enumerate(bindings):
            if not isinstance(binding.value, n.Op):
                continue
            for position, operand in enumerate(binding.value.args):
                # To replace the only use of an earlier pattern would remove that pattern.
                if not isinstance(operand, n.Var) or operand.name in self._near:
                    continue
                if (type := edges.get(operand.name)) and type.low is None:
                    yield _Operand(index, position, type)


def _merged(seed: n.Program, pattern: n.Program, fed: Collection[str], body: n.Body) -> n.Program:
    """Return one program with the functions and kernels of both, and `body` as that of `main`."""
    unfed = {name: type for name, type in pattern.main.parameters.items() if name not in fed}
    pure = seed.main.pure and pattern.main.pure
    main = n.Function(unfed | seed.main.parameters, body, None, pure, pattern.main.attributes)
    others = {
        name: function for name, function in (seed.functions | pattern.functions).items() if name != "main"
    }
    return closed(
        replace(pattern, functions=others | {"main": main}, kernels=seed.kernels | pattern.kernels), {}
    )[0]


def splice(
    seed: n.Program, pattern: n.Program, rng: random.Random, near: Collection[str] = (), bridges: bool = True
) -> n.Program:
    """Insert the pattern at a random point of the seed, with which it shares some inputs and results.

    The result has the pattern's steps and names. The values `near` feed the pattern if they can. Without `bridges`,
    no operator is added to convert between types.
    """
    writer = BindingWriter(seed, pattern)
    new_names = {name: writer.name() for name in sorted(names(seed) & names(pattern))}
    seed, near = renamed(seed, new_names), {new_names.get(name, name) for name in near}
    splicer = _Splicer(writer, near, rng, bridges)
    outer, inner = seed.main.body, pattern.main.body

    earliest = max(
        (index + 1 for index, binding in enumerate(outer.bindings) if binding.name in near), default=0
    )
    point = rng.randint(earliest, len(outer.bindings))
    writer.bindings, rest = list(outer.bindings[:point]), list(outer.bindings[point:])

    writer.dataflow = inner.bindings[0].dataflow
    fed = splicer.feed(pattern, tensors(seed.main, point))
    inner = substituted(inner, fed)
    writer.bindings += inner.bindings

    writer.dataflow = inner.bindings[-1].dataflow
    results, edges = results_of(outer), tensors(seed.main)
    types = edges | tensors(pattern.main)
    for result in results_of(inner):
        type = types.get(result.name) if isinstance(result, n.Var) else None
        if not (type and splicer.consume(result, type, rest, edges)):
            results.append(result)
    return _merged(seed, pattern, fed, n.Body((*writer.bindings, *rest), tuple_of(results)))

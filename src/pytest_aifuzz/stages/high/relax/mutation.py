"""Near misses: small changes to any program, which take it to the edge of what a pass expects."""

from __future__ import annotations

import math
import random
from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np
from msgspec.structs import replace

from ....core.arrays import pack, unpack
from ....core.errors import Unevaluable
from ....programs.onnx.nodes.tensors import Tensors
from ....programs.relax import editing
from ....programs.relax import nodes as n
from ....programs.relax.cases import closed, draw
from ....programs.relax.registry import operators
from ....programs.relax.retyping import retyped
from .splice import BindingWriter
from .typed import solving
from .typed.generator import Scope, TypedGenerator
from .typed.policy import Policy

T = TypeVar("T")
_BROADCASTING = {"add", "subtract", "multiply", "divide", "maximum", "minimum"}
#: Given operands of other shapes, these fail in the reference wherever TVM would refuse them.
_ANY_SHAPE = {
    *_BROADCASTING,
    *[
        "abs",
        "negative",
        "sigmoid",
        "tanh",
        "exp",
        "erf",
        "nn.relu",
        "nn.gelu",
        "nn.gelu_tanh",
        "nn.silu",
        "nn.softmax",
        "astype",
    ],
    *["concat", "flatten", "matmul", "mean", "permute_dims", "reshape", "sum", "take"],
}
_ATTEMPTS = 12
_MAX_CONSTANT = 512


class _Change:
    """One binding of `main` is chosen, and the change is made there."""

    def __init__(self, program: n.Program, rng: random.Random) -> None:
        self.program, self.rng, self.w = program, rng, BindingWriter(program)
        self.parameters = dict(program.main.parameters)
        self.index = rng.randrange(len(program.main.body.bindings))
        self.binding = program.main.body.bindings[self.index]
        self.types = editing.tensors(program.main)
        self.results = editing.results_of(program.main.body)
        self.w.dataflow = self.binding.dataflow

    @property
    def call(self) -> n.Op:
        if not isinstance(self.binding.value, n.Op):
            raise Unevaluable("it is no operator")
        return self.binding.value

    def type(self, operand: n.Expr) -> n.Tensor | None:
        if isinstance(operand, n.Const):
            return n.Tensor(operand.array[1], np.dtype(operand.array[0]).name)
        return self.types.get(operand.name) if isinstance(operand, n.Var) else None

    def operand(
        self, fits: Callable[[n.Expr, n.Tensor], Any] = lambda x, type: True
    ) -> tuple[n.Expr, n.Tensor]:
        """A tensor that the binding reads."""
        found = [
            (part, type)
            for operand in n.operands(self.binding.value)
            for part in (operand.fields if isinstance(operand, n.Tuple) else [operand])
            if (type := self.type(part)) and fits(part, type)
        ]
        return self.pick(found)

    def pick(self, options: list[T]) -> T:
        if not options:
            raise Unevaluable("nothing here can be changed so")
        return self.rng.choice(options)

    def require(self, condition: object) -> None:
        self.pick([None] * bool(condition))

    def parameter(self, type: n.Tensor) -> n.Var:
        self.parameters[name := self.w.name()] = type
        return n.Var(name)

    def reading(self, old: n.Expr, new: n.Expr) -> n.Program:
        """With the first use of `old` in the binding replaced."""
        once = [new]
        return self.done(
            editing.everywhere(self.binding.value, lambda x: once.pop() if once and x == old else x)
        )

    def done(self, value: n.Expr | None = None) -> n.Program:
        """What has been written goes before the binding."""
        bindings = list(self.program.main.body.bindings)
        bindings[self.index : self.index + 1] = [
            *self.w.bindings,
            replace(self.binding, value=value or self.binding.value),
        ]
        body = n.Body(tuple(bindings), editing.tuple_of(self.results))
        return editing.with_main(self.program, parameters=self.parameters, body=body, result=None)


def _dtype(c: _Change) -> n.Program:
    """Everywhere at once, if the solver of each operator can give the new one."""
    old = c.operand()[1].dtype
    new = c.pick([dtype for dtype in ("float16", "float32", "float64", "int32", "int64") if dtype != old])
    if c.program.kernels or c.program.foreign or old in ("bool", "int64"):
        raise Unevaluable("kernels, conditions and indices keep their types")

    def change(node: Any) -> Any:
        if (
            isinstance(node, n.Binding)
            and isinstance(node.value, n.Op)
            and not ("float" in old and "float" in new)
        ):
            goal, solvers = node.type, operators()[node.value.name].solvers * 3
            if not (
                isinstance(goal, n.Tensor)
                and goal.dtype == new
                and any(solve(goal, c.rng) for solve, _ in solvers)
            ):
                raise Unevaluable("an operator may not take that dtype")
        if isinstance(node, n.Const) and np.dtype(node.array[0]) == old:
            return n.Const(pack(unpack(node.array).astype(new)))
        if isinstance(node, n.Op):
            return replace(node, attributes={k: new if v == old else v for k, v in node.attributes.items()})
        if isinstance(node, n.Tensor | n.Vague) and node.dtype == old:
            if getattr(node, "low", None) is not None and "float" not in new:
                raise Unevaluable("the range may hold no integer")
            return replace(node, dtype=new)
        return node

    with np.errstate(all="ignore"):
        return editing.everywhere(c.program, change)


def _rank(c: _Change) -> n.Program:
    old, type = c.operand(lambda x, type: x not in c.results)
    shapes = [(1, *type.shape), (2, *type.shape), type.shape[1:], (*type.shape, 1)]
    return c.reading(old, c.parameter(replace(type, shape=c.rng.choice(shapes))))


def _extent(c: _Change) -> n.Program:
    """Equal and unit extents let wrong axes through."""
    extents = sorted({d for type in c.types.values() for d in type.shape if isinstance(d, int)})
    if c.program.kernels or c.program.foreign:
        raise Unevaluable("a kernel has extents of its own")
    return editing.resized(c.program, {c.pick([d for d in extents if d > 1]): c.pick([1, *extents])})


def _swapped(c: _Change) -> n.Program:
    call = c.call
    if len(call.args) == 1 and isinstance(parts := call.args[0], n.Tuple) and call.name in _ANY_SHAPE:
        return c.done(replace(call, args=(n.Tuple(parts.fields[::-1]),)))
    same = len(call.args) == 2 and c.type(call.args[0]) and c.type(call.args[0]) == c.type(call.args[1])
    c.require(same or call.name in _BROADCASTING)
    return c.done(replace(call, args=call.args[::-1]))


def _constant_or_runtime(c: _Change) -> n.Program:
    old, type = c.operand(lambda x, type: isinstance(x, n.Const) or getattr(x, "name", "") in c.parameters)
    if isinstance(old, n.Const):
        array = unpack(old.array)
        plain = type.dtype == "bool" or not array.size
        return c.reading(
            old, c.parameter(type if plain else type.within(float(array.min()), float(array.max())))
        )
    c.require(type.static and math.prod(d for d in type.shape if isinstance(d, int)) <= _MAX_CONSTANT)
    values = draw(type, {}, Tensors(c.rng))
    if type.low is None and c.rng.random() < 0.3:
        values = np.full_like(values, c.rng.choice((0, 1)))
    return c.reading(old, n.Const(pack(values)))


def _attributes(c: _Change) -> n.Program:
    """Whatever else the operator's solver proposes for the same type. Operands stay where they fit."""
    call, goal = c.call, c.binding.type
    if not isinstance(goal, n.Tensor) or not operators()[call.name].solvers:
        raise Unevaluable("it has no solver")
    if call.name == "permute_dims" and c.rng.random() < 0.5:
        orders = (None, [*range(goal.ndim)], c.rng.sample(range(goal.ndim), goal.ndim))
        return c.done(replace(call, attributes={"axes": c.rng.choice(orders)}))
    spare = [(part, type) for part in n.parts(call) if (type := c.type(part))]

    class Reusing(TypedGenerator):
        def solve(self, goal: n.Type, scope: Scope) -> n.Expr:
            if not isinstance(goal, n.Tensor):
                return n.Shape(tuple(n.dims_of(goal)))
            fitting = [
                pair for pair in spare if pair[1] == goal or (goal.low is None and pair[1].like() == goal)
            ]
            return spare.pop(spare.index(fitting[0]))[0] if fitting else c.parameter(goal)

    scope, had = Scope({}), len(spare)
    solving.operator(Reusing(c.rng, Policy(), {}, ()), goal, scope, call.name)
    # It must still read what it did, or the pattern would fall apart.
    c.require(len(scope.bindings) == 1 and had > len(spare) and not any(_is_computed(c, x) for x, _ in spare))
    return c.done(scope.bindings[0].value)


def _is_computed(c: _Change, x: n.Expr) -> bool:
    return isinstance(x, n.Var) and x.name not in c.parameters


def _broadcast(c: _Change) -> n.Program:
    """An operand that broadcasts with the other, and may make the result larger."""
    goal = c.binding.type
    if c.call.name not in _BROADCASTING or not isinstance(goal, n.Tensor):
        raise Unevaluable("it does not broadcast")
    old, type = c.operand(lambda x, type: not _is_computed(c, x))
    tail = goal.shape[c.rng.randint(0, goal.ndim) :]
    smaller = tuple(1 if c.rng.random() < 0.4 else d for d in tail)
    larger = c.rng.choice(
        ((2, *goal.shape), (3, *[1] * goal.ndim), tuple(3 if d == 1 else d for d in goal.shape))
    )
    shape = c.rng.choice((smaller, larger))
    extents = [d for d in shape if isinstance(d, int)]
    if isinstance(old, n.Const) and len(extents) == len(shape) and math.prod(extents) <= _MAX_CONSTANT:
        return c.reading(old, n.Const(pack(np.resize(unpack(old.array), extents))))
    return c.reading(old, c.parameter(replace(type, shape=shape)))


def _twice(c: _Change) -> n.Program:
    old, type = c.operand(lambda x, type: type.low is None and not _is_computed(c, x))
    earlier = editing.tensors(c.program.main, c.index)
    return c.reading(
        old, n.Var(c.pick([k for k, t in earlier.items() if t.like() == type and n.Var(k) != old]))
    )


def _no_op(c: _Change) -> n.Program:
    old, type = c.operand()
    options: list[n.Expr] = [
        old,
        n.Cast(old),
        n.Op("reshape", (old, n.Shape(type.shape))),
        n.Op("astype", (old,), {"dtype": type.dtype}),
        n.Op("permute_dims", (old,), {"axes": [*range(type.ndim)]}),
        n.Op("broadcast_to", (old, n.Shape(type.shape))),
        n.Item(n.Tuple((old,)), 0),
    ]
    if isinstance(value := c.rng.choice(options), n.Item):
        value = n.Item(c.w.bind(value.of, n.TupleType((type.like(),))), 0)
    return c.reading(old, c.w.bind(value, type))


def _exposed(c: _Change) -> n.Program:
    c.results.append(c.operand(lambda x, type: _is_computed(c, x) and x not in c.results)[0])
    return c.done()


def _second_consumer(c: _Change) -> n.Program:
    old, type = c.operand(lambda x, type: _is_computed(c, x))
    c.results.append(c.w.bind(n.Op("logical_not" if type.dtype == "bool" else "square", (old,)), type.like()))
    return c.done()


def _block(c: _Change) -> n.Program:
    """A binding leaves its dataflow block, which falls into two."""
    c.require(c.binding.dataflow)
    c.binding = replace(c.binding, dataflow=False)
    return c.done()


MUTATIONS: dict[str, Callable[[_Change], n.Program]] = {
    "dtype": _dtype,
    "rank": _rank,
    "extent": _extent,
    "swapped operands": _swapped,
    "constant or runtime operand": _constant_or_runtime,
    "attributes": _attributes,
    "broadcast": _broadcast,
    "value used twice": _twice,
    "no-op": _no_op,
    "interior output": _exposed,
    "second consumer": _second_consumer,
    "split block": _block,
}
#: Nothing is known of a foreign part but its signature.
_FOR_FOREIGN = ("no-op", "value used twice", "constant or runtime operand")


def _shapes(program: n.Program) -> dict[str, Any]:
    """By binding, the shapes of what it reads."""
    types = {**program.main.parameters, **{binding.name: binding.type for binding in program.bindings}}
    return {
        b.name: [
            x.array[1] if isinstance(x, n.Const) else tuple(n.dims_of(types.get(x.name)))
            for x in n.parts(b.value)
            if isinstance(x, n.Var | n.Const)
        ]
        for b in program.main.body.bindings
    }


def _check_shapes(before: n.Program, after: n.Program, spared: str) -> None:
    """The reference takes much that is ill-typed, so only some operators may get operands of new shapes."""
    old, new = _shapes(before), _shapes(after)
    for binding in after.main.body.bindings:
        value = binding.value
        lenient = isinstance(value, n.Var | n.Tuple | n.Item) or (
            isinstance(value, n.Op) and value.name in _ANY_SHAPE
        )
        if (
            not lenient
            and binding.name != spared
            and old.get(binding.name, new[binding.name]) != new[binding.name]
        ):
            raise Unevaluable("an operand has another shape")


def mutated(program: n.Program, rng: random.Random, kind: str | None = None) -> tuple[n.Program, str]:
    """A valid program, and the kind of change. Raises `Unevaluable` if none is found."""
    for _ in range(_ATTEMPTS):
        name = kind or rng.choice(_FOR_FOREIGN if program.foreign else list(MUTATIONS))
        try:
            changed = closed(MUTATIONS[name](change := _Change(program, rng)), {})[0]
            changed = changed if program.foreign else retyped(changed, rng)
            _check_shapes(program, changed, spared=change.binding.name if name == "attributes" else "")
        except Unevaluable:
            continue
        if changed != program and changed.main.body.bindings:
            return changed, name
    raise Unevaluable("no change fits")

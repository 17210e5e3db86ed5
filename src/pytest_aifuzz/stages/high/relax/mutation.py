"""Makes near misses: small changes to any program, which take it to the edge of what a pass expects.

A mutation raises `Unevaluable` where it does not apply.
"""

from __future__ import annotations

import math
import random
from collections.abc import Callable, Mapping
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
from .typed.generator import TypedGenerator
from .typed.policy import Policy
from .typed.scope import Scope

T = TypeVar("T")
_BROADCASTING = {"add", "subtract", "multiply", "divide", "maximum", "minimum"}
#: Given operands of other shapes, these fail in the reference wherever TVM would refuse them.
_ANY_SHAPE = {
    *_BROADCASTING,
    *("abs", "negative", "sigmoid", "tanh", "exp", "erf", "nn.relu", "nn.gelu", "nn.gelu_tanh", "nn.silu"),
    *(
        "nn.softmax",
        "astype",
        "concat",
        "flatten",
        "matmul",
        "mean",
        "permute_dims",
        "reshape",
        "sum",
        "take",
    ),
}
_ATTEMPTS = 12
_MAX_CONSTANT_ELEMENTS = 512


class Site:
    """One binding of `main`, chosen at random, with the means to make a change there."""

    def __init__(self, program: n.Program, rng: random.Random) -> None:
        self.program, self.rng, self.writer = program, rng, BindingWriter(program)
        self.parameters = dict(program.main.parameters)
        self.index = rng.randrange(len(program.main.body.bindings))
        self.binding = program.main.body.bindings[self.index]
        self.types = editing.tensors(program.main)
        self.results = editing.results_of(program.main.body)
        self.writer.dataflow = self.binding.dataflow

    @property
    def call(self) -> n.Op:
        if not isinstance(self.binding.value, n.Op):
            raise Unevaluable("it is no operator")
        return self.binding.value

    def type(self, operand: n.Expr) -> n.Tensor | None:
        """Return the type of a constant or a variable, if it is a tensor."""
        if isinstance(operand, n.Const):
            return n.Tensor(operand.array[1], np.dtype(operand.array[0]).name)
        return self.types.get(operand.name) if isinstance(operand, n.Var) else None

    def operand(
        self, fits: Callable[[n.Expr, n.Tensor], Any] = lambda x, type: True
    ) -> tuple[n.Expr, n.Tensor]:
        """Choose a tensor that the binding reads and that `fits`, and return it with its type."""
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
        """Give the mutation up unless the condition holds."""
        self.pick([None] if condition else [])

    def parameter(self, type: n.Type) -> n.Var:
        """Add a parameter to `main`."""
        self.parameters[name := self.writer.name()] = type
        return n.Var(name)

    def with_operand(self, old: n.Expr, new: n.Expr) -> n.Program:
        """Return the program with the first use of `old` in the binding replaced."""
        once = [new]
        return self.done(
            editing.everywhere(self.binding.value, lambda x: once.pop() if once and x == old else x)
        )

    def done(self, value: n.Expr | None = None) -> n.Program:
        """Return the program with what has been written before the binding, and `value` as the binding's own."""
        bindings = list(self.program.main.body.bindings)
        bindings[self.index : self.index + 1] = [
            *self.writer.bindings,
            replace(self.binding, value=value or self.binding.value),
        ]
        body = n.Body(tuple(bindings), editing.tuple_of(self.results))
        return editing.with_main(self.program, parameters=self.parameters, body=body, result=None)


def _require_solvable(c: Site, call: n.Op, goal: n.Type | None, dtype: str) -> None:
    """Give up unless one of the operator's solvers finds a call that gives the goal, in this dtype."""
    solvers = operators()[call.name].solvers * 3
    if not (
        isinstance(goal, n.Tensor) and goal.dtype == dtype and any(solve(goal, c.rng) for solve, _ in solvers)
    ):
        raise Unevaluable("an operator may not take that dtype")


def _dtype(c: Site) -> n.Program:
    """Replace one dtype everywhere at once, if each operator can give the new one."""
    old = c.operand()[1].dtype
    new = c.pick([dtype for dtype in ("float16", "float32", "float64", "int32", "int64") if dtype != old])
    if c.program.kernels or c.program.foreign or old in ("bool", "int64"):
        raise Unevaluable("kernels, conditions and indices keep their types")
    both_float = "float" in old and "float" in new

    def change(node: Any) -> Any:
        if isinstance(node, n.Binding) and isinstance(node.value, n.Op) and not both_float:
            _require_solvable(c, node.value, node.type, new)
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


def _rank(c: Site) -> n.Program:
    """Replace an operand with a parameter that has one axis more or less."""
    old, type = c.operand(lambda x, type: x not in c.results)
    shapes = [(1, *type.shape), (2, *type.shape), type.shape[1:], (*type.shape, 1)]
    return c.with_operand(old, c.parameter(replace(type, shape=c.rng.choice(shapes))))


def _extent(c: Site) -> n.Program:
    """Make one extent equal to another, or to 1. Such extents let a pass get away with a wrong axis."""
    extents = sorted({d for type in c.types.values() for d in type.shape if isinstance(d, int)})
    if c.program.kernels or c.program.foreign:
        raise Unevaluable("a kernel has extents of its own")
    return editing.resized(c.program, {c.pick([d for d in extents if d > 1]): c.pick([1, *extents])})


def _swap_operands(c: Site) -> n.Program:
    """Reverse the operands of a binary operator, or the fields of a tuple operand."""
    call = c.call
    if len(call.args) == 1 and isinstance(parts := call.args[0], n.Tuple) and call.name in _ANY_SHAPE:
        return c.done(replace(call, args=(n.Tuple(parts.fields[::-1]),)))
    same = len(call.args) == 2 and c.type(call.args[0]) and c.type(call.args[0]) == c.type(call.args[1])
    c.require(same or call.name in _BROADCASTING)
    return c.done(replace(call, args=call.args[::-1]))


def _constant_or_runtime(c: Site) -> n.Program:
    """Replace a constant operand with a parameter, or a parameter with a constant."""
    old, type = c.operand(lambda x, type: isinstance(x, n.Const) or getattr(x, "name", "") in c.parameters)
    if isinstance(old, n.Const):
        array = unpack(old.array)
        if type.dtype != "bool" and array.size:
            c.require(np.isfinite(array).all() and np.abs(array.astype(float)).max() < 1e30)
            type = type.within(float(array.min()), float(array.max()))
        return c.with_operand(old, c.parameter(type))
    c.require(
        type.static and math.prod(d for d in type.shape if isinstance(d, int)) <= _MAX_CONSTANT_ELEMENTS
    )
    values = draw(type, {}, Tensors(c.rng))
    if type.low is None and c.rng.random() < 0.3:
        values = np.full_like(values, c.rng.choice((0, 1)))
    return c.with_operand(old, n.Const(pack(values)))


def _attributes(c: Site) -> n.Program:
    """Replace the call with whatever else its solver proposes for the same type. Operands stay where they fit."""
    call, goal = c.call, c.binding.type
    if not isinstance(goal, n.Tensor) or not operators()[call.name].solvers:
        raise Unevaluable("it has no solver")
    if call.name == "permute_dims" and c.rng.random() < 0.5:
        orders = (None, [*range(goal.ndim)], c.rng.sample(range(goal.ndim), goal.ndim))
        return c.done(replace(call, attributes={"axes": c.rng.choice(orders)}))
    spare = [(part, type) for part in n.parts(call) if (type := c.type(part))]

    class Reusing(TypedGenerator):
        """Gives the solver the call's old operands, each at most once, and else new parameters."""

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


def _is_computed(c: Site, x: n.Expr) -> bool:
    return isinstance(x, n.Var) and x.name not in c.parameters


def _broadcast(c: Site) -> n.Program:
    """Give an operand another shape that broadcasts with the other, and may make the result larger."""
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
    if (
        isinstance(old, n.Const)
        and len(extents) == len(shape)
        and math.prod(extents) <= _MAX_CONSTANT_ELEMENTS
    ):
        return c.with_operand(old, n.Const(pack(np.resize(unpack(old.array), extents))))
    return c.with_operand(old, c.parameter(replace(type, shape=shape)))


def _use_twice(c: Site) -> n.Program:
    """Replace a parameter or constant with an earlier value of the same type."""
    old, type = c.operand(lambda x, type: type.low is None and not _is_computed(c, x))
    earlier = editing.tensors(c.program.main, c.index)
    return c.with_operand(
        old, n.Var(c.pick([k for k, t in earlier.items() if t.like() == type and n.Var(k) != old]))
    )


def _no_op(c: Site) -> n.Program:
    """Pass an operand through a binding that leaves it as it is."""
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
        value = n.Item(c.writer.bind(value.of, n.TupleType((type.like(),))), 0)
    return c.with_operand(old, c.writer.bind(value, type))


def _interior_output(c: Site) -> n.Program:
    """Return an intermediate value from `main` too."""
    c.results.append(c.operand(lambda x, type: _is_computed(c, x) and x not in c.results)[0])
    return c.done()


def _second_consumer(c: Site) -> n.Program:
    """Give an intermediate value another reader, whose result `main` returns."""
    old, type = c.operand(lambda x, type: _is_computed(c, x))
    c.results.append(
        c.writer.bind(n.Op("logical_not" if type.dtype == "bool" else "square", (old,)), type.like())
    )
    return c.done()


def _split_block(c: Site) -> n.Program:
    """Move the binding out of its dataflow block, which falls into two."""
    c.require(c.binding.dataflow)
    c.binding = replace(c.binding, dataflow=False)
    return c.done()


#: The names are part of the origins of cases.
MUTATIONS: dict[str, Callable[[Site], n.Program]] = {
    "dtype": _dtype,
    "rank": _rank,
    "extent": _extent,
    "swapped operands": _swap_operands,
    "constant or runtime operand": _constant_or_runtime,
    "attributes": _attributes,
    "broadcast": _broadcast,
    "value used twice": _use_twice,
    "no-op": _no_op,
    "interior output": _interior_output,
    "second consumer": _second_consumer,
    "split block": _split_block,
}
#: Nothing is known of a foreign part but its signature.
_FOR_FOREIGN = ("no-op", "value used twice", "constant or runtime operand")


def _shapes(program: n.Program) -> dict[str, Any]:
    """Return, by binding of `main`, the shapes of what it reads."""
    types = {**program.main.parameters, **{binding.name: binding.type for binding in program.bindings}}
    return {
        b.name: [
            x.array[1] if isinstance(x, n.Const) else tuple(n.dims_of(types.get(x.name)))
            for x in n.parts(b.value)
            if isinstance(x, n.Var | n.Const)
        ]
        for b in program.main.body.bindings
    }


def _takes_any_shape(value: n.Expr) -> bool:
    return isinstance(value, n.Var | n.Tuple | n.Item) or (
        isinstance(value, n.Op) and value.name in _ANY_SHAPE
    )


def _check_shapes(before: n.Program, after: n.Program, spared: str) -> None:
    """Raise `Unevaluable` if a binding other than `spared` has operands of new shapes that it may not take.

    The reference takes much that is ill-typed, so a successful run does not show that the program is valid.
    """
    old, new = _shapes(before), _shapes(after)
    for binding in after.main.body.bindings:
        if _takes_any_shape(binding.value) or binding.name == spared:
            continue
        if binding.name in old and old[binding.name] != new[binding.name]:
            raise Unevaluable("an operand has another shape")


def mutated(
    program: n.Program,
    rng: random.Random,
    kind: str | None = None,
    edits: Mapping[str, Callable[[Site], n.Program]] = MUTATIONS,
) -> tuple[n.Program, str]:
    """Return a valid mutant of the program, and the kind of change. Raise `Unevaluable` if none is found."""
    for _ in range(_ATTEMPTS):
        name = kind or rng.choice(_FOR_FOREIGN if program.foreign else list(MUTATIONS))
        try:
            site = Site(program, rng)
            changed, _ = closed(edits[name](site), {})
            if not program.foreign:
                changed = retyped(changed, rng)
            _check_shapes(program, changed, spared=site.binding.name if name == "attributes" else "")
        except Unevaluable:
            continue
        if changed != program and changed.main.body.bindings:
            return changed, name
    raise Unevaluable("no change fits")

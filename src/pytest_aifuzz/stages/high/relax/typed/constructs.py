"""The ways to give a goal, other than a leaf. Each returns None if it cannot."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING

import numpy as np
from msgspec.structs import replace

from .....core.arrays import pack
from .....programs.relax import nodes as n
from .....programs.relax.cases import free_symbols
from .....programs.tir.nodes import Arith, const
from . import kernels, solving

if TYPE_CHECKING:
    from .generator import Scope, TypedGenerator

#: Starts the name of a function that calls itself.
RECURSIVE = "again"
_CONDITION = n.Tensor((), "bool")
_COUNTER = n.Tensor((), "int32")


def other(g: TypedGenerator, goal: n.Type, scope: Scope) -> n.Expr:
    """A shape or a primitive value."""
    if g.rng.random() < 0.3 and (found := g.parameter(goal, scope)):
        return found
    if isinstance(goal, n.PrimType):
        options: list[n.Dim] = [0, 3, *g.symbols, *(Arith("+", (symbol, 1)) for symbol in g.symbols)]
        value = g.rng.choice(options)
        return n.Prim(value if goal.dtype == "int64" else const(g.rng.randint(-4, 4) / 2, goal.dtype))
    assert isinstance(goal, n.ShapeType)
    if g.wants("shape", 0.5):
        return g.emit(scope, n.Op("shape_of", (g.solve(g.goal().like(goal.dims), scope),)), goal)
    return n.Shape(goal.dims)


def any_type(g: TypedGenerator) -> n.Type:
    if g.wants("shape", 0.2):
        return n.ShapeType(g.goal().shape)
    return n.PrimType(g.rng.choice(("int64", "int64", "float32"))) if g.wants("primitive", 0.2) else g.goal()


def _tuple(g: TypedGenerator, goal: n.Tensor, scope: Scope) -> n.Expr:
    types = [any_type(g) for _ in range(g.rng.randint(0, 2))]
    types.insert(index := g.rng.randint(0, len(types)), goal)
    type = n.TupleType(tuple(types))
    whole = g.emit(scope, n.Tuple(tuple(g.solve(field, scope) for field in types)), type)
    if g.rng.random() < 0.3:
        whole = g.emit(scope, n.Item(g.emit(scope, n.Tuple((whole,)), n.TupleType((type,))), 0), type)
    return g.emit(scope, n.Item(whole, index), goal)


def _if(g: TypedGenerator, goal: n.Tensor, scope: Scope) -> n.Expr:
    condition = g.solve(_CONDITION, scope)
    then, otherwise = (g.body(inner, g.solve(goal, inner)) for inner in (scope.inner(), scope.inner()))
    return g.emit(scope, n.If(condition, then, otherwise), goal)


def _match_cast(g: TypedGenerator, goal: n.Tensor, scope: Scope) -> n.Expr:
    rng, source = g.rng, goal
    if g.policy.shapes == "fallible" and goal.ndim and rng.random() < 0.8:
        axis = rng.randrange(goal.ndim)
        source = goal.like(
            [rng.choice(g.symbols) if index == axis else d for index, d in enumerate(goal.shape)]
        )
    value, way = g.solve(source, scope), rng.randrange(3)
    if way == 0 or source != goal:
        vague = n.Vague("tensor", rng.choice((goal.ndim, -1)), goal.dtype)
        value = g.emit(scope, n.Cast(value), vague, share=False)
    elif way == 1 and g.symbols and goal.ndim:
        renamed = goal.like([g.name("q") for _ in goal.shape])
        value = g.emit(scope, n.Cast(value), renamed, share=False)
        value = (
            g.emit(scope, n.Op("flip", (value,), {"axis": 0}), renamed, share=False)
            if g.operators.get("flip")
            else value
        )
    return g.emit(scope, n.Cast(value), goal)


def _function(g: TypedGenerator, goal: n.Tensor, inner: Scope) -> n.Function:
    assert inner.parameters is not None
    result = g.solve(goal, inner)
    if g.rng.random() < 0.2:
        g.parameter(any_type(g), inner)
    return n.Function(inner.parameters, g.body(inner, result), goal)


def _call(g: TypedGenerator, name: str, function: n.Function, scope: Scope) -> n.Expr:
    arguments = tuple(g.solve(type, scope) for type in function.parameters.values())
    return g.emit(scope, n.Call(name, arguments), function.result)


def with_symbols(g: TypedGenerator, function: n.Function) -> n.Function:
    """A function of the module knows only the symbolic variables of its parameters."""
    free = tuple(free_symbols(function))
    return (
        replace(function, parameters={g.name("x"): n.ShapeType(free), **function.parameters})
        if free
        else function
    )


def _private_function(g: TypedGenerator, goal: n.Tensor, scope: Scope) -> n.Expr:
    earlier = [name for name, function in g.functions.items() if function.result == goal]
    if not earlier:
        function = with_symbols(g, _function(g, goal, type(scope)({})))
        g.functions[name := g.name("function")] = function
    name = g.rng.choice(earlier) if earlier else name
    return _call(g, name, g.functions[name], scope)


def _local_function(capturing: bool) -> Callable[[TypedGenerator, n.Tensor, Scope], n.Expr]:
    def make(g: TypedGenerator, goal: n.Tensor, scope: Scope) -> n.Expr:
        inner = type(scope)({})
        if capturing:
            captured = g.solve(goal, scope)
            captured = captured if isinstance(captured, n.Var) else g.emit(scope, captured, goal)
            inner.visible = dict(scope.visible)
        function = _function(g, goal, inner)
        if capturing and n.reads(function).isdisjoint(scope.visible):
            mixed = n.Binding(
                g.name("v"),
                n.Op("logical_xor" if goal.dtype == "bool" else "maximum", (captured, function.body.result)),
                goal,
            )
            function = replace(function, body=n.Body((*function.body.bindings, mixed), n.Var(mixed.name)))
        return _call(g, g.emit(scope, function, None).name, function, scope)

    return make


def _recursion(g: TypedGenerator, goal: n.Tensor, scope: Scope) -> n.Expr | None:
    """Applies a step as many times as its counter says."""
    name, state, counter = g.name(RECURSIVE), g.name("x"), g.name("x")
    parameters: dict[str, n.Type] = {state: goal, counter: _COUNTER.within(0, 3)}
    parameters |= {g.name("x"): n.ShapeType(g.symbols)} if g.symbols else {}
    outer, step = type(scope)(None), type(scope)(None, {state: goal})
    zero, one = (n.Const(pack(np.array(value, "int32"))) for value in (0, 1))
    more = g.emit(outer, n.Op("greater", (n.Var(counter), zero)), _CONDITION)
    arguments = (g.solve(goal, step), g.emit(step, n.Op("subtract", (n.Var(counter), one)), _COUNTER))
    result = g.emit(step, n.Call(name, (*arguments, *map(n.Var, list(parameters)[2:]))), goal)
    chosen = g.emit(outer, n.If(more, g.body(step, result), n.Body((), n.Var(state))), goal)
    g.functions[name] = n.Function(parameters, g.body(outer, chosen), goal)
    return _call(g, name, g.functions[name], scope)


def _call_tir(g: TypedGenerator, goal: n.Tensor, scope: Scope) -> n.Expr | None:
    if goal.dtype == "bool" or any(isinstance(d, Arith) for d in goal.shape):
        return None
    kernel, operands = kernels.make(goal, g.rng)
    arguments = tuple(g.solve(type, scope) for type in operands)
    g.kernels[name := g.name("kernel")] = kernel
    return g.emit(scope, n.CallTir(name, arguments, goal), goal)


MAKERS: dict[str, Callable[[TypedGenerator, n.Tensor, Scope], n.Expr | None]] = {
    "operator": solving.operator,
    "tuple": _tuple,
    "if": _if,
    "match_cast": _match_cast,
    "private function": _private_function,
    "local function": _local_function(capturing=False),
    "closure": _local_function(capturing=True),
    "recursion": _recursion,
    "call_tir": _call_tir,
}

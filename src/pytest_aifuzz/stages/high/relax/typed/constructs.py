"""Holds the ways to give a goal, other than a leaf. Each returns None if it cannot."""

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
from .scope import Scope

if TYPE_CHECKING:
    from .generator import TypedGenerator

#: Starts the name of a function that calls itself.
RECURSIVE = "again"
_CONDITION = n.Tensor((), "bool")
_COUNTER = n.Tensor((), "int32")


def non_tensor(g: TypedGenerator, goal: n.Type, scope: Scope) -> n.Expr:
    """Return a shape or a primitive value of the type `goal`."""
    if g.rng.random() < 0.3 and (found := g.parameter(goal, scope)):
        return found
    if isinstance(goal, n.PrimType):
        options: list[n.Dim] = [0, 3, *g.symbols, *(Arith("+", (symbol, 1)) for symbol in g.symbols)]
        value = g.rng.choice(options)
        return n.Prim(value if goal.dtype == "int64" else const(g.rng.randint(-4, 4) / 2, goal.dtype))
    assert isinstance(goal, n.ShapeType)
    if g.wants("shape", 0.5):
        return g.emit(scope, n.Op("shape_of", (g.solve(g.random_tensor().like(goal.dims), scope),)), goal)
    return n.Shape(goal.dims)


def any_type(g: TypedGenerator) -> n.Type:
    """Return the type of a tensor, or less often of a shape or a primitive value."""
    if g.wants("shape", 0.2):
        return n.ShapeType(g.random_tensor().shape)
    if g.wants("primitive", 0.2):
        return n.PrimType(g.rng.choice(("int64", "int64", "float32")))
    return g.random_tensor()


def _tuple(g: TypedGenerator, goal: n.Tensor, scope: Scope) -> n.Expr:
    """Put the goal in a tuple, which may be nested in another, and take it out again."""
    types = [any_type(g) for _ in range(g.rng.randint(0, 2))]
    index = g.rng.randint(0, len(types))
    types.insert(index, goal)
    type = n.TupleType(tuple(types))
    whole = g.emit(scope, n.Tuple(tuple(g.solve(field, scope) for field in types)), type)
    if g.rng.random() < 0.3:
        whole = g.emit(scope, n.Item(g.emit(scope, n.Tuple((whole,)), n.TupleType((type,))), 0), type)
    return g.emit(scope, n.Item(whole, index), goal)


def _if(g: TypedGenerator, goal: n.Tensor, scope: Scope) -> n.Expr:
    """Give the goal in both branches of an `if`."""
    condition = g.solve(_CONDITION, scope)
    then, otherwise = (g.body(inner, g.solve(goal, inner)) for inner in (scope.inner(), scope.inner()))
    return g.emit(scope, n.If(condition, then, otherwise), goal)


def _match_cast(g: TypedGenerator, goal: n.Tensor, scope: Scope) -> n.Expr:
    """Cast a value to the goal, directly or by way of a vaguer type or of new symbolic variables.

    Under the policy "fallible" the value may have another extent than the goal, so the cast can fail at run time.
    """
    rng, source = g.rng, goal
    if g.policy.shapes == "fallible" and goal.ndim and rng.random() < 0.8:
        axis = rng.randrange(goal.ndim)
        source = goal.like(
            [rng.choice(g.symbols) if index == axis else d for index, d in enumerate(goal.shape)]
        )
    value = g.solve(source, scope)
    detour = rng.choice(("vague type", "new symbols", "none"))
    if detour == "vague type" or source != goal:
        vague = n.Vague("tensor", rng.choice((goal.ndim, -1)), goal.dtype)
        value = g.emit(scope, n.Cast(value), vague, share=False)
    elif detour == "new symbols" and g.symbols and goal.ndim:
        renamed = goal.like([g.name("q") for _ in goal.shape])
        value = g.emit(scope, n.Cast(value), renamed, share=False)
        if g.operators.get("flip"):
            value = g.emit(scope, n.Op("flip", (value,), {"axis": 0}), renamed, share=False)
    return g.emit(scope, n.Cast(value), goal)


def _function(g: TypedGenerator, goal: n.Tensor, inner: Scope) -> n.Function:
    """Return a function that gives the goal. Some have a parameter that they do not use."""
    assert inner.parameters is not None
    result = g.solve(goal, inner)
    if g.rng.random() < 0.2:
        g.parameter(any_type(g), inner)
    return n.Function(inner.parameters, g.body(inner, result), goal)


def _call(g: TypedGenerator, name: str, function: n.Function, scope: Scope) -> n.Expr:
    """Bind a call of the function, with new arguments."""
    arguments = tuple(g.solve(type, scope) for type in function.parameters.values())
    return g.emit(scope, n.Call(name, arguments), function.result)


def with_symbols(g: TypedGenerator, function: n.Function) -> n.Function:
    """Return the function with a shape parameter for its free symbolic variables, if it has any.

    A function of the module knows only the symbolic variables of its parameters.
    """
    free = tuple(free_symbols(function))
    if not free:
        return function
    return replace(function, parameters={g.name("x"): n.ShapeType(free), **function.parameters})


def _private_function(g: TypedGenerator, goal: n.Tensor, scope: Scope) -> n.Expr:
    """Call a function of the module that gives the goal. If there is none yet, add one."""
    if earlier := [name for name, function in g.functions.items() if function.result == goal]:
        name = g.rng.choice(earlier)
    else:
        function = with_symbols(g, _function(g, goal, Scope({})))
        name = g.name("function")
        g.functions[name] = function
    return _call(g, name, g.functions[name], scope)


def _local_function(g: TypedGenerator, goal: n.Tensor, scope: Scope) -> n.Expr:
    """Define a function that reads only its parameters, and call it."""
    function = _function(g, goal, Scope({}))
    return _call(g, g.emit(scope, function, None).name, function, scope)


def _closure(g: TypedGenerator, goal: n.Tensor, scope: Scope) -> n.Expr:
    """Define a function that captures at least one variable, and call it."""
    captured = g.solve(goal, scope)
    if not isinstance(captured, n.Var):
        captured = g.emit(scope, captured, goal)
    function = _function(g, goal, Scope({}, dict(scope.visible)))
    if n.reads(function).isdisjoint(scope.visible):
        combine = "logical_xor" if goal.dtype == "bool" else "maximum"
        mixed = n.Binding(g.name("v"), n.Op(combine, (captured, function.body.result)), goal)
        function = replace(function, body=n.Body((*function.body.bindings, mixed), n.Var(mixed.name)))
    return _call(g, g.emit(scope, function, None).name, function, scope)


def _recursion(g: TypedGenerator, goal: n.Tensor, scope: Scope) -> n.Expr | None:
    """Add a function that applies a step as many times as its counter says, and call it."""
    name, state, counter = g.name(RECURSIVE), g.name("x"), g.name("x")
    parameters: dict[str, n.Type] = {state: goal, counter: _COUNTER.within(0, 3)}
    if g.symbols:
        parameters[g.name("x")] = n.ShapeType(g.symbols)
    outer, step = Scope(None), Scope(None, {state: goal})
    zero, one = (n.Const(pack(np.array(value, "int32"))) for value in (0, 1))
    more = g.emit(outer, n.Op("greater", (n.Var(counter), zero)), _CONDITION)
    arguments = (g.solve(goal, step), g.emit(step, n.Op("subtract", (n.Var(counter), one)), _COUNTER))
    result = g.emit(step, n.Call(name, (*arguments, *map(n.Var, list(parameters)[2:]))), goal)
    chosen = g.emit(outer, n.If(more, g.body(step, result), n.Body((), n.Var(state))), goal)
    g.functions[name] = n.Function(parameters, g.body(outer, chosen), goal)
    return _call(g, name, g.functions[name], scope)


def _call_tir(g: TypedGenerator, goal: n.Tensor, scope: Scope) -> n.Expr | None:
    """Add a small kernel that gives the goal, and call it."""
    if goal.dtype == "bool" or any(isinstance(d, Arith) for d in goal.shape):
        return None
    kernel, operands = kernels.make(goal, g.rng)
    arguments = tuple(g.solve(type, scope) for type in operands)
    g.kernels[name := g.name("kernel")] = kernel
    return g.emit(scope, n.CallTir(name, arguments, goal), goal)


#: By the names that `Policy.constructs` weighs them under.
MAKERS: dict[str, Callable[[TypedGenerator, n.Tensor, Scope], n.Expr | None]] = {
    "operator": solving.operator,
    "tuple": _tuple,
    "if": _if,
    "match_cast": _match_cast,
    "private function": _private_function,
    "local function": _local_function,
    "closure": _closure,
    "recursion": _recursion,
    "call_tir": _call_tir,
}

"""Lists the known ways to be ill-typed. Each gives one wrong expression, on operands that are well-typed."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING

from msgspec.structs import replace

from .....programs.relax import nodes as n
from . import kernels

if TYPE_CHECKING:
    from .generator import TypedGenerator
    from .scope import Scope

Fault = Callable[["TypedGenerator", "Scope"], n.Expr]
_BINARY = ("add", "subtract", "multiply", "maximum")


def _tensor(g: TypedGenerator, scope: Scope, *shape: int, dtype: str = "float32") -> n.Expr:
    """Return a well-typed tensor of this shape."""
    return g.solve(n.Tensor(shape, dtype), scope)


def _pair(g: TypedGenerator, scope: Scope) -> n.Expr:
    """Return a tuple of two tensors."""
    type = n.Tensor((2,), "float32")
    return g.emit(scope, n.Tuple((_tensor(g, scope, 2), _tensor(g, scope, 2))), n.TupleType((type, type)))


def _callee(g: TypedGenerator, result: n.Type | None = None) -> str:
    """Add an identity function on 2 by 3 floats that is declared to give `result`, and return its name."""
    type, parameter = n.Tensor((2, 3), "float32"), g.name("x")
    g.functions[name := g.name("function")] = n.Function(
        {parameter: type}, n.Body((), n.Var(parameter)), result or type
    )
    return name


def _condition(g: TypedGenerator, scope: Scope) -> n.Expr:
    """Return an `if` whose condition is no boolean scalar."""
    wrong = _pair(g, scope) if g.rng.random() < 0.5 else _tensor(g, scope, 2, dtype="bool")
    branch = n.Body((), _tensor(g, scope, 2))
    return n.If(wrong, branch, branch)


def _kernel_call(g: TypedGenerator, scope: Scope) -> n.Expr:
    """Return a `call_tir` whose declared result is not what its kernel writes."""
    goal = n.Tensor((2, 3), "float32")
    kernel, operands = kernels.make(goal, g.rng)
    g.kernels[name := g.name("kernel")] = kernel
    return n.CallTir(
        name,
        tuple(g.solve(type, scope) for type in operands),
        g.rng.choice([goal.like((3, 3)), goal.like(dtype="int32")]),
    )


FAULTS: dict[str, Fault] = {
    "mixed dtypes": lambda g, s: n.Op(
        g.rng.choice(_BINARY), (_tensor(g, s, 3), _tensor(g, s, 3, dtype=g.rng.choice(("int32", "float64"))))
    ),
    "no broadcast": lambda g, s: n.Op(
        g.rng.choice(_BINARY), (_tensor(g, s, 2, 3), _tensor(g, s, g.rng.choice((2, 4))))
    ),
    "inner extents": lambda g, s: n.Op("matmul", (_tensor(g, s, 2, 3), _tensor(g, s, 4, 2))),
    "reshape size": lambda g, s: n.Op("reshape", (_tensor(g, s, 2, 3), n.Shape((g.rng.choice((4, 5, 7)),)))),
    "concat ranks": lambda g, s: n.Op("concat", (n.Tuple((_tensor(g, s, 2, 3), _tensor(g, s, 3))),)),
    "axis out of range": lambda g, s: n.Op(
        g.rng.choice(("sum", "nn.softmax", "argmax", "flip")),
        (_tensor(g, s, 2, 3),),
        {"axis": g.rng.choice((2, -3))},
    ),
    "integers for floats": lambda g, s: n.Op(
        g.rng.choice(("nn.softmax", "exp", "sqrt")), (_tensor(g, s, 3, dtype="int32"),)
    ),
    "tuple for tensor": lambda g, s: n.Op(g.rng.choice(("abs", "flatten", "nn.relu")), (_pair(g, s),)),
    "item out of range": lambda g, s: n.Item(_pair(g, s), g.rng.choice((2, 5))),
    "argument count": lambda g, s: n.Call(_callee(g), (_tensor(g, s, 2, 3),) * g.rng.choice((0, 2))),
    "argument type": lambda g, s: n.Call(
        _callee(g),
        (g.rng.choice([_tensor(g, s, 3, 3), _tensor(g, s, 2, 3, dtype="int32"), _tensor(g, s, 6)]),),
    ),
    "result type": lambda g, s: n.Call(_callee(g, n.Tensor((2, 3), "int32")), (_tensor(g, s, 2, 3),)),
    "condition": _condition,
    "kernel signature": _kernel_call,
    "unbound variable": lambda g, s: n.Op("abs", (n.Var(g.name("v")),)),
    # It is bound in a dataflow block that does not give it out.
    "escape": lambda g, s: n.Op("abs", (_tensor(g, s, 2),)),
}


def inject(g: TypedGenerator, scope: Scope, kind: str) -> n.Body:
    """Return the body of `main`, which ends in a fault of this kind."""
    value = FAULTS[kind](g, scope)
    body = g.body(scope, n.Var(name := g.name("v")))
    return replace(
        body, bindings=(*body.bindings, n.Binding(name, value, dataflow=kind == "escape", fault=kind))
    )

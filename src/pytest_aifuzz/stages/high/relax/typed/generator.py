"""Starts from a goal type, chooses an expression that can give it, and does the same for its operands."""

from __future__ import annotations

import itertools
import random
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np
from msgspec.structs import replace

from .....core.arrays import pack
from .....programs.onnx.nodes.tensors import Tensors
from .....programs.relax import nodes as n
from .....programs.relax.cases import draw
from .....programs.tir.nodes import Arith, Kernel
from . import constructs, solving
from .policy import CONSTRUCTS, Policy

_MAX_DEPTH = 6
_UNIFORM = 0.35
_MAX_CONSTANT = 32
_DTYPES = {
    "float32": 12,
    "float64": 2,
    "float16": 1,
    "int32": 2,
    "int64": 2,
    "int8": 1,
    "uint8": 1,
    "bool": 1.5,
}
_RANKS = (0, 1, 1, 1, 2, 2, 2, 2, 3, 3, 3, 4, 4, 5)


@dataclass
class Scope:
    """A body that is being written."""

    #: Where a new parameter goes. None allows only constants.
    parameters: dict[str, n.Type] | None
    #: The variables that may be used again.
    visible: dict[str, n.Type] = field(default_factory=dict)
    bindings: list[n.Binding] = field(default_factory=list)

    def inner(self) -> Scope:
        return Scope(self.parameters, dict(self.visible))


class TypedGenerator:
    def __init__(
        self, rng: random.Random, policy: Policy, operators: Mapping[str, float], dtypes: Sequence[str]
    ) -> None:
        self.rng = rng
        self.policy = policy
        self.operators = operators
        self.weights = {**CONSTRUCTS, **policy.constructs}
        self.dtypes = {name: weight for name, weight in _DTYPES.items() if not dtypes or name in dtypes}
        self.symbols = () if policy.shapes == "static" else ("n", "m")
        self.functions: dict[str, n.Function] = {}
        self.kernels: dict[str, Kernel] = {}
        self.tensors = Tensors(rng)
        #: How many more operators and constructs are wanted.
        self.left = rng.randint(*policy.size)
        self._depth = 0
        self._numbers = itertools.count()

    def name(self, stem: str) -> str:
        return f"{stem}{next(self._numbers)}"

    def wants(self, construct: str, usually: float) -> bool:
        return self.rng.random() < usually * self.weights[construct]

    def goal(self) -> n.Tensor:
        rng, rank = self.rng, self.rng.choice(_RANKS)
        shape: list[n.Dim] = [rng.choice((1, 2, 2, 3, 4) if rank < 4 else (1, 2, 2)) for _ in range(rank)]
        for axis in rng.sample(range(rank), min(rank, rng.randint(1, 2))) if self.symbols else ():
            symbol = rng.choice(self.symbols)
            options: list[n.Dim] = [*[symbol] * 8, Arith("*", (symbol, 2)), Arith("+", (symbol, 1))]
            shape[axis] = rng.choice(options)
        return n.Tensor(tuple(shape), rng.choices(list(self.dtypes), list(self.dtypes.values()))[0])

    def emit(
        self, scope: Scope, value: n.Expr, type: n.Type | None, solver: str = "", share: bool = True
    ) -> n.Var:
        binding = n.Binding(self.name("v"), value, type, solver=solver)
        scope.bindings.append(binding)
        if share and type:
            scope.visible[binding.name] = type
        return n.Var(binding.name)

    def may_flow(self, binding: n.Binding) -> bool:
        """Control flow, recursion and function definitions cannot be in a dataflow block."""
        value = binding.value
        return not (
            n.bodies(value) or (isinstance(value, n.Call) and value.callee.startswith(constructs.RECURSIVE))
        )

    def body(self, scope: Scope, result: n.Expr) -> n.Body:
        bindings, dataflow = [], self.wants("dataflow", 0.6)
        for binding in scope.bindings:
            dataflow = self.wants("dataflow", 0.6) if self.rng.random() < 0.15 else dataflow
            bindings.append(replace(binding, dataflow=dataflow and self.may_flow(binding)))
        return n.Body(tuple(bindings), result)

    def solve(self, goal: n.Type, scope: Scope) -> n.Expr:
        """A leaf of the type `goal`. Whatever it needs is bound in `scope` first."""
        if not isinstance(goal, n.Tensor):
            return constructs.other(self, goal, scope)
        if self.left <= 0 or self._depth >= _MAX_DEPTH or goal.ndim > 5:
            return self.leaf(goal, scope)
        if goal.low is not None and goal.high is not None:
            return self._bounded(goal, goal.low, goal.high, scope)
        # The root must compute something, and so should most operands near it.
        names = [
            name
            for name in (*constructs.MAKERS, *_LEAVES)
            if self.weights[name] and (self._depth or name not in _LEAVES)
        ]
        self._depth += 1
        try:
            for name in self.rng.choices(names, [self.weights[name] for name in names], k=4):
                self.left -= name not in _LEAVES
                if (found := (constructs.MAKERS | _LEAVES)[name](self, goal, scope)) is not None:
                    return found
                self.left += name not in _LEAVES
        finally:
            self._depth -= 1
        return self.leaf(goal, scope)

    def _bounded(self, goal: n.Tensor, low: float, high: float, scope: Scope) -> n.Expr:
        """Nothing is known about the values of an expression until it is clipped."""
        if not self.operators.get("clip") or self.rng.random() < 0.5:
            return self.leaf(goal, scope)
        self.left -= 1
        limits = [max(low, 0) if goal.dtype[0] == "u" else low, high]
        numbers = [solving.primitive(float(x) if "float" in goal.dtype else int(x)) for x in limits]
        return self.emit(scope, n.Op("clip", (self.solve(goal.like(), scope), *numbers)), goal)

    def leaf(self, goal: n.Tensor, scope: Scope) -> n.Expr:
        found = self.reuse(goal, scope) if self.wants("reuse", 0.05) else None
        found = found or (self.constant(goal, scope) if self.wants("constant", 0.3) else None)
        return found or self.parameter(goal, scope) or self.constant(goal, scope) or self._spread(goal, scope)

    def _spread(self, goal: n.Tensor, scope: Scope) -> n.Expr:
        value = n.Const(pack(draw(replace(goal, shape=()), {}, self.tensors)))
        return self.emit(scope, n.Op("broadcast_to", (value, n.Shape(goal.shape))), goal)

    def reuse(self, goal: n.Tensor, scope: Scope) -> n.Expr | None:
        names = [
            name
            for name, type in scope.visible.items()
            if type == goal or (goal.low is None and isinstance(type, n.Tensor) and type.like() == goal)
        ]
        return n.Var(self.rng.choice(names)) if names else None

    def parameter(self, goal: n.Type, scope: Scope) -> n.Expr | None:
        if scope.parameters is None:
            return None
        name = self.name("x")
        scope.parameters[name] = scope.visible[name] = goal
        return n.Var(name)

    def constant(self, goal: n.Tensor, scope: Scope, most: int = _MAX_CONSTANT) -> n.Expr | None:
        small = goal.static and np.prod([size for size in goal.shape if isinstance(size, int)]) <= most
        if not small:
            return None
        values = draw(goal, {}, self.tensors)
        # Rewrites look for constants that are all ones, all zeros or the like, in any shape.
        if self.rng.random() < _UNIFORM:
            low, high = -1 if goal.low is None else goal.low, 2 if goal.high is None else goal.high
            neat = [x for x in (0, 1, 1, 2, -1) if low <= x <= high and (x >= 0 or values.dtype.kind in "fi")]
            values = np.full_like(values, self.rng.choice(neat)) if neat else values
        return n.Const(pack(values))


_LEAVES = {
    "reuse": TypedGenerator.reuse,
    "parameter": TypedGenerator.parameter,
    "constant": TypedGenerator.constant,
}

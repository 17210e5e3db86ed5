"""Starts from a goal type, chooses an expression that can give it, and does the same for its operands."""

from __future__ import annotations

import itertools
import random
from collections.abc import Mapping, Sequence

import numpy as np
from msgspec.structs import replace

from .....core.arrays import pack
from .....programs.onnx.nodes.tensors import Tensors
from .....programs.relax import nodes as n
from .....programs.relax.cases import draw
from .....programs.tir.nodes import Arith, Kernel
from . import constructs, solving
from .policy import CONSTRUCTS, Policy
from .scope import Scope

_MAX_DEPTH = 6
_UNIFORM_SHARE = 0.35
_MAX_CONSTANT_ELEMENTS = 32
_DTYPE_WEIGHTS = {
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


class TypedGenerator:
    """Writes one program. `solve` gives an expression of a type, and binds what that needs first.

    It keeps the functions and kernels that the program gains on the way, and a budget for its size.
    """

    def __init__(
        self, rng: random.Random, policy: Policy, operators: Mapping[str, float], dtypes: Sequence[str]
    ) -> None:
        self.rng = rng
        self.policy = policy
        self.operators = operators
        self.weights = {**CONSTRUCTS, **policy.constructs}
        self.dtypes = {
            name: weight for name, weight in _DTYPE_WEIGHTS.items() if not dtypes or name in dtypes
        }
        self.symbols = () if policy.shapes == "static" else ("n", "m")
        self.functions: dict[str, n.Function] = {}
        self.kernels: dict[str, Kernel] = {}
        self.tensors = Tensors(rng)
        #: How many more operators and constructs are wanted.
        self.budget = rng.randint(*policy.size)
        self._depth = 0
        self._numbers = itertools.count()

    def name(self, stem: str) -> str:
        """Return a name that the program does not have yet."""
        return f"{stem}{next(self._numbers)}"

    def wants(self, construct: str, usually: float) -> bool:
        """Decide whether to use a construct, with the probability `usually` times its weight."""
        return self.rng.random() < usually * self.weights[construct]

    def random_tensor(self) -> n.Tensor:
        """Return a small tensor type. If the policy allows them, one or two of its extents are symbolic."""
        rng, rank = self.rng, self.rng.choice(_RANKS)
        shape: list[n.Dim] = [rng.choice((1, 2, 2, 3, 4) if rank < 4 else (1, 2, 2)) for _ in range(rank)]
        if self.symbols:
            for axis in rng.sample(range(rank), min(rank, rng.randint(1, 2))):
                symbol = rng.choice(self.symbols)
                options: list[n.Dim] = [*[symbol] * 8, Arith("*", (symbol, 2)), Arith("+", (symbol, 1))]
                shape[axis] = rng.choice(options)
        return n.Tensor(tuple(shape), rng.choices(list(self.dtypes), list(self.dtypes.values()))[0])

    def emit(
        self, scope: Scope, value: n.Expr, type: n.Type | None, solver: str = "", share: bool = True
    ) -> n.Var:
        """Bind a value to a new variable. With `share`, later expressions may use that variable too."""
        binding = n.Binding(self.name("v"), value, type, solver=solver)
        scope.bindings.append(binding)
        if share and type:
            scope.visible[binding.name] = type
        return n.Var(binding.name)

    def fits_dataflow(self, binding: n.Binding) -> bool:
        """Return whether a dataflow block may hold it. Control flow, recursion and functions cannot be in one."""
        value = binding.value
        return not (
            n.bodies(value) or (isinstance(value, n.Call) and value.callee.startswith(constructs.RECURSIVE))
        )

    def body(self, scope: Scope, result: n.Expr) -> n.Body:
        """Return the scope's bindings as a body, with random stretches of them in dataflow blocks."""
        bindings, dataflow = [], self.wants("dataflow", 0.6)
        for binding in scope.bindings:
            if self.rng.random() < 0.15:
                dataflow = self.wants("dataflow", 0.6)
            bindings.append(replace(binding, dataflow=dataflow and self.fits_dataflow(binding)))
        return n.Body(tuple(bindings), result)

    def solve(self, goal: n.Type, scope: Scope) -> n.Expr:
        """Return a variable or constant of the type `goal`. Whatever it needs is bound in `scope` first."""
        if not isinstance(goal, n.Tensor):
            return constructs.non_tensor(self, goal, scope)
        if self.budget <= 0 or self._depth >= _MAX_DEPTH or goal.ndim > 5:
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
                cost = 0 if name in _LEAVES else 1
                self.budget -= cost
                if (found := (constructs.MAKERS | _LEAVES)[name](self, goal, scope)) is not None:
                    return found
                self.budget += cost
        finally:
            self._depth -= 1
        return self.leaf(goal, scope)

    def _bounded(self, goal: n.Tensor, low: float, high: float, scope: Scope) -> n.Expr:
        """Return a leaf within these bounds, or clip an expression, of whose values nothing is known."""
        if not self.operators.get("clip") or self.rng.random() < 0.5:
            return self.leaf(goal, scope)
        self.budget -= 1
        limits = [max(low, 0) if goal.dtype[0] == "u" else low, high]
        numbers = [solving.primitive(float(x) if "float" in goal.dtype else int(x)) for x in limits]
        return self.emit(scope, n.Op("clip", (self.solve(goal.like(), scope), *numbers)), goal)

    def leaf(self, goal: n.Tensor, scope: Scope) -> n.Expr:
        """Return an earlier variable, a constant or a new parameter."""
        if self.wants("reuse", 0.05) and (found := self.reuse(goal, scope)):
            return found
        if self.wants("constant", 0.3) and (found := self.constant(goal, scope)):
            return found
        return (
            self.parameter(goal, scope) or self.constant(goal, scope) or self._broadcast_constant(goal, scope)
        )

    def _broadcast_constant(self, goal: n.Tensor, scope: Scope) -> n.Expr:
        """Broadcast a scalar, for a goal that is too large for a constant or has symbolic extents."""
        value = n.Const(pack(draw(replace(goal, shape=()), {}, self.tensors)))
        return self.emit(scope, n.Op("broadcast_to", (value, n.Shape(goal.shape))), goal)

    def reuse(self, goal: n.Tensor, scope: Scope) -> n.Expr | None:
        """Return a visible variable of this type, if there is one."""
        names = [
            name
            for name, type in scope.visible.items()
            if type == goal or (goal.low is None and isinstance(type, n.Tensor) and type.like() == goal)
        ]
        return n.Var(self.rng.choice(names)) if names else None

    def parameter(self, goal: n.Type, scope: Scope) -> n.Expr | None:
        """Add a parameter of this type, if the scope takes any."""
        if scope.parameters is None:
            return None
        name = self.name("x")
        scope.parameters[name] = scope.visible[name] = goal
        return n.Var(name)

    def constant(self, goal: n.Tensor, scope: Scope, most: int = _MAX_CONSTANT_ELEMENTS) -> n.Expr | None:
        """Return a constant of this type, if it is static and has at most `most` elements."""
        small = goal.static and np.prod([size for size in goal.shape if isinstance(size, int)]) <= most
        if not small:
            return None
        values = draw(goal, {}, self.tensors)
        # Rewrites look for constants that are all ones, all zeros or the like, in any shape.
        if self.rng.random() < _UNIFORM_SHARE:
            low = -1 if goal.low is None else goal.low
            high = 2 if goal.high is None else goal.high
            neat = [x for x in (0, 1, 1, 2, -1) if low <= x <= high and (x >= 0 or values.dtype.kind in "fi")]
            if neat:
                values = np.full_like(values, self.rng.choice(neat))
        return n.Const(pack(values))


_LEAVES = {
    "reuse": TypedGenerator.reuse,
    "parameter": TypedGenerator.parameter,
    "constant": TypedGenerator.constant,
}

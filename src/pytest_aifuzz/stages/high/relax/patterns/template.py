"""What a Relax pattern is, and the choices that all patterns make in the same way."""

from __future__ import annotations

import random
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

from msgspec.structs import replace

from .....core.errors import Unevaluable
from .....core.settings import Selection
from .....programs.relax import nodes as n
from .....programs.relax.cases import closed
from .....programs.relax.editing import tuple_of
from .....programs.relax.retyping import retyped
from ..typed import solving
from ..typed.generator import Scope, TypedGenerator
from ..typed.policy import Policy

T = TypeVar("T")
#: Gives an expression of a type, or None if it cannot.
Maker = Callable[[n.Tensor], n.Expr | None]
FLOATS = ("float32", "float32", "float32", "float32", "float64", "float16")
NUMBERS = (*FLOATS, "int32", "int64")
_ATTEMPTS = 30


class Template(TypedGenerator):
    """Builds one instance, operands first. The types of its bindings are found afterwards, by running it."""

    def __init__(
        self, rng: random.Random, selection: Selection, operators: Sequence[str], symbolic: bool
    ) -> None:
        policy = Policy(shapes="symbolic" if symbolic else "static")
        super().__init__(rng, policy, dict.fromkeys(operators, 1.0), selection.dtypes)
        self.left = 0
        self.inputs: dict[str, n.Type] = {}
        self.scope = Scope(self.inputs)
        #: Those of the pass, and of the function.
        self.arguments: dict[str, Any] = {}
        self.attributes: dict[str, bool | int | str] = {}
        self.dataflow = True
        self._maker: Maker | None = None

    def chance(self, probability: float) -> bool:
        return self.rng.random() < probability

    def one_of(self, *choices: T) -> T:
        return self.rng.choice(choices)

    def dtype(self, among: Sequence[str] = FLOATS) -> str:
        if not (allowed := [dtype for dtype in among if dtype in self.dtypes]):
            raise Unevaluable("no selected dtype fits")
        return self.rng.choice(allowed)

    def extent(self) -> int:
        return self.one_of(1, 2, 2, 3, 3, 4)

    def free_extent(self) -> n.Dim:
        """One that the pass need not know."""
        return self.rng.choice(self.symbols) if self.symbols and self.chance(0.7) else self.extent()

    def type(self, least: int = 1, most: int = 4, dtypes: Sequence[str] = FLOATS) -> n.Tensor:
        shape = [
            self.extent() if axis else self.free_extent() for axis in range(self.rng.randint(least, most))
        ]
        return n.Tensor(tuple(shape), self.dtype(dtypes))

    def data(self, type: n.Tensor) -> n.Expr:
        return self.parameter(type, self.scope) or self.leaf(type, self.scope)

    def weight(self, type: n.Tensor) -> n.Expr:
        """A constant, if one of that type can be had."""
        return self.constant(type, self.scope, most=512) or self.data(type)

    def either(self, type: n.Tensor) -> n.Expr:
        return self.weight(type) if self.chance(0.4) else self.data(type)

    def bind(self, value: n.Expr, type: n.Type | None = None) -> n.Var:
        return self.emit(self.scope, value, type)

    def op(self, name: str, *operands: n.Expr, **attributes: Any) -> n.Var:
        return self.bind(n.Op(name, operands, attributes))

    def solve(self, goal: n.Type, scope: Scope) -> n.Expr:
        if self._maker and isinstance(goal, n.Tensor):
            maker, self._maker = self._maker, None
            if goal.low is not None or (made := maker(goal)) is None:
                raise Unevaluable("the operand cannot be made")
            return made
        return super().solve(goal, scope)

    def solved(self, names: Collection[str], goal: n.Tensor, first: Maker | None = None) -> n.Expr | None:
        """One of these operators, with any attributes that give the goal. `first` makes its first operand."""
        names = [name for name in names or self.operators if name in self.operators]
        for _ in range(_ATTEMPTS if names else 0):
            count, self._maker = len(self.scope.bindings), first
            try:
                if (
                    found := solving.operator(self, goal, self.scope, self.rng.choice(names))
                ) and not self._maker:
                    return found
            except Unevaluable:
                pass
            finally:
                self._maker = None
            for binding in self.scope.bindings[count:]:
                self.scope.visible.pop(binding.name, None)
            del self.scope.bindings[count:]
        return None

    def computed(self, goal: n.Tensor, names: Collection[str] = (), first: Maker | None = None) -> n.Expr:
        """Like `solved`. Without names, any operator will do."""
        if (found := self.solved(names, goal, first)) is None:
            raise Unevaluable("no operator gives the goal")
        return found

    def under(self, maker: Maker, goal: n.Tensor, names: Collection[str] = (), most: int = 2) -> n.Expr:
        """A chain of a few operators that starts from what `maker` gives."""
        if most > 1 and self.chance(0.4):
            return self.computed(goal, names, lambda inner: self.under(maker, inner, names, most - 1))
        return self.computed(goal, names, maker)

    def grown(self, goal: n.Tensor, size: int, scope: Scope | None = None) -> n.Expr:
        """Whatever the typed generator makes."""
        self.left = size
        try:
            return self.solve(goal, scope or self.scope)
        finally:
            self.left = 0

    def activation(self, x: n.Expr, dtype: str) -> n.Expr:
        smooth = ("nn.gelu", "nn.gelu_tanh", "nn.silu", "sigmoid", "tanh") if "float" in dtype else ()
        return self.op(self.one_of("nn.relu", "nn.relu", "negative", "abs", *smooth), x)


Build = Callable[[Template], Any]


@dataclass(frozen=True)
class RelaxPattern:
    name: str
    #: Each instance aims at one of these.
    targets: tuple[str, ...]
    #: Returns the pattern's result, or a list of them.
    build: Build
    #: None allows symbolic extents, and True or False demands or forbids them.
    symbolic: bool | None


PATTERNS: list[RelaxPattern] = []


def pattern(*targets: str, symbolic: bool | None = None) -> Callable[[Build], Build]:
    def register(build: Build) -> Build:
        PATTERNS.append(RelaxPattern(build.__name__, targets, build, symbolic))
        return build

    return register


def instantiate(
    pattern: RelaxPattern, target: str, rng: random.Random, selection: Selection, operators: Sequence[str]
) -> n.Program:
    """One instance, with the target as its step. Raises `Unevaluable` if this draw gives no valid one."""
    t = Template(
        rng, selection, operators, rng.random() < 0.25 if pattern.symbolic is None else pattern.symbolic
    )
    made = pattern.build(t)
    bindings = tuple(replace(b, dataflow=t.dataflow and t.may_flow(b)) for b in t.scope.bindings)
    body = n.Body(bindings, tuple_of(made if isinstance(made, list) else [made]))
    main = n.Function(t.inputs, body, attributes=t.attributes)
    program = n.Program(
        functions={**t.functions, "main": main}, kernels=t.kernels, steps=(n.Step(target, t.arguments),)
    )
    return retyped(closed(program, {})[0], rng)

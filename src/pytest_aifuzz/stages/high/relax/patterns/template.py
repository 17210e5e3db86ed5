"""Defines what a Relax pattern is, and the choices that all patterns make in the same way."""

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
from ..typed.generator import TypedGenerator
from ..typed.policy import Policy
from ..typed.scope import Scope

T = TypeVar("T")
#: Gives an expression of a type, or None if it cannot.
Maker = Callable[[n.Tensor], n.Expr | None]
FLOATS = ("float32", "float32", "float32", "float32", "float64", "float16")
NUMBERS = (*FLOATS, "int32", "int64")
_ATTEMPTS = 30


class RelaxTemplate(TypedGenerator):
    """Builds one instance, operands first. The types of its bindings are found afterwards, by running it."""

    def __init__(
        self, rng: random.Random, selection: Selection, operators: Sequence[str], symbolic: bool
    ) -> None:
        policy = Policy(shapes="symbolic" if symbolic else "static")
        super().__init__(rng, policy, dict.fromkeys(operators, 1.0), selection.dtypes)
        self.budget = 0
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
        """Return one of these dtypes that is selected. Raise `Unevaluable` if none is."""
        if not (allowed := [dtype for dtype in among if dtype in self.dtypes]):
            raise Unevaluable("no selected dtype fits")
        return self.rng.choice(allowed)

    def extent(self) -> int:
        return self.one_of(1, 2, 2, 3, 3, 4)

    def free_extent(self) -> n.Dim:
        """Return an extent that the pass need not know, and so may be symbolic."""
        return self.rng.choice(self.symbols) if self.symbols and self.chance(0.7) else self.extent()

    def type(self, least: int = 1, most: int = 4, dtypes: Sequence[str] = FLOATS) -> n.Tensor:
        """Return a tensor type with a rank from `least` to `most`. Only its first extent may be symbolic."""
        shape = [
            self.extent() if axis else self.free_extent() for axis in range(self.rng.randint(least, most))
        ]
        return n.Tensor(tuple(shape), self.dtype(dtypes))

    def data(self, type: n.Tensor) -> n.Expr:
        """Return a value that is only known at run time: a new parameter, if the scope takes any."""
        return self.parameter(type, self.scope) or self.leaf(type, self.scope)

    def weight(self, type: n.Tensor) -> n.Expr:
        """Return a constant, or data if the type is symbolic or too large."""
        return self.constant(type, self.scope, most=512) or self.data(type)

    def data_or_weight(self, type: n.Tensor) -> n.Expr:
        return self.weight(type) if self.chance(0.4) else self.data(type)

    def bind(self, value: n.Expr, type: n.Type | None = None) -> n.Var:
        return self.emit(self.scope, value, type)

    def op(self, name: str, *operands: n.Expr, **attributes: Any) -> n.Var:
        """Bind a call of an operator."""
        return self.bind(n.Op(name, operands, attributes))

    def solve(self, goal: n.Type, scope: Scope) -> n.Expr:
        """Let the pending maker of `try_computed` give this goal, if there is one, and else the typed generator."""
        if self._maker and isinstance(goal, n.Tensor):
            maker, self._maker = self._maker, None
            if goal.low is not None or (made := maker(goal)) is None:
                raise Unevaluable("the operand cannot be made")
            return made
        return super().solve(goal, scope)

    def try_computed(
        self, names: Collection[str], goal: n.Tensor, first: Maker | None = None
    ) -> n.Expr | None:
        """Bind one of these operators, with any attributes that give the goal. Return None if none does.

        Without names any operator will do. `first` makes the call's first operand.
        """
        names = [name for name in names or self.operators if name in self.operators]
        if not names:
            return None
        for _ in range(_ATTEMPTS):
            count, self._maker = len(self.scope.bindings), first
            try:
                found = solving.operator(self, goal, self.scope, self.rng.choice(names))
                # `solve` clears the maker when it uses it. An operator without a tensor operand does not.
                if found and not self._maker:
                    return found
            except Unevaluable:
                pass
            finally:
                self._maker = None
            self._unbind_from(count)
        return None

    def _unbind_from(self, start: int) -> None:
        for binding in self.scope.bindings[start:]:
            self.scope.visible.pop(binding.name, None)
        del self.scope.bindings[start:]

    def computed(self, goal: n.Tensor, names: Collection[str] = (), first: Maker | None = None) -> n.Expr:
        """Do as `try_computed`, but raise `Unevaluable` if no operator gives the goal."""
        if (found := self.try_computed(names, goal, first)) is None:
            raise Unevaluable("no operator gives the goal")
        return found

    def chain_from(self, maker: Maker, goal: n.Tensor, names: Collection[str] = (), most: int = 2) -> n.Expr:
        """Bind a chain of at most `most` operators that starts from what `maker` gives, and ends in the goal."""
        if most > 1 and self.chance(0.4):
            return self.computed(goal, names, lambda inner: self.chain_from(maker, inner, names, most - 1))
        return self.computed(goal, names, maker)

    def generated(self, goal: n.Tensor, size: int, scope: Scope | None = None) -> n.Expr:
        """Bind whatever the typed generator makes of about `size` operators and constructs."""
        self.budget = size
        try:
            return self.solve(goal, scope or self.scope)
        finally:
            self.budget = 0

    def activation(self, x: n.Expr, dtype: str) -> n.Expr:
        """Bind an elementwise function of `x` that suits the dtype."""
        smooth = ("nn.gelu", "nn.gelu_tanh", "nn.silu", "sigmoid", "tanh") if "float" in dtype else ()
        return self.op(self.one_of("nn.relu", "nn.relu", "negative", "abs", *smooth), x)


Build = Callable[[RelaxTemplate], Any]


@dataclass(frozen=True)
class RelaxPattern:
    """A template for the programs that some passes look for."""

    name: str
    #: Each instance aims at one of these.
    targets: tuple[str, ...]
    #: Returns the pattern's result, or a list of them.
    build: Build
    #: None allows symbolic extents, and True or False demands or forbids them.
    symbolic: bool | None


PATTERNS: list[RelaxPattern] = []


def pattern(*targets: str, symbolic: bool | None = None) -> Callable[[Build], Build]:
    """Register a function as a pattern for these passes. Its name is part of the origin of its cases."""

    def register(build: Build) -> Build:
        PATTERNS.append(RelaxPattern(build.__name__, targets, build, symbolic))
        return build

    return register


def instantiate(
    pattern: RelaxPattern, target: str, rng: random.Random, selection: Selection, operators: Sequence[str]
) -> n.Program:
    """Return one instance, with the target as its step. Raise `Unevaluable` if this draw gives no valid one."""
    symbolic = rng.random() < 0.25 if pattern.symbolic is None else pattern.symbolic
    t = RelaxTemplate(rng, selection, operators, symbolic)
    made = pattern.build(t)
    bindings = tuple(replace(b, dataflow=t.dataflow and t.fits_dataflow(b)) for b in t.scope.bindings)
    body = n.Body(bindings, tuple_of(made if isinstance(made, list) else [made]))
    main = n.Function(t.inputs, body, attributes=t.attributes)
    program = n.Program(
        functions={**t.functions, "main": main}, kernels=t.kernels, steps=(n.Step(target, t.arguments),)
    )
    return retyped(closed(program, {})[0], rng)

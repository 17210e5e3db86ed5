"""Keeps the Relax operators, with their references and solvers."""

from __future__ import annotations

import random
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cache
from importlib import import_module
from typing import Any, TypeVar

from ...core.errors import UsageError
from .nodes import Tensor


class Solution:
    """A call of an operator that gives the goal.

    Each operand is a `Tensor`, for which an expression is then generated; a NumPy array, which becomes a
    constant; a number, which becomes a primitive value; a `Shape`; or a list of those, which becomes a
    tuple. Keywords are the operator's attributes, as plain Python values.
    """

    def __init__(self, *operands: Any, **attributes: Any) -> None:
        self._operands = operands
        self._attributes = attributes
        self._results: tuple[int, tuple[Tensor, ...]] | None = None

    def item(self, index: int, results: Sequence[Tensor]) -> Solution:
        """Say that the operator gives a tuple of `results`, of which the goal is the one at `index`."""
        self._results = index, tuple(results)
        return self


#: Returns None if it cannot give the goal.
Solver = Callable[[Tensor, random.Random], Solution | None]
_Solver = TypeVar("_Solver", bound=Solver)


@dataclass
class RelaxOperator:
    """What an operator computes, and the solvers that make calls of it."""

    name: str
    reference: Callable[..., Any]
    #: The ONNX operator whose rules for rounding and undefined behaviour it has.
    like: str
    #: Each with its name if it is a user's, and else with "".
    solvers: list[tuple[Solver, str]] = field(default_factory=list)


_OPERATORS: dict[str, RelaxOperator] = {}


@cache
def _load_built_in() -> None:
    import_module(".operators", __package__)


def operators() -> dict[str, RelaxOperator]:
    """Return the built-in operators and the user's, by name."""
    _load_built_in()
    return _OPERATORS


def define(name: str, reference: Callable[..., Any], like: str, *solvers: Solver) -> None:
    """Register a built-in operator."""
    _OPERATORS[name] = RelaxOperator(name, reference, like, [(each, "") for each in solvers])


def solver(
    name: str, *, reference: Callable[..., Any] | None = None, like: str = "Erf"
) -> Callable[[_Solver], _Solver]:
    """Register a function that runs an operator's type rule backwards. An operator may have several.

    The function takes the goal, a `Tensor`, and a `random.Random`. It returns a `Solution`, or None if the
    operator cannot give that type.

    Args:
        name: The operator's name in `tvm.relax.op`, such as "nn.relu".
        reference: Computes the operator with NumPy, from its operands and, as keywords, its attributes. It is
            needed for a new operator, and replaces that of a known one.
        like: With `reference`, the ONNX operator whose rules for rounding and undefined behaviour apply.
            "Identity" is exact, "Mul" rounds once, and the default also has an absolute error.
    """
    if isinstance(name, str):
        name = name.removeprefix("relax.")
    if not isinstance(name, str) or not re.fullmatch(r"[a-z]\w*(\.[a-z]\w*)*", name, re.ASCII):
        raise UsageError(f"{name!r} is not the name of an operator; write it like 'nn.relu'")
    known = operators()
    if reference is not None:
        from ..onnx.nodes.schemas import schema

        if not callable(reference) or not schema(like, 21):
            raise UsageError(
                f"the reference of {name} must be a function, and like= an ONNX operator such as 'Mul'"
            )
        known[name] = RelaxOperator(name, reference, like, known[name].solvers if name in known else [])
    elif name not in known:
        raise UsageError(f"the operator {name} has no reference yet; pass one as reference=")

    def register(function: _Solver) -> _Solver:
        known[name].solvers.append((function, f"{getattr(function, '__name__', function)} for {name}"))
        return function

    return register

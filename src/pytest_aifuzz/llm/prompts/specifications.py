"""Draws what a seed is asked to compute. It comes from our solvers and references, and never from a model."""

from __future__ import annotations

import ast
import random
from collections.abc import Mapping
from contextlib import suppress
from typing import NamedTuple

import numpy as np

from ...core.errors import InvalidProgram, Unevaluable
from ...programs.relax import calls
from ...programs.tir import formulas, screen
from ..sources import probes
from ..steps.constraints import Constraints
from .notation import BufferType

_DRAWS = 8
_SIZES = "MNKLPQ"
#: An extent becomes a size of the template if the shapes of the results follow it to each of these.
_TRIALS = (1, 5, 11)
#: They make chains of operators, and are asked of one seed in five.
_EPILOGUES = ("{} * 2 + 1", "nn.relu({})", "abs({})", "1 - {}")
_SIGNS: dict[type, str] = {
    ast.Add: "add",
    ast.Sub: "subtract",
    ast.Mult: "multiply",
    ast.Div: "divide",
    ast.MatMult: "matmul",
}
_SIGNS |= {ast.FloorDiv: "floor_divide", ast.Mod: "floor_mod", ast.Gt: "greater", ast.Lt: "less"}
_Shapes = list[tuple[int, ...]]


class Specification(NamedTuple):
    """The formula that a seed must compute, and its signature."""

    formula: str
    #: The inputs, and then the outputs.
    parameters: Mapping[str, BufferType]

    @property
    def outputs(self) -> dict[str, BufferType]:
        return {name: buffer for name, buffer in self.parameters.items() if name.startswith("Y")}

    @property
    def inputs(self) -> dict[str, BufferType]:
        return {name: buffer for name, buffer in self.parameters.items() if name not in self.outputs}


def operators_in(formula: str) -> set[str]:
    """Return the operators that a formula calls, or writes as signs."""
    nodes = list(ast.walk(screen.syntax(formula, "eval")))
    called = {screen.dotted(node.func) for node in nodes if isinstance(node, ast.Call)}
    return called | {_SIGNS[type(node)] for node in nodes if type(node) in _SIGNS}


def _results(call: calls.DrawnCall, extents: Mapping[int, int]) -> _Shapes | None:
    """Return the shapes of a call's results, once some extents of its operands are replaced. None if it then fails."""
    inputs = {
        name: np.zeros([extents.get(x, x) for x in tensor.shape], tensor.dtype)
        for name, tensor in probes.operands(call).items()
    }
    with suppress(InvalidProgram):
        return [result.shape for result in formulas.evaluate(call.formula, inputs)]
    return None


def _free_extents(call: calls.DrawnCall, shapes: _Shapes) -> list[int]:
    """Return the extents that can take other values, and so become sizes of the template."""
    extents = dict.fromkeys(x for tensor in probes.operands(call).values() for x in tensor.shape if x > 1)
    return [
        extent
        for extent in extents
        if all(
            _results(call, {extent: trial}) == [tuple(trial if x == extent else x for x in s) for s in shapes]
            for trial in _TRIALS
        )
    ]


def draw(constraints: Constraints, rng: random.Random) -> Specification:
    """Return a call of the operator to write a kernel for. Raise `Unevaluable` if its constraints permit none."""
    for _ in range(_DRAWS):
        call = calls.draw(constraints.operator, rng)
        shapes = _results(call, {})
        if not constraints.permit(call) or not shapes or shapes != [result.shape for result in call.results]:
            continue
        sizes: dict[object, str] = dict(zip(_free_extents(call, shapes), _SIZES, strict=False))
        names = ["Y"] if len(shapes) == 1 else [f"Y{letter}" for letter in "abcdefgh"]
        outputs = dict(zip(names, call.results, strict=False))
        parameters = {
            name: BufferType(tuple(sizes.get(x, str(x)) for x in tensor.shape), tensor.dtype)
            for name, tensor in (probes.operands(call) | outputs).items()
        }
        formula = call.formula
        if rng.random() < 0.2 and [result.dtype for result in call.results] == ["float32"]:
            formula = rng.choice(_EPILOGUES).format(formula)
        return Specification(formula, parameters)
    raise Unevaluable(
        f"no call of {constraints.operator} was found that has a reference, and that its constraints permit"
    )

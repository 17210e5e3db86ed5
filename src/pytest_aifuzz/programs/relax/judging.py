"""Judges rounding and undefined behaviour, by the rules of the ONNX operator that each operator is like."""

from __future__ import annotations

import itertools
import math
import re
from collections.abc import Iterator, Mapping
from typing import Any, cast

import numpy as np

from ...core.arrays import epsilon, is_float
from ...core.case import Array
from ...core.errors import Unevaluable
from ...core.format.reference import Undefined
from ..onnx.judging import long_sums
from ..onnx.judging.noise import NOISE, Noise
from ..onnx.operators import describe
from ..onnx.reference.kernels import OpKernel
from ..onnx.reference.undefined import ambiguity, trap
from ..tir.nodes import Arith, variables
from ..tir.scalars import evaluate
from .interpreter import (
    Fails,
    Interpreter,
    Scope,
    ShapeValue,
    Trap,
    call_reference,
    each_array,
    flat,
    widened,
)
from .nodes import Binding, Program, dims_of
from .registry import RelaxOperator

_DIVISIONS = ("Div", "Mod")
#: The operators that sum products of two operands, and those with another sum that their shapes do not show.
PRODUCTS = re.compile(r"matmul|einsum|conv|linear|attention")
_INNER_SUMS = re.compile(r"softmax|_norm|cum|attention|loss|cross_entropy|pool\dd_backward")
#: A sum of few distinct values rounds the same way again and again, and errs like one of this many times its terms.
_REPEATED = 16


def summed_terms(name: str, operands: Any, attributes: Mapping[str, Any], results: Any) -> float:
    """Estimate how many terms an operator that rounds adds up for one element of its result."""
    arrays = [x for x in flat(operands) if isinstance(x, np.ndarray)]
    count = max((y.size for y in flat([results]) if isinstance(y, np.ndarray)), default=0)
    if not (arrays and count):
        return 1
    sizes, first = sorted((x.size for x in arrays), reverse=True), arrays[0]
    terms = sizes[0] / count
    if PRODUCTS.search(name):
        terms = max(terms, math.sqrt(math.prod(sizes[:2]) / count))
    if not _INNER_SUMS.search(name):
        return terms
    axis = attributes.get("axis", -1)
    if "softmax" in name or ("cum" in name and attributes.get("axis") is not None):
        return max(terms, first.shape[axis] if first.ndim else 1)
    if name in ("nn.layer_norm", "nn.rms_norm"):
        return max(terms, arrays[1].size)
    return max(terms, max(n for x in arrays for n in (1, *x.shape)) if "attention" in name else first.size)


def _effective_terms(name: str, operands: Any, attributes: Mapping[str, Any], results: Any) -> float:
    """Return the length of a sum of random terms that errs as much as the operator's own. A short one counts as 1."""
    terms = summed_terms(name, operands, attributes, results)
    if terms <= long_sums.LONG:
        return 1
    x = max((each for each in flat(operands) if isinstance(each, np.ndarray)), key=np.size)
    is_exact = not _INNER_SUMS.search(name) and np.array_equal(x, np.round(x))
    return terms * _REPEATED if not is_exact and len(np.unique(x)) * 4 < min(x.size, terms) else terms


class _AsOnnx:
    """Presents a Relax call with as much of an ONNX `OpKernel` as the rules ask for."""

    opset = 21
    domain = ""

    def __init__(self, operator: RelaxOperator, attributes: dict[str, Any]) -> None:
        self.op = operator.like
        self.operator = describe(operator.like)
        self.attributes = {"fmod": 1}
        self._call = operator, attributes

    def run_as_given(self, operands: Any) -> list[Any]:
        operator, attributes = self._call
        return flat(
            [call_reference(operator, operands, {k: v for k, v in attributes.items() if "dtype" not in k})]
        )


def least_extent(binding: Binding, sizes: Mapping[str, Any]) -> int:
    """Return the least extent that the binding's type computes from known sizes, and at most 1.

    It can be negative, since a window may be larger than its image.
    """
    computed = [
        d for d in dims_of(binding.type) if isinstance(d, Arith) and sizes.keys() >= set(variables(d))
    ]
    try:
        return int(min([1, *(evaluate(extent, sizes) for extent in computed)]))
    except ZeroDivisionError:
        return -1


class _UndefinedDetector(Interpreter):
    """Raises `Trap` for fatal undefined behaviour, and keeps in `reason` the first value that is ambiguous."""

    reason = ""

    def bound(self, binding: Binding, value: Any, scope: Scope) -> None:
        computed = value if isinstance(value, ShapeValue) and self._program.verbatim else ()
        if min([least_extent(binding, scope), *computed]) < 0:
            raise Trap(f"{binding.name} has a negative extent")

    def apply(self, operator: RelaxOperator, operands: list[Any], attributes: dict[str, Any]) -> Any:
        rules, arrays = cast(OpKernel, _AsOnnx(operator, attributes)), flat(operands)
        if len(arrays) != len(operands) and operator.like not in ("Identity", "Clip"):
            arrays = []  # The rules cannot tell the fields of a tuple from operands.
        if operator.like in _DIVISIONS and (fatal := trap(rules, arrays)):
            raise Trap(fatal)
        result = super().apply(operator, operands, attributes)
        self.reason = self.reason or ambiguity(rules, arrays, flat([result]))
        return result


def undefined(program: Program, inputs: Mapping[str, Array]) -> Undefined:
    """Return what is undefined in a run. One such value can steer a branch, so it makes every output undefined."""
    detector = _UndefinedDetector(program)
    try:
        return Undefined(tuple(detector.reason for _ in detector.run(inputs)))
    except Trap as error:
        return Undefined((), str(error))
    except Fails:
        return Undefined((), detector.reason)


def defined_outputs(program: Program, inputs: Mapping[str, Array]) -> list[Array]:
    """Return the outputs. Raises what the interpreter does, and `Trap` if they have no single right value."""
    detector = _UndefinedDetector(program)
    outputs = detector.run(inputs)
    if detector.reason:
        raise Trap(detector.reason)
    return outputs


class _NoisyInterpreter(Interpreter):
    """Adds rounding noise to the operands and results of each inexact operator."""

    def __init__(self, program: Program, noise: Noise) -> None:
        super().__init__(program)
        self._noise = noise

    def apply(self, operator: RelaxOperator, operands: list[Any], attributes: dict[str, Any]) -> Any:
        noise, op = self._noise, operator.like
        exact = super().apply(operator, operands, attributes)
        if describe(op).casts:
            floats = is_float(exact.dtype) and is_float(operands[0].dtype)
            coarser = floats and epsilon(exact.dtype) > epsilon(operands[0].dtype)
            return noise.result(op, exact, exact, []).astype(exact.dtype) if coarser else exact
        if describe(op).rounding.exact:
            return exact

        terms = _effective_terms(operator.name, operands, attributes, exact)
        # A norm subtracts a mean, so the error of that sum is one of the operand, however small the result is.
        growth = (long_sums.result_noise if "_norm" in operator.name else long_sums.operand_noise)(terms)

        def perturbed(x: Array) -> Array:
            if not is_float(x.dtype):
                return x
            return noise.perturb(widened([x])[0], noise.epsilon(op, x) * growth, x.dtype)

        fixed = describe(op).rounding.exact_operands
        noisy = [widened([x])[0] if i in fixed else each_array(x, perturbed) for i, x in enumerate(operands)]
        arrays = [x for x in flat(noisy) if isinstance(x, np.ndarray)]
        results = [
            noise.result(op, y, like, arrays, inner_terms=terms).astype(like.dtype)
            if is_float(like.dtype)
            else y
            for y, like in zip(
                flat([call_reference(operator, noisy, attributes)]), flat([exact]), strict=True
            )
        ]
        return tuple(results) if isinstance(exact, tuple) else results[0]


def jittered(program: Program, inputs: Mapping[str, Array], amplitude: float) -> Iterator[list[Array]]:
    """Yield the outputs of runs with rounding noise, without end. A run that the noise spoils has none."""
    rng = np.random.default_rng(0)
    for run in itertools.count():
        try:
            yield _NoisyInterpreter(
                program, Noise(rng, run, NOISE * amplitude, single=False, keep_wide=0)
            ).run(inputs)
        except Unevaluable:
            yield []

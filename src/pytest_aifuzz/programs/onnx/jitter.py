"""Runs the reference with noise, to see how far rounding alone can move each output."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from ...core.arrays import epsilon, is_float
from ...core.case import Array
from ...core.errors import Unevaluable
from .graph import Graph
from .node import Node
from .reference import Kernel, is_half, kernel, operands_of, results_of
from .semantics import ABSOLUTE_ERROR, CASTS, EXACT_OPERANDS, FLOAT32_INSIDE, GATED, SCATTERS

#: The noise on one value, in units of its type's epsilon.
_NOISE = 3.0
_EPSILON_32 = epsilon(np.dtype(np.float32))
_ANYTHING = np.array([np.nan, np.inf, -np.inf, 0.0, 1.0, -1.0])


def jittered(graph: Graph, amplitude: float) -> Iterator[list[Array]]:
    """`graph` must be evaluated. A run in which noise makes the program fail gives no outputs."""
    rng = np.random.default_rng(0)
    requantised = _requantised(graph)
    for run in itertools.count():
        noise = _Noise(rng, _NOISE * amplitude, keep_wide=run % 2 == 0)
        values: dict[str, Any] = {**graph.constants, **graph.inputs}
        try:
            with np.errstate(all="ignore"):
                for node in graph.nodes:
                    results = noise.run(graph, node, operands_of(node, values), node in requantised)
                    values.update(results_of(node, results))
        except Unevaluable:
            yield []
        else:
            yield [values[name] for name in graph.outputs]


def _requantised(graph: Graph) -> set[Node]:
    """Quantisations of dequantised values. Compilers merge these into integer kernels, a step apart."""
    dequantised: set[str] = set()
    found = set()
    for node in graph.nodes:
        downstream = not dequantised.isdisjoint(node.inputs)
        if downstream or node.op == "DequantizeLinear":
            dequantised.update(node.outputs)
        if downstream and node.op == "QuantizeLinear":
            found.add(node)
    return found


def _floating(value: Any) -> bool:
    return isinstance(value, np.ndarray) and is_float(value.dtype) and value.itemsize > 1


class _Noise:
    """One noisy run. With `keep_wide`, half precision stays in float32 between nodes, as in fused kernels."""

    def __init__(self, rng: np.random.Generator, size: float, keep_wide: bool) -> None:
        self._rng = rng
        self._size = size
        self._keep_wide = keep_wide

    def run(self, graph: Graph, node: Node, operands: list[Any], requantised: bool) -> list[Any]:
        step = kernel(node, graph.opsets)
        plain = operands_of(node, graph.values)
        nominal = [graph.values.get(name) for name in node.outputs]
        if node.captures:
            operands = [
                x.astype(p.dtype) if _floating(p) else x for x, p in zip(operands, plain, strict=True)
            ]
        else:
            operands = [x.astype(np.float32) if is_half(x) else x for x in operands]
        if node.op in CASTS:
            return [self._cast(step, operands, graph.values[node.outputs[0]])]
        if not step.rounds or (node.op in SCATTERS and step.attributes.get("reduction", "none") == "none"):
            return step.run_as_given(operands)

        for index, value in enumerate(plain):
            if _floating(value) and index not in EXACT_OPERANDS.get(node.op, ()):
                operands[index] = self._perturb(operands[index], self._epsilon(node, value), value.dtype)
        if requantised:
            operands[0] = operands[0] + self._uniform(operands[0]) * operands[1].max()
        results = step.run_as_given(operands)
        return [
            self._result(node, y, like, operands) if _floating(like) else y
            for y, like in zip(results, nominal, strict=True)
        ]

    def _epsilon(self, node: Node, value: Array) -> float:
        return max(epsilon(value.dtype), _EPSILON_32 if node.op in FLOAT32_INSIDE else 0)

    def _uniform(self, like: Array) -> Array:
        return np.asarray(self._rng.uniform(-1, 1, like.shape), like.dtype)

    def _perturb(self, x: Array, eps: float, dtype: np.dtype[Any]) -> Array:
        y = np.asarray(x + x * (self._uniform(x) * (self._size * eps)))
        # Kernels may flush subnormal numbers, and do not agree on the sign of zero.
        tiny = np.finfo(dtype if dtype.kind == "f" else np.float32).tiny
        coin = self._uniform(x)
        small = (np.abs(x) < tiny) & (np.abs(coin) < 0.5)
        return np.where(np.isfinite(x), np.where(small, np.copysign(0, coin), y), x).astype(x.dtype)

    def _result(self, node: Node, y: Array, like: Array, operands: list[Any]) -> Array:
        eps = self._epsilon(node, like)
        y = y.astype(np.float32) if is_half(y) else y
        # The error of a long sum grows with the root of its length.
        terms = operands[0].size / max(y.size, 1) if operands and operands[0] is not None else 1
        y = self._perturb(y, eps * max(1.0, math.sqrt(terms) / 4), like.dtype)
        if node.op in ABSOLUTE_ERROR:
            scale = np.abs(operands[0]) if node.op in GATED else 1
            y = np.asarray(y + self._uniform(y) * (self._size * eps / _NOISE) * scale, y.dtype)
        y = self._round(y, like)
        if not (finite := np.isfinite(y)).all():
            # An overflow or a pole depends on the order of operations, so anything may stand here.
            y = np.where(finite, y, self._rng.choice(_ANYTHING, y.shape)).astype(y.dtype)
        return y

    def _round(self, y: Array, like: Array) -> Array:
        return y.astype(like.dtype).astype(np.float32) if is_half(like) and not self._keep_wide else y

    def _cast(self, step: Kernel, operands: list[Any], like: Array) -> Any:
        if is_half(like) and operands[0].dtype.kind in "fiub":
            return self._round(operands[0].astype(np.float32), like)
        return step.run_as_given(operands)[0]

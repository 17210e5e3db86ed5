"""Runs the reference with noise, to see how far rounding alone can move each output."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator
from typing import Any

import ml_dtypes
import numpy as np

from ....core.arrays import epsilon, is_float
from ....core.case import Array
from ....core.errors import Unevaluable
from ..graph.graph import Graph
from ..nodes.node import Node
from ..reference.corrections import CORRECTIONS
from ..reference.kernels import Kernel, is_half, kernel, operands_of, results_of
from ..reference.quiet import quiet
from ..reference.semantics import CASTS, EXACT_OPERANDS, MOVEMENT, PREDICATES, SCATTERS
from .noise import EPSILON_32, NOISE, Noise

_LARGE = 2**16
_WEIGHTED = ("Conv", "ConvTranspose", "Gemm", "MatMul")
_SUMS = ("Add", "Sub", "Sum")
_ON_A_TIE = {"Equal": True, "GreaterOrEqual": True, "LessOrEqual": True, "Greater": False, "Less": False}


def jittered(graph: Graph, amplitude: float, single: bool) -> Iterator[list[Array]]:
    """`graph` must be evaluated. A run in which noise makes the program fail gives no outputs."""
    rng = np.random.default_rng(0)
    flat, decisions = graph.unrolled()
    if not any(isinstance(x, np.ndarray) and is_float(x.dtype) for x in flat.values.values()):
        yield from itertools.repeat([graph.values[name] for name in graph.outputs])
    for run in itertools.count():
        noise = _Noise(rng, run, NOISE * amplitude, single, keep_wide=(1, 0, 0.5, 0.5)[run % 4])
        if run == 2:
            # Random noise seldom moves many elements the same way, as leaving out every rounding can.
            noise = _Noise(rng, run, 0, single, keep_wide=1)
        narrow = single and bool(run % 2)
        try:
            values = _noisy_values(flat, noise, narrow)
            taken = [int(values[name].item()) for name, _ in decisions]
            if turn := next((i + 1 for i, d in enumerate(decisions) if d.taken != taken[i]), 0):
                # Rounding decides on a branch or a trip, so the other way is right too.
                values = _noisy_values(graph.unrolled(taken[:turn])[0], noise, narrow)
        except Unevaluable:
            yield []
        else:
            yield [values[name] for name in graph.outputs]


@quiet
def _noisy_values(graph: Graph, noise: _Noise, narrow: bool) -> dict[str, Any]:
    requantised = _requantised(graph)
    values: dict[str, Any] = {**graph.constants, **graph.inputs}
    if narrow:
        values = {name: _to_single(x) for name, x in values.items()}
    summed = {name for node in graph.nodes if node.op in _SUMS for name in node.inputs}
    for node in graph.nodes:
        operands = operands_of(node, values)
        if summed.isdisjoint(node.outputs) and _works_on_masks(node, operands):
            results = kernel(node, graph.opsets).run_as_given(operands)
        else:
            results = noise.run(graph, node, operands, requantised.get(node))
        values.update(results_of(node, results))
    return values


def _works_on_masks(node: Node, operands: list[Any]) -> bool:
    """Whether it combines only zeros and ones, as `1 - mask` does. That is exact, unless it is part of a longer sum.

    Noise here would be fatal, since such a mask is multiplied by a huge number next.
    """
    if node.op not in ("Sub", "Mul") or operands[0].dtype != operands[1].dtype:
        return False
    return all(_floating(x) and ((x == 0) | (x == 1)).all() for x in sorted(operands, key=np.size))


def _requantised(graph: Graph) -> dict[Node, Any]:
    """Quantisations of dequantised values, with their steps. Compilers merge these into integer kernels, a step
    apart. Two pairs in a row may become one on a grid of its own, so the last dequantisation is listed too."""
    dequantised: set[str] = set()
    found = {}
    #: For values that have only been moved since they were quantised, the step of each pair on the way.
    steps: dict[str, list[Any]] = {}
    for node in graph.nodes:
        downstream = not dequantised.isdisjoint(node.inputs)
        if downstream or node.op == "DequantizeLinear":
            dequantised.update(node.outputs)
        passed = steps.get(node.inputs[0], []) if node.inputs else []
        if node.op == "QuantizeLinear":
            passed = [*passed, graph.values[node.inputs[1]].max(initial=0)]
            if downstream:
                found[node] = max(passed)
        elif node.op == "DequantizeLinear":
            # The rounding of even one 16-bit pair is fine enough for compilers to leave it out.
            pairs = 1 if graph.values[node.inputs[0]].itemsize > 1 else 2
            if len(passed) >= pairs:
                found[node] = min(passed) / 2
        if node.op in MOVEMENT or node.op in ("QuantizeLinear", "DequantizeLinear"):
            steps.update(dict.fromkeys(node.outputs, passed))
    return found


def _hidden_error(step: Kernel, operands: list[Any], y: Array) -> Any:
    """Error inside the usual kernels that noise on the operands does not show, in float32's epsilons."""
    attributes = step.attributes
    if step.op == "LRN":
        # The window's sum is kept running: squares are added, and later taken off again.
        largest = (operands[0] ** 2).max(1, keepdims=True, initial=0)
        return np.abs(y) * largest * attributes["alpha"] / attributes["bias"]
    if step.op in ("DFT", "STFT") and y.size:
        # The roots of unity are rounded, so each result has a share of the error of the largest.
        return np.abs(y).max() * epsilon(y.dtype) / EPSILON_32
    if step.op == "DequantizeLinear" and operands[0].dtype.kind in "iu" and operands[0].itemsize < 4:
        # It may be computed from the ends of its range, as low + k * step.
        return np.abs(operands[1]).max(initial=0) * 256.0 ** operands[0].itemsize / NOISE
    if step.op == "Resize" and attributes["mode"] != "nearest" and y.size:
        # Source coordinates are rounded to float32, and their error grows along the axis.
        return np.abs(operands[0]).max() * max(operands[0].shape) / NOISE
    if step.op in ("LayerNormalization", "InstanceNormalization", "GroupNormalization") and y.size:
        x, scale = operands[:2]
        if step.op == "LayerNormalization":
            groups = x.reshape(-1, math.prod(x.shape[attributes["axis"] :]))
        else:
            groups = x.reshape(x.shape[0] * attributes.get("num_groups", x.shape[1]), -1)
        mean, variance = groups.mean(1, keepdims=True), groups.var(1, keepdims=True) + attributes["epsilon"]
        # Kernels compute x * k - mean * k, which is not zero where x - mean is.
        error = np.abs(groups)
        if step.op != "InstanceNormalization":
            # The standard itself defines these through E[x^2] - E[x]^2, which can even come out negative.
            error = error + np.abs(groups - mean) * mean**2 / variance
            error = np.where(NOISE * EPSILON_32 * mean**2 > variance, np.inf, error)
        return (error / np.sqrt(variance) * np.abs(scale).max()).reshape(x.shape)
    return None


def _terms_overflow(step: Kernel, operands: list[Any], dtype: np.dtype[Any]) -> Any:
    """Where a sum or a product can overflow in some order of its terms, on its way to a finite result."""
    least = 1 if step.op == "ReduceProd" else 0
    magnitudes = [np.maximum(np.abs(x), least) if _floating(x) else x for x in operands]
    largest = float(ml_dtypes.finfo(dtype).max)  # type: ignore[no-untyped-call]
    return np.abs(step.run_as_given(magnitudes)[0]) > largest


def _is_exact(step: Kernel, index: int) -> bool:
    """Coordinates that are computed from a region are rounded, which decides between two nearest neighbours."""
    region = index == 1 and step.attributes.get("coordinate_transformation_mode") == "tf_crop_and_resize"
    return index in EXACT_OPERANDS.get(step.op, ()) and not region


def _could_tie(noisy: list[Any], plain: list[Any]) -> Any:
    """Noise almost never makes two values equal, or one zero. Rounding does, if they are within its reach."""
    reach = 2 * sum(np.abs(x - p) for x, p in zip(noisy, plain, strict=True))
    return np.abs(plain[0] - (plain[1] if len(plain) > 1 else 0)) < reach


def _rounded_on_one_side(operands: list[Any], half: np.dtype[Any]) -> Any:
    """Where a value that was kept wide is compared with itself. One of its two ways there may round it."""
    a, b = operands
    return (a == b) & (a.astype(half).astype(a.dtype) != a)


def _to_single(value: Array) -> Array:
    return value.astype(np.float32).astype(np.float64) if value.dtype == np.float64 else value


def _floating(value: Any) -> bool:
    return isinstance(value, np.ndarray) and is_float(value.dtype) and value.itemsize > 1


def _has_same_shape(noisy: Any, plain: Any) -> bool:
    return not isinstance(plain, np.ndarray) or noisy.shape == plain.shape


class _Noise(Noise):
    """One noisy run."""

    def run(self, graph: Graph, node: Node, operands: list[Any], requantised: Any) -> list[Any]:
        step = kernel(node, graph.opsets)
        plain = operands_of(node, graph.values)
        nominal: list[Any] = [graph.values.get(name) for name in node.outputs]
        if not all(map(_has_same_shape, operands, plain)):
            # Noise has changed an extent, as it can through NonZero. The run without noise is no guide from here on.
            plain = [x.astype(p.dtype) if _floating(p) else x for x, p in zip(operands, plain, strict=True)]
            nominal = step.run(plain)
        if node.captures:
            operands = [
                x.astype(p.dtype) if _floating(p) else x for x, p in zip(operands, plain, strict=True)
            ]
        else:
            operands = [x.astype(np.float32) if is_half(x) else x for x in operands]
        if (
            node.op in PREDICATES
            and len(set(node.inputs)) == 2
            and is_half(plain[0])
            and self._rng.random() < 0.5
            and (unsettled := _rounded_on_one_side(operands, plain[0].dtype)).any()
        ):
            return [np.where(unsettled, ~nominal[0], step.run_as_given(operands)[0])]
        to_bool = node.op in CASTS and nominal[0].dtype == bool
        if (to_bool or node.op in _ON_A_TIE) and _floating(plain[0]) and self._rng.random() < 0.5:
            ties = _could_tie(operands[: 2 - to_bool], plain[: 2 - to_bool])
            return [np.where(ties, _ON_A_TIE.get(node.op, False), step.run_as_given(operands)[0])]
        if node.op in CASTS:
            return [self._cast(step, operands, graph.values[node.outputs[0]])]
        # A reduction of nothing has the value that the standard names.
        named = node.op.startswith("Reduce") and not plain[0].size
        if (
            named
            or not step.rounds
            or (node.op in SCATTERS and step.attributes.get("reduction", "none") == "none")
        ):
            return step.run_as_given(operands)

        for index, value in enumerate(plain):
            # Noise on a large weight costs much, and does what the noise on its partner does already.
            weight = index and _floating(value) and value.size > _LARGE and node.op in _WEIGHTED
            if _floating(value) and not weight and not _is_exact(step, index):
                operands[index] = self.perturb(operands[index], self.epsilon(node.op, value), value.dtype)
        if requantised is not None and node.op == "QuantizeLinear":
            operands[0] = operands[0] + self.uniform(operands[0]) * requantised
        results = self._leaning_resize(step, operands) or step.run_as_given(operands)
        if node.op == "Softmax" and step.opset >= 13 and results[0].size:
            results[0] = self._any_winner(step.attributes["axis"], operands[0], plain[0], results[0])
        elif node.op == "Softmax" and results[0].size:
            rows = math.prod(plain[0].shape[: step.attributes["axis"]])
            matrices = (x.reshape(rows, -1) for x in (operands[0], plain[0], results[0]))
            results[0] = self._any_winner(1, *matrices).reshape(plain[0].shape)
        if requantised is not None and node.op == "DequantizeLinear":
            results[0] = results[0] + self.uniform(results[0]) * requantised
        half_sum = node.op in (*_WEIGHTED, "ReduceSum") and is_half(plain[0])
        if (half_sum or node.op == "ReduceProd") and _floating(plain[0]) and self._rng.random() < 0.5:
            results[0] = np.where(_terms_overflow(step, operands, plain[0].dtype), np.nan, results[0])
        if (error := _hidden_error(step, operands, results[0])) is not None:
            results[0] = results[0] + self.uniform(results[0]) * error * self._size * EPSILON_32
        for place, (y, like) in enumerate(zip(results, nominal, strict=True)):
            if _floating(like):
                like = like if _has_same_shape(y, like) else y.astype(like.dtype)
                results[place] = self.result(node.op, y, like, operands, bool(node.domain))
        return results

    def _leaning_resize(self, step: Kernel, operands: list[Any]) -> list[Any]:
        """The result with source coordinates rounded up or down, where that decides between two neighbours."""
        if step.op not in ("Resize", "Upsample") or step.attributes["mode"] != "nearest":
            return []
        lean = int(self._rng.choice((-1, 1)))
        y = CORRECTIONS[step.op](step.opset, *operands, **step.attributes, lean=lean)
        return [] if y is NotImplemented else [y]

    def _any_winner(self, axis: int, noisy: Array, plain: Array, y: Array) -> Array:
        """Where rounding outweighs the gaps between the highest scores, each of them may get any weight.

        Noise alone would let only one of them win in each run, however many there are.
        """
        highest = plain.argmax(axis, keepdims=True)
        top = np.take_along_axis(plain, highest, axis)
        doubt = 2 * np.abs(np.take_along_axis(noisy, highest, axis) - top)
        if not (doubt > 1).any():
            return y
        contenders = (plain + np.abs(noisy - plain) >= top - doubt) & (doubt > 1)
        contenders &= contenders.sum(axis, keepdims=True) > 1
        return np.where(contenders, self.uniform(y) > 0, y).astype(y.dtype)

    def _cast(self, step: Kernel, operands: list[Any], like: Array) -> Any:
        if is_half(like) and operands[0].dtype.kind in "fiub":
            return self.round(operands[0].astype(np.float32), like)
        return step.run_as_given(operands)[0]

"""Runs the reference with noise, to see how far rounding alone can move each output."""

from __future__ import annotations

import itertools
from collections.abc import Iterator
from typing import Any

import ml_dtypes
import numpy as np

from ....core.arrays import is_float
from ....core.case import Array
from ....core.errors import Unevaluable
from ..graph.graph import Graph
from ..nodes.node import Node
from ..operators import describe
from ..operators.registry import EPSILON_32, NOISE
from ..reference.kernels import OpKernel, is_half, kernel, operands_of, results_of, widened
from ..reference.quiet import quiet
from . import long_sums
from .noise import Noise, terms_of

#: A weight with more elements gets no noise.
_LARGE = 2**16


def jittered(graph: Graph, amplitude: float, single: bool) -> Iterator[list[Array]]:
    """Yield the outputs of one noisy run after another, of an evaluated graph.

    A run in which noise makes the program fail gives no outputs.
    """
    rng = np.random.default_rng(0)
    flat, decisions = graph.unrolled()
    if not any(isinstance(x, np.ndarray) and is_float(x.dtype) for x in flat.values.values()):
        yield from itertools.repeat([graph.values[name] for name in graph.outputs])
    for run in itertools.count():
        if run == 2:
            # Random noise seldom moves many elements the same way, as leaving out every rounding can.
            noise = _NoisyRun(rng, run, 0, single, keep_wide=1)
        else:
            noise = _NoisyRun(rng, run, NOISE * amplitude, single, keep_wide=(1, 0, 0.5, 0.5)[run % 4])
        narrow = single and bool(run % 2)
        try:
            values = _noisy_values(flat, noise, narrow)
            taken = [int(values[name].item()) for name, _ in decisions]
            turn = next((i for i, decision in enumerate(decisions) if decision.taken != taken[i]), None)
            if turn is not None:
                # Rounding decides on a branch or a trip, so the other way is right too.
                values = _noisy_values(graph.unrolled(taken[: turn + 1])[0], noise, narrow)
        except Unevaluable:
            yield []
        else:
            yield [values[name] for name in graph.outputs]


@quiet
def _noisy_values(graph: Graph, noise: _NoisyRun, narrow: bool) -> dict[str, Any]:
    """Return every value of one noisy run. With `narrow`, float64 leaves are first rounded to float32."""
    requantised = _requantised(graph)
    values: dict[str, Any] = {**graph.constants, **graph.inputs}
    if narrow:
        values = {name: _to_single(x) for name, x in values.items()}
    summed = {name for node in graph.nodes if describe(node.op).rounding.adds for name in node.inputs}
    read = {name for node in graph.nodes for name in node.reads}
    for node in graph.nodes:
        operands = operands_of(node, values)
        is_last = read.isdisjoint(node.outputs)
        if is_last and _sums_exactly(graph, node, operands):
            results = [graph.values[node.outputs[0]]]
        elif summed.isdisjoint(node.outputs) and _works_on_masks(node, operands):
            results = kernel(node, graph.opsets).run_as_given(operands)
        else:
            results = noise.run(graph, node, operands, requantised.get(node))
        values.update(results_of(node, results))
    return values


def _sums_exactly(graph: Graph, node: Node, operands: list[Any]) -> bool:
    """Say whether the node is a long sum of whole numbers that no noise has reached.

    That holds only for a last node, since a compiler may fold a later factor into the terms.
    """
    step, plain = kernel(node, graph.opsets), operands_of(node, graph.values)
    if node.domain or not step.operator.rounding.only_sums:
        return False
    if max(_terms(step, plain, graph.values[node.outputs[0]]), _inner_terms(step, plain)) <= long_sums.LONG:
        return False
    return all(map(np.array_equal, operands, plain)) and long_sums.is_exact(plain, step.run_as_given)


def _terms(step: OpKernel, operands: list[Any], result: Any) -> float:
    return terms_of(step.operator.rounding, operands, result) if isinstance(result, np.ndarray) else 1


def _inner_terms(step: OpKernel, operands: list[Any]) -> float:
    count = step.operator.rounding.inner_terms
    terms = count(step, operands) if count and not step.domain and operands[0].ndim else 1
    return terms if terms > long_sums.LONG_INNER else 1


def _works_on_masks(node: Node, operands: list[Any]) -> bool:
    """Say whether the node combines only zeros and ones, as `1 - mask` does.

    That is exact, unless it is part of a longer sum. Noise here would be fatal, since such a mask is multiplied by
    a huge number next.
    """
    if not describe(node.op).rounding.exact_on_masks or operands[0].dtype != operands[1].dtype:
        return False
    return all(_floating(x) and ((x == 0) | (x == 1)).all() for x in sorted(operands, key=np.size))


def _requantised(graph: Graph) -> dict[Node, Any]:
    """Return the quantisations of dequantised values, with their steps.

    Compilers merge these into integer kernels, a step apart. Two pairs in a row may become one on a grid of its
    own, so the last dequantisation is listed too.
    """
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
        if describe(node.op).moves or node.op in ("QuantizeLinear", "DequantizeLinear"):
            steps.update(dict.fromkeys(node.outputs, passed))
    return found


def _terms_overflow(step: OpKernel, operands: list[Any], dtype: np.dtype[Any]) -> Any:
    """Mark where a sum or a product can overflow in some order of its terms, on its way to a finite result."""
    least = 1 if step.operator.rounding.accumulates == "product" else 0
    magnitudes = [np.maximum(np.abs(x), least) if _floating(x) else x for x in operands]
    return np.abs(step.run_as_given(magnitudes)[0]) > _largest(dtype)


def _largest(dtype: np.dtype[Any]) -> float:
    return float(ml_dtypes.finfo(dtype).max)  # type: ignore[no-untyped-call]


def _underflow_error(step: OpKernel, operands: list[Any], dtype: np.dtype[Any]) -> Any:
    """Return how far a product can be off, if its small factors come first and underflow before the large ones."""
    factors, *others = operands

    def product(values: Any) -> Any:
        return step.run_as_given([values.astype(np.float64), *others])[0]

    tiny = float(ml_dtypes.finfo(dtype).tiny)  # type: ignore[no-untyped-call]
    can_underflow = (product(np.minimum(np.abs(factors), 1)) < tiny) & (product(factors != 0) != 0)
    return np.where(can_underflow, tiny * product(np.maximum(np.abs(factors), 1)), 0)


def _is_exact(step: OpKernel, position: int) -> bool:
    """Say whether the operand at a position must get no noise."""
    rounding = step.operator.rounding
    if position not in rounding.exact_operands:
        return False
    return not (rounding.rounds_anyway and rounding.rounds_anyway(step, position))


def _could_tie(noisy: list[Any], plain: list[Any]) -> Any:
    """Mark where rounding could make two values equal, or one zero. Noise almost never does."""
    reach = 2 * sum(np.abs(x - p) for x, p in zip(noisy, plain, strict=True))
    return np.abs(plain[0] - (plain[1] if len(plain) > 1 else 0)) < reach


def _rounded_on_one_side(operands: list[Any], half: np.dtype[Any]) -> Any:
    """Mark where a value that was kept wide is compared with itself. One of its two ways there may round it."""
    a, b = operands
    return (a == b) & (a.astype(half).astype(a.dtype) != a)


def _to_single(value: Array) -> Array:
    return value.astype(np.float32).astype(np.float64) if value.dtype == np.float64 else value


def _floating(value: Any) -> bool:
    return isinstance(value, np.ndarray) and is_float(value.dtype) and value.itemsize > 1


def _has_same_shape(noisy: Any, plain: Any) -> bool:
    return not isinstance(plain, np.ndarray) or noisy.shape == plain.shape


def _in_types_of(plain: list[Any], operands: list[Any]) -> list[Any]:
    """Return the noisy operands in the dtypes that they have without noise."""
    return [x.astype(p.dtype) if _floating(p) else x for x, p in zip(operands, plain, strict=True)]


class _NoisyRun(Noise):
    """Runs the nodes of a graph with noise. `plain` are a node's operands without noise, and `nominal` its results."""

    def run(self, graph: Graph, node: Node, operands: list[Any], requantised: Any) -> list[Any]:
        """Return the node's noisy results. `requantised` is its entry in `_requantised`, or None."""
        step = kernel(node, graph.opsets)
        plain = operands_of(node, graph.values)
        nominal: list[Any] = [graph.values.get(name) for name in node.outputs]
        if not all(map(_has_same_shape, operands, plain)):
            # Noise has changed an extent, as it can through NonZero. The run without noise is no guide from here on.
            plain = _in_types_of(plain, operands)
            nominal = step.run(plain)
        operands = _in_types_of(plain, operands) if node.captures else widened(operands)
        if (decided := self._decided_otherwise(node, step, operands, plain, nominal[0])) is not None:
            return [decided]
        if step.operator.casts:
            return [self._cast(step, operands, graph.values[node.outputs[0]])]
        rounding = step.operator.rounding
        if rounding.exact or (rounding.exact_for and rounding.exact_for(step, plain)):
            return step.run_as_given(operands)

        inner_terms = _inner_terms(step, plain)
        growth = long_sums.operand_noise(max(inner_terms, _terms(step, plain, nominal[0])))
        self._perturb_operands(step, operands, plain, growth)
        results = self._compute(step, operands, plain, requantised)
        for place, (y, like) in enumerate(zip(results, nominal, strict=True)):
            if _floating(like):
                like = like if _has_same_shape(y, like) else y.astype(like.dtype)
                results[place] = self.result(node.op, y, like, operands, bool(node.domain), inner_terms)
        return results

    def _decided_otherwise(
        self, node: Node, step: OpKernel, operands: list[Any], plain: list[Any], nominal: Any
    ) -> Any:
        """Now and then, return a comparison or a cast to bool with its close calls turned. Otherwise return None."""
        on_a_tie = step.operator.rounding.on_a_tie
        compares = on_a_tie is not None
        if compares and len(set(node.inputs)) == 2 and is_half(plain[0]) and self._rng.random() < 0.5:
            unsettled = _rounded_on_one_side(operands, plain[0].dtype)
            if unsettled.any():
                return np.where(unsettled, ~nominal, step.run_as_given(operands)[0])
        to_bool = step.operator.casts and nominal.dtype == bool
        if (compares or to_bool) and _floating(plain[0]) and self._rng.random() < 0.5:
            compared = 1 if to_bool else 2
            ties = _could_tie(operands[:compared], plain[:compared])
            return np.where(ties, bool(on_a_tie), step.run_as_given(operands)[0])
        return None

    def _perturb_operands(self, step: OpKernel, operands: list[Any], plain: list[Any], growth: float) -> None:
        """Put `growth` times the usual noise on the floats among `operands`, in place."""
        rounding = step.operator.rounding
        for index, value in enumerate(plain):
            if not _floating(value) or _is_exact(step, index):
                continue
            # Noise on a large weight costs much, and does what the noise on its partner does already.
            if rounding.has_weights and index > 0 and value.size > _LARGE:
                continue
            eps = self.epsilon(step.op, value) * growth
            operands[index] = self.perturb(operands[index], eps, value.dtype)

    def _compute(self, step: OpKernel, operands: list[Any], plain: list[Any], requantised: Any) -> list[Any]:
        """Return the results of noisy operands, with the errors that arise inside the operator."""
        rounding = step.operator.rounding
        if requantised is not None and step.op == "QuantizeLinear":
            operands[0] = operands[0] + self.uniform(operands[0]) * requantised
        results = rounding.compute_noisily(step, operands, self._rng) if rounding.compute_noisily else []
        y, *others = results or step.run_as_given(operands)
        if rounding.spread:
            y = rounding.spread(step, operands[0], plain[0], y, self.uniform)
        if requantised is not None and step.op == "DequantizeLinear":
            y = y + self.uniform(y) * requantised
        if rounding.accumulates == "product" and _floating(plain[0]):
            lost = _underflow_error(step, operands, plain[0].dtype) * (self._size / NOISE)
            y = y + self.uniform(y) * lost.astype(y.dtype)
        may_overflow = rounding.accumulates == "product" or (
            rounding.accumulates == "sum" and is_half(plain[0])
        )
        if may_overflow and _floating(plain[0]) and self._rng.random() < 0.5:
            y = np.where(_terms_overflow(step, operands, plain[0].dtype), np.nan, y)
        if rounding.inner_value and is_half(plain[0]) and y.size and self._rng.random() < 0.5:
            y = np.where(rounding.inner_value(step, operands, y) > _largest(plain[0].dtype), np.nan, y)
        if rounding.hidden_error and (error := rounding.hidden_error(step, operands, y)) is not None:
            y = y + self.uniform(y) * error * self._size * EPSILON_32
        return [y, *others]

    def _cast(self, step: OpKernel, operands: list[Any], like: Array) -> Any:
        if is_half(like) and operands[0].dtype.kind in "fiub":
            return self.round(operands[0].astype(np.float32), like)
        return step.run_as_given(operands)[0]

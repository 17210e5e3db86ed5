"""Follows through a graph which elements have no single right value, and the range that each tensor keeps to."""

from __future__ import annotations

from collections.abc import Callable
from functools import reduce
from typing import Any

import numpy as np

from ....core.arrays import is_float
from ....core.case import Array
from ....core.errors import Unevaluable
from ....core.format.reference import Latitude
from ..graph.graph import Graph
from ..nodes.node import Node
from ..operators import describe
from ..operators.common.ranges import ANY
from ..operators.registry import Operands, Range
from ..reference.kernels import OpKernel, kernel, operands_of
from ..reference.quiet import quiet
from ..reference.undefined import ambiguous_elements
from . import attainable

#: Marks the elements of a tensor that a compiler says it cannot hold.
Beyond = Callable[[Array], Array]
#: Kernels approximate, so they may leave a range by this share of its ends, and by as much again of 0.1.
_MARGIN = 0.02


@quiet
def latitudes(graph: Graph, beyond: Beyond | None = None) -> list[Latitude]:
    """Return the latitude of each output of an evaluated graph.

    All that depends on a value which is `beyond` is open too.
    """
    flat, decisions = graph.unrolled()
    walk = _LatitudeTracker(flat, beyond)
    for node in flat.nodes:
        walk.visit(node)
    steered = any(walk.is_open(name) for name, _ in decisions)
    # Rounding may decide on another branch than the one that was followed.
    return [walk.latitude(name, all_open=steered, bounded=not decisions) for name in graph.outputs]


class _LatitudeTracker:
    """Collects the open elements and the range of each tensor, node by node."""

    def __init__(self, graph: Graph, beyond: Beyond | None) -> None:
        self._graph = graph
        self._beyond = beyond
        #: For each tensor that has open elements, which those are. True stands for all.
        self._open: dict[str, Any] = {}
        self._ranges: dict[str, Range] = {}
        #: The tensors of strings that a cast has made of floats, with the dtype of those.
        self._spelt: dict[str, str] = {}

    def is_open(self, name: str) -> bool:
        return name in self._open

    def latitude(self, name: str, all_open: bool, bounded: bool) -> Latitude:
        """Return what is known of a tensor, with a margin around the range of floats."""
        y = self._graph.values[name]
        mask = np.broadcast_to(all_open or self._open.get(name, False), getattr(y, "shape", ()))
        low, high = self._ranges.get(name, ANY) if bounded else ANY
        if isinstance(y, np.ndarray) and is_float(y.dtype):
            margin = _MARGIN * (0.1 + max((abs(end) for end in (low, high) if np.isfinite(end)), default=0))
            # An end that the dtype cannot hold allows infinity.
            low, high = (
                end if np.isfinite(np.array(end).astype(y.dtype)) else end * np.inf
                for end in (low - margin, high + margin)
            )
        return Latitude(mask, low, high, self._spelt.get(name, ""))

    def visit(self, node: Node) -> None:
        """Record the open elements and the ranges of the node's results."""
        graph = self._graph
        step, operands = kernel(node, graph.opsets), operands_of(node, graph.values)
        results = [graph.values.get(name) for name in node.outputs]
        masks = [self._mask_of(node, place, name) for place, name in enumerate(node.reads)]
        own = ambiguous_elements(step, operands, results)
        if not step.operator.moves_first_operand and not self._spelt.keys().isdisjoint(node.reads):
            own = True  # The standard does not say which digits a float is written with.
        trusted = not np.any(own) and not any(map(np.any, masks)) and all(map(_is_finite, operands))
        inherited = _inherited(step, operands, masks)
        for place, (name, y) in enumerate(zip(node.outputs, results, strict=True)):
            if not name:
                continue
            if np.any(mask := own | inherited[place] | self._is_beyond(y, node)):
                self._open[name] = mask
            if trusted:
                ranges = [self._range_of(read) for read in node.reads]
                self._ranges[name] = attainable.of_result(step, place, operands, ranges, y)
            if spelt := self._spelling(node, operands, y):
                self._spelt[name] = spelt

    def _mask_of(self, node: Node, place: int, name: str) -> Any:
        """Mark the open elements of an operand, and those that the compiler cannot hold."""
        mask = self._open.get(name, False)
        if not name or (place > 0 and describe(node.op).has_huge_bounds):
            return mask
        return mask | self._is_beyond(self._graph.values[name])

    def _is_beyond(self, value: Any, maker: Node | None = None) -> Any:
        """Mark the elements that the compiler cannot hold. Those of a `Constant` node count only where they are read."""
        if not self._beyond or not isinstance(value, np.ndarray):
            return False
        if maker and maker.op == "Constant" and maker.outputs[0] not in self._graph.outputs:
            return False
        return self._beyond(value)

    def _range_of(self, name: str) -> Range:
        graph = self._graph
        if name not in self._ranges and (name in graph.constants or name in graph.inputs):
            self._ranges[name] = attainable.of_constant(graph.values[name])
        return self._ranges.get(name, ANY)

    def _spelling(self, node: Node, operands: Operands, y: Any) -> str:
        """Return the dtype of the floats that the strings in the result `y` were made of, or ""."""
        operator = describe(node.op)
        if operator.casts and y.dtype.hasobject and is_float(operands[0].dtype):
            return str(operands[0].dtype.name)
        return self._spelt.get(node.inputs[0], "") if operator.moves_first_operand else ""


def _is_finite(x: Any) -> bool:
    return not (isinstance(x, np.ndarray) and is_float(x.dtype)) or bool(np.isfinite(x).all())


def _inherited(step: OpKernel, operands: Operands, masks: list[Any]) -> list[Any]:
    """Mark for each result the elements that depend on open ones of the operands."""
    if not any(map(np.any, masks)):
        return [False] * step.results
    if not step.domain and step.operator.elementwise and step.opset >= 8:
        return [reduce(np.logical_or, masks)]
    # An operator that only moves elements is run on the masks of the operands that hold its data.
    data = 0
    if step.operator.moves_all_operands:
        data = len(masks)
    elif step.operator.moves_first_operand:
        data = 1
    tensors = all(isinstance(x, np.ndarray) for x in operands[:data])
    if data and tensors and not step.domain and not any(map(np.any, masks[data:])):
        whole = [
            np.broadcast_to(mask, x.shape).copy() for mask, x in zip(masks[:data], operands, strict=False)
        ]
        try:
            return [moved.astype(bool) for moved in step.run_as_given([*whole, *operands[data:]])]
        except Unevaluable:
            pass
    return [True] * step.results

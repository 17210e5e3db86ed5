"""Makes other valid inputs for the model of a case: other values, and other symbolic sizes."""

from __future__ import annotations

from collections.abc import Callable, Mapping

import numpy as np
import onnx

from ....core.arrays import is_float
from ....core.case import Array, Case
from ..graph import mutable_operands
from ..graph.editing import edited, set_leaves
from ..graph.graph import Graph, evaluated
from ..operators import describe
from . import symbols

#: The checker is not asked about a larger model, which was not generated, and has only sizes that are meant to vary.
_MOST_CHECKED_BYTES = 2**24
#: If not all symbols can change together, this many are tried alone.
_TRIED_ALONE = 3
#: An extent below this is doubled, which takes it across the width of a vector. A longer one grows by a few.
_SHORT = 64


def with_other_values(case: Case) -> Case | None:
    """Return the case with other values in the inputs that may hold any, or None if there are none."""
    graph = evaluated(case)
    inputs = _revalued(case.inputs, graph)
    if all(inputs[name] is x for name, x in case.inputs.items()):
        return None
    return Case(case.program, inputs, origin=case.origin)


def sizes_of(case: Case) -> dict[str, int]:
    """Return what each symbol of the inputs stands for, but for formulas of others such as `past + 1`."""
    ports = _ports(case)
    free = symbols.of(ports)
    return {
        extent: size
        for info in ports
        for extent, size in zip(symbols.extents(info), case.inputs[info.name].shape, strict=False)
        if isinstance(extent, str) and extent in free
    }


def _ports(case: Case) -> list[onnx.ValueInfoProto]:
    """Return the declarations of the inputs that the case has, and whose rank is declared."""
    given = (info for info in case.program.graph.input if info.name in case.inputs)
    return [info for info in given if info.type.tensor_type.HasField("shape")]


def with_other_sizes(case: Case, is_valid: Callable[[Case], bool]) -> list[Case]:
    """Return a smaller and a larger case that `is_valid` accepts, as far as there are such."""
    graph, sizes = evaluated(case), sizes_of(case)
    changeable = [name for name, size in sizes.items() if size]
    choices = [changeable]
    if len(changeable) > 1:
        choices += [[name] for name in changeable[:_TRIED_ALONE]]
    found = []
    for change in (_shorter, _longer):
        for names in choices:
            other_sizes = sizes | {name: change(sizes[name]) for name in names}
            if other_sizes == sizes:
                continue
            inputs = _resized(case, other_sizes)
            other = Case(case.program, _revalued(inputs, graph), origin=case.origin)
            if is_valid(other) and _checker_accepts(other, graph):
                found.append(other)
                choices = [names]
                break
    return found


def _shorter(extent: int) -> int:
    """An extent of 1 would broadcast, where the model may have meant two extents to be equal."""
    return extent if extent <= 2 else max(2, extent // 2)


def _longer(extent: int) -> int:
    return 2 * extent + 1 if extent < _SHORT else extent + 5


def _resized(case: Case, sizes: Mapping[str, int]) -> dict[str, Array]:
    """Return the inputs at these sizes. Slices are repeated, so that values keep whatever property they had."""
    resized = dict(case.inputs)
    for info in _ports(case):
        for axis, extent in enumerate(symbols.shape(info, sizes)):
            if resized[info.name].shape[axis] not in (0, extent):
                resized[info.name] = resized[info.name].take(range(extent), axis, mode="wrap")
    return resized


def _revalued(inputs: Mapping[str, Array], graph: Graph) -> dict[str, Array]:
    closed = mutable_operands.constrained(graph)
    return {name: x if name in closed else _other_values(x) for name, x in inputs.items()}


def _other_values(x: Array) -> Array:
    """Return other values in much the same range and with the same signs, since a model may count on those."""
    if not isinstance(x, np.ndarray) or not x.size:
        return x
    if x.dtype == bool:
        return np.asarray(~x)
    moved = np.roll(x, 1 + x.size // 3)
    if is_float(x.dtype):
        return np.asarray(moved.astype(np.float64) * 0.75 + 0.125 * (moved == 0)).astype(x.dtype)
    if x.dtype.kind in "iu" and np.array_equal(moved, x):
        return np.asarray(np.where(x == 0, 1, x // 2 + (x == 1) * 2), x.dtype)
    return np.asarray(moved)


def _checker_accepts(other: Case, graph: Graph) -> bool:
    """Say whether the model is valid with these sizes written in. The reference broadcasts too readily to tell."""
    if other.program.ByteSize() > _MOST_CHECKED_BYTES:
        return True

    def make_static(candidate: Graph) -> None:
        candidate.symbolic = {}
        set_leaves(candidate, other.inputs)

    if (static := edited(graph, make_static, other.origin)) is None:
        return False
    # The checker knows all about operators that only move elements. The others declare which axes may change.
    resized = evaluated(static)
    return all(
        describe(node.op).moves or mutable_operands.still_fits(node, resized, graph) for node in graph.nodes
    )

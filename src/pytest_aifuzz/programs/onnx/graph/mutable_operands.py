"""Says what may change in a node's operands, from its schema and its operator's `Mutable`."""

from __future__ import annotations

import re
from functools import cache

import numpy as np
import onnx

from ..nodes.control import everywhere
from ..nodes.node import Node
from ..nodes.schemas import schema
from ..operators import describe
from ..reference.kernels import kernel, operands_of
from .graph import Graph


def _names(text: str) -> frozenset[str]:
    return frozenset(text.split())


#: Formal operands that steer an operator, and are not data.
PARAMETERS = _names("""
    axes axis block_shape constant_value delta depth dft_length ends frame_length frame_step image_shape
    iou_threshold k limit lower_edge_hertz max max_output_boxes_per_class min num_mel_bins output_shape pads ratio
    repeats roi sample_rate scales score_threshold shape size sizes split start starts steps training_mode
    upper_edge_hertz values
""")
#: Attributes that are 0 or 1.
SWITCHES = _names("""
    align_corners allowzero ceil_mode center_point_box count_include_pad detect_negative detect_positive
    exclusive interleaved is_causal keepdims largest linear_before_reset noop_with_empty_axes periodic reverse
    select_last_index sorted storage_order transA transB upper
""")
#: Formal operands that may hold any value.
OPEN_OPERANDS = _names("A B C X Y data data_0 input inputs updates x")
_CONSTRAINED = re.compile(r"_scale|zero_point|var$|indices|_lens|_ids|^rois$")


def takes_any_extent(op: str) -> bool:
    return describe(op).mutable.any_extent


def takes_any_rank(op: str) -> bool:
    return describe(op).mutable.any_rank or takes_any_extent(op)


@cache
def _closed(op: str, opset: int, domain: str) -> tuple[frozenset[int], frozenset[int]]:
    """Return the positions of the operands that steer, and of all whose values must have some property."""
    rules = schema(op, opset, domain)
    formal = list(enumerate(operand.name for operand in rules.inputs)) if rules else []
    steering = frozenset(
        i for i, name in formal if name in PARAMETERS or name in describe(op, domain).mutable.parameters
    )
    return steering, steering.union(i for i, name in formal if _CONSTRAINED.search(name))


def data_operands(graph: Graph, node: Node) -> list[str]:
    """Return the node's operands, with "" in place of shapes, axes, scales and the like."""
    steering, _ = _closed(node.op, dict(graph.opsets).get(node.domain, 1), node.domain)
    return ["" if index in steering else name for index, name in enumerate(node.inputs)]


def open_operands(graph: Graph, node: Node) -> list[str]:
    """Return the node's operands, with "" in place of those whose values must have some property.

    A scale is positive, and 8-bit weights keep to 7 bits, past which x86 kernels saturate.
    """
    if describe(node.op, node.domain).mutable.all_constrained:
        return [""] * len(node.inputs)
    _, closed = _closed(node.op, dict(graph.opsets).get(node.domain, 1), node.domain)
    return ["" if index in closed else name for index, name in enumerate(node.inputs)]


def constrained(graph: Graph) -> set[str]:
    """Return the values that some node, in a body too, reads as anything but an open operand.

    Those that a steering operand is computed from are among them.
    """
    closed: set[str] = set()
    steering: set[str] = set()
    for node in reversed(list(everywhere(graph.nodes))):
        closed.update(n for n, free in zip(node.inputs, open_operands(graph, node), strict=True) if not free)
        steering.update(
            n for n, data in zip(node.inputs, data_operands(graph, node), strict=True) if n and not data
        )
        if node.op not in ("Shape", "Size") and not steering.isdisjoint(node.outputs):
            steering.update(filter(None, node.reads))
    return (closed | steering) - {""}


def _tensors(graph: Graph, node: Node) -> list[str]:
    return [name for name in node.reads if isinstance(graph.values.get(name), np.ndarray)]


def _shapes(graph: Graph, node: Node) -> list[tuple[int, ...] | None]:
    return [getattr(graph.values.get(name), "shape", None) for name in data_operands(graph, node)]


def is_covered(node: Node, graph: Graph) -> bool:
    """Say whether the node is a vendor's, in a form that the reference computes. Such a form is valid."""
    step = kernel(node, graph.opsets)
    compute = step.operator.compute_covered if node.is_vendors else None
    with np.errstate(all="ignore"):
        return bool(compute and compute(step, operands_of(node, graph.values)))


def uncovered(graph: Graph) -> int:
    """Count the nodes of vendors' operators for which the compiler stands in."""
    return sum(node.is_vendors and not is_covered(node, graph) for node in graph.nodes)


def still_fits(node: Node, graph: Graph, before: Graph) -> bool:
    """Say whether the operands of a node that is in both graphs have changed only as they may."""
    if node.nested:  # A body that does not run may not take what the other does.
        return all(
            np.shape(graph.values.get(n, ())) == np.shape(before.values.get(n, ()))
            for n in _tensors(before, node)
        )
    if is_covered(node, graph):
        return True
    old, new = _shapes(before, node), _shapes(graph, node)
    if takes_any_extent(node.op) or old == new:
        return True
    if [len(shape or ()) for shape in old] != [len(shape or ()) for shape in new]:
        return takes_any_rank(node.op)
    extents = {(i, axis): n for i, shape in enumerate(new) for axis, n in enumerate(shape or ())}
    changed = {(i, axis) for (i, axis), n in extents.items() if n != (old[i] or ())[axis]}
    groups = [group for group in tied_axes(before, node) if len({extents[place] for place in group}) == 1]
    return changed <= {place for group in groups for place in group}


def tied_axes(graph: Graph, node: Node) -> list[list[tuple[int, int]]]:
    """Return the groups of (operand, axis) that may take a new extent together."""
    shapes = _shapes(graph, node)
    axes = describe(node.op).mutable.axes
    if axes is None:
        has_one_data_operand = sum(shape is not None for shape in shapes) == 1
        axes = "?*" if has_one_data_operand else ""
    groups: dict[object, list[tuple[int, int]]] = {}
    for operand, (marks, shape) in enumerate(zip(axes.split(), shapes, strict=False)):
        if shape is None:
            continue
        marks = marks[:-1].ljust(len(shape), marks[-2]) if marks.endswith("*") else marks
        for axis, mark in enumerate(marks[: len(shape)]):
            key = {"?": (operand, axis), "#": axis, "$": axis - len(shape)}.get(mark, mark)
            groups.setdefault(key, []).append((operand, axis))
    extents = {
        key: {(shapes[operand] or ())[axis] for operand, axis in group} for key, group in groups.items()
    }
    return [
        group
        for key, group in groups.items()
        if key != "_" and len(extents[key]) == 1 and 0 not in extents[key]
    ]


def counts_from_end(description: str) -> bool:
    """Say whether a schema's description allows negative axes or indices."""
    return bool(re.search(r"[Nn]egative|\[-", description))


def comparable(op: str, one: int, other: int) -> bool:
    """Say whether the operator means the same at both opsets."""
    return all((one < opset) == (other < opset) for opset in describe(op).mutable.new_meaning)


def documented(graph: Graph, node: Node, rules: onnx.defs.OpSchema) -> bool:
    """Say whether this version of the operator knows the node's modes, and lets it count from the end."""
    attributes = {k: v for k, v in kernel(node, graph.opsets).attributes.items() if k in rules.attributes}
    for name, value in attributes.items():
        text = f"{rules.attributes[name].description} {rules.doc}"
        if (
            isinstance(value, str)
            and name.endswith(("mode", "reduction"))
            and not re.search(rf"\b{re.escape(value)}\b", text)
        ):
            return False
    if graph.opset >= 11:
        return True
    given = {a.name for a in map(onnx.AttributeProto.FromString, node.attributes)}
    axes = [attributes[name] for name in ("axis", "axes") if name in given and name in attributes]
    leaves = graph.inputs | graph.constants
    axes += [
        leaves[x].tolist()
        for f, x in zip(rules.inputs, node.inputs, strict=False)
        if x and f.name in ("axes", "indices")
    ]
    return "-" not in str(axes)

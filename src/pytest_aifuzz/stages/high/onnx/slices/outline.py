"""A model without its weights: its layers, how they are connected, and how its extents depend on each other."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple

import onnx
from onnx import inliner

from .....programs.onnx.graph.graph import Graph
from .....programs.onnx.nodes.node import Node
from .....programs.onnx.nodes.schemas import DTYPES, VENDOR_SCHEMAS
from .....programs.onnx.nodes.tensors import Shape
from .....programs.onnx.operators import GENERATED
from .....programs.onnx.reference.kernels import kernel
from .....programs.onnx.user_models import leniency
from .tracing import PAST, SEQUENCE, Trace, Type

#: Exporters of decoders write these too, though seeds are not grown from them.
_OF_DECODERS = ("Attention", "DynamicQuantizeLinear", "RotaryEmbedding", "TensorScatter")
#: The fewest features in a head that ONNX Runtime's rotary attention takes.
_LEAST_HEAD = 16


class Composition(NamedTuple):
    """How an extent follows from smaller ones, as a width does from its heads and their size."""

    combine: Callable[[Iterable[int]], int]
    parts: Shape


@dataclass(frozen=True)
class Outline:
    name: str
    #: Has the opsets, and the values that are known without any input's.
    graph: Graph
    types: dict[str, Type]
    #: The tensors that depend on an input, if only on its shape.
    variable: frozenset[str]
    makers: dict[str, Node]
    #: The nodes that can be copied, but for those that compute shapes or weights.
    layers: list[Node]
    #: For each layer, the places of those that feed it or that it feeds.
    neighbours: list[list[int]]
    compositions: dict[int, Composition]
    #: The short extents that operators insist on.
    pinned: dict[int, int]

    @property
    def has_shape_arithmetic(self) -> bool:
        return not self.variable.isdisjoint(self.graph.constants)


def outline_of(model: onnx.ModelProto, name: str) -> Outline:
    """Return the outline of a model that the checker has not seen. Raises `ValueError` or the like if it is damaged."""
    if model.functions:
        model = inliner.inline_local_functions(model)
    leniency.sort_nodes(model.graph)
    opsets = tuple(("" if o.domain == "ai.onnx" else o.domain, o.version) for o in model.opset_import)
    trace = Trace(model.graph, opsets)
    read = {name for node in trace.nodes for name in node.inputs}
    layers = []
    for node in trace.nodes:
        if node.op == "Dropout" and read.isdisjoint(node.outputs[1:]):
            layers.append(replace(node, outputs=node.outputs[:1]))
        else:
            layers.append(node)
    layers = [node for node in layers if _is_layer(node, trace)]
    compositions = {PAST + SEQUENCE: Composition(sum, (PAST, SEQUENCE))}
    for composition in (found for node in layers for found in _compositions(node, trace)):
        whole = composition.combine(composition.parts)
        if all(0 < part < whole for part in composition.parts):
            compositions.setdefault(whole, composition)
    return Outline(
        name,
        Graph(opsets, constants=trace.known, values=trace.known),
        trace.types,
        frozenset(trace.variable),
        {name: node for node in trace.nodes for name in node.outputs if name},
        layers,
        _neighbours(layers),
        compositions,
        dict(pair for node in layers for pair in _pinned(node, trace)),
    )


def _is_layer(node: Node, trace: Trace) -> bool:
    first = node.outputs[0]
    if first not in trace.variable or first in trace.known or first not in trace.types:
        return False
    if node.is_vendors:
        return (node.domain, node.op) in VENDOR_SCHEMAS
    drawable = all(trace.types[name].dtype in DTYPES for name in node.inputs if name)
    return drawable and not node.domain and (node.op in GENERATED or node.op in _OF_DECODERS)


def _neighbours(nodes: list[Node]) -> list[list[int]]:
    maker = {name: index for index, node in enumerate(nodes) for name in node.outputs if name}
    neighbours: list[list[int]] = [[] for _ in nodes]
    for index, node in enumerate(nodes):
        for other in (maker[name] for name in node.inputs if name in maker):
            neighbours[index].append(other)
            neighbours[other].append(index)
    return neighbours


def _compositions(node: Node, trace: Trace) -> Iterator[Composition]:
    """Yield what the node shows of how extents are made up."""
    before, after = (
        [trace.types[name].shape for name in names if name in trace.types]
        for names in (node.inputs, node.outputs)
    )
    attributes = kernel(node, trace.opsets).attributes
    if node.op == "Reshape":
        yield from _merged_axes(before[0], after[0])
    elif node.op == "Split":
        yield Composition(sum, tuple(shape[attributes["axis"]] for shape in after))
    elif node.op == "Concat" and len(set(before)) == 1:
        yield Composition(math.prod, (len(before), before[0][attributes["axis"]]))
    elif (heads := attributes.get("num_heads") or attributes.get("q_num_heads")) and len(after[0]) == 3:
        size, groups = after[0][2] // heads, attributes.get("kv_num_heads") or heads
        yield from (Composition(math.prod, parts) for parts in ((heads, size), (groups, size)))
        yield Composition(math.prod, (groups, heads // groups))
        yield Composition(sum, (heads * size, groups * size, groups * size))


def _merged_axes(one: Shape, other: Shape) -> Iterator[Composition]:
    """Yield each run of axes of one shape that is a single axis of another with as many elements."""
    shapes = [[n for n in shape if n > 1] for shape in (one, other)]
    while all(shapes):
        runs = [[shape.pop(0)] for shape in shapes]
        while math.prod(runs[0]) != math.prod(runs[1]):
            behind = int(math.prod(runs[1]) < math.prod(runs[0]))
            if not shapes[behind]:
                return
            runs[behind].append(shapes[behind].pop(0))
        single, several = sorted(runs, key=len)
        if len(single) == 1:
            yield Composition(math.prod, tuple(several))


def _pinned(node: Node, trace: Trace) -> Iterator[tuple[int, int]]:
    """Yield the short size of a head, and of its half, for which a rotary table has angles."""
    if node.op == "GroupQueryAttention" and node.outputs[1:] and node.outputs[1] in trace.types:
        size = trace.types[node.outputs[1]].shape[3]
        yield from ((size, _LEAST_HEAD), (size // 2, _LEAST_HEAD // 2))

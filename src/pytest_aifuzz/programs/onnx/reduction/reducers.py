"""Ways to simplify an ONNX case. Whatever is removed leaves its recorded value behind."""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence
from dataclasses import replace
from functools import partial
from typing import TypeVar

import numpy as np
import onnx

from ....core.case import Array, Case
from ....core.errors import Unevaluable
from ....core.format.reductions import Reducer, Reduction
from ..graph.editing import constant_values, edited, leaves, set_leaves
from ..graph.graph import Graph, evaluated
from ..nodes.node import CONTROL, Node
from . import bodies
from .value_classes import empty_constants

Part = TypeVar("Part")
#: Past this many nodes or tensors, only their removal is worth the time.
_MAX_PARTS = 64
_REQUIRED = onnx.defs.OpSchema.FormalParameterOption.Single


def graph_reducer(
    parts: Callable[[Graph], Sequence[Part]],
    simplify: Callable[[Graph, list[Part]], None],
    limit: int | None = _MAX_PARTS,
    keeps_values: bool = False,
) -> Reducer:
    """Make a reducer that lists up to `limit` of a graph's `parts`, and applies `simplify` to those that are not
    kept.
    """

    def offer(case: Case) -> Reduction:
        try:
            graph = evaluated(case)
        except Unevaluable:
            return Reduction(0, lambda kept: None)
        found = parts(graph)[:limit]

        def build(kept: Collection[int]) -> Case | None:
            chosen = [part for index, part in enumerate(found) if index not in kept]
            return edited(graph, lambda candidate: simplify(candidate, chosen), case.origin, keeps_values)

        return Reduction(len(found), build)

    return offer


def _freeze(graph: Graph, name: str, value: Array, constant: bool) -> None:
    if not isinstance(value, np.ndarray):
        raise Unevaluable(f"{name} is not a tensor")
    (graph.constants if constant else graph.inputs)[name] = value


def _all_nodes(graph: Graph) -> range:
    return range(len(graph.nodes))


def remove(graph: Graph, indices: list[int]) -> None:
    """Remove nodes. Their outputs become inputs, or constants if they were constant."""
    constant, gone = constant_values(graph), set(indices)
    removed = [graph.nodes[index] for index in indices]
    graph.nodes = [node for index, node in enumerate(graph.nodes) if index not in gone]
    read = {name for node in graph.nodes for name in node.reads} - {""}
    for name in (name for node in removed for name in node.outputs if name in read):
        _freeze(graph, name, graph.values[name], name in constant)
    made = [name for node in graph.nodes for name in node.outputs if name]
    orphans = {name for node in removed for name in node.reads} - read
    graph.outputs = [name for name in made if name in graph.outputs or name in orphans]
    graph.outputs += graph.unused()


def _drop_outputs(graph: Graph, names: list[str]) -> None:
    graph.outputs = [name for name in graph.outputs if name not in names]
    graph.prune()


def _alike(graph: Graph, node: Node) -> str | None:
    """Return an operand that could stand for the node's only result, computed ones first."""
    result = graph.values.get(node.outputs[0])
    if len(node.outputs) != 1 or not isinstance(result, np.ndarray):
        return None
    for name in sorted(filter(None, node.inputs), key=lambda n: (n in graph.constants, n in graph.inputs)):
        value = graph.values[name]
        if isinstance(value, np.ndarray) and (value.shape, value.dtype) == (result.shape, result.dtype):
            return name
    return None


def _bypassable(graph: Graph) -> list[int]:
    """Return the inner nodes for whose result one of their operands could stand."""
    return [
        i
        for i, node in enumerate(graph.nodes)
        if node.outputs[0] not in graph.outputs and _alike(graph, node)
    ]


def _bypass(graph: Graph, indices: list[int]) -> None:
    """Remove nodes, and let their readers read one of their operands."""
    stand_in: dict[str, str] = {}
    nodes = []
    for index, old in enumerate(graph.nodes):
        node = old.renamed(stand_in)
        if index in indices:
            stand_in[node.outputs[0]] = _alike(graph, node) or ""
        else:
            nodes.append(node)
    graph.nodes = nodes
    graph.outputs += graph.unused()


def _not_identities(graph: Graph) -> list[int]:
    return [index for index, node in enumerate(graph.nodes) if node.op != "Identity"]


def _neutralise(graph: Graph, indices: list[int]) -> None:
    """Put `Identity` in a node's place. If the bug stays, it needs some node there, but not that one."""
    read = {name for node in graph.nodes for name in node.reads}
    given = {"", *graph.inputs, *graph.constants}
    nodes = []
    for index, node in enumerate(graph.nodes):
        if index not in indices:
            nodes.append(node)
            continue
        computed = next((name for name in node.inputs if name not in given), None)
        for name in filter(None, node.outputs):
            source = computed if name not in read else _alike(graph, node)
            if source is None or source in given:
                source = f"{name}_in"
                _freeze(graph, source, graph.values[name], constant=False)
            nodes.append(Node("Identity", (source,), (name,)))
    graph.nodes = nodes
    graph.outputs += graph.unused()


def _make_inputs(graph: Graph, names: list[str]) -> None:
    graph.inputs.update((name, graph.constants.pop(name)) for name in names)


def _symbolic(graph: Graph) -> list[str]:
    return [name for name in graph.symbolic if name in graph.inputs or name in graph.outputs]


def _make_static(graph: Graph, names: list[str]) -> None:
    graph.symbolic = {name: declared for name, declared in graph.symbolic.items() if name not in names}


def data_leaves(graph: Graph) -> dict[str, Array]:
    """Return the leaves but for lists of axes and extents."""
    lists = {name for name, x in graph.constants.items() if x.dtype.kind == "i" and x.ndim == 1}
    data = {node.inputs[0] for node in graph.nodes if node.inputs}
    return {name: x for name, x in leaves(graph).items() if name in data or name not in lists}


def _cropper(extent: int, last: bool, together: bool) -> Reducer:
    """Keep `extent` elements at one end of an axis: of one axis, or of all equally long ones `together`."""

    def parts(graph: Graph) -> list[list[tuple[str, int]]]:
        groups: dict[object, list[tuple[str, int]]] = {}
        for name, x in data_leaves(graph).items():
            for axis, n in enumerate(x.shape):
                if n > extent:
                    groups.setdefault(n if together else (name, axis), []).append((name, axis))
        return list(groups.values())

    def crop(graph: Graph, groups: list[list[tuple[str, int]]]) -> None:
        end = slice(-extent, None) if last else slice(extent)
        for name, axis in (place for group in groups for place in group):
            set_leaves(graph, {name: leaves(graph)[name][(*[slice(None)] * axis, end)]})

    return graph_reducer(parts, crop)


def _leading_units(graph: Graph) -> list[str]:
    return [name for name, x in data_leaves(graph).items() if x.ndim > 1 and x.shape[0] == 1]


def _lower_rank(graph: Graph, names: list[str]) -> None:
    set_leaves(graph, {name: leaves(graph)[name][0] for name in names})


def _options(graph: Graph) -> list[tuple[int, bytes | int]]:
    """Return by node its optional attributes and the positions of its optional operands."""
    found: list[tuple[int, bytes | int]] = []
    for index, node in enumerate(graph.nodes):
        rules = graph.schema(node)
        if not rules:
            continue
        required = {name for name, attribute in rules.attributes.items() if attribute.required}
        found += [
            (index, a) for a in node.attributes if onnx.AttributeProto.FromString(a).name not in required
        ]
        if node.nested:
            continue
        formal = [operand.option for operand in rules.inputs]
        for position, name in enumerate(node.inputs):
            if name and position and formal[min(position, len(formal) - 1)] != _REQUIRED:
                found.append((index, position))
    return found


def _drop_options(graph: Graph, options: list[tuple[int, bytes | int]]) -> None:
    """Remove these attributes and operands, and the nodes that only they needed."""
    for index, node in enumerate(graph.nodes):
        inputs = ["" if (index, position) in options else name for position, name in enumerate(node.inputs)]
        while inputs and not inputs[-1]:
            inputs.pop()
        attributes = tuple(a for a in node.attributes if (index, a) not in options)
        graph.nodes[index] = replace(node, inputs=tuple(inputs), attributes=attributes)
    graph.prune()


def _revaluer(simpler: Callable[[Array], Array], wanted: Callable[[Array], bool]) -> Reducer:
    """Make a reducer that gives `simpler` values to the leaves that are `wanted`."""

    def parts(graph: Graph) -> list[str]:
        # A fusion looks at the constants of one element, so with other values its pattern could show another bug.
        pattern = len(graph.nodes) > 2
        data = {n: x for n, x in data_leaves(graph).items() if not pattern or n in graph.inputs or x.size > 1}
        return [name for name, x in data.items() if x.dtype.kind in "fiu" and x.size and wanted(x)]

    def revalue(graph: Graph, names: list[str]) -> None:
        for name in names:
            old = leaves(graph)[name]
            set_leaves(graph, {name: np.asarray(simpler(old), old.dtype)})

    return graph_reducer(parts, revalue)


def _counting(x: Array) -> Array:
    return (np.arange(x.size) % 9 + 1).reshape(x.shape)


def _rounder(digits: int) -> Reducer:
    """Make a reducer that rounds floats to this many digits."""

    def rounded(x: Array) -> Array:
        return np.asarray(x.astype(np.float64).round(digits), x.dtype)

    return _revaluer(
        rounded, lambda x: x.dtype.kind == "f" and not np.array_equal(rounded(x), x, equal_nan=True)
    )


cut = graph_reducer(_all_nodes, remove, limit=None, keeps_values=True)
_inline = graph_reducer(bodies.nested, bodies.inline)
_inline_otherwise = graph_reducer(bodies.nested, partial(bodies.inline, otherwise=True))
#: These only take away, and leave what remains as it was written.
EXCERPTING = (
    cut,
    graph_reducer(lambda graph: graph.outputs if len(graph.outputs) > 1 else [], _drop_outputs),
    _inline,
    graph_reducer(_symbolic, _make_static),
)
#: Crops long axes to a length that still says something.
downsize = _cropper(8, last=False, together=True)
STRUCTURAL = (
    *EXCERPTING,
    _inline_otherwise,
    graph_reducer(bodies.results, bodies.drop_results),
    graph_reducer(bodies.inner_nodes, bodies.cut_inside),
    graph_reducer(_bypassable, _bypass),
    graph_reducer(_options, _drop_options),
    graph_reducer(_not_identities, _neutralise),
    graph_reducer(empty_constants, _make_inputs),
)
COSMETIC = (
    _cropper(1, last=False, together=True),
    _cropper(1, last=True, together=True),
    _cropper(2, last=False, together=True),
    _cropper(1, last=False, together=False),
    _cropper(2, last=True, together=False),
    *[graph_reducer(_leading_units, _lower_rank)] * 3,
    _revaluer(_counting, lambda x: not np.array_equal(_counting(x), x)),
    _rounder(0),
    _rounder(2),
)


def unnested(case: Case) -> list[Case]:
    """Return the case with its control flow inlined, as it ran and the other way."""
    offers = (reducer(case) for reducer in (_inline, _inline_otherwise))
    return [found for offer in offers if offer.parts and (found := offer.build(()))]


def isolate(case: Case, ops: Collection[str]) -> Case | None:
    """Return the case with only the nodes of these operators, or None.

    `Identity` among `ops` stands for any node, as `_neutralise` leaves it.
    """
    present = [node.op for node in Graph.of(case).nodes]
    if not CONTROL.isdisjoint(ops):  # Nothing says what was in the bodies, and any bug can be in one.
        return None
    if not CONTROL.isdisjoint(present) and not set(ops) <= set(present):
        inlined = _inline(case).build(())
        return inlined and isolate(inlined, ops)
    if not set(ops) <= {*present, "Identity"}:
        return None
    reducer = graph_reducer(_all_nodes, _neutralise, limit=None) if "Identity" in ops else cut
    return reducer(case).build({index for index, op in enumerate(present) if op in ops})

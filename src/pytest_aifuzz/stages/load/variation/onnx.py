"""Varies ONNX nodes.

A variant is valid if it keeps to `mutable_operands`, and the checker and the reference take it.
"""

from __future__ import annotations

import random
from collections.abc import Callable, Collection
from dataclasses import replace

import numpy as np
import onnx
from google.protobuf.message import DecodeError
from onnx import helper

from ....core.arrays import strings_as_objects, unpack
from ....core.case import Array, Case
from ....core.errors import InvalidProgram, Unevaluable
from ....programs import changes, large
from ....programs.onnx.graph import mutable_operands, versions
from ....programs.onnx.graph.graph import Graph, evaluated, symbolic_type
from ....programs.onnx.graph.validation import validate
from ....programs.onnx.nodes.node import attributes_of, with_attribute
from ....programs.onnx.nodes.schemas import DTYPES
from ....programs.onnx.operators.common.defaults import with_defaults
from ..instance import Instance, data_dtypes
from . import Context

__all__ = ["DTYPES", "WEIGHTS", "dtypes", "enlarged", "template", "vary"]

_MAX_OUTPUT_ELEMENTS = 2**18
#: The longest extent for operators whose work is an extent's square.
_LONGEST = {"Attention": 300, "NonMaxSuppression": 70, "TfIdfVectorizer": 300}
#: The most elements in a tensor of the operators whose reference takes an element at a time.
_MOST_ELEMENTS = {"Col2Im": 4200, "DeformConv": 300, "GridSample": 600, "StringNormalizer": 4200}
_MOST_ELEMENTS |= dict.fromkeys(("LpPool", "MaxRoiPool", "RoiAlign"), 1200)
_OPTIONAL = onnx.defs.OpSchema.FormalParameterOption.Optional
#: These apply to any graph. The others need one node, with a schema and no subgraph.
_GENERAL = ("constants", "symbolic extents")
_INDEXING = ("Gather", "GatherElements", "ScatterElements")
#: The reference knows both what these meant before opset 13 and what they mean since.
_TWO_MEANINGS = ("Hardmax", "LogSoftmax", "Softmax")
#: These must leave the outputs as they were.
_NEUTRAL = ("axes", "explicit defaults", "opset")


def template(instance: Instance) -> Case | None:
    """Return the case of a recorded instance, or None if it cannot be read."""
    try:
        expected = [unpack(y) for y in instance.outputs or ()]
        return Case(
            onnx.ModelProto.FromString(instance.program), instance.arrays(), expected=expected or None
        )
    except (DecodeError, ValueError, TypeError):
        return None


def dtypes(case: Case) -> Collection[str]:
    graph = Graph.of(case)
    return data_dtypes({name: graph.values[name] for name in graph.nodes[0].inputs if name in graph.values})


def vary(case: Case, name: str, context: Context) -> Case | None:
    """Return the case after the named variation, or None if that changes nothing or is not valid."""
    return _changed(case, name, lambda graph: _VARIATIONS[name][0](graph, context))


def enlarged(case: Case, elements: int, rng: random.Random) -> Case | None:
    try:
        graph = evaluated(case)
        if not _is_simple(graph):
            return None
    except Unevaluable:
        return None
    node, data = graph.nodes[0], _data(graph)
    elements = min(elements, _MOST_ELEMENTS.get(node.op, elements))
    if mutable_operands.takes_any_extent(node.op):
        tied = changes.tied_axes(data, rng)
    else:
        groups = mutable_operands.tied_axes(graph, node) or [[]]
        tied = [(node.inputs[operand], axis) for operand, axis in rng.choice(groups)]
    if not changes.can_probe(data, tied, elements):
        return None
    old = data[tied[0][0]].shape[tied[0][1]]
    free = mutable_operands.open_operands(graph, node)

    def at(extent: int) -> Case | None:
        changed = changes.lengthened(data, tied, extent, rng, free)
        return _changed(case, "extents", lambda copy: _update(copy, changed), most=None)

    if (probe := at(changes.PROBE)) is None:
        return None
    probed = evaluated(probe).values
    growth = [
        (np.size(x), np.size(probed[name]), elements) for name, x in graph.values.items() if name in probed
    ]
    most = min(changes.greatest_extent(old, growth), _LONGEST.get(node.op, elements))
    return at(large.extent(rng, most)) if most >= changes.PROBE else None


def _changed(
    case: Case, name: str, change: Callable[[Graph], None], most: int | None = _MAX_OUTPUT_ELEMENTS
) -> Case | None:
    """Return the case after a change, under the rules for the variation `name`. `most` limits its outputs' elements."""
    try:
        before = evaluated(case)
        graph = before.copy()
        if name not in _GENERAL and not _is_simple(graph):
            return None
        change(graph)
        if _same(graph, before) or graph.undefined().trap:
            return None
        if name not in _GENERAL and not _is_sound(graph, before, most):
            return None
        if name in _NEUTRAL and graph.nodes[0].op not in _TWO_MEANINGS and _differ(graph, before):
            return None
        if graph.symbolic:
            graph.symbolic |= {y: symbolic_type(graph.values[y]) for y in graph.outputs}
        varied = graph.to_case(case.origin)
        validate(varied.program)
    except (Unevaluable, InvalidProgram, ValueError, IndexError):  # NumPy: the operands do not fit together.
        return None
    return varied


def _is_sound(graph: Graph, before: Graph, most: int | None) -> bool:
    """Say whether a varied node is still one that the standard describes. May raise `InvalidProgram`."""
    sizes = [graph.values[y].size for y in graph.outputs]
    emptied = 0 in sizes and all(before.values[y].size for y in before.outputs)
    if (most and sum(sizes) > most) or (emptied and not mutable_operands.takes_any_extent(graph.nodes[0].op)):
        return False
    # The checker can only see into operands that are constant.
    validate(replace(graph, inputs={}, constants=_leaves(graph), symbolic={}).to_case("").program)
    return mutable_operands.documented(graph, graph.nodes[0], _schema(graph))


def _schema(graph: Graph) -> onnx.defs.OpSchema:
    node = graph.nodes[0]
    if (found := graph.schema(node)) is None:
        raise Unevaluable(f"{node.op} has no schema")
    return found


def _is_simple(graph: Graph) -> bool:
    nested = any(a.type == onnx.defs.OpSchema.AttrType.GRAPH for a in _schema(graph).attributes.values())
    return len(graph.nodes) == 1 and not nested and not graph.nodes[0].domain


def _leaves(graph: Graph) -> dict[str, Array]:
    return graph.inputs | graph.constants


def _same(graph: Graph, before: Graph) -> bool:
    alike = (graph.nodes, graph.opsets, graph.symbolic, list(graph.inputs))
    return alike == (before.nodes, before.opsets, before.symbolic, list(before.inputs)) and all(
        x is before.values.get(name) for name, x in _leaves(graph).items()
    )


def _differ(graph: Graph, before: Graph) -> bool:
    """Say whether any output has changed."""
    return any(
        (graph.values[y].shape, graph.values[y].tolist())
        != (before.values[y].shape, before.values[y].tolist())
        for y in graph.outputs
    )


def _update(graph: Graph, arrays: dict[str, Array]) -> None:
    """Give leaves new values. A new shape makes all extents static."""
    for name, x in arrays.items():
        if x.shape != graph.values[name].shape:
            graph.symbolic = {}
        array = strings_as_objects(np.array(x, order="C"))
        (graph.inputs if name in graph.inputs else graph.constants)[name] = array


def _formals(graph: Graph) -> dict[str, onnx.defs.OpSchema.FormalParameter]:
    formal = _schema(graph).inputs
    return {
        name: formal[min(index, len(formal) - 1)] for index, name in enumerate(graph.nodes[0].inputs) if name
    }


def _data(graph: Graph) -> dict[str, Array]:
    return {
        name: graph.values[name] for name in mutable_operands.data_operands(graph, graph.nodes[0]) if name
    }


def _constants(graph: Graph, context: Context) -> None:
    """Choose anew which operands are constant.

    Most importers need some operands to be constant, and treat all others differently when they are.
    """
    rng, leaves = context.rng, _leaves(graph)
    small = [name for name, x in list(leaves.items())[1:] if x.ndim < 2 and x.size <= 16]
    some = [name for name in leaves if rng.random() < 0.5]
    all_but_one = rng.sample(small, max(len(small) - 1, 0))
    constant = rng.choice([small, small, list(leaves)[1:], some, all_but_one or small])
    graph.inputs = {name: x for name, x in leaves.items() if name not in constant}
    graph.constants = {name: x for name, x in leaves.items() if name in constant}


def _dtype(graph: Graph, context: Context) -> None:
    """Give another dtype to all operands that share one type variable."""
    formals = _formals(graph)
    if not formals:
        return
    data = [formal for name, formal in formals.items() if graph.values[name].dtype.name in _dtypes_of(graph)]
    chosen = context.rng.choice(
        data if context.dtypes or context.rng.random() < 0.7 else list(formals.values())
    )
    allowed = [dtype for dtype in context.dtypes or DTYPES if f"tensor({DTYPES[dtype]})" in chosen.types]
    names = [name for name, formal in formals.items() if formal.type_str == chosen.type_str]
    if allowed and not any(graph.values[name].dtype.hasobject for name in names):
        new = context.rng.choice(allowed)
        _update(
            graph, {n: changes.retyped(graph.values[n], new) for n in names if graph.values[n].dtype != new}
        )


def _dtypes_of(graph: Graph) -> tuple[str, ...]:
    return data_dtypes({name: graph.values[name] for name in _formals(graph)})


def _rank(graph: Graph, context: Context) -> None:
    if mutable_operands.takes_any_rank(graph.nodes[0].op):
        _update(graph, changes.new_rank(_data(graph), context.rng))


def _extents(graph: Graph, context: Context) -> None:
    """Give another extent to axes that may change together."""
    rng, node, data = context.rng, graph.nodes[0], _data(graph)
    if mutable_operands.takes_any_extent(node.op):
        _update(graph, changes.new_extent(data, rng))
    elif groups := mutable_operands.tied_axes(graph, node):
        axes = [(node.inputs[operand], axis) for operand, axis in rng.choice(groups)]
        _update(graph, changes.with_extent(data, axes, rng, zero=node.op == "Gemm"))


def _symbolic(graph: Graph, context: Context) -> None:
    """Hide some extents of the inputs. The length of a list of axes or extents fixes a rank, so it stays known."""
    data = _data(graph) if _is_simple(graph) else graph.inputs
    free = changes.free_axes({name: x for name, x in data.items() if name in graph.inputs}, context.rng)
    node = graph.nodes[0]
    if not mutable_operands.takes_any_extent(node.op) and _is_simple(graph):
        # An axis that can have only one length, such as that of a box's corners, is never unknown.
        variable = {
            (node.inputs[i], axis) for group in mutable_operands.tied_axes(graph, node) for i, axis in group
        }
        free = [place for place in free if place in variable]
    graph.symbolic = {
        name: symbolic_type(
            graph.values[name], {a: f"n{graph.values[name].shape[a]}" for other, a in free if other == name}
        )
        for name, _ in free
    }


def _opset(graph: Graph, context: Context) -> None:
    if others := versions.others(graph.nodes[0].op, graph.opset):
        versions.convert(graph, context.rng.choice(others))


def _set_attribute(graph: Graph, name: str, value: object) -> None:
    """Set an attribute of the node, or leave it out for None."""
    graph.nodes[0] = with_attribute(graph.nodes[0], name, value)


def _axes(graph: Graph, context: Context) -> None:
    """Count axes or indices from the other end, where the standard says that this may be done."""
    node, found = graph.nodes[0], _schema(graph)
    if not node.inputs or not node.inputs[0]:
        return
    x = graph.values[node.inputs[0]]
    rank = graph.values[node.outputs[0]].ndim if node.op in ("Unsqueeze", "OneHot") else x.ndim

    def flipped(axes: Array, extent: int) -> Array:
        coins = np.array([context.rng.random() < 0.7 for _ in range(axes.size)], bool).reshape(axes.shape)
        return np.asarray(np.where(coins, np.where(axes < 0, axes + extent, axes - extent), axes), axes.dtype)

    given = attributes_of(node)
    for name in ("axis", "axes"):
        if name in found.attributes and mutable_operands.counts_from_end(found.attributes[name].description):
            attribute = given.get(name, found.attributes[name].default_value)
            if attribute.type and (value := helper.get_attribute_value(attribute)) != []:
                _set_attribute(graph, name, flipped(np.array(value), rank).tolist())
    for name, formal in _formals(graph).items():
        if mutable_operands.counts_from_end(formal.description) and graph.values[name].dtype.kind == "i":
            axis = helper.get_attribute_value(given["axis"]) if "axis" in given else 0
            if formal.name in ("axis", "axes") or (formal.name == "indices" and node.op in _INDEXING):
                _update(
                    graph,
                    {name: flipped(graph.values[name], x.shape[axis] if formal.name == "indices" else rank)},
                )


def _from_sibling(graph: Graph, other: Case | None) -> tuple[list[tuple[str, object]], dict[str, Array]]:
    """Return the attributes in which another instance differs, and its values for this node's parameters."""
    sibling = Graph.of(other) if other else None
    if sibling is None or not _is_simple(sibling):
        return [], {}
    known, mine = _schema(graph).attributes, attributes_of(graph.nodes[0])
    attributes = [
        (name, helper.get_attribute_value(attribute))
        for name, attribute in attributes_of(sibling.nodes[0]).items()
        if name in known and attribute != mine.get(name)
    ]
    by_role = {formal.name: sibling.values[name] for name, formal in _formals(sibling).items()}
    operands = {
        name: by_role[formal.name]
        for name, formal in _formals(graph).items()
        if formal.name in by_role and formal.name in mutable_operands.PARAMETERS
    }
    return attributes, operands


def _attributes(graph: Graph, context: Context) -> None:
    """Take an attribute or a parameter from another instance, or turn a switch."""
    rng, found, mine = context.rng, _schema(graph), attributes_of(graph.nodes[0])
    options, operands = _from_sibling(graph, template(rng.choice(context.siblings)))
    for name, attribute in found.attributes.items():
        if name in mutable_operands.SWITCHES:
            options.append((name, 1 - mine.get(name, attribute.default_value).i))
    options = [(name, value) for name, value in options if value != []]
    operands = {name: x for name, x in operands.items() if x.dtype == graph.values[name].dtype}
    if operands and (not options or rng.random() < 0.4):
        _update(graph, dict([rng.choice(list(operands.items()))]))
    elif options:
        _set_attribute(graph, *rng.choice(options))


def _omission(graph: Graph, context: Context) -> None:
    """Leave out an optional attribute, operand or output."""
    node, found = graph.nodes[0], _schema(graph)
    options = [name for name, formal in _formals(graph).items() if formal.option == _OPTIONAL]
    options += [
        y for y, formal in zip(node.outputs, found.outputs, strict=False) if y and formal.option == _OPTIONAL
    ]
    attributes = [
        name
        for name in attributes_of(node)
        if name in found.attributes and not found.attributes[name].required
    ]
    if attributes and (not options or context.rng.random() < 0.3):
        _set_attribute(graph, context.rng.choice(attributes), None)
    elif options:
        gone = context.rng.choice(options)
        if graph.outputs == [gone]:
            return
        graph.outputs = [y for y in graph.outputs if y != gone]
        graph.nodes[0] = replace(
            node, inputs=versions.without(node.inputs, gone), outputs=versions.without(node.outputs, gone)
        )


def _defaults(graph: Graph, context: Context) -> None:
    """Write out the attributes that are left to their defaults."""
    graph.nodes[0] = with_defaults(graph.nodes[0], graph.opset)


def _values(graph: Graph, context: Context) -> None:
    """Put edge cases into up to two operands that may hold any value."""
    formals = _formals(graph)
    data = {name: x for name, x in _data(graph).items() if x.dtype.name in DTYPES and x.dtype != bool}
    names = [name for name in data if formals[name].name in mutable_operands.OPEN_OPERANDS]
    _update(
        graph,
        {n: changes.with_edges(data[n], context.rng) for n in context.rng.sample(names, min(len(names), 2))},
    )


#: Each changes the graph in place.
_VARIATIONS: dict[str, tuple[Callable[[Graph, Context], None], float]] = {
    "constants": (_constants, 3),
    "dtype": (_dtype, 2),
    "opset": (_opset, 2),
    "rank": (_rank, 1),
    "extents": (_extents, 1.5),
    "symbolic extents": (_symbolic, 1),
    "axes": (_axes, 1),
    "attributes": (_attributes, 2.5),
    "omissions": (_omission, 1),
    "explicit defaults": (_defaults, 0.7),
    "values": (_values, 1),
}
WEIGHTS = {name: weight for name, (_, weight) in _VARIATIONS.items()}

"""Finds what is unusual in a node, and changes an evaluated graph in place so that it is ordinary."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

import numpy as np
import onnx
from onnx import helper

from ....core.case import Array
from ....core.errors import Unevaluable
from ..graph import mutable_operands, versions
from ..graph.editing import constant_values, leaves, set_leaves
from ..graph.graph import Graph, symbolic_type
from ..nodes.node import Node, attributes_of, with_attribute
from ..nodes.schemas import defaults, schema

ORDINARY_OPSET = 20
#: Attributes and optional operands that say what a node does, so that no value of theirs is the ordinary one.
_EVERYDAY = frozenset({"axes", "axis", "hidden_size", "kernel_shape", "num_outputs", "perm", "to", "value"})
_OPTIONAL = onnx.defs.OpSchema.FormalParameterOption.Optional
_BROADCASTING = frozenset({"Add", "Div", "Max", "Min", "Mul", "Pow", "Sub", "Sum", "Where"})


def formal_operands(graph: Graph, node: Node) -> list[tuple[onnx.defs.OpSchema.FormalParameter, str]]:
    """Return each operand that is given, with what the schema says about it."""
    rules = graph.schema(node)
    if rules is None or node.nested or not rules.inputs:
        return []
    formal = rules.inputs
    return [(formal[min(i, len(formal) - 1)], name) for i, name in enumerate(node.inputs) if name]


def options_of(graph: Graph, node: Node) -> Iterator[tuple[str, str, str]]:
    """Yield the name of each option that is in use, the value that tells one use from another, and words for it."""
    opset = dict(graph.opsets).get(node.domain, 1)
    rules = schema(node.op, opset, node.domain)
    if rules is None or node.nested:
        return
    usual = defaults(node.op, opset, node.domain)
    for name, attribute in attributes_of(node).items():
        if name in _EVERYDAY or name not in rules.attributes or rules.attributes[name].required:
            continue
        value, default = helper.get_attribute_value(attribute), usual[name]
        if default is not None and value == helper.get_attribute_value(default):
            continue
        if isinstance(value, bytes):
            mode = value.decode(errors="replace")
            # SAME_UPPER and SAME_LOWER differ only in the side that gets an odd element.
            yield name, mode.removesuffix("_UPPER").removesuffix("_LOWER"), f"{name}={mode}"
        else:
            yield name, "", f"{name}={value}" if isinstance(value, int) else name
    for formal, _ in formal_operands(graph, node):
        if formal.option == _OPTIONAL and formal.name not in _EVERYDAY:
            yield formal.name, "", f"the operand {formal.name}"
    for formal, name in list(zip(rules.outputs, node.outputs, strict=False))[1:]:
        if name and formal.option == _OPTIONAL:
            yield formal.name, "", f"the output {formal.name}"


def set_mode(option: str, mode: str, graph: Graph) -> None:
    """Set an attribute to a mode wherever it is given, or raise `Unevaluable` if an operator lacks the mode."""
    for index, node in enumerate(graph.nodes):
        if option in attributes_of(node) and (rules := schema(node.op, graph.opset, node.domain)):
            if not re.search(rf"\b{mode}\b", f"{rules.attributes[option].description} {rules.doc}"):
                raise Unevaluable(f"{node.op} has no such mode")
            graph.nodes[index] = with_attribute(node, option, mode)


def _blanked(
    names: Sequence[str], formal: Sequence[onnx.defs.OpSchema.FormalParameter], option: str
) -> tuple[str, ...]:
    """Return operands or results with "" in place of the one whose formal name is `option`."""
    return tuple("" if i < len(formal) and formal[i].name == option else name for i, name in enumerate(names))


def drop_option(option: str, value: str, graph: Graph) -> None:
    """Remove an optional attribute, operand or output from each node that uses it with this value."""
    for index, node in enumerate(graph.nodes):
        if all((name, kind) != (option, value) for name, kind, _ in options_of(graph, node)):
            continue
        rules = graph.schema(node)
        assert rules
        inputs = _blanked(node.inputs, rules.inputs, option)
        outputs = _blanked(node.outputs, rules.outputs, option)
        gone = set(node.outputs) - set(outputs) - {""}
        if not any(outputs) or any(not gone.isdisjoint(other.reads) for other in graph.nodes):
            raise Unevaluable(f"the output {option} is needed")
        plain = with_attribute(node, option, None)
        graph.nodes[index] = replace(
            plain, inputs=versions.without(inputs), outputs=versions.without(outputs)
        )
        graph.outputs = [name for name in graph.outputs if name not in gone]
    graph.outputs += graph.unused()


def make_constants(names: set[str], graph: Graph, values: Mapping[str, Array] | None = None) -> None:
    """Put constants in the place of inputs or results, with their recorded values unless others are given."""
    new = {name: name if name in leaves(graph) else f"{name}_constant" for name in sorted(names)}
    graph.inputs = {name: x for name, x in graph.inputs.items() if name not in names}
    for name, constant in new.items():
        graph.constants[constant] = graph.values[constant] = np.array(
            (values or graph.values)[name], order="C"
        )
    graph.nodes = [
        replace(node, inputs=tuple(new.get(name, name) for name in node.inputs)) for node in graph.nodes
    ]
    graph.prune()


def make_variable(names: set[str], graph: Graph) -> None:
    """Turn constants into inputs. A name that is not a constant is a shape, which symbolic extents hide."""
    if not names <= graph.constants.keys():
        graph.symbolic = {name: symbolic_type(graph.values[name]) for name in (*graph.inputs, *graph.outputs)}
    graph.inputs.update((name, graph.constants.pop(name)) for name in sorted(names & graph.constants.keys()))


def make_positive(role: str, names: set[str], graph: Graph) -> None:
    """Put positive values in the place of negative ones, in the leaves that have this role."""
    if not names <= leaves(graph).keys():
        raise Unevaluable(f"the {role} are computed")
    # For a position, -1 becomes 0, which is in range whenever -1 is.
    shift = 1 if role in ("indices", "starts") else 0
    values = {name: graph.values[name] for name in names}
    set_leaves(graph, {name: np.where(x < 0, -(x + shift), x).astype(x.dtype) for name, x in values.items()})


def axes_of(graph: Graph, node: Node) -> tuple[str, Array]:
    """Return the name of the node's attribute or leaf operand for axes, and its value."""
    if node.nested:
        return "", np.zeros(0, np.int64)
    for name, attribute in attributes_of(node).items():
        if name in ("axis", "axes"):
            return name, np.array(helper.get_attribute_value(attribute), np.int64)
    for formal, name in formal_operands(graph, node):
        if formal.name in ("axis", "axes") and (name in graph.constants or name in graph.inputs):
            return name, graph.values[name]
    return "", np.zeros(0, np.int64)


def count_axes_from_start(graph: Graph) -> None:
    """Write each negative axis as the same one counted from the start."""
    for index, node in enumerate(graph.nodes):
        name, axes = axes_of(graph, node)
        if np.any(axes < 0):
            counted_in = node.outputs[0] if node.op in ("Unsqueeze", "OneHot") else node.inputs[0]
            positive = np.where(axes < 0, axes + np.ndim(graph.values[counted_in]), axes).astype(axes.dtype)
            if name in node.inputs:
                set_leaves(graph, {name: positive})
            else:
                graph.nodes[index] = with_attribute(node, name, positive.tolist())


def spelt_out_targets(graph: Graph) -> dict[str, Array]:
    """Return each target of a Reshape in which a 0 copies an extent of the data, with that extent in its place."""
    targets = {}
    for node in graph.nodes:
        if node.op == "Reshape" and len(node.inputs) > 1 and (name := node.inputs[1]) in leaves(graph):
            target = graph.values[name]
            spelt_out = np.where(target == 0, graph.values[node.outputs[0]].shape, target)
            if np.any(spelt_out != target):
                targets[name] = spelt_out.astype(target.dtype)
    return targets


def clamped_bounds(graph: Graph, node: Node) -> dict[str, int]:
    """Return each bound of a Shape that lies beyond the rank, with the one that it is clamped to."""
    if node.op != "Shape":
        return {}
    rank = np.ndim(graph.values[node.inputs[0]])
    bounds = {name: attribute.i for name, attribute in attributes_of(node).items()}
    return {name: rank if bound > 0 else -rank for name, bound in bounds.items() if abs(bound) > rank}


def clamp_bounds(graph: Graph) -> None:
    for index, node in enumerate(graph.nodes):
        for name, bound in clamped_bounds(graph, node).items():
            graph.nodes[index] = with_attribute(graph.nodes[index], name, bound)


def enlarging_constants(graph: Graph) -> dict[str, Array]:
    """Return each constant that makes a result larger than the node's other operands, cut down to their shape."""
    values, constant, cropped = graph.values, constant_values(graph), {}
    for node in graph.nodes:
        if node.op not in _BROADCASTING:
            continue
        computed = [values[name].shape for name in node.inputs if name not in constant]
        if not computed:
            continue
        shape = np.broadcast_shapes(*computed)
        if shape == values[node.outputs[0]].shape:
            continue
        for name in constant.intersection(node.inputs):
            if (x := values[name]).size:
                x = x[(0,) * max(x.ndim - len(shape), 0) + (...,)]
                cropped[name] = np.asarray(x[tuple(map(slice, shape[len(shape) - x.ndim :]))])
    return cropped


def crop_constants(graph: Graph) -> None:
    """Crop the constants that enlarge the data.

    Once the data is smaller, a later constant may enlarge it in its turn.
    """
    for _ in graph.nodes.copy():
        if not (cropped := enlarging_constants(graph)):
            break
        make_constants(set(cropped), graph, cropped)
        graph.evaluate()


def is_swapped(graph: Graph, node: Node) -> bool:
    """Say whether the node is `2 ** x`, or starts with a statistic of its other operand, as in `mean(x) - x`."""
    if node.op == "Pow":
        base, exponent = (name in graph.constants for name in node.inputs)
        return base and not exponent and bool(np.all(graph.values[node.inputs[0]] == 2))
    if node.op not in ("Sub", "Div"):
        return False
    first, second = node.inputs
    derived, statistics = {second}, set[str]()
    for other in graph.nodes:
        if other is node:
            break
        if not derived.isdisjoint(other.inputs):
            derived.update(other.outputs)
            if other.op.startswith("Reduce") or not statistics.isdisjoint(other.inputs):
                statistics.update(other.outputs)
    return first in statistics


def swap(op: str, graph: Graph) -> None:
    graph.nodes = [
        replace(node, inputs=node.inputs[::-1]) if node.op == op and is_swapped(graph, node) else node
        for node in graph.nodes
    ]


def broadcast_leaves(graph: Graph, node: Node) -> list[str]:
    if node.op not in _BROADCASTING:
        return []
    shape = graph.values[node.outputs[0]].shape
    return [name for name in node.inputs if name in graph.inputs and graph.values[name].shape != shape]


def expand_operands(graph: Graph) -> None:
    """Broadcast each input to the shape of the result that it goes into."""
    for node in graph.nodes:
        for name in broadcast_leaves(graph, node):
            set_leaves(
                graph, {name: np.broadcast_to(graph.values[name], graph.values[node.outputs[0]].shape)}
            )


def drop_outputs(names: list[str], graph: Graph) -> None:
    graph.outputs = [name for name in graph.outputs if name not in names]


def copy_outputs(names: list[str], graph: Graph) -> None:
    graph.nodes += [Node("Identity", (name,), (f"{name}_copy",)) for name in names]
    graph.outputs = [f"{name}_copy" if name in names else name for name in graph.outputs]


def separate_readers(shared: set[str], graph: Graph) -> None:
    """Give every use of a value but the first a copy of its own, as an input or a constant."""
    constant, uses = constant_values(graph), Counter[str]()
    for index, node in enumerate(graph.nodes):
        inputs = []
        for name in node.inputs:
            uses[name] += 1
            own = f"{name}_copy{uses[name]}" if name in shared and uses[name] > 1 else name
            if own != name:
                (graph.constants if name in constant else graph.inputs)[own] = graph.values[name]
            inputs.append(own)
        graph.nodes[index] = replace(node, inputs=tuple(inputs))


def remove_declarations(graph: Graph) -> None:
    graph.annotated = False


def make_static(graph: Graph) -> None:
    graph.symbolic = {}


def move_to_ordinary_opset(graph: Graph) -> None:
    """Convert the graph to `ORDINARY_OPSET`, or raise `Unevaluable` if it would mean something else."""
    before = {name: graph.values[name] for name in graph.outputs}
    if not all(mutable_operands.comparable(node.op, graph.opset, ORDINARY_OPSET) for node in graph.nodes):
        raise Unevaluable("an operator means something else at that opset")
    versions.convert(graph, ORDINARY_OPSET)
    graph.evaluate()
    if any(np.shape(graph.values[name]) != np.shape(y) for name, y in before.items()):
        raise Unevaluable("an operator means something else at that opset")
    for node in graph.nodes:
        rules = schema(node.op, ORDINARY_OPSET)
        if rules and not mutable_operands.documented(graph, node, rules):
            raise Unevaluable(f"{node.op} lacks a mode at that opset")

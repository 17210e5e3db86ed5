"""The unusual properties of an ONNX case, each with the way to make it ordinary."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial

import numpy as np
import onnx
from onnx import helper

from ....core.case import Array, Case
from ....core.errors import Unevaluable
from ....core.format.properties import (
    CONSTANT,
    ONLY_CONSTANTS,
    OPSET,
    OPTION,
    SYMBOLIC,
    Property,
    at_most_one,
)
from ...operand_properties import shape_properties, value_properties
from ..graph import mutable_operands, versions
from ..graph.editing import constant_values, edited, leaves, set_leaves
from ..graph.graph import Graph, evaluated, symbolic_type
from ..nodes.node import Node, attributes_of, defaults, schema, with_attribute
from .value_classes import long_shifts

ORDINARY_OPSET = 20
#: Attributes and optional operands that say what a node does, so that no value of theirs is the ordinary one.
_EVERYDAY = frozenset({"axes", "axis", "hidden_size", "kernel_shape", "num_outputs", "perm", "to", "value"})
_OPTIONAL = onnx.defs.OpSchema.FormalParameterOption.Optional
_BROADCASTING = frozenset({"Add", "Div", "Max", "Min", "Mul", "Pow", "Sub", "Sum", "Where"})
#: These count from the end when they are negative, or go backwards.
_SIGNED_PARAMETERS = frozenset({"indices", "pads", "starts", "steps"})
#: The values of attributes that name a mode. Not every operator has all of them.
_MODES = {
    "coordinate_transformation_mode": "align_corners asymmetric half_pixel_symmetric pytorch_half_pixel",
    "direction": "reverse bidirectional",
    "keep_aspect_ratio_policy": "not_larger not_smaller",
    "mode": "nearest linear cubic edge reflect wrap",
    "nearest_mode": "round_prefer_ceil floor ceil",
    "padding_mode": "border reflection",
    "reduction": "none add mul max min sum",
}

Change = Callable[[Graph], None]


def properties(case: Case) -> list[Property]:
    """Return the case's unusual properties, but for its dtypes and what is inside the bodies of control flow."""
    try:
        graph = evaluated(case)
    except Unevaluable:
        return []
    return list(_Survey(graph, case.origin).properties())


def formal_operands(graph: Graph, node: Node) -> list[tuple[onnx.defs.OpSchema.FormalParameter, str]]:
    """Return each operand that is given, with what the schema says about it."""
    rules = graph.schema(node)
    formal = rules.inputs if rules and not node.nested else []
    return [(formal[min(i, len(formal) - 1)], name) for i, name in enumerate(node.inputs) if name and formal]


class _Survey:
    """Finds the properties of one evaluated graph."""

    def __init__(self, graph: Graph, origin: str) -> None:
        self._graph = graph
        self._origin = origin
        self._constant = constant_values(graph)
        self._data = {
            name for node in graph.nodes for name in mutable_operands.data_operands(graph, node) if name
        }

    def properties(self) -> Iterator[Property]:
        """Yield the properties, from how the program is written down to the values of its operands."""
        yield from self._options()
        yield from self._parameters()
        yield from self._arithmetic()
        yield from self._constants()
        yield from self._readers()
        yield from self._declarations()
        yield from self._operands()

    def _by(self, change: Change) -> Callable[[], list[Case]]:
        """Return the `remove` of a property that this change takes away."""
        return lambda: at_most_one(edited(self._graph, change, self._origin))

    def _options(self) -> Iterator[Property]:
        """Yield the attributes that differ from their defaults, and optional operands and outputs."""
        graph, found = self._graph, dict[tuple[str, str], Property]()
        for node in graph.nodes:
            for name, value, shown in _options_of(graph, node):
                remove = self._by(partial(_drop_option, name, value))
                modes = partial(self._other_modes, name, value)
                option = Property(
                    OPTION + name, f"with {shown} on {node.op}", "a node without it", remove, value, modes
                )
                found.setdefault((name, value), option)
        yield from found.values()

    def _other_modes(self, option: str, mode: str) -> dict[str, Case]:
        """Return the case with each other mode that is valid for this attribute."""
        others = [other for other in _MODES.get(option, "").split() if mode and other != mode]
        cases = {
            other: edited(self._graph, partial(_set_mode, option, other), self._origin) for other in others
        }
        return {other: case for other, case in cases.items() if case}

    def _parameters(self) -> Iterator[Property]:
        """Yield the operands that steer an operator, and are negative or not constant."""
        graph = self._graph
        at_run_time: dict[str, set[str]] = {}
        negative: dict[str, set[str]] = {}
        for node in graph.nodes:
            for formal, name in formal_operands(graph, node):
                if name not in self._data and name not in self._constant:
                    at_run_time.setdefault(formal.name, set()).add(name)
                if formal.name in _SIGNED_PARAMETERS and np.any(graph.values[name] < 0):
                    negative.setdefault(formal.name, set()).add(name)
        for role, names in at_run_time.items():
            remove = self._by(partial(_make_constants, names))
            yield Property(f"run-time {role}", f"with {role} known only at run time", "a constant", remove)
        for role, names in negative.items():
            remove = self._by(partial(_make_positive, role, names))
            yield Property(f"negative {role}", f"with negative {role}", "a positive value", remove)
        if any(np.any(_axes_of(graph, node)[1] < 0) for node in graph.nodes):
            remove = self._by(_count_axes_from_start)
            yield Property(
                "negative axis", "with a negative axis", "the same axis from the start", remove, common=True
            )

    def _arithmetic(self) -> Iterator[Property]:
        """Yield the near misses that a fusion has to tell from its pattern."""
        graph = self._graph
        if exponents := [node.inputs[1] for node in graph.nodes if self._has_odd_exponent(node)]:
            twos = {name: np.full_like(graph.values[name], 2) for name in exponents}
            remove = self._by(lambda variant: _make_constants(set(twos), variant, twos))
            yield Property("exponent", "with an exponent other than 2", "a square", remove)
        for op in sorted({node.op for node in graph.nodes if _is_swapped(graph, node)}):
            condition = f"with the operands of {op} in this order"
            yield Property("operand order", condition, "the other order", self._by(partial(_swap, op)), op)
        if amounts := long_shifts(graph):
            shorter = {name: graph.values[name] % (8 * graph.values[name].itemsize) for name in amounts}
            remove = self._by(partial(_make_constants, set(shorter), values=shorter))
            yield Property(
                "long shift", "with a shift by the whole width, or a negative one", "a short one", remove
            )
        if _enlarging_constants(graph):
            remove = self._by(_crop_constants)
            condition = "with a constant that adds axes or extents to the data"
            yield Property("enlarging constant", condition, "a smaller one", remove)
        if any(_broadcast_leaves(graph, node) for node in graph.nodes):
            remove = self._by(_expand_operands)
            yield Property("broadcast", "with broadcasting", "an operand of full size", remove, common=True)

    def _has_odd_exponent(self, node: Node) -> bool:
        if node.op != "Pow" or node.inputs[1] not in self._constant:
            return False
        return bool(np.any(self._graph.values[node.inputs[1]] != 2))

    def _constants(self) -> Iterator[Property]:
        """Yield that a node can be folded, and that an operand is constant."""
        graph = self._graph
        # Where a constant part of the graph starts: at constants, and at shapes that are known.
        shapes = {node.outputs[0] for node in graph.nodes if node.op in ("Shape", "Size")}
        sources = self._data & {*graph.constants, *shapes}
        folded = [node for node in graph.nodes if self._constant.issuperset(node.reads)]
        operands = [[name for name in node.inputs if name in sources] for node in folded]
        operands = [names for names in operands if names]

        def unfold() -> list[Case]:
            """One input for each node is enough, and the others may have to stay constant for a pattern to match."""
            first, last = ({names[end] for names in operands} for end in (0, -1))
            choices = [first] if first == last else [first, last]
            return [case for names in choices for case in self._by(partial(_make_variable, names))()]

        if operands:
            yield Property(ONLY_CONSTANTS, "when all operands of a node are constant", "an input", unfold)
        if constants := self._data & graph.constants.keys():
            remove = self._by(partial(_make_variable, constants))
            yield Property(CONSTANT, "with a constant operand", "an input", remove, common=True)

    def _readers(self) -> Iterator[Property]:
        """Yield the ways in which a value or a node has more than one use."""
        graph = self._graph
        readers = Counter(name for node in graph.nodes for name in node.reads if name)
        if inner := [name for name in graph.outputs if name in readers]:
            remove = self._by(partial(_drop_outputs, inner))
            yield Property(
                "extra output", "when an intermediate value is an output too", "an inner value", remove
            )
        read_in_part = [node for node in graph.nodes if not readers.keys().isdisjoint(node.outputs)]
        ends = [y for node in read_in_part for y in node.outputs if y in graph.outputs and y not in readers]
        if ends:
            condition = "when one result of a node is an output and another is read"
            yield Property(
                "divided results", condition, "a copy of that output", self._by(partial(_copy_outputs, ends))
            )
        if shared := {name for name, count in readers.items() if count > 1 and name in self._data}:
            remove = self._by(partial(_separate_readers, shared))
            yield Property("extra reader", "when a value is read twice", "a single use", remove, common=True)

    def _declarations(self) -> Iterator[Property]:
        """Yield symbolic extents and an unusual opset."""
        graph = self._graph
        if not graph.symbolic.keys().isdisjoint(graph.inputs):
            yield Property(SYMBOLIC, "with a symbolic extent", "a static shape", self._by(_make_static))
        if any(schema(node.op, graph.opset) is not schema(node.op, ORDINARY_OPSET) for node in graph.nodes):
            side = "older" if graph.opset < ORDINARY_OPSET else "newer"
            remove = self._by(_move_to_ordinary_opset)
            yield Property(OPSET, f"at opset {graph.opset}", f"opset {ORDINARY_OPSET}", remove, side)

    def _operands(self) -> Iterator[Property]:
        """Yield the unusual shapes and values of the leaves that hold data."""
        graph, closed = self._graph, mutable_operands.constrained(self._graph)
        inputs = {name: x for name, x in graph.inputs.items() if name in self._data}
        constants = {name: x for name, x in graph.constants.items() if name in self._data}
        unconstrained = {name: x for name, x in (inputs | constants).items() if name not in closed}
        # A constant of one element is usually part of the pattern, such as the 0.5 of a GELU.
        free = {name: x for name, x in unconstrained.items() if name in inputs or x.size > 1}

        def rebuild(arrays: Mapping[str, Array]) -> Case | None:
            return edited(graph, partial(set_leaves, arrays=arrays), self._origin)

        yield from shape_properties(inputs, {k: x for k, x in constants.items() if x.size != 1}, rebuild)
        yield from value_properties(unconstrained, free, rebuild)


def _options_of(graph: Graph, node: Node) -> Iterator[tuple[str, str, str]]:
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


def _set_mode(option: str, mode: str, graph: Graph) -> None:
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


def _drop_option(option: str, value: str, graph: Graph) -> None:
    """Remove an optional attribute, operand or output from each node that uses it with this value."""
    for index, node in enumerate(graph.nodes):
        if all((name, kind) != (option, value) for name, kind, _ in _options_of(graph, node)):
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


def _make_constants(names: set[str], graph: Graph, values: Mapping[str, Array] | None = None) -> None:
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


def _make_variable(names: set[str], graph: Graph) -> None:
    """Turn constants into inputs. A name that is not a constant is a shape, which symbolic extents hide."""
    if not names <= graph.constants.keys():
        graph.symbolic = {name: symbolic_type(graph.values[name]) for name in (*graph.inputs, *graph.outputs)}
    graph.inputs.update((name, graph.constants.pop(name)) for name in sorted(names & graph.constants.keys()))


def _make_positive(role: str, names: set[str], graph: Graph) -> None:
    """Put positive values in the place of negative ones, in the leaves that have this role."""
    if not names <= leaves(graph).keys():
        raise Unevaluable(f"the {role} are computed")
    # For a position, -1 becomes 0, which is in range whenever -1 is.
    shift = 1 if role in ("indices", "starts") else 0
    values = {name: graph.values[name] for name in names}
    set_leaves(graph, {name: np.where(x < 0, -(x + shift), x).astype(x.dtype) for name, x in values.items()})


def _axes_of(graph: Graph, node: Node) -> tuple[str, Array]:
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


def _count_axes_from_start(graph: Graph) -> None:
    """Write each negative axis as the same one counted from the start."""
    for index, node in enumerate(graph.nodes):
        name, axes = _axes_of(graph, node)
        if np.any(axes < 0):
            counted_in = node.outputs[0] if node.op in ("Unsqueeze", "OneHot") else node.inputs[0]
            positive = np.where(axes < 0, axes + np.ndim(graph.values[counted_in]), axes).astype(axes.dtype)
            if name in node.inputs:
                set_leaves(graph, {name: positive})
            else:
                graph.nodes[index] = with_attribute(node, name, positive.tolist())


def _enlarging_constants(graph: Graph) -> dict[str, Array]:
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


def _crop_constants(graph: Graph) -> None:
    """Crop the constants that enlarge the data.

    Once the data is smaller, a later constant may enlarge it in its turn.
    """
    for _ in graph.nodes.copy():
        if not (cropped := _enlarging_constants(graph)):
            break
        _make_constants(set(cropped), graph, cropped)
        graph.evaluate()


def _is_swapped(graph: Graph, node: Node) -> bool:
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


def _swap(op: str, graph: Graph) -> None:
    graph.nodes = [
        replace(node, inputs=node.inputs[::-1]) if node.op == op and _is_swapped(graph, node) else node
        for node in graph.nodes
    ]


def _broadcast_leaves(graph: Graph, node: Node) -> list[str]:
    if node.op not in _BROADCASTING:
        return []
    shape = graph.values[node.outputs[0]].shape
    return [name for name in node.inputs if name in graph.inputs and graph.values[name].shape != shape]


def _expand_operands(graph: Graph) -> None:
    """Broadcast each input to the shape of the result that it goes into."""
    for node in graph.nodes:
        for name in _broadcast_leaves(graph, node):
            set_leaves(
                graph, {name: np.broadcast_to(graph.values[name], graph.values[node.outputs[0]].shape)}
            )


def _drop_outputs(names: list[str], graph: Graph) -> None:
    graph.outputs = [name for name in graph.outputs if name not in names]


def _copy_outputs(names: list[str], graph: Graph) -> None:
    graph.nodes += [Node("Identity", (name,), (f"{name}_copy",)) for name in names]
    graph.outputs = [f"{name}_copy" if name in names else name for name in graph.outputs]


def _separate_readers(shared: set[str], graph: Graph) -> None:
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


def _make_static(graph: Graph) -> None:
    graph.symbolic = {}


def _move_to_ordinary_opset(graph: Graph) -> None:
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

"""The unusual properties of an ONNX case, each with the way to make it ordinary."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from functools import partial

import numpy as np

from ....core.case import Array, Case
from ....core.errors import Unevaluable
from ....core.format.properties import (
    CONSTANT,
    DECLARED_TYPES,
    ONLY_CONSTANTS,
    OPSET,
    OPTION,
    SYMBOLIC,
    Property,
    at_most_one,
)
from ...operand_properties import shape_properties, value_properties
from ..graph import mutable_operands
from ..graph.editing import constant_values, edited, set_leaves
from ..graph.graph import Graph, evaluated
from ..nodes.node import Node
from ..nodes.schemas import schema
from . import ordinary
from .ordinary import ORDINARY_OPSET, formal_operands
from .value_classes import long_shifts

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
    return list(_PropertyFinder(graph, case.origin).properties())


class _PropertyFinder:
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
        yield from self._shorthands()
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
            for name, value, shown in ordinary.options_of(graph, node):
                remove = self._by(partial(ordinary.drop_option, name, value))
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
            other: edited(self._graph, partial(ordinary.set_mode, option, other), self._origin)
            for other in others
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
            remove = self._by(partial(ordinary.make_constants, names))
            yield Property(f"run-time {role}", f"with {role} known only at run time", "a constant", remove)
        for role, names in negative.items():
            remove = self._by(partial(ordinary.make_positive, role, names))
            yield Property(f"negative {role}", f"with negative {role}", "a positive value", remove)
        if any(np.any(ordinary.axes_of(graph, node)[1] < 0) for node in graph.nodes):
            remove = self._by(ordinary.count_axes_from_start)
            yield Property(
                "negative axis", "with a negative axis", "the same axis from the start", remove, common=True
            )

    def _shorthands(self) -> Iterator[Property]:
        """Yield the numbers that ONNX does not take at face value."""
        graph = self._graph
        if targets := ordinary.spelt_out_targets(graph):
            remove = self._by(partial(set_leaves, arrays=targets))
            yield Property("copied extent", "with a 0 that copies an extent", "the extent itself", remove)
        if any(ordinary.clamped_bounds(graph, node) for node in graph.nodes):
            remove = self._by(ordinary.clamp_bounds)
            yield Property("clamped bound", "with a bound beyond the rank", "one within it", remove)

    def _arithmetic(self) -> Iterator[Property]:
        """Yield the near misses that a fusion has to tell from its pattern."""
        graph = self._graph
        if exponents := [node.inputs[1] for node in graph.nodes if self._has_odd_exponent(node)]:
            twos = {name: np.full_like(graph.values[name], 2) for name in exponents}
            remove = self._by(lambda variant: ordinary.make_constants(set(twos), variant, twos))
            yield Property("exponent", "with an exponent other than 2", "a square", remove)
        for op in sorted({node.op for node in graph.nodes if ordinary.is_swapped(graph, node)}):
            condition = f"with the operands of {op} in this order"
            yield Property(
                "operand order", condition, "the other order", self._by(partial(ordinary.swap, op)), op
            )
        if amounts := long_shifts(graph):
            shorter = {name: graph.values[name] % (8 * graph.values[name].itemsize) for name in amounts}
            remove = self._by(partial(ordinary.make_constants, set(shorter), values=shorter))
            yield Property(
                "long shift", "with a shift by the whole width, or a negative one", "a short one", remove
            )
        if ordinary.enlarging_constants(graph):
            remove = self._by(ordinary.crop_constants)
            condition = "with a constant that adds axes or extents to the data"
            yield Property("enlarging constant", condition, "a smaller one", remove)
        if any(ordinary.broadcast_leaves(graph, node) for node in graph.nodes):
            remove = self._by(ordinary.expand_operands)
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
            return [case for names in choices for case in self._by(partial(ordinary.make_variable, names))()]

        if operands:
            yield Property(ONLY_CONSTANTS, "when all operands of a node are constant", "an input", unfold)
        if constants := self._data & graph.constants.keys():
            remove = self._by(partial(ordinary.make_variable, constants))
            yield Property(CONSTANT, "with a constant operand", "an input", remove, common=True)

    def _readers(self) -> Iterator[Property]:
        """Yield the ways in which a value or a node has more than one use."""
        graph = self._graph
        readers = Counter(name for node in graph.nodes for name in node.reads if name)
        if inner := [name for name in graph.outputs if name in readers]:
            remove = self._by(partial(ordinary.drop_outputs, inner))
            yield Property(
                "extra output", "when an intermediate value is an output too", "an inner value", remove
            )
        read_in_part = [node for node in graph.nodes if not readers.keys().isdisjoint(node.outputs)]
        ends = [y for node in read_in_part for y in node.outputs if y in graph.outputs and y not in readers]
        if ends:
            condition = "when one result of a node is an output and another is read"
            yield Property(
                "divided results",
                condition,
                "a copy of that output",
                self._by(partial(ordinary.copy_outputs, ends)),
            )
        if shared := {name for name, count in readers.items() if count > 1 and name in self._data}:
            remove = self._by(partial(ordinary.separate_readers, shared))
            yield Property("extra reader", "when a value is read twice", "a single use", remove, common=True)

    def _declarations(self) -> Iterator[Property]:
        """Yield declared inner types, symbolic extents and an unusual opset."""
        graph = self._graph
        if graph.annotated:
            remove = self._by(ordinary.remove_declarations)
            yield Property(
                DECLARED_TYPES, "with the types of inner values declared", "without them it", remove
            )
        if not graph.symbolic.keys().isdisjoint(graph.inputs):
            yield Property(
                SYMBOLIC, "with a symbolic extent", "a static shape", self._by(ordinary.make_static)
            )
        if any(schema(node.op, graph.opset) is not schema(node.op, ORDINARY_OPSET) for node in graph.nodes):
            side = "older" if graph.opset < ORDINARY_OPSET else "newer"
            remove = self._by(ordinary.move_to_ordinary_opset)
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

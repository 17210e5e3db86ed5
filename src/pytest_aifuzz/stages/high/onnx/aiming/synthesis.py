"""Makes a small ONNX case of a few chosen operators, and near misses of such a case."""

from __future__ import annotations

import random
import re
from collections.abc import Callable
from contextlib import suppress
from functools import cache, partial

from onnx import TypeProto

from .....core.case import Array, Case
from .....core.errors import Unevaluable
from .....core.settings import Focus, Selection
from .....programs.onnx.generation import seeds
from .....programs.onnx.generation.builder import Builder
from .....programs.onnx.graph.graph import Graph, evaluated, symbolic_type
from .....programs.onnx.nodes.schemas import schema
from .....programs.onnx.operators import GENERATED
from .....programs.onnx.operators.node_builder import Invalid
from .....programs.onnx.reference.quiet import quiet
from .. import mutants
from ..mutations import mutated
from ..patterns import PATTERNS, ShippedPattern, instantiate
from ..wrap_in_control_flow import CONTROL_FLOW, wrapped
from . import coincidences, links, parameters
from .builder import FocusedBuilder

Edit = Callable[[FocusedBuilder], None]
#: How often each is tried. None stands for any of the mutations that patterns get too.
_EDITS: dict[Edit | None, float] = {
    None: 9,
    links.redraw: 4,
    parameters.one_option: 5,
    parameters.drop_options: 1,
    parameters.same_option: 2,
    coincidences.shared_operands: 1.5,
    coincidences.special_values: 1.5,
    coincidences.permuted_leaf: 1,
    links.add_reader: 1.2,
    links.add_source: 1.2,
    coincidences.neat_constant: 4,
    coincidences.neat_attribute: 0.7,
    coincidences.other_values: 1.5,
    coincidences.twin: 1,
    coincidences.inverse: 0.8,
    coincidences.shape_from_shapes: 0.7,
    coincidences.symbolic_extents: 1.5,
    coincidences.declared_types: 0.4,
    parameters.respell: 2,
    parameters.nudge: 3,
}
#: What a new graph gets, each with this probability.
_COINCIDENCES: dict[Edit, float] = {
    parameters.drop_options: 0.3,
    parameters.same_option: 0.3,
    coincidences.shared_operands: 0.25,
    coincidences.twin: 0.15,
    coincidences.inverse: 0.12,
    coincidences.neat_constant: 0.55,
    coincidences.neat_attribute: 0.2,
    parameters.nudge: 0.3,
    coincidences.shape_from_shapes: 0.15,
    coincidences.symbolic_extents: 0.15,
    coincidences.declared_types: 0.5,
}
_TRIES = 4
_MAX_NODES = 24
#: Many passes leave a node alone if it gives an output of the graph, or reads an input.
_BUFFERED_AFTER, _BUFFERED_BEFORE = 0.45, 0.12
_FROM_A_PATTERN = 0.25
_WRAPPED = 0.02


@quiet
def focused(focus: Focus, rng: random.Random, selection: Selection) -> Case | None:
    """Return a case in which the operators of the focus feed each other, or None if this try gave none."""
    ops = [op for op in focus.ops if op in GENERATED]
    if selection.focus in GENERATED and selection.focus not in ops:
        ops.append(selection.focus)
    opsets = [n for n in seeds.OPSETS if all(schema(op, n) for op in ops)]
    if not (ops and opsets):
        return None
    b = FocusedBuilder(rng, rng.choice(opsets), selection, Focus(tuple(ops), focus.numbers))
    with suppress(Invalid, Unevaluable):
        graph = _pattern(b) if len(ops) > 1 and b.chance(_FROM_A_PATTERN) else None
        share = 0.3 if graph else 1.0
        graph = graph or _chain(b)
        for edit, probability in _COINCIDENCES.items():
            # A pass may need several neat constants at once.
            for _ in range(3 if edit is coincidences.neat_constant else 1):
                if b.chance(probability * share):
                    graph = _edited(graph, b, edit) or graph
        graph = _buffered(graph, b)
        control_flow = [op for op in focus.ops if op in CONTROL_FLOW]
        return _finished(graph, b, control_flow, f"a small graph of {', '.join(ops)}")
    return None


@quiet
def near_miss(case: Case, focus: Focus, rng: random.Random, selection: Selection) -> Case | None:
    """Return the case after an edit or two, or None if this try gave none."""
    with suppress(Invalid, Unevaluable):
        graph = original = evaluated(case)
        if graph.opset not in seeds.OPSETS:
            return None
        ops = tuple(op for op in focus.ops if op in GENERATED)
        b = FocusedBuilder(rng, graph.opset, selection, Focus(ops, focus.numbers))
        wanted = b.one_of(1, 1, 1, 2, 2, 3)
        for edit in rng.choices(list(_EDITS), list(_EDITS.values()), k=wanted * _TRIES):
            if wanted and (changed := _edited(graph, b, edit)):
                graph, wanted = changed, wanted - 1
        if graph is not original:
            return _finished(graph, b, [], f"a near miss of {case.origin.removeprefix('a near miss of ')}")
    return None


def _edited(graph: Graph, context: FocusedBuilder, edit: Edit | None) -> Graph | None:
    """Return a valid graph that the edit makes of this one, or None if it does not fit."""
    if edit is None:
        found = mutated(graph, context)
        return found and found[0]
    b = mutants.editor(graph, context)
    assert isinstance(b, FocusedBuilder)
    try:
        edit(b)
        return mutants.settled(b, graph)
    except (Invalid, Unevaluable):
        return None


def _chain(b: FocusedBuilder) -> Graph:
    """Return a graph with each operator of the focus at least once, and each node linked to another."""
    ops = list(b.focus.ops)
    ops += b.rng.choices(ops, k=b.one_of(0, 1, 1, 1, 2) if len(ops) == 1 else b.one_of(0, 0, 0, 1, 1, 2))
    b.rng.shuffle(ops)
    b.generate_until(ops[0], lambda: None, lambda node: True, _TRIES)
    graph = seeds.finish(b)
    for op in ops[1:]:
        ways = b.rng.choices((links.add_reader, links.add_source), (2, 1), k=_TRIES)
        edits: list[Edit] = [partial(way, op=op) for way in ways]
        if any(coincidences.undoes(op, node) for node in graph.nodes) and b.chance(0.35):
            edits.insert(0, partial(coincidences.inverse, op=op))
        linked = (_edited(graph, b, edit) for edit in edits)
        if (longer := next(filter(None, linked), None)) is None:
            raise Invalid
        graph = longer
    return graph


@cache
def _pattern_ops() -> list[tuple[ShippedPattern, frozenset[str]]]:
    """Return each shipped pattern with the operators of an instance of it."""
    rng, found = random.Random(0), []
    for pattern in PATTERNS:
        opset = max(min(pattern.opsets), min(max(pattern.opsets), 18))
        instances = (
            instantiate(pattern, Builder(rng, opset, Selection()), stray=False) for _ in range(_TRIES)
        )
        if instance := next(filter(None, instances), None):
            found.append((pattern, frozenset(node.op for node in instance.graph.nodes)))
    return found


def _pattern(b: FocusedBuilder) -> Graph | None:
    """Return an instance of a shipped pattern with much the same operators, since chance would not find a long one."""
    wanted = set(b.focus.ops)
    alike = [
        (pattern, len(ops & wanted) / len(ops | wanted))
        for pattern, ops in _pattern_ops()
        if len(ops & wanted) > 1
    ]
    if not alike:
        return None
    (pattern,) = b.rng.choices([pattern for pattern, _ in alike], [share**3 for _, share in alike])
    opset = (
        b.opset if b.opset in pattern.opsets else b.any_of([n for n in seeds.OPSETS if n in pattern.opsets])
    )
    instance = instantiate(pattern, b.anew(opset))
    return instance.graph if instance else None


def _buffered(graph: Graph, b: FocusedBuilder) -> Graph:
    """Now and then, put a harmless node between the graph's nodes and its outputs or inputs."""

    def after(b: FocusedBuilder) -> None:
        results = [b.value(name) for name in b.graph.outputs]
        b.graph.outputs = [b.op(_harmless(b, y.dtype), y).name for y in results]

    if b.chance(_BUFFERED_AFTER):
        graph = _edited(graph, b, after) or graph
    if b.chance(_BUFFERED_BEFORE):
        graph = _edited(graph, b, partial(links.add_source, op="Neg")) or graph
    return graph


def _harmless(b: FocusedBuilder, dtype: str) -> str:
    """Return an operator that hides no difference in its operand."""
    if dtype == "bool":
        return "Not"
    return "Identity" if dtype[0] == "u" or b.chance(0.2) else "Neg"


def _finished(graph: Graph, context: FocusedBuilder, control_flow: list[str], origin: str) -> Case | None:
    """Return the case of a graph, now and then with control flow around a part, if it fits the selection."""
    b, selection = context.anew(graph.opset), context.selection
    if not control_flow and b.chance(_WRAPPED):
        control_flow = [op for op in CONTROL_FLOW if not selection.ops or op in selection.ops]
    if selection.focus in CONTROL_FLOW and not any(node.nested for node in graph.nodes):
        control_flow = [str(selection.focus)]
    if control_flow and not graph.symbolic:
        start = b.rng.randrange(len(graph.nodes))
        inside = range(start, b.rng.randint(start + 1, len(graph.nodes)))
        graph = wrapped(graph, b, b.one_of(*control_flow), inside) or graph
    if len(graph.nodes) > _MAX_NODES or selection.focus not in (None, *(node.op for node in graph.nodes)):
        return None
    graph = graph.copy()
    read = {name for node in graph.nodes for name in node.reads}
    hidden = {
        name: _renamed(type, graph.inputs[name])
        for name, type in graph.symbolic.items()
        if name in graph.inputs and name in read
    }
    graph.symbolic = hidden | {name: symbolic_type(graph.values[name]) for name in graph.outputs if hidden}
    graph.outputs = list(dict.fromkeys(graph.outputs))
    return graph.to_case(origin)


def _renamed(type: TypeProto, x: Array) -> TypeProto:
    """Return the type of an input whose shape may have changed, so that a symbol such as `n3` still stands for 3."""
    dims = type.tensor_type.shape.dim
    hidden = [axis for axis, dim in enumerate(dims[: x.ndim]) if not dim.HasField("dim_value")]
    names = {axis: dims[axis].dim_param or None for axis in hidden}
    return symbolic_type(
        x, {a: f"n{x.shape[a]}" if re.fullmatch(r"n\d+", name or "") else name for a, name in names.items()}
    )

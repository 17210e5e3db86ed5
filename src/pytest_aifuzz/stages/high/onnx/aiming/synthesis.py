"""Makes a small ONNX case of a few chosen operators, and near misses of such a case."""

from __future__ import annotations

import random
import re
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import cache, partial

import numpy as np
from onnx import TypeProto

from .....core.case import Array, Case
from .....core.errors import Unevaluable
from .....core.settings import Focus, Selection
from .....programs.onnx.generation import seeds
from .....programs.onnx.generation.builder import Builder
from .....programs.onnx.graph import mutable_operands
from .....programs.onnx.graph.graph import Graph, evaluated, symbolic_type
from .....programs.onnx.nodes.schemas import schema
from .....programs.onnx.operators import GENERATED
from .....programs.onnx.operators.node_builder import Invalid
from .....programs.onnx.reference.quiet import quiet
from .. import mutants
from ..mutations import mutated
from ..patterns import PATTERNS, ShippedPattern, instantiate
from ..wrap_in_control_flow import CONTROL_FLOW, wrapped
from . import coincidences, exporters, links, parameters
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
    exporters.shape_from_shapes: 1,
    exporters.every_index: 1,
    exporters.runtime_operand: 3,
    exporters.unknown_shape: 2,
    exporters.only_constants: 1,
    exporters.operand_from_shape: 1.5,
    exporters.shape_reader: 1,
    exporters.explicit_defaults: 1,
    coincidences.symbolic_extents: 1.5,
    coincidences.lookalike_shapes: 2,
    coincidences.declared_types: 0.4,
    parameters.respell: 3,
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
    parameters.respell: 0.15,
    exporters.shape_from_shapes: 0.12,
    exporters.every_index: 0.35,
    exporters.unknown_shape: 0.04,
    exporters.only_constants: 0.06,
    exporters.operand_from_shape: 0.06,
    exporters.shape_reader: 0.08,
    exporters.explicit_defaults: 0.06,
    coincidences.symbolic_extents: 0.15,
    coincidences.declared_types: 0.5,
}
#: A plain graph gets these with another probability, and the others a third as often.
_IN_PLAIN_GRAPHS: dict[Edit, float] = {
    parameters.drop_options: 0.35,
    coincidences.neat_constant: 0.2,
    coincidences.neat_attribute: 0.3,
    coincidences.shared_operands: 0.1,
}
#: Operators that take a shape or indices, and those that such operands are computed with.
_SHAPED = {"Reshape", "Expand", "ConstantOfShape", "ScatterND"}
_SHAPE_ARITHMETIC = {"Shape", "Gather", "Unsqueeze", "Concat", "Range", "Constant"}
_TRIES = 4
_MAX_NODES = 24
#: Many passes leave a node alone if it gives an output of the graph, or reads an input.
_BUFFERED_AFTER, _BUFFERED_BEFORE = 0.45, 0.12
_FROM_A_PATTERN = 0.25
_AS_SHAPE_ARITHMETIC = 0.15
#: Code about one operator has no pattern to match, and branches on what is known about the operands.
_OTHER_FORM_OF_A_LONE_OPERATOR = 0.35
_WRAPPED = 0.02


@quiet
def focused(focus: Focus, rng: random.Random, selection: Selection) -> Case | None:
    """Return a case in which the operators of the focus feed each other, or None if this try gave none."""
    ops = [op for op in focus.ops if op in GENERATED]
    if selection.focus in GENERATED and selection.focus not in ops:
        ops.append(selection.focus)
    opsets = [n for n in seeds.selected_opsets(selection) if all(schema(op, n) for op in ops)]
    if not (ops and opsets):
        return None
    is_plain = rng.random() < (0.8 if focus.ordered else 0.35)
    if is_plain and rng.random() < 0.85:  # Before that, axes and the like were attributes.
        opsets = [n for n in opsets if n >= 13]
    b = FocusedBuilder(rng, rng.choice(opsets), selection, replace(focus, ops=tuple(ops)), is_plain=is_plain)
    with suppress(Invalid, Unevaluable):
        graph = _pattern(b) if len(ops) > 1 and b.chance(_FROM_A_PATTERN) else None
        share = 0.3 if graph else 1.0
        graph = _with_coincidences(graph or _chain(b), b, share)
        if len(ops) == 1 and b.chance(_OTHER_FORM_OF_A_LONE_OPERATOR):
            graph = _edited(graph, b, b.one_of(*exporters.OPERAND_FORMS)) or graph
        graph = _buffered(graph, b)
        control_flow = [op for op in focus.ops if op in CONTROL_FLOW]
        return _finished(graph, b, control_flow, f"a small graph of {', '.join(dict.fromkeys(ops))}")
    return None


@quiet
def near_miss(case: Case, focus: Focus, rng: random.Random, selection: Selection) -> Case | None:
    """Return the case after an edit or two, or None if this try gave none."""
    with suppress(Invalid, Unevaluable):
        graph = original = evaluated(case)
        if not _is_editable(graph):
            return None
        ops = tuple(op for op in focus.ops if op in GENERATED)
        b = FocusedBuilder(
            rng, graph.opset, selection, Focus(ops, focus.numbers), is_plain=rng.random() < 0.3
        )
        wanted = b.one_of(1, 1, 1, 2, 2, 3)
        for edit in rng.choices(list(_EDITS), list(_EDITS.values()), k=wanted * _TRIES):
            if wanted and (changed := _edited(graph, b, edit)):
                graph, wanted = changed, wanted - 1
        if graph is not original:
            return _finished(graph, b, [], f"a near miss of {case.origin.removeprefix('a near miss of ')}")
    return None


def _is_editable(graph: Graph) -> bool:
    """Say whether the edits fit a graph, which need not be a generated one. They follow each node's first result."""
    return (
        graph.opset in seeds.OPSETS
        and all(isinstance(x, np.ndarray) and not x.dtype.hasobject for x in graph.values.values())
        and all(node.outputs[0] for node in graph.nodes)
    )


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


def _with_coincidences(graph: Graph, b: FocusedBuilder, share: float) -> Graph:
    """Give a new graph some of `_COINCIDENCES`, each with its probability times `share`."""
    for edit, probability in _COINCIDENCES.items():
        if b.is_plain:
            probability = _IN_PLAIN_GRAPHS.get(edit, probability / 3)
        # A pass may need several neat constants or plain nodes at once.
        for _ in range(min(3, len(graph.nodes)) if edit in _IN_PLAIN_GRAPHS else 1):
            if b.chance(probability * share):
                graph = _edited(graph, b, edit) or graph
    return graph


def _chain(b: FocusedBuilder) -> Graph:
    """Return a graph with each operator of the focus, and each node linked to another."""
    ops, later = list(b.focus.ops), list[str]()
    if len(ops) == 1 and b.chance(_AS_SHAPE_ARITHMETIC):
        with b.attempt():
            exporters.as_shape_arithmetic(b, ops[0])
            return mutants.settled(b, seeds.finish(b))
        b.graph.outputs.clear()
    computes_shape = (
        not _SHAPED.isdisjoint(ops) and not {"Shape", "Concat", "Range"}.isdisjoint(ops) and b.chance(0.5)
    )
    if computes_shape:  # Those then come with the shape.
        ops = [op for op in ops if op not in _SHAPE_ARITHMETIC]
    if b.focus.ordered:
        # A pattern is a tree, so an operator may feed the other operand of a later one.
        later = [ops.pop(b.rng.randrange(len(ops) - 1))] if len(ops) > 2 and b.chance(0.25) else []
    elif not computes_shape:
        ops += b.rng.choices(ops, k=b.one_of(0, 1, 1, 1, 2) if len(ops) == 1 else b.one_of(0, 0, 0, 1, 1, 2))
        b.rng.shuffle(ops)
    graph = _started(b, ops[0], ops[1:2])
    for op in ops[1:]:
        ways = b.rng.choices(
            (links.add_reader, links.add_source), (20 if b.focus.ordered else 2, 1), k=_TRIES
        )
        edits: list[Edit] = [partial(way, op=op) for way in ways]
        if any(coincidences.undoes(op, node) for node in graph.nodes) and b.chance(0.3):
            edits.insert(0, partial(coincidences.inverse, op=op))
        if op in (node.op for node in graph.nodes) and not b.focus.ordered:
            with suppress(Invalid):  # Not every operator can feed itself.
                graph = _first_edited(graph, b, edits)
        else:
            graph = _first_edited(graph, b, edits)
    for op in later:
        graph = _first_edited(graph, b, [partial(links.add_source, op=op)] * _TRIES)
    if computes_shape:
        graph = _first_edited(graph, b, [exporters.every_index, exporters.shape_from_shapes] * 2)
    return graph


def _started(b: FocusedBuilder, op: str, readers: list[str]) -> Graph:
    """Return a graph of one node. If it has a reader to come, its operand is often of a type that that takes."""
    feed = None
    if readers and b.chance(0.6):
        trial = b.anew()
        with trial.attempt():
            like = trial.value(trial.any_of(trial.generate(readers[0]).inputs[:1]))
            feed = b.input(b.tensors.values(like.dtype, like.shape)) if like.dtype in b.dtypes() else None
    with b.attempt():
        b.generate(op, feed)
    if not b.graph.nodes:
        b.edges.clear()
        b.generate_until(op, lambda: None, lambda node: True, _TRIES)
    return seeds.finish(b)


def _first_edited(graph: Graph, b: FocusedBuilder, edits: list[Edit]) -> Graph:
    """Return what the first of the edits that fits makes of the graph, or raise `Invalid`."""
    for edit in edits:
        if changed := _edited(graph, b, edit):
            return changed
    raise Invalid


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
    alike = [(pattern, share) for pattern, share in alike if share >= (0.6 if b.focus.ordered else 0.3)]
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
    # What a node gives depends on the values of such inputs, so exporters may leave the shapes of the outputs open.
    is_dynamic = hidden or (
        not mutable_operands.constrained(graph).isdisjoint(graph.inputs) and b.chance(0.5)
    )
    graph.symbolic = hidden | {
        name: symbolic_type(graph.values[name]) for name in graph.outputs if is_dynamic
    }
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

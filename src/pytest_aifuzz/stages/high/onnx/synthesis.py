"""Makes an ONNX case of a seed and some patterns, and relatives of a case that reached something new."""

from __future__ import annotations

import random
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace

from ....core.case import Aim, Case, RecordedPattern, aim_of, with_aim
from ....core.errors import Unevaluable
from ....core.settings import Focus, Selection
from ....programs import changes
from ....programs.onnx.generation import seeds
from ....programs.onnx.generation.builder import Builder
from ....programs.onnx.graph import mutable_operands
from ....programs.onnx.graph.graph import Graph, evaluated, symbolic_type
from ....programs.onnx.nodes.control import everywhere
from ....programs.onnx.nodes.schemas import schema
from ....programs.onnx.operators import GENERATED, describe
from ....programs.onnx.operators.node_builder import Invalid, Value
from ....programs.onnx.reduction import bodies, reducers
from ....programs.onnx.reference.quiet import quiet
from ... import ranges
from . import mutants
from .aiming.synthesis import focused
from .library import Entry, Library, Piece
from .mutations import MUTATIONS, mutated
from .sizes import Sizes, within
from .slices import Models
from .splice import Splice
from .wrap_in_control_flow import CONTROL_FLOW, wrapped

#: Some graphs stay plain seeds, so that kernels are met outside any pattern too.
_SPLICED, _SPLICED_IF_LARGE = 0.88, 0.55
#: The shares of graphs whose seed is sliced from a model, with the bundled models and with the user's.
_SLICED, _SLICED_IF_NAMED = 0.1, 0.5
#: The share whose seed is one of the user's own, if there are any.
_CUSTOM = 0.4
#: The share that are small graphs of linked operators, in general and if the user has named the operators.
_LINKED, _LINKED_ON_REQUEST = 0.06, 0.2
_JOINED = 0.25
#: Templates stray by themselves too, and a mined pattern has only mutations.
_MUTATED, _MUTATED_IF_MINED = 0.3, 0.6
_WRAPPED = 0.1
#: If the user names `If` or `Loop` among a few operators, it must be about as common as the others.
_WRAPPED_ON_REQUEST = 0.4
_SYMBOLIC = 0.16
_ATTEMPTS, _ATTEMPTS_PER_SIZE = 200, 4
#: A relative with more nodes is cut back.
MAX_NODES = 40
#: Older mined patterns in a line of relatives have mostly been cut away.
_MAX_MINED_PATTERNS = 8
#: A pattern must keep the opset of its seed, so that is changed only for the whole graph.
_IN_PLACE = [name for name in MUTATIONS if name != "another opset"]


@dataclass
class _CaseDraft:
    """A graph on its way to becoming a case."""

    graph: Graph
    #: The parts of the case's origin.
    origins: list[str]
    aim: Aim = field(default_factory=Aim)
    #: Where the patterns are among the nodes.
    span: range = range(0)


class Synthesis:
    """Makes the cases of one selection."""

    def __init__(
        self,
        library: Library,
        selection: Selection,
        nodes: tuple[int, int] = (4, 10),
        custom: Sequence[Entry] = (),
    ) -> None:
        """`nodes` is the range of the seed's size, and `custom` has the user's own seeds."""
        self._custom = custom
        self._required: tuple[str, ...] = (selection.focus,) if selection.focus else ()
        if selection.ops and set(selection.ops) <= set(CONTROL_FLOW):  # A body needs other operators.
            self._required, selection = self._required or selection.ops, replace(selection, ops=())
        self._control_flow = [op for op in self._required if op in CONTROL_FLOW]
        self._selection = replace(selection, focus=None) if self._control_flow else selection
        self._companions = library.within(self._selection).favouring(selection.compiler)
        self._library = self._companions.aimed_at(selection.passes)
        if selection.passes:
            self._companions = self._library
        self._models = Models(selection.models)
        self._nodes = nodes

    @quiet
    def case(self, rng: random.Random) -> Case | None:
        """Return a new case, or None if many attempts give none that fits the selection."""
        selection = self._selection
        if selection.passes and not self._library:
            return None
        share = _LINKED_ON_REQUEST if selection.ops else _LINKED
        if (
            not (selection.passes or self._required)
            and rng.random() < share
            and (linked := self._linked(rng))
            and within(linked, selection)
        ):
            return linked
        for attempt in range(_ATTEMPTS):
            if attempt % _ATTEMPTS_PER_SIZE == 0:
                sizes = Sizes.draw(rng, selection)
            share = _SPLICED_IF_LARGE if sizes.elements else _SPLICED
            spliced = self._library and (selection.passes or rng.random() < share)
            entry = self._library.draw(rng) if spliced else None
            own = rng.choice(self._custom) if self._custom and rng.random() < _CUSTOM else None
            b = sizes.builder(rng, self._opset(rng, entry or own), selection)
            size = sizes.seed_nodes(rng, usual=rng.randint(*self._nodes) + (0 if entry else self._nodes[0]))
            if (draft := self._seed(b, size, own)) is None:
                continue
            has_pattern = entry and self._splice(draft, entry, b)
            if selection.passes and not has_pattern:
                continue
            if case := self._finish(draft, b, sizes.nodes):
                return case
        return None

    @quiet
    def relative(self, case: Case, rng: random.Random) -> Case | None:
        """Mutate the case, or take it as the seed for another splice, or grow it."""
        try:
            graph = evaluated(case)
            if graph.opset not in seeds.OPSETS:
                return None
            b = Builder(rng, graph.opset, self._selection)
            aim = aim_of(case)._replace(near_miss=True)
            draft = _CaseDraft(_trimmed(graph, b), ["an earlier case"], aim)
            off_target = self._selection.passes and set(aim.passes).isdisjoint(self._selection.passes)
            roll = rng.random()
            if off_target or (self._library and roll < 0.3):
                changed = bool(self._library) and self._splice(draft, self._entry_for(b), b)
            elif roll < 0.45:
                changed = _grow(draft, b)
            else:
                outcomes = [_mutate(draft, b) for _ in range(b.one_of(1, 1, 2, 3))]
                changed = any(outcomes)
            return self._finish(draft, b) if changed else None
        except (Invalid, Unevaluable):
            return None

    def _linked(self, rng: random.Random) -> Case | None:
        """Try once to make a small graph in which a few operators feed each other, with coincidences."""
        names = [op for op in sorted(self._selection.ops or GENERATED) if op in GENERATED]
        weights = [describe(op).weight for op in names]
        ops = rng.choices(names, weights, k=rng.choice((2, 2, 3))) if names else []
        return focused(Focus(tuple(dict.fromkeys(ops))), rng, self._selection)

    def _entry_for(self, b: Builder) -> Entry:
        """Draw a pattern that fires at the opset of `b`, if a few draws find one."""
        entries = [self._library.draw(b.rng) for _ in range(4)]
        return next((entry for entry in entries if b.opset in entry.opsets), entries[0])

    def _opset(self, rng: random.Random, entry: Entry | None) -> int:
        """Draw an opset that suits the pattern, because converting a pattern often stops it from firing."""
        focus = self._selection.focus
        opsets = [n for n in seeds.selected_opsets(self._selection) if not focus or schema(focus, n)]
        if entry and rng.random() < 0.95:
            opsets = [n for n in opsets if n in entry.opsets] or opsets
        return rng.choice(opsets)

    def _seed(self, b: Builder, size: int, own: Entry | None) -> _CaseDraft | None:
        """Grow a seed of about `size` nodes, from the user's own, from a slice of a model or from nothing."""
        selection, origin = self._selection, "a seed graph"
        sliced_share = _SLICED_IF_NAMED if selection.models else _SLICED
        if own and (found := _started_from(own, b)):
            b, origin = found[0], f"the seed {found[1]}"
        elif not b.tensors.elements and b.chance(sliced_share) and (found := self._models.slice(b, size)):
            b, origin = found[0], f"a slice of {found[1]}"
        seeds.grow(b, size // 2 - len(b.graph.nodes))
        if selection.focus and not seeds.grow(b, 1, selection.focus):
            return None
        seeds.grow(b, size - len(b.graph.nodes))
        return _CaseDraft(seeds.finish(b), [origin]) if b.graph.nodes else None

    def _splice(self, draft: _CaseDraft, entry: Entry, context: Builder) -> bool:
        """Put the pattern into the draft, perhaps joined with others. Return whether that worked."""
        for _ in range(4):
            b = context.anew()
            with suppress(Invalid):
                splice = Splice(b, draft.graph, b.rng.randint(0, len(draft.graph.nodes)))
                piece = self._piece(entry, b)
                if b.chance(_JOINED):
                    piece = self._joined(piece, b)
                    while b.chance(_JOINED) and len(piece.graph.nodes) < MAX_NODES / 2:
                        piece = self._joined(piece, b)
                draft.span = splice.insert(piece.graph)
                draft.graph = seeds.finish(b)
                draft.aim = piece.aim._replace(mined_patterns=_mined_patterns_of(draft.aim, piece.aim))
                draft.origins = [f"the pattern {piece.name} in {draft.origins[0]}"]
                return True
        return False

    def _piece(self, entry: Entry, b: Builder) -> Piece:
        """Return the entry's graph, perhaps after some mutations, or raise `Invalid`."""
        if (piece := entry.piece(b)) is None:
            raise Invalid
        share = _MUTATED_IF_MINED if piece.aim.mined_patterns else _MUTATED
        while b.chance(share) and (found := mutated(piece.graph, b, _IN_PLACE)):
            piece = Piece(found[0], f"{piece.name} with {found[1]}", piece.aim._replace(near_miss=True))
            share = _MUTATED
        return piece

    def _joined(self, piece: Piece, context: Builder) -> Piece:
        """Join the piece with a second pattern that it feeds, that feeds it, or that reads one of its interior
        values.
        """
        entry, b = self._companions.draw(context.rng), context.anew()
        if context.opset not in entry.opsets:
            return piece
        way = b.one_of("feeding", "feeding", "fed by", "overlapping")
        with suppress(Invalid):
            other = self._piece(entry, context) if way == "fed by" else None
            first = (other or piece).graph
            splice = Splice(b, first, len(first.nodes))
            made = [name for node in first.nodes for name in node.outputs if name]
            offered = [name for name in made if (name in first.outputs) != (way == "overlapping")]
            b.edges = [Value(name, first.values[name]) for name in offered]
            if not offered:
                return piece
            second = piece if other else self._piece(entry, b)
            splice.insert(second.graph, eager=True)
            other = other or second
            aim = Aim(
                piece.aim.passes,
                piece.aim.near_miss or way == "overlapping",
                _mined_patterns_of(piece.aim, other.aim),
            )
            return Piece(seeds.finish(b), f"{piece.name} ({way} {other.name})", aim)
        return piece

    def _finish(self, draft: _CaseDraft, b: Builder, nodes: int = 0) -> Case | None:
        """Now and then add a mutation, control flow or symbolic extents. Return the case if it fits the selection.

        If its number of nodes is not a selected one, it is brought to `nodes`.
        """
        selection = self._selection
        if b.chance(0.06):
            _mutate(draft, b, b.one_of("another opset", "another opset", "an interior output"))
        b = b.anew(draft.graph.opset)
        # The nodes that control flow adds, such as its condition and counter, come with it.
        if selection.ops and not {node.op for node in everywhere(draft.graph.nodes)} <= set(selection.ops):
            return None
        allowed = [op for op in CONTROL_FLOW if not selection.ops or op in selection.ops]
        if self._control_flow and not any(node.op in self._control_flow for node in draft.graph.nodes):
            _wrap(draft, b, b.one_of(*self._control_flow))
        # Now and then, a second one goes around the first.
        while allowed and b.chance(_WRAPPED_ON_REQUEST if selection.ops else _WRAPPED):
            _wrap(draft, b, b.one_of(*allowed))
        if nodes and not ranges.allows(selection.nodes, len(draft.graph.nodes)):
            _resize(draft, b, nodes)
        if b.chance(_SYMBOLIC):
            _hide_extents(draft, b)
        graph = draft.graph
        if self._required and not any(node.op in self._required for node in graph.nodes):
            return None
        if b.tensors.elements and not selection.elements:
            draft.origins.append("at large sizes")
        case = with_aim(graph.to_case(", ".join(draft.origins)), draft.aim)
        # A large graph may have only a node or two, and one with no input would test nothing but folding.
        return case if within(case, selection) and (case.inputs or not b.tensors.elements) else None


def _resize(draft: _CaseDraft, context: Builder, nodes: int) -> None:
    """Append nodes, or cut off those that are furthest from the patterns, so that the draft has this many."""
    count = len(draft.graph.nodes)
    if count < nodes:
        _grow(draft, context, nodes - count)
        count = len(draft.graph.nodes)
    if count > nodes:
        start = min(draft.span.start, count - nodes)
        reducers.remove(draft.graph, [i for i in range(count) if not start <= i < start + nodes])
        draft.aim = draft.aim._replace(near_miss=draft.aim.near_miss or len(draft.span) > nodes)


def _started_from(seed: Entry, context: Builder) -> tuple[Builder, str] | None:
    """Return a builder that holds the seed, and the seed's name."""
    b = context.anew()
    with suppress(Invalid, Unevaluable):
        if piece := seed.piece(b):
            Splice(b, context.anew().graph, 0).insert(_trimmed(piece.graph, b))
            return b, piece.name
    return None


def _mined_patterns_of(one: Aim, other: Aim) -> tuple[RecordedPattern, ...]:
    return tuple(
        {recorded.id: recorded for recorded in (*one.mined_patterns, *other.mined_patterns)}.values()
    )[-_MAX_MINED_PATTERNS:]


def _mutate(draft: _CaseDraft, b: Builder, *among: str) -> bool:
    if found := mutated(draft.graph, b, among):
        draft.graph, draft.aim = found[0], draft.aim._replace(near_miss=True)
        draft.origins.append(f"with {found[1]}")
    return found is not None


def _grow(draft: _CaseDraft, context: Builder, nodes: int = 0) -> bool:
    """Append this many random nodes to the draft, or a few. Return whether any was added."""
    b = context.anew()
    Splice(b, draft.graph, len(draft.graph.nodes))
    grown = seeds.grow(b, nodes or b.rng.randint(1, 4))
    draft.graph = seeds.finish(b)
    draft.origins.append("grown")
    return grown


def _trimmed(graph: Graph, b: Builder) -> Graph:
    """Return a copy of a bounded size. Mutations do not reach into bodies, so those are often inlined."""
    graph = graph.copy()
    if (nested := bodies.nested(graph)) and (b.chance(0.4) or len([*everywhere(graph.nodes)]) > MAX_NODES):
        bodies.inline(graph, nested)
    if (count := len(graph.nodes)) > MAX_NODES:
        start = b.rng.randint(0, count - MAX_NODES // 2)
        reducers.remove(graph, [i for i in range(count) if not start <= i < start + MAX_NODES // 2])
    # This holds the case to the selection, and to one right answer.
    edited = mutants.editor(graph, b)
    return mutants.settled(edited, replace(graph, nodes=[]))


def _wrap(draft: _CaseDraft, b: Builder, op: str) -> None:
    """Wrap control flow around the patterns, or around some nodes of the seed."""
    count, span = len(draft.graph.nodes), draft.span
    if span and b.chance(0.7):
        inside = range(
            max(0, span.start - b.one_of(0, 0, 1, 2)), min(count, span.stop + b.one_of(0, 0, 1, 2))
        )
    else:
        free = max(range(span.start), range(span.stop, count), key=len) or range(count)
        start = b.rng.choice(free)
        inside = range(start, min(free.stop, start + b.rng.randint(1, 5)))
    if graph := wrapped(draft.graph, b, op, inside):
        index = next(i for i in range(inside.start, len(graph.nodes)) if graph.nodes[i].nested)
        draft.graph, draft.span = graph, range(index, index + 1)
        draft.origins.append(f"partly inside {op}")


def _hide_extents(draft: _CaseDraft, b: Builder) -> None:
    """Make some extents of the inputs symbolic.

    Axes of one length share a symbol, which is true of the inputs that the case has.
    """
    graph = draft.graph
    read = {name for node in graph.nodes for name in node.reads} - mutable_operands.constrained(graph)
    free = changes.free_axes({name: x for name, x in graph.inputs.items() if name in read}, b.rng)
    if not free:
        return
    symbolic = {name: symbolic_type(graph.values[name]) for name in graph.outputs}
    for name, _ in free:
        x = graph.inputs[name]
        symbolic[name] = symbolic_type(
            x, {axis: f"n{x.shape[axis]}" for other, axis in free if other == name}
        )
    graph.symbolic = graph.symbolic | symbolic
    draft.origins.append("with symbolic extents")

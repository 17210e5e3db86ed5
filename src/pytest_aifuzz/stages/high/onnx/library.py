"""The patterns that synthesis draws from: the shipped templates, and a user's, mined or given."""

from __future__ import annotations

import random
from collections.abc import Sequence
from functools import cached_property
from typing import NamedTuple, Protocol

import onnx
from google.protobuf.message import DecodeError

from ....core.arrays import unpack
from ....core.case import Aim, Case, RecordedPattern
from ....core.errors import InvalidProgram, Unevaluable, UsageError
from ....core.settings import Selection
from ....programs.onnx.generation import seeds
from ....programs.onnx.generation.builder import Builder
from ....programs.onnx.graph import versions
from ....programs.onnx.graph.graph import Graph
from ....programs.onnx.graph.validation import validate
from ....programs.onnx.operators.node_builder import Invalid
from ....programs.onnx.user_models import binding
from .. import mined
from . import mutants
from .patterns import PATTERNS, VENDOR_PATTERNS, ShippedPattern, instantiate

#: The most elements in one tensor of a mined pattern.
MAX_ELEMENTS = 2**16
#: The share of draws that go to mined patterns, if there are both kinds.
_MINED = 0.4
#: The further chances that a pattern gets on the compiler that it aims at.
_FAVOUR = 3
#: A pattern is tried this often with a selection, or until the first few tries have all lacked one operator.
_TRIES, _HOPELESS = 30, 5


class Piece(NamedTuple):
    """A pattern as an evaluated graph."""

    graph: Graph
    name: str
    aim: Aim


class Entry(Protocol):
    """A pattern or a seed that can be turned into a graph."""

    @property
    def targets(self) -> tuple[str, ...]: ...

    @property
    def opsets(self) -> Sequence[int]:
        """The opsets at which it makes its passes fire."""

    def piece(self, context: Builder) -> Piece | None:
        """Return its graph at the opset of `context`, and perhaps of the type of one of its edges."""


class _Shipped(NamedTuple):
    """The entry of a template in `patterns`."""

    pattern: ShippedPattern

    @property
    def targets(self) -> tuple[str, ...]:
        return self.pattern.targets

    @property
    def opsets(self) -> Sequence[int]:
        return self.pattern.opsets

    def is_for(self, compiler: str) -> bool:
        """Say whether it aims at a pass of this compiler. One that is there only for its kernels aims at none."""
        return bool(self.targets) and compiler in (self.pattern.only_for or (self.pattern.compiler,))

    def suits(self, selection: Selection) -> bool:
        """Say whether it may be drawn. Selected operators are the standard's, even where a vendor has a namesake."""
        only_for = self.pattern.only_for
        return not only_for or (selection.compiler in only_for and not selection.ops)

    def piece(self, context: Builder) -> Piece | None:
        instance = instantiate(self.pattern, context)
        return instance and Piece(instance.graph, self.pattern.name, Aim(self.targets, instance.strayed))


def spliceable(case: Case) -> Graph:
    """Return the case's evaluated graph, at an opset that seeds can have. Raises `Unevaluable` with the reason."""
    graph = Graph.of(case)
    b = Builder(random.Random(0), graph.opset, Selection())
    b.graph, b.room = graph.copy(), MAX_ELEMENTS
    b.graph.nodes = []
    for node in graph.nodes:
        try:
            b.add(node)
        except Invalid as error:
            cause = (
                error.__cause__
                or f"its result is undefined, or is no tensor of up to {MAX_ELEMENTS:,} elements"
            )
            raise Unevaluable(f"{node.op} cannot be used: {cause}") from error
    graph = _plain_constants(b.graph)
    opset = min(max(graph.opset, min(seeds.OPSETS)), max(seeds.OPSETS))
    if opset == graph.opset:
        return graph
    if (moved := _at(graph, opset, b)) is None:
        raise Unevaluable(f"it cannot be moved from opset {b.opset} to {opset}")
    return moved


def _plain_constants(graph: Graph) -> Graph:
    """Turn `Constant` nodes into constants.

    Mutations look for operands among the leaves, and one of them brings `Constant` nodes back.
    """
    literals = [
        node for node in graph.nodes if node.op == "Constant" and node.outputs[0] not in graph.outputs
    ]
    graph.constants.update((node.outputs[0], graph.values[node.outputs[0]]) for node in literals)
    graph.nodes = [node for node in graph.nodes if node not in literals]
    return graph


def _at(graph: Graph, opset: int, context: Builder) -> Graph | None:
    """Return the graph converted to another opset, or None if it is not valid there."""
    b = mutants.editor(graph, context)
    try:
        versions.convert(b.graph, opset)
        return mutants.settled(b, graph) if mutants.documented(b.graph) else None
    except (Invalid, Unevaluable):
        return None


class Fixed(NamedTuple):
    """One graph, which is converted for seeds at other opsets."""

    original: Piece

    @property
    def targets(self) -> tuple[str, ...]:
        return self.original.aim.passes

    @property
    def opsets(self) -> Sequence[int]:
        return [self.original.graph.opset]

    def piece(self, context: Builder) -> Piece | None:
        if self.original.graph.opset == context.opset:
            return self.original
        if (graph := _at(self.original.graph, context.opset, context)) is None:
            return None
        return Piece(graph, self.original.name, self.original.aim._replace(near_miss=True))


class _Mined:
    """The entry of a mined pattern, which is parsed and evaluated when it is first drawn."""

    def __init__(self, record: mined.PatternRecord) -> None:
        self._record = record
        self.targets = record.passes

    @cached_property
    def _piece(self) -> Piece | None:
        """The pattern's graph, or None after it has been set aside as unusable."""
        record = self._record
        try:
            model = onnx.ModelProto.FromString(record.program)
            validate(model)
            inputs = {name: unpack(packed) for name, packed in record.inputs.items()}
            case = binding.bind(model, inputs or None, record.origin)
            graph = spliceable(case)
        except (DecodeError, InvalidProgram, Unevaluable, UsageError, ValueError, TypeError) as error:
            mined.set_aside(f"the pattern {record.id} from {record.origin}", error)
            return None
        aim = Aim(record.passes, record.near_miss, (RecordedPattern(record.id, case),))
        return Piece(graph, f"{record.passes[0]} of {record.origin}", aim)

    @property
    def opsets(self) -> Sequence[int]:
        return [self._piece.graph.opset] if self._piece else []

    def piece(self, context: Builder) -> Piece | None:
        return Fixed(self._piece).piece(context) if self._piece else None


class Library:
    """The patterns to draw from, which are either shipped or found in the user's directory."""

    def __init__(self, shipped: Sequence[Entry], found: Sequence[Entry]) -> None:
        self._shipped = shipped
        self._found = found
        self._by_pass: dict[str, list[Entry]] = {}
        for entry in found:
            for name in entry.targets:
                self._by_pass.setdefault(name, []).append(entry)

    @classmethod
    def of(cls, records: Sequence[mined.PatternRecord], custom: Sequence[Entry] = ()) -> Library:
        found = [*(_Mined(record) for record in records if record.passes), *custom]
        return cls([_Shipped(pattern) for pattern in (*PATTERNS, *VENDOR_PATTERNS)], found)

    def __bool__(self) -> bool:
        return bool(self._shipped or self._found)

    @property
    def passes(self) -> list[str]:
        return sorted({name for entry in (*self._shipped, *self._found) for name in entry.targets})

    def aimed_at(self, passes: Sequence[str]) -> Library:
        """Return the patterns for these passes, or all if none is named."""

        def kept(entries: Sequence[Entry]) -> list[Entry]:
            return [entry for entry in entries if not passes or not set(entry.targets).isdisjoint(passes)]

        return Library(kept(self._shipped), kept(self._found))

    def favouring(self, compiler: str) -> Library:
        """Return a library in which the shipped patterns for this compiler are drawn more often."""
        own = [entry for entry in self._shipped if isinstance(entry, _Shipped) and entry.is_for(compiler)]
        return Library([*self._shipped, *own * _FAVOUR], self._found)

    def within(self, selection: Selection) -> Library:
        """Return the patterns that can be made from the selected operators and dtypes, and that the compiler reads."""
        shipped = [
            entry for entry in self._shipped if not isinstance(entry, _Shipped) or entry.suits(selection)
        ]
        if selection.hasty or not (selection.ops or selection.dtypes):
            return Library(shipped, self._found)
        rng = random.Random(0)

        def fits(entry: Entry) -> bool:
            opsets = [n for n in seeds.OPSETS if n in entry.opsets] or seeds.OPSETS
            lacking = []
            for _ in range(_TRIES):
                b = Builder(rng, rng.choice(opsets), selection)
                if entry.piece(b):
                    return True
                if b.unselected:
                    lacking.append(b.unselected)
                if len(lacking) == _HOPELESS and len(set(lacking)) == 1:
                    break
            return False

        # A mined pattern may come to fit through a mutation, and trying them all would be slow.
        return Library(list(filter(fits, shipped)), self._found)

    def draw(self, rng: random.Random) -> Entry:
        """Draw a pattern. A mined pattern is drawn by its pass first, because a few passes have most of the tests."""
        if self._found and (not self._shipped or rng.random() < _MINED):
            return rng.choice(rng.choice(list(self._by_pass.values())))
        return rng.choice(self._shipped)

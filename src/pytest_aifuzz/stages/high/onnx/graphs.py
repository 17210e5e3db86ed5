"""The strategy for ONNX graphs: a seed, with patterns spliced in."""

from __future__ import annotations

import random
from collections.abc import Collection
from functools import cache
from pathlib import Path

from hypothesis import strategies as st

from ....core.case import Aim, Case, aim_of, with_aim
from ....core.errors import UsageError
from ....core.settings import Focus, Selection
from ....programs.onnx.generation.seeds import OPSETS, selected_opsets
from ....programs.onnx.nodes.schemas import DTYPES
from ....programs.onnx.operators import GENERATED
from ....programs.onnx.reduction import reducers
from ... import Generator, custom, ranges
from ...draw import Masks, seed_and_mask
from .. import mined
from .aiming import synthesis as aiming
from .aiming.traits import traits
from .custom import entry
from .library import Library
from .lone_operators import lone_operator
from .sizes import within
from .synthesis import Synthesis
from .wrap_in_control_flow import CONTROL_FLOW

_MOST_NODES = 5000


def _graphs(synthesis: Synthesis, selection: Selection) -> st.SearchStrategy[Case]:
    """Return the strategy whose mask removes nodes, except those of the operator in focus."""

    def remove_nodes(case: Case, masks: Masks) -> Case:
        ops = [node.op_type for node in case.program.graph.node]
        kept = masks.kept(len(ops), length=len(ops)) | {
            index for index, op in enumerate(ops) if op == selection.focus
        }
        if len(kept) == len(ops) or (smaller := reducers.cut(case).build(kept or {0})) is None:
            return case
        if not within(smaller, selection):
            return case
        # What is left aims at nothing, but may still hold a mined pattern that fails by itself.
        return with_aim(smaller, Aim(mined_patterns=aim_of(case).mined_patterns))

    return seed_and_mask("graphs", synthesis.case, remove_nodes)


def _describe(selection: Selection) -> str:
    ops = (selection.focus,) if selection.focus else selection.ops
    parts = {"the operators": ops, "the dtypes": selection.dtypes, "patterns for": selection.passes}
    sizes = {"nodes": selection.nodes, "elements": selection.elements, "opsets": selection.opsets}
    phrases = [f"{label} {', '.join(names)}" for label, names in parts.items() if names]
    phrases += [f"{label} of {ranges.spelt(chosen)}" for label, chosen in sizes.items() if chosen]
    return " with ".join(phrases)


class _Graphs(Generator):
    """Generates ONNX graphs from the shipped patterns and the user's own."""

    dtypes = DTYPES
    ranges = ("nodes", "elements", "opsets")
    guided = can_focus = has_lone_operators = True

    def __init__(self, directory: Path | None) -> None:
        given = custom.read(directory, "onnx")
        self._library = Library.of(mined.read(directory, "onnx"), [*map(entry, given.patterns)])
        seeds = [*map(entry, given.seeds)]
        self._synthesis = cache(lambda selection: Synthesis(self._library, selection, custom=seeds))
        self.passes = self._library.passes

    @property
    def ops(self) -> Collection[str]:
        return [*sorted(GENERATED), *CONTROL_FLOW]

    @property
    def vocabulary(self) -> Collection[str]:
        """Nearly every pass names `Constant`, to read its operands, and none is about it."""
        return [op for op in self.ops if op != "Constant"]

    def strategy(self, selection: Selection) -> st.SearchStrategy[Case]:
        if not selected_opsets(selection):
            raise UsageError(
                f"opsets of {ranges.spelt(selection.opsets)} cannot be met: "
                f"graphs have opsets {min(OPSETS)} to {max(OPSETS)}"
            )
        if any(each[-1] > _MOST_NODES for each in selection.nodes):
            raise UsageError(
                f"nodes of {ranges.spelt(selection.nodes)} cannot be met: the limit is {_MOST_NODES:,}"
            )
        synthesis = self._synthesis(selection)
        if synthesis.case(random.Random(0)) is None:
            raise UsageError(f"no graph can be made from {_describe(selection)}")
        return _graphs(synthesis, selection)

    def mutate(self, case: Case, rng: random.Random, selection: Selection) -> Case | None:
        return self._synthesis(selection).relative(case, rng)

    def lone_operator(self, rng: random.Random, selection: Selection) -> Case | None:
        return lone_operator(rng, selection)

    def focused(self, focus: Focus, rng: random.Random, selection: Selection) -> Case | None:
        case = aiming.focused(focus, rng, selection)
        return case if case and within(case, selection) else None

    def near_miss(self, case: Case, focus: Focus, rng: random.Random, selection: Selection) -> Case | None:
        missed = aiming.near_miss(case, focus, rng, selection)
        if not (missed and within(missed, selection)):
            return None
        return with_aim(missed, aim_of(case)._replace(near_miss=True))

    def allows(self, case: Case, selection: Selection) -> bool:
        return within(case, selection)

    def traits(self, case: Case, ops: Collection[str]) -> Collection[tuple[str, str]]:
        return traits(case, ops)


def source(format: str, directory: Path | None) -> Generator:
    return _Graphs(directory)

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
from ....programs.onnx.nodes.schemas import DTYPES
from ....programs.onnx.operators import GENERATED
from ....programs.onnx.reduction import reducers
from ... import Generator, custom
from ...draw import Masks, seed_and_mask
from .. import mined
from .aiming import synthesis as aiming
from .aiming.traits import traits
from .custom import entry
from .library import Library
from .synthesis import Synthesis
from .wrap_in_control_flow import CONTROL_FLOW


def _graphs(synthesis: Synthesis, focus: str | None) -> st.SearchStrategy[Case]:
    """Return the strategy whose mask removes nodes, except those of the operator in focus."""

    def remove_nodes(case: Case, masks: Masks) -> Case:
        ops = [node.op_type for node in case.program.graph.node]
        kept = masks.kept(len(ops), length=len(ops)) | {index for index, op in enumerate(ops) if op == focus}
        if len(kept) == len(ops) or (smaller := reducers.cut(case).build(kept or {0})) is None:
            return case
        # What is left aims at nothing, but may still hold a mined pattern that fails by itself.
        return with_aim(smaller, Aim(mined_patterns=aim_of(case).mined_patterns))

    return seed_and_mask("graphs", synthesis.case, remove_nodes)


def _describe(selection: Selection) -> str:
    ops = (selection.focus,) if selection.focus else selection.ops
    parts = {"the operators": ops, "the dtypes": selection.dtypes, "patterns for": selection.passes}
    return " with ".join(f"{label} {', '.join(names)}" for label, names in parts.items() if names)


class _Graphs(Generator):
    """Generates ONNX graphs from the shipped patterns and the user's own."""

    dtypes = DTYPES
    guided = can_focus = True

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
        synthesis = self._synthesis(selection)
        if synthesis.case(random.Random(0)) is None:
            raise UsageError(f"no graph can be made from {_describe(selection)}")
        return _graphs(synthesis, selection.focus)

    def mutate(self, case: Case, rng: random.Random, selection: Selection) -> Case | None:
        return self._synthesis(selection).relative(case, rng)

    def focused(self, focus: Focus, rng: random.Random, selection: Selection) -> Case | None:
        return aiming.focused(focus, rng, selection)

    def near_miss(self, case: Case, focus: Focus, rng: random.Random, selection: Selection) -> Case | None:
        missed = aiming.near_miss(case, focus, rng, selection)
        return missed and with_aim(missed, aim_of(case)._replace(near_miss=True))

    def traits(self, case: Case, ops: Collection[str]) -> Collection[tuple[str, str]]:
        return traits(case, ops)


def source(format: str, directory: Path | None) -> Generator:
    return _Graphs(directory)

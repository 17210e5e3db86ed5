"""Grows seed graphs, which are random and valid by construction."""

from __future__ import annotations

import itertools
from functools import cache

from ....core.settings import Selection
from ..graph.graph import Graph
from ..nodes.schemas import schema
from ..operators import GENERATED, describe
from .builder import Builder

#: Most exporters write 13 to 18, and every compiler reads those.
OPSETS = (11, 11, 12, 13, 13, 13, 14, 14, 15, 16, 17, 17, 17, 18, 18, 18, 19, 20, 20, 21, 21, 22, 23, 24, 25, 26)  # fmt: skip
_ATTEMPTS_PER_NODE = 12


def selected_opsets(selection: Selection) -> list[int]:
    """Return the opsets to draw from, each as often as it is to be drawn."""
    return [n for n in OPSETS if not selection.opsets or any(n in each for each in selection.opsets)]


@cache
def _table(opset: int, ops: tuple[str, ...]) -> tuple[list[str], list[float]]:
    """Return the operators to draw from, and their cumulative weights."""
    names = [op for op in sorted(ops or GENERATED) if op in GENERATED and schema(op, opset)]
    return names, list(itertools.accumulate(describe(op).weight for op in names))


def grow(b: Builder, nodes: int, op: str | None = None) -> bool:
    """Add about this many nodes, of `op` or of any selected operator. Return whether any was added."""
    names, weights = _table(b.opset, (op,) if op else b.selection.ops)
    if not names:
        return False
    start = len(b.graph.nodes)
    for _ in range(nodes * _ATTEMPTS_PER_NODE):
        if len(b.graph.nodes) >= start + nodes:
            break
        name = b.rng.choices(names, cum_weights=weights)[0]
        generate = describe(name).generate
        assert generate
        with b.attempt():
            generate(b, name)
    return len(b.graph.nodes) > start


def finish(b: Builder) -> Graph:
    """Make outputs of all loose ends, but for some of the results that are not a node's first."""
    graph = b.graph
    read = {name for node in graph.nodes for name in node.reads}
    for node in graph.nodes:
        for index, name in enumerate(node.outputs):
            loose = name not in read and (index == 0 or b.chance(0.8))
            if name and name not in graph.outputs and loose:
                graph.outputs.append(name)
    return graph

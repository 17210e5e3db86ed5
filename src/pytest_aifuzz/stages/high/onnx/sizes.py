"""Decides how large a graph is to be, and holds it to the ranges that the user has chosen."""

from __future__ import annotations

import random
from typing import NamedTuple

from ....core.case import Case
from ....core.settings import Selection
from ....programs import large
from ....programs.onnx.generation.builder import Builder
from ....programs.onnx.graph.graph import evaluated
from ....programs.onnx.nodes.tensors import Tensors
from ... import ranges

#: The most nodes of a large seed, by the most elements for which that holds. They keep a case affordable.
_NODES = {2**12: 8, 2**15: 5, 2**18: 3}
#: An inner tensor may have this many times the elements of an input, as a `Concat` or a `Conv` needs.
_GROWTH = 2
_MOST_ROOM = 2**20 + 2**16


class Sizes(NamedTuple):
    """The sizes that one case aims at."""

    #: Of its largest input, or 0 for the usual small shapes.
    elements: int = 0
    #: The most elements in any tensor, or 0 for the usual limit.
    room: int = 0
    #: How many nodes it must have in the end, or 0 for any number.
    nodes: int = 0

    @classmethod
    def draw(cls, rng: random.Random, selection: Selection) -> Sizes:
        nodes = max(1, rng.choice(rng.choice(selection.nodes))) if selection.nodes else 0
        if selection.elements:
            chosen = rng.choice(selection.elements)
            # A shape falls a little short of its aim.
            return cls(min(chosen[-1], ranges.spread_over(rng, chosen) * 5 // 4), chosen[-1], nodes)
        if rng.random() >= large.SHARE or nodes > max(_NODES.values()) * 4:
            return cls(nodes=nodes)
        elements = large.elements(rng)
        return cls(elements, min(max(_GROWTH * elements, 2**12), _MOST_ROOM), nodes)

    def builder(self, rng: random.Random, opset: int, selection: Selection) -> Builder:
        """Return an empty builder of such tensors."""
        return Builder(rng, opset, selection, Tensors(rng, self.elements, self.room))

    def seed_nodes(self, rng: random.Random, usual: int) -> int:
        """Draw the size of the seed, which for small shapes is `usual`."""
        if self.nodes:
            return self.nodes
        if not self.elements:
            return usual
        return rng.randint(1, next((nodes for most, nodes in _NODES.items() if self.elements <= most), 2))


def within(case: Case, selection: Selection) -> bool:
    """Say whether the case's nodes, its opset, its largest input and its largest tensor are as selected."""
    if not (selection.nodes or selection.elements or selection.opsets):
        return True
    graph = evaluated(case)
    largest = [max((x.size for x in each.values()), default=0) for each in (case.inputs, graph.values)]
    return (
        ranges.allows(selection.nodes, len(graph.nodes))
        and all(ranges.allows(selection.elements, size) for size in largest)
        and (not selection.opsets or any(graph.opset in each for each in selection.opsets))
    )

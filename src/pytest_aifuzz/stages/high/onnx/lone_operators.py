"""Makes graphs of one operator, with which a guided run sweeps a compiler's kernels.

A compiler has a kernel for each operator, dtype and way to broadcast.
Whole graphs reach the rare ones late, and cost several times as much.
"""

from __future__ import annotations

import random
from dataclasses import replace

from ....core.case import Case
from ....core.settings import Selection
from ....programs.onnx.generation import seeds
from ....programs.onnx.nodes.schemas import DTYPES
from ....programs.onnx.operators import GENERATED
from ....programs.onnx.reference.quiet import quiet
from .sizes import Sizes, within


@quiet
def lone_operator(rng: random.Random, selection: Selection) -> Case | None:
    """Try once to make a case of a selected operator and dtype, each of which is drawn evenly."""
    selected = (selection.focus,) if selection.focus else selection.ops or GENERATED
    if not (ops := sorted(op for op in selected if op in GENERATED)):
        return None
    op = rng.choice(ops)
    # A second dtype is for what `Cast` gives, or for the exponent of `Pow`.
    dtypes = rng.choices(selection.dtypes or list(DTYPES), k=rng.choice((1, 1, 2)))
    narrowed = replace(selection, dtypes=tuple(dict.fromkeys(dtypes)), focus=op)
    b = Sizes.draw(rng, selection).builder(rng, rng.choice(seeds.selected_opsets(selection)), narrowed)
    if not seeds.grow(b, 1, op):
        return None
    graph = seeds.finish(b)
    # As in any graph, only an operator that the user has named may give another dtype than those selected.
    results = {graph.values[name].dtype.name for node in graph.nodes for name in node.outputs if name}
    if selection.dtypes and selected is GENERATED and not results <= set(selection.dtypes):
        return None
    case = graph.to_case(f"{op} alone")
    return case if case.inputs and within(case, selection) else None

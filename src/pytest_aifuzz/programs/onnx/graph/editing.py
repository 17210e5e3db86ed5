"""Makes a new case from a changed copy of an evaluated graph, if the change leaves the graph valid."""

from __future__ import annotations

from collections.abc import Callable, Mapping

import numpy as np

from ....core.case import Array, Case
from ....core.errors import InvalidProgram, Unevaluable
from ..operators import GENERATED
from .graph import Graph
from .mutable_operands import still_fits, uncovered
from .validation import validate


def edited(
    graph: Graph, change: Callable[[Graph], None], origin: str, keeps_values: bool = False
) -> Case | None:
    """Return the case that `change` makes of a copy of `graph`, or None if it is not valid.

    With `keeps_values`, nothing is computed again.
    """
    candidate = graph.copy()
    try:
        change(candidate)
        if not (candidate.nodes and candidate.outputs) or (
            not keeps_values and candidate.undefined(before=graph).trap
        ):
            return None
        # Empty tensors have bugs of their own, which the case must not drift into.
        if _has_empty_result(candidate) and not _has_empty_result(graph):
            return None
        # For the operators of generated graphs, the checker and the rules know enough.
        others = {node for node in candidate.nodes if node.op not in GENERATED}.intersection(graph.nodes)
        if not all(still_fits(node, candidate, graph) for node in others):
            return None
        # Only the reference knows that a form of a vendor's operator is valid. The compiler may just fail to check it.
        if (count := uncovered(candidate)) and count > uncovered(graph):
            return None
        result = candidate.to_case(origin)
        validate(result.program)
        if any(node.is_vendors for node in candidate.nodes):
            validate(candidate.standard_part().to_model())
    except (Unevaluable, InvalidProgram):
        return None
    return result


def _has_empty_result(graph: Graph) -> bool:
    return any(
        getattr(graph.values.get(name), "size", 1) == 0 for node in graph.nodes for name in node.outputs
    )


def constant_values(graph: Graph) -> set[str]:
    """Return the names of the constants, and of all that a compiler can compute without the inputs' values."""
    constant = {"", *graph.constants}
    for node in graph.nodes:
        if constant.issuperset(node.reads) or node.op in ("Shape", "Size"):
            constant.update(node.outputs)
    return constant


def leaves(graph: Graph) -> dict[str, Array]:
    """Return the inputs and the constants."""
    return {**graph.inputs, **graph.constants}


def set_leaves(graph: Graph, arrays: Mapping[str, Array]) -> None:
    for name, value in arrays.items():
        (graph.inputs if name in graph.inputs else graph.constants)[name] = np.array(value, order="C")

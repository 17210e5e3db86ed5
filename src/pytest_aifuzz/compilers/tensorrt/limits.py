"""Recognises the programs that TensorRT's documentation rules out, where its error does not say so."""

from __future__ import annotations

from collections.abc import Iterable, Iterator

from ...core.case import Case
from ...programs.onnx.graph.graph import Graph
from ...programs.onnx.nodes.control import bodies
from ...programs.onnx.nodes.node import Node

#: The assertion that fails for an extent which TensorRT cannot follow.
_UNKNOWN_EXTENT = "Assertion !isInFlight("
_DEPTH = 1


def documented_limit(case: Case, message: str) -> str:
    """Return the limit that an error comes of, or "".

    The documentation of `IOneHotLayer` asks for a depth that is a build-time constant. Some other depths are built
    all the same, so such a program is declined only once it has failed.
    """
    if _UNKNOWN_EXTENT not in message:
        return ""
    graph = Graph.of(case)
    if any(_with_run_time_depth(graph.nodes, set(graph.inputs))):
        return "the depth of OneHot must be a build-time constant"
    return ""


def _with_run_time_depth(nodes: Iterable[Node], run_time: set[str]) -> Iterator[Node]:
    """Yield each `OneHot` whose depth depends on the elements of one of the `run_time` values."""
    run_time = set(run_time)
    for node in nodes:
        if node.op == "OneHot" and node.inputs[_DEPTH] in run_time:
            yield node
        for body in bodies(node).values():
            yield from _with_run_time_depth(body.nodes, run_time.union(info.name for info in body.inputs))
        if node.op not in ("Shape", "Size") and not run_time.isdisjoint(node.reads):
            run_time.update(filter(None, node.outputs))

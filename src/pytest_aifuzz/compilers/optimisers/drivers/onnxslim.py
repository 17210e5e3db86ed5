"""The calls into onnxslim. Its steps are wrapped for the length of a run, to see which of them change the graph."""

from __future__ import annotations

from contextlib import ExitStack
from typing import Any
from unittest import mock

SHAPE_INFERENCE, CONSTANT_FOLDING = "shape_inference", "constant_folding"
#: The optimisations that follow the patterns, by the names that switch them off, with their functions.
_FUNCTIONS = {
    "dead_node_elimination": "dead_node_elimination",
    "subexpression_elimination": "subexpression_elimination",
    "weight_tying": "tie_weights",
}

_folds: list[Any] = []


def load() -> dict[str, str]:
    import onnx
    import onnxruntime  # Without it, onnxslim silently folds nothing.
    import onnxslim

    return {
        "onnxslim": onnxslim.__version__,
        "onnx": onnx.__version__,
        "onnxruntime": onnxruntime.__version__,
    }


def passes(trivial: bytes) -> list[str]:
    return [SHAPE_INFERENCE, CONSTANT_FOLDING, *_FUNCTIONS, *_patterns()]


def optimise(model: Any, **switches: Any) -> Any:
    import onnxslim

    return onnxslim.slim(model, **switches)


def run(program: bytes, disabled: Any, trace: Any) -> Any:
    import onnx
    import onnxruntime
    from onnxslim import core
    from onnxslim.core import optimization
    from onnxslim.third_party.onnx_graphsurgeon import Graph

    _folds.clear()
    with ExitStack() as patches:

        def watch(owner: Any, attribute: str, wrap: Any, name: str) -> None:
            watched = wrap(getattr(owner, attribute), lambda: trace.fired([name]))
            patches.enter_context(mock.patch.object(owner, attribute, watched))

        watch(core, "shape_infer", _watched_inference, SHAPE_INFERENCE)
        watch(Graph, "fold_constants", _watched_step, CONSTANT_FOLDING)
        for name, function in _FUNCTIONS.items():
            watch(optimization, function, _watched_step, name)
        for name, matchers in _patterns().items():
            for matcher in matchers:
                watch(matcher, "rewrite", _watched_rewrite, name)
        patches.enter_context(mock.patch.object(onnxruntime, "InferenceSession", _recording_sessions(trace)))
        return optimise(
            onnx.load_from_string(program),
            no_shape_infer=SHAPE_INFERENCE in disabled,
            skip_optimizations=list(disabled),
            skip_fusion_patterns=list(disabled),
        ).SerializeToString()


def folds() -> list[Any]:
    return _folds


def _patterns() -> dict[str, Any]:
    """Return the matchers of each pattern. Older releases such as 0.1.90, which may be a base, have just one."""
    from onnxslim.core.pattern.registry import get_fusion_patterns

    return {
        name: found if isinstance(found, list) else [found] for name, found in get_fusion_patterns().items()
    }


def _watched_step(step: Any, report: Any) -> Any:
    """Wrap a function that edits a graph in place."""

    def watched(graph: Any, *arguments: Any, **keywords: Any) -> Any:
        before = _wiring(graph)
        result = step(graph, *arguments, **keywords)
        if _wiring(graph) != before:
            report()
        return result

    return watched


def _wiring(graph: Any) -> Any:
    """Return each node's operator with its operands and results, and whether those are constants."""
    nodes = [
        (node.op, [(tensor.name, type(tensor)) for tensor in (*node.inputs, *node.outputs)])
        for node in graph.nodes
    ]
    return nodes, [_wiring(inner) for inner in graph.subgraphs()]


def _watched_rewrite(rewrite: Any, report: Any) -> Any:
    """Wrap the method with which a pattern gives the nodes that replace its match, or none if it backs out."""

    def watched(*arguments: Any, **keywords: Any) -> Any:
        replacements = rewrite(*arguments, **keywords)
        if replacements:
            report()
        return replacements

    return watched


def _watched_inference(infer: Any, report: Any) -> Any:
    def watched(model: Any) -> Any:
        before = _types(model.graph)
        result = infer(model)
        if _types(result.graph) != before:
            report()
        return result

    return watched


def _types(graph: Any) -> dict[str, bytes]:
    """Return the declared type of each value that a node computes."""
    computed = {name for node in graph.node for name in node.output}
    declared = (*graph.value_info, *graph.output)
    return {info.name: info.type.SerializeToString() for info in declared if info.name in computed}


def _recording_sessions(trace: Any) -> Any:
    """Return a stand-in for `InferenceSession`, which notes what each session computes, and starts no threads."""
    import onnxruntime

    create = onnxruntime.InferenceSession

    class Session:
        def __init__(self, model: Any, **keywords: Any) -> None:
            self._model, self._keywords = model, keywords

        def run(self, names: Any, inputs: Any) -> Any:
            options = onnxruntime.SessionOptions()
            options.intra_op_num_threads = 1
            trace.phase("unoptimised run")
            try:
                outputs = create(self._model, options, **self._keywords).run(names, inputs)
            finally:
                trace.phase("compile")
            _folds.append([self._model, inputs, outputs])
            return outputs

    return Session

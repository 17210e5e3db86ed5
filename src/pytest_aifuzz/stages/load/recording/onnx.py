"""Records the nodes of ONNX models: those that tests build, load or run."""

from __future__ import annotations

import functools
import pkgutil
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from importlib import import_module
from typing import Any

import numpy as np
import onnx
from msgspec.structs import replace
from onnx import helper, numpy_helper

from ....core.arrays import pack, strings_as_objects
from ....core.case import Case
from ....core.errors import InvalidProgram, Unevaluable, UsageError
from ....core.files.spool import Spool
from ....programs.onnx.graph.graph import Graph, evaluated
from ....programs.onnx.reduction import reducers
from ....programs.onnx.reference.kernels import kernel
from ....programs.onnx.user_models import binding
from ..instance import EXTRA, Instance, data_dtypes, identify, keep, subspace, tensor_subspaces
from .sequences import with_tensors_only

_MAX_MODEL_BYTES = 256 * 2**20
_MAX_INSTANCE_BYTES = 4 * 2**20


def _instance(case: Case, op: str, origin: str, stored: Sequence[Any] | None = None) -> Instance:
    """Return a case of one operator as an instance. `stored` are its outputs, if the reference has none."""
    graph = Graph.of(case)
    node = next(node for node in graph.nodes if node.op == op)
    attributes = kernel(node, graph.opsets).attributes
    subspaces = {name: subspace(v) if _is_plain(v) else type(v).__name__ for name, v in attributes.items()}
    operands = {name: x for name in node.inputs if (x := graph.values.get(name)) is not None}
    for position, name in enumerate(node.inputs):
        if name in operands:
            subspaces |= tensor_subspaces(f"input {position}", operands[name])
    for position, y in enumerate(stored or case.expected):
        subspaces |= {k: v for k, v in tensor_subspaces(f"output {position}", y).items() if k[0] != EXTRA}
    subspaces[f"{EXTRA}opset"] = str(graph.opset)
    inputs = {name: keep(x, whole=True) for name, x in case.inputs.items()}
    # Names differ from test to test, and floats are mostly drawn at random.
    values = [
        (x.dtype.name, x.shape, name in graph.constants, x.dtype.kind in "iu" and x.size <= 16 and x.tolist())
        for name, x in operands.items()
    ]
    id = identify(op, node.attributes, graph.opsets, values, sorted(subspaces.items()))
    outputs = [pack(y) for y in stored or ()]
    return Instance(
        op,
        case.program.SerializeToString(),
        inputs,
        subspaces,
        data_dtypes(operands or case.inputs),
        origin,
        id,
        outputs or None,
    )


def _is_plain(value: Any) -> bool:
    return all(
        isinstance(v, int | float | str | bytes) for v in (value if isinstance(value, list) else [value])
    )


def as_value(x: Any) -> Any:
    """Return a test's input or output as an array, or as a list of those."""
    if isinstance(x, list):
        return [as_value(item) for item in x]
    array = numpy_helper.to_array(x) if isinstance(x, onnx.TensorProto) else np.asarray(x)
    return strings_as_objects(array)


def instances(model: onnx.ModelProto, feed: Mapping[str, Any] | None, origin: str) -> Iterator[Instance]:
    """Yield one instance for each node, with the values that reach it. Without a `feed`, inputs are drawn."""
    if model.ByteSize() > _MAX_MODEL_BYTES:
        return
    with suppress(Unevaluable, InvalidProgram, UsageError):
        given = None if feed is None else {name: as_value(x) for name, x in feed.items()}
        if given is not None and len(model.graph.node) <= 1:
            yield _instance(with_tensors_only(model, given), model.graph.node[0].op_type, origin)
            return
        case = binding.bind(model, given, origin)
        cut = reducers.cut(case)
        for index, node in enumerate(evaluated(case).nodes):
            alone = cut.build({index})
            if not alone or evaluated(alone).copy().undefined(trusted=True).trap:
                continue
            if alone.program.ByteSize() + sum(x.nbytes for x in alone.inputs.values()) < _MAX_INSTANCE_BYTES:
                yield _instance(alone, node.op, origin)


def _node_tests() -> Iterator[Any]:
    """Yield the node tests of onnx as each operator's module makes them, since all of them take seconds."""
    from onnx.backend.test.case import node

    given = 0
    for module in pkgutil.walk_packages(node.__path__, f"{node.__name__}."):
        import_module(module.name)
        yield from node._NodeTestCases[given:]
        given = len(node._NodeTestCases)


def node_cases(spool: Spool) -> None:
    """Record the node tests that come with onnx."""
    for test in _node_tests():
        if test.model is None or not test.data_sets or "_expanded" in test.name:
            continue
        inputs, outputs = test.data_sets[0]
        graph, origin = test.model.graph, f"ONNX's {test.name}"
        feed = {info.name: x for info, x in zip(graph.input, inputs, strict=False)}
        found = list(instances(test.model, feed, origin))
        if not found and all(v.type.HasField("tensor_type") for v in (*graph.input, *graph.output)):
            case = Case(test.model, {name: as_value(x) for name, x in feed.items()})
            found = [_instance(case, graph.node[0].op_type, origin, [as_value(y) for y in outputs])]
        for instance in found:
            # Here the values are chosen with care, so each test is an instance of its own.
            spool.add(replace(instance, id=identify(test.name)))


class _ModelRecorder:
    """Keeps a model that is run with its inputs. One that is only built or loaded gets drawn ones.

    Each `after_` method takes the result of the function that it follows, and then that function's arguments.
    """

    def __init__(self, spool: Spool) -> None:
        self._spool = spool
        #: The models that the current test has built and not run yet, each with its origin.
        self._waiting: dict[bytes, str] = {}

    def after_build(self, result: Any, *args: Any, **kwargs: Any) -> None:
        if isinstance(result, onnx.ModelProto):
            if set(self._waiting.values()) - {self._spool.origin}:
                self.flush()
            self._waiting[result.SerializeToString()] = self._spool.origin

    def after_evaluator_run(
        self, result: Any, evaluator: Any, names: Any, feed: Any, *args: Any, **kwargs: Any
    ) -> None:
        self._ran(evaluator.proto_, feed)

    def after_session_run(
        self, result: Any, session: Any, names: Any, input_feed: Any, *args: Any, **kwargs: Any
    ) -> None:
        self._ran(session._model_bytes or onnx.load(session._model_path), input_feed)

    def flush(self) -> None:
        """Record the models that were never run."""
        while self._waiting:
            data, origin = self._waiting.popitem()
            self._keep(data, None, origin)

    def _ran(self, model: Any, feed: Any) -> None:
        """Record a model with the inputs that it was run on, in place of the same one without any."""
        data = model if isinstance(model, bytes) else model.SerializeToString()
        graph = onnx.ModelProto.FromString(data).graph
        # Tests set the opset after they have built the model, so only the graphs are compared.
        for other in list(self._waiting):
            if onnx.ModelProto.FromString(other).graph == graph:
                del self._waiting[other]
        self._keep(data, feed, self._spool.origin)

    def _keep(self, data: bytes, feed: Mapping[str, Any] | None, origin: str) -> None:
        with self._spool.paused(), suppress(Exception):
            for instance in instances(onnx.ModelProto.FromString(data), feed, origin):
                self._spool.add(instance)


def record(spool: Spool) -> None:
    """Record the models that are built, loaded or run, for the rest of the process."""
    recorder = _ModelRecorder(spool)
    hooks: list[tuple[Any, str, Callable[..., None]]] = [
        (helper, "make_model", recorder.after_build),
        (onnx.parser, "parse_model", recorder.after_build),
        (onnx, "load", recorder.after_build),
        (onnx, "load_model", recorder.after_build),
        (import_module("onnx.reference").ReferenceEvaluator, "run", recorder.after_evaluator_run),
    ]
    with suppress(ImportError):
        hooks.append((import_module("onnxruntime").InferenceSession, "run", recorder.after_session_run))
    for owner, name, hook in hooks:
        setattr(owner, name, _after(spool, getattr(owner, name), hook))
    spool.at_end = recorder.flush


def _after(spool: Spool, function: Callable[..., Any], hook: Callable[..., None]) -> Callable[..., Any]:
    """Return a wrapper that calls `hook` after each of the test's own calls of the function."""

    @functools.wraps(function)
    def call(*args: Any, **kwargs: Any) -> Any:
        if spool.busy:
            return function(*args, **kwargs)
        with spool.paused():
            result = function(*args, **kwargs)
            with suppress(Exception):  # Whatever goes wrong here must not reach the test.
                hook(result, *args, **kwargs)
        return result

    return call

"""What a model computes and how it is called, apart from its names and notes."""

from __future__ import annotations

from collections import Counter

import numpy as np
import onnx
from onnx import numpy_helper

from ....core.case import Case
from ....core.errors import InvalidProgram, OtherOutputs, UsageError
from ..graph.editing import edited
from ..graph.graph import Graph, evaluated
from .declarations import wrong_shapes


def structure(model: onnx.ModelProto) -> object:
    """Return a value that is the same for two models which differ only in names, notes, types of inner values or
    node order.
    """
    functions = sorted((f.domain, f.name, [node.op_type for node in f.node]) for f in model.functions)
    used = {node.domain for node in model.graph.node} | {""}
    opsets = {(opset.domain, opset.version) for opset in model.opset_import if opset.domain in used}
    return opsets, functions, _graph(model.graph, {}, 0)


def _graph(graph: onnx.GraphProto, outer: dict[str, int], depth: int) -> int:
    """Return a hash in which each value stands for how it is computed."""
    values = outer | {info.name: hash((depth, place)) for place, info in enumerate(graph.input)}
    values |= {tensor.name: _tensor(tensor) for tensor in graph.initializer}
    nodes: Counter[int] = Counter()
    for node in graph.node:
        attributes = frozenset((a.name, _attribute(a, values, depth)) for a in node.attribute)
        made = hash((node.domain, node.op_type, attributes, *(values.get(name, 0) for name in node.input)))
        values |= {name: hash((made, place)) for place, name in enumerate(node.output) if name}
        nodes[made] += 1
    return hash((frozenset(nodes.items()), *(values.get(info.name, 0) for info in graph.output)))


def _tensor(tensor: onnx.TensorProto) -> int:
    array = numpy_helper.to_array(tensor)
    return hash((tensor.data_type, array.shape, str(array) if array.dtype.hasobject else array.tobytes()))


def _attribute(attribute: onnx.AttributeProto, values: dict[str, int], depth: int) -> int:
    """Return a hash of an attribute's value."""
    if attribute.HasField("g"):
        return _graph(attribute.g, values, depth + 1)
    if attribute.HasField("t"):
        return _tensor(attribute.t)
    return hash(repr(onnx.helper.get_attribute_value(attribute)))


def require_existing_opsets(model: onnx.ModelProto) -> None:
    """Raise `InvalidProgram` for an opset from the future, which the checker takes and no runtime loads."""
    newest = {"": onnx.defs.onnx_opset_version(), "ai.onnx.ml": onnx.defs.onnx_ml_opset_version()}
    for opset in model.opset_import:
        last = newest.get("" if opset.domain == "ai.onnx" else opset.domain, opset.version)
        if opset.version > last:
            raise InvalidProgram(f"opset {opset.version} does not exist; the newest is {last}")


def require_same_interface(case: Case, after: onnx.ModelProto) -> None:
    """Raise `UsageError` if `after` must be given other inputs, and `OtherOutputs` if it gives other outputs.

    It may leave out an input that no longer matters, and fix an extent that can have only one value.
    """
    before = case.program
    old, new = _required_inputs(before), _required_inputs(after)
    if [name for name in old if name in new] != list(new):
        raise UsageError(f"it takes the inputs {list(new)}, and not {list(old)}")
    for name, declared in new.items():
        for axis, (was, now) in enumerate(zip(old[name].shape.dim, declared.shape.dim, strict=False)):
            if now.HasField("dim_value") and not was.HasField("dim_value") and _can_grow(case, name, axis):
                raise UsageError(f"a symbolic extent of the input {name!r} has become {now.dim_value}")
    old_names, new_names = ([info.name for info in model.graph.output] for model in (before, after))
    if old_names != new_names:
        raise OtherOutputs(f"it gives the outputs {new_names}, and not {old_names}")


def _can_grow(case: Case, name: str, axis: int) -> bool:
    """Say whether the model is still valid when an axis of an input is longer, with all that share its symbol."""
    declared = {key: kind.shape.dim for key, kind in _required_inputs(case.program).items()}
    symbol = declared[name][axis].dim_param
    places = [
        (key, i)
        for key, dims in declared.items()
        for i, dim in enumerate(dims)
        if symbol and dim.dim_param == symbol
    ]

    def grow(graph: Graph) -> None:
        graph.symbolic = {}
        for key, i in places or [(name, axis)]:
            graph.inputs[key] = np.concatenate([graph.inputs[key]] * 2, i)

    grown = edited(evaluated(case), grow, case.origin) if case.inputs[name].shape[axis] else None
    # An extent is fixed already if the declared shape of some result depends on it.
    return grown is not None and not any(wrong_shapes(case.program, evaluated(grown).values))


def _required_inputs(model: onnx.ModelProto) -> dict[str, onnx.TypeProto.Tensor]:
    defaulted = {tensor.name for tensor in model.graph.initializer}
    return {info.name: info.type.tensor_type for info in model.graph.input if info.name not in defaulted}

"""Runs a model in the form of an equivalent one, so that a compiler can be compared with itself.

Each function takes a `run(model, inputs)`, the bytes of a model and its inputs. It returns what the model's outputs
must be, or None if the model has no such form. They go into reproducers, so they use nothing of ours.
"""

from __future__ import annotations

import re
from collections.abc import Callable
from typing import Any

import numpy as np
import onnx

Inputs = dict[str, Any]
Run = Callable[[bytes, Inputs], Any]

#: Each exposed value has to be kept in memory.
MOST_EXPOSED = 24
#: A vector of floats up to this length may be the scales or the region of a `Resize`.
LONGEST_PARAMETER = 10
#: Through these, a result can depend on the number or the place of its row.
SEE_ROWS = ("Concat", "CumSum", "EyeLike", "Gather", "NonZero", "Pad", "Shape", "Size", "Slice", "Trilu")


def with_other_shapes(run: Run, model: bytes, inputs: Inputs) -> Any:
    """Run a model that has symbolic extents with static ones, and a static model with symbolic ones."""
    proto = onnx.load_from_string(model)
    ports = [info for info in proto.graph.input if info.name in inputs]
    dims = [
        (dim, extent)
        for info in ports
        for dim, extent in zip(info.type.tensor_type.shape.dim, inputs[info.name].shape, strict=False)
    ]
    is_static = all(dim.HasField("dim_value") for dim, _ in dims)
    for dim, extent in dims:
        if is_static and extent > 1:
            dim.dim_param = f"n{extent}"
        else:
            dim.dim_value = extent
    for info in proto.graph.output:
        for dim in info.type.tensor_type.shape.dim:
            dim.Clear()
    del proto.graph.value_info[:]
    return run(proto.SerializeToString(), inputs) if dims else None


def with_weights_as_inputs(run: Run, model: bytes, inputs: Inputs) -> Any:
    """Run a model with its weights as inputs, which the compiler can neither fold nor pack."""
    proto, weights = onnx.load_from_string(model), {}
    floats = (onnx.TensorProto.FLOAT, onnx.TensorProto.FLOAT16, onnx.TensorProto.DOUBLE)
    declared = {info.name for info in proto.graph.input}
    for tensor in list(proto.graph.initializer):
        is_weight = len(tensor.dims) > 1 or np.prod(tensor.dims) > LONGEST_PARAMETER
        if tensor.data_type in floats and is_weight and tensor.name not in declared:
            weights[tensor.name] = onnx.numpy_helper.to_array(tensor)
            info = onnx.helper.make_tensor_value_info(tensor.name, tensor.data_type, tensor.dims)
            proto.graph.input.append(info)
            proto.graph.initializer.remove(tensor)
    return run(proto.SerializeToString(), {**inputs, **weights}) if weights else None


def with_inner_values_as_outputs(run: Run, model: bytes, inputs: Inputs) -> Any:
    """Run a model with inner values as further outputs, which the compiler can neither fuse away nor overwrite."""
    proto = onnx.load_from_string(model)
    outputs = [info.name for info in proto.graph.output]
    inner = [node.output[0] for node in proto.graph.node if node.output[0] not in ("", *outputs)]
    exposed = inner[:: len(inner) // MOST_EXPOSED + 1]
    proto.graph.output.extend(onnx.ValueInfoProto(name=name) for name in exposed)
    return run(proto.SerializeToString(), inputs)[: len(outputs)] if exposed else None


def with_rows_alone(run: Run, model: bytes, inputs: Inputs) -> Any:
    """Run a batch, and put in what its first and its last row give when each is run alone."""
    batched = batched_inputs(onnx.load_from_string(model), inputs)
    rows = len(inputs[batched[0]]) if batched else 0
    if rows < 2 or all((inputs[name] == inputs[name][0]).all() for name in batched):
        return None
    whole = run(model, inputs)
    if any(np.shape(y)[:1] != (rows,) for y in whole):
        return None
    outputs = [np.array(y) for y in whole]
    for row in (0, rows - 1):
        alone = {name: inputs[name][row : row + 1] for name in batched}
        among_copies = run(model, {**inputs, **{name: x.repeat(rows, 0) for name, x in alone.items()}})
        # The other rows matter, as in a batch normalisation or a dynamic quantisation.
        if not all(np.array_equal(y[row], z[row]) for y, z in zip(whole, among_copies, strict=True)):
            return None
        for y, z in zip(outputs, run(model, {**inputs, **alone}), strict=True):
            if np.shape(z) != (1, *y.shape[1:]):
                return None
            y[row] = z[0]
    return outputs


def batched_inputs(proto: Any, inputs: Inputs) -> list[str]:
    """Return the inputs whose first axis is the batch: it is called so, or no operator can tell its rows apart."""
    ports = {info.name: info.type.tensor_type.shape.dim for info in proto.graph.input if info.name in inputs}
    symbols = {name: dims[0].dim_param for name, dims in ports.items() if dims and not dims[0].dim_value}
    if any(node.op_type in SEE_ROWS or any(a.g.node for a in node.attribute) for node in proto.graph.node):
        symbols = {name: symbol for name, symbol in symbols.items() if re.fullmatch(r"(?i)batch\w*", symbol)}
    elsewhere = {dim.dim_param for dims in ports.values() for dim in dims[1:]} - {""}
    is_one_axis = len({(symbol, len(inputs[name])) for name, symbol in symbols.items()}) == 1
    return list(symbols) if is_one_axis and elsewhere.isdisjoint(symbols.values()) else []


#: By the name of its pipeline. Findings store these names.
EQUIVALENTS = {
    "static against dynamic": with_other_shapes,
    "weights as inputs": with_weights_as_inputs,
    "inner values as outputs": with_inner_values_as_outputs,
    "rows alone": with_rows_alone,
}

"""Merges two sums in a row into one over the axes of both."""

import numpy as np
from onnx import TensorProto
from protos import Types, add_constant, attribute, become, chains, constant, operand, opset

SUMMED = (TensorProto.FLOAT, TensorProto.DOUBLE, TensorProto.INT32, TensorProto.INT64)


def axes_of(model, node):
    if opset(model) < 13:
        return attribute(node, "axes", [])
    axes = constant(model.graph, operand(node, 1))
    return [] if axes is None else axes.ravel().tolist()


def transform(model):
    types = Types(model)
    for inner, outer in chains(model.graph, "ReduceSum", "ReduceSum"):
        data = inner.input[0]
        shape, first, second = types.shape(data), axes_of(model, inner), axes_of(model, outer)
        if not (shape and first and second) or types.element(data) not in SUMMED:
            continue
        keepdims = attribute(outer, "keepdims", 1)
        if attribute(inner, "keepdims", 1) != keepdims:
            continue
        # Guard: once axes are dropped, the second sum numbers them differently.
        if not keepdims:
            continue
        axes = sorted({axis % len(shape) for axis in first + second})
        if opset(model) < 13:
            become(outer, "ReduceSum", [data], axes=axes, keepdims=keepdims)
        else:
            outer.input[:] = [data, add_constant(model.graph, np.array(axes, np.int64))]

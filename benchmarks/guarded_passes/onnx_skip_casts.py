"""Lets a cast of a cast read the first one's input."""

from onnx import TensorProto as T
from protos import Types, attribute, chains

#: By type, the others that hold all of its values.
WIDER = {
    T.BOOL: {T.INT8, T.UINT8, T.INT16, T.INT32, T.INT64, T.FLOAT16, T.FLOAT, T.DOUBLE},
    T.UINT8: {T.INT16, T.INT32, T.INT64, T.FLOAT16, T.FLOAT, T.DOUBLE},
    T.INT8: {T.INT16, T.INT32, T.INT64, T.FLOAT16, T.FLOAT, T.DOUBLE},
    T.INT16: {T.INT32, T.INT64, T.FLOAT, T.DOUBLE},
    T.INT32: {T.INT64, T.DOUBLE},
    T.INT64: set(),
    T.FLOAT16: {T.FLOAT, T.DOUBLE},
    T.FLOAT: {T.DOUBLE},
    T.DOUBLE: set(),
}


def transform(model):
    types = Types(model)
    for inner, outer in chains(model.graph, "Cast", "Cast"):
        source, middle = types.element(inner.input[0]), attribute(inner, "to")
        if not {source, middle, attribute(outer, "to")} <= WIDER.keys():
            continue
        # Guard: the first cast loses nothing.
        if middle != source and middle not in WIDER[source]:
            continue
        outer.input[0] = inner.input[0]
    return model

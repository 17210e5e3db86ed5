"""Makes a case of a model and its inputs, after checking that they fit."""

from __future__ import annotations

import onnx

from ....core.case import Array, Case
from ....core.errors import UsageError
from . import drawing
from .size_search import SizeSearch


def bind(model: onnx.ModelProto, inputs: dict[str, Array] | None, origin: str) -> Case:
    """Return the model's case with these inputs, or with drawn ones for None.

    Raises `UsageError` if they do not fit.
    """
    if inputs is None:
        return Case(model, SizeSearch(model, {}).first().inputs, origin=origin)
    declared = {info.name: info for info in model.graph.input}
    needed = [info.name for info in drawing.free_inputs(model)]
    if not set(needed) <= set(inputs) <= set(declared):
        raise UsageError(f"the model takes the inputs {needed}, but those given are {list(inputs)}")
    extents: dict[str, int] = {}
    checked = {
        name: _checked(info, inputs[name], extents) for name, info in declared.items() if name in inputs
    }
    return Case(model, checked, origin=origin)


def _checked(info: onnx.ValueInfoProto, array: Array, extents: dict[str, int]) -> Array:
    """Return the array in the input's dtype, or raise `UsageError`. `extents` collects the sizes of the symbols."""
    dtype = drawing.dtype_of(info)
    if array.dtype.kind == "V" and dtype.isbuiltin == 2 and array.itemsize == dtype.itemsize:
        array = array.view(dtype)  # The .npy format forgets bfloat16 and its kin.
    if array.dtype.newbyteorder("=") == dtype or (array.dtype.kind, dtype.kind) == ("U", "O"):
        array = array.astype(dtype, order="C", copy=False)
    if array.dtype != dtype:
        raise UsageError(f"the input {info.name!r} must be {dtype}, but is {array.dtype}")
    dims = info.type.tensor_type.shape.dim
    fits = len(dims) == array.ndim or not info.type.tensor_type.HasField("shape")
    for dim, extent in zip(dims, array.shape, strict=False):
        if dim.dim_param not in ("", "?"):
            fits &= extents.setdefault(dim.dim_param, extent) == extent
        elif dim.HasField("dim_value") and dim.dim_value >= 0:
            fits &= dim.dim_value == extent
    if not fits:
        wanted = [extents.get(d.dim_param, d.dim_param) if d.dim_param else d.dim_value for d in dims]
        raise UsageError(f"the input {info.name!r} must have the shape {wanted}, but has {list(array.shape)}")
    return array

"""Draws values for the inputs of a user's model, at given sizes."""

from __future__ import annotations

import random
import re
from collections.abc import Iterator, Mapping

import numpy as np
import onnx
from onnx import helper

from ....core.case import Array
from ....core.errors import UsageError
from ..nodes.schemas import DTYPES
from ..nodes.tensors import Tensors
from . import symbols

MAX_INPUT_ELEMENTS = 2**27
#: Each style has milder values than the one before, for models that are undefined on those.
STYLES = range(8)
_SMALL_EXTENT = 2
_RESHAPING = ("Cast", "Flatten", "Identity", "Reshape", "Squeeze", "Unsqueeze")


def free_inputs(model: onnx.ModelProto) -> list[onnx.ValueInfoProto]:
    """Return the inputs that have no default value."""
    defaulted = {tensor.name for tensor in model.graph.initializer}
    return [info for info in model.graph.input if info.name not in defaulted]


def dtype_of(info: onnx.ValueInfoProto) -> np.dtype[np.generic]:
    if not info.type.HasField("tensor_type"):
        raise UsageError(f"the input {info.name!r} is not a tensor")
    return helper.tensor_dtype_to_np_dtype(info.type.tensor_type.elem_type)


def small_inputs(model: onnx.ModelProto) -> Iterator[dict[str, Array]]:
    """Yield inputs in each style with small symbolic extents, for callers that cannot afford to look for sizes."""
    for style in STYLES:
        extent = 1 if style == STYLES[-1] else _SMALL_EXTENT
        yield inputs(model, dict.fromkeys(symbols.of(free_inputs(model)), extent), style)


def inputs(model: onnx.ModelProto, sizes: Mapping[str, int], style: int) -> dict[str, Array]:
    """Draw a value for each free input, at these sizes and in one of the `STYLES`."""
    tensors, tables = Tensors(random.Random(style)), _table_lengths(model.graph)
    drawn = {}
    for info in free_inputs(model):
        dtype, shape = dtype_of(info), symbols.shape(info, sizes)
        if np.prod(shape, dtype=float) > MAX_INPUT_ELEMENTS:
            raise UsageError(
                f"the input {info.name!r} has more than the limit of {MAX_INPUT_ELEMENTS:,} elements"
            )
        array = _by_convention(info.name, shape, dtype, style)
        if array is None and info.name in tables and dtype.kind in "iu" and style < 2:
            array = tensors.uniform(
                dtype.name, shape, 0, min(tables[info.name] - 1, np.iinfo(dtype.name).max)
            )
        elif array is None:
            array = _at_random(tensors, dtype.name if dtype.name in DTYPES else "float32", shape, style)
        drawn[info.name] = array.astype(str).astype(object) if dtype.hasobject else array.astype(dtype)
    return drawn


def _at_random(tensors: Tensors, dtype: str, shape: tuple[int, ...], style: int) -> Array:
    """Draw values from the range that the style has for this kind of dtype."""
    if dtype == "bool":
        return tensors.values(dtype, shape)
    if dtype.startswith("float"):
        low, high = (-2.0, 2.0) if style < 3 else (0.1, 0.9)
    else:
        low, high = ((0 if dtype[0] == "u" else -3, 4), (0, 1), (1, 1), (0, 0))[style % 4]
    return tensors.uniform(dtype, shape, low, high)


def _by_convention(
    name: str, shape: tuple[int, ...], dtype: np.dtype[np.generic], style: int
) -> Array | None:
    """Return the values that an input of this name has by convention, or None.

    Optimisers rely on what a padding mask and positions hold, though no operator demands it.
    """
    if not shape or style >= 4:
        return None
    places = np.broadcast_to(np.arange(shape[-1]), shape)
    if re.search(r"(^|[\W_])mask($|[\W_\d])", name.lower()) and (dtype.kind in "iub" or len(shape) == 2):
        # Each row after the first is padded a little more at its end.
        rows = np.arange(int(np.prod(shape[:-1]))).reshape(*shape[:-1], 1)
        return np.asarray(places < np.maximum(shape[-1] - rows % 4, 1))
    return places if "position_ids" in name.lower() and dtype.kind in "iu" else None


def _table_lengths(graph: onnx.GraphProto) -> dict[str, int]:
    """Return for each tensor that picks rows of constant tables, as token ids do, how many rows the shortest has."""
    rows = {tensor.name: tensor.dims[0] for tensor in graph.initializer if tensor.dims and tensor.dims[0]}
    lengths: dict[str, int] = {}
    for node in reversed(graph.node):
        picks_rows = node.op_type == "Gather" and not any(attribute.i for attribute in node.attribute)
        if picks_rows and node.input[0] in rows:
            picker, length = node.input[1], rows[node.input[0]]
        elif node.op_type in _RESHAPING and node.output[0] in lengths:
            picker, length = node.input[0], lengths[node.output[0]]
        else:
            continue
        lengths[picker] = min(length, lengths.get(picker, length))
    return lengths

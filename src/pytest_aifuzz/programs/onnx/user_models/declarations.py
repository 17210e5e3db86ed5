"""Finds the shapes that a model declares and its tensors do not have. Compilers trust them, and may then go wrong."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np
import onnx


class WrongShape(NamedTuple):
    """A declared shape that is wrong."""

    info: onnx.ValueInfoProto
    #: The axis whose extent is wrong, or None if the rank is.
    axis: int | None
    problem: str


def wrong_shapes(model: onnx.ModelProto, values: Mapping[str, Any]) -> Iterator[WrongShape]:
    """Yield each declared shape that its value contradicts.

    The first tensor that has a symbol, an input if there is one, says what it stands for.
    """
    graph, sizes = model.graph, dict[str, tuple[int, str]]()
    for info in (*graph.input, *graph.value_info, *graph.output):
        value, declared = values.get(info.name), info.type.tensor_type
        if not isinstance(value, np.ndarray) or not declared.HasField("shape"):
            continue
        if len(declared.shape.dim) != value.ndim:
            yield WrongShape(
                info, None, f"the model declares another rank for {info.name!r} than its {value.ndim}"
            )
            continue
        for axis, (dim, extent) in enumerate(zip(declared.shape.dim, value.shape, strict=True)):
            if dim.dim_param not in ("", "?"):
                size, first = sizes.setdefault(dim.dim_param, (extent, info.name))
                if size != extent:
                    both = f"{size} in {first!r} and {extent} in {info.name!r}"
                    yield WrongShape(
                        info, axis, f"the model gives the symbol {dim.dim_param!r} two sizes, {both}"
                    )
            elif dim.HasField("dim_value") and 0 <= dim.dim_value != extent:
                problem = (
                    f"the model declares an extent of {dim.dim_value} for {info.name!r}, which has {extent}"
                )
                yield WrongShape(info, axis, problem)


def withdraw(model: onnx.ModelProto, values: Mapping[str, Any]) -> None:
    """Make each declared extent unknown that is wrong."""
    for info, axis, _ in list(wrong_shapes(model, values)):
        dims = info.type.tensor_type.shape.dim
        if axis is None:
            del dims[:]
            dims.extend([onnx.TensorShapeProto.Dimension()] * values[info.name].ndim)
        else:
            dims[axis].Clear()

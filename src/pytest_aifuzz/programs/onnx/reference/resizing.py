"""Nearest-neighbour resizing for the reference, and the resizing of opsets before 11.

onnx.reference can pick the wrong neighbour where a source coordinate is a whole number, and lacks the old forms.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from ....core.case import Array

#: How far rounding to float32 can move a source coordinate, relative to its size.
_ROUNDING = 4e-7
_PICKS: dict[str, Callable[[Array], Array]] = {
    "floor": np.floor,
    "ceil": np.ceil,
    "round_prefer_floor": lambda coordinates: np.ceil(coordinates - 0.5),
    "round_prefer_ceil": lambda coordinates: np.floor(coordinates + 0.5),
}


def resize(opset: int, x: Array, *operands: Array | None, mode: str, lean: int = 0, **rest: Any) -> Any:
    """With a `lean` of 1 or -1, coordinates that float32 cannot hold exactly are rounded that way."""
    if opset < 11:
        return upsample(opset, x, *operands, mode=mode, lean=lean)
    transformation = rest["coordinate_transformation_mode"]
    stretches = rest.get("keep_aspect_ratio_policy", "stretch") == "stretch"
    if mode != "nearest" or transformation == "tf_crop_and_resize" or not stretches or rest.get("antialias"):
        return NotImplemented
    _, scales, sizes = (*operands, None, None, None)[:3]
    for place, axis in enumerate(rest.get("axes") or range(x.ndim)):
        extent = x.shape[axis]
        if sizes is not None and sizes.size:
            size = int(sizes[place])
            length, scale = float(size), size / extent if extent else 1.0
        else:
            assert scales is not None
            scale = float(scales[place])
            length = scale * extent
            size = int(length)
        coordinates = _source_coordinates(transformation, extent, size, length)
        ratio = (extent - 1) / max(length - 1, 1) if transformation == "align_corners" else scale
        x = _nearest(x, axis, _leaning(coordinates, ratio, lean), rest["nearest_mode"])
    return x


def upsample(
    opset: int, x: Array, operand: Any = None, *, mode: str, scales: Any = None, lean: int = 0
) -> Array:
    """The standard gives these no coordinates. Its examples and its version converter take them from the corner."""
    for axis, scale in enumerate(map(float, scales if operand is None else operand)):
        coordinates = np.arange(int(x.shape[axis] * scale)) / scale
        if mode == "nearest":
            x = _nearest(x, axis, _leaning(coordinates, scale, lean), "floor")
        elif scale != 1:
            below, above = (_nearest(x, axis, coordinates, pick) for pick in ("floor", "ceil"))
            share = (coordinates % 1).reshape(-1, *[1] * (x.ndim - axis - 1))
            x = (below * (1 - share) + above * share).astype(x.dtype)
    return x


def _source_coordinates(transformation: str, extent: int, size: int, length: float) -> Array:
    """`length` is the new extent before it is rounded down to `size`. Dividing last keeps whole numbers whole."""
    places = np.arange(size, dtype=np.float64)
    if transformation == "asymmetric":
        return places * extent / length
    if transformation == "align_corners":
        return places * (extent - 1) / (length - 1) if length != 1 else places
    centres: Array = (places + 0.5) * extent / length
    if transformation == "tf_half_pixel_for_nn":
        return centres
    if transformation == "pytorch_half_pixel" and length <= 1:
        return places
    if transformation == "half_pixel_symmetric" and size:
        return centres - 0.5 + extent / 2 * (1 - size / length)
    return centres - 0.5


def _leaning(coordinates: Array, ratio: float, lean: int) -> Array:
    """With a power of two as the ratio of the extents, every way of computing the coordinates is exact."""
    if np.frexp(ratio)[0] == 0.5:
        return coordinates
    return np.where(coordinates == 0, 0, coordinates + lean * _ROUNDING * (np.abs(coordinates) + 1))


def _nearest(x: Array, axis: int, coordinates: Array, pick: str) -> Array:
    indices = np.clip(_PICKS[pick](coordinates), 0, x.shape[axis] - 1)
    return np.take(x, indices.astype(np.int64), axis)

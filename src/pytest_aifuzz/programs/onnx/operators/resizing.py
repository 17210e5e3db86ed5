"""Operators that sample an image at new coordinates.

For `Resize`, onnx.reference can pick the wrong neighbour where a source coordinate is a whole number, and it lacks
the forms of opsets before 11.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from ....core.case import Array
from .common.checks import (
    names_each_axis_once,
    optional,
)
from .node_builder import NodeBuilder, Value
from .registry import (
    NOISE,
    Attributes,
    Integers,
    Mutable,
    NodeSpec,
    Operands,
    Operator,
    Rounding,
    Rule,
    declare,
)

#: How far rounding to float32 can move a source coordinate, relative to its size.
_ROUNDING = 4e-7
_PICKS: dict[str, Callable[[Array], Array]] = {
    "floor": np.floor,
    "ceil": np.ceil,
    "round_prefer_floor": lambda coordinates: np.ceil(coordinates - 0.5),
    "round_prefer_ceil": lambda coordinates: np.floor(coordinates + 0.5),
}


def _leaning(coordinates: Array, ratio: float, lean: int) -> Array:
    """Move the coordinates as far as rounding could, in the direction of `lean`.

    With a power of two as the ratio of the extents, every way of computing the coordinates is exact.
    """
    if np.frexp(ratio)[0] == 0.5:
        return coordinates
    return np.where(coordinates == 0, 0, coordinates + lean * _ROUNDING * (np.abs(coordinates) + 1))


def _nearest(x: Array, axis: int, coordinates: Array, pick: str) -> Array:
    """Take the elements at these coordinates of an axis, which are rounded in the mode `pick`."""
    indices = np.clip(_PICKS[pick](coordinates), 0, x.shape[axis] - 1)
    return np.take(x, indices.astype(np.int64), axis)


def _with_leaning_coordinates(node: NodeSpec, operands: Operands, rng: np.random.Generator) -> list[Any]:
    """Compute the result with source coordinates rounded up or down, where that decides between two neighbours."""
    if node.attributes["mode"] != "nearest":
        return []
    compute = _compute_resize if node.op == "Resize" else _compute_upsample
    y = compute(node.opset, *operands, **node.attributes, lean=int(rng.choice((-1, 1))))
    return [] if y is NotImplemented else [y]


def _interpolates_integers(node: NodeSpec, operands: Operands, results: Operands) -> str:
    if operands[0].dtype.kind in "iu" and node.attributes["mode"] != "nearest":
        return f"{node.op} has to round to {operands[0].dtype}"
    return ""


# Upsample, which is also the Resize of opset 10.


def _compute_upsample(
    opset: int, x: Array, operand: Any = None, *, mode: str, scales: Any = None, lean: int = 0
) -> Array:
    """Scale each axis with coordinates that start at the corner.

    The standard gives these forms no coordinates. Its examples and its version converter take them this way.
    """
    for axis, scale in enumerate(map(float, scales if operand is None else operand)):
        coordinates = np.arange(int(x.shape[axis] * scale)) / scale
        if mode == "nearest":
            x = _nearest(x, axis, _leaning(coordinates, scale, lean), "floor")
        elif scale != 1:
            below, above = (_nearest(x, axis, coordinates, pick) for pick in ("floor", "ceil"))
            share = (coordinates % 1).reshape(-1, *[1] * (x.ndim - axis - 1))
            x = (below * (1 - share) + above * share).astype(x.dtype)
    return x


def _upsample_fits(attributes: Attributes, operands: Operands) -> bool:
    scales = np.array(attributes["scales"] if "scales" in attributes else operands[1])
    return bool(scales.shape == (operands[0].ndim,) and (scales >= 1).all())


declare(
    "Upsample",
    Operator(
        compute=_compute_upsample,
        sized_by_values=True,
        rules=(Rule(_upsample_fits, "has not one scale of at least 1 for each axis"),),
        ambiguity=_interpolates_integers,
        rounding=Rounding(exact_operands=(1,), compute_noisily=_with_leaning_coordinates),
    ),
)

# Resize.


def resize(b: NodeBuilder, op: str) -> None:
    """Add a `Resize` of the last two axes.

    For the nearest element the factors are powers of two, so that no coordinate is near a tie only by rounding.
    """
    x = b.pick(op, 4, 4, empty=False)
    if x.dtype[0] == "f" and b.chance(0.12):
        _crop_and_resize(b, x)
        return
    mode = b.one_of(None, "nearest", "linear", "linear", "cubic") if x.dtype[0] == "f" else None
    factors = [
        1.0,
        1.0,
        *(b.one_of(1.0, 2.0, 2.0, 0.5 if n % 2 == 0 and n > 2 else 4.0) for n in x.shape[2:]),
    ]
    nearest = mode in (None, "nearest")
    transform = b.one_of(None, "asymmetric", "pytorch_half_pixel", None if nearest else "align_corners")
    rounding = b.one_of(None, "round_prefer_ceil", "floor", "ceil") if nearest else None
    fractional = not nearest and b.chance(0.5)
    if fractional:
        factors[2:] = (b.one_of(1.25, 1.5, 2.5, 0.75) if n > 2 else 2.5 for n in x.shape[2:])
    omitted = b.constant([], "float32") if b.opset < 13 else None
    operands: tuple[Value | None, ...] = (omitted, b.constant(factors, "float32"))
    # Runtimes disagree on whether the last corner stands at the rounded length or at the fractional one.
    if b.chance(0.4) or (fractional and transform == "align_corners"):
        operands = (omitted, omitted, b.ints(np.multiply(x.shape, factors)))
    b.op(op, x, *operands, mode=mode, coordinate_transformation_mode=transform, nearest_mode=rounding)


def _crop_and_resize(b: NodeBuilder, x: Value) -> None:
    """Add a linear `Resize` of a region inside the image, where rounding cannot decide whether to extrapolate."""
    starts, ends = b.rng.choices((0.125, 0.25, 0.4), k=2), b.rng.choices((0.5, 0.75, 0.875), k=2)
    roi = b.either(np.array([0, 0, *starts, 1, 1, *ends], np.float32), runtime=0.4)
    # Runtimes disagree on whether the region applies to an axis whose extent stays.
    sizes = [*x.shape[:2], *(b.one_of(*(m for m in range(2, 7) if m != n)) for n in x.shape[2:])]
    scales = b.constant([], "float32") if b.opset < 13 else None
    b.op(
        "Resize",
        x,
        roi,
        scales,
        b.ints(sizes),
        mode="linear",
        coordinate_transformation_mode="tf_crop_and_resize",
    )


def _compute_resize(
    opset: int, x: Array, *operands: Array | None, mode: str, lean: int = 0, **rest: Any
) -> Any:
    """Resize one axis after the other. Regions, antialiasing and interpolated integers are left to onnx.reference.

    With a `lean` of 1 or -1, coordinates that float32 cannot hold exactly are rounded that way.
    """
    if opset < 11:
        return _compute_upsample(opset, x, *operands, mode=mode, lean=lean)
    transformation = rest["coordinate_transformation_mode"]
    stretches = rest.get("keep_aspect_ratio_policy", "stretch") == "stretch"
    if transformation == "tf_crop_and_resize" or not stretches or rest.get("antialias"):
        return NotImplemented
    if mode != "nearest" and (x.dtype.kind != "f" or not x.size):
        return NotImplemented
    _, scales, sizes = (*operands, None, None, None)[:3]
    for place, axis in enumerate(rest.get("axes") or range(x.ndim)):
        extent = x.shape[axis]
        if sizes is not None and sizes.size:
            size = int(sizes[place])
            length = float(size)
            scale = size / extent if extent else 1.0
        else:
            assert scales is not None
            scale = float(scales[place])
            length = scale * extent
            size = int(length)
        coordinates = _source_coordinates(transformation, extent, size, length)
        if mode != "nearest":
            x = _interpolated(x, axis, coordinates, mode, rest)
            continue
        ratio = (extent - 1) / max(size - 1, 1) if transformation == "align_corners" else scale
        x = _nearest(x, axis, _leaning(coordinates, ratio, lean), rest["nearest_mode"])
    return x


def _interpolated(x: Array, axis: int, coordinates: Array, mode: str, attributes: Attributes) -> Array:
    """Return the linear or cubic interpolation at these coordinates of an axis, whose ends are repeated."""
    if np.array_equal(coordinates, np.arange(x.shape[axis])):
        return x
    taps = np.floor(coordinates)[:, None] + ((0, 1) if mode == "linear" else (-1, 0, 1, 2))
    distance = np.abs(taps - coordinates[:, None])
    if mode == "linear":
        weights = 1 - distance
    else:
        a = attributes["cubic_coeff_a"]
        near, far = np.polyval((a + 2, -a - 3, 0, 1), distance), a * np.polyval((1, -5, 8, -4), distance)
        weights = np.where(distance <= 1, near, far)
    inside = np.clip(taps, 0, x.shape[axis] - 1)
    if attributes["exclude_outside"]:
        weights = np.where(taps == inside, weights, 0)
        weights /= weights.sum(1, keepdims=True)
    neighbours = np.moveaxis(x, axis, -1)[..., inside.astype(np.int64)]
    y: Array = np.moveaxis((neighbours * weights).sum(-1), -1, axis)
    return y.astype(x.dtype)


def _source_coordinates(transformation: str, extent: int, size: int, length: float) -> Array:
    """Return where on the old axis each new element lies.

    `length` is the new extent before it is rounded down to `size`. Dividing last keeps whole numbers whole.
    """
    places = np.arange(size, dtype=np.float64)
    if transformation == "asymmetric":
        return places * extent / length
    if transformation == "align_corners":
        return places * (extent - 1) / (size - 1) if size != 1 else places
    centres: Array = (places + 0.5) * extent / length
    if transformation == "tf_half_pixel_for_nn":
        return centres
    if transformation == "pytorch_half_pixel" and size <= 1:
        return places
    if transformation == "half_pixel_symmetric" and size:
        return centres - 0.5 + extent / 2 * (1 - size / length)
    return centres - 0.5


def _resize_fits(attributes: Attributes, operands: Operands) -> bool:
    """Say whether there is either a positive scale or a size for each axis, and a region if one is needed."""
    axes = len(attributes.get("axes", operands[0].shape))
    if "coordinate_transformation_mode" in attributes:
        roi, scales, sizes = (optional(operands, position) for position in (1, 2, 3))
    else:  # Before opset 11, the scales follow the data.
        roi, scales, sizes = None, operands[1], None
    given = [x for x in (scales, sizes) if x is not None and x.size]
    if len(given) != 1 or given[0].size != axes or not names_each_axis_once(attributes, operands, None):
        return False
    if given[0] is scales and not (scales > 0).all():
        return False
    return not _crops(attributes) or (roi is not None and roi.size == 2 * axes)


def _crops(attributes: Attributes) -> bool:
    return attributes.get("coordinate_transformation_mode") == "tf_crop_and_resize"


def _resize_ambiguity(node: NodeSpec, operands: Operands, results: Operands) -> str:
    if node.opset < 11 and node.attributes["mode"] == "nearest" and (operands[1] < 1).any():
        return "before opset 11, Resize does not say which neighbours are kept when it shrinks an axis"
    return _interpolates_integers(node, operands, results)


def _is_region(node: NodeSpec, position: int) -> bool:
    """Say whether coordinates are computed from this operand. Their rounding decides between two neighbours."""
    return position == 1 and _crops(node.attributes)


def _coordinate_error(node: NodeSpec, operands: Operands, y: Array) -> Any:
    """Return the error of source coordinates that are rounded to float32, which grows along the axis."""
    if node.attributes["mode"] == "nearest" or not y.size:
        return None
    return np.abs(operands[0]).max() * max(operands[0].shape) / NOISE


declare(
    "Resize",
    Operator(
        generate=resize,
        weight=0.9,
        compute=_compute_resize,
        sized_by_values=True,
        rules=(Rule(_resize_fits, "has scales, sizes or a region that do not fit its axes"),),
        ambiguity=_resize_ambiguity,
        empty_means_omitted=True,
        rounding=Rounding(
            exact_operands=(1, 2, 3),
            rounds_anyway=_is_region,
            float32_inside=True,
            hidden_error=_coordinate_error,
            compute_noisily=_with_leaning_coordinates,
        ),
        mutable=Mutable(new_meaning=(11, 13)),
    ),
)

# GridSample and AffineGrid.


def _sample_integers(node: NodeSpec, operands: Operands) -> Any:
    """Interpolate in float64, since onnx.reference keeps the weights in the data's type."""
    if node.attributes["mode"] == "nearest":
        return None
    return node.run_as_given([x.astype(np.float64) for x in operands])[0]


declare(
    "GridSample",
    Operator(
        compute_integers=_sample_integers,
        integers=Integers(real_valued=True),
        rounding=Rounding(float32_inside=True),
        mutable=Mutable(axes="n?* n?_*", new_meaning=(20,)),
    ),
)
declare(
    "AffineGrid",
    Operator(
        sized_by_values=True,
        rounding=Rounding(absolute_error=True, float32_inside=True),
        mutable=Mutable(axes="_*"),
    ),
)

# RoiAlign.


def _roi_align_ambiguity(node: NodeSpec, operands: Operands, results: Operands) -> str:
    if node.attributes["mode"] == "max":
        return "the standard's text and its example disagree on what RoiAlign takes the maximum of"
    return ""


declare(
    "RoiAlign",
    Operator(
        ambiguity=_roi_align_ambiguity,
        rounding=Rounding(float32_inside=True),
        mutable=Mutable(axes="_?* r_ r", new_meaning=(16,)),
    ),
)

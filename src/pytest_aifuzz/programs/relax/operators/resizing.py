"""Defines the resizing of images, as one interpolation along each axis."""

from __future__ import annotations

import math
import random
from fractions import Fraction
from typing import Any

import numpy as np

from ....core.case import Array
from ..layouts import converted, shape_in
from ..nodes import Shape, Tensor
from ..registry import Solution, Solver, define
from .choices import when
from .windows import SPATIAL, as_image, channels_first

_HALF = Fraction(1, 2)
#: From a place in the result, and the extents of the input and the result, the coordinate in the input.
_COORDINATES: dict[str, Any] = {
    "half_pixel": lambda i, old, new: (i + _HALF) * old / new - _HALF,
    "pytorch_half_pixel": lambda i, old, new: (i + _HALF) * old / new - _HALF if new > 1 else Fraction(0),
    "tf_half_pixel_for_nn": lambda i, old, new: (i + _HALF) * old / new,
    "asymmetric": lambda i, old, new: Fraction(i * old, new),
    "align_corners": lambda i, old, new: Fraction(i * (old - 1), new - 1),
}
_ROUNDINGS: dict[str, Any] = {
    "round": round,
    "round_prefer_floor": lambda x: math.ceil(x - _HALF),
    "round_prefer_ceil": lambda x: math.floor(x + _HALF),
    "floor": math.floor,
    "ceil": math.ceil,
}


def _coordinates(old: int, new: int, mode: str) -> list[Fraction]:
    return [_COORDINATES[mode](i, old, new) for i in range(new)]


def _has_an_open_tie(old: int, new: int, mode: str, rounding: str) -> bool:
    """Return whether a coordinate lies halfway, and either the method or an inexact scale leaves its side open."""
    if not rounding.startswith("round"):
        return False
    steps = new - 1 if mode == "align_corners" else new
    is_decided = rounding != "round" and steps.bit_count() == 1
    return not is_decided and any(x.denominator == 2 for x in _coordinates(old, new, mode))


def _cubic(distance: float, alpha: float) -> float:
    """Return Keys' kernel, for a distance of at most 2."""
    if distance <= 1:
        return (alpha + 2) * distance**3 - (alpha + 3) * distance**2 + 1
    return alpha * (distance**3 - 5 * distance**2 + 8 * distance - 4)


def _weights(x: Fraction, extent: int, method: str, alpha: float, exclude: bool) -> Array:
    """Return the share of each element of an axis in the value at a coordinate. The edges repeat."""
    radius, weights = {"linear": 1, "cubic": 2}[method], np.zeros(extent)
    for place in range(math.floor(x) - radius + 1, math.floor(x) + radius + 1):
        distance = float(abs(place - x))
        if method == "linear":
            weights[np.clip(place, 0, extent - 1)] += 1 - distance
        elif 0 <= place < extent or not exclude:
            weights[np.clip(place, 0, extent - 1)] += _cubic(distance, alpha)
    return np.asarray(weights / weights.sum())


def _resize(
    x: Array,
    size: Any,
    layout: str,
    rounding_method: str,
    method: str = "linear",
    coordinate_transformation_mode: str = "half_pixel",
    cubic_alpha: float = -0.75,
    cubic_exclude: int = 0,
    roi: Any = None,
    extrapolation_value: float = 0.0,
    out_dtype: str | None = None,
) -> Array:
    """Resize. `roi` and `extrapolation_value` are for the mode that crops, which it does not know."""
    first, mode = channels_first(layout), coordinate_transformation_mode
    if (
        mode not in _COORDINATES
        or not rounding_method
        or (x.dtype.kind != "f" and method != "nearest_neighbor")
    ):
        raise NotImplementedError("cropping, rounding without a method, or interpolating integers")
    y = converted(x, layout, first)
    for axis, new in enumerate(size, 2):
        old = y.shape[axis]
        coordinates = _coordinates(old, new, mode)
        if method == "nearest_neighbor":
            if _has_an_open_tie(old, new, mode, rounding_method):
                raise NotImplementedError("a choice between two neighbours that are equally near")
            y = y.take([_ROUNDINGS[rounding_method](c) for c in coordinates], axis, mode="clip")
        else:
            matrix = np.stack(
                [_weights(c, old, method, cubic_alpha, bool(cubic_exclude)) for c in coordinates]
            )
            y = np.moveaxis(np.tensordot(matrix, y, (1, axis)), 0, axis)
    return converted(y, first, layout).astype(out_dtype or x.dtype)


def _resizing(count: int) -> Solver:
    """Return the solver for resizing `count` axes."""
    spatial = SPATIAL[count]

    @when("f", ranks=[count + 2, count + 3])
    def solve(goal: Tensor, rng: random.Random) -> Solution | None:
        channels_last = goal.ndim == count + 2 and rng.random() < 0.3
        if not (result := as_image(goal, f"N{spatial}C" if channels_last else f"NC{spatial}")):
            return None
        image, size = (
            {axis: rng.randint(1, 4) for axis in spatial},
            [result.extents[axis] for axis in spatial],
        )
        method = rng.choice(("nearest_neighbor", "nearest_neighbor", "linear", "linear", "cubic"))
        mode, rounding = rng.choice(list(_COORDINATES)), rng.choice(list(_ROUNDINGS))
        if mode == "align_corners" and 1 in size:
            return None
        options: dict[str, Any] = {"method": method, "coordinate_transformation_mode": mode}
        if method == "cubic":
            options |= {"cubic_alpha": rng.choice((-0.75, -0.5)), "cubic_exclude": rng.randint(0, 1)}
        elif method == "nearest_neighbor" and any(
            _has_an_open_tie(old, new, mode, rounding) for old, new in zip(image.values(), size, strict=True)
        ):
            return None
        data = goal.like(shape_in(result.extents | image, result.layout))
        return Solution(data, Shape(tuple(size)), layout=result.layout, rounding_method=rounding, **options)

    return solve


for _count in (2, 3):
    define(f"image.resize{_count}d", _resize, "Selu", _resizing(_count))

"""The unusual shapes and values of operands, which mean the same in every format."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial

import numpy as np

from ..core.arrays import is_float
from ..core.case import Array, Case
from ..core.format.properties import EMPTY, LARGE, NOT_FINITE, VALUES, Property, at_most_one

Arrays = Mapping[str, Array]
#: Makes the case with these operands changed, or None if that is not valid.
Rebuild = Callable[[Arrays], Case | None]

#: float32 holds every integer up to here.
_LARGE_INTEGER = 2**24
#: From about here, an exponential leaves the range of float16.
_LARGE_FLOAT = 16
_HIGHEST_USUAL_RANK = 4
_MOST_FILLED = 2**22
_OperandProperty = partial(Property, of_operands=True)


def _is_number(x: Array) -> bool:
    return x.dtype.kind in "iu" or is_float(x.dtype)


def _ordinary(x: Array, seed: int = 0, signed: bool = False) -> Array:
    """Return an array like `x` of moderate values, with no zeros and few ties."""
    rng = np.random.default_rng([seed, x.size])
    if x.dtype == bool:
        return np.asarray(rng.random(x.shape) < 0.5)
    values = rng.uniform(0.2, 0.9, x.shape) if is_float(x.dtype) else rng.integers(1, 10, x.shape)
    if signed and x.dtype.kind != "u":
        values = values * rng.choice([-1, 1], x.shape)
    return np.asarray(values).astype(x.dtype)


def _not_finite(x: Array) -> Array:
    return ~np.isfinite(x.astype(np.float64))


def _large(x: Array) -> Array:
    size = np.abs(x.astype(np.float64))
    return np.asarray(np.isfinite(size) & (size >= (_LARGE_FLOAT if is_float(x.dtype) else _LARGE_INTEGER)))


def value_properties(operands: Arrays, free: Arrays, rebuild: Rebuild) -> Iterator[Property]:
    """Yield the kinds of value among `operands`. Those that are `free` may also be replaced as a whole."""
    numbers = {name: x for name, x in operands.items() if _is_number(x)}

    def without(unusual: Callable[[Array], Array]) -> list[Case]:
        changed = {
            name: np.where(unusual(x), _ordinary(x, seed), x).astype(x.dtype)
            for seed, (name, x) in enumerate(numbers.items())
        }
        return at_most_one(rebuild(changed))

    if any(_not_finite(x).any() for x in numbers.values()):
        yield _OperandProperty(
            NOT_FINITE, "with NaN or infinity", "a finite value", lambda: without(_not_finite)
        )
    if any(_large(x).any() for x in numbers.values()):
        yield _OperandProperty(LARGE, "with large values", "a small value", lambda: without(_large))

    replaceable = {name: x for name, x in free.items() if x.size and (_is_number(x) or x.dtype == bool)}

    def with_ordinary_values() -> list[Case]:
        variants = (
            rebuild(
                {name: _ordinary(x, 8 * i + draw, signed) for i, (name, x) in enumerate(replaceable.items())}
            )
            for draw, signed in enumerate((True, True, False))
        )
        return [variant for variant in variants if variant]

    if replaceable:
        condition = "for particular values, such as zeros, ties or limits"
        yield _OperandProperty(VALUES, condition, "a random input", with_ordinary_values, common=True)

    def without_signs() -> list[Case]:
        return at_most_one(rebuild({name: np.asarray(np.abs(x)) for name, x in numbers.items()}))

    if any((x.astype(np.float64) < 0).any() for x in numbers.values()):
        yield _OperandProperty(
            "negative", "with negative values", "a positive value", without_signs, common=True
        )


def _can_be_filled(x: Array) -> bool:
    """Say whether the tensor is empty, and of a modest size once no axis is. Dozens of them may be."""
    is_modest = math.prod(extent or 2 for extent in x.shape) <= _MOST_FILLED
    return not x.size and is_modest and (_is_number(x) or x.dtype == bool)


def _filled(x: Array) -> Array:
    return _ordinary(np.empty([extent or 2 for extent in x.shape], x.dtype))


def _widened(x: Array) -> Array:
    for axis in np.flatnonzero(np.equal(x.shape, 1)):
        x = np.repeat(x, 2, axis)
    return x


def _is_scalar(x: Array) -> bool:
    return x.ndim == 0


def _is_vector(x: Array) -> bool:
    return x.ndim == 1


def _has_high_rank(x: Array) -> bool:
    return x.ndim > _HIGHEST_USUAL_RANK and x.size > 0


def _stacked(x: Array) -> Array:
    return np.stack([x, x])


def shape_properties(inputs: Arrays, constants: Arrays, rebuild: Rebuild) -> Iterator[Property]:
    """Yield the unusual ranks and extents of operands that hold data."""

    def changing(test: Callable[[Array], bool], change: Callable[[Array], Array]) -> Callable[[], list[Case]]:
        def remove() -> list[Case]:
            # Operands often have to change together, but a constant may also have to stay as it is.
            choices: Sequence[Arrays] = ({**inputs, **constants}, inputs, dict(list(inputs.items())[:1]))
            for chosen in choices:
                changed = {name: change(x) for name, x in chosen.items() if test(x)}
                if changed and (variant := rebuild(changed)):
                    return [variant]
            return []

        return remove

    if any(not x.size for x in (*inputs.values(), *constants.values())):
        remove = changing(_can_be_filled, _filled)
        yield _OperandProperty(EMPTY, "with an empty tensor", "a tensor with elements", remove)
    if inputs and all(x.ndim == 0 for x in inputs.values()):
        yield _OperandProperty(
            "scalar", "for scalars", "a vector", changing(_is_scalar, _stacked), common=True
        )
    if any(x.ndim == 1 for x in inputs.values()):
        yield _OperandProperty("vector", "for rank 1", "rank 2", changing(_is_vector, _stacked), common=True)
    if any(map(_has_high_rank, inputs.values())):
        remove = changing(_has_high_rank, lambda x: x[(0,) * (x.ndim - _HIGHEST_USUAL_RANK)])
        yield _OperandProperty("high rank", "for a rank above 4", "rank 4", remove, common=True)
    if any(1 in x.shape for x in inputs.values()):
        remove = changing(
            lambda x: 1 in x.shape and 0 < x.size * 2 ** x.shape.count(1) <= _MOST_FILLED, _widened
        )
        yield _OperandProperty("unit extent", "with an extent of 1", "an extent of 2", remove, common=True)

"""The values of the reference, with Triton's rules for their dtypes."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import ml_dtypes
import numpy as np

from ...core.case import Array
from ...core.errors import Unevaluable

#: By its name in `triton.language`, NumPy's name for each dtype.
DTYPES = {
    **{f"{sign}int{bits}": f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)},
    **{name: name for name in ("float16", "bfloat16", "float32", "float64")},
    "int1": "bool",
    "float8e5": "float8_e5m2",
    "float8e4nv": "float8_e4m3fn",
}
SPELLINGS = {name: f"tl.{own}" for own, name in DTYPES.items()}
#: The dtypes that a buffer may have.
STORED_DTYPES = tuple(name for name in DTYPES.values() if name != "bool" and not name.startswith("float8"))
MAX_ELEMENTS = 2**20


class UndefinedBehaviour(Unevaluable):
    """The kernel has a race, leaves its buffers, breaks a promise of its own, or depends on an undefined value."""


class IllTyped(Unevaluable):
    """The kernel breaks a rule of Triton's language."""


def require(condition: object, rule: str) -> None:
    if not condition:
        raise IllTyped(rule)


def is_float(dtype: str) -> bool:
    return "float" in dtype


def is_signed(dtype: str) -> bool:
    return dtype.startswith("int")


def bits_of(dtype: str) -> int:
    return 1 if dtype == "bool" else 8 * np.dtype(dtype).itemsize


def float_limits(dtype: str) -> Any:
    return ml_dtypes.finfo(dtype)  # type: ignore[no-untyped-call]


@dataclass(frozen=True, slots=True, eq=False)
class Tensor:
    """A block or a scalar that is known at run time. Python's own numbers stand for `tl.constexpr`."""

    #: Floats are held in float64, and pointers as the places of elements in their buffer.
    data: Array
    dtype: str
    #: The elements that have no defined value, such as those that a mask has left out. NaN counts as such.
    undefined: Array
    #: It depends on a result that was rounded, so that a compiler's may differ a little.
    is_rounded: bool = False
    #: It depends on what was loaded from memory, as opposed to an index or a mask.
    is_loaded: bool = False
    #: For pointers, the buffer that they point into. `dtype` is then that of its elements.
    buffer: str = ""

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(self.data.shape)

    def moved(self, move: Callable[[Array], Array]) -> Tensor:
        """Return the tensor with its elements in other places."""
        return replace(self, data=move(self.data), undefined=move(self.undefined))

    def broadcast_to(self, shape: tuple[int, ...]) -> Tensor:
        return self if self.shape == shape else self.moved(lambda x: np.broadcast_to(x, shape))


def tensor(
    data: Any, dtype: str, *sources: Tensor, undefined: Any = None, is_rounded: bool = False
) -> Tensor:
    """Return the result of an operation on `sources`. By default it is undefined wherever one of those is."""
    array = np.asarray(data, np.float64 if is_float(dtype) else dtype)
    require(array.size <= MAX_ELEMENTS, f"a block has at most {MAX_ELEMENTS:,} elements")
    require(all(n and not n & (n - 1) for n in array.shape), "each extent of a block is a power of two")
    marks = np.isnan(array) if is_float(dtype) else np.zeros(array.shape, bool)
    for each in [source.undefined for source in sources] if undefined is None else [undefined]:
        marks = marks | each
    is_rounded = is_rounded or any(source.is_rounded for source in sources)
    return Tensor(array, dtype, np.asarray(marks), is_rounded, any(source.is_loaded for source in sources))


def dtype_of(value: Any) -> str:
    """Return the dtype of a tensor, or the one that Triton gives a constant."""
    if isinstance(value, Tensor):
        return value.dtype
    if isinstance(value, bool):
        return "bool"
    if isinstance(value, int):
        fitting = (d for d in ("int32", "uint32", "int64", "uint64") if _fits(value, d))
        require(-(2**63) <= value < 2**64, f"{value} fits no dtype")
        return next(fitting)
    require(isinstance(value, float), f"expected a number or a tensor, not {value!r}")
    limits = float_limits("float32")
    is_ordinary = value == 0 or not np.isfinite(value) or limits.tiny <= abs(value) <= limits.max
    return "float32" if is_ordinary else "float64"


def _fits(number: int, dtype: str) -> bool:
    return bool(np.iinfo(dtype).min <= number <= np.iinfo(dtype).max)


def constant(number: Any, dtype: str) -> Tensor:
    """Return a scalar of this dtype."""
    if is_float(dtype):
        # Triton takes all but float64 through float32.
        wide = np.float64(number) if dtype == "float64" else np.float32(number)
        return tensor(wide.astype(dtype), dtype)
    require(isinstance(number, int), f"{number} is no integer")
    require(dtype == "bool" or _fits(number, dtype), f"{number} is out of range for {dtype}")
    return tensor(number, dtype)


def as_tensor(value: Any) -> Tensor:
    return value if isinstance(value, Tensor) else constant(value, dtype_of(value))


def _kind(dtype: str) -> int:
    return 2 if is_float(dtype) else int(dtype != "bool")


def promoted(x: Any, y: Any, divides: bool = False) -> str:
    """Return the dtype in which Triton computes with two operands. A constant gives way to a tensor of its kind."""
    one, other = dtype_of(x), dtype_of(y)
    if isinstance(x, Tensor) != isinstance(y, Tensor):
        weak, strong = (other, one) if isinstance(x, Tensor) else (one, other)
        if _kind(weak) <= _kind(strong):
            one = other = strong
    both = {one, other}
    require(
        not any(d.startswith("float8") for d in both), "8-bit floats are only converted and multiplied by dot"
    )
    if "float64" in both:
        return "float64"
    if any(map(is_float, both)):
        if divides or "float32" in both:
            return "float32"
        return "float16" if "float16" in both else "bfloat16" if both == {"bfloat16"} else "float32"
    require(not divides or is_signed(one) == is_signed(other), "a division needs operands of one signedness")
    return max(both, key=lambda dtype: (bits_of(dtype), not is_signed(dtype)))

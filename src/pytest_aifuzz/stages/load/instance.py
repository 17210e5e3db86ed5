"""Defines a recorded use of an operator, and sorts its parameters into OPERA's subspaces."""

from __future__ import annotations

import hashlib
import math
from collections.abc import Mapping, Sequence
from typing import Any

import msgspec
import numpy as np

from ...core.arrays import Packed, pack, unpack
from ...core.case import Array

#: Keys of `Instance.subspaces` that start with this are ours. The others are OPERA's.
EXTRA = "+"
_MAX_KEPT_ELEMENTS = 2048
_MAX_REDRAWN_ELEMENTS = 2**22


class TensorRange(msgspec.Struct, frozen=True):
    """A large tensor, of whose values only the range matters."""

    dtype: str
    shape: tuple[int, ...]
    low: float
    high: float


class Instance(msgspec.Struct, frozen=True, omit_defaults=True):
    """One call of an operator by a library's tests, with its inputs."""

    op: str
    #: The single-operator program, encoded by its format.
    program: bytes
    inputs: dict[str, Packed | TensorRange]
    #: By parameter, the class of its value. A parameter that was left out has no entry.
    subspaces: dict[str, str]
    #: The element types of its data.
    dtypes: tuple[str, ...]
    #: Where it was recorded.
    test: str
    #: The same for instances that differ only in values that do not matter.
    id: int
    #: The outputs that the test expected, if the reference cannot compute them.
    outputs: list[Packed] | None = None

    def arrays(self) -> dict[str, Array]:
        """Return the inputs. Those of which only the range was kept are drawn, the same each time."""
        return {name: _restore(x, self.id) for name, x in self.inputs.items()}


def identify(*parts: object) -> int:
    """Return an id of five bytes that depends only on the `repr` of the parts."""
    return int.from_bytes(hashlib.sha256(repr(parts).encode()).digest()[:5])


def keep(x: Array, whole: bool = False) -> Packed | TensorRange:
    """Return what is stored of a tensor: all of it, or only its range if it is large and need not be `whole`."""
    if whole or x.size <= _MAX_KEPT_ELEMENTS or x.dtype.kind not in "fiub" or not np.isfinite(x).all():
        return pack(x)
    return TensorRange(x.dtype.name, x.shape, float(x.min()), float(x.max()))


def _restore(x: Packed | TensorRange, seed: int) -> Array:
    """Return what `keep` has stored as a tensor. Of a range, the values are drawn from `seed`."""
    if not isinstance(x, TensorRange):
        return unpack(x)
    if math.prod(x.shape) > _MAX_REDRAWN_ELEMENTS:
        raise ValueError(f"a tensor has more than the limit of {_MAX_REDRAWN_ELEMENTS:,} elements")
    values = np.random.default_rng([seed, *x.shape]).uniform(x.low, x.high, x.shape)
    return np.asarray(values if x.dtype.startswith("float") else values.round(), x.dtype)


def data_dtypes(arrays: Mapping[str, Array]) -> tuple[str, ...]:
    """Return the dtypes of the floating-point operands, or else that of the first which is not a mask."""
    names = [x.dtype.name for x in arrays.values()]
    floats = sorted({name for name in names if "float" in name})
    return tuple(floats or [name for name in names if name != "bool"][:1] or names[:1])


def _order_of_pair(values: Sequence[Any]) -> str:
    """Return how two numbers compare, which matters for a range. Empty for any other list."""
    if len(values) != 2 or not all(type(item) in (int, float) for item in values):
        return ""
    if values[0] < values[1]:
        return "<"
    return ">" if values[0] > values[1] else " "


def subspace(value: Any) -> str:
    """Return OPERA's class of a value: integers by sign and size, floats by sign, and lists element by element."""
    if isinstance(value, list | tuple):
        return f"[{','.join(map(subspace, value[:8]))}]{_order_of_pair(value)}"
    if type(value) is int:
        return str(max(-2, min(value, 2)))
    if isinstance(value, float):
        return "positive" if value > 0 else "not positive"
    return str(value)[:40]


def tensor_subspaces(name: str, x: Array) -> dict[str, str]:
    """Return the classes of a tensor's dtype, shape and values, under keys that contain its name."""
    found = {f"{name}.dtype": x.dtype.name, f"{name}.shape": subspace(x.shape)}
    if x.dtype.kind in "fi" and x.size:
        # A short list of integers is an axis, a shape or padding, and so a parameter in all but name.
        listed = x.dtype.kind == "i" and x.ndim < 2 and x.size <= 8
        kinds = {"negative": (x < 0).any(), "zero": (x == 0).any(), "special": not np.isfinite(x).all()}
        found[f"{EXTRA}{name}.values"] = (
            subspace(x.tolist()) if listed else " ".join(k for k in kinds if kinds[k])
        )
    return found

"""The reference's buffers. It refuses access out of bounds, and any two accesses whose order is not laid down.

Threads of one program are ordered only by `tl.debug_barrier`, since a kernel cannot know which thread holds an element.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ...core.case import Array
from . import blocks, elementwise
from .launch import Launch
from .rounding import Rounding, holds_exactly, quantum
from .values import Tensor, UndefinedBehaviour, as_tensor, bits_of, is_float, require, tensor

#: The atomic operations, all of which give the same result in any order.
ATOMICS = {
    "atomic_add": np.add,
    "atomic_max": np.maximum,
    "atomic_min": np.minimum,
    "atomic_and": np.bitwise_and,
    "atomic_or": np.bitwise_or,
    "atomic_xor": np.bitwise_xor,
}
_NOBODY, _SEVERAL = -1, -2
_DESCRIPTOR_ALIGNMENT = 16


@dataclass(frozen=True)
class Descriptor:
    """What `tl.make_tensor_descriptor` gives."""

    base: Tensor
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    block_shape: tuple[int, ...]


class _Accesses:
    """For each element of an output, which program has last accessed it in one way, and between which barriers."""

    def __init__(self, size: int) -> None:
        self._programs = np.full(size, _NOBODY, np.int32)
        self._barriers = np.zeros(size, np.int32)

    def note(self, places: Array, program: int, barriers: int) -> None:
        earlier = self._programs[places]
        self._programs[places] = np.where((earlier == _NOBODY) | (earlier == program), program, _SEVERAL)
        self._barriers[places] = barriers

    def races_with(self, places: Array, program: int, barriers: int) -> bool:
        earlier = self._programs[places]
        is_ordered = (earlier == _NOBODY) | ((earlier == program) & (self._barriers[places] < barriers))
        return not is_ordered.all()


class Memory:
    """The buffers of one launch. Its public methods are the functions of `triton.language` with the same names."""

    def __init__(self, launch: Launch, inputs: Mapping[str, Array], rounding: Rounding) -> None:
        self._launch, self._rounding = launch, rounding
        self.buffers = {name: x.copy() if name in launch.outputs else x for name, x in inputs.items()}
        #: By buffer, how many of its first elements it must have.
        self.reach = dict.fromkeys(inputs, 0)
        self._accesses: dict[str, dict[str, _Accesses]] = {name: {} for name in launch.outputs}
        self._rounded: set[str] = set()
        #: By buffer, the sum of the magnitudes of what has been added to each element, and their common unit.
        self._sums: dict[str, tuple[Array, float]] = {}
        #: A store has written one value to one element several times over. That is defined, but hard to read.
        self.has_repeated_store = False
        self._program = self._barriers = 0

    def start_program(self, number: int) -> None:
        self._program, self._barriers = number, 0

    def debug_barrier(self) -> None:
        self._barriers += 1

    def _active(self, pointer: Any, mask: Any) -> tuple[Tensor, Array]:
        """Return the pointers of an access and which of them count, in one shape."""
        require(isinstance(pointer, Tensor) and pointer.buffer, "memory is accessed through a pointer")
        chosen = as_tensor(True if mask is None else mask)
        require(chosen.dtype == "bool" and (pointer.shape or not chosen.shape), "a mask fits its pointers")
        pointer = pointer.broadcast_to(np.broadcast_shapes(pointer.shape, chosen.shape))
        active = np.broadcast_to(chosen.data, pointer.shape)
        if chosen.undefined.any() or (pointer.undefined & active).any():
            raise UndefinedBehaviour(f"an access to {pointer.buffer} depends on an undefined value")
        return pointer, active

    def _access(self, buffer: str, places: Array, way: str) -> None:
        """Note an access. Those of one way do not race with each other, unless they are stores."""
        if not places.size:
            return
        if places.min() < 0 or places.max() >= len(self.buffers[buffer]):
            raise UndefinedBehaviour(f"a {way} is outside {buffer}")
        self.reach[buffer] = max(self.reach[buffer], int(places.max()) + 1)
        if buffer not in self._accesses:
            require(way == "load", f"{buffer} is written to, but is not among the outputs")
            return
        accesses = self._accesses[buffer]
        for other, earlier in accesses.items():
            if (other != way or way == "store") and earlier.races_with(places, self._program, self._barriers):
                raise UndefinedBehaviour(f"a {way} races with a {other} in {buffer}")
        if way not in accesses:
            accesses[way] = _Accesses(len(self.buffers[buffer]))
        accesses[way].note(places, self._program, self._barriers)

    def _read(self, pointer: Tensor, active: Array) -> Tensor:
        data = self.buffers[pointer.buffer][np.where(active, pointer.data, 0)]
        loaded = tensor(data, pointer.dtype, undefined=~active, is_rounded=pointer.buffer in self._rounded)
        return replace(loaded, is_loaded=True)

    def load(self, pointer: Any, mask: Any = None, other: Any = None, **cache_hints: Any) -> Tensor:
        require(mask is not None or other is None, "other needs a mask")
        pointer, active = self._active(pointer, mask)
        self._access(pointer.buffer, pointer.data[active], "load")
        loaded = self._read(pointer, active)
        if other is None:
            return loaded
        filler = elementwise.cast(self._rounding, other, pointer.dtype).broadcast_to(pointer.shape)
        return elementwise.where(self._rounding, tensor(active, "bool"), loaded, filler)

    def _written(self, pointer: Tensor, active: Array, value: Any) -> Array:
        """Return the values that an access writes."""
        x = elementwise.cast(self._rounding, value, pointer.dtype).broadcast_to(pointer.shape)
        if (x.undefined & active).any():
            raise UndefinedBehaviour(f"an undefined value is written to {pointer.buffer}")
        if x.is_rounded:
            self._rounded.add(pointer.buffer)
        return np.asarray(x.data[active])

    def store(self, pointer: Any, value: Any, mask: Any = None, **cache_hints: Any) -> None:
        pointer, active = self._active(pointer, mask)
        places, values = pointer.data[active], self._written(pointer, active, value)
        self._access(pointer.buffer, places, "store")
        buffer = self.buffers[pointer.buffer]
        buffer[places] = values
        self.has_repeated_store |= len(np.unique(places)) < len(places)
        if (buffer[places].astype(values.dtype) != values).any():
            raise UndefinedBehaviour(f"a store writes different values to one element of {pointer.buffer}")

    def atomic(
        self,
        name: str,
        is_used: bool,
        pointer: Any,
        val: Any,
        mask: Any = None,
        sem: str = "",
        scope: str = "",
    ) -> Tensor:
        """Apply one of `ATOMICS`. If its result `is_used`, nothing else may access the same elements."""
        pointer, active = self._active(pointer, mask)
        places, values = pointer.data[active], self._written(pointer, active, val)
        is_sum_of_floats = name == "atomic_add" and is_float(pointer.dtype)
        require(is_sum_of_floats or bits_of(pointer.dtype) >= 32, f"{name} takes no {pointer.dtype}")
        self._access(pointer.buffer, places, "store" if is_used else name)
        if is_used and len(np.unique(places)) < len(places):
            raise UndefinedBehaviour(f"the result of {name} depends on the order of the threads")
        before = self._read(pointer, active)
        if is_sum_of_floats:
            self._add_floats(pointer, places, values)
        else:
            ATOMICS[name].at(self.buffers[pointer.buffer], places, values.astype(pointer.dtype))
        return before

    def _add_floats(self, pointer: Tensor, places: Array, values: Array) -> None:
        buffer = self.buffers[pointer.buffer]
        touched, groups = np.unique(places, return_inverse=True)
        before = buffer[touched].astype(np.float64)
        magnitudes, unit = self._sums.get(pointer.buffer) or (np.zeros(len(buffer)), np.inf)
        magnitudes[touched] = np.maximum(magnitudes[touched], np.abs(before)) + np.bincount(
            groups, np.abs(values)
        )
        unit = min(unit, quantum(before), quantum(values))
        self._sums[pointer.buffer] = magnitudes, unit
        is_exact = holds_exactly(magnitudes[touched], unit, pointer.dtype)
        error = 0 if is_exact else magnitudes[touched] * np.sqrt(np.bincount(groups))
        sums, is_rounded = self._rounding.rounded(before + np.bincount(groups, values), pointer.dtype, error)
        if np.isnan(sums).any():
            raise UndefinedBehaviour(f"a sum in {pointer.buffer} overflows")
        buffer[touched] = sums
        if is_rounded:
            self._rounded.add(pointer.buffer)

    def make_tensor_descriptor(self, base: Tensor, shape: Any, strides: Any, block_shape: Any) -> Descriptor:
        require(
            base.buffer and not base.shape and len(shape) == len(strides) == len(block_shape),
            "a descriptor's parts fit",
        )
        extents, steps = (tuple(int(as_tensor(n).data) for n in each) for each in (shape, strides))
        width = bits_of(base.dtype) // 8
        start = int(base.data) + (base.buffer in self._launch.unaligned)
        is_aligned = not any(n * width % _DESCRIPTOR_ALIGNMENT for n in (start, *steps[:-1], block_shape[-1]))
        if not (is_aligned and steps[-1] == 1 and min(*extents, *steps) > 0):
            raise UndefinedBehaviour("the rows of a descriptor are not contiguous and aligned to 16 bytes")
        return Descriptor(base, extents, steps, tuple(block_shape))

    def described(self, descriptor: Descriptor, offsets: Any) -> tuple[Tensor, Tensor]:
        """Return the pointers to one block of a descriptor, and the mask of those that are within its shape."""
        starts = [int(as_tensor(offset).data) for offset in offsets]
        if min(starts) < 0 or starts[-1] * bits_of(descriptor.base.dtype) // 8 % _DESCRIPTOR_ALIGNMENT:
            raise UndefinedBehaviour("a block of a descriptor does not start at a multiple of 16 bytes")
        shape = blocks.full(self._rounding, descriptor.block_shape, 0, "int32").shape
        axes = [index + start for index, start in zip(np.indices(shape), starts, strict=True)]
        places = tensor(
            sum(axis * step for axis, step in zip(axes, descriptor.strides, strict=True)), "int64"
        )
        inside = np.all([axis < n for axis, n in zip(axes, descriptor.shape, strict=True)], axis=0)
        return elementwise.binary(self._rounding, "+", descriptor.base, places), tensor(inside, "bool")

"""The global and the shared memory of the model. A kernel's addresses are numbers, which only this module resolves."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from typing import Any

import numpy as np

from ....core.case import Array
from .traps import DeviceFault, NotModelled

GLOBAL_START, SHARED_START = 2**40, 2**20
#: Where the tables of a math library seem to be.
UNMODELLED_START = 2**50
#: What memory holds before it is written. In each dtype, it is unlike a result.
JUNK = 0x5B
_GAP = 256
_READABLE, _WRITABLE = 1, 2
ATOMIC_OPERATIONS = {
    "add": np.add,
    "sub": np.subtract,
    "max": np.maximum,
    "min": np.minimum,
    "and": np.bitwise_and,
    "or": np.bitwise_or,
    "xor": np.bitwise_xor,
}


class Space:
    """Bytes that threads read and write. A subclass says which bytes an access of a thread means."""

    def __init__(self, size: int, insists_on_alignment: bool) -> None:
        self.data = np.full(size, JUNK, np.uint8)
        self._insists_on_alignment = insists_on_alignment

    def places(self, threads: Array, addresses: Array, size: int, right: int) -> Array:
        raise NotImplementedError

    def _checked_places(
        self, threads: Array, addresses: Array, size: int, right: int, alignment: int = 0
    ) -> Array:
        """Return `places`. An instruction of the GPU is aligned to its size, and one of LLVM says its `alignment`."""
        places, alignment = self.places(threads, addresses, size, right), min(alignment or size, size)
        if self._insists_on_alignment and (addresses % (alignment & -alignment)).any():
            raise DeviceFault(f"the kernel accesses {size} bytes at a misaligned address")
        return places

    def read(self, threads: Array, addresses: Array, size: int, alignment: int = 0) -> Array:
        return np.asarray(self.data[self._checked_places(threads, addresses, size, _READABLE, alignment)])

    def write(self, threads: Array, addresses: Array, data: Array, alignment: int = 0) -> None:
        self.data[self._checked_places(threads, addresses, data.shape[1], _WRITABLE, alignment)] = data

    def update(self, threads: Array, addresses: Array, values: Array, operation: str) -> Array:
        """Apply an atomic operation in the dtype of `values`, thread by thread, and return what each has found."""
        if operation not in ATOMIC_OPERATIONS:
            raise NotModelled(f"the atomic operation {operation}")
        places = self._checked_places(threads, addresses, values.shape[1] * values.itemsize, _WRITABLE)
        found, waiting = np.empty_like(values), np.arange(len(values))
        while len(waiting):
            firsts = np.unique(places[waiting, 0], return_index=True)[1]
            turn, waiting = waiting[firsts], np.delete(waiting, firsts)
            found[turn] = self.data[places[turn]].view(values.dtype)
            self.data[places[turn]] = ATOMIC_OPERATIONS[operation](found[turn], values[turn]).view(np.uint8)
        return found


class GlobalMemory(Space):
    """The buffers of a launch, with gaps between them. Any access outside them is a fault."""

    def __init__(
        self,
        buffers: Mapping[str, Array],
        outputs: Collection[str],
        unaligned: Collection[str],
        insists_on_alignment: bool,
    ) -> None:
        self._buffers, end = buffers, 0
        self._starts: dict[str, int] = {}
        for name, x in buffers.items():
            self._starts[name] = (end // _GAP + 2) * _GAP + x.itemsize * (name in unaligned)
            end = self._starts[name] + x.nbytes
        super().__init__(end + _GAP, insists_on_alignment)
        self._rights = np.zeros(len(self.data), np.uint8)
        for name, x in buffers.items():
            self.data[self._span(name)] = np.ascontiguousarray(x).view(np.uint8)
            self._rights[self._span(name)] = _WRITABLE if name in outputs else _READABLE

    def _span(self, name: str) -> slice:
        return slice(self._starts[name], self._starts[name] + self._buffers[name].nbytes)

    def address_of(self, name: str) -> int:
        return GLOBAL_START + self._starts[name]

    def contents(self, name: str) -> Array:
        return self.data[self._span(name)].copy().view(self._buffers[name].dtype)

    def places(self, threads: Array, addresses: Array, size: int, right: int) -> Array:
        places = addresses[:, None] + np.arange(-GLOBAL_START, size - GLOBAL_START)
        if (self._rights.take(places, mode="clip") < right).any():
            if (np.abs(addresses - UNMODELLED_START) < SHARED_START).any():
                raise NotModelled("the tables of a math library")
            raise DeviceFault(
                f"the kernel {'reads outside its buffers' if right == _READABLE else 'writes outside its outputs'}"
            )
        return places


class SharedMemory(Space):
    """The shared memory of several blocks. Triton lets idle threads reach beyond it, so that only gives junk."""

    def __init__(self, size: int, blocks: Array, insists_on_alignment: bool) -> None:
        """`blocks` has the block of each thread."""
        self._size, self._starts = size, blocks * (size + _GAP)
        super().__init__(int(self._starts.max()) + size + _GAP, insists_on_alignment)
        #: The copies that are under way: each with its places, its data, its threads and their groups.
        self._copies: list[tuple[Array, ...]] = []
        self._groups = np.zeros(len(blocks), np.int64)

    def places(self, threads: Array, addresses: Array, size: int, right: int) -> Array:
        offsets = np.minimum((addresses - SHARED_START) & 0xFFFFFFFF, self._size)
        return np.asarray((self._starts[threads] + offsets)[:, None] + np.arange(size))

    def start_copy(self, threads: Array, addresses: Array, data: Array) -> None:
        """Start an asynchronous copy. The bytes that it changes hold junk until its thread waits for it."""
        places = self._checked_places(threads, addresses, data.shape[1], _WRITABLE)
        self.data[places] = np.where(self.data[places] == data, data, JUNK)
        self._copies.append((places, data, threads, self._groups[threads]))

    def end_group(self, threads: Array) -> None:
        self._groups[threads] += 1

    def wait(self, threads: Array, pending_groups: int) -> None:
        """Finish the copies of these threads, but for those of their latest groups."""
        due: Any = np.zeros_like(self._groups)
        due[threads] = self._groups[threads] - pending_groups
        copies, self._copies = self._copies, []
        for copy in copies:
            places, data, owners, groups = copy
            done = groups < due[owners]
            self.data[places[done]] = data[done]
            if not done.all():
                self._copies.append(tuple(each[~done] for each in copy) if done.any() else copy)

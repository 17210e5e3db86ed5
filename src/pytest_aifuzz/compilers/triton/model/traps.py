"""What the threads that have stopped at one instruction hand to the model, and what can go wrong there."""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import Any

import ml_dtypes
import numpy as np

from ....core.case import Array

#: Each thread has a record of so many bytes. It starts with the number of its trap, which its operands follow.
RECORD_BYTES = 1024
_WORD = 8
_FLOAT_DTYPES = {"half": np.float16, "bfloat": ml_dtypes.bfloat16, "float": np.float32, "double": np.float64}


class NotModelled(Exception):
    """The kernel has an instruction that the model lacks, so it is not run."""


class DeviceFault(RuntimeError):
    """The compiled kernel does what its source does not, and what a GPU may punish."""


def layout_of(llvm_type: str) -> tuple[np.dtype[Any], int]:
    """Return the dtype and the number of the elements of an LLVM type."""
    vector = re.fullmatch(r"<(\d+) x (.*)>", llvm_type)
    name, count = (vector[2], int(vector[1])) if vector else (llvm_type, 1)
    if name.startswith("ptr"):
        return np.dtype(np.int64), count
    if name in _FLOAT_DTYPES:
        return np.dtype(_FLOAT_DTYPES[name]), count
    if name in ("i8", "i16", "i32", "i64") or llvm_type == "i1":
        return np.dtype(f"int{max(int(name[1:]), 8)}"), count
    raise NotModelled(f"an operand of the type {llvm_type}")


class Trap:
    """One kind of instruction that the model carries out, with the places of its operands and results in a record."""

    def __init__(
        self, name: str, operands: Sequence[str], results: Sequence[str], constraints: str = ""
    ) -> None:
        """`name` is that of a function or an instruction. With `constraints`, it is the text of inline PTX."""
        self.name, self.constraints = name, constraints
        self.operands, self.results = list(operands), list(results)
        self.layouts = [layout_of(each) for each in (*operands, *results)]
        self.starts = [_WORD]
        for dtype, count in self.layouts:
            self.starts.append(self.starts[-1] + -(-dtype.itemsize * count // _WORD) * _WORD)
        if self.starts[-1] > RECORD_BYTES:
            raise NotModelled("an instruction with very many operands")


class Stop:
    """The threads that have stopped at one trap. Each array has a row for each of them."""

    def __init__(self, machine: Any, trap: Trap, threads: Array, records: Array) -> None:
        self.machine, self.trap, self.threads = machine, trap, threads
        self._records = records

    def _field(self, index: int) -> Array:
        (dtype, count), start = self.trap.layouts[index], self.trap.starts[index]
        return self._records[:, start : start + dtype.itemsize * count]

    def raw(self, index: int) -> Array:
        """Return the bytes of an operand."""
        return self._field(index) & 1 if self.trap.operands[index] == "i1" else self._field(index)

    def vector(self, index: int, dtype: Any = None) -> Array:
        """Return the elements of an operand, in their own dtype or read as another."""
        return self.raw(index).view(self.trap.layouts[index][0] if dtype is None else dtype)

    def scalar(self, index: int) -> Array:
        return self.vector(index)[:, 0]

    def immediate(self, index: int) -> int:
        """Return an operand that must be the same in all threads."""
        values = self.scalar(index)
        if (values != values[0]).any():
            raise NotModelled(f"{self.trap.name} with an operand that differs between threads")
        return int(values[0])

    def result_bytes(self) -> int:
        return int(self._field(len(self.trap.operands)).shape[1])

    def give_raw(self, *results: Array) -> None:
        """Set the bytes of the results. Of wider values, the low bytes count."""
        for index, result in enumerate(results, len(self.trap.operands)):
            field = self._field(index)
            field[:] = (
                np.ascontiguousarray(result).reshape(len(field), -1).view(np.uint8)[:, : field.shape[1]]
            )

    def give(self, result: Any) -> None:
        """Set the one result, converted to its type."""
        self.give_raw(np.asarray(result).astype(self.trap.layouts[-1][0]))

    def by_warp(self, x: Array) -> Array:
        """Return the rows of whole warps with one axis for the warps and one for their lanes."""
        return x.reshape(-1, self.machine.warp_size, *x.shape[1:])

    def lanes(self) -> Array:
        return np.asarray(self.threads % self.machine.warp_size)

    def from_lanes(self, x: Array, sources: Any) -> Array:
        """Return for each thread the row of another lane of its warp."""
        return np.asarray(x[np.arange(len(x)) - self.lanes() + sources % self.machine.warp_size])

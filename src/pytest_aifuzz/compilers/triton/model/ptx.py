"""Carries out the inline PTX that Triton writes for memory, conversions and `mma.sync`."""

from __future__ import annotations

import re
from collections.abc import Callable
from typing import Any

import ml_dtypes
import numpy as np

from ....core.case import Array
from .common import THREAD, WARP
from .matrices import multiply_fragments
from .syntax import split_operands
from .traps import NotModelled, Stop, Trap

_PTX_FLOATS = {
    "f16": np.float16,
    "bf16": ml_dtypes.bfloat16,
    "f32": np.float32,
    "tf32": np.float32,
    "f64": np.float64,
    "e5m2": ml_dtypes.float8_e5m2,
    "e4m3": ml_dtypes.float8_e4m3fn,
}
_STATEMENT = re.compile(r"(?:@(\$\d+) )?([\w.:]+)\s*(.*)")


def ptx_layout(name: str) -> tuple[np.dtype[Any], int]:
    """Return the dtype and the number of the elements that a register of a PTX type holds."""
    single = name.removesuffix("x2")
    if single not in _PTX_FLOATS and not re.fullmatch("[bsu](8|16|32|64)", name):
        raise NotModelled(f"the PTX type {name}")
    dtype = _PTX_FLOATS.get(single) or f"{'int' if name[0] == 's' else 'uint'}{name[1:]}"
    return np.dtype(dtype), 1 + (single != name)


class Registers:
    """The operands of inline PTX, as eight bytes each, in the threads whose predicate holds."""

    def __init__(self, stop: Stop) -> None:
        self.stop, self.threads = stop, stop.threads
        outputs, constraints = len(stop.trap.results), stop.trap.constraints.split(",")
        self.words = np.zeros((len(stop.threads), outputs + len(stop.trap.operands), 8), np.uint8)
        self._active: Any = slice(None)
        for index, constraint in enumerate(constraints[outputs : self.words.shape[1]]):
            raw = stop.raw(index)
            self.words[:, outputs + index, : raw.shape[1]] = raw
            if constraint.isdigit():  # It shares the register of an output.
                self.words[:, int(constraint)] = self.words[:, outputs + index]

    def choose(self, predicate: str | None) -> None:
        self._active = self.words[:, int(predicate[1:]), 0] != 0 if predicate else slice(None)
        self.threads = self.stop.threads[self._active]

    def read(self, operand: str, size: int) -> Array:
        """Return the low bytes of a register or a number, or of each of several in braces."""
        parts = []
        for name in operand.strip("{} ").split(","):
            if "$" in name:
                parts.append(self.words[self._active, int(name.strip()[1:]), :size])
            else:
                parts.append(
                    np.full((len(self.threads), 1), int(name, 0) % 2**64, np.uint64).view(np.uint8)[:, :size]
                )
        return np.hstack(parts)

    def write(self, operand: str, data: Array) -> None:
        names = operand.strip("{} ").split(",")
        parts = np.ascontiguousarray(data).reshape(len(self.threads), len(names), -1).view(np.uint8)
        self.words[self._active, int(names[0][1:]) : int(names[0][1:]) + len(names), : parts.shape[2]] = parts
        if [int(name.strip()[1:]) for name in names] != list(
            range(int(names[0][1:]), int(names[-1].strip()[1:]) + 1)
        ):
            raise NotModelled("PTX whose results are out of order")

    def address(self, operand: str) -> Array:
        base, _, offset = operand.strip("[] ").partition("+")
        return self.read(base, 8).view(np.int64)[:, 0] + int(offset or "0")

    def space(self, words: list[str]) -> Any:
        if "global" in words or "shared" in words or "shared::cta" in words:
            return self.stop.machine.global_memory if "global" in words else self.stop.machine.shared_memory
        raise NotModelled(f"the PTX instruction {'.'.join(words)}")


def _register_bytes(name: str) -> int:
    dtype, count = ptx_layout(name)
    return dtype.itemsize * count


def _ptx_move(registers: Registers, words: list[str], target: str, source: str) -> None:
    registers.write(target, registers.read(source, _register_bytes(words[-1]) // (source.count(",") + 1)))


def _ptx_load(registers: Registers, words: list[str], targets: str, address: str, policy: str = "") -> None:
    size = _register_bytes(words[-1]) * (targets.count(",") + 1)
    registers.write(targets, registers.space(words).read(registers.threads, registers.address(address), size))


def _ptx_store(registers: Registers, words: list[str], address: str, sources: str, policy: str = "") -> None:
    data = registers.read(sources, _register_bytes(words[-1]))
    registers.space(words).write(registers.threads, registers.address(address), data)


def _ptx_reduce(registers: Registers, words: list[str], address: str, sources: str, *others: str) -> Array:
    operation = next((word for word in words if word in ("add", "max", "min", "and", "or", "xor")), words[-2])
    values = registers.read(sources, _register_bytes(words[-1])).view(ptx_layout(words[-1])[0])
    return np.asarray(
        registers.space(words).update(registers.threads, registers.address(address), values, operation)
    )


def _ptx_atomic(registers: Registers, words: list[str], targets: str, *operands: str) -> None:
    registers.write(targets, _ptx_reduce(registers, words, *operands))


def _ptx_copy(
    registers: Registers, words: list[str], target: str, source: str, size: str, *others: str
) -> None:
    """Start a `cp.async`. A thread that is to read no bytes copies zeros."""
    machine, count = registers.stop.machine, int(size, 0)
    wanted = registers.read(others[0] if others else size, 4).view(np.int32)[:, 0]
    if words[1:3] not in (["async", "ca"], ["async", "cg"]) or (wanted % count).any():
        raise NotModelled(f"the PTX instruction {'.'.join(words[:3])}")
    data, reads = np.zeros((len(wanted), count), np.uint8), wanted > 0
    data[reads] = machine.global_memory.read(
        registers.threads[reads], registers.address(source)[reads], count
    )
    machine.shared_memory.start_copy(registers.threads, registers.address(target), data)


def _ptx_convert(registers: Registers, words: list[str], target: str, *sources: str) -> None:
    *modes, new, old = words[1:]
    if modes == ["rna"] and new == "tf32":
        registers.write(target, (registers.read(sources[0], 4).view(np.uint32) + 0x1000) & 0xFFFFE000)
        return
    if not {"rn", "satfinite"}.issuperset(modes) or not {
        new.removesuffix("x2"),
        old.removesuffix("x2"),
    } <= set(_PTX_FLOATS):
        raise NotModelled(f"the PTX instruction {'.'.join(words)}")
    # Of two sources, the first goes into the upper half.
    data = np.hstack([registers.read(source, _register_bytes(old)) for source in reversed(sources)])
    values, dtype = data.view(ptx_layout(old)[0]).astype(np.float64), ptx_layout(new)[0]
    largest = float(ml_dtypes.finfo(dtype).max) if "satfinite" in modes else np.inf  # type: ignore[no-untyped-call]
    registers.write(target, values.clip(-largest, largest).astype(dtype))


def _ptx_multiply(registers: Registers, words: list[str], target: str, *sources: str) -> None:
    """Carry out `mma.sync`. Four lanes share a row of A, a column of B, and a row of the accumulator."""
    shape = re.fullmatch(r"m(8|16)n8k\d+", words[3])
    if not shape or words[4:6] != ["row", "col"] or len(sources) != 3:
        raise NotModelled(f"the PTX instruction {'.'.join(words[:4])}")
    halves, fragments = int(shape[1]) // 8, []
    for source, name in zip(sources, words[-3:], strict=True):
        dtype = ptx_layout(name)[0]
        raw = registers.read(source, max(dtype.itemsize, 4))
        raw = raw.view(np.uint32) & 0xFFFFE000 if name == "tf32" else raw
        fragments.append(
            raw.view(dtype).reshape(-1, 8, 4, source.count(",") + 1, max(4 // dtype.itemsize, 1))
        )
    a, b, c = fragments
    warps = len(a)
    rows = (
        a.reshape(warps, 8, 4, -1, halves, a.shape[-1])
        .transpose(0, 4, 1, 2, 3, 5)
        .reshape(warps, 8 * halves, -1)
    )
    product = (
        multiply_fragments(rows, b.reshape(warps, 8, -1))
        .reshape(warps, halves, 8, 4, 2)
        .transpose(0, 2, 3, 1, 4)
    )
    registers.write(target, (product.reshape(c.shape) + c).astype(ptx_layout(words[-4])[0]))


_PTX_INSTRUCTIONS: dict[str, Callable[..., Any]] = {
    "mov": _ptx_move,
    "ld": _ptx_load,
    "st": _ptx_store,
    "red": _ptx_reduce,
    "atom": _ptx_atomic,
    "cp": _ptx_copy,
    "cvt": _ptx_convert,
    "mma": _ptx_multiply,
    "createpolicy": lambda *arguments: None,
}


def inline_ptx(trap: Trap) -> tuple[str, Callable[[Stop], None]]:
    """Return the scope of some inline PTX, and the function that carries it out."""
    statements = []
    for text in re.sub(r"\\0[9A]", " ", trap.name).strip().removeprefix("{").split(";"):
        if text.strip(" }"):
            found = _STATEMENT.fullmatch(text.strip())
            words = found[2].split(".") if found else [""]
            if not found or words[0] not in _PTX_INSTRUCTIONS or "bulk" in words:
                raise NotModelled(
                    f"the PTX instruction {'.'.join(words[: 3 if 'bulk' in words else 1]) or text.split()[0]}"
                )
            statements.append((found[1], words, split_operands(found[3])))

    def run(stop: Stop) -> None:
        registers = Registers(stop)
        for predicate, words, operands in statements:
            registers.choose(predicate)
            if len(registers.threads):
                _PTX_INSTRUCTIONS[words[0]](registers, words, *operands)
        stop.give_raw(*registers.words.swapaxes(0, 1)[: len(trap.results)])

    return WARP if "mma." in trap.name else THREAD, run

"""The instructions that the model carries out alike for both vendors.

A table of instructions maps a pattern for the name of a trap to a scope and a function. The function gets the threads
that have stopped, and the groups of the pattern.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from .memory import Space
from .traps import NotModelled, Stop

#: The scopes: which threads must have reached an instruction before it is carried out.
THREAD, WARP, BLOCK = "thread", "warp", "block"
Instructions = dict[str, tuple[str, Callable[..., Any]]]


def space_of(stop: Stop, operand: int) -> Space:
    """Return the memory that an operand points into."""
    spaces = {
        "ptr addrspace(1)": "global_memory",
        "ptr addrspace(4)": "global_memory",
        "ptr addrspace(3)": "shared_memory",
    }
    if stop.trap.operands[operand] not in spaces:
        raise NotModelled(f"an access through a {stop.trap.operands[operand]}")
    space: Space = getattr(stop.machine, spaces[stop.trap.operands[operand]])
    return space


def do_nothing(stop: Stop) -> None:
    """Carry out an instruction that only orders or schedules others."""


def computing(function: Callable[..., Any]) -> tuple[str, Callable[[Stop], None]]:
    """Return the entry for an instruction that is a function of floats."""

    def compute(stop: Stop) -> None:
        stop.give(
            function(*(stop.vector(index).astype(np.longdouble) for index in range(len(stop.trap.operands))))
        )

    return THREAD, compute


def give_thread_id(stop: Stop, axis: str) -> None:
    stop.give(stop.machine.thread_ids[stop.threads] * (axis == "x"))


def give_block_id(stop: Stop, axis: str) -> None:
    stop.give(stop.machine.block_ids[stop.threads, "xyz".index(axis)])


def give_ballot(stop: Stop) -> None:
    votes = stop.by_warp(
        stop.scalar(len(stop.trap.operands) - 1).astype(np.uint64) << stop.lanes().astype(np.uint64)
    )
    stop.give_raw(np.repeat(votes.sum(axis=1), stop.machine.warp_size))


def _load(stop: Stop, alignment: str) -> None:
    stop.give_raw(space_of(stop, 0).read(stop.threads, stop.scalar(0), stop.result_bytes(), int(alignment)))


def _store(stop: Stop, alignment: str) -> None:
    space_of(stop, 0).write(stop.threads, stop.scalar(0), stop.raw(1), int(alignment))


def _atomic_rmw(stop: Stop, prefix: str, operation: str) -> None:
    values = stop.vector(1, f"u{stop.vector(1).itemsize}" if prefix == "u" else None)
    stop.give_raw(space_of(stop, 0).update(stop.threads, stop.scalar(0), values, operation))


def _divide(stop: Stop, sign: str, operation: str) -> None:
    dtype = f"{'i' if sign == 's' else 'u'}{stop.vector(0).itemsize}"
    x, y = stop.vector(0, dtype), stop.vector(1, dtype)
    remainder = np.fmod(x, y)
    stop.give_raw(remainder if operation == "rem" else (x - remainder) // y)


LLVM_INSTRUCTIONS: Instructions = {
    r"load align (\d+)": (THREAD, _load),
    r"store align (\d+)": (THREAD, _store),
    r"atomicrmw ([uf]?)(\w+)": (THREAD, _atomic_rmw),
    "([su])(div|rem)": (THREAD, _divide),
    r"llvm\.canonicalize\..*": (THREAD, lambda stop: stop.give_raw(stop.raw(0))),
}

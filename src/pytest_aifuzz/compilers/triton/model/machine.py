"""Launches a compiled kernel in the model.

One warp runs as far as it can, up to a barrier, before the next has its turn. A GPU may do that too, and it makes a
missing barrier show each time. The lanes of a warp keep in step.
"""

from __future__ import annotations

import itertools
import math
import re
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from ....core.case import Array
from ....programs.triton.targets import is_amd, warp_size
from .amd import AMD_INSTRUCTIONS, HIDDEN_ARGUMENTS
from .common import BLOCK, LLVM_INSTRUCTIONS, WARP
from .memory import GlobalMemory, SharedMemory
from .nvidia import NVIDIA_INSTRUCTIONS
from .ptx import inline_ptx
from .threads import FINISHED, NOT_STARTED, Threads
from .translation import Translation, float_literal
from .traps import NotModelled, Stop, Trap

#: So many threads exist at once. A larger grid runs in parts.
_MOST_THREADS = 2048
#: About ten seconds' worth.
_MOST_STOPS = 150_000


def instruction_of(trap: Trap) -> tuple[str, Callable[[Stop], Any]]:
    """Return the scope of a trap, and the function that carries it out."""
    if trap.constraints:
        return inline_ptx(trap)
    for prefix, table in (
        ("llvm.nvvm.", NVIDIA_INSTRUCTIONS),
        ("llvm.amdgcn.", AMD_INSTRUCTIONS),
        ("", LLVM_INSTRUCTIONS),
    ):
        for pattern, (scope, function) in table.items() if trap.name.startswith(prefix) else ():
            if found := re.fullmatch(pattern, trap.name.removeprefix(prefix)):
                return scope, lambda stop: function(stop, *found.groups())  # noqa: B023
    raise NotModelled(trap.name or "inline assembly")


class Machine:
    """One launch. Threads are numbered by their warp first, so that the same warp of all blocks runs at once."""

    def __init__(self, compiled: Any, launch: Mapping[str, Any], buffers: Mapping[str, Array]) -> None:
        """Translate and build the kernel that `triton.compile` has given."""
        self._metadata, self._outputs = compiled.metadata, launch["outputs"]
        if self._metadata.num_ctas > 1 or self._metadata.num_warps != launch.get("num_warps", 4):
            raise NotModelled("clusters of blocks, or specialised warps")
        self.warp_size, self._warps = warp_size(launch["target"]), self._metadata.num_warps
        self.grid = (*launch["grid"], 1, 1)[:3]
        self._is_strict = not is_amd(launch["target"])
        block_size = self._warps * self.warp_size
        hidden = np.array([*self.grid, block_size + 2**16, 1, 0], np.uint32)
        unaligned = launch.get("unaligned", ())
        self.global_memory = GlobalMemory(
            {**buffers, HIDDEN_ARGUMENTS: hidden}, self._outputs, unaligned, self._is_strict
        )
        translation = Translation(compiled.asm["llir"])
        self._traps = translation.traps
        self._instructions: dict[Trap, tuple[str, Callable[[Stop], Any]]] = {}
        self._blocks_at_once = min(math.prod(self.grid), _MOST_THREADS // block_size)
        given = [name for name, kind in compiled.src.signature.items() if kind != "constexpr"]
        # Pointers to scratch memory follow, which only instructions that the model lacks would use.
        pairs = itertools.zip_longest(translation.parameters, given)
        arguments = ", ".join(self._argument(llvm_type, name, launch) for llvm_type, name in pairs)
        call = f"call void @{translation.kernel}({arguments})"
        self._threads = Threads(translation.text, call, self._blocks_at_once * block_size)
        self._stops = 0

    def _argument(self, llvm_type: str, name: str | None, launch: Mapping[str, Any]) -> str:
        if llvm_type.startswith("ptr"):
            return f"{llvm_type} inttoptr (i64 {self.global_memory.address_of(name) if name else 0} to {llvm_type})"
        value = launch["values"][name]
        return f"{llvm_type} {int(value) if llvm_type.startswith('i') else float_literal(value, llvm_type)}"

    def run(self) -> list[Array]:
        """Run the whole grid, and return the outputs."""
        blocks = np.array(list(itertools.product(*map(range, self.grid))))
        with np.errstate(all="ignore"):
            for start in range(0, len(blocks), self._blocks_at_once):
                self._run_blocks(blocks[start : start + self._blocks_at_once])
        return [self.global_memory.contents(name) for name in self._outputs]

    def _run_blocks(self, ids: Array) -> None:
        warps, blocks, lanes = np.indices((self._warps, len(ids), self.warp_size)).reshape(3, -1)
        self.thread_ids, self.block_ids = warps * self.warp_size + lanes, ids[blocks]
        self.shared_memory = SharedMemory(self._metadata.shared, blocks, self._is_strict)
        threads = np.arange(len(warps))
        traps = self._threads.traps[: len(threads)]
        traps[:] = NOT_STARTED
        while (traps != FINISHED).any():
            for warp in reversed(np.split(threads, self._warps)):
                self._threads.resume(warp[traps[warp] != FINISHED])
                self._run_to_barrier(warp)

    def _run_to_barrier(self, warp: Array) -> None:
        """Run one warp of each block until its threads have all reached a barrier or their end."""
        span = slice(warp[0], warp[-1] + 1)
        traps, records = self._threads.traps[span], self._threads.records[span]
        at_barrier = np.zeros(len(warp), bool)
        while True:
            number, chosen = self._next_stop(traps, at_barrier)
            if number == FINISHED:
                return
            self._stops += 1
            if self._stops > _MOST_STOPS:
                raise NotModelled("a run of this length")
            trap = self._traps[number]
            scope, carry_out = self._instruction(trap)
            used = records[chosen, : trap.starts[-1]]
            carry_out(Stop(self, trap, warp[chosen], used))
            if scope == BLOCK:
                at_barrier[chosen] = True
                continue
            if not isinstance(chosen, slice):
                records[chosen, : trap.starts[-1]] = used
            self._threads.resume(warp[chosen])

    def _next_stop(self, traps: Array, at_barrier: Array) -> tuple[int, Any]:
        """Return the earliest trap that can be carried out, and its threads. So those that have parted join again."""
        if not at_barrier.any() and (traps == traps[0]).all():
            return int(traps[0]), slice(None)
        numbers = np.unique(traps[~at_barrier & (traps != FINISHED)]).tolist()
        for number in numbers:
            chosen = (traps == number) & ~at_barrier
            if self._instruction(self._traps[number])[0] == WARP:
                chosen = np.repeat(chosen.reshape(-1, self.warp_size).all(axis=1), self.warp_size)
            if chosen.any():
                return number, chosen
        if numbers:
            raise NotModelled(f"{self._traps[numbers[0]].name} for a part of a warp")
        return FINISHED, None

    def _instruction(self, trap: Trap) -> tuple[str, Callable[[Stop], Any]]:
        if trap not in self._instructions:
            self._instructions[trap] = instruction_of(trap)
        return self._instructions[trap]

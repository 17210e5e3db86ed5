"""Runs a large kernel with NumPy, many iterations at a time. It means the same as `interpreter`.

A loop whose iterations look independent becomes lanes of arrays. That is a guess, so every access is checked against
it, and if two iterations do share an element the run starts again with that loop taken in order.
"""

from __future__ import annotations

import math
import random
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from ...core.case import Array
from ...core.errors import Unevaluable
from . import nodes as n
from . import trees
from .lane_arithmetic import LaneArithmetic, Lanes, Memory
from .memory import MAX_LANE_ELEMENTS, UndefinedBehaviour, Written

MAX_STEPS = 40_000_000
#: A statement takes about as long for one lane as for this many.
_OVERHEAD = 500
_MAX_LANES = 2**16
#: The part of a block that is run, where the two run in loops of their own.
_INITS, _BODIES = "inits", "bodies"


class _Dependent(Exception):
    """The iterations of a loop cannot be lanes."""

    def __init__(self, loop: n.Loop, buffer: str) -> None:
        self.loop, self.buffer = loop, buffer


class _LaneClaims:
    """Records which iteration of a loop has last written and read each element.

    Iterations have ever greater numbers.
    """

    def __init__(self, loop: n.Loop, shared: set[str], start: int) -> None:
        self.loop, self.key = loop, f"iteration of {id(loop)}"
        self._shared = shared
        #: Less than this is from before the loop began, and this itself stands for several readers.
        self._start = start

    def touch(self, memory: Memory, places: Any, lanes: Lanes, writes: bool) -> None:
        """Record an access by each lane. Raises `_Dependent` if one iteration writes what another uses."""
        if memory.name not in self._shared:
            return
        if self.key not in memory.claims:
            memory.claims[self.key] = np.zeros((2, memory.values.size), np.int32)
        writers, readers = memory.claims[self.key]
        places, now = np.broadcast_arrays(np.atleast_1d(places), lanes[self.key])
        foreign_writer = self._is_foreign(writers[places], now)
        foreign_reader = self._is_foreign(readers[places], now)
        own = writers if writes else readers
        own[places] = now
        several = foreign_reader | (own[places] != now)
        if foreign_writer.any() or (writes and several.any()):
            raise _Dependent(self.loop, memory.name)
        if not writes:
            readers[places[several]] = self._start

    def _is_foreign(self, last: Array, now: Array) -> Array:
        """Return for each element whether another iteration of this run of the loop has used it."""
        return np.logical_and(last >= self._start, last != now)  # type: ignore[no-any-return]


def run(
    kernel: n.Kernel,
    inputs: Mapping[str, Array],
    sizes: Mapping[str, int],
    backwards: bool,
    noise: float,
    rng: random.Random | None,
) -> dict[str, Written]:
    """Do what `interpreter.checked_run` does, for a kernel without `while`, `break` and `continue`."""
    in_order = {
        id(loop) for loop in trees.walk(kernel.body) if isinstance(loop, n.Loop) and _looks_ordered(loop)
    }
    while True:
        try:
            with np.errstate(all="ignore"):
                return _LaneMachine(kernel, in_order, backwards, noise, rng).run(inputs, sizes)
        except _Dependent as found:
            if _is_concurrent(found.loop):
                problem = (
                    f"a race: iterations of the loop {found.loop.name} share an element of {found.buffer}"
                )
                raise UndefinedBehaviour(problem) from None
            in_order.add(id(found.loop))
        except KeyError as error:
            raise Unevaluable(f"{error.args[0]} has no value") from None


def rounds(body: Sequence[n.Statement], iterations: Callable[[n.Loop], int]) -> int:
    """Return about how many stores are run one after another, each for all its lanes at once."""
    total = 0
    for statement in body:
        if isinstance(statement, n.Store):
            total += 1
            continue
        inner = statement.body if isinstance(statement, n.Block) else trees.children(statement)
        is_ordered = isinstance(statement, n.Loop) and (_looks_ordered(statement) or _may_scan(statement))
        total += rounds(inner, iterations) * (iterations(statement) if is_ordered else 1)  # type: ignore[arg-type]
    return total


def _may_scan(loop: n.Loop) -> bool:
    """Return whether a store in the loop reads another element of its own buffer."""
    return any(
        term.op == "load" and term.text == store.buffer and term.operands != store.indices
        for store in trees.walk(loop.body)
        if isinstance(store, n.Store)
        for term in trees.terms(store.value)
    )


def _is_concurrent(loop: n.Loop) -> bool:
    return loop.kind not in ("serial", "unroll")


def _shared_buffers(loop: n.Loop) -> set[str]:
    """Return the buffers that a loop writes, and that outlive an iteration."""
    return set(trees.written_buffers(loop.body)) - set(trees.buffers(n.Kernel((), loop.body)))


def _looks_ordered(loop: n.Loop) -> bool:
    """Return whether some store goes to the same place in each iteration, as in a reduction."""
    if _is_concurrent(loop):
        return False
    varying, shared = {loop.name}, _shared_buffers(loop)
    for statement in trees.walk(loop.body):
        for holder in (statement, *getattr(statement, "axes", ())):
            if isinstance(holder, n.Axis | n.Let) and not varying.isdisjoint(n.variables(holder.value)):
                varying.add(holder.name)
        if isinstance(statement, n.Store) and statement.buffer in shared:
            used = {name for index in statement.indices for name in n.variables(index)}
            if varying.isdisjoint(used):
                return True
    return False


class _LaneMachine(LaneArithmetic):
    """Runs a kernel once.

    The loops whose ids are in `in_order` take one iteration at a time, and the rest are lanes.
    """

    def __init__(
        self, kernel: n.Kernel, in_order: set[int], backwards: bool, noise: float, rng: random.Random | None
    ) -> None:
        super().__init__(kernel.index, noise, rng)
        self._kernel, self._in_order, self._backwards = kernel, in_order, backwards
        self._left = MAX_STEPS
        self._iterations = 1
        self._shared: dict[int, set[str]] = {}

    def run(self, inputs: Mapping[str, Array], sizes: Mapping[str, int]) -> dict[str, Written]:
        """Run the kernel, and return the parameters that it writes."""
        kernel, lanes = self._kernel, Lanes(1, dict(sizes))
        for buffer in kernel.parameters:
            if buffer.name not in inputs:
                continue
            memory, self.dtypes[buffer.name] = Memory.of(buffer.name, inputs[buffer.name]), buffer.dtype
            lanes.values[buffer.name] = memory.values[0] if buffer.scope == n.BY_VALUE else memory
        fresh = [buffer for buffer in (*kernel.parameters, *kernel.buffers) if buffer.name not in inputs]
        self._body([*map(n.Allocate, fresh), *kernel.body], lanes)
        return {buffer.name: lanes[buffer.name].result() for buffer in trees.outputs(kernel)}

    def _body(self, statements: Sequence[n.Statement], lanes: Lanes) -> None:
        """Run the statements, and raise a fault once it is certain."""
        if not lanes.count:
            return
        for statement in statements:
            self._statement(statement, lanes)
            # Until the lanes are known to be independent, a fault may be one of their order.
            if self.fault and not self.claims:
                raise self.fault

    def _statement(self, s: n.Statement, lanes: Lanes) -> None:
        """Run any statement in all the lanes."""
        self._left -= _OVERHEAD + (lanes.count if isinstance(s, n.Store) else 0)
        if self._left < 0:
            raise Unevaluable(f"a kernel takes more than the limit of {MAX_STEPS:,} steps")
        if isinstance(s, n.Store):
            self._store(s, lanes)
        elif isinstance(s, n.Loop):
            self._nest(s, lanes)
        elif isinstance(s, n.Block):
            self._block(s, lanes)
        elif isinstance(s, n.Let):
            lanes.values[s.name], self.dtypes[s.name] = self.converted(s.value, s.dtype, lanes), s.dtype
        elif isinstance(s, n.Allocate):
            self._allocate(s.buffer, lanes)
        elif isinstance(s, n.Prefetch):
            self._body(s.body, lanes)
        elif isinstance(s, n.Branch):
            condition = self.converted(s.condition, "bool", lanes)
            self._body(s.then, lanes.where(condition))
            self._body(s.otherwise, lanes.where(np.logical_not(condition)))
        elif isinstance(s, n.Assume):
            if not np.all(self.value(s.condition, lanes)):
                self.fail(UndefinedBehaviour("a false assumption"))
        else:
            raise Unevaluable("the interpreter takes while, break and continue only in small kernels")

    def _store(self, store: n.Store, lanes: Lanes) -> None:
        """Write an element in each lane, and tell the loops that run as lanes."""
        memory = lanes[store.buffer]
        places = self.places(memory, store.indices, lanes)
        value = self.converted(store.value, memory.dtype, lanes)
        for claims in self.claims:
            claims.touch(memory, places, lanes, True)
        places, value = np.broadcast_arrays(places, value)
        memory.values[places], memory.written[places] = value, True

    def _allocate(self, buffer: n.Buffer, lanes: Lanes) -> None:
        """Make a buffer of which each lane has a copy of its own."""
        extents = [self.value(extent, lanes) for extent in buffer.shape]
        shape = [int(np.max(extent)) for extent in extents]
        uneven = any(np.min(extent) != size for extent, size in zip(extents, shape, strict=True))
        if min(shape, default=0) < 0 or uneven or math.prod(shape) * lanes.count > MAX_LANE_ELEMENTS:
            if serial := [claims.loop for claims in self.claims if not _is_concurrent(claims.loop)]:
                raise _Dependent(serial[0], buffer.name)
            raise Unevaluable(
                f"{buffer.name} has a negative extent, or more than {MAX_LANE_ELEMENTS:,} elements"
            )
        self._left -= math.prod(shape) * lanes.count // 20
        lanes.values[buffer.name] = Memory(buffer.name, shape, buffer.dtype, lanes.count)
        lanes.values[f"start of {buffer.name}"] = (
            np.arange(lanes.count) * math.prod(shape) if lanes.count > 1 else 0
        )

    def _nest(self, top: n.Loop, lanes: Lanes) -> None:
        """Run a loop, and in a backwards run a nest around one block in another order.

        A block's axes promise that its init can run first, and the rest in any order but for scans.
        """
        loops, body = trees.nest(top)
        if not (self._backwards and len(body) == 1 and isinstance(block := body[0], n.Block)):
            for inner in self._iterations_of([top], lanes):
                self._body(top.body, inner)
            return
        ordered = {name for axis in block.axes if axis.ordered for name in n.variables(axis.value)}
        if block.init:
            for inner in self._iterations_of(loops, lanes):
                self._block(block, inner, _INITS)
        for inner in self._iterations_of(loops, lanes, {loop.name for loop in loops} - ordered):
            self._block(block, inner, _BODIES)

    def _iterations_of(self, loops: Sequence[n.Loop], lanes: Lanes, reverse: Any = ()) -> Iterator[Lanes]:
        """Yield the lanes for each run of the innermost body. The loops named in `reverse` go backwards."""
        if not loops:
            yield lanes
            return
        loop, rest = loops[0], loops[1:]
        start, counts = self.value(loop.start, lanes), -(-self.value(loop.extent, lanes) // loop.step)
        count, in_order = int(np.max(counts)), id(loop) in self._in_order
        width = 1 if in_order else max(_MAX_LANES // lanes.count, 1)
        self.dtypes.pop(loop.name, None)
        if not in_order:
            if id(loop) not in self._shared:
                self._shared[id(loop)] = _shared_buffers(loop)
            claims = _LaneClaims(loop, self._shared[id(loop)], self._iterations)
            self.claims.append(claims)
            self._iterations += 1
        firsts = range(0, count, width)
        if loop.name in reverse:
            firsts = firsts[::-1]
        for first in firsts:
            self._left -= _OVERHEAD
            if in_order:
                inner = lanes.where(first < counts)
                inner.values[loop.name] = inner.taken(start) + first * loop.step
            else:
                inner, steps = lanes.repeated(np.clip(counts - first, 0, width))
                inner.values[loop.name] = inner.taken(start) + (first + steps) * loop.step
                inner.values[claims.key] = np.arange(self._iterations, self._iterations + inner.count)
                self._iterations += inner.count
            if self._left < 0 or self._iterations > 2**30:
                raise Unevaluable(f"a kernel takes more than the limit of {MAX_STEPS:,} steps")
            if inner.count:
                yield from self._iterations_of(rest, inner, reverse)
        if not in_order:
            self.claims.pop()

    def _block(self, block: n.Block, lanes: Lanes, only: str = "") -> None:
        """Run a block, or `only` its init or its body, in the lanes where its predicate holds."""
        lanes = lanes.where(
            True if block.predicate is None else self.converted(block.predicate, "bool", lanes)
        )
        if not lanes.count:
            return
        first: Any = True
        for axis in block.axes:
            value = lanes.values[axis.name] = self.value(axis.value, lanes)
            self.dtypes.pop(axis.name, None)
            offset = value if axis.start == 0 else value - self.value(axis.start, lanes)
            if np.min(offset) < 0 or np.any(offset >= self.value(axis.extent, lanes)):
                self.fail(UndefinedBehaviour(f"out of bounds: the axis {axis.name} leaves its range"))
            if axis.reduces:
                first = first & (offset == 0)
        self._body([*map(n.Allocate, block.buffers)], lanes)
        if only != _BODIES and block.init:
            self._body(block.init, lanes.where(first))
        if only != _INITS:
            self._body(block.body, lanes)

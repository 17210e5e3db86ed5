"""Runs a kernel one element at a time. It shares nothing with TVM."""

from __future__ import annotations

import random
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from ...core.case import Array
from ...core.errors import Unevaluable
from . import lanes, trees
from . import nodes as n
from .arithmetic import Arithmetic
from .memory import Cells, Claims, Overflow, UndefinedBehaviour, Written
from .scalars import evaluate

MAX_STEPS = 300_000
#: From this many steps on, a kernel is run in lanes.
_LARGE = 20_000
#: From this many on, it is if that looks quicker.
_MIDDLING = 2_000
#: What a store costs in lanes, for each round and for each lane. The unit is one store of the scalar machine.
_ROUND_COST, _LANE_COST = 25, 0.02
#: How many iterations a loop is taken to have if its extent varies.
_SHORT_LOOP = 8
#: Gives "break" or "continue" if it met one.
_Action = Callable[[], str | None]
#: The part of a block that is run, where the two run in loops of their own.
_INITS, _BODIES = "inits", "bodies"


def run(kernel: n.Kernel, arrays: Sequence[Array]) -> None:
    """Run a generated Relax program's kernel without the strict checks, and write to the last of `arrays`.

    Raises `IndexError` if the kernel leaves a buffer.
    """
    given = dict(zip((buffer.name for buffer in kernel.parameters), arrays, strict=True))
    for name, cells in _ScalarMachine(kernel, strict=False).run(given).items():
        given[name][...] = cells.result().values


def checked_run(
    kernel: n.Kernel,
    inputs: Mapping[str, Array],
    *,
    sizes: Mapping[str, int] = {},
    backwards: bool = False,
    noise: float = 0,
    rng: random.Random | None = None,
) -> dict[str, Written]:
    """Run a kernel, and return the parameters that it writes.

    Raises `UndefinedBehaviour` for bounds, initialisation, races and overflow. `sizes` has the symbolic extents
    that no input gives. With `backwards`, the blocks run in another order that their axes allow.
    """
    sizes = {**sizes, **trees.symbols_of(kernel, inputs)}
    steps = steps_of(kernel.body, sizes)
    if steps > lanes.MAX_STEPS:
        raise Unevaluable(f"a kernel takes more than the limit of {lanes.MAX_STEPS:,} steps")
    irregular = _is_irregular(kernel)
    if not irregular and max(steps, sum(array.size for array in inputs.values()) // 10) >= _LARGE:
        return lanes.run(kernel, inputs, sizes, backwards, noise, rng)
    if not irregular and steps >= _MIDDLING and _cost_in_lanes(kernel, sizes) < steps:
        try:
            return lanes.run(kernel, inputs, sizes, backwards, noise, rng)
        except UndefinedBehaviour:
            raise
        except Unevaluable:
            pass  # Only the scalar machine has the widest integers.
    machine = _ScalarMachine(kernel, True, backwards, noise, rng)
    machine.scope |= sizes
    return {name: cells.result() for name, cells in machine.run(inputs).items()}


def cost(kernel: n.Kernel, sizes: Mapping[str, int]) -> float:
    """Return about what `checked_run` costs, in stores of the scalar machine."""
    steps = steps_of(kernel.body, sizes)
    if steps < _MIDDLING or _is_irregular(kernel):
        return steps
    in_lanes = _cost_in_lanes(kernel, sizes)
    return in_lanes if steps >= _LARGE else min(steps, in_lanes)


def _is_irregular(kernel: n.Kernel) -> bool:
    return any(isinstance(statement, n.While | n.Jump) for statement in trees.walk(kernel.body))


def _cost_in_lanes(kernel: n.Kernel, sizes: Mapping[str, int]) -> float:
    rounds = lanes.rounds(kernel.body, lambda loop: _iterations(loop, sizes))
    return rounds * _ROUND_COST + steps_of(kernel.body, sizes) * _LANE_COST


def steps_of(body: Sequence[n.Statement], sizes: Mapping[str, int]) -> int:
    """Return about how many stores are run. A loop whose extent varies counts as a short one."""
    total = 0
    for statement in body:
        if isinstance(statement, n.Store):
            total += 1
        elif isinstance(statement, n.Loop):
            total += _iterations(statement, sizes) * steps_of(statement.body, sizes)
        else:
            inner = statement.body if isinstance(statement, n.Block) else trees.children(statement)
            total += steps_of(inner, sizes)
    return total


def _iterations(loop: n.Loop, sizes: Mapping[str, int]) -> int:
    with suppress(Unevaluable, ArithmeticError, LookupError, ValueError):
        return max(int(evaluate(loop.extent, sizes)) // loop.step, 1)
    return _SHORT_LOOP


class _ScalarMachine(Arithmetic):
    """Compiles a kernel's statements into closures, and runs those."""

    def __init__(
        self,
        kernel: n.Kernel,
        strict: bool,
        backwards: bool = False,
        noise: float = 0,
        rng: random.Random | None = None,
    ) -> None:
        super().__init__(kernel.index, strict, noise, rng)
        self._kernel = kernel
        self._backwards = backwards
        self._left = MAX_STEPS

    def run(self, inputs: Mapping[str, Array]) -> dict[str, Cells]:
        """Run the kernel, and return the parameters that it writes."""
        kernel, scope = self._kernel, self.scope
        for buffer in kernel.parameters:
            self.dtypes[buffer.name] = buffer.dtype
            if (array := inputs.get(buffer.name)) is not None:
                cells = Cells.of(buffer.name, array)
                scope[buffer.name] = cells.values[0] if buffer.scope == n.BY_VALUE else cells
                scope |= {
                    d: size for d, size in zip(buffer.shape, array.shape, strict=True) if isinstance(d, str)
                }
                self.dtypes[buffer.name] = cells.dtype
        fresh = [buffer for buffer in (*kernel.parameters, *kernel.buffers) if buffer.name not in inputs]
        try:
            with np.errstate(all="ignore"):
                self._body([*map(n.Allocate, fresh), *kernel.body])()
        except KeyError as error:
            raise Unevaluable(f"{error.args[0]} has no value") from None
        except (ZeroDivisionError, OverflowError, ValueError) as error:
            if not self._strict:
                raise
            raise Overflow(str(error)) from None
        return {buffer.name: scope[buffer.name] for buffer in trees.outputs(kernel)}

    def _spend(self, steps: int) -> None:
        self._left -= steps
        if self._left < 0:
            raise Unevaluable(f"a kernel takes more than the limit of {MAX_STEPS:,} steps")

    def _body(self, statements: Sequence[n.Statement]) -> _Action:
        """Return an action that runs the statements until one of them jumps."""
        actions = [self._statement(statement) for statement in statements]
        if len(actions) == 1:
            return actions[0]

        def body() -> str | None:
            for action in actions:
                if jump := action():
                    return jump
            return None

        return body

    def _statement(self, s: n.Statement) -> _Action:
        """Return the action of any statement."""
        if isinstance(s, n.Store):
            return self._store(s)
        if isinstance(s, n.Loop):
            return self._reordered(s) or self._loop(s, self._body(s.body))
        if isinstance(s, n.Block):
            return self._block(s)
        if isinstance(s, n.Let):
            value, self.dtypes[s.name] = self.converted(s.value, s.dtype), s.dtype
            return lambda: self.scope.__setitem__(s.name, value())
        if isinstance(s, n.Allocate):
            return self._allocate(s.buffer)
        if isinstance(s, n.Prefetch):
            return self._body(s.body)
        if isinstance(s, n.Jump):
            return lambda: s.word
        condition = self.code(s.condition)
        if isinstance(s, n.Branch):
            then, otherwise = self._body(s.then), self._body(s.otherwise)
            return lambda: then() if condition() else otherwise()
        if isinstance(s, n.While):
            return self._while(condition, self._body(s.body))

        def assume() -> None:
            if not condition():
                raise UndefinedBehaviour("a false assumption")

        return assume

    def _allocate(self, buffer: n.Buffer) -> _Action:
        """Return an action that makes a fresh buffer, which in a strict run has no values yet."""
        extents, self.dtypes[buffer.name] = [self.code(extent) for extent in buffer.shape], buffer.dtype

        def allocate() -> None:
            cells = Cells(buffer.name, [e() for e in extents], buffer.dtype, None if self._strict else 0)
            self._spend(len(cells.values) // 100)
            self.scope[buffer.name] = cells

        return allocate

    def _store(self, store: n.Store) -> _Action:
        """Return an action that writes an element, and tells the concurrent loops around it."""
        scope, claims, name = self.scope, self.claims, store.buffer
        indices = [self.code(index) for index in store.indices]
        value = self.converted(store.value, self.dtypes[name])

        def action() -> None:
            cells = scope[name]
            place = cells.place(indices)
            cells.values[place] = value()
            for claim in claims:
                claim.touch(cells, place, True)

        return action

    def _while(self, condition: Callable[[], Any], body: _Action) -> _Action:
        """Return the action of a `while` loop, each of whose iterations counts against the limit of steps."""

        def action() -> None:
            while condition():
                self._spend(1)
                if body() == "break":
                    break

        return action

    def _loop(self, loop: n.Loop, body: _Action, reverse: bool = False) -> _Action:
        """Return an action that runs `body` for each iteration. In a concurrent loop it looks for races."""
        scope, start, extent = self.scope, self.code(loop.start), self.code(loop.extent)
        concurrent = self._strict and loop.kind not in ("serial", "unroll")
        self.dtypes.pop(loop.name, None)

        def action() -> None:
            values = range(start(), start() + extent(), loop.step)
            self._spend(len(values))
            claims = Claims(loop.name)
            if concurrent:
                self.claims.append(claims)
            if reverse:
                values = values[::-1]
            for value in values:
                scope[loop.name] = claims.iteration = value
                jump = body()
                if jump and concurrent:
                    raise UndefinedBehaviour(f"a race: {jump} in the concurrent loop {loop.name}")
                if jump == "break":
                    break
            if concurrent:
                self.claims.pop()

        return action

    def _reordered(self, top: n.Loop) -> _Action | None:
        """Return an action that runs a nest around one block in another order, or None if this is no such case.

        A block's axes promise that its init can run first, and the rest in any order but for scans.
        """
        loops, body = trees.nest(top)
        if not (self._backwards and len(body) == 1 and isinstance(block := body[0], n.Block)):
            return None
        ordered = {name for axis in block.axes if axis.ordered for name in n.variables(axis.value)}
        inits, bodies = self._block(block, _INITS), self._block(block, _BODIES)
        for loop in reversed(loops):
            inits, bodies = self._loop(loop, inits), self._loop(loop, bodies, loop.name not in ordered)
        return lambda: inits() or bodies()

    def _block(self, block: n.Block, only: str = "") -> _Action:
        """Return the action of a block, or of `only` its init or its body."""
        scope, strict = self.scope, self._strict
        wanted = self.code(1 if block.predicate is None else block.predicate)
        code = self.code
        axes = [(a.name, a.reduces, code(a.value), code(a.start), code(a.extent)) for a in block.axes]
        for axis in block.axes:
            self.dtypes.pop(axis.name, None)
        allocate = self._body([*map(n.Allocate, block.buffers)])
        init = self._body(block.init if only != _BODIES else ())
        body = self._body(block.body if only != _INITS else ())

        def action() -> str | None:
            if not wanted():
                return None
            first = True
            for name, reduces, value, start, extent in axes:
                scope[name] = now = value()
                now -= start()
                if strict and not 0 <= now < extent():
                    raise UndefinedBehaviour(f"out of bounds: the axis {name} takes the value {scope[name]}")
                first = first and not (reduces and now)
            allocate()
            jump = init() if first else None
            return jump or body()

        return action

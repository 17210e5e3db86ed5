"""Runs a kernel one element at a time."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from ...core.case import Array
from ...core.errors import Unevaluable
from .nodes import Block, Buffer, Kernel, Let, Loop, Statement, Store
from .scalars import convert, evaluate, index

MAX_STEPS = 300_000


def run(kernel: Kernel, arrays: Sequence[Array]) -> None:
    """Writes to the last of `arrays`. Raises `IndexError` if the kernel leaves a buffer."""
    scope: dict[str, Any] = {}
    for buffer, array in zip(kernel.parameters, arrays, strict=True):
        scope[buffer.name] = array
        scope |= {n: size for n, size in zip(buffer.shape, array.shape, strict=True) if isinstance(n, str)}
    machine = _Machine(scope)
    machine.allocate(kernel.buffers)
    with np.errstate(all="ignore"):
        machine.run(kernel.body)


class _Machine:
    def __init__(self, scope: dict[str, Any]) -> None:
        self._scope = scope
        self._steps = 0

    def allocate(self, buffers: Sequence[Buffer]) -> None:
        for buffer in buffers:
            self._scope[buffer.name] = np.zeros(
                [evaluate(n, self._scope) for n in buffer.shape], buffer.dtype
            )

    def run(self, statements: Sequence[Statement]) -> None:
        scope = self._scope
        for statement in statements:
            self._steps += 1
            if self._steps > MAX_STEPS:
                raise Unevaluable(f"a kernel takes more than the limit of {MAX_STEPS:,} steps")
            if isinstance(statement, Store):
                target = scope[statement.buffer]
                place = index([evaluate(i, scope) for i in statement.indices])
                target[place] = convert(evaluate(statement.value, scope), target.dtype)
            elif isinstance(statement, Loop):
                start = evaluate(statement.start, scope)
                for value in range(start, start + evaluate(statement.extent, scope)):
                    scope[statement.name] = value
                    self.run(statement.body)
            elif isinstance(statement, Block):
                scope |= {axis.name: evaluate(axis.value, scope) for axis in statement.axes}
                self.allocate(statement.buffers)
                if not any(scope[axis.name] for axis in statement.axes if axis.reduces):
                    self.run(statement.init)
                self.run(statement.body)
            elif isinstance(statement, Let):
                scope[statement.name] = convert(evaluate(statement.value, scope), statement.dtype)
            else:
                self.run(statement.then if evaluate(statement.condition, scope) else statement.otherwise)

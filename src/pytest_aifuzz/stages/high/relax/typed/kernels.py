"""Makes small TIR kernels for `call_tir`."""

from __future__ import annotations

import random

from .....programs.relax.nodes import Tensor
from .....programs.tir.nodes import Arith, Axis, Block, Buffer, Kernel, Loop, Scalar, Statement, Store, const


def make(goal: Tensor, rng: random.Random) -> tuple[Kernel, list[Tensor]]:
    """Return a kernel that gives the goal, and the types of its operands.

    It is an elementwise operation, a transposition or a reduction.
    """
    axes = [Axis(f"vi{index}", extent, f"i{index}") for index, extent in enumerate(goal.shape)]
    here = tuple(axis.name for axis in axes)
    init: tuple[Statement, ...] = ()
    value: Scalar
    kind = rng.choice(("elementwise", "transposition", "reduction"))
    if kind == "elementwise":
        operands = [goal, goal]
        value = Arith(rng.choice(("max", "min")), (Arith("load", here, "A"), Arith("load", here, "B")))
    elif kind == "transposition":
        operands = [goal.like(goal.shape[::-1])]
        value = Arith("max", (Arith("load", here[::-1], "A"), const(rng.randint(0, 2), goal.dtype)))
    else:
        axes.append(Axis("vk", rng.randint(1, 3), "k", reduces=True))
        operands = [goal.like([*goal.shape, axes[-1].extent]).within(-9, 9)]
        value = Arith("+", (Arith("load", here, "Y"), Arith("load", (*here, "vk"), "A")))
        init = (Store("Y", here, const(0, goal.dtype)),)
    body: Statement = Block(tuple(axes) or (Axis("vi", 1, 0),), (Store("Y", here, value),), init)
    for axis in reversed(axes):
        body = Loop(str(axis.value), 0, axis.extent, (body,))
    names = [*"AB"[: len(operands)], "Y"]
    buffers = tuple(
        Buffer(name, type.shape, type.dtype) for name, type in zip(names, [*operands, goal], strict=True)
    )
    return Kernel(buffers, (body,)), operands

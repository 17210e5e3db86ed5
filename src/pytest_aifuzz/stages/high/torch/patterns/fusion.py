"""Patterns for the scheduler, which joins loops, and for the tiles of the C++ kernels."""

from __future__ import annotations

import torch

from ..builder import Builder, dtype_of


def _matrix(b: Builder, floats: bool = False) -> torch.Tensor:
    """Return a value whose rows are too long for a reduction over them to be unrolled."""
    return b.of_shape((b.one_of(*b.extents[:3]) + 1, b.extents[3]), b.dtype(floats))


def producer_and_consumer(b: Builder) -> None:
    x = _matrix(b, floats=True)
    y = b.one_of(x.sigmoid, x.tanh)()
    y.mul(b.beside(y, promotes=False))
    y.sub(b.beside(y, promotes=False))
    b.loose_ends[b.name(y)] = None


def readers_of_one_tensor(b: Builder) -> None:
    x = _matrix(b)
    for reduce in b.rng.sample([x.amax, x.amin, x.sum, x.argmax], 2):
        reduce(-1)


def normalised_rows(b: Builder) -> None:
    x = _matrix(b, floats=True)
    if b.chance(0.5):
        torch.nn.functional.layer_norm(x, x.shape[-1:], b.of_shape(x.shape[-1:], dtype_of(x)))
    else:
        x.sub(x.amax(-1, keepdim=True)).exp().sum(-1)


def transposed_operand(b: Builder) -> None:
    rows, columns, dtype = b.extents[3] + 8, b.one_of(16, 17, 33, 40), b.dtype()
    x = b.of_shape((rows, columns), dtype)
    total = x.add(b.of_shape((columns, rows), dtype).t())
    if b.chance(0.4):
        total.sum(b.one_of(0, 1))

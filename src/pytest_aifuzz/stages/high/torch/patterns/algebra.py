"""Patterns for the simplifications of the joint graph, and of the graph after autograd."""

from __future__ import annotations

from collections.abc import Callable

import torch

from ..builder import Builder, dtype_of


def round_trip_of_casts(b: Builder) -> None:
    x = b.value(least=1, floats=True)
    wider = torch.float32 if x.element_size() < 4 else torch.float64
    x = x.to(torch.float32) if x.dtype == torch.float64 else x
    x.to(wider).to(b.one_of(x.dtype, torch.float16, torch.bfloat16)).abs()


def round_trip_of_views(b: Builder) -> None:
    x = b.input(b.shape(2, 4), b.dtype()).clone(memory_format=torch.contiguous_format)
    x.view(-1).view(x.shape).add(b.beside(x))


def round_trip_of_permutations(b: Builder) -> None:
    x = b.value(least=2)
    order = b.rng.sample(range(x.ndim), x.ndim)
    x.permute(order).permute([order.index(axis) for axis in range(x.ndim)]).mul(b.beside(x))


def neutral_operand(b: Builder) -> None:
    x = b.value(least=1)
    dtype = getattr(torch, b.one_of(dtype_of(x), dtype_of(x), b.any_dtype()))
    shape = b.one_of(x.shape, x.shape, x.shape[-1:], (2, *x.shape))
    if b.chance(0.5):
        x.add(torch.zeros(shape, dtype=dtype).add(0))
    else:
        x.mul(torch.zeros(shape, dtype=dtype).add(1))


def operator_without_effect(b: Builder) -> None:
    x = b.value(least=1)
    x = x.mul(b.beside(x, promotes=False))
    ways: list[Callable[[], torch.Tensor]] = [
        lambda: x.clone(),
        lambda: torch.ops.aten.slice(x, 0, 0, 2**63 - 1).clone(),
        lambda: x.repeat([1] * x.ndim),
        lambda: torch.nn.functional.pad(x, [0, 0]),
        lambda: torch.cat([x]),
        lambda: x.slice_scatter(b.of_shape(x.shape, dtype_of(x))),
    ]
    y = b.one_of(*ways)()
    y.add(b.beside(y))


def scatter_into_a_constant(b: Builder) -> None:
    rows, columns = b.one_of(*b.extents[:3]), max(b.one_of(*b.extents[:4]), 2)
    filled = torch.full((rows, columns), b.one_of(0, 1, 2), dtype=getattr(torch, b.dtype()))
    filled.scatter(1, b.indices(columns, (rows, 1)), b.scalar(filled))


def cumsum_of_a_constant(b: Builder) -> None:
    shape = [max(n, 2) for n in b.shape(1, 3)]
    filled = torch.full(shape, b.one_of(1, 2, 3), dtype=getattr(torch, b.dtype()))
    counts = filled.cumsum(b.rng.randrange(len(shape)))
    counts.add(b.beside(counts))


def cat_of_a_slice_of_a_cat(b: Builder) -> None:
    rows, dtype = b.one_of(*b.extents[:3]), b.dtype()
    joined = torch.cat([b.of_shape((rows, b.one_of(*b.extents[:4]) + 1), dtype) for _ in range(2)], 1)
    torch.cat([joined, joined[:, : b.rng.randint(1, joined.shape[1] - 1)]], 1)


def cat_of_a_split(b: Builder) -> None:
    x = b.of_shape((*b.shape(0, 2), 7), b.dtype())
    y = torch.cat(x.add(b.beside(x, promotes=False)).split([2, 1, 4], x.ndim - 1), x.ndim - 1)
    y.mul(b.beside(y))


def split_of_a_cat(b: Builder) -> None:
    shape, dtype, sizes = b.shape(0, 2), b.dtype(), [2, 3, 5]
    joined = torch.cat([b.input((*shape, size), dtype) for size in sizes], len(shape))
    for part in joined.split_with_sizes(sizes, len(shape)):
        part.add(b.beside(part))


def product_with_a_bias(b: Builder) -> None:
    x = b.value(2, 2, floats=True)
    columns, dtype = b.one_of(*b.extents[:4]), dtype_of(x)
    product = torch.mm(x, b.of_shape((x.shape[1], columns), dtype))
    bias = b.input(b.one_of((columns,), product.shape, (1, columns)), dtype)
    torch.add(*[product, bias][:: b.one_of(1, -1)])


def partial_and_whole_reduction(b: Builder) -> None:
    x = (
        b.of_shape((b.one_of(64, 67), b.one_of(64, 65)), b.dtype())
        if b.room > 5000
        else b.input((64, 64), b.dtype())
    )
    op = b.one_of("amax", "amin")
    getattr(x, op)([b.one_of(0, 1)], True)
    getattr(x, op)()


def write_to_a_temporary(b: Builder) -> None:
    x = b.value(least=1)
    y = x.mul(b.beside(x, promotes=False))
    places = b.indices(y.shape[0], (b.rng.randint(1, y.shape[0]),), unique=True)
    y.index_put((places,), b.of_shape((len(places), *y.shape[1:]), dtype_of(y), but=y))

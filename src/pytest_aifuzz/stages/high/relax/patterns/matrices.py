"""Patterns of matrix products, with the neighbours that passes move or merge."""

from __future__ import annotations

from .....programs.relax import nodes as n
from .template import NUMBERS, RelaxTemplate, pattern


def _batch(t: RelaxTemplate) -> tuple[n.Dim, ...]:
    """Return up to two leading extents."""
    return t.one_of((), (), (t.free_extent(),), (t.extent(), t.extent()))


def _transposed(
    t: RelaxTemplate, rows: n.Dim, columns: n.Dim, dtype: str, batch: tuple[n.Dim, ...] = ()
) -> n.Expr:
    """Bind a matrix of this shape that is the transpose of another."""
    rank = len(batch) + 2
    axes = [*range(rank - 2), rank - 1, rank - 2]
    source = t.data_or_weight(n.Tensor((*batch, columns, rows), dtype))
    return t.op("permute_dims", source, axes=None if rank == 2 and t.chance(0.5) else axes)


@pattern("AdjustMatmulOrder")
def low_rank_product(t: RelaxTemplate) -> n.Expr:
    """Multiply three matrices, with an inner extent so short that the other order takes fewer operations."""
    dtype, wide, short, batch = t.dtype(NUMBERS), t.one_of(3, 4, 5), t.one_of(1, 1, 2), _batch(t)
    columns = t.one_of(wide, wide, 6)
    transposed, on_the_left = t.one_of((False, False), (False, True), (True, False), (True, True))
    a, b = (t.data(n.Tensor(shape, dtype)) for shape in ((wide, short), (short, columns)))
    inner = t.op("matmul", a, b)
    if transposed:
        inner = t.op("permute_dims", inner, axes=t.one_of(None, [1, 0]))
        wide, columns = columns, wide
    if on_the_left:
        third = n.Tensor(t.one_of((columns, 1), (*batch, columns, 1), (columns,)), dtype)
        return t.op("matmul", inner, t.data(third))
    third = n.Tensor(t.one_of((1, wide), (*batch, 1, wide), (wide,)), dtype)
    return t.op("matmul", t.data(third), inner)


@pattern("ExpandMatmulOfSum")
def product_of_sum(t: RelaxTemplate) -> n.Expr:
    """Multiply by the sum of two matrices."""
    x = t.type(1, 3, NUMBERS)
    weights = x.like((x.shape[-1], t.extent()))
    return t.op("matmul", t.data(x), t.op("add", t.data(weights), t.data_or_weight(weights)))


@pattern("ReorderPermuteDimsAfterConcat")
def joined_transposes(t: RelaxTemplate) -> n.Expr:
    """Concatenate matrices that have each been transposed."""
    dtype, rows, axis, batch = t.dtype(NUMBERS), t.extent(), t.one_of(-1, -2), t.one_of((), (), (), (2,))
    parts = [
        _transposed(t, *((rows, t.extent()) if axis == -1 else (t.extent(), rows)), dtype, batch)
        for _ in range(t.one_of(2, 2, 3))
    ]
    return t.op("concat", n.Tuple(tuple(parts)), axis=t.one_of(axis, axis + len(batch) + 2))


@pattern("ReorderTakeAfterMatmul")
def product_with_taken_weights(t: RelaxTemplate) -> n.Expr:
    """Multiply by weights that are taken from a table."""
    dtype, inner, count, rows = t.dtype(NUMBERS), t.extent(), t.one_of(2, 3, 4), t.free_extent()
    mode = t.one_of("fast", "fast", "wrap", "clip")
    limits = (0, count - 1) if mode == "fast" else (-6, 6)
    table: tuple[int, ...]
    if t.chance(0.5):
        x, table, picked, axis = (*_batch(t), rows, inner), (inner, count), t.free_extent(), 1
    else:  # Each element of the batch has a matrix of its own.
        x, table, picked, axis = (rows, t.extent(), inner), (count, inner, t.extent()), rows, 0
    indices = t.data(n.Tensor((picked,), t.one_of("int64", "int32")).within(*limits))
    weights = t.op("take", t.data_or_weight(n.Tensor(table, dtype)), indices, axis=axis, mode=mode)
    return t.op("matmul", t.data(n.Tensor(x, dtype)), weights)


@pattern("CombineParallelMatmul")
def parallel_products(t: RelaxTemplate) -> list[n.Expr]:
    """Multiply one operand by several matrices, each perhaps with a bias and an activation."""
    type = t.type(2, 3, NUMBERS)
    x, biased, activated = t.data(type), t.chance(0.5), t.chance(0.5)
    activation = t.one_of(
        "nn.relu", *(("nn.gelu", "nn.gelu_tanh", "nn.silu") if "float" in type.dtype else ())
    )
    results: list[n.Expr] = []
    for _ in range(t.one_of(2, 2, 3)):
        columns = t.extent()
        y = t.op("matmul", x, t.data(type.like((type.shape[-1], columns))))
        if biased:
            y = t.op("add", y, t.data(type.like((columns,))))
        results.append(t.op(activation, y) if activated else y)
    return results


@pattern("FuseTransposeMatmul")
def product_with_transpose(t: RelaxTemplate) -> n.Expr:
    """Multiply by a transposed matrix."""
    x = t.type(1, 4, NUMBERS)
    batch = x.shape[:-2][t.rng.randint(0, 2) :]
    return t.op("matmul", t.data(x), _transposed(t, x.shape[-1], t.extent(), x.dtype, batch))


@pattern("RemoveRedundantReshape", "RewriteDataflowReshape")
def reshape_chain(t: RelaxTemplate) -> n.Expr:
    """Reshape twice in a row, or to the shape that the value has already."""
    goal = t.type(dtypes=NUMBERS)

    def source(type: n.Tensor) -> n.Expr:
        return t.computed(type, ["reshape"], lambda inner: t.activation(t.data(inner), inner.dtype))

    if t.chance(0.3):
        return t.activation(
            t.op("reshape", t.activation(t.data(goal), goal.dtype), n.Shape(goal.shape)), goal.dtype
        )
    return t.activation(t.computed(goal, ["reshape"], source), goal.dtype)

"""Matrix products with the neighbours that fold into them."""

from __future__ import annotations

from .....programs.onnx.operators import (
    matrices,
    normalisation,
)
from .....programs.onnx.operators.node_builder import Value
from .activations import activation
from .template import NUMBERS, Template, pattern


def _product(t: Template, x: Value) -> Value:
    shape = (x.shape[-1], t.rng.randint(1, 5))
    return t.op("MatMul", x, t.weight(x, t.one_of(shape[:1], (1, *shape)) if t.strays() else shape))


def _swap_last(t: Template, x: Value) -> Value:
    return t.op("Transpose", x, perm=t.permutation([*range(x.rank - 2), x.rank - 1, x.rank - 2]))


@pattern("MatMulAddFusion")
def matmul_add(t: Template) -> Value:
    y = _product(t, t.tensor(1, 4, NUMBERS) if t.strays(0.4) else t.tensor(2, 2))
    return t.commuted("Add", y, t.weight(y, t.broadcast(y, t.one_of(y.shape[-1:], y.shape[-2:]))))


@pattern("MatMulAddFusion")
def dense_layer(t: Template) -> Value:
    """Build a product with a bias between transposes or before an activation.

    The `Gemm` that the product becomes then takes in its other neighbours.
    """
    x = t.tensor(2, 4)
    y = _product(t, _swap_last(t, x) if t.chance(0.3) else x)
    y = t.commuted("Add", y, t.weight(y, t.broadcast(y, y.shape[-1:])))
    return _swap_last(t, y) if y.rank > 1 and t.chance(0.3) else activation(t, y)


@pattern("MatMul_BatchNormalization_Fusion")
def matmul_batch_norm(t: Template) -> Value:
    """Build a product followed by a batch normalisation."""
    y = _product(t, t.tensor(2, 3 if t.strays(0.2) else 2))
    y = t.op("Transpose", y, perm=t.permutation(range(y.rank))) if t.strays(0.2) else y
    return normalisation.batch_normalization(
        t, "BatchNormalization", y if y.rank > 1 else t.tensor(2), runtime=0
    )


@pattern("MatMul_BatchNormalization_Fusion")
def matmul_reshape_batch_norm(t: Template) -> Value:
    """Build a product and a batch normalisation with reshapes between them."""
    y = _product(t, t.tensor(2, 2))
    for _ in range(t.one_of(1, 2)):
        if t.strays(0.4):
            y = t.reshape(y, *t.one_of(y.shape[::-1], (*y.shape, 1), (1, *y.shape), (-1, 1)))
        else:
            y = t.reshape(y, *y.shape)
    return normalisation.batch_normalization(
        t, "BatchNormalization", y if y.rank > 1 else t.tensor(2), runtime=0
    )


@pattern("MatMulScaleFusion")
def scaled_matmul(t: Template) -> Value:
    """Build a product whose operands or result are scaled by constants."""

    def scaled(value: Value) -> Value:
        factor = t.one_of(2, 3, 8)
        return t.commuted("Mul", value, factor) if t.chance(0.5) else t.binary("Div", value, factor)

    x = t.tensor(2, dtypes=NUMBERS)
    w = t.data(x, (x.shape[-1], t.rng.randint(1, 5)))
    places = t.one_of("x", "w", "y", "xy", "xwy")
    y = t.op("MatMul", scaled(x) if "x" in places else x, scaled(w) if "w" in places else w)
    return scaled(y) if "y" in places else y


@pattern("MatmulTransposeFusion")
def transposed_matmul(t: Template) -> Value:
    """Build a product with one operand transposed in its last two axes."""
    x = t.tensor(3, dtypes=NUMBERS)
    n = t.rng.randint(1, 5)
    if t.chance(0.5):
        x = _swap_last(t, x)
        return t.op("MatMul", x, t.data(x, (x.shape[-1],) if t.strays() else (*x.shape[:-2], x.shape[-1], n)))
    w = _swap_last(t, x)
    return t.op("MatMul", t.data(w, (w.shape[-2],) if t.strays() else (*w.shape[:-2], n, w.shape[-2])), w)


@pattern("MatmulTransposeFusion")
def batch_transposed_matmul(t: Template) -> Value:
    """Build a product of batches that come transposed.

    The fused kernel can also move the first axis behind the batch, and look through a cast.
    """
    rank = t.one_of(3, 3, 4)
    batch, (m, k, n) = [t.one_of(1, 2, 3) for _ in range(rank - 2)], (t.extent() for _ in range(3))
    inner = list(range(1, rank - 1))
    orders = ([*inner, 0, rank - 1], [*inner, rank - 1, 0], [*range(rank - 2), rank - 1, rank - 2])
    like = t.shaped(1)

    def operand(shape: list[int]) -> Value:
        perm = t.permutation(t.one_of(*orders))
        stored = [shape[perm.index(axis)] for axis in range(rank)]
        if t.chance(0.2):
            narrow = t.input(t.tensors.values(t.dtype(["float16", "float64", "int32"]), tuple(stored)))
            return t.cast(t.op("Transpose", narrow, perm=perm), like.dtype)
        return t.op("Transpose", t.data(like, stored), perm=perm)

    places = t.one_of("x", "w", "xw")
    x = operand([*batch, m, k]) if "x" in places else t.data(like, [*batch, m, k])
    batch = batch[1:] if t.strays(0.15) and "w" not in places else batch
    y = t.op("MatMul", x, operand([*batch, k, n]) if "w" in places else t.data(like, [*batch, k, n]))
    return t.binary("Div", y, 4) if t.chance(0.3) else y


@pattern("GemmTransposeFusion")
def transposed_gemm(t: Template) -> Value:
    """Build a `Gemm` with a transposed operand or result."""
    x = t.tensor(2, 2)
    places = t.one_of("x", "y", "xy")
    if t.chance(0.25):
        w, flipped = _swap_last(t, x), t.one_of(0, 1)
        y = t.op("Gemm", t.data(w, (t.extent(), w.shape[flipped])), w, transB=flipped)
        return _swap_last(t, y) if "y" in places else y
    y = matrices.gemm(t, "Gemm", _swap_last(t, x) if "x" in places else x, bias=0.5 if t.strays(0.8) else 0)
    return _swap_last(t, y) if "y" in places else y


@pattern("GemmSumFusion")
def gemm_sum(t: Template) -> Value:
    y = matrices.gemm(t, "Gemm", t.tensor(2, 2), bias=1 if t.strays() else 0)
    return t.op("Sum", *t.rng.sample([y, t.data(y, t.broadcast(y, y.shape))], 2))


@pattern("GemmActivationFusion")
def gemm_activation(t: Template) -> Value:
    return activation(t, matrices.gemm(t, "Gemm", t.tensor(2, 2)), clips=False)

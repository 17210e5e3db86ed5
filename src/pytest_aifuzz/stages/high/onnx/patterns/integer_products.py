"""Matrix products of which only the weights are quantised ahead of time."""

from __future__ import annotations

import numpy as np

from .....programs.onnx.operators.node_builder import Value
from .template import Template, pattern

_FLOAT = ("float32",)


def _integer_product(t: Template, x: Value, scale: Value, zero: Value, signed: bool) -> Value:
    """Build an integer product that is cast to floats, scaled, and perhaps given a bias."""
    k, n = x.shape[-1], t.extent()
    weights = t.tensors.uniform("int64", (k, n), 0, 127)
    if signed:
        # x86 kernels without VNNI add neighbouring products in 16 bits, which opposite signs cannot overflow.
        weights[1::2] *= -1
    dtype = "int8" if signed else "uint8"
    columns = (n,) if t.chance(0.4) else ()
    offset = t.constant(t.tensors.uniform(dtype, columns, 0, 5)) if t.chance(0.7) else None
    y = t.cast(t.op("MatMulInteger", x, t.constant(weights, dtype), zero, offset), "float32")
    step = t.constant(t.tensors.uniform("float32", t.broadcast(y, columns), 0.002, 0.02))
    y = t.binary("Mul", y, t.binary("Mul", scale, step))
    return t.commuted("Add", y, t.weight(y, t.broadcast(y, (n,)))) if t.chance(0.5) else y


@pattern("DynamicQuantizeMatMulFusion")
def dynamic_quantisation(t: Template) -> Value:
    x, scale, zero = t.multi("DynamicQuantizeLinear", 3, t.tensor(1 if t.strays() else 2, dtypes=_FLOAT))
    return _integer_product(t, x, scale, zero, signed=t.chance(0.5))


@pattern("MatMulIntegerToFloatFusion")
def scaled_integer_product(t: Template) -> Value:
    """Build an integer product whose input comes quantised, with its scale at run time."""
    dtype = t.dtype(["int8" if t.strays(0.3) else "uint8"])
    x = t.input(t.tensors.uniform(dtype, t.tensors.shape(2, 4), 0, 127))
    rows = (*x.shape[:-1], 1) if t.strays(0.2) else t.one_of((), (1,))
    scale = t.input(t.tensors.uniform("float32", rows, 0.01, 0.2))
    return _integer_product(
        t, x, scale, t.constant(t.rng.randint(0, 127), dtype), dtype == "int8" or t.chance(0.5)
    )


def _packed(t: Template, shape: tuple[int, ...], axis: int, block: int, dtype: str) -> Value:
    """Add dequantised weights with a scale for each block along `axis`."""
    bits = int(dtype[-1])
    low = 0 if dtype[0] == "u" else -(2 ** (bits - 1))
    blocks = tuple(-(-n // block) if at == axis else n for at, n in enumerate(shape))
    weights, zero = (
        t.constant(t.tensors.uniform("int64", extents, low, low + 2**bits - 1).astype(np.dtype(dtype)))
        for extents in (shape, blocks)
    )
    scale = t.constant(t.tensors.uniform("float32", blocks, 2.0**-bits, 2.0 ** (2 - bits)))
    return t.unchecked("DequantizeLinear", weights, scale, t.one_of(zero, None), axis=axis, block_size=block)


def _block(t: Template) -> int:
    return t.one_of(8, 24) if t.strays() else t.one_of(16, 16, 32)


@pattern("MatMulNBitsFusion", since=21)
def block_quantised_layer(t: Template) -> Value:
    """Build a product with weights that are quantised in blocks, and a bias."""
    block, n = _block(t), t.extent()
    k = block * t.one_of(1, 2, 3) - (3 if t.chance(0.2) else 0)
    x = t.shaped(*[t.one_of(1, 2, 3) for _ in range(t.one_of(1, 2))], k, dtypes=_FLOAT)
    dtype = t.one_of("int8", "uint8") if t.strays(0.3) else t.one_of("int4", "uint4")
    # With all extents known, the product and the bias would become a `Gemm` first.
    x = x if t.strays(0.3) else t.opaque(t.reshape(x, 1, -1, k))
    y = t.op("MatMul", x, _packed(t, (k, n), int(t.strays()), block, dtype))
    return t.commuted("Add", y, t.weight(y, t.broadcast(y, (n,))))


@pattern("DQMatMulNBitsFusion", since=21)
def block_quantised_product(t: Template) -> Value:
    """Build a `MatMul` or a `Gemm` with 4-bit weights, which may be stored transposed."""
    block, blocks, n = _block(t), t.one_of(1, 2, 3), t.extent()
    k, dtype = block * blocks, "int4" if t.strays() else "uint4"
    x = t.shaped(t.extent(), k, dtypes=_FLOAT)
    if direct := t.chance(0.5):
        w = _packed(t, (k, n), 0, block, dtype)
    else:
        rows = t.reshape(_packed(t, (n, blocks, block), 2, block, dtype), *t.one_of((n, k), (-1, k), (0, -1)))
        w = t.op("Transpose", rows, perm=t.one_of(None, [1, 0]))
    as_gemm = t.chance(0.5) if direct else t.strays(0.4)
    if not as_gemm:
        return t.op("MatMul", x, w)
    bias = None
    if t.chance(0.6):
        bias = t.weight(x, t.one_of((1, n), ()) if t.strays(0.3) else (n,))
    return t.op("Gemm", x, w, bias, alpha=0.5 if t.strays() else None, beta=2.0 if t.strays() else None)

"""AMD's matrix instructions, and the product that NVIDIA's share with them."""

from __future__ import annotations

import ml_dtypes
import numpy as np

from ....core.case import Array
from .traps import NotModelled, Stop


def multiply_fragments(rows: Array, columns: Array) -> Array:
    """Multiply, for each warp, the rows of one matrix by the columns of another. Both list their terms in one order."""
    return np.asarray(np.einsum("wmk,wnk->wmn", rows.astype(np.float64), columns.astype(np.float64)))


def _amd_factor(stop: Stop, operand: int, kind: str, extent: int) -> Array:
    """Return the rows or the columns of a factor. A lane holds a part of the one at its number modulo `extent`."""
    dtype = {"bf16": ml_dtypes.bfloat16, "i8": np.int8, "u8": np.uint8}.get(kind)
    values = stop.vector(operand, dtype)
    if kind == "xf32":
        values = (values.view(np.uint32) & 0xFFFFE000).view(np.float32)
    parts = values.reshape(-1, stop.machine.warp_size // extent, extent, values.shape[1])
    return parts.swapaxes(1, 2).reshape(len(parts), extent, -1)


def mfma(stop: Stop, size: str, depth: str, kind: str) -> None:
    """Carry out a square matrix instruction of CDNA. A lane holds parts of one column of the result."""
    extent = int(size)
    rows, columns = (_amd_factor(stop, operand, kind, extent) for operand in (0, 1))
    if rows.shape[2] != int(depth) or any(stop.immediate(operand) for operand in (3, 4, 5)):
        raise NotModelled("a matrix instruction with several blocks")
    run = 1 if kind == "f64" else 4
    product = multiply_fragments(rows, columns).reshape(len(rows), -1, 64 // extent, run, extent)
    stop.give(product.transpose(0, 2, 4, 1, 3).reshape(len(stop.threads), -1) + stop.vector(2))


def wmma(stop: Stop, kind: str) -> None:
    """Carry out a matrix instruction of RDNA. In RDNA 3, both halves of a warp hold all of each factor."""
    if kind == "iu8":
        rows, columns = (_amd_factor(stop, at + 1, "i8" if stop.immediate(at) else "u8", 16) for at in (0, 2))
    else:
        rows, columns = (_amd_factor(stop, operand, kind, 16) for operand in (0, 1))
    if rows.shape[2] == 16:
        product = multiply_fragments(rows, columns).reshape(-1, 2, 8, 16).transpose(0, 1, 3, 2)
    elif all(each[..., :16].tobytes() == each[..., 16:].tobytes() for each in (rows, columns)):
        product = (
            multiply_fragments(rows[..., :16], columns[..., :16]).reshape(-1, 8, 2, 16).transpose(0, 2, 3, 1)
        )
    else:
        raise NotModelled("a matrix instruction whose halves of a warp hold different factors")
    stop.give(product.reshape(len(stop.threads), 8) + stop.vector(4 if kind == "iu8" else 2))

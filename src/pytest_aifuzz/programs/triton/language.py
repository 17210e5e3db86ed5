"""The part of Triton's language that a kernel may use. The screen refuses all else, and the reference has all of this."""

from __future__ import annotations

import ast
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from . import blocks, elementwise
from .memory import ATOMICS

#: The functions of `triton.language` that depend only on their arguments. Each takes a `Rounding` first.
PURE_FUNCTIONS: dict[str, Callable[..., Any]] = {
    **{name: partial(elementwise.approximated, name) for name in elementwise.APPROXIMATED},
    "abs": elementwise.absolute,
    "cast": elementwise.cast,
    "cdiv": elementwise.cdiv,
    "ceil": partial(elementwise.to_whole, np.ceil),
    "clamp": elementwise.clamp,
    "div_rn": partial(elementwise.divide, is_exact=True),
    "floor": partial(elementwise.to_whole, np.floor),
    "fma": elementwise.fma,
    "maximum": elementwise.maximum,
    "minimum": elementwise.minimum,
    "sigmoid": elementwise.sigmoid,
    "umulhi": elementwise.umulhi,
    "where": elementwise.where,
    "arange": blocks.arange,
    "full": blocks.full,
    "zeros": lambda rounding, shape, dtype: blocks.full(rounding, shape, 0, dtype),
    "zeros_like": lambda rounding, input: blocks.full(rounding, input.shape, 0, input.dtype),
    "broadcast_to": blocks.broadcast_to,
    "cat": blocks.cat,
    "expand_dims": blocks.expand_dims,
    "flip": blocks.flip,
    "gather": blocks.gather,
    "interleave": blocks.interleave,
    "join": blocks.join,
    "permute": blocks.permute,
    "ravel": lambda rounding, x: x.moved(np.ravel),
    "reshape": blocks.reshape,
    "split": blocks.split,
    "trans": blocks.permute,
    "argmax": partial(blocks.place_of, np.argmax),
    "argmin": partial(blocks.place_of, np.argmin),
    "cumsum": blocks.cumsum,
    "dot": blocks.dot,
    "histogram": blocks.histogram,
    "max": partial(blocks.reduced, np.maximum),
    "min": partial(blocks.reduced, np.minimum),
    "reduce_or": partial(blocks.reduced, np.bitwise_or),
    "softmax": blocks.softmax,
    "sort": blocks.sort,
    "sum": blocks.total,
    "xor_sum": partial(blocks.reduced, np.bitwise_xor),
    "assume": blocks.assume,
    "max_contiguous": blocks.max_contiguous,
    "multiple_of": blocks.multiple_of,
}
MEMORY_FUNCTIONS = ("load", "store", "debug_barrier", "make_tensor_descriptor")
LOOPS = ("range", "static_range")
FUNCTIONS = frozenset(
    {*PURE_FUNCTIONS, *MEMORY_FUNCTIONS, *ATOMICS, *LOOPS, "associative_scan", "program_id", "num_programs"}
)
#: The functions that are called for their effect.
EFFECTS = frozenset({"store", "debug_barrier", "assume", *ATOMICS})
#: A block has these, and those of `FUNCTIONS` as methods.
ATTRIBUTES = ("to", "T", "shape", "dtype", "element_ty")
BUILT_INS = ("range", "float", "min", "max")
SYMBOLS: dict[type[ast.AST], str] = {
    ast.Add: "+",
    ast.Sub: "-",
    ast.Mult: "*",
    ast.Div: "/",
    ast.FloorDiv: "//",
    ast.Mod: "%",
    ast.LShift: "<<",
    ast.RShift: ">>",
    ast.BitAnd: "&",
    ast.BitOr: "|",
    ast.BitXor: "^",
    ast.Lt: "<",
    ast.LtE: "<=",
    ast.Gt: ">",
    ast.GtE: ">=",
    ast.Eq: "==",
    ast.NotEq: "!=",
    ast.And: "&",
    ast.Or: "|",
    ast.UAdd: "+",
    ast.USub: "-",
    ast.Invert: "~",
    ast.Not: "not",
}


def called_name(node: ast.AST) -> str:
    """Return the function of `triton.language` or the method that a node calls, or ""."""
    return node.func.attr if isinstance(node, ast.Call) and isinstance(node.func, ast.Attribute) else ""

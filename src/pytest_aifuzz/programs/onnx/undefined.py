"""Finds the nodes for which ONNX has no single right answer."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from ...core.arrays import is_float
from ...core.errors import Unevaluable
from .reference import Kernel, Operands
from .rules import broken
from .semantics import CASTS, IEEE, ORDERING, OVERFLOWING, RANDOM, REAL_VALUED, SCATTERS

_INDEXING = {"Gather", "GatherElements", "GatherND", *SCATTERS}
#: The checker lets these through without the axes that the standard gives them.
_SPATIAL = {"GlobalAveragePool", "GlobalLpPool", "GlobalMaxPool", "InstanceNormalization", "LRN"}
#: Unsigned arithmetic wraps. A longer sum may be kept in a wider or a floating-point type.
_WRAPPING = {"Add", "Sub", "Mul"}
_NO_EMPTY_RESULT = {"ReduceMean", "ReduceMax", "ReduceMin", "ReduceLogSum", "ReduceLogSumExp"}


def trap(kernel: Kernel, operands: Operands) -> str:
    """Why running the node may rightly raise an error or a signal, or ""."""
    if kernel.op in ("Div", "Mod") and operands[0].dtype.kind in "iu":
        x, y = operands
        if any(a != b and 1 not in (a, b) for a, b in zip(x.shape[::-1], y.shape[::-1], strict=False)):
            raise Unevaluable(f"the operands of {kernel.op} do not fit together")
        if not y.all():
            return "integer division by zero"
        if x.dtype.kind == "i" and ((x == np.iinfo(x.dtype).min) & (y == -1)).any():
            return "integer division overflows"
    if kernel.op in ("QuantizeLinear", "DequantizeLinear") and not operands[1].all():
        return f"{kernel.op} has a scale of zero"
    # The standard's formula gives that scale. Runtimes put another in its place, or do not.
    if kernel.op == "DynamicQuantizeLinear" and not operands[0].any():
        return f"{kernel.op} has a scale of zero"
    if kernel.op == "ReverseSequence" and operands[0].ndim > 1:
        longest = operands[0].shape[kernel.attributes["time_axis"]]
        if ((operands[1] < 0) | (operands[1] > longest)).any():
            return "a length of ReverseSequence is out of range"
    if kernel.op in _SPATIAL and operands[0].ndim < 3:
        return f"{kernel.op} has no spatial axis"
    if kernel.op == "Split" and (reason := _bad_split(kernel, operands)):
        return reason
    if kernel.op in _INDEXING:
        try:
            extents = _indexed_extents(kernel, operands)
            if ((operands[1] < -extents) | (operands[1] >= extents)).any():
                return f"an index of {kernel.op} is out of range"
        except (IndexError, ValueError) as error:
            raise Unevaluable(f"the operands of {kernel.op} do not fit together") from error
    return broken(kernel, operands)


def _bad_split(kernel: Kernel, operands: Operands) -> str:
    """The checker sees these only if the extent is a constant."""
    axis, parts = kernel.attributes["axis"], kernel.attributes.get("num_outputs")
    extent = operands[0].shape[axis] if -operands[0].ndim <= axis < operands[0].ndim else 0
    if not parts:
        sized = "split" in kernel.attributes or any(x is not None for x in operands[1:])
        equal = kernel.opset < 18 and not extent % kernel.results
        return "" if sized or equal else "Split does not say how long its parts are"
    if parts != kernel.results:
        return "Split has not as many outputs as it says"
    if parts > 1 and -(-extent // parts) * (parts - 1) >= extent:
        return "Split has nothing left for its last output"
    return ""


def ambiguity(kernel: Kernel, operands: Operands, results: Operands) -> str:
    """Why the node's values are open to choice, or ""."""
    op, attributes = kernel.op, kernel.attributes
    if op in RANDOM or (op == "Dropout" and len(operands) > 2 and operands[2]):
        return f"{op} is random"
    if not operands or not isinstance(x := operands[0], np.ndarray):
        return ""
    if op not in IEEE and (reason := _non_finite(op, operands)):
        return reason
    if op in CASTS and is_float(x.dtype) and results[0].dtype.kind in "iu":
        limits = np.iinfo(results[0].dtype)
        whole = np.trunc(x.astype(np.float64))
        if not ((whole >= limits.min) & (whole < float(limits.max + 1))).all():
            return "a float is cast outside the integer type's range"
    if op == "BitShift" and kernel.opset < 28 and (operands[1] >= 8 * x.itemsize).any():
        return "a shift by the whole width"
    if op == "Resize" and x.dtype.kind in "iu" and attributes["mode"] != "nearest":
        return f"Resize has to round to {x.dtype}"
    if op == "RoiAlign" and attributes["mode"] == "max":
        return "the standard's text and its example disagree on what RoiAlign takes the maximum of"
    lengths = operands[4] if op in ("GRU", "LSTM", "RNN") and len(operands) > 4 else None
    if lengths is not None and (lengths < x.shape[attributes.get("layout", 0)]).any():
        return f"the reference does not end a sequence of {op} early"
    if op == "StringSplit" and "maxsplit" in attributes and not attributes.get("delimiter"):
        return "the last piece of a string may keep its white space"
    if op == "TopK" and not attributes.get("sorted", 1):
        return "TopK may give its results in any order"
    if op in SCATTERS and attributes.get("reduction", "none") == "none" and _repeats(kernel, operands):
        return f"{op} writes one element twice"
    if (
        op in _NO_EMPTY_RESULT
        and not x.size
        and results[0].size
        and (op == "ReduceMean" or kernel.opset < 18)
    ):
        return f"{op} of no elements"
    if x.dtype.kind in "iu" and (op in OVERFLOWING or op in REAL_VALUED):
        return _inexact_integers(kernel, operands)
    return ""


def _non_finite(op: str, operands: Operands) -> str:
    for x in operands:
        if isinstance(x, np.ndarray) and is_float(x.dtype) and not np.isfinite(x).all():
            if np.isnan(x).any():
                return f"NaN reaches {op}"
            # An omitted bound of Clip is the largest finite value to some, and no bound to others.
            if op not in ORDERING or op == "Clip":
                return f"infinity reaches {op}"
    return ""


def _indexed_extents(kernel: Kernel, operands: Operands) -> Any:
    shape = np.array(operands[0].shape)
    if kernel.op.endswith("ND"):
        return shape[kernel.attributes.get("batch_dims", 0) :][: operands[1].shape[-1]]
    return shape[kernel.attributes["axis"]]


def _repeats(kernel: Kernel, operands: Operands) -> bool:
    indices = operands[1] % _indexed_extents(kernel, operands)
    if kernel.op == "ScatterND":
        rows = indices.reshape(math.prod(indices.shape[:-1]), indices.shape[-1])
        return len(np.unique(rows, axis=0)) < len(rows)
    axis = kernel.attributes["axis"]
    return not np.diff(np.sort(indices, axis), axis=axis).all()


def _inexact_integers(kernel: Kernel, operands: Operands) -> str:
    """Repeat integer arithmetic in float64 to see whether it overflows or has to round."""
    dtype = operands[0].dtype
    if dtype.kind == "u" and kernel.op in _WRAPPING:
        return ""
    if dtype.kind == "u" and min(kernel.attributes.get(name, 0) for name in ("alpha", "beta")) < 0:
        return f"{kernel.op} has a factor that {dtype} cannot hold"
    structural = 1 if kernel.op.startswith(("Reduce", "Cum", "Scatter")) else -1
    wide = [x if x is None or i == structural else x.astype(np.float64) for i, x in enumerate(operands)]
    try:
        real = kernel.run_as_given(wide)[0]
    except Unevaluable:
        return ""
    limits = np.iinfo(dtype)
    if kernel.op in ("ReduceL2", "ReduceMean"):
        total = real**2 if kernel.op == "ReduceL2" else np.abs(real) * (operands[0].size / max(real.size, 1))
        if (total > limits.max).any():
            return f"the sum inside {kernel.op} overflows {dtype}"
    # float64 cannot tell the neighbours of a 64-bit limit apart.
    if not ((real >= limits.min) & (real <= limits.max) & (np.abs(real) < 2.0**63)).all():
        return f"{kernel.op} overflows {dtype}"
    if kernel.op in REAL_VALUED and ((real != np.trunc(real)) | (np.abs(real) >= 2**53)).any():
        return f"{kernel.op} has to round to {dtype}"
    return ""

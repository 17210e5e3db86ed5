"""Finds the nodes for which ONNX has no single right answer."""

from __future__ import annotations

import math
import re
from functools import reduce
from typing import Any

import numpy as np

from ....core.arrays import is_float
from ....core.errors import Unevaluable
from .kernels import Kernel, Operands
from .rules import broken
from .semantics import CASTS, ELEMENTWISE, IEEE, ORDERING, OVERFLOWING, RANDOM, REAL_VALUED, SCATTERS

_INDEXING = {"Gather", "GatherElements", "GatherND", *SCATTERS}
#: The checker lets these through without the axes that the standard gives them.
_SPATIAL = {"GlobalAveragePool", "GlobalLpPool", "GlobalMaxPool", "InstanceNormalization", "LRN"}
#: Unsigned arithmetic wraps. A longer sum may be kept in a wider or a floating-point type.
_WRAPPING = {"Add", "Sub", "Mul"}
_LOGARITHMS = ("ReduceLogSum", "ReduceLogSumExp")
_WHOLE_NUMBER = re.compile(r"[-+]?[0-9]+")


def trap(kernel: Kernel, operands: Operands) -> str:
    """Why running the node may rightly raise an error or a signal, or ""."""
    if kernel.domain:
        return ""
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
    if op not in IEEE and (reason := _non_finite(kernel, operands)):
        return reason
    if kernel.domain:
        return ""
    if op in CASTS and (reason := _ambiguous_cast(x, results[0])):
        return reason
    if op == "Resize" and kernel.opset < 11 and attributes["mode"] == "nearest" and (operands[1] < 1).any():
        return "before opset 11, Resize does not say which neighbours are kept when it shrinks an axis"
    if op == "BitShift" and kernel.opset < 28 and (operands[1] >= 8 * x.itemsize).any():
        return "a shift by the whole width"
    if op in ("Resize", "Upsample") and x.dtype.kind in "iu" and attributes["mode"] != "nearest":
        return f"{op} has to round to {x.dtype}"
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
    # The other reductions have a value for no elements, in every opset.
    if (
        not x.size
        and (op == "ReduceMean" or (op in _LOGARITHMS and not is_float(x.dtype)))
        and results[0].size
    ):
        return f"{op} of no elements"
    if x.dtype.kind in "iu" and (op in OVERFLOWING or op in REAL_VALUED):
        return _inexact_integers(kernel, operands)
    return ""


def ambiguous_elements(kernel: Kernel, operands: Operands, results: Operands) -> Any:
    """The elements of the node's results that `ambiguity` is about, or one truth value for all."""
    if not ambiguity(kernel, operands, results):
        return False
    if kernel.domain or kernel.op not in ELEMENTWISE or kernel.opset < 8:
        return True
    given = [x for x in operands if x is not None]
    if kernel.op in CASTS:
        return (
            _outside(np.trunc(given[0].astype(np.float64)), results[0].dtype)
            if is_float(given[0].dtype)
            else True
        )
    if is_float(given[0].dtype):
        return reduce(np.logical_or, [~np.isfinite(x) for x in given])
    if kernel.op in ("Abs", "Add", "Mul", "Neg", "Sub"):
        real = kernel.run_as_given([x.astype(np.float64) for x in given])[0]
        return _outside(real, given[0].dtype) | (np.abs(real) >= 2.0**63)
    return True


def _outside(whole: Any, dtype: np.dtype[Any]) -> Any:
    """Where whole numbers, held as floats, do not fit into an integer type."""
    limits = np.iinfo(dtype)
    return ~((whole >= limits.min) & (whole < float(limits.max + 1)))


def _ambiguous_cast(x: Any, y: Any) -> str:
    if is_float(x.dtype) and y.dtype.kind in "iu" and _outside(np.trunc(x.astype(np.float64)), y.dtype).any():
        return "a float is cast outside the integer type's range"
    if {x.dtype.kind, y.dtype.kind} == {"b", "O"}:
        return "the standard does not say how a truth value is spelt"
    if x.dtype.hasobject and y.dtype.kind in "iu" and not all(map(_WHOLE_NUMBER.fullmatch, x.ravel())):
        return "a string that is no whole number is cast to an integer"
    return ""


def _non_finite(kernel: Kernel, operands: Operands) -> str:
    for place, x in enumerate(operands):
        if isinstance(x, np.ndarray) and is_float(x.dtype) and not np.isfinite(x).all():
            if np.isnan(x).any():
                return f"NaN reaches {kernel.op}"
            if not _takes_infinity(kernel, operands, place):
                return f"infinity reaches {kernel.op}"
    return ""


def _takes_infinity(kernel: Kernel, operands: Operands, place: int) -> bool:
    """Whether the standard's formula has a value for the infinities in that operand."""
    op, x = kernel.op, operands[place]
    if op == "Clip":  # An omitted bound is the largest finite value in the text, and none in the function.
        return len(operands) == 3 and all(operand is not None for operand in operands)
    masks_scores = (op == "Softmax" and kernel.opset >= 13) or (op, place) == ("Attention", 3)
    if masks_scores and x.ndim and not (op == "Attention" and kernel.attributes.get("is_causal")):
        # Minus infinity gives a weight of zero, as long as each row has a finite score.
        return bool(np.isfinite(x.max(kernel.attributes.get("axis", -1))).all())
    return op in ORDERING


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

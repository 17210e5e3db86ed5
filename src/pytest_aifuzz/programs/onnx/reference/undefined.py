"""Finds the nodes for which ONNX has no single right answer."""

from __future__ import annotations

from functools import reduce
from typing import Any

import numpy as np

from ....core.arrays import is_float
from ....core.errors import Unevaluable
from ..nodes.schemas import schema
from ..operators.registry import Integers, Operands
from .kernels import OpKernel


def trap(kernel: OpKernel, operands: Operands) -> str:
    """Return why running the node may rightly raise an error or a signal, or ""."""
    if kernel.domain:
        return ""
    if any(isinstance(x, list) for x in operands) and not _takes_sequences(kernel):
        return f"{kernel.op} takes no sequence"
    if kernel.operator.trap and (reason := kernel.operator.trap(kernel, operands)):
        return reason
    return _broken_rule(kernel, operands)


def _takes_sequences(kernel: OpKernel) -> bool:
    """Say whether some operand may be a sequence, or a subgraph may read one."""
    found = schema(kernel.op, kernel.opset)
    if found is None or any(a.type == a.type.GRAPH for a in found.attributes.values()):
        return True
    return any("seq(" in kind for operand in found.inputs for kind in operand.types)


def _broken_rule(kernel: OpKernel, operands: Operands) -> str:
    """Return what is wrong with the node by the first rule of the standard that it breaks, or ""."""
    try:
        for rule in kernel.operator.rules:
            if rule.since <= kernel.opset < rule.before and not rule.holds(kernel.attributes, operands):
                return f"{kernel.op} {rule.problem}"
    except (IndexError, ValueError, TypeError, KeyError):
        return f"the operands of {kernel.op} do not fit together"
    return ""


def ambiguity(kernel: OpKernel, operands: Operands, results: Operands) -> str:
    """Return why the node's values are open to choice, or ""."""
    operator = kernel.operator
    if operator.is_random and operator.is_random(operands):
        return f"{kernel.op} is random"
    if not operands or not isinstance(operands[0], np.ndarray):
        return ""
    if not operator.ieee and (reason := _non_finite(kernel, operands)):
        return reason
    if kernel.domain:
        return ""
    if operator.ambiguity and (reason := operator.ambiguity(kernel, operands, results)):
        return reason
    if operator.integers and operands[0].dtype.kind in "iu":
        return _inexact_integers(kernel, operands, operator.integers)
    return ""


def ambiguous_elements(kernel: OpKernel, operands: Operands, results: Operands) -> Any:
    """Mark the elements of the node's results that `ambiguity` is about, or return one truth value for all."""
    if not ambiguity(kernel, operands, results):
        return False
    operator = kernel.operator
    if kernel.domain or not operator.elementwise or kernel.opset < 8:
        return True
    given = [x for x in operands if x is not None]
    if operator.ambiguous_elements:
        return operator.ambiguous_elements(kernel, given, results)
    if is_float(given[0].dtype):
        return reduce(np.logical_or, [~np.isfinite(x) for x in given])
    return True


def _non_finite(kernel: OpKernel, operands: Operands) -> str:
    """Return which NaN or infinity reaches an operator that has no answer for it, or ""."""
    takes_infinity = kernel.operator.takes_infinity
    for place, x in enumerate(operands):
        if isinstance(x, np.ndarray) and is_float(x.dtype) and not np.isfinite(x).all():
            if np.isnan(x).any():
                return f"NaN reaches {kernel.op}"
            if not (takes_infinity and takes_infinity(kernel, operands, place)):
                return f"infinity reaches {kernel.op}"
    return ""


def _inexact_integers(kernel: OpKernel, operands: Operands, integers: Integers) -> str:
    """Repeat integer arithmetic in float64 to see whether it overflows or has to round."""
    dtype = operands[0].dtype
    if dtype.kind == "u" and integers.wraps:
        return ""
    if dtype.kind == "u" and min(kernel.attributes.get(name, 0) for name in ("alpha", "beta")) < 0:
        return f"{kernel.op} has a factor that {dtype} cannot hold"
    wide = [
        x if x is None or i == integers.index_operand else x.astype(np.float64)
        for i, x in enumerate(operands)
    ]
    try:
        real = kernel.run_as_given(wide)[0]
    except Unevaluable:
        return ""
    limits = np.iinfo(dtype)
    if integers.inner_sum and (integers.inner_sum(operands, real) > limits.max).any():
        return f"the sum inside {kernel.op} overflows {dtype}"
    # float64 cannot tell the neighbours of a 64-bit limit apart.
    if not ((real >= limits.min) & (real <= limits.max) & (np.abs(real) < 2.0**63)).all():
        return f"{kernel.op} overflows {dtype}"
    if integers.real_valued and ((real != np.trunc(real)) | (np.abs(real) >= 2**53)).any():
        return f"{kernel.op} has to round to {dtype}"
    return ""

"""Tells when ONNX itself decides a result, so that no other compiler's opinion matters."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
import onnx
from onnx import helper
from onnx.reference import ReferenceEvaluator

from ....core.case import Array, Case
from ..graph.graph import evaluated
from ..operators import describe
from ..reference.quiet import quiet


def contradicts_declaration(model: onnx.ModelProto, outputs: Sequence[Array]) -> bool:
    """Say whether the outputs differ in number, dtype or shape from what the model declares."""
    if len(outputs) != len(model.graph.output):
        return True
    for info, actual in zip(model.graph.output, outputs, strict=True):
        declared = info.type.tensor_type
        if declared.elem_type and helper.tensor_dtype_to_np_dtype(declared.elem_type) != actual.dtype:
            return True
        if not declared.HasField("shape"):
            continue
        extents = [dim.dim_value if dim.HasField("dim_value") else None for dim in declared.shape.dim]
        if len(extents) != actual.ndim:
            return True
        if any(extent not in (None, got) for extent, got in zip(extents, actual.shape, strict=True)):
            return True
    return False


@quiet
def fixes_values(case: Case) -> bool:
    """Say whether all operators are plain, and ONNX's own evaluator gives what our reference gives."""
    if any(node.domain or not describe(node.op).plain for node in evaluated(case).nodes):
        return False
    try:
        theirs: Any = ReferenceEvaluator(case.program).run(None, case.inputs)
        return all(map(_agree, theirs, case.expected))
    except Exception:  # It raises whatever NumPy does, and then it decides nothing.
        return False


def _agree(theirs: Array, ours: Array) -> bool:
    """Say whether two results differ by no more than rounding."""
    if np.shape(theirs) != ours.shape:
        return False
    if ours.dtype.kind != "f":
        return bool(np.array_equal(theirs, ours))
    return bool(np.allclose(theirs, ours, rtol=1e-2 if ours.itemsize == 2 else 1e-5, equal_nan=True))

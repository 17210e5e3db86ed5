"""Moves the floats of a case a little, so that a compiler's own runs can show how far rounding moves its outputs."""

from __future__ import annotations

import ml_dtypes
import numpy as np
import onnx
from onnx import numpy_helper

from ....core.arrays import epsilon, is_float
from ....core.case import Array, Case
from .equivalents import LONGEST_PARAMETER

#: The noise in epsilons, for float32 and for half precision. It also stands for all the rounding inside the model.
_NOISE, _NOISE_IF_HALF = 64, 2


def perturbed(case: Case, seed: int) -> Case:
    """Return the case with noise on its inputs and weights. Masks, and constants that may be parameters, stay."""
    rng = np.random.default_rng(seed)
    model = onnx.ModelProto()
    model.CopyFrom(case.program)
    for tensor in model.graph.initializer:
        if np.prod(tensor.dims) > LONGEST_PARAMETER:
            weight = numpy_helper.to_array(tensor)
            if (noisy := _noisy(weight, rng)) is not weight:
                tensor.CopyFrom(numpy_helper.from_array(noisy, tensor.name))
    return Case(model, {name: _noisy(x, rng) for name, x in case.inputs.items()}, origin=case.origin)


def _noisy(x: Array, rng: np.random.Generator) -> Array:
    if not is_float(x.dtype) or x.itemsize < 2 or ((x == 0) | (x == 1)).all():
        return x
    wide = np.float64 if x.itemsize > 4 else np.float32
    size = _NOISE * epsilon(np.dtype(np.float32)) if x.itemsize > 2 else _NOISE_IF_HALF * epsilon(x.dtype)
    with np.errstate(over="ignore"):
        y = x.astype(wide) * (1 + size * (2 * rng.random(x.shape, np.float32) - 1))
    # A mask may hold the largest value of its dtype.
    largest = float(ml_dtypes.finfo(x.dtype).max)  # type: ignore[no-untyped-call]
    return np.where(np.abs(y) < largest, y, x).astype(x.dtype)

"""Tells whether wrong values are within a limit that the compiler's vendor documents, and within no more than that."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import cached_property

import numpy as np

from ..core.backend import Backend
from ..core.case import Array, Case, format_of
from ..core.context import RunContext
from ..core.errors import Unevaluable, Unsupported
from ..core.format import BEYOND_32_BITS, NARROWED_FLOATS
from ..core.outcome import WRONG_VALUES, Failed, Failure, FailureSite, Tolerance
from .outputs import compare

NARROWED_INTEGERS = "integers are computed in 32 bits"
SATURATED_PRODUCTS = "on this processor, products of uint8 and int8 are added in 16 bits, and saturate"
_INT32 = np.iinfo(np.int32)
_FLOAT32 = np.finfo(np.float32)


def _beyond_int32(x: Array) -> Array:
    return (x < _INT32.min) | (x > _INT32.max) if x.dtype.kind in "iu" else np.array(False)


def _beyond_float32(x: Array) -> Array:
    return np.isfinite(x) & (np.abs(x) > _FLOAT32.max) if x.dtype == np.float64 else np.array(False)


class DocumentedLimits:
    def __init__(self, backend: Backend, tolerance: Tolerance, run: Callable[[Case], list[Array]]) -> None:
        """`run` runs a case in the pipeline that gave the wrong outputs."""
        self._backend = backend
        self._tolerance = tolerance
        self._run = run

    def explaining(self, case: Case, outputs: Sequence[Array], failure: Failure) -> str:
        """The limit that accounts for the failure, or "". Raises `Failed` for what is wrong even within a limit."""
        backend, site = self._backend, failure.site
        single = backend.narrows_float64 and any(y.dtype == "float64" for y in format_of(case).tensors(case))
        if single:
            wanted = [y.dtype for y in case.expected] + [None] * len(outputs)
            outputs = [
                y.astype(to) if y.dtype == "float32" and to == "float64" else y
                for y, to in zip(outputs, wanted, strict=False)
            ]
            try:
                compare(case, outputs, site, self._tolerance, single=True, beyond=_beyond_float32)
            except Failed as failed:
                failure = failed.failure
            else:
                return NARROWED_FLOATS
        if failure.message == WRONG_VALUES:
            if backend.narrows_int64 and self._follows_from_large_integers(case, outputs, single):
                return NARROWED_INTEGERS
            if backend._saturates_products and self._follows_from_saturation(case):
                return SATURATED_PRODUCTS
        if single:
            raise Failed(failure)
        return ""

    def _follows_from_large_integers(self, case: Case, outputs: Sequence[Array], single: bool) -> bool:
        if case.format != "onnx":  # Such a case is a single operator.
            return format_of(case).value_class(case) == BEYOND_32_BITS
        if not any(_beyond_int32(x).any() for x in format_of(case).tensors(case)):
            return False
        with suppress(Failed), RunContext().active():
            compare(case, outputs, FailureSite(), self._tolerance, single=single, beyond=_beyond_int32)
            return True
        return False

    def _follows_from_saturation(self, case: Case) -> bool:
        """Whether this build saturates here, and the vendor's remedy of 7-bit weights makes the case right."""
        if case.format != "onnx":
            return False
        from ..programs.onnx import saturation

        with suppress(Failed, Unsupported, Unevaluable), RunContext().active():
            if (remedied := saturation.with_seven_bit_weights(case)) and self._saturates:
                compare(remedied, self._run(remedied), FailureSite(), self._tolerance)
                return True
        return False

    @cached_property
    def _saturates(self) -> bool:
        from ..programs.onnx import saturation

        return np.array_equal(self._run(saturation.probe())[0], saturation.SATURATED_PROBE)

"""The limit that ONNX Runtime documents for 8-bit products on x86 processors without VNNI."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress

import numpy as np

from ...core.case import Array, Case
from ...core.context import RunContext
from ...core.errors import Unevaluable, Unsupported
from ...core.outcome import Failed, FailureSite, Tolerance
from ...oracles.outputs import compare
from ...programs.onnx.judging import saturation

SATURATED_PRODUCTS = "on this processor, products of uint8 and int8 are added in 16 bits, and saturate"


def follows_from_saturation(case: Case, run: Callable[[Case], list[Array]], tolerance: Tolerance) -> bool:
    """Say whether this build saturates here, and the vendor's remedy of 7-bit weights makes the case right."""
    with suppress(Failed, Unsupported, Unevaluable), (context := RunContext()).active():
        remedied = saturation.with_seven_bit_weights(case)
        if remedied and np.array_equal(run(saturation.probe())[0], saturation.SATURATED_PROBE):
            compare(remedied, run(remedied), FailureSite(), tolerance, context)
            return True
    return False

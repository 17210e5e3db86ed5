"""Judges a program that the interpreter cannot run against its least optimised build.

`compared` stands alone, because its source goes into reproducers.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Mapping

from ...core.case import Array
from ...core.context import RunContext
from ..route import phase

#: The target of that build.
TARGET = {"kind": "llvm", "opt-level": 0}
_ROUNDING = {"float8": 2.0**-2, "bfloat16": 2.0**-7, "float16": 2.0**-10, "float32": 2.0**-23}
Run = Callable[[Mapping[str, Array]], list[Array]]


def rounding(text: str) -> float:
    """The relative error of the coarsest type in a script. Without any, its buffers are of float32."""
    found = (unit for dtype, unit in _ROUNDING.items() if re.search(dtype, text))
    return next(found, _ROUNDING["float32"])


def count(counts: list[Array], trace: RunContext) -> None:
    """Note what `compared` has returned."""
    elements, undecided = counts[0].tolist()
    trace.observations.elements += elements
    trace.observations.undecided += undecided
    if elements == undecided:
        trace.undefined = trace.undefined or "it builds and runs, but has no value that could be decided"


def compared(plain: Run, optimised: Run, inputs: Mapping[str, Array], unit: float) -> list[Array]:
    """Assert that both give the same, as far as `plain` does with inputs that are off by a rounding error.

    Returns how many elements were compared, and how many of those could not be decided.
    """
    import ctypes
    import sys

    import numpy as np

    def rerun(seed: int) -> list[Array]:
        """Fresh memory holds other bytes too, so that what was never written varies."""
        rng, libc = np.random.default_rng(seed), ctypes.CDLL(None) if sys.platform == "linux" else None
        fill = getattr(libc, "mallopt", lambda *_: None)
        fill(-6, 1 + 31 * seed)
        try:
            factors = {
                k: 1 + rng.uniform(-4, 4, x.shape) * unit
                for k, x in inputs.items()
                if "float" in x.dtype.name
            }
            return plain(
                {
                    k: np.asarray(x * factors[k]).astype(x.dtype) if k in factors else x
                    for k, x in inputs.items()
                }
            )
        finally:
            fill(-6, 191)

    phase("run")
    phase("unoptimised run")
    expected = plain(inputs)
    phase("run")
    actual, elements, undecided = optimised(inputs), sum(y.size for y in expected), 0
    if [(y.dtype, y.shape, y.tobytes()) for y in expected] == [
        (y.dtype, y.shape, y.tobytes()) for y in actual
    ]:
        return [np.array([elements, 0])]
    phase("unoptimised run")
    runs = [rerun(seed) for seed in range(8)]
    phase("run")
    if len(actual) != len(expected):
        raise AssertionError(
            f"wrong number of outputs\nthe unoptimised run has {len(expected)}, not {len(actual)}"
        )
    for index, (want, got) in enumerate(zip(expected, actual, strict=True)):
        if any(len(run) != len(expected) or run[index].shape != want.shape for run in runs):
            undecided += want.size
            continue
        if (want.shape, want.dtype) != (got.shape, got.dtype):
            kinds = f"{want.dtype}{list(want.shape)} when unoptimised, and {got.dtype}{list(got.shape)}"
            raise AssertionError(
                f"wrong {'shape' if want.dtype == got.dtype else 'dtype'}\noutput {index} is {kinds}"
            )
        with np.errstate(all="ignore"):
            values = np.array([want, *(run[index] for run in runs)], float)
            spread, same = np.ptp(values, axis=0), (got == want) | ((got != got) & (want != want))
            if "float" in want.dtype.name:
                free = ~np.isfinite(spread) | (spread > abs(values).max(0))
                floor = min(abs(values[0][np.isfinite(values[0])]).max(initial=0), 1) / 8
                slack = unit * (64 if unit < 1e-6 else 4) * (abs(values[0]) + floor)
                same = same | (abs(got.astype(float) - values[0]) <= 8 * spread + slack)
            else:
                free = spread > 0
        undecided += int((free & ~same).sum())
        if (wrong := ~(same | free)).any():
            place = tuple(np.argwhere(wrong)[0].tolist())
            raise AssertionError(
                f"wrong values\noutput {index}: {wrong.sum()} of {want.size} elements differ from the unoptimised run; "
                f"at {list(place)} it is {got[place]}, and not {want[place]}"
            )
    return [np.array([elements, undecided])]

"""Judges a program that the interpreter cannot run against its least optimised build.

`compared` and its helpers go into reproducers.
"""

from __future__ import annotations

import ctypes
import sys
from collections.abc import Callable, Mapping

import numpy as np

from ...core.case import Array
from ...core.context import UNOPTIMISED_RUN, RunContext
from ...programs.tvmscript.answers import WrongAnswer
from ..route import phase
from .script_writer import ScriptWriter

#: The target of that build.
TARGET = {"kind": "llvm", "opt-level": 0}
_ROUNDING = {"float8": 2.0**-2, "bfloat16": 2.0**-7, "float16": 2.0**-10, "float32": 2.0**-23}
#: The parameter of glibc's `mallopt` that fills fresh memory, and the value that it has during any other run.
_M_PERTURB, _USUAL_FILL = -6, 191
_RERUNS = 8
#: A built program: it takes the inputs, and returns the outputs.
Executable = Callable[[Mapping[str, Array]], list[Array]]


def rounding(text: str) -> float:
    """Return the relative error of the coarsest type in a script. Without any, its buffers are of float32."""
    return next((unit for dtype, unit in _ROUNDING.items() if dtype in text), _ROUNDING["float32"])


def count(counts: list[Array], trace: RunContext) -> None:
    """Note what `compared` has returned."""
    elements, undecided = counts[0].tolist()
    trace.observations.elements += elements
    trace.observations.undecided += undecided
    if elements == undecided:
        trace.undefined = trace.undefined or "it builds and runs, but has no value that could be decided"


def write_comparison(script: ScriptWriter, plain: str, optimised: str, text: str) -> None:
    """End a script with `compared`. `plain` and `optimised` are expressions, and `text` is the program."""
    script.add(f"counts = {script.call(compared, plain, optimised, 'inputs', unit=rounding(text))}")
    script.add("return counts" if script.remote else "return []")


def compared(
    plain: Executable, optimised: Executable, inputs: Mapping[str, Array], unit: float
) -> list[Array]:
    """Raise `WrongAnswer` unless both give the same, as far as `plain` does with inputs that are off by `unit`.

    Returns how many elements were compared, and how many of those could not be decided.
    """
    phase("run")  # A run that is only about an earlier phase stops here.
    phase(UNOPTIMISED_RUN)
    expected = plain(inputs)
    phase("run")
    actual, elements = optimised(inputs), sum(y.size for y in expected)
    if list(map(_bits, expected)) == list(map(_bits, actual)):
        return [np.array([elements, 0])]
    phase(UNOPTIMISED_RUN)
    reruns = [_rerun(plain, inputs, unit, seed) for seed in range(_RERUNS)]
    phase("run")
    if len(actual) != len(expected):
        raise WrongAnswer(
            f"wrong number of outputs\nthe unoptimised run has {len(expected)}, not {len(actual)}"
        )
    undecided = 0
    for index, (want, got) in enumerate(zip(expected, actual, strict=True)):
        if any(len(rerun) != len(expected) or rerun[index].shape != want.shape for rerun in reruns):
            undecided += want.size
        else:
            undecided += _compare_output(index, want, got, [rerun[index] for rerun in reruns], unit)
    return [np.array([elements, undecided])]


def _bits(array: Array) -> tuple[object, ...]:
    return array.dtype, array.shape, array.tobytes()


def _rerun(plain: Executable, inputs: Mapping[str, Array], unit: float, seed: int) -> list[Array]:
    """Run with noise on the floats. Fresh memory holds other bytes too, so that what was never written varies."""
    rng, noisy = np.random.default_rng(seed), dict(inputs)
    libc = ctypes.CDLL(None) if sys.platform == "linux" else None
    mallopt = getattr(libc, "mallopt", lambda *_: None)
    mallopt(_M_PERTURB, 1 + 31 * seed)
    try:
        for name, x in inputs.items():
            if "float" in x.dtype.name:
                noisy[name] = np.asarray(x * (1 + rng.uniform(-4, 4, x.shape) * unit)).astype(x.dtype)
        return plain(noisy)
    finally:
        mallopt(_M_PERTURB, _USUAL_FILL)


def _compare_output(index: int, want: Array, got: Array, reruns: list[Array], unit: float) -> int:
    """Raise `WrongAnswer` if one output is wrong. Returns how many elements vary too much to be decided."""
    if (want.shape, want.dtype) != (got.shape, got.dtype):
        what = "shape" if want.dtype == got.dtype else "dtype"
        kinds = f"{want.dtype}{list(want.shape)} when unoptimised, and {got.dtype}{list(got.shape)}"
        raise WrongAnswer(f"wrong {what}\noutput {index} is {kinds}")
    with np.errstate(all="ignore"):
        values = np.array([want, *reruns], float)
        spread, same = np.ptp(values, axis=0), (got == want) | ((got != got) & (want != want))
        if "float" in want.dtype.name:
            free = ~np.isfinite(spread) | (spread > abs(values).max(0))
            floor = min(abs(values[0][np.isfinite(values[0])]).max(initial=0), 1) / 8
            slack = unit * (64 if unit < 1e-6 else 4) * (abs(values[0]) + floor)
            same = same | (abs(got.astype(float) - values[0]) <= 8 * spread + slack)
        else:
            free = spread > 0
    wrong = ~(same | free)
    if wrong.any():
        place = tuple(np.argwhere(wrong)[0].tolist())
        raise WrongAnswer(
            f"wrong values\noutput {index}: {wrong.sum()} of {want.size} elements differ from the unoptimised run; "
            f"at {list(place)} it is {got[place]}, and not {want[place]}"
        )
    return int((free & ~same).sum())

"""Compares outputs with the reference: their number, shapes, dtypes, then values."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from ..core.arrays import is_float
from ..core.case import Array, Case, format_of
from ..core.errors import UsageError
from ..core.outcome import Failed, Failure, Place, Verdict
from ..core.trace import current_trace
from . import numerics
from .numerics import Bounds

_SHOWN = 12


def as_arrays(case: Case, outputs: Any) -> list[Array]:
    """Accept a sequence, a mapping by output name, or one array."""
    if outputs is None:
        raise UsageError("the outputs are None; pass a list of arrays, a dict by output name, or one array")
    if isinstance(outputs, Mapping):
        names = format_of(case).output_names(case.program)
        outputs = [outputs[name] for name in names] if set(names) <= set(outputs) else list(outputs.values())
    return [np.asarray(y) for y in (outputs if isinstance(outputs, list | tuple) else [outputs])]


def allowed(case: Case, actual: Sequence[Array] | None = None) -> tuple[list[Bounds], str]:
    """The bounds of every output, and the reason if some output is undefined."""
    reasons = format_of(case).undefined(case).outputs
    bounds = [
        Bounds.tight(y).freed() if why else Bounds.tight(y)
        for y, why in zip(case.expected, reasons, strict=True)
    ]
    if actual is None or any(b.wrong(y).any() for b, y in zip(bounds, actual, strict=True)):
        bounds = numerics.explain(case, bounds, actual)
    return bounds, next(filter(None, reasons), "")


def compare(case: Case, actual: Sequence[Array], place: Place, blame: tuple[str, ...] = ()) -> None:
    """Raise `Failed` unless `actual` is a right answer."""
    trace = current_trace()
    expected = case.expected
    names = format_of(case).output_names(case.program)

    def mismatch(message: str, detail: str = "") -> Failed:
        return Failed(Failure(Verdict.MISMATCH, place, message, detail=detail, blame=blame))

    if len(actual) != len(expected):
        raise mismatch("wrong number of outputs", f"expected {len(expected)}, got {len(actual)}")
    for name, want, got in zip(names, expected, actual, strict=True):
        if want.shape != got.shape:
            raise mismatch(
                "wrong shape", f"output {name}: expected {list(want.shape)}, got {list(got.shape)}"
            )
        if want.dtype != got.dtype:
            raise mismatch("wrong dtype", f"output {name}: expected {want.dtype}, got {got.dtype}")
    trace.observations.elements += sum(y.size for y in expected)
    if all(map(numerics.close, expected, actual)):
        return
    bounds, reason = allowed(case, actual)
    for name, limits, got in zip(names, bounds, actual, strict=True):
        if (wrong := limits.wrong(got)).any():
            raise mismatch("wrong values", _difference(name, limits.expected, got, wrong))
    trace.undefined = trace.undefined or reason
    excused = (b.free & Bounds.tight(b.expected).wrong(y) for b, y in zip(bounds, actual, strict=True))
    trace.observations.undecided += sum(int(elements.sum()) for elements in excused)


def _difference(name: str, expected: Array, actual: Array, wrong: Array) -> str:
    positions = np.flatnonzero(wrong)
    want, got = expected.ravel(), actual.ravel()
    summary = f"output {name}: {len(positions)} of {want.size} elements are wrong"
    if want.dtype.kind in "iu":
        summary += f", by up to {max(abs(int(want[i]) - int(got[i])) for i in positions[:10_000])}"
    elif is_float(want.dtype):
        with np.errstate(all="ignore"):
            summary += (
                f", by up to {np.abs(want[positions].astype(float) - got[positions].astype(float)).max():.3g}"
            )
    lines = [summary]
    if want.size > _SHOWN:
        shown = positions[: _SHOWN // 2]
        lines.append(
            f"at       {', '.join(str([*map(int, np.unravel_index(i, wrong.shape))]) for i in shown)}"
        )
        want, got = want[shown], got[shown]
    lines += [
        f"{label:8} [{', '.join(map(str, row))}]" for label, row in (("expected", want), ("actual", got))
    ]
    return "\n".join(lines)

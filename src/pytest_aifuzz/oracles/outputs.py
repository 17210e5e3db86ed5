"""Compares outputs with the reference: their number, shapes, dtypes, then values."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

import ml_dtypes
import numpy as np

from ..core.arrays import is_float, pack
from ..core.case import Array, Case
from ..core.context import RunContext
from ..core.errors import Unevaluable, UsageError
from ..core.format import format_of
from ..core.format.value_classes import SATURATED
from ..core.messages import clip
from ..core.outcome import WRONG_SHAPE, WRONG_VALUES, Failed, Failure, FailureSite, Tolerance, Verdict
from ..core.run_options import RunOptions
from ..core.units import parse_tolerance
from ..remote.server import POISON
from . import numerics
from .numerics import Bounds

_SHOWN = 12
_SHAPE_RUNS = 6
_MAX_REPORTED_BYTES = 64 * 2**20
#: The bounds that all noisy runs have given. A race has several wrong results, and each would cost those runs again.
_WIDEST: WeakKeyDictionary[Case, dict[object, tuple[list[Bounds], str]]] = WeakKeyDictionary()


class _Difference(NamedTuple):
    """The first thing that is wrong with a list of outputs."""

    output: str
    message: str
    detail: str
    key: str = ""


def as_arrays(case: Case, outputs: Any) -> list[Array]:
    """Return a test's outputs as a list of arrays. They may be a sequence, a mapping by output name, or one array."""
    if outputs is None:
        raise UsageError("the outputs are None; pass a list of arrays, a dict by output name, or one array")
    if isinstance(outputs, Mapping):
        names = format_of(case).output_names(case)
        outputs = [outputs[name] for name in names] if set(names) <= set(outputs) else list(outputs.values())
    outputs = outputs if isinstance(outputs, list | tuple) else [outputs]
    return [np.asarray(y.detach().cpu() if hasattr(y, "detach") else y) for y in outputs]


def tolerance_of(rtol: float | None, atol: float | None, run_options: RunOptions) -> Tolerance:
    """Return the tolerance that a call passes, or else the one that the options give."""
    given = run_options.tolerance
    rtol, atol = (None if number is None else parse_tolerance(str(number)) for number in (rtol, atol))
    return Tolerance(given.rtol if rtol is None else rtol, given.atol if atol is None else atol)


def allowed(
    case: Case,
    tolerance: Tolerance,
    actual: Sequence[Array] | None = None,
    single: bool = False,
    coarseness: float = 1.0,
    beyond: Callable[[Array], Array] | None = None,
) -> tuple[list[Bounds], str]:
    """Return the bounds of every output, and the reason if some output is undefined."""
    format, key = format_of(case), (tolerance, single, coarseness, beyond)
    if widest := _WIDEST.get(case, {}).get(key):
        return widest
    undefined = format.undefined(case)
    reason = next(filter(None, undefined.outputs), "")
    bounds = [Bounds.tight(y, tolerance, single) for y in case.expected]
    latitudes = None if undefined.trap else format.latitudes(case, beyond)
    if latitudes is not None:
        bounds = [limits.within(latitude) for limits, latitude in zip(bounds, latitudes, strict=True)]
    else:
        bounds = [b.freed() if why else b for b, why in zip(bounds, undefined.outputs, strict=True)]
    if not _holds(bounds, actual):
        bounds = numerics.explain(case, bounds, actual, single, coarseness)
        if not _holds(bounds, actual):
            _WIDEST.setdefault(case, {})[key] = bounds, reason
    return bounds, reason


def _holds(bounds: Sequence[Bounds], actual: Sequence[Array] | None) -> bool:
    return actual is not None and not any(b.wrong(y).any() for b, y in zip(bounds, actual, strict=True))


def compare(
    case: Case,
    actual: Sequence[Array],
    site: FailureSite,
    tolerance: Tolerance,
    context: RunContext,
    blame: tuple[str, ...] = (),
    single: bool = False,
    coarseness: float = 1.0,
    beyond: Callable[[Array], Array] | None = None,
) -> None:
    """Raise `Failed` unless `actual` is a right answer.

    With `single`, float32's precision is enough. Elements may be wrong if they depend on values that `beyond` marks.
    """
    if not all(isinstance(y, np.ndarray) for y in case.expected):
        raise Unevaluable("outputs that are not tensors cannot be compared")
    has_values = not site.pipeline or site.pipeline.runs
    difference = _difference_in_form(case, case.expected, actual, partial(_shape_is_certain, case))
    if difference is None and has_values:
        context.observations.elements += sum(y.size for y in case.expected)
        if not all(
            numerics.close(want, got, tolerance) for want, got in zip(case.expected, actual, strict=True)
        ):
            coarseness = site.pipeline.coarseness if site.pipeline else coarseness
            bounds, reason = allowed(case, tolerance, actual, single, coarseness, beyond)
            difference = _difference_in_values(case, actual, bounds, of_compiler=bool(site.compiler))
            if difference is None:
                _note_excuses(context, bounds, actual, tolerance, reason)
    _conclude(difference, actual, site, context, blame)


def compare_within(
    case: Case, actual: Sequence[Array], bounds: Sequence[Bounds], site: FailureSite, context: RunContext
) -> None:
    """Raise `Failed` unless `actual` lies within bounds that do not come from the reference."""
    difference = _difference_in_form(case, [limits.expected for limits in bounds], actual, lambda index: True)
    if difference is None and (not site.pipeline or site.pipeline.runs):
        context.observations.elements += sum(limits.expected.size for limits in bounds)
        difference = _difference_in_values(case, actual, bounds, of_compiler=False)
        if difference is None:
            _note_excuses(context, bounds, actual, Tolerance(), "")
    _conclude(difference, actual, site, context)


def _conclude(
    difference: _Difference | None,
    actual: Sequence[Array],
    site: FailureSite,
    context: RunContext,
    blame: tuple[str, ...] = (),
) -> None:
    """Note the wrong outputs and raise `Failed`, if there is a difference."""
    context.observations.wrong_output = difference.output if difference else ""
    if difference is None:
        return
    has_values = not site.pipeline or site.pipeline.runs
    are_tensors = all(isinstance(y, np.ndarray | np.generic) for y in actual)
    if has_values and are_tensors and sum(y.nbytes for y in actual) < _MAX_REPORTED_BYTES:
        context.observations.outputs = [pack(y) for y in actual]
    raise Failed(
        Failure(Verdict.MISMATCH, site, difference.message, difference.key, clip(difference.detail), blame)
    )


def _difference_in_form(
    case: Case, expected: Sequence[Array], actual: Sequence[Array], is_certain: Callable[[int], bool]
) -> _Difference | None:
    """Compare the number of outputs, and the kind, shape and dtype of each.

    `is_certain` says whether the output at an index has only one right shape.
    """
    if len(actual) != len(expected):
        return _Difference("", "wrong number of outputs", f"expected {len(expected)}, got {len(actual)}")
    names = format_of(case).output_names(case)
    for name, want, got in zip(names, expected, actual, strict=True):
        if not isinstance(got, np.ndarray | np.generic):
            message = "an output is not a tensor"
            return _Difference(name, message, f"output {name}: got {type(got).__name__}", key=message)
        if want.shape != got.shape:
            if not is_certain(names.index(name)):
                raise Unevaluable(f"the shape of {name} depends on rounding or on undefined values")
            return _Difference(
                name, WRONG_SHAPE, f"output {name}: expected {list(want.shape)}, got {list(got.shape)}"
            )
        if want.dtype != got.dtype and {want.dtype.kind, got.dtype.kind} != {"O", "U"}:
            return _Difference(name, "wrong dtype", f"output {name}: expected {want.dtype}, got {got.dtype}")
    return None


def _difference_in_values(
    case: Case, actual: Sequence[Array], bounds: Sequence[Bounds], of_compiler: bool
) -> _Difference | None:
    """Find the first output with an element outside its bounds."""
    for name, limits, got in zip(format_of(case).output_names(case), bounds, actual, strict=True):
        if (wrong := limits.wrong(got)).any():
            detail = _describe_elements(name, limits.expected, got, wrong)
            if of_compiler and _saturated(limits.expected[wrong], got[wrong]):
                return _Difference(name, SATURATED, detail, key=SATURATED)
            unwritten = got.itemsize > 1 and set(got[wrong].tobytes()) == {POISON}
            return _Difference(name, "the output is never written" if unwritten else WRONG_VALUES, detail)
    return None


def _note_excuses(
    context: RunContext, bounds: Sequence[Bounds], actual: Sequence[Array], tolerance: Tolerance, reason: str
) -> None:
    """Record how many elements differ only because nothing decides them, and why if a whole output is undefined."""
    if all(limits.free.all() for limits in bounds):
        reason = reason or "rounding leaves every element of the outputs undecided"
    context.undefined = context.undefined or reason
    for limits, got in zip(bounds, actual, strict=True):
        excused = limits.free & Bounds.tight(limits.expected, tolerance).wrong(got)
        context.observations.undecided += int(excused.sum())


def _saturated(expected: Array, actual: Array) -> bool:
    """Say whether infinities have come out as the largest finite value."""
    if expected.dtype.kind != "f" or not np.isinf(expected).all():
        return False
    own = float(ml_dtypes.finfo(actual.dtype).max)  # type: ignore[no-untyped-call]
    largest = [own, float(np.finfo(np.float32).max)]
    return bool(np.isin(actual.astype(float) * np.sign(expected.astype(float)), largest).all())


def _shape_is_certain(case: Case, index: int) -> bool:
    """Say whether an output has the same shape under noise.

    Operators such as `NonZero` turn a rounded value into an extent.
    """
    format, shape = format_of(case), case.expected[index].shape
    runs = itertools.islice(format.jittered(case, 1.0), _SHAPE_RUNS)
    return not format.undefined(case).trap and all(run[index].shape == shape for run in runs if run)


def _describe_elements(name: str, expected: Array, actual: Array, wrong: Array) -> str:
    """Return how many elements are wrong and by how much, with the first few of them."""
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

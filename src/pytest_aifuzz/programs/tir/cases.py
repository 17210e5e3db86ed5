"""Gives a program inputs, and says what it must compute from them."""

from __future__ import annotations

import itertools
import random
from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from ...core.case import Array, Case
from ...core.errors import Unevaluable
from ...remote.server import POISON
from . import trees
from .interpreter import checked_run
from .memory import MAX_LANE_ELEMENTS, OutOfBounds, Overflow, UndefinedBehaviour, Written
from .nodes import Buffer, Kernel
from .program import Program
from .scalars import FLOATS, evaluate, limits

#: Small whole numbers keep most results exact. The later ranges are for kernels that divide, take roots or index.
RANGES = ((-4, 4), (1, 3), (0, 1))
_ROUNDING = {"float16": 2**-7, "bfloat16": 2**-5, "float8_e4m3fn": 2**-3, "float8_e5m2": 2**-2}


def sentinel(dtype: str) -> Array:
    """Return what an output holds before the kernel runs."""
    return np.full(np.dtype(dtype).itemsize, 1 if dtype == "bool" else POISON, np.uint8).view(dtype)[0]  # type: ignore[no-any-return]


def shape_of(buffer: Buffer, symbols: Mapping[str, int]) -> tuple[int, ...]:
    """Return a buffer's shape at these sizes. Raises `Unevaluable` if it is empty or too large."""
    try:
        shape = tuple(int(evaluate(extent, symbols)) for extent in buffer.shape)
    except (ArithmeticError, KeyError) as error:
        raise Unevaluable(f"the shape of {buffer.name} cannot be computed: {error!r}") from error
    if min(shape, default=1) < 1 or np.prod(shape, dtype=float) > MAX_LANE_ELEMENTS:
        raise Unevaluable(f"{buffer.name} has no elements, or more than the limit of {MAX_LANE_ELEMENTS:,}")
    return shape


def draw(
    buffers: Sequence[Buffer], symbols: Mapping[str, int], rng: random.Random, low: int, high: int
) -> dict[str, Array]:
    """Return whole numbers from `low` to `high` for each buffer. A parameter that is an extent gets its size."""
    generator = np.random.default_rng(rng.getrandbits(64))
    arrays = {}
    for buffer in buffers:
        least, most = (0, 1) if buffer.dtype == "bool" else (max(low, limits(buffer.dtype)[0]), high)
        values = generator.integers(least, most, shape_of(buffer, symbols), endpoint=True)
        arrays[buffer.name] = np.asarray(symbols.get(buffer.name, values)).astype(buffer.dtype)
    return arrays


def _arrays(results: Mapping[str, Written]) -> list[Array]:
    return [np.where(mask, values, sentinel(values.dtype.name)) for values, mask in results.values()]


def outputs(kernel: Kernel, inputs: Mapping[str, Array]) -> list[Array]:
    """Return the outputs, with the sentinel in the elements that are never written."""
    return _arrays(checked_run(kernel, inputs))


def case_of(program: Program, inputs: Mapping[str, Array], origin: str, thorough: bool = False) -> Case:
    """Return the case with its expected outputs.

    Raises `Unevaluable` unless it writes all of them, and they have one right value. With `thorough`, races are
    looked for too.
    """
    results = checked_run(program.kernel, inputs)
    if not results:
        raise UndefinedBehaviour("uninitialised: it writes no parameter")
    for name, written in results.items():
        if not written.mask.all():
            raise UndefinedBehaviour(f"uninitialised: some elements of the output {name} are never written")
    case = Case(program, inputs, expected=_arrays(results), origin=origin, format="tir")
    if thorough:
        check_no_race(program.kernel, inputs, case.expected)
    return case


def with_inputs(
    program: Program, rng: random.Random, origin: str, symbols: Mapping[str, int] = {}, thorough: bool = False
) -> Case:
    """Return `case_of` with drawn inputs, from ever safer ranges. If none will do, raises what the first try did."""
    kernel, errors = program.kernel, []
    symbols = {name: rng.randint(2, 7) for name in trees.symbols(kernel)} | dict(symbols)
    for low, high in RANGES:
        try:
            return case_of(program, draw(trees.inputs(kernel), symbols, rng, low, high), origin, thorough)
        except UndefinedBehaviour as error:
            errors.append(error)
            if not isinstance(error, OutOfBounds | Overflow):
                break
    raise errors[0]


def jittered(kernel: Kernel, inputs: Mapping[str, Array], amplitude: float) -> Iterator[list[Array]]:
    """Yield the outputs of runs with rounding noise, without end. A run that the noise spoils has none."""
    rng = random.Random(0)
    untouched = rng.getstate()

    def run(backwards: bool) -> list[Array]:
        try:
            return _arrays(checked_run(kernel, inputs, backwards=backwards, noise=amplitude, rng=rng))
        except UndefinedBehaviour:
            return []

    while True:
        pair = [run(backwards=False), run(backwards=True)]
        yield from pair
        if rng.getstate() == untouched:  # All is exact, so more runs would give the same.
            yield from itertools.cycle(pair)


def check_no_race(kernel: Kernel, inputs: Mapping[str, Array], expected: Sequence[Array]) -> None:
    """Raise `UndefinedBehaviour` if the order of a block's instances matters, though its axes say that it does not."""
    if difference(kernel, expected, _arrays(checked_run(kernel, inputs, backwards=True))):
        raise UndefinedBehaviour(
            "a race: the result depends on the order of axes that are declared spatial or reducing"
        )


def difference(kernel: Kernel, expected: Sequence[Array], actual: Sequence[Array]) -> str:
    """Describe the first element that differs by more than another order of the kernel's sums explains, or return ""."""
    for buffer, want, got in zip(trees.outputs(kernel), expected, actual, strict=False):
        if want.shape != got.shape:
            return f"{buffer.name} has the shape {list(got.shape)}, and should have {list(want.shape)}"
        wrong = want != got
        if want.dtype.name in FLOATS:
            one, other = want.astype(float), got.astype(float)
            scale = 1 + abs(one[np.isfinite(one)]).max(initial=0)
            wrong = ~np.isclose(other, one, 0, rounding(kernel) * scale, equal_nan=True)
        if wrong.any():
            place = tuple(np.argwhere(wrong)[0].tolist())
            return f"{buffer.name}{list(place)} is {got[place]}, and should be {want[place]}"
    return "" if len(expected) == len(actual) else f"it has {len(actual)} outputs, not {len(expected)}"


def rounding(kernel: Kernel) -> float:
    """Return how far two orders of one sum may differ, relative to the largest result."""
    return max((_ROUNDING.get(b.dtype, 2**-16) for b in trees.buffers(kernel).values()), default=2**-16)

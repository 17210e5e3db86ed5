"""Defines a seed, and draws instances of it that are small enough for the reference."""

from __future__ import annotations

import functools
import math
import random
from collections.abc import Sequence
from contextlib import suppress

import msgspec

from ....core.errors import Unevaluable
from ....programs import large
from ....programs.tir import interpreter, trees
from ....programs.tir import nodes as n
from ....programs.tir.program import Program
from ....programs.tir.scalars import evaluate
from .rewrites import retyped

_EXTENTS = (1, 2, 2, 3, 4, 4, 4, 5, 6, 6, 7, 8, 8, 8, 9, 12, 16, 16, 17, 32)
#: The reference takes about 10 microseconds for a store.
_MAX_STORES = 700
#: What the reference of a large instance may cost, in such stores.
_AFFORDABLE = 2500


class TirSeed(msgspec.Struct, frozen=True, omit_defaults=True, kw_only=True):
    """A kernel as a template over its extents and its dtype."""

    name: str
    #: What `ops=` knows it by.
    operator: str
    #: TVMScript. The names in the shapes of its parameters are sizes to draw, and float32 stands for any dtype.
    source: str
    #: What it computes, for `programs.tir.formulas`.
    formula: str = ""
    #: The values that a size may take, where not any will do. An empty list leaves it symbolic.
    sizes: dict[str, tuple[int, ...]] = {}
    #: The model that wrote it, or the part of TVM.
    model: str = ""


def _repetitions(statement: n.Statement, sizes: dict[str, int]) -> int:
    """Return how often a statement runs its body, or a guess if that depends on other loops."""
    if not isinstance(statement, n.Loop):
        return 1
    with suppress(Unevaluable, LookupError, ArithmeticError):
        return int(evaluate(statement.extent, sizes))
    return 5


def _stores(body: Sequence[n.Statement], sizes: dict[str, int]) -> int:
    """Return about how many stores these statements execute."""
    return sum(
        1 if isinstance(s, n.Store) else _stores(trees.children(s), sizes) * _repetitions(s, sizes)
        for s in body
    )


@functools.lru_cache(maxsize=2048)
def _typed(source: str, dtype: str) -> Program:
    """Return the seed's text as a program on `dtype`."""
    program = Program(source=source)
    return retyped(program, dtype) if dtype != "float32" else program.with_template(program.template)


def instance(seed: TirSeed, rng: random.Random, dtype: str = "float32") -> Program:
    """Return the seed with random sizes, of which the largest are halved until it is cheap to run.

    Raises `InvalidProgram`, as when it has a function that the dtype lacks.
    """
    program = _typed(seed.source, dtype)
    choices = {name: seed.sizes.get(name, _EXTENTS) for name in trees.symbols(program.template)}
    sizes = {name: rng.choice(values) for name, values in choices.items() if values}
    free = [name for name in sizes if name not in seed.sizes]
    while (excess := _stores(program.template.body, sizes) / _MAX_STORES) > 1:
        if max((sizes[name] for name in free), default=0) <= 2:
            break
        for _ in range(math.ceil(math.log2(excess))):
            name = max(free, key=lambda name: sizes[name] * rng.uniform(0.5, 1))
            sizes[name] = max(sizes[name] // 2, min(sizes[name], 2))
    return Program(source=program.source, sizes=sizes)


def free_sizes(seed: TirSeed) -> list[str]:
    """Return the sizes of a seed that may be long, which are those without a list of values."""
    return [
        name for name in trees.symbols(_typed(seed.source, "float32").template) if not seed.sizes.get(name)
    ]


def long_sizes(
    seed: TirSeed, small: Program, rng: random.Random, elements: int, patient: bool
) -> dict[str, int]:
    """Return all the sizes of an instance, symbolic ones too, with one to three of them long.

    No buffer has more than `elements`, and the reference stays affordable. With `patient`, it may cost more for more
    elements.
    """
    template, free = small.template, free_sizes(seed)
    sizes = {name: small.sizes.get(name) or rng.randint(2, 7) for name in trees.symbols(template)}
    buffers = [*template.parameters, *template.buffers]
    limit = max(_AFFORDABLE, elements / 8) if patient else _AFFORDABLE

    def fits(tried: dict[str, int], most: float) -> bool:
        largest = max(math.prod(int(evaluate(d, tried)) for d in buffer.shape) for buffer in buffers)
        return largest <= most and interpreter.cost(template, tried) <= limit

    long = rng.sample(free, min(len(free), rng.choice((1, 2, 2, 3))))
    sizes |= dict.fromkeys(long, 1)
    for place, name in enumerate(long):
        # Each takes its part of the room that is left.
        now = max(math.prod(int(evaluate(d, sizes)) for d in buffer.shape) for buffer in buffers)
        most = now * (elements / max(now, 1)) ** (1 / (len(long) - place))
        low, high = 1.0, float(elements)
        while high > low * 1.1:
            middle = math.sqrt(low * high)
            low, high = (middle, high) if fits(sizes | {name: int(middle)}, most) else (low, middle)
        sizes[name] = large.extent(rng, low)
    return sizes

"""Connects the generators to Hypothesis: `seed_and_mask` makes a strategy, and `Stream` draws from one by index."""

from __future__ import annotations

import hashlib
import random
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from functools import lru_cache
from weakref import WeakKeyDictionary

from hypothesis import HealthCheck, Verbosity, given, reject, settings
from hypothesis import strategies as st

from ..core.case import Case
from ..core.errors import UsageError
from ..core.format import format_of
from . import Cases

#: The most that Hypothesis reads for one example.
_BUFFER_BYTES = 8192
_SEED_BYTES = 8
_MASK_BYTES = 32
_IN_STREAM = ContextVar("in_stream", default=False)
#: By strategy of `seed_and_mask`, the function that makes its whole cases.
_GENERATORS: WeakKeyDictionary[st.SearchStrategy[Case], Callable[[random.Random], Case | None]] = (
    WeakKeyDictionary()
)


def is_engine_drawing() -> bool:
    """Say whether a `Stream` is drawing, and not Hypothesis for a test under a plain `@given`."""
    return _IN_STREAM.get()


@contextmanager
def _engine_drawing() -> Iterator[None]:
    token = _IN_STREAM.set(True)
    try:
        yield
    finally:
        _IN_STREAM.reset(token)


class Masks:
    """Chooses which parts of a case to keep. It draws a byte for each part, and zero removes it."""

    def __init__(self, draw: st.DrawFn) -> None:
        self._draw = draw

    def kept(self, parts: int, length: int = _MASK_BYTES) -> set[int]:
        """Draw a mask of `length` bytes, and return which of `range(parts)` stay. Parts beyond its end all stay.

        The length is fixed by default, so that a change to one mask does not shift the bytes of the next.
        """
        mask = self._draw(st.binary(min_size=length, max_size=length))
        return {index for index in range(parts) if index >= length or mask[index]}


def seed_and_mask(
    name: str,
    generate: Callable[[random.Random], Case | None],
    remove_parts: Callable[[Case, Masks], Case | None],
) -> st.SearchStrategy[Case]:
    """Return a strategy that generates a case from a random seed, and then removes the parts that a mask names.

    To draw each of a generator's decisions from Hypothesis costs more than to compile the program. It also shrinks
    badly, because deleting one decision shifts all later ones. Most bytes of a mask are not zero, so most cases stay
    whole. Under a plain `@given` there are no masks, since `shrinking.shrinkable` removes parts there.

    Args:
        name: What the strategy is called in Hypothesis's messages.
        generate: Makes a whole case. None rejects the draw.
        remove_parts: Returns what the masks that it draws leave of a case. None rejects the draw.
    """

    @lru_cache(maxsize=4)
    def remembered(seed: bytes) -> Case | None:
        """Generate a case once, however often Hypothesis draws its seed while it shrinks."""
        return generate(random.Random(seed))

    def cases(draw: st.DrawFn) -> Case:
        seed = draw(st.binary(min_size=_SEED_BYTES, max_size=_SEED_BYTES))
        if not is_engine_drawing():
            return remembered(seed) or reject()
        whole = generate(random.Random(seed))
        if whole is None:
            reject()
        case = remove_parts(whole, Masks(draw))
        if case is None:
            reject()
        return case

    cases.__name__ = name
    strategy = st.composite(cases)()
    _GENERATORS[strategy] = generate
    return strategy


class ListedCases:
    """Gives the cases of a list by index, as a `Stream` gives those of a strategy."""

    def __init__(self, cases: Sequence[Case]) -> None:
        self._cases = cases

    def case(self, index: int) -> Case:
        return format_of(self._cases[index]).adopted(self._cases[index])


class Stream:
    """Draws case i of a seeded stream from a strategy, without the cases before it.

    `@given` has no time limit and stops at a failure, so the loop is ours and Hypothesis only draws.
    """

    def __init__(self, strategy: st.SearchStrategy[Case], seed: int, name: str) -> None:
        self._prefix = f"{seed}/{name}/"
        self._drawn: list[object] = []

        @settings(
            settings.get_profile("default"),
            database=None,
            deadline=None,
            verbosity=Verbosity.quiet,
            suppress_health_check=list(HealthCheck),
        )
        @given(strategy)
        def keep(case: object) -> None:
            self._drawn.append(case)

        with _engine_drawing():  # This validates the strategy.
            self._draw = keep.hypothesis.fuzz_one_input  # type: ignore[attr-defined]

    def case(self, index: int) -> Case | None:
        """Return the case with this index, or None if the strategy rejected the draw."""
        with _engine_drawing():
            self._draw(hashlib.shake_256(f"{self._prefix}{index}".encode()).digest(_BUFFER_BYTES))
        if not self._drawn:
            return None
        case = self._drawn.pop()
        if not isinstance(case, Case):
            raise UsageError(
                f"a strategy must give aifuzz.Case objects, but this one gave {type(case).__name__}"
            )
        return format_of(case).adopted(case)


class _DirectStream:
    """Makes case i of a seeded stream with a generator's own function."""

    def __init__(self, generate: Callable[[random.Random], Case | None], seed: int, name: str) -> None:
        self._generate = generate
        self._prefix = f"{seed}/{name}/"

    def case(self, index: int) -> Case | None:
        with _engine_drawing():
            case = self._generate(random.Random(f"{self._prefix}{index}"))
        return case and format_of(case).adopted(case)


def fastest_stream(strategy: st.SearchStrategy[Case], seed: int, name: str) -> Cases:
    """Return cases like a `Stream`'s, but past Hypothesis if the strategy is one of `seed_and_mask`.

    Hypothesis saves and seeds every known source of randomness around a draw, which costs a tenth of a small graph.
    """
    generate = _GENERATORS.get(strategy)
    return _DirectStream(generate, seed, name) if generate else Stream(strategy, seed, name)

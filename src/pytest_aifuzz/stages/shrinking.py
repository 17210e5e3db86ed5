"""Lets Hypothesis's own shrinker apply a format's reducers, for tests under a plain `@given`.

Hypothesis shrinks by lowering the choices that a strategy has drawn. A case comes from one random seed, and a lower
seed is no simpler. So more choices follow it: one bit for each smaller case that the reducers offer in turn, where 1
passes the offer over and 0 takes it. All bits start as 1. Hypothesis lowers them from first to last, and keeps each
zero with which the test still fails. That is greedy reduction, with the test as its predicate.

The bits come in *blocks*, each of which is a fixed number of choices, because Hypothesis refuses a longer sequence:

- A block is *closed* at first. Its bits can only be 1, so random draws leave the case whole, and Hypothesis wastes no
  tries on them. To lower the block's two gates opens it, which is possible once the block before it is open.
- An open block has a *checksum* of the case and of all earlier bits. With another seed or another earlier bit, its own
  bits would mean something else, so such a draw is rejected before anything is built. The first gate makes Hypothesis
  record the checksum, and the second has it read back.
"""

from __future__ import annotations

import hashlib
import itertools
from collections.abc import Callable, Iterator, Sequence

from hypothesis import reject
from hypothesis import strategies as st

from ..core.case import Case, definition, independent_copy
from ..core.errors import InvalidProgram, Unevaluable, Unsupported
from ..core.format import format_of
from ..core.format.reductions import Reduction
from .draw import Stream, is_engine_drawing

_BLOCKS, _BITS_PER_BLOCK = 12, 20
#: Hypothesis tries to sort the choices that stand side by side, which costs little among so few.
_BITS_PER_RUN = 4
#: Hypothesis lowers a choice while it raises one of the next four. That must not close a block again.
_SPACER = 4
#: The choices of a block are its spacer, two gates, a checksum and the bits.
_BLOCK_LENGTH = _SPACER + 3 + _BITS_PER_BLOCK
_BIT = st.integers(0, 1)
#: Hypothesis starts by lowering, in order, each integer that is at most 10. A random draw is seldom zero.
_GATE = st.integers(0, 10)
_CHECKSUM = st.integers(0, 2**16 - 1)
#: Holds the place of a choice. Unlike `st.just`, it is recorded as one.
_ONE = st.integers(1, 1)

#: Says whether a strategy may give the second case, which is a reduction of the first.
Allows = Callable[[Case, Case], bool]


def _digest(case: Case) -> bytes:
    digest = hashlib.sha256(format_of(case).encode(definition(case)))
    for array in case.inputs.values():
        digest.update(repr(array.tolist()).encode() if array.dtype.hasobject else array.tobytes())
        digest.update(repr(array.shape).encode())
    return digest.digest()


def _groups(parts: int) -> Iterator[frozenset[int]]:
    """Yield all the parts together, then halves of them, then quarters, and in the end each one. Later ones come first."""
    size = parts
    while size:
        for end in range(parts, 0, -size):
            yield frozenset(range(max(end - size, 0), end))
        size = (size + 1) // 2 if size > 1 else 0


def _has_undefined_outputs(case: Case) -> bool:
    return any(format_of(case).undefined(case).outputs)


class _Offers:
    """The smaller cases that are offered for one whole case. Hypothesis asks for the same ones again and again."""

    def __init__(self, whole: Case, allows: Allows) -> None:
        format = format_of(whole)
        self._whole = whole
        self._allows = allows
        self._structural = format.structural_reducers()
        self._reducers = [*self._structural, *format.thorough_reducers(), *format.cosmetic_reducers()]
        self._reductions: dict[tuple[Case, int], Reduction] = {}
        self._built: dict[tuple[Case, int, frozenset[int]], tuple[Case, bytes] | None] = {}

    def reduced(self, bits: Sequence[int]) -> Case | None:
        """Return the case that these bits lead to, or None if there are more of them than offers."""
        case, left = self._whole, list(reversed(bits))
        offered = {_digest(case)}
        position = idle = 0
        while left and idle < len(self._reducers):
            start = case
            if (start, position) not in self._reductions:
                self._reductions[start, position] = self._reducers[position](start)
            kept = frozenset(range(parts := self._reductions[start, position].parts))
            for group in _groups(parts):
                built = self._build(start, position, kept - group) if left and group & kept else None
                if built is None or built[1] in offered:
                    continue
                offered.add(built[1])
                if left.pop() == 0:
                    case, kept = built[0], kept - group
            idle = idle + 1 if case is start else 0
            position = (position + 1) % len(self._reducers)
        return None if left else case

    def _build(self, case: Case, position: int, kept: frozenset[int]) -> tuple[Case, bytes] | None:
        """Return what one reducer makes of a case, with its digest, or None if that is not to be offered."""
        key = (case, position, kept)
        if key not in self._built:
            smaller = self._reductions[case, position].build(kept)
            self._built[key] = (smaller, _digest(smaller)) if smaller and self._is_fit(smaller) else None
        return self._built[key]

    def _is_fit(self, smaller: Case) -> bool:
        """Say whether a case can be built and judged. If not, Hypothesis would report its error as a second bug."""
        try:
            if not self._allows(self._whole, smaller):
                return False
            # A program that is wrong on purpose is given as text, and has no outputs.
            if smaller.expected:
                format_of(smaller).validate(smaller.program)
            return not _has_undefined_outputs(smaller) or _has_undefined_outputs(self._whole)
        except (InvalidProgram, Unevaluable, Unsupported):
            return False


@st.composite
def _repeated(draw: st.DrawFn, choice: st.SearchStrategy[int], count: int) -> list[int]:
    """Draw so many choices. With `st.tuples`, Hypothesis would spend minutes on explaining the role of each one."""
    return [draw(choice) for _ in range(count)]


@st.composite
def _block(draw: st.DrawFn, checksum: int) -> list[int]:
    """Draw a block that may be opened, and return its bits, or none if it is closed."""
    draw(_repeated(_ONE, _SPACER))
    if draw(_GATE):
        draw(_repeated(_ONE, 2))
    elif draw(_GATE):
        draw(st.integers(checksum, checksum))
    elif draw(_CHECKSUM) == checksum:
        runs = range(_BITS_PER_BLOCK // _BITS_PER_RUN)
        return [bit for _ in runs for bit in draw(_repeated(_BIT, _BITS_PER_RUN))]
    else:
        reject()
    draw(_repeated(_ONE, _BITS_PER_BLOCK))
    return []


def _draw_open_blocks(draw: st.DrawFn, digest: bytes) -> list[int]:
    """Draw all blocks, and return the bits of those that are open."""
    bits: list[int] = []
    for number in range(_BLOCKS):
        if len(bits) == number * _BITS_PER_BLOCK:
            bits += draw(_block(int.from_bytes(hashlib.sha256(digest + bytes(bits)).digest()[:2])))
        else:
            draw(_repeated(_ONE, _BLOCK_LENGTH))
    return bits


def shrinkable(name: str, strategy: st.SearchStrategy[Case], allows: Allows) -> st.SearchStrategy[Case]:
    """Return a strategy for the same cases, which Hypothesis can shrink with the reducers of their format.

    The engine shrinks its failures by itself, so it gets the cases of `strategy` as they are.
    """
    offers: dict[bytes, _Offers] = {}

    def cases(draw: st.DrawFn) -> Case:
        case = draw(strategy)
        if is_engine_drawing():
            return case
        if bits := _draw_open_blocks(draw, digest := _digest(case)):
            if digest not in offers:
                offers.clear()
                offers[digest] = _Offers(case, allows)
            # The bits up to the last zero decide. The last block is opened only if it has an offer.
            decisive = len(list(itertools.dropwhile(bool, reversed(bits))))
            reduced = offers[digest].reduced(bits[: max(decisive, len(bits) - _BITS_PER_BLOCK + 1)])
            case = reduced or reject()
        # The case is kept for later draws, and a test may edit what it gets.
        return independent_copy(case)

    def warmed_up() -> st.SearchStrategy[Case]:
        """Do the imports and fill the caches before Hypothesis starts the clocks of its health checks and deadline."""
        if not is_engine_drawing() and (first := Stream(strategy, 0, name).case(0)):
            format_of(first).prepare("")
        return st.composite(cases)()

    cases.__name__ = name
    return st.deferred(warmed_up)

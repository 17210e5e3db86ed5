"""Declares patterns, and has the pieces that several of them use."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

from .....programs.triton.values import is_float
from .. import addresses
from ..draft import Draft, Site

Writer = Callable[[Draft, Site], str]


class Pattern(NamedTuple):
    """A mutation of a kernel."""

    write: Writer
    #: The passes that it aims at, of which one should fire.
    passes: tuple[str, ...]
    weight: float


PATTERNS: dict[str, Pattern] = {}


def pattern(*passes: str, weight: float = 1) -> Callable[[Writer], Writer]:
    """Register a function as a pattern that aims at these passes."""

    def register(write: Writer) -> Writer:
        PATTERNS[write.__name__] = Pattern(write, passes, weight)
        return write

    return register


def combined(draft: Draft, dtype: str, one: str, other: str) -> str:
    """Return an expression of two operands, which keeps small numbers exact."""
    forms = ["{} + {}", "{} + {}", "{} - {}", "tl.maximum({}, {})", "tl.minimum({}, {})"]
    return draft.pick(*forms, "{} * {}" if is_float(dtype) else "{} ^ {}").format(one, f"({other})")


def operand(draft: Draft, site: Site) -> str:
    """Return a block of the site's shape and dtype: another variable if there is one, or a new load."""
    alike = [
        name
        for name, value in site.scope.items()
        if (value.shape, value.dtype) == (site.shape, site.dtype) and value.is_loaded and not value.buffer
    ]
    return draft.pick(*alike) if alike and draft.chance(0.4) else addresses.load(draft, site)


def update(draft: Draft, site: Site) -> str:
    """Return a statement that combines the site's variable with some other block."""
    return site.assign(combined(draft, site.dtype, site.name, operand(draft, site)))

"""What a run can watch to tell whether a case reached something new."""

from __future__ import annotations

from typing import NamedTuple

from ..core.errors import UsageError, choose_all
from ..core.units import parse_names

PASSES = "passes"
#: These take probes in the compiler's process.
CODE = ("python", "native", "gcov")
SIGNALS = (PASSES, *CODE)
#: By the part of a unit's name before the colon, what one of its places is, and what several are.
KINDS = {
    PASSES: ("pass", "passes"),
    "pairs": ("pair of passes", "pairs of passes"),
    "python": ("Python line", "Python lines"),
    "native": ("native function", "native functions"),
    "gcov": ("gcov arc", "gcov arcs"),
}


def kind_of(unit: str) -> str:
    """Return the key of `KINDS` for a unit such as `native:libtvm.so`."""
    return unit.partition(":")[0]


class Feedback(NamedTuple):
    """The signals that guide a run."""

    signals: tuple[str, ...] = SIGNALS
    #: The user named them, so none may be missing.
    named: bool = False


def parse_feedback(text: str) -> Feedback:
    """Parse the value of `--aifuzz-feedback`, or raise `UsageError`."""
    names = choose_all("feedback", parse_names(text), ("auto", "none", *SIGNALS))
    if names == ("auto",):
        return Feedback()
    if not names or (len(names) > 1 and not set(names) <= set(SIGNALS)):
        raise UsageError(f"expected auto, none, or some of {', '.join(SIGNALS)}, but got {text!r}")
    return Feedback(tuple(name for name in names if name != "none"), named=True)

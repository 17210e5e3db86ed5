"""What the engine needs from a program format, as a few small protocols with defaults."""

from __future__ import annotations

from ..case import Case
from ..installation.formats import implementation_of
from .exports import Exports
from .literals import Literals
from .passes import Passes
from .reductions import Reductions
from .reruns import Reruns
from .variations import Variations


class Format(Literals, Reductions, Variations, Reruns, Passes, Exports):
    """A kind of program. A subclass must define `encode`, `decode`, `render`, `ops`, `evaluate` and `trivial`.

    With `cut`, its findings are shrunk, and with `properties` they say what they need. The engine makes the one
    instance, from the format's `FormatEntry`.
    """


def load_format(name: str) -> Format:
    """Return the format of this name, or raise `UsageError`."""
    format: Format = implementation_of(name)
    return format


def format_of(case: Case) -> Format:
    """Return the format of a case."""
    return load_format(case.format)

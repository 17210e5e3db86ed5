"""The patterns and seeds that users give through hooks."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import dataclass, field
from typing import Any

from .errors import UsageError
from .messages import clip


@dataclass(frozen=True)
class Seed:
    """A program for cases to start from. Return these from `pytest_aifuzz_seeds`.

    Args:
        name: What errors and the origins of cases call it.
        program: For ONNX a ModelProto, its text, or a `Case` to fix its inputs. For Relax and TIR an IRModule,
            a function, or TVMScript.
    """

    name: str
    program: Any = field(repr=False)


@dataclass(frozen=True)
class Pattern:
    """A program that gives some passes work. Return these from `pytest_aifuzz_patterns`.

    Args:
        name: What errors and the origins of cases call it.
        program: As for a `Seed`.
        passes: The names that `passes=` and `--aifuzz-pass` choose it by.
    """

    name: str
    program: Any = field(repr=False)
    passes: Collection[str] = field(kw_only=True)


def unusable(entry: Seed | Pattern, format: str, reason: object) -> UsageError:
    """Return the error for a user's seed or pattern that the generator cannot take."""
    kind = "seed" if isinstance(entry, Seed) else "pattern"
    return UsageError(
        f"the {format} {kind} {entry.name!r} of pytest_aifuzz_{kind}s cannot be used: {clip(str(reason), 1000)}"
    )

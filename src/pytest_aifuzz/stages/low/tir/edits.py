"""The vocabulary of patterns: small edits, whose details are drawn when they are applied."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeVar

import msgspec

from ....core.errors import InvalidProgram

#: "outer" and "inner" are the halves of the latest split.
LOOPS = ("any", "spatial", "reduce", "outermost", "innermost", "outer", "inner")
MAX_FACTOR = 64
_Function = TypeVar("_Function", bound=Callable[..., Any])


class NotApplicable(Exception):
    """The edit has no place in this program. The message says what it needs."""


class Edit(msgspec.Struct, frozen=True, omit_defaults=True):
    """What is left out is drawn. What its verb has no use for is ignored."""

    do: str
    loop: str = ""
    factor: int = 0
    word: str = ""

    @classmethod
    def of(cls, text: str) -> Edit:
        """From words such as "split spatial 4 uneven"."""
        do, *words = text.split()
        loop = next((word for word in words if word in LOOPS), "")
        factor = next((word for word in words if word.isdigit()), "")
        return cls(do, loop, int(factor or 0), " ".join(word for word in words if word not in (loop, factor)))

    def __str__(self) -> str:
        return " ".join(str(part) for part in (self.do, self.loop, self.factor, self.word) if part)


class Verb(NamedTuple):
    function: Callable[..., Any]
    #: The choices for `Edit.word`.
    words: tuple[str, ...]
    #: It rewrites the kernel's text, and comes before all schedule steps.
    rewrites: bool
    #: How often it is drawn outside a pattern.
    weight: float

    @property
    def meaning(self) -> str:
        """For models."""
        return str(self.function.__doc__).partition("\n")[0]


VERBS: dict[str, Verb] = {}


def verb(
    words: Sequence[str] = (), *, rewrites: bool = False, weight: float = 1
) -> Callable[[_Function], _Function]:
    def register(function: _Function) -> _Function:
        VERBS[function.__name__.removesuffix("_")] = Verb(function, tuple(words), rewrites, weight)
        return function

    return register


def check(edit: Edit) -> None:
    """Raises `InvalidProgram`."""
    known = VERBS.get(edit.do)
    for what, given, choices in (
        ("edit", edit.do or "?", tuple(VERBS)),
        ("loop", edit.loop, LOOPS),
        (f"word for {edit.do}", edit.word if known and known.words else "", known.words if known else ()),
    ):
        if given and given not in choices:
            raise InvalidProgram(f"unknown {what} {given[:40]!r}; valid choices: {', '.join(choices)}")
    if not 0 <= edit.factor <= MAX_FACTOR:
        raise InvalidProgram(f"the factor of {edit.do} must be from 0 to {MAX_FACTOR}")

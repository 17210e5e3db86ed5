"""Defines the small edits that patterns are made of. Their details are drawn when they are applied.

A kind of edit is a function with the decorator `verb`, in `rewrites`, `loop_steps` or `block_steps`. The first line
of its docstring is what language models are told about it, so it is part of the keys of their cached answers.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence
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
    """One edit of a pattern. What is left out is drawn, and what its verb has no use for is ignored."""

    do: str
    loop: str = ""
    factor: int = 0
    word: str = ""

    @classmethod
    def of(cls, text: str) -> Edit:
        """Parse words such as "split spatial 4 uneven"."""
        do, *words = text.split()
        loop = next((word for word in words if word in LOOPS), "")
        factor = next((word for word in words if word.isdigit()), "")
        return cls(do, loop, int(factor or 0), " ".join(word for word in words if word not in (loop, factor)))

    def __str__(self) -> str:
        return " ".join(str(part) for part in (self.do, self.loop, self.factor, self.word) if part)


class Verb(NamedTuple):
    """One kind of edit, as `Edit.do` names it."""

    function: Callable[..., Any]
    #: The choices for `Edit.word`.
    words: tuple[str, ...]
    #: It rewrites the kernel's text, and comes before all schedule steps.
    rewrites: bool
    #: How often it is drawn outside a pattern.
    weight: float

    @property
    def meaning(self) -> str:
        """What a language model is told about it."""
        return str(self.function.__doc__).partition("\n")[0]


VERBS: dict[str, Verb] = {}


def verb(
    words: Sequence[str] = (), *, rewrites: bool = False, weight: float = 1
) -> Callable[[_Function], _Function]:
    """Register a function as the kind of edit of its name. The arguments are the fields of `Verb`."""

    def register(function: _Function) -> _Function:
        VERBS[function.__name__.removesuffix("_")] = Verb(function, tuple(words), rewrites, weight)
        return function

    return register


def _check_choice(what: str, given: str, choices: Collection[str]) -> None:
    if given not in choices:
        raise InvalidProgram(f"unknown {what} {given[:40]!r}; valid choices: {', '.join(choices)}")


def check(edit: Edit) -> None:
    """Raise `InvalidProgram` unless the edit's verb, loop, word and factor are valid."""
    _check_choice("edit", edit.do or "?", VERBS)
    if edit.loop:
        _check_choice("loop", edit.loop, LOOPS)
    if edit.word and VERBS[edit.do].words:
        _check_choice(f"word for {edit.do}", edit.word, VERBS[edit.do].words)
    if not 0 <= edit.factor <= MAX_FACTOR:
        raise InvalidProgram(f"the factor of {edit.do} must be from 0 to {MAX_FACTOR}")

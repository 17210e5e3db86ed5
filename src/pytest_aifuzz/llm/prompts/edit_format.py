"""The edits of stage low, as a model reads and writes them."""

from __future__ import annotations

from collections.abc import Collection, Sequence

from ...stages.low.tir.edits import LOOPS, Edit
from ...stages.low.tir.pattern import VERBS
from ..models import chat

_FACTORS = (0, 2, 3, 4, 8, 16, 32, 64)


def describe_edits(names: Collection[str] = VERBS) -> str:
    verbs = (
        f"{name}: {verb.meaning}" + f" Words: {', '.join(verb.words)}." * bool(verb.words)
        for name, verb in VERBS.items()
        if name in names
    )
    return (
        f'An edit has a verb in "do". "loop" is one of {", ".join(LOOPS)}, where outer and inner are the halves of '
        'the latest split. An empty "loop" or "word" and a "factor" of 0 leave the choice open. Verbs:\n'
        + "\n".join(verbs)
    )


def schema(most: int, least: int, names: Collection[str] = VERBS) -> chat.Schema:
    """Of a list of edits. Each verb can have only its own words."""
    groups: dict[tuple[str, ...], list[str]] = {}
    for name in dict.fromkeys(names):
        groups.setdefault(VERBS[name].words, []).append(name)
    details = {"loop": chat.one_of("", *LOOPS), "factor": chat.one_of(*_FACTORS)}
    forms = [
        chat.record(do=chat.one_of(*verbs), **details, **({"word": chat.one_of("", *words)} if words else {}))
        for words, verbs in groups.items()
    ]
    return chat.array({"anyOf": forms}, most, least)


def written(edits: Sequence[Edit]) -> list[dict[str, object]]:
    """As `schema` has them."""
    return [
        {"do": e.do, "loop": e.loop, "factor": e.factor, **({"word": e.word} if VERBS[e.do].words else {})}
        for e in edits
    ]

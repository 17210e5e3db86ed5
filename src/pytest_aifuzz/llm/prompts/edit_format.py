"""Writes the edits of stage low as a model reads them, and gives the schema in which it answers with some."""

from __future__ import annotations

from collections.abc import Collection, Sequence

from ...stages.low.tir.edits import LOOPS, Edit
from ...stages.low.tir.pattern import VERBS
from ..models import chat

_FACTORS = (0, 2, 3, 4, 8, 16, 32, 64)


def describe_edits(names: Collection[str] = VERBS) -> str:
    """Return the part of a prompt that explains edits, and these verbs."""
    lines = [
        f'An edit has a verb in "do". "loop" is one of {", ".join(LOOPS)}, where outer and inner are the halves of '
        'the latest split. An empty "loop" or "word" and a "factor" of 0 leave the choice open. Verbs:'
    ]
    for name, verb in VERBS.items():
        if name in names:
            words = f" Words: {', '.join(verb.words)}." if verb.words else ""
            lines.append(f"{name}: {verb.meaning}{words}")
    return "\n".join(lines)


def schema(most: int, least: int, names: Collection[str] = VERBS) -> chat.Schema:
    """Return the schema of a list of edits with these verbs. Each verb can have only its own words."""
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
    """Return edits in the form that `schema` describes."""
    return [
        {"do": e.do, "loop": e.loop, "factor": e.factor, **({"word": e.word} if VERBS[e.do].words else {})}
        for e in edits
    ]

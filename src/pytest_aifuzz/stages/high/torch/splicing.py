"""Puts a pattern into a program, as it is written or as a near miss."""

from __future__ import annotations

from typing import Any

from msgspec.structs import replace

from ....programs.calls.call import Value
from ....programs.torch_programs.program import Statement
from . import patterns
from .builder import Builder, Invalid

#: The share of patterns that stray, and in those the share of statements that do.
_NEAR_MISSES, _STRAYING = 0.45, 0.3


def splice(b: Builder, name: str, may_stray: bool = True) -> bool:
    """Append a pattern, which reads earlier values where they fit. Return whether it has become a near miss."""
    strays, start = may_stray and b.chance(_NEAR_MISSES), len(b.body)
    b.straying = (lambda statement: _near_miss(b, statement)) if strays else (lambda statement: statement)
    # Unusual strides bring copies into a graph, which hide a pattern.
    striding, b.striding = b.striding, b.striding * strays
    try:
        getattr(patterns, name)(b)
    except (ValueError, IndexError, AttributeError) as error:
        if not strays:
            raise
        raise Invalid from error  # The pattern's own code has met another shape or number of results.
    finally:
        b.straying, b.striding = None, striding
    inner = [each for statement in b.body[start:-1] for each in statement.defines]
    if strays and inner and b.chance(0.5):  # A rewrite must keep a value that has another reader.
        b.loose_ends[b.rng.choice(inner)] = None
    return strays


def _near_miss(b: Builder, statement: Statement) -> Statement:
    """Now and then return the statement with one other number or order, or after a write to its first operand."""
    if not b.chance(_STRAYING):
        return statement
    if statement.reads and b.chance(0.15):
        straying, b.straying = b.straying, None
        try:
            b.add(Statement("torch.Tensor.add_", [{"tensor": statement.reads[0]}, 1]))
        finally:
            b.straying = straying
        return statement
    values = [*statement.args, *statement.kwargs.values()]
    if not (places := [place for place, value in enumerate(values) if _can_change(value)]):
        return statement
    place = b.rng.choice(places)
    values[place] = _changed(b, values[place])
    count = len(statement.args)
    return replace(
        statement, args=values[:count], kwargs=dict(zip(statement.kwargs, values[count:], strict=True))
    )


def _items(value: Value) -> list[Value]:
    if isinstance(value, dict):
        return [*value.get("tuple", ()), *value.get("slice", ())]
    return list(value) if isinstance(value, list) else []


def _can_change(value: Value) -> bool:
    return isinstance(value, int | float) or len(_items(value)) > 1


def _changed(b: Builder, value: Any) -> Value:
    """Return a neighbour of a number, or a list with one item changed, moved, repeated or left out."""
    if isinstance(value, bool):
        return not value
    if isinstance(value, int):
        return b.one_of(value + 1, value - 1, -1 - value, 0)
    if isinstance(value, float):
        return b.one_of(-value, 2 * value, 0.0, 1.0)
    items = _items(value)
    one, other = b.rng.sample(range(len(items)), 2)
    if _can_change(items[one]) and b.chance(0.6):
        items[one] = _changed(b, items[one])
    elif isinstance(value, dict) and "slice" in value:
        items[b.one_of(0, 2)] = 2
    else:
        items[one], items[other] = b.one_of((items[other], items[one]), (items[other], items[other]))
        items = items[:-1] if isinstance(value, list) and b.chance(0.2) else items
    return {next(iter(value)): items} if isinstance(value, dict) else items

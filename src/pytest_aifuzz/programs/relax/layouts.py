"""Reads layouts such as "NCHW4c", in which "4c" is an axis for chunks of four channels, and moves arrays between them.

The index map of a `layout_transform` is kept as two layouts, such as "ABC->ACB4b".
"""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from string import ascii_uppercase
from typing import Any

import numpy as np

from ...core.case import Array
from ...core.errors import Unevaluable
from ..tir.nodes import Arith, Scalar


def axes(layout: str) -> list[str]:
    """Return the letter of each axis. That of a chunk is in lower case."""
    return re.findall("[A-Za-z]", layout)


def chunks(layout: str) -> dict[str, int]:
    """Return the size of the chunks of each axis that has any."""
    return {letter.upper(): int(size) for size, letter in re.findall(r"(\d+)([a-z])", layout)}


def extents_of(shape: Sequence[Any], layout: str) -> dict[str, Any]:
    """Return the whole extent of each axis. One that has chunks must be static."""
    extents = {letter: n for letter, n in zip(axes(layout), shape, strict=True) if letter.isupper()}
    return extents | {letter: extents[letter] * size for letter, size in chunks(layout).items()}


def shape_in(extents: Mapping[str, Any], layout: str) -> list[Any]:
    """Return the shape that has these whole extents. A last chunk that is not full counts too."""
    sizes = dict(extents)
    for letter, size in chunks(layout).items():
        sizes |= {letter: -(-extents[letter] // size), letter.lower(): size}
    return [sizes[letter] for letter in axes(layout)]


def converted(x: Array, old: str, new: str, fill: float | None = None) -> Array:
    """Return the array in another layout. Raises `IndexError` if a chunk is not full and there is no `fill`."""
    extents = extents_of(x.shape, old)
    x = x.transpose([axes(old).index(letter) for letter in _beside_their_chunks(extents, old)])
    x = x.reshape(list(extents.values()))
    widths = [(0, -n % chunks(new).get(letter, 1)) for letter, n in extents.items()]
    if any(after for _, after in widths):
        if fill is None:
            raise IndexError("a chunk is padded with any value")
        x = np.pad(x, widths, constant_values=fill)
    order, sizes = (
        _beside_their_chunks(extents, new),
        dict(zip(axes(new), shape_in(extents, new), strict=True)),
    )
    return x.reshape([sizes[letter] for letter in order]).transpose([order.index(a) for a in axes(new)])


def _beside_their_chunks(letters: Mapping[str, Any], layout: str) -> list[str]:
    """Return the axes of the layout in the order of `letters`, each followed by that of its chunks."""
    return [each for letter in letters for each in (letter, letter.lower()) if each in layout]


def indices(index_map: str) -> tuple[list[str], list[Scalar]]:
    """Return the parameters of an index map, and the indices that it computes from them."""
    old, new = index_map.split("->")
    names = {letter: f"i{place}" for place, letter in enumerate(axes(old))}
    found: dict[str, Scalar] = dict(names)
    for letter, size in chunks(new).items():
        found[letter] = Arith("//", (names[letter], size))
        found[letter.lower()] = Arith("%", (names[letter], size))
    return list(names.values()), [found[letter] for letter in axes(new)]


def index_map_of(parameters: Sequence[Scalar], results: Sequence[Scalar]) -> str:
    """Undo `indices`. Raises `Unevaluable` if the map does more than reorder axes and cut them into chunks."""
    letters, new = dict(zip(parameters, ascii_uppercase, strict=False)), ""
    divisors = {}
    for result in results:
        match result:
            case str() if result in letters:
                new += letters[result]
            case Arith(op="//", operands=(str(name), int(size))) if name in letters:
                new += letters[name]
                divisors[letters[name]] = size
            case Arith(op="%", operands=(str(name), int(size))) if name in letters:
                new += f"{size}{letters[name].lower()}"
            case _:
                raise Unevaluable("the interpreter cannot read an index map that is no layout")
    expected = [*letters.values(), *map(str.lower, divisors)]
    if divisors != chunks(new) or sorted(axes(new)) != sorted(expected):
        raise Unevaluable("the interpreter cannot read an index map that drops or repeats an index")
    return f"{''.join(letters.values())}->{new}"

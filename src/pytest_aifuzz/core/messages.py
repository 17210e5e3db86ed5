"""Makes the messages of compilers safe to print, and reduces them to what stays the same each time one bug shows."""

from __future__ import annotations

import re
from collections.abc import Collection
from pathlib import Path

from .files.private_paths import without_unusual_folders

_PACKAGE = str(Path(__file__).parents[1])
_MAX_KEY = 400
_MAX_DETAIL = 6000
_LIST = (r"[\[({][-_?:,.\s]*[\])}]", "_")
_MASKS = [
    (re.compile(pattern, re.IGNORECASE), mask)
    for pattern, mask in [
        (r"(?:/[\w.+-]+)+/", ""),
        # A C++ type as `typeid` names it.
        (r"(?-i:\bN\d+[A-Za-z_]\w*E\b)", "_"),
        (r"(?<!\w)'[^'\n]*'|\"[^\"\n]*\"", "_"),
        (
            r"\b(?:tensor\(\w+\)|(?:b?float|u?int|bf|[fiu])(?:4|8|16|32|64)(?:_t)?\b|(?:float|double|half|bool(?:ean)?)\b)",
            "_",
        ),
        (r"\b0x[0-9a-f]+\b|-?\b\d+(?:\.\d+)?(?:e[-+]?\d+)?\b|\b(?:nan|inf)\b", "_"),
        (r"(?<=_)\d+|(?<=[a-z])\d+\b", ""),
        # Shapes and lists of any length, and lists of those.
        _LIST,
        _LIST,
        (r"(?<![a-z])_(?:[,\s]*_)+(?![a-z])", "_"),
        (r"\s+", " "),
    ]
]


def normalise(message: str, names: Collection[str] = ()) -> str:
    """Mask paths, quoted text, element types, numbers, shapes, and `names` and the names made from them."""

    def mask_name(word: re.Match[str]) -> str:
        return "_" if word[0] in names or (word[1] in names and word[1][-1].isdigit()) else word[0]

    # The "vs." of a failed check stays, even if a variable has that name.
    text = re.sub(
        r"(?!vs\.|(?<=v)s\.)([A-Za-z][A-Za-z0-9]*)\w*",
        mask_name,
        without_unusual_folders(message[: 10 * _MAX_KEY]),
    )
    for pattern, mask in _MASKS:
        text = pattern.sub(mask, text)
    return text.strip()[:_MAX_KEY]


def is_ours(filename: str) -> bool:
    """Say whether a file is part of this package."""
    return filename.startswith(_PACKAGE)


def printable(text: str) -> str:
    """Keep a compiler's bytes from acting on a terminal."""
    text = re.sub(r"\x1b\[[0-9;]*m", "", text).encode(errors="backslashreplace").decode()
    return re.sub(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]", "?", text)


def clip(text: str, limit: int = _MAX_DETAIL) -> str:
    """Return printable text of at most about `limit` characters, with its middle left out if need be."""
    if len(text) > limit:
        text = f"{text[: limit // 2]} [...] {text[-limit // 2 :]}"
    return printable(text)


def first_line(error: BaseException) -> str:
    return str(error).strip().partition("\n")[0]


def headline(error: BaseException, summary: str | None = None) -> str:
    """Return an error's type and its first line, or `summary` in place of that line."""
    first = first_line(error) if summary is None else summary
    return clip(f"{type(error).__name__}: {first}" if first else type(error).__name__, 600)

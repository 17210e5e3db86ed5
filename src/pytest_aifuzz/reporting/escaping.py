"""Keeps what programs and compilers say from acting as markup."""

from __future__ import annotations

import re

from ..core.messages import printable

#: With what GitHub adds to Markdown: tables, mentions, mathematics, emoji and bare links.
_MARKUP = re.compile(r"[\\`*<>\[\]&|#@!~$]|(?<!\w)_|_(?!\w)|:(?=//|[\w+-]+:)|(?<=www)\.", re.IGNORECASE)


def one_line(text: str) -> str:
    """Return the text on one line, without control characters."""
    return " ".join(printable(text).split())


def escaped(text: str) -> str:
    """Return the text as one line of Markdown that shows it as it is."""
    return _MARKUP.sub(r"\\\g<0>", one_line(text))


def fenced(text: str, language: str = "text") -> str:
    """Return the text as a block of Markdown. No run of backticks in the text can close the fence."""
    text = printable(text)
    fence = "`" * max(3, 1 + max(map(len, re.findall("`+", text)), default=0))
    return f"{fence}{language}\n{text.rstrip()}\n{fence}"

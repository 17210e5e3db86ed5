"""Reads and writes durations, sizes and counts as people type them."""

import re
from contextlib import suppress

from .errors import UsageError

_NUMBER = r"(\d+(?:\.\d*)?|\.\d+)"
_SECONDS = {
    name: factor
    for names, factor in {
        "ms": 0.001,
        "s sec secs second seconds": 1,
        "m min mins minute minutes": 60,
        "h hr hrs hour hours": 3600,
        "d day days": 86400,
    }.items()
    for name in names.split()
}
_LONGEST = 366 * 86400
_BYTES = {"k": 2**10, "m": 2**20, "g": 2**30, "t": 2**40}


def parse_duration(text: str) -> float:
    """Return seconds. A bare number is seconds."""
    rest = text.strip().lower()
    if re.fullmatch(_NUMBER, rest):
        rest += "s"
    total = 0.0
    while (part := re.match(rf"{_NUMBER}\s*([a-z]+)\s*", rest)) and part[2] in _SECONDS:
        total += float(part[1]) * _SECONDS[part[2]]
        rest = rest[part.end() :]
    if rest or not 0 < total <= _LONGEST:
        raise UsageError(
            f"invalid duration {text!r}; give a time above zero and up to a year in ms, s, m, h or d, "
            "such as 90, 90s, '10 min', 1.5h or 1h30m"
        )
    return total


def parse_size(text: str) -> int:
    """Return bytes. Units are binary, and a bare number is megabytes."""
    match = re.fullmatch(rf"{_NUMBER}\s*(?:([kmgt])(?:i?b)?)?", text.strip().lower())
    size = float(match[1]) * _BYTES[match[2] or "m"] if match else 0
    if not 2**20 <= size < 2**60:
        raise UsageError(f"invalid size {text!r}; give at least 1MB in KB, MB, GB or TB, such as 500MB or 2G")
    return int(size)


def parse_count(text: str, least: int = 1) -> int:
    """Return a whole number of at least `least`, or raise `UsageError`."""
    try:
        count = int(text)
    except ValueError:
        count = least - 1
    if count < least:
        raise UsageError(f"invalid number {text!r}; give a whole number, {least} or more")
    return count


def parse_tolerance(text: str) -> float:
    """Return a finite number of 0 or more, or raise `UsageError`."""
    with suppress(ValueError):
        if 0 <= (number := float(text)) < float("inf"):
            return number
    raise UsageError(f"invalid tolerance {text!r}; give a number, 0 or more, such as 1e-3")


def parse_names(text: str) -> list[str]:
    """Split at commas and spaces."""
    return text.replace(",", " ").split() or [text]


def format_duration(seconds: float) -> str:
    """Return seconds in a short form, such as "2.5s" or "1h30m"."""
    if seconds < 10:
        return f"{seconds:.2g}s"
    minutes, rest = divmod(round(seconds), 60)
    hours, minutes = divmod(minutes, 60)
    return "".join(f"{n}{unit}" for n, unit in ((hours, "h"), (minutes, "m"), (rest, "s")) if n)


def counted(count: int, noun: str) -> str:
    """Return a number with its noun, such as "1 case" or "2 passes"."""
    if count != 1:
        noun += "es" if noun.endswith("s") else "s"
    return f"{count:,} {noun}"

"""Reads an endpoint's errors for the limits that they state: tokens, context and waiting time."""

from __future__ import annotations

import re
import time
from collections.abc import Mapping
from contextlib import suppress
from email.utils import parsedate_to_datetime

_CONTEXT = re.compile(r"(?i)context[ _](?:length|size|window)(?:\D{1,20}(\d+))?|prompt is too long")
_LIMIT_NAME = re.compile(r"(?i)\bmax_?(completion_|new_|output_?)?tokens\b|tokens per min")
_BOUND = re.compile(
    r"(?i)too (large|big|high)|exceed|at most|(less|greater|larger) than|maximum|range|<=|\d > \d"
)


def blames_token_limit(text: str, max_tokens: int) -> bool:
    """Return whether an error says that the request left room for too long an answer."""
    is_named = _LIMIT_NAME.search(text) or re.search(rf"\b{max_tokens} in the (completion|output)", text)
    return bool(is_named and _BOUND.search(text))


def blames_context(text: str) -> bool:
    """Return whether an error speaks of the model's context."""
    return bool(_CONTEXT.search(text))


def context_size(text: str) -> int:
    """Return the model's context in tokens, or 0 if the error does not state it."""
    return max((int(size) for size in _CONTEXT.findall(text) if 0 < len(size) < 10), default=0)


def requested_wait(headers: Mapping[str, str]) -> float:
    """Return the seconds that `Retry-After` asks for, or 0."""
    for name, per_second in (("retry-after-ms", 1000), ("retry-after", 1)):
        with suppress(KeyError, ValueError):
            return float(headers[name]) / per_second
    with suppress(KeyError, ValueError, OverflowError):
        return parsedate_to_datetime(headers["retry-after"]).timestamp() - time.time()
    return 0.0

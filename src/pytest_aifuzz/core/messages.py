"""Reduces errors to what stays the same each time one bug shows."""

from __future__ import annotations

import re
import traceback
from collections.abc import Collection, Sequence
from pathlib import Path, PurePath

from .case import Case, format_of
from .outcome import Failure, Place, Verdict

_PACKAGE = str(Path(__file__).parents[1])
_MAX_KEY = 400
_MAX_DETAIL = 6000
_MASKS = [
    (re.compile(pattern), mask)
    for pattern, mask in [
        (r"(?:/[\w.+-]+)+/", ""),
        (r"(?<!\w)'[^'\n]*'|\"[^\"\n]*\"", "_"),
        (r"\b(?:(?:b?float|u?int|[fiu])(?:4|8|16|32|64)(?:_t)?|float|double|half|bool(?:ean)?)\b", "_"),
        (r"\b0x[0-9a-fA-F]+\b|-?\b\d+(?:\.\d+)?(?:e[-+]?\d+)?\b|\b(?:nan|inf)\b", "_"),
        (r"(?<=_)\d+|(?<=[a-zA-Z])\d+\b", ""),
        # Shapes and lists of any length.
        (r"[\[({][-_?,.\s]*[\])}]", "_"),
        (r"[\[({][-_?,.\s]*[\])}]", "_"),
        (r"(?<![A-Za-z])_(?:[,\s]*_)+(?![A-Za-z])", "_"),
        (r"\s+", " "),
    ]
]


def normalise(message: str, names: Collection[str] = ()) -> str:
    """Mask paths, quoted text, element types, numbers, shapes and the case's own `names`."""
    text = message[: 10 * _MAX_KEY]
    text = re.sub(r"[A-Za-z_]\w*", lambda word: "_" if word[0] in names else word[0], text)
    for pattern, mask in _MASKS:
        text = pattern.sub(mask, text)
    return text.strip()[:_MAX_KEY]


def printable(text: str) -> str:
    """Keep a compiler's bytes from acting on a terminal."""
    text = re.sub(r"\x1b\[[0-9;]*m", "", text).encode(errors="backslashreplace").decode()
    return re.sub(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]", "?", text)


def clip(text: str, limit: int = _MAX_DETAIL) -> str:
    if len(text) > limit:
        text = f"{text[: limit // 2]} [...] {text[-limit // 2 :]}"
    return printable(text)


def first_line(error: BaseException) -> str:
    return str(error).strip().partition("\n")[0]


def headline(error: BaseException, summary: str | None = None) -> str:
    first = first_line(error) if summary is None else summary
    return clip(f"{type(error).__name__}: {first}" if first else type(error).__name__, 600)


def is_ours(filename: str) -> bool:
    return filename.startswith(_PACKAGE)


def locate(frames: Sequence[traceback.FrameSummary]) -> str:
    """Name the outermost and innermost frames by their text, which survives edits above them."""
    ends = dict.fromkeys(
        f"{PurePath(frame.filename).name}:{frame.name}: {frame.line}" for frame in (*frames[:1], *frames[-1:])
    )
    return " > ".join(ends)


def failure_of(error: BaseException, case: Case, place: Place, summary: str | None = None) -> Failure:
    """Describe an exception that came out of the code under test."""
    frames = [f for f in traceback.extract_tb(error.__traceback__) if not is_ours(f.filename)]
    kind = type(error).__name__
    detail = "".join([*traceback.format_list(frames), *traceback.format_exception_only(error)])
    if isinstance(error, MemoryError):
        return Failure(Verdict.MEMORY, place, headline(error), detail=clip(detail))
    # pytest.fail raises a class named Failed. Like an assertion's, its text is about the values.
    asserted = not place.compiler and (isinstance(error, AssertionError) or kind == "Failed")
    summary = first_line(error) if summary is None else summary
    text = "" if asserted else normalise(summary, format_of(case).names(case))
    return Failure(
        Verdict.MISMATCH if asserted else Verdict.CRASH,
        place,
        headline(error, summary),
        key=f"{kind} at {locate(frames[-1:] if place.compiler else frames)}: {text}",
        detail=clip(detail),
    )

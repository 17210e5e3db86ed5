"""Reduces errors to what stays the same each time one bug shows."""

from __future__ import annotations

import re
import traceback
from collections.abc import Collection, Sequence
from pathlib import Path, PurePath

from ..remote.server import is_drivers_fault
from .backend import Backend
from .case import Case, format_of
from .errors import HarnessError, RemoteError
from .files.private_paths import without_unusual_folders
from .outcome import Failure, FailureSite, Verdict
from .registry import TVM_FORMATS, load_backend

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


def _is_plumbing(filename: str) -> bool:
    """pluggy lies between us and a user's hook."""
    return is_ours(filename) or PurePath(filename).parent.name == "pluggy"


def locate(frames: Sequence[traceback.FrameSummary]) -> str:
    """Name the outermost and innermost frames by their text, which survives edits above them."""
    ends = dict.fromkeys(
        f"{PurePath(frame.filename).name}:{frame.name}: {frame.line}" for frame in (*frames[:1], *frames[-1:])
    )
    return " > ".join(ends)


def raise_if_our_fault(error: BaseException, compiler: str) -> None:
    """Raise `HarnessError` if the error is one of the code with which we drive the compiler."""
    remote = isinstance(error, RemoteError)
    if getattr(error, "is_drivers_fault", False) if remote else is_drivers_fault(error, is_ours):
        frames = error.frames if isinstance(error, RemoteError) else traceback.extract_tb(error.__traceback__)
        raise HarnessError(
            f"pytest-aifuzz's own driver has failed, and may not fit this release of {compiler}: "
            f"{headline(error)}\n{''.join(traceback.format_list(frames[-3:]))}".rstrip()
        ) from error


def failure_of(
    error: BaseException, case: Case, site: FailureSite, backend: Backend | None = None
) -> Failure:
    """Describe an exception that came out of a compiler, or else out of the test's own code.

    Raises `HarnessError` for one of our driver.
    """
    if backend:
        raise_if_our_fault(error, backend.name)
    frames = [f for f in traceback.extract_tb(error.__traceback__) if not _is_plumbing(f.filename)]
    frames += error.frames if isinstance(error, RemoteError) else ()
    kind = type(error).__name__
    detail = "".join(
        [
            *traceback.format_list([f for f in frames if f.filename != "<unknown>"]),
            *traceback.format_exception_only(error),
        ]
    )
    if kind == "MemoryError" or isinstance(error, MemoryError):
        return Failure(Verdict.MEMORY, site, headline(error), detail=clip(detail))
    # pytest.fail raises a class named Failed. Like an assertion's, its text is about the values.
    asserted = not backend and (isinstance(error, AssertionError) or kind == "Failed")
    # A user's pass for TVM fails with TVM's messages, which go on to quote the program.
    speaker = backend or (load_backend("tvm") if case.format in TVM_FORMATS and not asserted else None)
    summary = speaker.summarise(str(error)) if speaker else first_line(error)
    frames = backend.telling_frames(frames) if backend else frames
    text = "" if asserted else normalise(summary, format_of(case).names(case))
    return Failure(
        Verdict.MISMATCH if asserted else Verdict.CRASH,
        site,
        headline(error, summary),
        key=printable(f"{kind} at {locate(frames)}: {text}"),
        detail=clip(detail),
    )

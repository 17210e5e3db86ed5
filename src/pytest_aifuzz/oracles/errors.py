"""Describes an exception as a `Failure`, with a key that stays the same each time one bug shows."""

from __future__ import annotations

import traceback
from collections.abc import Sequence
from pathlib import PurePath

from ..core.backend import Backend
from ..core.case import Case
from ..core.errors import HarnessError, RemoteError, Unsupported
from ..core.format import format_of
from ..core.messages import clip, first_line, headline, is_ours, normalise, printable
from ..core.outcome import CompilerDeclined, Failure, FailureSite, Verdict
from ..core.registry import load_backend
from ..remote.server import is_drivers_fault


def _is_plumbing(filename: str) -> bool:
    """Say whether a file is ours or pluggy's, which lies between us and a user's hook."""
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
        return Failure(Verdict.MEMORY, site, headline(error), detail=clip(detail), blame=site.blame)
    # pytest.fail raises a class named Failed. Like an assertion's, its text is about the values.
    asserted = not backend and (isinstance(error, AssertionError) or kind == "Failed")
    # A user's pass fails with the messages of the compiler that it is built on, which go on to quote the program.
    owner = "" if asserted else format_of(case).owner
    speaker = backend or (load_backend(owner) if owner else None)
    summary = speaker.summarise(str(error)) if speaker else first_line(error)
    frames = backend.telling_frames(frames) if backend else frames
    text = "" if asserted else normalise(summary, format_of(case).names(case))
    return Failure(
        Verdict.MISMATCH if asserted else Verdict.CRASH,
        site,
        headline(error, summary),
        key=printable(f"{kind} at {locate(frames)}: {text}"),
        detail=clip(detail),
        blame=site.blame,
    )


def failure_of_refusal(error: Unsupported, case: Case, own_code: FailureSite) -> Failure:
    """Describe as a crash that the code under test declines a program which its base takes."""
    site = error.site if isinstance(error, CompilerDeclined) else own_code
    key = f"declines: {normalise(first_line(error), format_of(case).names(case))}"
    return Failure(Verdict.CRASH, site, clip(f"declines: {first_line(error)}", 600), key, clip(str(error)))

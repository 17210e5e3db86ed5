"""How a fuzz item fails, and what its pytest reports say of that to the controller."""

from __future__ import annotations

from enum import StrEnum

import pytest

from ..core.messages import printable

#: xdist carries an attribute of a report along, and JUnit leaves it out.
_ATTRIBUTE = "aifuzz_ended"


class FuzzFailure(AssertionError):
    """The failure of a fuzz item. Its text is the whole report, since a traceback through the engine would tell nothing."""

    def __init__(self, headline: str, details: str = "", errors: bool = True) -> None:
        super().__init__(printable(headline))
        self.text = printable(f"{headline}\n\n{details}".rstrip())
        self.errors = errors


class Ended(StrEnum):
    """How the setup, call or teardown of a fuzz item ended."""

    #: It passed or was skipped, or it failed only for findings.
    SOUNDLY = "soundly"
    IN_ERROR = "in error"


def annotate(report: pytest.TestReport, error: BaseException | None) -> None:
    """Mark the report as that of a fuzz item, whose phase raised `error`, and make its text safe for a terminal."""
    in_error = error is not None and not isinstance(error, pytest.skip.Exception | pytest.xfail.Exception)
    if isinstance(error, FuzzFailure):
        report.longrepr, in_error = error.text, error.errors
    elif isinstance(report.longrepr, tuple):
        path, line, reason = report.longrepr
        report.longrepr = (printable(path), line, printable(reason))
    elif report.longrepr is not None and printable(text := report.longreprtext) != text:
        report.longrepr = printable(text)
    if reason := getattr(report, "wasxfail", ""):
        report.wasxfail = printable(reason)
    report.sections = [(title, printable(text)) for title, text in report.sections]
    setattr(report, _ATTRIBUTE, (Ended.IN_ERROR if in_error else Ended.SOUNDLY).value)


def ending_of(report: pytest.TestReport) -> Ended | None:
    """Return how a phase of a fuzz item ended, or None for the report of an ordinary test."""
    return Ended(word) if (word := getattr(report, _ATTRIBUTE, None)) else None

"""Keeps pytest's FAILURES section short when a run has many findings. JUnit and other plugins get all of it."""

from __future__ import annotations

import re
from collections.abc import Generator
from typing import Any

import pytest

#: A run with more findings than the first number shows only the second in full.
_FEW, _IN_FULL = 5, 3
#: All of a finding's text is indented, but for its first line.
_FINDING = re.compile(r"^\[[0-9a-f-]+\] .*((?:\n+  .*)*)\n*", re.MULTILINE)


class _Text:
    """The text of a failure as an object.

    On CI, pytest's short summary repeats the whole of a plain string, but only the `reprcrash` of an object.
    """

    def __init__(self, text: str) -> None:
        self._text = text
        self.message = text.partition("\n")[0]
        self.reprcrash = self

    def __str__(self) -> str:
        return self._text

    def toterminal(self, writer: Any) -> None:
        writer.line(self._text)


class Failures:
    """The hooks that shorten the texts of failures while the terminal prints them, and then restore them."""

    def __init__(self) -> None:
        self._failed: list[pytest.TestReport] = []

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_terminal_summary(
        self, terminalreporter: pytest.TerminalReporter
    ) -> Generator[None, None, None]:
        self._failed = terminalreporter.stats.get("failed", [])
        texts = {
            report: report.longrepr
            for report in self._failed
            if isinstance(report.longrepr, str)
            and any(name == "aifuzz_finding" for name, _ in getattr(report, "user_properties", ()))
        }
        total = sum(bool(match[1]) for text in texts.values() for match in _FINDING.finditer(text))
        room = _IN_FULL if total > _FEW and terminalreporter.config.get_verbosity() <= 0 else None
        hidden = set()
        for report, text in texts.items():
            if room is not None:
                text, shown = _cut(text, room)
                room -= shown
                # An error of the fuzzer's own follows the findings, and always keeps its section.
                if not shown and text.count("\n\n") <= 1:
                    hidden.add(report)
            report.longrepr = _Text(text)  # type: ignore[assignment]
        if hidden:
            terminalreporter.stats["failed"] = [report for report in self._failed if report not in hidden]
        try:
            yield
        finally:
            for report, text in texts.items():
                report.longrepr = text

    @pytest.hookimpl(specname="pytest_terminal_summary", tryfirst=True)
    def pytest_terminal_summary_restore(self, terminalreporter: pytest.TerminalReporter) -> None:
        """Put the hidden failures back, now that the sections are printed, so that the totals have them all."""
        if self._failed:
            terminalreporter.stats["failed"] = self._failed


def _cut(text: str, room: int) -> tuple[str, int]:
    """Return the text with at most `room` findings, and how many it has."""
    matches = list(_FINDING.finditer(text))
    kept = [match[0] for match in matches if match[1]][:room]
    headline, _, errors = _FINDING.sub("", text).partition("\n")
    rest = len(matches) - len(kept)
    note = f"and {rest:,} more, in the summary below; -v shows every finding in full" if rest else ""
    parts = [part.strip("\n") for part in (headline, *kept, note, errors)]
    return "\n\n".join(filter(None, parts)), len(kept)

"""A summary in Markdown, such as GitHub Actions shows under a job."""

from __future__ import annotations

import html
from collections.abc import Iterator, Sequence

from ..core.errors import UsageError
from ..core.messages import clip
from . import tables
from .description import circumstances, what_happened
from .escaping import escaped, fenced
from .finding_view import FindingView, by_urgency, headline
from .report import Report
from .severity import explanation

#: GitHub drops the whole of a step's summary if it is larger.
MAX_BYTES = 2**20
#: This many findings get a row.
_ROWS = 100
#: This many get their program and difference too.
IN_FULL = 10
_WARNINGS = 10
_CUT = "The rest is left out, to keep this file within 1 MiB."


def _table(table: tables.Table, figures: bool = True) -> str:
    """Return a table in Markdown, or "" if it has no rows. `figures` are aligned to the right."""

    def line(cells: Sequence[str]) -> str:
        return f"| {' | '.join(escaped(clip(cell, 300)) for cell in cells)} |"

    rule = "|---|" + ("--:|" if figures else "---|") * (len(table.head) - 1)
    return "\n".join([line(table.head), rule, *map(line, table.rows[:_ROWS])]) if table.rows else ""


def _in_full(view: FindingView) -> str:
    """Return a block that unfolds to the program and the failure, or "" if the finding is not at hand."""
    if view.finding is None:
        return ""
    parts = [
        # The title is not in <summary>, where the escapes of Markdown would not hold.
        f"<details><summary><code>{html.escape(view.entry.id)}</code></summary>",
        f"**{escaped(clip(view.entry.title, 300))}**",
        f"Of {escaped(clip(explanation(view.finding), 600))}",
        f"Circumstances: {escaped(clip('; '.join(circumstances(view.finding)), 600))}",
        "\n".join(f"- {escaped(clip(need, 300))}" for need in view.finding.needs),
        view.program and fenced(view.program),
        fenced(clip(what_happened(view.finding), 3000)),
        "</details>",
    ]
    return "\n\n".join(filter(None, parts))


def _blocks(
    report: Report | None,
    views: Sequence[FindingView],
    warnings: Sequence[str],
    incomplete_because: Sequence[str],
) -> Iterator[str]:
    """Yield the blocks of the summary, the most important first. Some may be empty."""
    yield f"## aifuzz: {headline(views, complete=not incomplete_because)}"
    yield "\n".join(f"- Incomplete: {escaped(clip(text, 600))}" for text in incomplete_because[:_WARNINGS])
    if report:
        yield escaped(f"{tables.pace(report)}. Verdicts: {tables.verdicts(report) or 'none'}.")
    if report and report.hardly_run:
        yield escaped(clip(f"Hardly tested, since the budget was too short: {', '.join(report.hardly_run)}."))
    yield "\n".join(f"- Warning: {escaped(clip(text, 600))}" for text in warnings[:_WARNINGS])
    yield _table(tables.findings(views), figures=False)
    if len(views) > _ROWS:
        yield f"And {len(views) - _ROWS:,} more. `aifuzz report` shows them all."
    yield from (_in_full(view) for view in views[:IN_FULL] if view.fails_the_run)
    if report:
        yield _table(tables.compilers(report, views))
        if tables.is_lower_bound(report):
            yield tables.LOWER_BOUND
        yield _table(tables.tests(report))


def summary(
    report: Report | None,
    views: Sequence[FindingView],
    warnings: Sequence[str],
    incomplete_because: Sequence[str],
    used: int = 0,
) -> str:
    """Return as much as fits into a file that already has `used` bytes. Raises `UsageError` if nothing does."""
    room, kept = MAX_BYTES - used - len(_CUT) - 1, list[str]()
    for block in filter(None, _blocks(report, by_urgency(views), warnings, incomplete_because)):
        room -= len(block.encode()) + 2
        if room < 0:
            if not kept:
                raise UsageError(
                    "the Markdown summary is not added, because its file has reached the limit of 1 MiB"
                )
            kept.append(_CUT)
            break
        kept.append(block)
    return "\n\n".join(kept) + "\n"

"""Writes the summary of a run for the terminal."""

from __future__ import annotations

import textwrap
from collections import Counter
from collections.abc import Callable, Sequence

from ..core.finding import StoredFinding
from ..core.units import counted, format_duration
from .change import change_lines
from .coverage import coverage_lines
from .escaping import one_line
from .operators import operator_lines
from .run import RunState
from .severity import Severity, severity_of

#: Without -v, this many findings get a line each.
_LISTED = 15
#: This many more are named by id.
_NAMED = 90
#: And this many warnings are shown.
_WARNINGS = 10
_WIDTH = 110
#: What an incomplete run says where a complete one says that it has no findings.
NOTHING_SO_FAR = "incomplete, with nothing found so far"


def _counts(counts: dict[str, int]) -> str:
    return ", ".join(f"{count:,} {name}" for name, count in counts.items())


def _pace(run: RunState) -> str:
    """Return words such as "1,200 cases in 30s (40/s)"."""
    rate = run.tally.cases / max(run.seconds, 1e-9)
    cases = counted(run.tally.cases, "case")
    decimals = 0 if rate >= 10 else 1
    return f"{cases} in {format_duration(run.seconds)} ({rate:,.{decimals}f}/s)"


def progress_line(run: RunState, seconds_left: float | None) -> str:
    """Return the line that a long run prints now and then."""
    left = "" if seconds_left is None else f", {format_duration(max(seconds_left, 0))} left"
    return f"aifuzz: {_pace(run)}, {counted(run.new, 'distinct finding')}{left}"


def summary_lines(run: RunState, show_path: Callable[[str], str], verbose: bool = False) -> list[str]:
    """Return the summary that ends a run. `show_path` shortens the path of the findings' folder."""
    return [
        *_case_lines(run, verbose),
        *_lines_on_what_does_not_fail(run, verbose),
        *_new_finding_lines(run, show_path, verbose),
        *_labelled("incomplete", run.incomplete_because, verbose),
        *_labelled("warning", run.warnings, verbose),
    ]


def _case_lines(run: RunState, verbose: bool) -> list[str]:
    """Return what was run: the verdicts, the passes, the coverage and the operators."""
    tally = run.tally
    lines = [f"{_pace(run)} with --aifuzz-seed={run.seed}", f"verdicts: {_counts(tally.verdicts) or 'none'}"]
    if tally.unjudged:
        lines.append(f"no verdict: {_counts(tally.unjudged)}")
    if tally.undecided_elements:
        lines.append(
            f"undecided: {tally.undecided_elements:,} of {counted(tally.elements, 'output element')}, "
            f"in {counted(tally.undecided_cases, 'case')}"
        )
    if fired := {compiler: len(passes) for compiler, passes in tally.passes_fired.items() if passes}:
        lines.append(f"passes fired: {', '.join(f'{count} of {name}' for name, count in fired.items())}")
    lines += coverage_lines(tally, run.timed, verbose)
    lines += change_lines(tally.change, verbose)
    if tally.trimmed_cases:
        lines.append(f"judged without their unsupported nodes: {counted(tally.trimmed_cases, 'case')}")
    lines += operator_lines(tally, verbose)
    if run.hardly_run:
        lines.append("hardly tested, since the budget was too short:")
        lines += [f"  {one_line(test)} ({counted(count, 'case')})" for test, count in run.hardly_run.items()]
    return lines


def _lines_on_what_does_not_fail(run: RunState, verbose: bool) -> list[str]:
    """Return the lines on the findings that are fixed, known or disputed."""
    lines = []
    for label, ids in (
        ("known issues that no longer reproduce", set(run.fixed) & set(run.known_ids)),
        ("saved findings that no longer fail", set(run.fixed) - set(run.known_ids)),
    ):
        if ids:
            lines += _ids(label, sorted(ids), verbose)
    if known := [stored for stored in worst_first(run) if stored.known]:
        sightings = sum(run.sightings(stored.finding.id) for stored in known)
        lines.append(f"{counted(len(known), 'known finding')}, met {counted(sightings, 'time')}")
        if verbose:
            lines += _listing(known, run)
    if disputed := [stored for stored in worst_first(run) if stored.finding.disputed and not stored.known]:
        lines.append(
            "disputed, since other compilers give the same result; saved, but not counted as failures:"
        )
        lines += _listing(disputed, run)
    return lines


def _new_finding_lines(run: RunState, show_path: Callable[[str], str], verbose: bool) -> list[str]:
    """Return the number of the findings that fail the run, and then those findings."""
    new = [stored for stored in worst_first(run) if stored.fails_the_run]
    if run.incomplete_because and not new:
        return [NOTHING_SO_FAR]
    folders = {stored.path.rpartition("/")[0] for stored in new if stored.path}
    where = f" in {', '.join(map(show_path, sorted(folders)))}" if folders else ""
    has_known = any(stored.known for stored in run.findings.values())
    head = f"{counted(len(new), 'new finding' if has_known else 'distinct finding')}{where}"
    return [head, *_finding_lines(new, run, verbose)]


def _labelled(label: str, texts: Sequence[str], verbose: bool) -> list[str]:
    """Return a line for each of the first texts, with the label before it."""
    shown = list(texts if verbose else texts[:_WARNINGS])
    if rest := len(texts) - len(shown):
        shown.append(f"and {rest:,} more (-v shows them)")
    return [f"{label}: {text}" for text in shown]


def worst_first(run: RunState) -> list[StoredFinding]:
    """Return the findings of a run in the order in which reports list them: by severity, and then by title."""
    return sorted(
        run.findings.values(),
        key=lambda stored: (severity_of(stored.finding).rank, stored.finding.title, stored.finding.id),
    )


def _ids(label: str, ids: Sequence[str], verbose: bool) -> list[str]:
    """Return the label and the first ids, wrapped."""
    if not verbose and len(ids) > _NAMED:
        ids = [*ids[:_NAMED], "..."]
    text = f"{label}: {', '.join(ids)}"
    return textwrap.wrap(text, _WIDTH, subsequent_indent="    ", break_on_hyphens=False)


def _listing(findings: Sequence[StoredFinding], run: RunState) -> list[str]:
    """Return a line for each finding, and under it another if its cause is known."""
    lines = []
    for stored in findings:
        lines.append(_finding_line(stored, run))
        if cause := run.causes.get(stored.finding.id):
            lines.append(f"      known cause: {one_line(cause)}")
    return lines


def _finding_line(stored: StoredFinding, run: RunState) -> str:
    """Return the id, the severity, the title and some notes of one finding."""
    finding = stored.finding
    notes = [counted(finding.nodes, "node"), f"met {counted(run.sightings(finding.id), 'time')}"]
    marks = {"regression": finding.regression, "flaky": finding.flaky, "not saved": not stored.path}
    notes += [mark for mark, applies in marks.items() if applies]
    if covered := run.duplicates_of(finding.id):
        notes.append(f"also saved as {' and '.join(covered)}")
    if finding.disputed:
        notes.append(f"as in {' and '.join(finding.disputed)}")
    return f"  {finding.id}  {severity_of(finding):6}  {one_line(finding.title)} ({', '.join(notes)})"


def _finding_lines(new: list[StoredFinding], run: RunState, verbose: bool) -> list[str]:
    """List the findings. Of many, those of one severity come with wrong results first, and then by sightings."""

    def urgency(stored: StoredFinding) -> tuple[int, bool, int]:
        finding = stored.finding
        return severity_of(finding).rank, finding.verdict != "mismatch", -run.sightings(finding.id)

    lines, rest = [], list[StoredFinding]()
    if len(new) > _LISTED:
        severities = Counter(severity_of(stored.finding) for stored in new)
        lines.append(f"  severity: {_counts({each: severities[each] for each in Severity})}")
        kinds = Counter(f"{s.finding.verdict} in {s.finding.compiler.rpartition('::')[2]}" for s in new)
        lines += textwrap.wrap(
            _counts(dict(kinds.most_common())), _WIDTH, initial_indent="  ", subsequent_indent="  "
        )
        if not verbose:
            ranked = sorted(new, key=urgency)
            new, rest = ranked[:_LISTED], ranked[_LISTED:]
    lines += _listing(new, run)
    if rest:
        lines += _ids(f"  and {len(rest):,} more", [stored.finding.id for stored in rest], verbose)
        lines.append(
            "-v lists every finding, and --aifuzz-html=FILE or `aifuzz report` shows them on one page"
        )
    return lines

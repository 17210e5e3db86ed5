"""Findings, cases and coverage over time, as lines in the coordinates of an SVG."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from datetime import UTC, datetime
from typing import NamedTuple

from ...core.units import format_duration
from ...coverage.signals import KINDS
from ..finding_view import FindingView
from ..report import Report
from ..timeline import Point

#: The plot's corners in the template's view of 360 by 190.
_LEFT, _RIGHT, _TOP, _BOTTOM = 52, 340, 10, 166
_TIME_STEPS = (0.1, 0.5, 1, 2, 5, 10, 15, 30, 60, 120, 300, 600, 900, 1800, 3600, 7200, 10800, 21600, 43200)
_DAY = 86400

_COLOURS = 6

#: Times in seconds, each with the count at that time.
Series = Sequence[tuple[float, int]]


class ChartLine(NamedTuple):
    """One series of a chart, as an SVG path, with its last value for the legend."""

    name: str
    colour: int
    path: str
    last: int


class Chart(NamedTuple):
    """All that the template needs to draw one chart."""

    title: str
    lines: list[ChartLine]
    #: Each with its place on the axis.
    x_ticks: list[tuple[int, str]]
    y_ticks: list[tuple[int, str]]


def _growth(times: Iterable[float]) -> Series:
    """Return how many of the times have passed at each of them."""
    return [(time, count) for count, time in enumerate(sorted(times), 1)]


def _count_step(most: int) -> int:
    """Return a round distance between the ticks of an axis that reaches `most` in at most four of them."""
    unit: int = 10 ** max(0, math.floor(math.log10(most / 4)))
    return next(unit * factor for factor in (1, 2, 5, 10, 20) if most <= 4 * unit * factor)


def _count_label(count: int) -> str:
    return f"{count / 1e6:g}M" if count >= 10**6 else f"{count:,}"


def _duration_label(seconds: float) -> str:
    return format_duration(seconds) if seconds else "0"


def _chart(
    title: str,
    series: Mapping[str, Series],
    span: float,
    names: list[str],
    label: Callable[[float], str] = _duration_label,
    ticks: int = 5,
) -> Chart:
    """Scale series to the plot. The place of a name in `names` gives its colour, the same in every chart."""
    span = max(span, 0.1, *(time for points in series.values() for time, _ in points))
    most = max(1, *(count for points in series.values() for _, count in points))
    rise = _count_step(most)
    top = rise * math.ceil(most / rise)
    step = next((s for s in _TIME_STEPS if span < ticks * s), _DAY * math.ceil(span / ticks / _DAY))

    def x(time: float) -> int:
        return round(_LEFT + (_RIGHT - _LEFT) * time / span)

    def y(count: int) -> int:
        return round(_BOTTOM - (_BOTTOM - _TOP) * count / top)

    lines = []
    for name, points in series.items():
        corners = {x(time): y(count) for time, count in points}
        path = f"M{_LEFT} {_BOTTOM}" + "".join(f"H{a}V{b}" for a, b in corners.items()) + f"H{_RIGHT}"
        colour = names.index(name) % _COLOURS if name in names else 0
        lines.append(ChartLine(name, colour, path, points[-1][1]))
    return Chart(
        title,
        lines,
        [(x(n * step), label(n * step)) for n in range(int(span / step) + 1)],
        [(y(count), _count_label(count)) for count in range(0, top + 1, rise)],
    )


def _by_compiler(
    views: Sequence[FindingView], time: Callable[[FindingView], float | None]
) -> dict[str, Series]:
    """Return, by compiler, how the number of findings grew. Those without a `time` are left out."""
    times: dict[str, list[float]] = {}
    for view in views:
        if (when := time(view)) is not None:
            times.setdefault(view.entry.compiler, []).append(when)
    return {name: _growth(times[name]) for name in sorted(times)}


def _date_format(span: float) -> str:
    """Return the format for the dates on an axis that is this many seconds long."""
    if span > 3 * _DAY:
        return "%b %d"
    if span > _DAY / 2:
        return "%d %H:%M"
    if span > 300:
        return "%H:%M"
    return "%H:%M:%S"


def _calendar(views: Sequence[FindingView], names: list[str]) -> list[Chart]:
    """Return a chart of when the findings were saved, for those that no report has a time for."""
    saved = [view.saved for view in views if view.saved]
    if not saved:
        return []
    first, span = min(saved), max(saved) - min(saved)
    series = _by_compiler(views, lambda view: view.saved - first if view.saved else None)

    def label(seconds: float) -> str:
        return datetime.fromtimestamp(first + seconds, UTC).strftime(_date_format(span))

    return [_chart("findings, by when they were saved (UTC)", series, max(span, 3), names, label, ticks=4)]


def _reached(points: Sequence[Point], kind: str) -> dict[str, Series]:
    """Return, by compiler or test, how the number of places of one kind grew."""
    series: dict[str, list[tuple[float, int]]] = {}
    for point in points:
        for subject, counts in point.reached.items():
            if counts.get(kind):
                series.setdefault(subject, []).append((point.seconds, counts[kind]))
    return {subject: series[subject] for subject in sorted(series)}


def _progress(report: Report, names: list[str]) -> list[Chart]:
    """Return a chart of the cases, and one for each kind of place that was reached."""
    cases = [(point.seconds, point.cases) for point in report.timeline]
    found = [_chart("cases", {"all": cases}, report.seconds, [])]
    note = ", in the best run" if len(report.runs) > 1 else ""
    for kind, (_, plural) in KINDS.items():
        if series := _reached(report.timeline, kind):
            found.append(_chart(f"{plural} reached{note}", series, report.seconds, names))
    return found


def charts(report: Report | None, views: Sequence[FindingView]) -> list[Chart]:
    """Return the charts that there is data for."""
    points = report.timeline if report else []
    subjects = {subject for point in points for subject in point.reached}
    names = sorted(subjects | {view.entry.compiler for view in views if view.entry.compiler})
    unfixed = [view for view in views if not view.fixed]
    first_met = _by_compiler(unfixed, lambda view: view.entry.seconds)
    found = []
    if report and first_met:
        found.append(_chart("findings", first_met, report.seconds, names))
    if any(view.entry.seconds is None for view in unfixed):
        found += _calendar(views, names)
    if report and report.cases and points:
        found += _progress(report, names)
    return found

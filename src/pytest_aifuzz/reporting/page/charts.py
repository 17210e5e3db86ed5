"""Findings, cases and coverage over time, as lines in the coordinates of an SVG."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from datetime import UTC, datetime
from typing import NamedTuple

from ...core.units import format_duration
from ...coverage.signals import KINDS
from ..exhibit import Exhibit
from ..report import Report

#: The plot's corners in the template's view of 360 by 190.
_LEFT, _RIGHT, _TOP, _BOTTOM = 52, 340, 10, 166
_TIME_STEPS = (0.1, 0.5, 1, 2, 5, 10, 15, 30, 60, 120, 300, 600, 900, 1800, 3600, 7200, 10800, 21600, 43200)
_DAY = 86400

Series = Sequence[tuple[float, int]]


class Line(NamedTuple):
    name: str
    colour: int
    path: str
    last: int


class Chart(NamedTuple):
    title: str
    lines: list[Line]
    #: Each with its place on the axis.
    x_ticks: list[tuple[int, str]]
    y_ticks: list[tuple[int, str]]


def _growth(times: Iterable[float]) -> Series:
    return [(time, count) for count, time in enumerate(sorted(times), 1)]


def _chart(
    title: str,
    series: Mapping[str, Series],
    span: float,
    names: list[str],
    label: Callable[[float], str] = lambda seconds: format_duration(seconds) if seconds else "0",
    ticks: int = 5,
) -> Chart:
    """`names` gives each name its colour, the same in every chart."""
    span = max(span, 0.1, *(time for points in series.values() for time, _ in points))
    most = max(1, *(count for points in series.values() for _, count in points))
    unit: int = 10 ** max(0, math.floor(math.log10(most / 4)))
    rise = next(unit * factor for factor in (1, 2, 5, 10, 20) if most <= 4 * unit * factor)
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
        lines.append(Line(name, names.index(name) % 6 if name in names else 0, path, points[-1][1]))
    return Chart(
        title,
        lines,
        [(x(n * step), label(n * step)) for n in range(int(span / step) + 1)],
        [
            (y(count), f"{count / 1e6:g}M" if count >= 10**6 else f"{count:,}")
            for count in range(0, top + 1, rise)
        ],
    )


def _by_compiler(exhibits: Sequence[Exhibit], time: Callable[[Exhibit], float | None]) -> dict[str, Series]:
    times: dict[str, list[float]] = {}
    for exhibit in exhibits:
        if (when := time(exhibit)) is not None:
            times.setdefault(exhibit.entry.compiler, []).append(when)
    return {name: _growth(times[name]) for name in sorted(times)}


def _calendar(exhibits: Sequence[Exhibit], names: list[str]) -> list[Chart]:
    """For findings that no report has a time for."""
    if not (saved := [exhibit.saved for exhibit in exhibits if exhibit.saved]):
        return []
    first, span = min(saved), max(saved) - min(saved)
    form = (
        "%b %d"
        if span > 3 * _DAY
        else "%d %H:%M"
        if span > _DAY / 2
        else "%H:%M"
        if span > 300
        else "%H:%M:%S"
    )
    series = _by_compiler(exhibits, lambda exhibit: exhibit.saved - first if exhibit.saved else None)

    def label(seconds: float) -> str:
        return datetime.fromtimestamp(first + seconds, UTC).strftime(form)

    return [_chart("findings, by when they were saved (UTC)", series, max(span, 3), names, label, ticks=4)]


def charts(report: Report | None, exhibits: Sequence[Exhibit]) -> list[Chart]:
    points = report.timeline if report else []
    subjects = {subject for point in points for subject in point.reached}
    names = sorted(subjects | {exhibit.entry.compiler for exhibit in exhibits if exhibit.entry.compiler})
    found = []
    if report and (
        met := _by_compiler(exhibits, lambda exhibit: None if exhibit.fixed else exhibit.entry.seconds)
    ):
        found.append(_chart("findings", met, report.seconds, names))
    if any(exhibit.entry.seconds is None and not exhibit.fixed for exhibit in exhibits):
        found += _calendar(exhibits, names)
    if report and report.cases and points:
        found.append(_chart("cases", {"all": [(p.seconds, p.cases) for p in points]}, report.seconds, []))
        for kind, (_, plural) in KINDS.items():
            series = {
                subject: counts
                for subject in sorted(subjects)
                if (counts := [(p.seconds, n) for p in points if (n := p.reached.get(subject, {}).get(kind))])
            }
            title = f"{plural} reached" + ", in the best run" * (len(report.runs) > 1)
            found += [_chart(title, series, report.seconds, names)] if series else []
    return found

"""How a run's totals grew."""

from __future__ import annotations

import time
from typing import Annotated

import msgspec

from .coverage import reached
from .run import RunState

_MOST_POINTS = 120
Count = Annotated[int, msgspec.Meta(ge=0, le=2**62)]


class Point(msgspec.Struct):
    """The totals of a run at one time."""

    seconds: Annotated[float, msgspec.Meta(ge=0, le=1e11)]
    cases: Count
    #: By compiler or test and by kind, the places.
    reached: dict[str, dict[str, Count]] = {}


def _point(run: RunState) -> Point:
    places = {subject: reached(coverage) for subject, coverage in run.tally.coverage.items()}
    # These are known without feedback too.
    for compiler, passes in run.tally.passes_fired.items():
        places.setdefault(compiler, {})["passes"] = len(passes)
    return Point(round(run.seconds, 2), run.tally.cases, places)


class Timeline:
    """Samples the totals of a run. However long that is, it keeps a bounded number of points, evenly spaced."""

    def __init__(self) -> None:
        self.started = time.time()
        #: By finding, the seconds until it was first met.
        self.found: dict[str, float] = {}
        self._points: list[Point] = []
        self._gap = 0.25

    def observe(self, run: RunState) -> None:
        """Note the findings that are new, and add a point if one is due."""
        for id in run.findings.keys() - self.found.keys():
            self.found[id] = round(run.seconds, 2)
        if not self._points or run.seconds >= self._points[-1].seconds + self._gap:
            self._points.append(_point(run))
        if len(self._points) >= _MOST_POINTS:
            self._points = self._points[::2]
            self._gap = max(self._gap, 2 * run.seconds / _MOST_POINTS)

    def points(self, run: RunState) -> list[Point]:
        """Return the points so far, and one for the run as it stands."""
        last = _point(run)
        return [*(point for point in self._points if point.seconds < last.seconds), last]

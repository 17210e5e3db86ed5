"""Joins the reports of several runs into one."""

from __future__ import annotations

import hashlib
from bisect import bisect_right
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

from msgspec.structs import replace

from ..core.errors import UsageError
from ..core.shards import Shard
from .report import Entry, Reach, Report
from .timeline import Point

_POINTS = 120
_NAMED_SHARDS = 20


def _joined(tables: Iterable[Mapping[str, Any]], join: Callable[[list[Any]], Any] = sum) -> dict[str, Any]:
    """For tables of numbers, however deeply nested."""
    columns: dict[str, list[Any]] = {}
    for table in tables:
        for key, value in table.items():
            columns.setdefault(key, []).append(value)
    return {
        key: _joined(values, join) if isinstance(values[0], dict) else round(join(values), 2)
        for key, values in sorted(columns.items())
    }


def joined_entries(entries: Iterable[Entry]) -> list[Entry]:
    """One for each id. Of several, the last says whether it is known."""
    found: dict[str, Entry] = {}
    for entry in entries:
        if earlier := found.get(entry.id):
            entry = replace(
                entry,
                sightings=earlier.sightings + entry.sightings,
                seconds=min((e.seconds for e in (earlier, entry) if e.seconds is not None), default=None),
                path=entry.path or earlier.path,
            )
        found[entry.id] = entry
    return sorted(found.values(), key=lambda entry: (entry.title, entry.id))


def _fixed(runs: Sequence[Report]) -> list[str]:
    """A finding that passed in one run is not fixed if it failed in another at that time, or later."""
    failed: dict[str, float] = {}
    for run in runs:
        for entry in run.findings:
            failed[entry.id] = max(failed.get(entry.id, 0), run.started + run.seconds)
    return sorted({id for run in runs for id in run.fixed if run.started > failed.get(id, -1)})


def _coverage(reaches: Sequence[Reach]) -> Reach:
    """Reports hold how many places were reached, and not which, so the largest count is all that is sure."""
    return Reach(
        _joined((reach.reached for reach in reaches), max),
        {signal: why for reach in reaches for signal, why in reach.unavailable.items()},
        max(reach.corpus for reach in reaches),
        _joined(reach.cases for reach in reaches),
    )


def _timeline(runs: Sequence[Report]) -> list[Point]:
    """As if all had started together."""
    times = sorted({point.seconds for run in runs for point in run.timeline}, reverse=True)
    points = []
    for time in reversed(times[:: 1 + len(times) // _POINTS]):
        places = [(run, bisect_right(run.timeline, time, key=lambda point: point.seconds)) for run in runs]
        now = [run.timeline[place - 1] for run, place in places if place]
        points.append(Point(time, sum(p.cases for p in now), _joined((p.reached for p in now), max)))
    return points


def shard_warnings(runs: Sequence[Report]) -> list[str]:
    splits: dict[int, dict[int, list[Report]]] = {}
    for run in runs:
        try:
            part = Shard.parse(run.shard)
        except UsageError:
            continue
        splits.setdefault(part.step, {}).setdefault(part.first, []).append(run)
    warnings = []
    if len(splits) > 1:
        sizes = " and ".join(map(str, sorted(splits)))
        warnings.append(f"the runs were split into {sizes} shards, so their cases may overlap")
    for size, shards in sorted(splits.items()):
        if missing := [str(Shard(first, size)) for first in range(size) if first not in shards]:
            names = ", ".join(missing[:_NAMED_SHARDS]) + ", ..." * (len(missing) > _NAMED_SHARDS)
            warnings.append(
                f"shard {names} is missing" if len(missing) == 1 else f"shards {names} are missing"
            )
        for first, same in sorted(shards.items()):
            if len(same) > 1:
                alike = max(Counter(run.seed for run in same).values()) > 1
                warnings.append(
                    f"shard {Shard(first, size)} is repeated: {len(same)} runs of it are counted"
                    + ", and with one seed they may have had the same cases" * alike
                )
    return warnings


def _reasons(run: Report, named: bool) -> list[str]:
    """Why the run is incomplete, if it is."""
    name = f"shard {run.shard}" if run.shard else f"run {run.id[:8]}"
    reasons = [] if run.complete else run.incomplete_because or ["its report says so"]
    return [f"{name}: {reason}" if named else reason for reason in reasons]


def joined(reports: Iterable[Report]) -> Report:
    """Of at least one run. Each counts once, in whatever order they come."""
    # The report that a run writes as it starts gives way to the one that it writes as it ends.
    furthest_first = sorted(
        reports, key=lambda run: (run.complete, run.cases, len(run.findings)), reverse=True
    )
    distinct = {run.id: run for run in reversed(furthest_first)}
    runs = sorted(distinct.values(), key=lambda run: (run.started, run.shard, run.id))
    fired, fixed = _joined(run.passes_fired for run in runs), _fixed(runs)
    silent: dict[str, set[str]] = {}
    for run in runs:
        for compiler, names in run.passes_never_fired.items():
            silent.setdefault(compiler, set()).update(set(names) - fired.get(compiler, {}).keys())
    return Report(
        id=hashlib.sha256(" ".join(run.id for run in runs).encode()).hexdigest()[:32],
        seed=runs[0].seed if len({run.seed for run in runs}) == 1 else None,
        complete=all(run.complete for run in runs),
        incomplete_because=[reason for run in runs for reason in _reasons(run, named=len(runs) > 1)],
        started=runs[0].started,
        seconds=max(run.seconds for run in runs),
        tests=_joined(run.tests for run in runs),
        hardly_run=sorted(set.intersection(*(set(run.hardly_run) for run in runs))),
        cases=sum(run.cases for run in runs),
        verdicts=_joined(run.verdicts for run in runs),
        no_verdict=_joined(run.no_verdict for run in runs),
        trimmed_cases=sum(run.trimmed_cases for run in runs),
        elements=sum(run.elements for run in runs),
        undecided=_joined(run.undecided for run in runs),
        passes_fired=fired,
        passes_never_fired={compiler: sorted(names) for compiler, names in sorted(silent.items())},
        aimed=_joined(run.aimed for run in runs),
        own_passes=_joined(run.own_passes for run in runs),
        coverage={
            subject: _coverage([run.coverage[subject] for run in runs if subject in run.coverage])
            for subject in sorted({subject for run in runs for subject in run.coverage})
        },
        operators=_joined(run.operators for run in runs),
        export_failures={op: why for run in runs for op, why in run.export_failures.items()},
        findings=joined_entries(entry for run in runs for entry in run.findings if entry.id not in fixed),
        fixed=fixed,
        warnings=[*shard_warnings(runs), *dict.fromkeys(text for run in runs for text in run.warnings)],
        timeline=_timeline(runs),
        runs=runs,
    )

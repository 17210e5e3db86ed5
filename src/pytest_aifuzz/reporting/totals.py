"""Joins the reports of several runs into one."""

from __future__ import annotations

import hashlib
from bisect import bisect_right
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from typing import Any

from msgspec.structs import replace

from ..core.errors import UsageError
from ..core.events import ChangeCoverage
from ..core.shards import Shard
from .report import ChangeSummary, CoverageSummary, Report, ReportedFinding
from .timeline import Point

_POINTS = 120
_NAMED_SHARDS = 20


def _joined(tables: Iterable[Mapping[str, Any]], join: Callable[[list[Any]], Any] = sum) -> dict[str, Any]:
    """Join tables of numbers, however deeply nested, by applying `join` to the numbers under each key."""
    columns: dict[str, list[Any]] = {}
    for table in tables:
        for key, value in table.items():
            columns.setdefault(key, []).append(value)
    return {
        key: _joined(values, join) if isinstance(values[0], dict) else round(join(values), 2)
        for key, values in sorted(columns.items())
    }


def joined_entries(entries: Iterable[ReportedFinding]) -> list[ReportedFinding]:
    """Return one entry for each id, with the sightings of all. Of several, the last says whether it is known."""
    found: dict[str, ReportedFinding] = {}
    for entry in entries:
        if earlier := found.get(entry.id):
            entry = replace(
                entry,
                sightings=earlier.sightings + entry.sightings,
                seconds=min((e.seconds for e in (earlier, entry) if e.seconds is not None), default=None),
                cause=entry.cause or earlier.cause,
                path=entry.path or earlier.path,
            )
        found[entry.id] = entry
    return sorted(found.values(), key=lambda entry: (entry.severity.rank, entry.title, entry.id))


def _fixed(runs: Sequence[Report]) -> list[str]:
    """Return the findings that passed in a run, and did not fail in another at that time or later."""
    failed: dict[str, float] = {}
    for run in runs:
        for entry in run.findings:
            failed[entry.id] = max(failed.get(entry.id, 0), run.started + run.seconds)
    return sorted({id for run in runs for id in run.fixed if run.started > failed.get(id, -1)})


def _coverage(reaches: Sequence[CoverageSummary]) -> CoverageSummary:
    """Join the coverage of runs. Reports hold how many places were reached and not which, so the largest count stays."""
    return CoverageSummary(
        _joined((reach.reached for reach in reaches), max),
        {signal: why for reach in reaches for signal, why in reach.unavailable.items()},
        max(reach.corpus for reach in reaches),
        _joined(reach.cases for reach in reaches),
    )


def _timeline(runs: Sequence[Report]) -> list[Point]:
    """Join the timelines of runs as if all had started together."""
    times = sorted({point.seconds for run in runs for point in run.timeline}, reverse=True)
    points = []
    stride = 1 + len(times) // _POINTS
    for time in reversed(times[::stride]):
        places = [(run, bisect_right(run.timeline, time, key=lambda point: point.seconds)) for run in runs]
        now = [run.timeline[place - 1] for run, place in places if place]
        points.append(Point(time, sum(p.cases for p in now), _joined((p.reached for p in now), max)))
    return points


def shard_warnings(runs: Sequence[Report]) -> list[str]:
    """Return warnings about shards that are missing, repeated or of different splits."""
    splits: dict[int, dict[int, list[Report]]] = {}
    for run in runs:
        try:
            shard = Shard.parse(run.shard)
        except UsageError:
            continue
        splits.setdefault(shard.step, {}).setdefault(shard.first, []).append(run)
    warnings = []
    if len(splits) > 1:
        sizes = " and ".join(map(str, sorted(splits)))
        warnings.append(f"the runs were split into {sizes} shards, so their cases may overlap")
    for size, shards in sorted(splits.items()):
        warnings += _missing_shards(size, shards)
        warnings += [
            _repeated_shard(Shard(first, size), same)
            for first, same in sorted(shards.items())
            if len(same) > 1
        ]
    return warnings


def _missing_shards(size: int, present: Collection[int]) -> list[str]:
    """Return a warning that names the shards of one split that no run has, if there are any."""
    missing = [str(Shard(first, size)) for first in range(size) if first not in present]
    if not missing:
        return []
    if len(missing) == 1:
        return [f"shard {missing[0]} is missing"]
    if len(missing) > _NAMED_SHARDS:
        missing = [*missing[:_NAMED_SHARDS], "..."]
    return [f"shards {', '.join(missing)} are missing"]


def _repeated_shard(shard: Shard, runs: Sequence[Report]) -> str:
    warning = f"shard {shard} is repeated: {len(runs)} runs of it are counted"
    if len({run.seed for run in runs}) < len(runs):
        warning += ", and with one seed they may have had the same cases"
    return warning


def _reasons(run: Report, named: bool) -> list[str]:
    """Return why the run is incomplete, if it is. If `named`, each reason says which run it is of."""
    if run.complete:
        return []
    name = f"shard {run.shard}" if run.shard else f"run {run.id[:8]}"
    reasons = run.incomplete_because or ["its report says so"]
    return [f"{name}: {reason}" if named else reason for reason in reasons]


def _distinct_runs(reports: Iterable[Report]) -> list[Report]:
    """Return one report for each run, in the order in which they started."""
    # The report that a run writes as it starts gives way to the one that it writes as it ends.
    furthest_first = sorted(
        reports, key=lambda run: (run.complete, run.cases, len(run.findings)), reverse=True
    )
    by_id = {run.id: run for run in reversed(furthest_first)}
    return sorted(by_id.values(), key=lambda run: (run.started, run.shard, run.id))


def _change(runs: Sequence[Report]) -> ChangeSummary | None:
    """Return what the runs have reached of the change that the latest of them has aimed at."""
    changes = [run.change for run in runs if run.change]
    if not changes:
        return None
    total = ChangeCoverage(changes[-1].revision)
    for change in changes:
        if change.revision == total.revision:
            total.add(change.coverage())
    return ChangeSummary.of(total)


def joined(reports: Iterable[Report]) -> Report:
    """Join the reports of at least one run. Each run counts once, in whatever order they come."""
    runs = _distinct_runs(reports)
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
        change=_change(runs),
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

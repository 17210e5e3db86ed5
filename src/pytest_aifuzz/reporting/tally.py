"""The running totals of one item or of a whole run, made from the engine's events."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import msgspec

from ..core import events
from ..core.outcome import FAILURES, JUDGED, VERDICTS, Verdict

#: By verdict, the column in which an operator's case is counted.
_COLUMNS = {
    **dict.fromkeys((*FAILURES, Verdict.OLD), "failed"),
    Verdict.PASS: "passed",
    Verdict.UNSUPPORTED: "unsupported",
    Verdict.LIMIT: "unsupported",
    Verdict.UNDEFINED: "undefined",
    Verdict.DISPUTED: "undefined",
    Verdict.EXPORT_FAILED: "export failed",
}


class Tally(msgspec.Struct):
    """Counts cases, passes, operators, coverage and time."""

    outcomes: dict[str, int] = {}
    passes_fired: dict[str, dict[str, int]] = {}
    #: By finding id, the cases that met it.
    sightings: dict[str, int] = {}
    elements: int = 0
    undecided_elements: int = 0
    undecided_cases: int = 0
    #: Cases that were judged without some nodes that the compiler does not support.
    trimmed_cases: int = 0
    #: For recorded instances: by compiler or test, operator and column, the cases.
    operators: dict[str, dict[str, dict[str, int]]] = {}
    #: By operator, the latest reason why its library could not export it.
    export_failures: dict[str, str] = {}
    #: By compiler, the passes that it can report and that the run was to aim at.
    watched: dict[str, set[str]] = {}
    #: By compiler, the `cases` that were made to fire a watched pass, and how many `fired` one.
    aimed: dict[str, dict[str, int]] = {}
    #: By compiler or test.
    coverage: dict[str, events.Coverage] = {}
    #: By test, its `cases`, and the seconds that all workers spent `starting`, `fuzzing`, `shrinking` and `replaying`.
    tests: dict[str, dict[str, float]] = {}
    #: By each pass that `check_pass` was given, its `cases`, and how many of them it `changed`.
    own_passes: dict[str, dict[str, int]] = {}
    #: None without `--aifuzz-changed`.
    change: events.ChangeCoverage | None = None

    @property
    def verdicts(self) -> dict[str, int]:
        """The number of cases with each verdict, in the order of `Verdict`."""
        return {v.value: self.outcomes[v] for v in Verdict if v in VERDICTS and v in self.outcomes}

    @property
    def unjudged(self) -> dict[str, int]:
        """The number of cases with each outcome that is no verdict."""
        return {name: count for name, count in self.outcomes.items() if name not in VERDICTS}

    @property
    def cases(self) -> int:
        return sum(self.verdicts.values())

    @property
    def judged(self) -> int:
        return sum(self.outcomes.get(verdict, 0) for verdict in JUDGED)

    def apply(self, event: events.Event) -> None:
        """Count one event."""
        match event:
            case events.CaseFinished():
                self._count_case(event)
            case events.InstanceFinished():
                self._count_instance(event)
            case events.PassesListed(target, names):
                self.watched.setdefault(target, set()).update(names)
            case events.AimChecked(target, fired):
                _add(self.aimed.setdefault(target, {}), {"cases": 1, "fired": int(fired)})
            case events.FindingSighted(id):
                _add(self.sightings, {id: 1})
            case events.CoverageGrew(target, coverage):
                self.coverage.setdefault(target, events.Coverage()).add(coverage)
            case events.ChangeCovered(covered):
                self.change = self.change or events.ChangeCoverage(covered.revision)
                self.change.add(covered)
            case events.TimeSpent(test, seconds):
                _add(self.tests.setdefault(test, {"cases": 0}), seconds)

    def _count_case(self, case: events.CaseFinished) -> None:
        _add(self.outcomes, {case.verdict.value: 1})
        _add(self.tests.setdefault(case.test, {}), {"cases": int(case.verdict in VERDICTS)})
        for compiler, passes in case.fired.items():
            _add(self.passes_fired.setdefault(compiler, {}), dict.fromkeys(passes, 1))
        for name, changed in case.own_passes.items():
            _add(self.own_passes.setdefault(name, {}), {"cases": 1, "changed": int(changed)})
        self.elements += case.elements
        self.undecided_elements += case.undecided
        self.undecided_cases += int(case.undecided > 0)
        self.trimmed_cases += int(case.trimmed)

    def _count_instance(self, instance: events.InstanceFinished) -> None:
        """Count a recorded instance in the table of operators."""
        verdict = instance.verdict
        if instance.trimmed and verdict not in FAILURES:
            verdict = Verdict.UNSUPPORTED
        if column := _COLUMNS.get(verdict):
            _add(
                self.operators.setdefault(instance.target, {}).setdefault(instance.operator, {}), {column: 1}
            )
        if verdict is Verdict.EXPORT_FAILED:
            self.export_failures[instance.operator] = instance.reason


def _add(totals: dict[str, Any], counts: Mapping[str, float]) -> None:
    """Add counts to totals, in place."""
    for name, count in counts.items():
        totals[name] = totals.get(name, 0) + count

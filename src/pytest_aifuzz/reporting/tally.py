"""Running totals of a test, a worker or a whole run."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import msgspec

from ..core.finding import Stored
from ..core.outcome import JUDGED, VERDICTS, Outcome, Verdict

_COLUMNS = {
    Verdict.PASS: "passed",
    Verdict.UNSUPPORTED: "unsupported",
    Verdict.LIMIT: "unsupported",
    Verdict.UNDEFINED: "undefined",
    Verdict.EXPORT_FAILED: "export failed",
    Verdict.OLD: "failed",
    Verdict.DISPUTED: "undefined",
}


class Coverage(msgspec.Struct):
    """What feedback has seen of one compiler, or of one test's own code."""

    #: By `KIND` or `KIND:FILE`, the places.
    reached: dict[str, set[int | str]] = {}
    #: By signal, why the run did without it.
    missing: dict[str, str] = {}
    #: By corpus, its size.
    corpora: dict[str, int] = {}
    #: By the way that the search came to them, the cases.
    cases: dict[str, int] = {}

    def add(self, other: Coverage) -> None:
        for unit, places in other.reached.items():
            self.reached.setdefault(unit, set()).update(places)
        self.missing |= other.missing
        self.corpora |= other.corpora
        _add(self.cases, other.cases)


class Tally(msgspec.Struct):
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
    coverage: dict[str, Coverage] = {}
    #: By test, its `cases`, and the seconds that all workers spent `starting`, `fuzzing`, `shrinking` and `replaying`.
    tests: dict[str, dict[str, float]] = {}
    #: By each pass that `check_pass` was given, its `cases`, and how many of them it `changed`.
    own_passes: dict[str, dict[str, int]] = {}

    @property
    def verdicts(self) -> dict[str, int]:
        return {v.value: self.outcomes[v] for v in Verdict if v in VERDICTS and v in self.outcomes}

    @property
    def unjudged(self) -> dict[str, int]:
        return {name: count for name, count in self.outcomes.items() if name not in VERDICTS}

    @property
    def cases(self) -> int:
        return sum(self.verdicts.values())

    @property
    def judged(self) -> int:
        return sum(self.outcomes.get(verdict, 0) for verdict in JUDGED)

    def count(self, outcome: Outcome) -> None:
        seen = outcome.observations
        self.add(
            Tally(
                {outcome.verdict.value: 1},
                {compiler: dict.fromkeys(passes, 1) for compiler, passes in seen.fired.items()},
                {},
                seen.elements,
                seen.undecided,
                int(seen.undecided > 0),
                int(seen.trimmed > 0),
                own_passes={name: {"cases": 1, "changed": int(did)} for name, did in seen.own_passes.items()},
            )
        )

    def count_operator(self, subject: str, operator: str, outcome: Outcome) -> None:
        verdict = (
            Verdict.UNSUPPORTED if outcome.observations.trimmed and not outcome.failure else outcome.verdict
        )
        if column := "failed" if outcome.failure else _COLUMNS.get(verdict):
            _add(self.operators.setdefault(subject, {}).setdefault(operator, {}), {column: 1})
        if verdict is Verdict.EXPORT_FAILED:
            self.export_failures[operator] = outcome.reason

    def add(self, other: Tally) -> None:
        for subject, operators in other.operators.items():
            for operator, columns in operators.items():
                _add(self.operators.setdefault(subject, {}).setdefault(operator, {}), columns)
        self.export_failures |= other.export_failures
        _add(self.outcomes, other.outcomes)
        _add(self.sightings, other.sightings)
        for compiler, passes in other.passes_fired.items():
            _add(self.passes_fired.setdefault(compiler, {}), passes)
        for compiler, names in other.watched.items():
            self.watched.setdefault(compiler, set()).update(names)
        for compiler, counts in other.aimed.items():
            _add(self.aimed.setdefault(compiler, {}), counts)
        for name, counts in other.own_passes.items():
            _add(self.own_passes.setdefault(name, {}), counts)
        for subject, coverage in other.coverage.items():
            self.coverage.setdefault(subject, Coverage()).add(coverage)
        for test, row in other.tests.items():
            _add(self.tests.setdefault(test, {}), row)
        self.elements += other.elements
        self.undecided_elements += other.undecided_elements
        self.undecided_cases += other.undecided_cases
        self.trimmed_cases += other.trimmed_cases


def _add(totals: dict[str, Any], counts: Mapping[str, float]) -> None:
    for name, count in counts.items():
        totals[name] = totals.get(name, 0) + count


class Update(msgspec.Struct):
    """What has happened in one test item since its last update."""

    tally: Tally = msgspec.field(default_factory=Tally)
    findings: list[Stored] = []
    fixed: list[str] = []
    warnings: list[str] = []
    #: The tests that the budget has stopped.
    out_of_time: list[str] = []
    #: By test and operator, the recorded instances that were run as they are.
    covered: dict[str, dict[str, list[int]]] = {}

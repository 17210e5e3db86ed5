"""What happens while a test is fuzzed. The engine emits these in order, and every report is made from them."""

from __future__ import annotations

from collections import Counter

import msgspec

from .finding import StoredFinding
from .outcome import Outcome, Verdict


class Coverage(msgspec.Struct):
    """What feedback has seen of one compiler, or of one test's own code."""

    #: By `KIND` or `KIND:FILE`, the places.
    reached: dict[str, set[int | str]] = {}
    #: By signal, why the run did without it.
    missing: dict[str, str] = {}
    #: By corpus, its size.
    corpora: dict[str, int] = {}
    #: By the way in which the search came to them, the number of cases.
    cases: dict[str, int] = {}

    def add(self, other: Coverage) -> None:
        """Take in what has been seen since."""
        for unit, places in other.reached.items():
            self.reached.setdefault(unit, set()).update(places)
        self.missing |= other.missing
        self.corpora |= other.corpora
        self.cases = dict(Counter(self.cases) + Counter(other.cases))


class ChangeCoverage(msgspec.Struct):
    """What a run has aimed at for a change, and how far it has got."""

    revision: str
    operators: set[str] = set()
    passes: set[str] = set()
    #: By file, the changed lines of its Python functions, and those of them that some case has run.
    lines: dict[str, set[int]] = {}
    reached: dict[str, set[int]] = {}

    def add(self, other: ChangeCoverage) -> None:
        """Take in what has been seen since, or elsewhere."""
        self.operators |= other.operators
        self.passes |= other.passes
        for own, theirs in ((self.lines, other.lines), (self.reached, other.reached)):
            for path, lines in theirs.items():
                own.setdefault(path, set()).update(lines)

    @property
    def unreached(self) -> dict[str, list[int]]:
        """By file, the changed lines that no case has run."""
        left = {
            path: sorted(lines - self.reached.get(path, set())) for path, lines in sorted(self.lines.items())
        }
        return {path: lines for path, lines in left.items() if lines}


class _Event(msgspec.Struct, tag=True, array_like=True):
    """Events cross from xdist's workers to the controller, so they are plain data.

    Each must be listed in `Event`, or the controller cannot decode it.
    """


class CaseFinished(_Event):
    """A case has got its final verdict."""

    test: str
    verdict: Verdict
    #: By compiler, the passes that changed the program.
    fired: dict[str, list[str]]
    #: The output elements that were compared, and how many of them rounding left undecided.
    elements: int
    undecided: int
    #: It was judged without some nodes that the compiler does not support.
    trimmed: bool
    #: By each pass that `check_pass` was given, whether it changed the program.
    own_passes: dict[str, bool]

    @classmethod
    def of(cls, test: str, outcome: Outcome) -> CaseFinished:
        seen = outcome.observations
        return cls(
            test,
            outcome.verdict,
            seen.fired,
            seen.elements,
            seen.undecided,
            seen.trimmed > 0,
            seen.own_passes,
        )


class InstanceFinished(_Event):
    """A case of stage load, made from a recorded use of one operator, has got its verdict."""

    test: str
    #: The compiler, or the test function.
    target: str
    operator: str
    instance: int
    varied: bool
    verdict: Verdict
    trimmed: bool
    reason: str


class PassesListed(_Event):
    """The compiler has said which of the passes that the run aims at it can report."""

    target: str
    names: set[str]


class AimChecked(_Event):
    """A case that was made to fire one of those passes has run."""

    target: str
    fired: bool


class FindingListed(_Event):
    """An item has met a finding for the first time."""

    stored: StoredFinding


class FindingSighted(_Event):
    """A case has met a finding, for the first time or again."""

    id: str


class FindingFixed(_Event):
    """A saved finding has been replayed, and its bug is gone."""

    id: str


class CoverageGrew(_Event):
    """Feedback has seen more of a compiler, or of a test's own code."""

    target: str
    coverage: Coverage


class ChangeCovered(_Event):
    """An item has started to aim at the change, or has reached more of it."""

    coverage: ChangeCoverage


class TimeSpent(_Event):
    """An item has spent these seconds `starting`, `fuzzing`, `shrinking` or `replaying` since it last said so."""

    test: str
    seconds: dict[str, float]


class BudgetEnded(_Event):
    """The budget has stopped an item."""

    test: str


Event = (
    CaseFinished
    | InstanceFinished
    | PassesListed
    | AimChecked
    | FindingListed
    | FindingSighted
    | FindingFixed
    | CoverageGrew
    | ChangeCovered
    | TimeSpent
    | BudgetEnded
)

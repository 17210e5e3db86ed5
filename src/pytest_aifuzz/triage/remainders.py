"""Takes a bug out of a case, so that whatever else is wrong with the case can show."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

from ..core.case import Case
from ..core.finding import Finding
from ..core.format import format_of
from ..core.format.properties import DTYPE
from ..core.outcome import Failure
from ..core.target import FuzzTarget
from .identity import Bug
from .needs import ORDINARY_DTYPE, properties_meeting, properties_of


class Remainder(NamedTuple):
    """What is left of a case once a bug has been taken out of it."""

    case: Case
    #: It is as valid as a drawn case, and has the same kinds of data.
    as_drawn: bool = True
    valid: bool = True

    def counts(self, failure: Failure, finding: Finding) -> bool:
        """Say whether a failure on it is the fault of the code under test. A test's own code may expect the drawn data."""
        checked_by_us = bool(failure.site.compiler or failure.blame)
        return self.as_drawn or (self.valid and checked_by_us) or failure.symptom == finding.failure.symptom


def without_operators(case: Case, finding: Finding) -> Case | None:
    """Return the case without the operators of the finding, or None if nothing is left or nothing goes."""
    format = format_of(case)
    ops = format.ops(case)
    kept = {index for index, op in enumerate(ops) if op not in finding.ops}
    return format.cut(case).build(kept) if 0 < len(kept) < len(ops) else None


def remainders(case: Case, finding: Finding, target: FuzzTarget) -> Iterator[Remainder]:
    """Yield the case without one of the finding's needs, and then the case without the finding's operators."""
    bug = Bug.of(finding)
    rare = sorted(bug.rare_needs, key=lambda need: need.name == DTYPE) if bug else []
    if target.dtypes and ORDINARY_DTYPE not in target.dtypes:
        rare = [need for need in rare if need.name != DTYPE]
    present = properties_of(case) if rare else []
    for unusual in (found for need in rare if bug for found in properties_meeting(bug, need, present)):
        if variants := unusual.remove():
            yield Remainder(variants[0], as_drawn=False, valid=unusual.stays_valid)
            break
    if rest := without_operators(case, finding):
        yield Remainder(rest)

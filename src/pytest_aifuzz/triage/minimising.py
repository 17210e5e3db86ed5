"""Shrinks a failure without letting it slide into another bug that has the same symptom."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress

from ..core.case import Case
from .identity import Bug, shows_alike
from .investigation import Investigation
from .needs import goes_without_needs, properties_meeting, properties_of
from .shrink import Shrinker, Stop


def _rare_properties(case: Case, of_operands: bool) -> set[tuple[str, str]]:
    """Return the names and values of a case's rare properties, with or without those of its operands."""
    rare = (found for found in properties_of(case) if not found.common)
    return {(found.name, found.value) for found in rare if of_operands or not found.of_operands}


def shrink_structure(investigation: Investigation, until: float) -> None:
    """Remove nodes and options, and blame the result. No step may give the program a rare property that it lacked.

    The operands may gain one, since a node that is cut out leaves its recorded value behind.
    """
    case, outcome = investigation.case, investigation.outcome
    had = _rare_properties(case, of_operands=False)

    def shrink(keeps_cause: Callable[[Case], bool]) -> None:
        def allowed(candidate: Case) -> bool:
            return _rare_properties(candidate, of_operands=False) <= had and keeps_cause(candidate)

        investigation.shrink(Shrinker.shrink_structure, until, allowed)
        investigation.blame = investigation.guilty_passes(investigation.case)

    shrink(lambda candidate: True)
    searched = investigation.blame != investigation.failure.blame
    if not searched or investigation.case is case or investigation.cured_without(investigation.blame, case):
        return
    # The first case has another guilty pass. If that does not explain the shrunk one, shrinking has slid.
    first_blame = investigation.guilty_passes(case)
    if first_blame and not investigation.cured_without(first_blame):
        investigation.take(case, outcome)
        shrink(lambda candidate: investigation.cured_without(first_blame, candidate))


def shrink_details(investigation: Investigation, bug: Bug, until: float) -> None:
    """Make shapes and values easier to read, as far as the case keeps its needs and gains no rare property.

    This does not change which bug it is, so running out of time is no loss.
    """
    case, outcome = investigation.case, investigation.outcome
    had, present = _rare_properties(case, of_operands=True), properties_of(case)
    needs = [need for need in bug.trigger.needs if properties_meeting(bug, need, present)]

    def allowed(candidate: Case) -> bool:
        present = properties_of(candidate)
        kept = all(properties_meeting(bug, need, present) for need in needs)
        return kept and _rare_properties(candidate, of_operands=True) <= had

    same_cause = False
    with suppress(Stop):
        investigation.shrink(Shrinker.shrink_details, until, allowed)
        searched = investigation.blame != investigation.failure.blame
        same_cause = investigation.case is case or (
            shows_alike(investigation.failure, outcome.failure)
            and goes_without_needs(investigation, bug, bug.needs, investigation.case)
            and (not searched or investigation.cured_without(investigation.blame))
        )
    if not same_cause:
        investigation.take(case, outcome)

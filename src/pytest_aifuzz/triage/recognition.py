"""Finds the earlier bug that a failure is another sighting of, by running both."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from functools import cache, partial

from msgspec.structs import replace

from ..core.case import Case
from ..core.errors import UsageError
from ..core.finding import Finding, Need, StoredFinding
from ..core.format import format_of
from ..core.outcome import Outcome
from ..core.run_options import Runner
from ..core.target import FuzzTarget
from ..oracles.likeness import outputs_alike
from . import needs
from .base import BaseComparison, BaseResult
from .identity import PLACEHOLDER, Bug, same_bug, shows_alike
from .investigation import FLAKY_TRIES, Effect, Investigation, run_options_of
from .labels import SHARED_CAUSES, miscompilation
from .records import Records

_MAX_ALIASES = 400


@dataclass
class _Earlier:
    """What this run has learnt about a finding on record."""

    #: None if its case no longer fails as it did.
    base_result: BaseResult | None
    bug: Bug | None = None


def fails_as_recorded(finding: Finding, outcome: Outcome) -> bool:
    """Say whether it is the same error, or the same wrong outputs. Which pipeline has it depends on the options."""
    failure, recorded = outcome.failure, finding.failure
    if failure is None or (failure.verdict, failure.blame) != (recorded.verdict, recorded.blame):
        return False
    # Where a signal strikes can depend on the machine.
    if failure.key != recorded.key and not (failure.signal and failure.message == recorded.message):
        return False
    outputs = finding.trigger.outputs if finding.trigger else ()
    try:
        return not outputs or outputs_alike(recorded, outputs, outcome.observations.outputs)
    except (TypeError, ValueError):  # The record is damaged, and so it is no evidence.
        return False


class Recogniser:
    """Compares failures with the findings on record. An earlier case is run once, when a label first nominates it."""

    def __init__(
        self,
        target: FuzzTarget,
        runner: Runner,
        records: Records,
        base: BaseComparison,
        patience: Callable[[], float],
    ) -> None:
        self._target = target
        self._runner = runner
        self._records = records
        self._base = base
        self._patience = patience
        self._earlier: dict[str, _Earlier] = {}
        #: Other shrunk forms in which a bug has shown, so that each costs only one shrink.
        self._aliases: deque[Bug] = deque(maxlen=_MAX_ALIASES)

    def note_still_failing(self, finding: Finding, base_result: BaseResult) -> None:
        """Note that the finding's case has just failed."""
        self._earlier.setdefault(finding.id, _Earlier(base_result, Bug.of(finding)))

    def add_alias(self, id: str, bug: Bug) -> None:
        """Remember another shrunk form in which the finding with this id has shown."""
        self._aliases.append(bug._replace(id=id))

    def before_shrinking(self, investigation: Investigation) -> StoredFinding | None:
        """Return the earlier bug that explains the failure, if a few runs can show that."""
        records = self._records.earlier()
        # Shrinking may yet turn up a case that the base gets right, which no list can excuse.
        undecided = self._base.applies(investigation.outcome) and not investigation.regression
        # Several bugs often have the same operators.
        isolated = cache(partial(format_of(investigation.case).isolate, investigation.case))
        fails = cache(
            lambda part: part is investigation.case or investigation.attempt(part)[0] is Effect.SAME
        )
        for stored, bug in self._nominated(investigation, records):
            if (undecided and stored.known) or (part := _part_for(bug, investigation.case, isolated)) is None:
                continue
            if (
                fails(part)
                and self._is_eligible(stored, investigation.regression)
                and _explains(stored, bug, investigation, part)
            ):
                return stored
        return None

    def after_shrinking(
        self, bug: Bug, regression: bool, among_known: bool = False
    ) -> tuple[StoredFinding | None, list[str]]:
        """Return the earlier bug that a shrunk failure is, and the ids of those that only seem to be it."""
        refuted = []
        for stored in self._records.earlier().values():
            finding = stored.finding
            if finding.id == bug.id or (among_known and not stored.known):
                continue
            if earlier := Bug.of(finding):
                if not same_bug(earlier, bug):
                    continue
            elif not _may_be(finding, bug):
                continue
            if (
                self._is_eligible(stored, regression)
                and (earlier := self._bug(stored))
                and same_bug(earlier, bug)
            ):
                return stored, []
            refuted.append(finding.id)
        return None, refuted

    def memory_fault_behind(self, investigation: Investigation) -> StoredFinding | None:
        """Return the earlier bug that kills the process, if this failure is the same fault doing other harm."""
        for stored in self._records.earlier().values():
            bug = Bug.of(stored.finding)
            if (
                bug
                and bug.failure.signal
                and _has_trigger_of(bug, investigation)
                and self._is_eligible(stored, investigation.regression)
            ):
                return stored
        return None

    def _nominated(
        self, investigation: Investigation, records: Mapping[str, StoredFinding]
    ) -> Iterator[tuple[StoredFinding, Bug]]:
        """Yield the findings, and their other forms, that have the failure's symptom."""
        ops = {PLACEHOLDER, *format_of(investigation.case).ops(investigation.case)}
        for stored in records.values():
            finding = stored.finding
            if not _has_symptom(investigation, finding):
                continue
            # Learning the needs of a finding that has none on record is worth it only if it fits so far.
            fits = finding.trigger or finding.failure.key or ops.issuperset(finding.ops)
            if fits and (bug := Bug.of(finding) or self._bug(stored)):
                yield stored, bug
        for alias in self._aliases:
            if alias.id in records and _has_symptom(investigation, alias):
                yield records[alias.id], alias

    def _is_eligible(self, stored: StoredFinding, regression: bool) -> bool:
        """Say whether its case still fails, and compares with the base as the sighting's does."""
        base_result = self._rerun_once(stored).base_result
        if regression:
            return base_result is BaseResult.REGRESSION
        return base_result is BaseResult.OPEN or (base_result is BaseResult.OLD and stored.known)

    def _rerun_once(self, stored: StoredFinding) -> _Earlier:
        """Return what this run knows about a finding on record, running its case if that is nothing yet."""
        if stored.finding.id not in self._earlier:
            investigation = self._run_again(stored)
            base_result = (
                self._base.base_result(investigation.case, investigation.outcome, investigation.run_options)
                if investigation
                else None
            )
            self._earlier[stored.finding.id] = _Earlier(base_result, Bug.of(stored.finding))
        return self._earlier[stored.finding.id]

    def _run_again(self, stored: StoredFinding) -> Investigation | None:
        """Return an investigation of the finding's own case, if that still fails as it did."""
        finding, target = stored.finding, self._target
        try:
            case = self._records.case_of(stored)
        except UsageError:
            return None
        run_options = run_options_of(finding, target.tolerance)
        if case.format != target.format:  # The test's own code may not know such programs.
            run_options = replace(run_options, bypass_test_body=True)
        investigation = Investigation(
            case, Outcome.of(finding.failure), self._runner, run_options, self._patience()
        )
        for attempt in range(FLAKY_TRIES if finding.flaky else 2):
            if attempt:  # An earlier case may have damaged the process.
                self._runner.restart()
            if fails_as_recorded(finding, outcome := investigation.run(case, patient=attempt > 0)):
                investigation.take(case, outcome)
                investigation.blame, investigation.id = finding.blame, finding.id
                return investigation
        return None

    def _bug(self, stored: StoredFinding) -> Bug | None:
        """Return what is known about a finding, or None if its case no longer fails.

        Needs that are not on record are learnt from the build at hand.
        """
        earlier = self._rerun_once(stored)
        if earlier.bug is None and earlier.base_result and (investigation := self._run_again(stored)):
            earlier.bug = self._published_twin(stored.finding, investigation.case)
            if earlier.bug is None and not stored.finding.flaky:
                needs.find_needs(investigation)
                needs.find_reach(investigation, self._target)
            earlier.bug = earlier.bug or needs.bug_of(investigation, self._target)
        return earlier.bug if earlier.base_result else None

    def _published_twin(self, finding: Finding, case: Case) -> Bug | None:
        """Return the published bug of the same id, if it fits.

        Its needs are safer than those of the build at hand, which may have a regression.
        """
        present = needs.properties_of(case)
        for twin in filter(None, map(Bug.of, self._records.published())):
            same_entry = twin.id == finding.id and twin.ops == finding.ops and twin.rare_needs
            if same_entry and all(needs.properties_meeting(twin, need, present) for need in twin.rare_needs):
                return twin._replace(failure=finding.failure, blame=finding.blame)
        return None


def _explains(stored: StoredFinding, bug: Bug, investigation: Investigation, part: Case) -> bool:
    """Say whether a failing part of the case stops failing without what the bug needs, and needs nothing else."""
    if bug.needs and not needs.goes_without_needs(investigation, bug, bug.needs, part):
        # Its own case still gives the very outputs on record, so the bug is there beside whatever remains.
        if stored.known and bug.trigger.outputs and bug.rare_needs and not investigation.regression:
            investigation.overshadowed.append(stored)
        return False
    if bug.blame != bug.failure.blame and not investigation.cured_without(bug.blame, part):
        return False
    if bug.is_located or bug.is_value_class or bug.is_specific:
        return True
    plain = _without_other_properties(bug, part)
    effect, outcome = (
        (Effect.SAME, investigation.outcome) if plain is investigation.case else investigation.attempt(plain)
    )
    # Without a rare need, only the kind of error tells the bug from another in the same operators.
    return effect is Effect.SAME and (bool(bug.rare_needs) or shows_alike(bug.failure, outcome.failure))


def _has_trigger_of(bug: Bug, investigation: Investigation) -> bool:
    """Say whether the case has the bug's operators, and fails neither without its rare needs nor without its pass.

    A flaky failure has had no experiments, so one shared need is enough for it.
    """
    case, failure = investigation.case, investigation.failure
    if failure.site.compiler != bug.failure.site.compiler or not set(bug.ops) <= set(
        format_of(case).ops(case)
    ):
        return False
    present = needs.properties_of(case)

    def is_needed(need: Need) -> bool:
        shared = (found for found in needs.properties_meeting(bug, need, present) if not found.of_operands)
        return any(investigation.never_fails(plain) for found in shared for plain in found.remove())

    if investigation.flaky:
        return any(map(is_needed, bug.rare_needs))
    return (
        bool(bug.rare_needs and bug.blame)
        and all(map(is_needed, bug.rare_needs))
        and bug.blame != bug.failure.blame
        and investigation.never_fails(case, bug.blame)
    )


def _has_symptom(investigation: Investigation, earlier: Finding | Bug) -> bool:
    """Say whether an earlier bug could show as the failure that is being investigated."""
    failure, signature = investigation.failure, earlier.signature
    if failure.conditions != earlier.failure.conditions:
        return False
    if failure.key in SHARED_CAUSES:
        return signature.key == failure.key
    if earlier.failure.symptom == failure.symptom:
        return True
    has_rare_need = earlier.trigger and not all(need.common for need in earlier.trigger.needs)
    return bool(has_rare_need) and signature == miscompilation(failure, signature.blame)


def _may_be(finding: Finding, bug: Bug) -> bool:
    """Say whether the label or the operators of a finding with no trigger on record suggest that it is the bug."""
    if finding.signature.covers(bug.signature):
        return True
    shares_operators = not set(finding.ops).isdisjoint(bug.ops)
    alike = finding.failure.symptom == bug.failure.symptom and shares_operators
    # A test of one's own code has few findings, so all of them are worth the runs.
    return alike or not finding.failure.site.compiler


def _part_for(bug: Bug, case: Case, isolated: Callable[[tuple[str, ...]], Case | None]) -> Case | None:
    """Return the part of the case that is made of the bug's operators, if that has all that the bug needs."""
    format, trigger = format_of(case), bug.trigger
    if bug.is_located and not (bug.needs or trigger.spared):
        return case
    part = isolated(bug.ops)
    if part is None and bug.is_located and not trigger.spared:
        part = case
    if part is None or bug.spares(format.data_dtypes(part)):
        return None
    if (
        bug.is_value_class
        and bug.signature.key != bug.failure.key
        and format.value_class(part) != bug.signature.key
    ):
        return None
    present = needs.properties_of(part)
    return part if all(needs.properties_meeting(bug, need, present) for need in bug.needs) else None


def may_show(finding: Finding, case: Case) -> bool:
    """Say whether the case has the finding's operators, with all that they are known to need. It runs nothing."""
    bug = Bug.of(finding)
    return set(format_of(case).ops(case)).issuperset(finding.ops) and (
        bug is None
        or not bug.needs
        or _part_for(bug, case, partial(format_of(case).isolate, case)) is not None
    )


def _without_other_properties(bug: Bug, case: Case) -> Case:
    """Return the case without the rare properties that the bug does not need, as far as they can be removed."""
    needed = {need.name for need in bug.trigger.needs}
    others = [(p.name, p.value) for p in needs.properties_of(case) if not p.common and p.name not in needed]
    for key in others:
        unusual = next((p for p in needs.properties_of(case) if (p.name, p.value) == key), None)
        case = next(iter(unusual.remove()), case) if unusual else case
    return case

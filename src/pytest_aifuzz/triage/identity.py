"""Answers "is this the same bug?" from what experiments have recorded about two failures. It runs nothing."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterable
from typing import NamedTuple

from msgspec.structs import replace

from ..core.finding import ANY_OPERATOR, Finding, Need, Signature, Trigger, digest
from ..core.format import properties
from ..core.format.value_classes import SATURATED, VALUE_CLASSES
from ..core.outcome import Failure, Verdict

#: Shrinking leaves this where a failure needs some node, but no particular one.
PLACEHOLDER = "Identity"
#: Of a weakness with a kind of value, all other needs are those of the operator that happened to show it.
_NEEDS_OF_A_VALUE_CLASS = (properties.EMPTY, properties.LARGE)


class Bug(NamedTuple):
    """What is known about a shrunk failure, for comparing it with others."""

    #: "" until it has one.
    id: str
    signature: Signature
    failure: Failure
    blame: tuple[str, ...]
    #: The operators of its case.
    ops: tuple[str, ...]
    trigger: Trigger

    @classmethod
    def of(cls, finding: Finding) -> Bug | None:
        """Return what is known about a finding, or None if no experiments are on record."""
        if finding.trigger is None:
            return None
        return cls(
            finding.id, finding.signature, finding.failure, finding.blame, finding.ops, finding.trigger
        )

    @property
    def is_value_class(self) -> bool:
        """Whether its label is a class of values, such as large integers, and not a place in the code."""
        return self.signature.key in VALUE_CLASSES

    @property
    def is_widespread(self) -> bool:
        """Whether it is a weakness with a kind of value that several operators have been seen to share."""
        return self.is_value_class and any(ANY_OPERATOR in group for group in self.trigger.operators)

    def spares(self, dtypes: Iterable[str]) -> bool:
        """Say whether its case is right with one of these dtypes. For a widespread weakness, one case proves too little."""
        return not self.is_widespread and not set(dtypes).isdisjoint(self.trigger.spared)

    @property
    def is_located(self) -> bool:
        """Whether its label names the place in the code that failed, which a wrong result does not."""
        return locates(self.signature, self.failure)

    @property
    def is_specific(self) -> bool:
        """Whether it needs a rare property other than a dtype. What else it needs then only makes it visible."""
        return any(need.name != properties.DTYPE for need in self.rare_needs)

    @property
    def folding_needs(self) -> list[Need]:
        """The needs that are not about its operator, if it is a bug of a pass that folds constants.

        Folding treats all operators alike, so such a bug shows in many of them, and in a way of its own in each.
        """
        particular = (properties.DTYPE, properties.OPSET, properties.OPTION)
        general = [need for need in self.rare_needs if not need.name.startswith(particular)]
        of_a_pass = self.signature.blame or not self.failure.site.compiler
        folds = len(general) > 1 and any(need.name == properties.ONLY_CONSTANTS for need in general)
        return general if of_a_pass and folds else []

    @property
    def nomination(self) -> Signature:
        """The label without its operators. Two bugs are compared only if they have this in common."""
        if self.folding_needs:
            blame = self.signature.blame if self.failure.site.compiler else ()
            return Signature(self.signature.subject, Verdict.MISMATCH, properties.ONLY_CONSTANTS, blame)
        if (
            self.is_located
            and self.signature.blame
            and self.failure.site.compiler
            and self.failure.verdict is Verdict.CRASH
        ):
            # A pass that writes an invalid program is reported by whichever check meets that first.
            return replace(self.signature, key="an error")
        if self.failure.signal and self.is_located:
            # A stray write kills the process wherever its damage is first met.
            return replace(self.signature, key=self.failure.message)
        return replace(self.signature, key=self.key, ops=())

    @property
    def key(self) -> str:
        """The label's key with single letters masked, since a failed check may quote a tensor of such a name."""
        return re.sub(r"\b[A-Za-z]\b", "_", self.signature.key)

    @property
    def needs(self) -> list[Need]:
        """The needs that a sighting must share to be this bug."""
        if self.folding_needs:
            return self.folding_needs
        if self.is_value_class:
            names = (
                _NEEDS_OF_A_VALUE_CLASS
                if self.is_widespread
                else (*_NEEDS_OF_A_VALUE_CLASS, properties.DTYPE)
            )
            return [need for need in self.trigger.needs if need.name in names]
        return self.rare_needs if self.is_located or self.is_specific else list(self.trigger.needs)

    @property
    def rare_needs(self) -> list[Need]:
        """The needs that few cases meet, and that therefore say much about the bug."""
        return [need for need in self.trigger.needs if not need.common]

    def takes(self, need: Need, value: str) -> bool:
        """Say whether a property of the need's name meets it with this value."""
        if need.name != properties.DTYPE:
            return not need.values or value in need.values
        # Not every dtype can be tried, since the operators or the values may not allow it.
        kindred = any(("float" in value) == ("float" in tried) for tried in need.values)
        return value in need.values or (kindred and value not in self.trigger.spared)


def locates(signature: Signature, failure: Failure) -> bool:
    """Say whether a label names the place in the code that failed.

    An error does, but an assertion about outputs, or a check on a pass's result, fails alike for any bug.
    """
    if not failure.key or signature.key != failure.key[: len(signature.key)] or not signature.key:
        return False
    if failure.key == SATURATED:
        return False
    return failure.verdict is not Verdict.MISMATCH or bool(failure.site.compiler and not signature.blame)


def same_bug(earlier: Bug, later: Bug) -> bool:
    """Say whether `later` needs all that `earlier` does, and nothing else that would make it a bug of its own.

    The caller must see to it that the earlier case still fails.
    """
    if (earlier.nomination, earlier.failure.conditions) != (later.nomination, later.failure.conditions):
        return False
    if not all(_is_shared(earlier, need, later) for need in earlier.needs):
        return False
    if earlier.spares(later.trigger.dtypes):
        return False
    if earlier.folding_needs:
        return True
    if earlier.key != later.key:
        # Two errors are one bug only if they plainly have one trigger.
        if earlier.signature.blame:
            return bool(earlier.rare_needs) and _names(earlier.rare_needs) == _names(later.rare_needs)
        return earlier.is_specific and _operators_fit(earlier, later)
    if earlier.is_located:
        others = _own_operators(later).difference(*earlier.trigger.operators)
        return not (others and others <= set(earlier.trigger.spared))
    if earlier.is_value_class:
        return _operators_fit(earlier, later)
    further = _names(later.rare_needs) - _names(earlier.trigger.needs)
    if further and not earlier.is_specific:
        return False
    if not earlier.rare_needs:
        # Little tells such a bug from another in the same place, so the rest must agree closely.
        return shows_alike(earlier.failure, later.failure) and _operators_fit(earlier, later)
    # A pass with one job matches its pattern in several spellings.
    one_job = earlier.signature.blame and not earlier.signature.ops and not earlier.signature.key
    return bool(one_job) or _operators_fit(earlier, later)


def _names(needs: Iterable[Need]) -> set[str]:
    return {need.name for need in needs}


def _is_shared(earlier: Bug, need: Need, later: Bug) -> bool:
    """Say whether the later bug has a need that meets this one of the earlier bug."""
    theirs = [other for other in later.trigger.needs if other.name == need.name]
    return any(earlier.takes(need, other.values[0] if other.values else "") for other in theirs)


def shows_alike(one: Failure, other: Failure | None) -> bool:
    """Say whether two failures look the same.

    Unlike the symptom, this tells a wrong shape from a wrong dtype and from wrong values.
    """
    if other is None or one.verdict is not other.verdict:
        return False
    # The message of a hang or a blow-up only gives the limit.
    limited = one.verdict in (Verdict.HANG, Verdict.MEMORY)
    return limited or (one.key or one.message) == (other.key or other.message)


def _own_operators(bug: Bug) -> set[str]:
    return {group[0] for group in bug.trigger.operators} - {PLACEHOLDER}


def _operators_fit(earlier: Bug, later: Bug) -> bool:
    """Say whether each of the earlier operators has a counterpart among the later ones, and the other way round."""
    present = _own_operators(later) or {PLACEHOLDER}
    groups = [group for group in earlier.trigger.operators if group[0] != PLACEHOLDER or len(group) > 1]
    unspared = present.difference(earlier.trigger.spared)
    members = [unspared.union(group) if ANY_OPERATOR in group else set(group) for group in groups] or [
        {PLACEHOLDER}
    ]
    return all(not present.isdisjoint(names) for names in members) and present <= set().union(*members)


def new_id(bug: Bug, case_digest: str, taken: Collection[str]) -> str:
    """Return an id that depends on the label and the trigger, and on more only if another bug has those too."""

    def spelt(needs: Iterable[Need]) -> list[tuple[str, list[str]]]:
        return sorted((need.name, sorted(need.values)) for need in needs)

    groups = [] if bug.is_located or bug.folding_needs else bug.trigger.operators
    operators = sorted([ANY_OPERATOR] if ANY_OPERATOR in group else sorted(group) for group in groups)
    label = bug.nomination if bug.folding_needs else replace(bug.signature, ops=())
    fields: list[object] = [label.id, operators, spelt(bug.folding_needs or bug.rare_needs)]
    if bug.failure.conditions:
        fields.append(bug.failure.conditions)
    for more in (spelt(bug.trigger.needs), case_digest):
        if digest(fields) not in taken:
            break
        fields.append(more)
    while digest(fields) in taken:
        fields.append("")
    return digest(fields)

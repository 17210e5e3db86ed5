"""Ranks a finding by the harm that it does, and by whether a program that users ship could meet it.

It reads nothing but the stored finding, so that findings of any release are ranked alike, and without a compiler.
"""

from __future__ import annotations

import re
import signal
from collections.abc import Iterator
from enum import StrEnum

from ..core.finding import Finding, Need, Trigger
from ..core.format.properties import DTYPE, EMPTY, LARGE, NOT_FINITE, OPSET, SETTING, VALUES
from ..core.format.value_classes import VALUE_CLASSES
from ..core.installation.built_ins import OPT_IN_OPTIONS, OPT_IN_PIPELINES, SHIPPED_CONDITIONS
from ..core.outcome import Verdict
from ..core.pipeline import USUAL_CONDITIONS, Pipeline

#: The dtypes that models are shipped in, those of quantised data among them.
USUAL_DTYPES = frozenset(
    {"float32", "float16", "bfloat16", "int32", "int64", "bool", "int8", "uint8", "int4", "uint4"}
)
#: Triage can put a usual dtype in the place of these, and so learns whether they are needed. Of others it cannot.
_REPLACEABLE_DTYPES = frozenset({"float64", "int16", "uint16", "uint32", "uint64"})
#: The opsets that exporters write today.
_USUAL_OPSETS = range(11, 25)
HIGH_RANK = "high rank"
#: By their stored names, the needs that shipped programs seldom meet. All others are ordinary.
_UNUSUAL_NEEDS = {
    EMPTY: "an empty tensor",
    NOT_FINITE: "NaN or infinity",
    LARGE: "extreme values",
    VALUES: "particular values",
    SETTING: "a setting that is off by default",
    HIGH_RANK: "a rank above 4",
    "long shift": "a shift by the whole width",
    "clamped bound": "a bound beyond the rank",
    "enlarging constant": "a constant that enlarges the data",
    "loop bounds": "a loop with a start or a step",
    "target": "another target than the default",
}
#: An allocator aborts the process when it finds its heap damaged.
_MEMORY_FAULTS = (signal.SIGSEGV, signal.SIGBUS, signal.SIGABRT)


class Severity(StrEnum):
    """How much a finding matters, the worst first. The values are stored in reports."""

    HIGH = "high"
    MEDIUM = "medium"
    LOW = "low"

    @property
    def rank(self) -> int:
        """A key that sorts the worst first."""
        return list(Severity).index(self)


def severity_of(finding: Finding) -> Severity:
    """Return `high` for grave harm that needs nothing unusual, `low` for lesser harm that does, and else `medium`."""
    is_unusual = bool(unusual_needs(finding))
    if not _grave_harm(finding):
        return Severity.LOW if is_unusual else Severity.MEDIUM
    return Severity.MEDIUM if is_unusual or _doubt(finding) else Severity.HIGH


def explanation(finding: Finding) -> str:
    """Return the severity with its grounds, as in "low severity: an error that needs float64"."""
    lesser = {Verdict.HANG: "a hang", Verdict.MEMORY: "too much memory"}.get(finding.verdict, "an error")
    harm = _grave_harm(finding) or lesser
    if unusual := unusual_needs(finding):
        grounds = f"{harm} that needs {' and '.join(unusual.values())}"
    elif doubt := _doubt(finding):
        grounds = f"{harm}, but {doubt}"
    else:
        grounds = f"{harm} that needs nothing unusual"
    return f"{severity_of(finding)} severity: {grounds}"


def unusual_needs(finding: Finding) -> dict[str, str]:
    """Return in words what the failure needs and shipped programs seldom have. Each key is a need's name or a dtype."""
    found = dict(_of_trigger(finding.trigger)) if finding.trigger else {}
    if finding.signature.key in VALUE_CLASSES and not found:
        found[finding.signature.key] = "extreme or empty operands"
    if (pipeline := finding.failure.site.pipeline) and _is_opt_in(pipeline):
        found["pipeline"] = "a pass or an option that is off by default"
    return found


def _grave_harm(finding: Finding) -> str:
    """Name the harm if a user may not notice it, or else return "". An importer's wrong answer computes nothing."""
    if finding.failure.signal in _MEMORY_FAULTS:
        return "a memory fault"
    if finding.verdict is Verdict.MISMATCH and finding.failure.site.phase != "import":
        return "a wrong result"
    return ""


def _doubt(finding: Finding) -> str:
    """Say what keeps a finding without unusual needs from counting as one that users meet, or return ""."""
    if finding.trigger is None:
        return "what it needs is not on record"
    if finding.disputed:
        return "it is disputed"
    if finding.verdict is Verdict.MISMATCH and finding.failure.site.phase == "compile":
        return "it was seen in the compiler's own program, and not in an output"
    return ""


def _of_trigger(trigger: Trigger) -> Iterator[tuple[str, str]]:
    for need in trigger.needs:
        if need.name in _UNUSUAL_NEEDS:
            yield need.name, _UNUSUAL_NEEDS[need.name]
        elif need.name == DTYPE and USUAL_DTYPES.isdisjoint(need.values):
            yield from ((dtype, dtype) for dtype in need.values[:1])
        elif need.name == OPSET and not _is_usual_opset(need):
            yield OPSET, "an opset that exporters do not write"
    for dtype in sorted(set(trigger.dtypes) - USUAL_DTYPES - _REPLACEABLE_DTYPES):
        yield dtype, dtype


def _is_usual_opset(need: Need) -> bool:
    """Say whether exporters write the opset. Its number is stored only in the phrase, where it is the first."""
    number = re.search(r"\d{1,4}", need.phrase)
    return number is not None and int(number[0]) in _USUAL_OPSETS


def _is_opt_in(pipeline: Pipeline) -> bool:
    """Say whether a user gets the pipeline only by asking for a pass or an option."""
    return (
        pipeline.name in OPT_IN_PIPELINES
        or any(pipeline.options.get(key) for key in OPT_IN_OPTIONS)
        or not {*USUAL_CONDITIONS, *SHIPPED_CONDITIONS}.issuperset(pipeline.conditions)
    )

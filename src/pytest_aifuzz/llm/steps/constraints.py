"""Step 1: finds what each operator takes. The sources are checked against each other and the installed TVM."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from importlib import metadata
from typing import NamedTuple

import msgspec

from ...programs.relax.calls import DrawnCall
from ...programs.relax.nodes import DTYPES
from ...remote.helper import HelperProcess
from ..dialogue import ANSWER, Dialogue, Question, decoded, encoded
from ..models import chat
from ..sources import claims, probes
from ..sources.claims import RANKS, Claim, Fact, Interface
from ..validation import ValidationError

MODEL = "model"
_PROSE = 1200
_INSTRUCTIONS = (
    "You read the documentation of a tensor operator. Answer in JSON with the dtypes and the ranks (numbers of "
    "dimensions) that its first input may have. List only what the text supports."
)


class Constraint(msgspec.Struct, frozen=True, omit_defaults=True):
    """A fact or its opposite, with the sources that claim it."""

    fact: Fact
    holds: bool
    #: Those that say so.
    sources: tuple[str, ...]
    #: Why it was dropped.
    reason: str = ""

    def __str__(self) -> str:
        return str(self.fact) if self.holds else f"no {self.fact}"


class Constraints(msgspec.Struct, frozen=True):
    """All that the sources have claimed of one operator, and what the cross-check has kept of it."""

    operator: str
    #: The release that was probed.
    tvm: str
    #: The model that read the prose, if any.
    model: str
    summary: str
    kept: tuple[Constraint, ...]
    dropped: tuple[Constraint, ...]

    def allowed(self, kind: str) -> list[Fact]:
        """Return the kept facts of one kind that hold."""
        return [each.fact for each in self.kept if each.holds and each.fact.kind == kind]

    def permit(self, call: DrawnCall) -> bool:
        """Return whether the call has nothing that TVM was seen to refuse."""
        first = probes.operands(call)["A"]
        facts = {Fact("dtype", first.dtype), Fact("rank", str(first.ndim))}
        facts |= {
            Fact("value", k, claims.literal(repr(v))) for k, v in probes.operation(call).attributes.items()
        }
        refused = [each.fact for each in self.kept if not each.holds]
        refused += [each.fact for each in self.dropped if each.holds and each.reason.startswith(_REFUSES)]
        return facts.isdisjoint(refused)


class _Reading(msgspec.Struct):
    """A model's answer about the first input of an operator."""

    dtypes: list[str]
    ranks: list[int]


_REFUSES = "TVM refuses"
_SCHEMA = chat.record(
    dtypes=chat.array(chat.one_of(*DTYPES), len(DTYPES)), ranks=chat.array(chat.one_of(*RANKS), len(RANKS))
)
#: Of operators that do not exist.
_EXAMPLES = [
    (
        "Operator: roll_rows\nShifts each row of a matrix, or of a batch of matrices. The data must be floating-point.",
        encoded(_Reading(["float16", "float32", "float64"], [2, 3])),
    ),
    (
        "Operator: parity\nWhether each element of an integer vector is odd.",
        encoded(_Reading(["int32", "int64"], [1])),
    ),
]


class Collected(NamedTuple):
    """The result of this step for one operator."""

    constraints: Constraints
    #: Why the model's reading could not be used.
    refusal: ValidationError | None


def installed() -> str:
    """Return the release of the installed TVM."""
    try:
        return metadata.version("apache-tvm")
    except metadata.PackageNotFoundError:  # A build from source.
        return "unknown"


def _read(text: str) -> list[Claim]:
    """Return the claims in a model's answer. Raise `ValidationError`."""
    reading = decoded(text, _Reading)
    if not (set(reading.dtypes) <= set(DTYPES) and set(reading.ranks) <= set(RANKS)):
        raise ValidationError(
            ANSWER, f"dtypes must be of {', '.join(DTYPES)}, and ranks from 0 to {RANKS[-1]}"
        )
    facts = [*(Fact("dtype", x) for x in reading.dtypes), *(Fact("rank", str(x)) for x in reading.ranks)]
    return [Claim(MODEL, fact) for fact in facts]


def _question(operator: str, relax: Interface, topi: Interface | None) -> Question:
    """Return the question about an operator, with the prose of Relax, TOPI and ONNX."""
    others = [topi.docstring if topi else "", getattr(claims.onnx_schema(operator), "doc", None) or ""]
    texts = [relax.docstring[:_PROSE], *(text.strip()[: _PROSE // 3] for text in others if text)]
    return Question(_INSTRUCTIONS, _EXAMPLES, f"Operator: {operator}\n" + "\n\n".join(texts), _SCHEMA)


def _objection(holds: bool, sides: dict[bool, set[str]], refusal: str | None) -> str:
    """Return why to drop the claim that a fact holds, or that it does not. Return "" to keep it.

    `sides` has the sources for and against the fact, and `refusal` is the answer of `OperatorProbe.refusal`.
    """
    against = ", ".join(sorted(sides.get(not holds, ())))
    if refusal is None:
        if against:
            return f"it cannot be probed, and the opposite is in {against}"
        return "it cannot be probed, and has one source" if len(sides[holds]) < 2 else ""
    holds_in_tvm = not refusal
    if holds == holds_in_tvm:
        return ""
    reason = f"{_REFUSES}: {refusal}" if holds else "TVM takes it"
    return f"{reason}, as known from {against}" if against else reason


def cross_check(
    all_claims: Iterable[Claim], probe: probes.OperatorProbe
) -> tuple[list[Constraint], list[Constraint]]:
    """Return what is kept, and what is dropped. TVM decides. Where it cannot be asked, two sources must agree."""
    sources_of: dict[Fact, dict[bool, set[str]]] = {}
    example_calls: dict[Fact, list[bytes]] = {}
    for source, fact, holds, example_call in all_claims:
        example_calls.setdefault(fact, []).extend(filter(None, [example_call]))
        sources_of.setdefault(fact, {}).setdefault(holds, set()).add(source)
    kept: list[Constraint] = []
    dropped: list[Constraint] = []
    for fact, sides in sorted(sources_of.items()):
        refusal = probe.refusal(fact, example_calls[fact])
        for holds, sources in sides.items():
            reason = _objection(holds, sides, refusal)
            (dropped if reason else kept).append(Constraint(fact, holds, tuple(sorted(sources)), reason))
    return kept, dropped


def collect(
    operator: str, tvm: HelperProcess, tests: Sequence[Claim], dialogue: Dialogue | None
) -> Collected | None:
    """Gather the claims about an operator and cross-check them. Return None if the installed TVM lacks it."""
    probe = probes.OperatorProbe(tvm, operator)
    if not (relax := probe.relax):
        return None
    all_claims = [*claims.of_signature("signature", relax), *claims.of_docstring("docstring", relax)]
    if topi := probe.topi:
        all_claims += [*claims.of_signature("topi", topi, False), *claims.of_docstring("topi", topi, False)]
    all_claims += [*claims.of_onnx(operator), *tests]
    # That a parameter is missing says all about its values.
    all_claims = [x for x in all_claims if x.fact.kind != "value" or x.fact.subject in relax.parameters]
    model, refusal = "", None
    if dialogue:
        outcome = dialogue.hold(_question(operator, relax, topi), operator, _read)
        all_claims += outcome.result or []
        model, refusal = dialogue.answers.model.name, outcome.refusal
    kept, dropped = cross_check(all_claims, probe)
    constraints = Constraints(operator, installed(), model, relax.summary, tuple(kept), tuple(dropped))
    return Collected(constraints, refusal)

"""Step 1: what each operator takes. The sources are checked against each other and the installed TVM."""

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
from ..validation import Refused

MODEL = "model"
_PROSE = 1200
_INSTRUCTIONS = (
    "You read the documentation of a tensor operator. Answer in JSON with the dtypes and the ranks (numbers of "
    "dimensions) that its first input may have. List only what the text supports."
)


class Constraint(msgspec.Struct, frozen=True, omit_defaults=True):
    fact: Fact
    holds: bool
    #: Those that say so.
    sources: tuple[str, ...]
    #: Why it was dropped.
    reason: str = ""

    def __str__(self) -> str:
        return f"{'no ' * (not self.holds)}{self.fact}"


class Constraints(msgspec.Struct, frozen=True):
    operator: str
    #: The release that was probed.
    tvm: str
    #: The model that read the prose, if any.
    model: str
    summary: str
    kept: tuple[Constraint, ...]
    dropped: tuple[Constraint, ...]

    def allowed(self, kind: str) -> list[Fact]:
        return [each.fact for each in self.kept if each.holds and each.fact.kind == kind]

    def permit(self, call: DrawnCall) -> bool:
        """It has nothing that TVM was seen to refuse."""
        first = probes.operands(call)["A"]
        facts = {Fact("dtype", first.dtype), Fact("rank", str(first.ndim))}
        facts |= {
            Fact("value", k, claims.literal(repr(v))) for k, v in probes.operation(call).attributes.items()
        }
        refused = [each.fact for each in self.kept if not each.holds]
        refused += [each.fact for each in self.dropped if each.holds and each.reason.startswith(_REFUSES)]
        return facts.isdisjoint(refused)


class _Reading(msgspec.Struct):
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
    constraints: Constraints
    #: Why the model's reading could not be used.
    refusal: Refused | None


def installed() -> str:
    try:
        return metadata.version("apache-tvm")
    except metadata.PackageNotFoundError:  # A build from source.
        return "unknown"


def _read(text: str) -> list[Claim]:
    reading = decoded(text, _Reading)
    if not (set(reading.dtypes) <= set(DTYPES) and set(reading.ranks) <= set(RANKS)):
        raise Refused(ANSWER, f"dtypes must be of {', '.join(DTYPES)}, and ranks from 0 to {RANKS[-1]}")
    facts = [*(Fact("dtype", x) for x in reading.dtypes), *(Fact("rank", str(x)) for x in reading.ranks)]
    return [Claim(MODEL, fact) for fact in facts]


def _question(operator: str, relax: Interface, topi: Interface | None) -> Question:
    others = [topi.docstring if topi else "", getattr(claims.onnx_schema(operator), "doc", None) or ""]
    texts = [relax.docstring[:_PROSE], *(text.strip()[: _PROSE // 3] for text in others if text)]
    return Question(_INSTRUCTIONS, _EXAMPLES, f"Operator: {operator}\n" + "\n\n".join(texts), _SCHEMA)


def _objection(holds: bool, sides: dict[bool, set[str]], refusal: str | None) -> str:
    against = ", ".join(sorted(sides.get(not holds, ())))
    if refusal is None:
        if against:
            return f"it cannot be probed, and the opposite is in {against}"
        return "it cannot be probed, and has one source" if len(sides[holds]) < 2 else ""
    if holds != bool(refusal):
        return ""
    return (f"{_REFUSES}: {refusal}" if holds else "TVM takes it") + f", as known from {against}" * bool(
        against
    )


def cross_check(
    said: Iterable[Claim], probe: probes.OperatorProbe
) -> tuple[list[Constraint], list[Constraint]]:
    """What is kept, and what is dropped. TVM decides. Where it cannot be asked, two sources must agree."""
    voices: dict[Fact, dict[bool, set[str]]] = {}
    example_calls: dict[Fact, list[bytes]] = {}
    for source, fact, holds, example_call in said:
        example_calls.setdefault(fact, []).extend(filter(None, [example_call]))
        voices.setdefault(fact, {}).setdefault(holds, set()).add(source)
    kept: list[Constraint] = []
    dropped: list[Constraint] = []
    for fact, sides in sorted(voices.items()):
        refusal = probe.refusal(fact, example_calls[fact])
        for holds, sources in sides.items():
            reason = _objection(holds, sides, refusal)
            (dropped if reason else kept).append(Constraint(fact, holds, tuple(sorted(sources)), reason))
    return kept, dropped


def collect(
    operator: str, tvm: HelperProcess, tests: Sequence[Claim], dialogue: Dialogue | None
) -> Collected | None:
    """None if the installed TVM has no such operator."""
    probe = probes.OperatorProbe(tvm, operator)
    if not (relax := probe.relax):
        return None
    said = [*claims.of_signature("signature", relax), *claims.of_docstring("docstring", relax)]
    if topi := probe.topi:
        said += [*claims.of_signature("topi", topi, False), *claims.of_docstring("topi", topi, False)]
    said += [*claims.of_onnx(operator), *tests]
    # That a parameter is missing says all about its values.
    said = [x for x in said if x.fact.kind != "value" or x.fact.subject in relax.parameters]
    outcome = dialogue and dialogue.hold(_question(operator, relax, topi), operator, _read)
    kept, dropped = cross_check([*said, *((outcome and outcome.result) or ())], probe)
    model = dialogue.answers.model.name if dialogue else ""
    constraints = Constraints(operator, installed(), model, relax.summary, tuple(kept), tuple(dropped))
    return Collected(constraints, outcome.refusal if outcome else None)

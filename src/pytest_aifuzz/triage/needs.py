"""Learns what a shrunk failure needs, by making each unusual property of its case ordinary and running that."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from functools import partial

from msgspec.structs import replace

from ..core.case import Case
from ..core.finding import ANY_OPERATOR, Need, Trigger
from ..core.format import format_of
from ..core.format.properties import DTYPE, LARGE, LONG_AXIS, NOT_FINITE, VALUES, Property
from ..core.outcome import WRONG_SHAPE, Outcome, Verdict
from ..core.target import FuzzTarget
from .identity import Bug, shows_alike
from .investigation import Effect, Investigation
from .labels import label
from .sizes import SHORT_EXTENTS, all_shortened

ORDINARY_DTYPE = "float32"
_FLOATS = ("float16", "float64")
_INTEGERS = ("int8", "int16", "int32", "int64", "uint8", "uint16", "uint32", "uint64")
#: One of each kind, to try on a failure that needs no unusual dtype.
_SAMPLE_DTYPES = ("float16", "float64", "int32", "uint8")
#: With a compiler, runs are dear. If this many other operators are right, no more are tried.
_FIRST_SUBSTITUTES = 4
#: A bug that this many other operators share is taken to be in those that were not tried too.
_WIDESPREAD = 3
_MAX_RECORDED_OUTPUT_BYTES = 4096


def properties_of(case: Case) -> list[Property]:
    """Return the unusual properties of a case, the rare ones first."""
    format = format_of(case)
    dtypes = [
        Property(
            DTYPE,
            f"for {dtype}",
            ORDINARY_DTYPE,
            partial(_with_ordinary_dtype, case, dtype),
            dtype,
            of_operands=True,
        )
        for dtype in format.data_dtypes(case)
        if dtype != ORDINARY_DTYPE
    ]
    return sorted([*format.properties(case), *dtypes, *_long_axes(case)], key=lambda found: found.common)


def _long_axes(case: Case) -> Iterator[Property]:
    """Yield that the case has a long axis, if it has."""

    def remove() -> list[Case]:
        shorter = (all_shortened(case, extent) for extent in SHORT_EXTENTS)
        return [variant for variant in shorter if variant]

    if extents := format_of(case).long_extents(case):
        condition = f"with a long axis, here of {max(extents):,}"
        yield Property(LONG_AXIS, condition, "a short one", remove, of_operands=True)


def _ordinary_dtype(case: Case, dtype: str) -> tuple[str, list[Case]]:
    """Return the dtype that takes an unusual one's place, and the case with it if that is valid.

    Where the operators take no floats, the usual type of quantised data, of integers or of indices will do.
    """
    fallback = {"int8": ("uint8", "int32"), "int32": ("int64", "uint8"), "uint8": ("int32",)}.get(
        dtype, ("int32", "uint8")
    )
    for ordinary in (ORDINARY_DTYPE, *(fallback if "int" in dtype else ())):
        if variant := format_of(case).retyped(case, dtype, ordinary):
            return ordinary, [variant]
    return ORDINARY_DTYPE, []


def _with_ordinary_dtype(case: Case, dtype: str) -> list[Case]:
    return _ordinary_dtype(case, dtype)[1]


def properties_meeting(bug: Bug, need: Need, properties: Iterable[Property]) -> list[Property]:
    """Return those of the properties that are what the need asks for."""
    return [found for found in properties if found.name == need.name and bug.takes(need, found.value)]


def take_away(investigation: Investigation, unusual: Property) -> tuple[Effect, Case | None, Outcome | None]:
    """Run the case without a property. The failure has gone only if no way of removing that leaves it."""
    result: tuple[Effect, Case | None, Outcome | None] = Effect.UNCLEAR, None, None
    for variant in unusual.remove():
        effect, outcome = investigation.attempt(variant)
        if effect is Effect.SAME:
            return effect, variant, outcome
        if effect is not Effect.UNCLEAR and result[0] is not Effect.RIGHT:
            result = effect, variant, outcome
    return result


def goes_without_needs(investigation: Investigation, bug: Bug, needs: Iterable[Need], case: Case) -> bool:
    """Say whether the case has each of the needs, and the failure goes when any one of them is taken away."""
    present = properties_of(case)
    wanted = [properties_meeting(bug, need, present) for need in needs]
    return all(wanted) and all(
        any(take_away(investigation, found)[0] in (Effect.RIGHT, Effect.OTHER) for found in options)
        for options in wanted
    )


def bug_of(investigation: Investigation, target: FuzzTarget) -> Bug:
    """Return what is known about an investigation's failure so far."""
    ops = tuple(sorted(set(format_of(investigation.case).ops(investigation.case))))
    signature = label(investigation.case, investigation.failure, investigation.blame, target)
    return Bug(
        investigation.id,
        signature,
        investigation.failure,
        investigation.blame,
        ops,
        investigation.trigger or _bare_trigger(investigation),
    )


def _families(investigation: Investigation, case: Case) -> list[str]:
    """Return the families of a case's operators.

    All reductions, and all pools, count as one where their shared code shows: in shapes, and with odd classes of
    values.
    """
    shared = investigation.failure.message == WRONG_SHAPE or bool(
        format_of(investigation.case).value_class(investigation.case)
    )
    return sorted(set(format_of(case).families(case, shapes=shared)))


def _bare_trigger(investigation: Investigation) -> Trigger:
    operators = tuple((name,) for name in _families(investigation, investigation.case))
    return Trigger(
        operators=operators, dtypes=tuple(format_of(investigation.case).data_dtypes(investigation.case))
    )


def find_needs(investigation: Investigation, keep_dtypes: bool = False) -> None:
    """Set the investigation's `trigger`. A rare property that is not needed is left out of its case from here on.

    Each property that is not needed stays away for the later experiments, so that of two which would each
    do, one is found. Without the common ones the case would grow, so that is done to a copy.
    With `keep_dtypes`, what fails with the ordinary dtype is known to be another bug.
    """
    met_with, needs, current = (
        format_of(investigation.case).data_dtypes(investigation.case),
        [],
        investigation.case,
    )
    for name, value in [(found.name, found.value) for found in properties_of(current)]:
        unusual = next((p for p in properties_of(current) if (p.name, p.value) == (name, value)), None)
        if unusual is None:
            continue
        effect, variant, outcome = take_away(investigation, unusual)
        if keep_dtypes and name == DTYPE and effect is Effect.SAME:
            effect = Effect.OTHER
        # Most cases have some other bug within reach of a change of shapes or values, and that says nothing.
        if variant is None or outcome is None or (effect is Effect.OTHER and unusual.common):
            continue
        if effect is not Effect.SAME:
            ordinary = _ordinary_dtype(current, value)[0] if name == DTYPE else unusual.ordinary
            phrase = f"only {unusual.condition}; {ordinary} {_verb(investigation, effect)}"
            # Another failure in its place is weak evidence: it may be this bug in another guise.
            common = unusual.common or (effect is Effect.OTHER and name != DTYPE)
            needs.append(Need(name, (value,) if value else (), common, phrase))
            continue
        current = variant
        if not unusual.common and shows_alike(investigation.failure, outcome.failure):
            investigation.take(variant, outcome)
    investigation.trigger = replace(_bare_trigger(investigation), needs=tuple(needs), dtypes=tuple(met_with))


def _verb(investigation: Investigation, effect: Effect) -> str:
    if effect is Effect.OTHER:
        return "fails in another way"
    return "is right" if investigation.failure.verdict is Verdict.MISMATCH else "gets through"


def find_reach(investigation: Investigation, target: FuzzTarget) -> None:
    """Add to the trigger which other dtypes, modes and operators fail too, and which do not. Set the investigation's `needs`.

    This is recorded now because it cannot be learnt later: on a changed build, another dtype may fail anew.
    """
    bug = bug_of(investigation, target)
    needs, spared_dtypes = _try_dtypes(investigation, bug)
    needs = [_with_other_values(investigation, bug, need) for need in needs]
    # A compiler's error says where it is, whichever operator leads there.
    skip_operators = bug.is_located and bool(investigation.failure.site.compiler)
    operators, spared_operators = (
        (bug.trigger.operators, []) if skip_operators else _try_operators(investigation, bug)
    )
    investigation.trigger = replace(
        bug.trigger,
        needs=tuple(needs),
        operators=tuple(operators),
        spared=(*spared_dtypes, *spared_operators),
    )
    phrases = [need.phrase for need in _worth_saying(needs)]
    if spared_dtypes and all(need.name != DTYPE for need in needs):
        phrases.append(f"not for {_listed(spared_dtypes, 'or')}")
    investigation.needs = (*phrases, *_pipeline_phrase(investigation, target))


def note_outputs(investigation: Investigation, target: FuzzTarget, steady: bool) -> None:
    """Add wrong outputs that are `steady` to the trigger, so that a change in them shows a second bug."""
    outputs = investigation.outcome.observations.outputs
    small = sum(len(data) for _, _, data in outputs) <= _MAX_RECORDED_OUTPUT_BYTES
    investigation.trigger = replace(
        bug_of(investigation, target).trigger, outputs=tuple(outputs) if steady and small else ()
    )


def _worth_saying(needs: Sequence[Need]) -> list[Need]:
    """Return the needs to put into words. "Particular values" is left out once their class is named."""
    kinds = {need.name for need in needs} & {LARGE, NOT_FINITE}
    return [need for need in needs if not (kinds and need.name == VALUES)]


def _listed(names: Sequence[str], word: str) -> str:
    return f"{', '.join(names[:-1])} {word} {names[-1]}" if len(names) > 1 else names[0]


def _effect_on(investigation: Investigation, bug: Bug, variant: Case) -> Effect:
    """Say what another dtype or operator does to the failure.

    A variant that has lost one of the needs says nothing about that.
    """
    format, present = format_of(variant), {found.name: found for found in properties_of(variant)}
    lost = any(need.name not in present for need in bug.needs if not need.common and need.name != DTYPE)
    if lost or (bug.is_value_class and format.value_class(variant) != format.value_class(investigation.case)):
        return Effect.UNCLEAR
    effect = investigation.attempt(variant)[0]
    # Values that were shrunk to show the failure in one dtype or operator may hide it in another.
    others = present[VALUES].remove()[:1] if effect is Effect.RIGHT and VALUES in present else ()
    return Effect.SAME if any(investigation.attempt(other)[0] is Effect.SAME for other in others) else effect


def _try_dtypes(investigation: Investigation, bug: Bug) -> tuple[list[Need], list[str]]:
    """Try other dtypes. Return the needs with all the dtypes that meet them, and the dtypes that are right."""
    format, spared = format_of(investigation.case), list[str]()
    own = {*format.data_dtypes(investigation.case), *bug.trigger.dtypes}

    def failing(old: str, others: Iterable[str]) -> Iterator[str]:
        for new in others:
            variant = None if new in own else format.retyped(investigation.case, old, new)
            effect = _effect_on(investigation, bug, variant) if variant else Effect.UNCLEAR
            if effect is Effect.SAME:
                yield new
            elif effect is Effect.RIGHT and new not in spared:
                spared.append(new)

    needs = []
    for need in bug.trigger.needs:
        if need.name == DTYPE:
            (old,) = need.values
            values = (old, *failing(old, (*_FLOATS, *_INTEGERS)))
            ordinary = need.phrase.partition("; ")[2]
            need = replace(need, values=values, phrase=f"only for {_dtype_words(values, spared)}; {ordinary}")
        needs.append(need)
    if all(need.name != DTYPE for need in needs) and ORDINARY_DTYPE in own and not bug.is_located:
        list(failing(ORDINARY_DTYPE, _SAMPLE_DTYPES))
    return needs, [name for name in spared if all(name not in need.values for need in needs)]


def _with_other_values(investigation: Investigation, bug: Bug, need: Need) -> Need:
    """Try the other values of an option, and return the need with those that fail too."""
    others = {
        value: case
        for found in properties_meeting(bug, need, properties_of(investigation.case))
        for value, case in found.alternatives().items()
    }
    failing = [value for value, case in others.items() if investigation.attempt(case)[0] is Effect.SAME]
    if not failing:
        return need
    condition, _, ordinary = need.phrase.partition("; ")
    return replace(
        need, values=(*need.values, *failing), phrase=f"{condition}, or {_listed(failing, 'or')}; {ordinary}"
    )


def _dtype_words(failing: Sequence[str], spared: Sequence[str]) -> str:
    """Return a short name for the dtypes that fail, such as "integers and float16"."""
    integers = [name for name in _INTEGERS if name in failing]
    others = sorted(set(failing).difference(integers))
    if len(integers) > 1 and set(spared).isdisjoint(_INTEGERS):
        return _listed(["integers", *others], "and")
    return _listed([*integers, *others], "and")


def _try_operators(investigation: Investigation, bug: Bug) -> tuple[list[tuple[str, ...]], list[str]]:
    """Try other operators.

    Return each of the case's with its substitutes that fail too, and the substitutes that are right.
    """
    thorough = bug.is_value_class or not investigation.failure.site.compiler
    own = set(_families(investigation, investigation.case))
    effects: dict[str, dict[str, Effect]] = {}
    for substitute in format_of(investigation.case).substitutes(investigation.case):
        tried = effects.setdefault(substitute.old, {})
        enough = len(tried) >= _FIRST_SUBSTITUTES and Effect.SAME not in tried.values()
        if (enough and not thorough) or (variant := substitute.build()) is None:
            continue
        name = min(set(_families(investigation, variant)) - own, default="")
        if (
            name
            and name not in tried
            and (effect := _effect_on(investigation, bug, variant)) is not Effect.UNCLEAR
        ):
            tried[name] = effect
    groups, spared = [], set[str]()
    for name in sorted(own):
        # The one operator of a case may go by the name of its family.
        tried = effects.get(name) or (next(iter(effects.values()), {}) if len(own) == 1 else {})
        failing = [op for op, effect in tried.items() if effect is Effect.SAME]
        right = [op for op, effect in tried.items() if effect is Effect.RIGHT]
        everywhere = len(failing) >= _WIDESPREAD and (bug.is_value_class or not right)
        groups.append((name, *failing, *([ANY_OPERATOR] if everywhere else ())))
        spared.update(right)
    return groups, sorted(spared.difference(*groups))


def _pipeline_phrase(investigation: Investigation, target: FuzzTarget) -> list[str]:
    """Return the phrase that only this pipeline fails, if the least optimising one is right."""
    site, backend = investigation.failure.site, target.backend
    if not (backend and site.pipeline) or site.pipeline.conditions:
        return []
    plainest = backend._plainest(investigation.case)
    if plainest.name == site.pipeline.name or plainest.runs != site.pipeline.runs:
        return []
    outcome = investigation.run(investigation.case, at=replace(site, pipeline=plainest))
    if outcome.verdict is not Verdict.PASS:
        return []
    return [
        f"only in the {site.pipeline.name} pipeline; the {plainest.name} one {_verb(investigation, Effect.RIGHT)}"
    ]

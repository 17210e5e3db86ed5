"""Gathers what the author of a failing pass needs: its output, its suspect lines, and a way to import it."""

from __future__ import annotations

import itertools
import random
from collections.abc import Iterator
from contextlib import suppress

from msgspec.structs import replace

from ...core.case import Case
from ...core.format import format_of
from ...core.installation.formats import format_entry
from ...core.outcome import RIGHT, Observations, Verdict
from ...core.settings import Focus, Selection
from ...core.target import FuzzTarget
from ...stages import load_generator
from ..investigation import Investigation
from ..needs import properties_of
from ..shrink import Stop
from . import rewrites, suspects

_NEIGHBOURS = 50
#: If this many have run just the same lines, the code that matters is not Python.
_PATIENCE = 15
_MOST_PARTS = 6
#: Near misses leave many conditions one-sided, so some neighbours have only the operators in common with the case.
_NEW_ONE_IN = 3


def locate(investigation: Investigation, target: FuzzTarget) -> None:
    """Set the investigation's `pass_details` and `suspects`, if a pass or other code of the test has failed.

    This does not change which bug it is, so running out of time is no loss.
    """
    failure, case = investigation.failure, investigation.case
    if failure.site.compiler and not (target.backend and target.backend._rewrites):
        return
    with suppress(Stop):
        if failure.signal or failure.verdict in (Verdict.HANG, Verdict.MEMORY):
            # A process that dies tells nothing, but a case that passes shows which passes the test has.
            seen = investigation.observe(format_of(case).trivial()).observations
            if seen.pass_details and set(seen.pass_details.names) == set(seen.own_passes):
                investigation.pass_details = replace(seen.pass_details, output=None)
            return
        if (outcome := investigation.observe(case)).failure:
            _locate_in(investigation, outcome.observations, target)


def _locate_in(investigation: Investigation, seen: Observations, target: FuzzTarget) -> None:
    """Compare what the passes do for the failing case with what they do for cases close to it."""
    case, format = investigation.case, format_of(investigation.case)
    investigation.pass_details = seen.pass_details
    has_output = seen.pass_details and seen.pass_details.output
    if not (has_output or seen.branches):
        return
    parts = [investigation.observe(part, describe=False) for part in _parts(case)]
    right_parts = [each.observations for each in parts if each.verdict in RIGHT]
    if has_output and (idle := [each for each in right_parts if not each.rewrites]):
        investigation.rewrite = rewrites.path_of(seen, idle)
    if not seen.branches:
        return
    # If an operator fails whatever its operands are, these are the only cases that pass.
    failing, passing = [seen.branches], [each.branches for each in right_parts]
    with suppress(Stop):
        for count, neighbour in enumerate(itertools.islice(_neighbours(case, target), _NEIGHBOURS)):
            if count == _PATIENCE and all(trace == seen.branches for trace in passing):
                break
            other = investigation.observe(neighbour, describe=False)
            if other.verdict in RIGHT:
                passing.append(other.observations.branches)
            elif other.failure and other.failure.blame == investigation.failure.blame:
                failing.append(other.observations.branches)
    # A native pass behind a wrapper runs the same lines for every case, and those say nothing.
    if any(trace != seen.branches for trace in passing):
        words = {*format.ops(case), *(op for rewrite in seen.rewrites.values() for op in rewrite.removed)}
        investigation.suspects = suspects.ranked(failing, passing, words)


def _parts(case: Case) -> Iterator[Case]:
    """Yield a trivial case, and the case without each of its first nodes."""
    yield format_of(case).trivial()
    cut = format_of(case).cut(case)
    for index in range(min(cut.parts, _MOST_PARTS) if cut.parts > 1 else 0):
        if part := cut.build(set(range(cut.parts)) - {index}):
            yield part


def _neighbours(case: Case, target: FuzzTarget) -> Iterator[Case]:
    """Yield the case without each of its unusual properties, then near misses of it and new cases of its operators."""
    for unusual in properties_of(case):
        yield from unusual.remove()[:1]
    generators = (load_generator(stage, case.format) for stage in _stages_for(case, target))
    if (generator := next((each for each in generators if each.can_focus), None)) is None:
        return
    rng, selection = random.Random(0), Selection(dtypes=target.dtypes)
    focus = Focus(tuple(op for op in sorted(set(format_of(case).ops(case))) if op in generator.vocabulary))
    for count in range(2 * _NEIGHBOURS):
        is_new = focus.ops and count % _NEW_ONE_IN == _NEW_ONE_IN - 1
        neighbour = (
            generator.focused(focus, rng, selection)
            if is_new
            else generator.near_miss(case, focus, rng, selection)
        )
        if neighbour:
            yield neighbour


def _stages_for(case: Case, target: FuzzTarget) -> list[str]:
    """Return the stages that make cases of this format, the test's own first."""
    return sorted(format_entry(case.format).generators, key=lambda stage: stage != target.stage)

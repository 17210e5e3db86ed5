"""Gathers what the author of a failing pass needs: its output, its suspect lines, and a way to import it."""

from __future__ import annotations

import itertools
import random
from collections.abc import Iterator
from contextlib import suppress

from msgspec.structs import replace

from ..core.case import Case
from ..core.format import format_of
from ..core.outcome import RIGHT, Verdict
from ..core.settings import Focus, Selection
from ..core.target import FuzzTarget
from ..stages import formats_of, load_generator
from . import suspects
from .investigation import Investigation
from .needs import properties_of
from .shrink import Stop

_NEIGHBOURS = 60


def locate(investigation: Investigation, target: FuzzTarget) -> None:
    """Set the investigation's `pass_details` and `suspects`, if a pass that rewrites programs has failed.

    This does not change which bug it is, so running out of time is no loss.
    """
    failure, case = investigation.failure, investigation.case
    if not is_of_a_pass(investigation, target):
        return
    with suppress(Stop):
        if failure.signal or failure.verdict in (Verdict.HANG, Verdict.MEMORY):
            # A process that dies tells nothing, but a case that passes shows which passes the test has.
            seen = investigation.observe(format_of(case).trivial()).observations
            if seen.pass_details and set(seen.pass_details.names) == set(seen.own_passes):
                investigation.pass_details = replace(seen.pass_details, output=None)
            return
        outcome = investigation.observe(case)
        if not outcome.failure:
            return
        investigation.pass_details = outcome.observations.pass_details
        if not (trace := outcome.observations.branches):
            return
        failing, passing = [trace], []
        with suppress(Stop):
            for neighbour in itertools.islice(_neighbours(case, target), _NEIGHBOURS):
                other = investigation.observe(neighbour, describe=False)
                if other.verdict in RIGHT:
                    passing.append(other.observations.branches)
                elif other.failure and other.failure.blame == failure.blame and other.observations.branches:
                    failing.append(other.observations.branches)
        if passing:
            investigation.suspects = suspects.ranked(failing, passing, set(format_of(case).ops(case)))


def is_of_a_pass(investigation: Investigation, target: FuzzTarget) -> bool:
    """Say whether what has failed is a pass in `check_pass`, or a compiler that is one."""
    site = investigation.failure.site
    return site.in_pass or bool(site.compiler and target.backend and target.backend._rewrites)


def _neighbours(case: Case, target: FuzzTarget) -> Iterator[Case]:
    """Yield the case without each of its unusual properties, and then near misses of it."""
    for unusual in properties_of(case):
        yield from unusual.remove()[:1]
    if case.format in formats_of(target.stage):
        generator, rng = load_generator(target.stage, case.format), random.Random(0)
        selection = Selection(dtypes=target.dtypes)
        focus = Focus(
            tuple(op for op in sorted(set(format_of(case).ops(case))) if op in generator.vocabulary)
        )
        yield from filter(
            None, (generator.near_miss(case, focus, rng, selection) for _ in range(2 * _NEIGHBOURS))
        )

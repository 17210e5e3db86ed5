"""Finds the passes without which a case no longer fails."""

from __future__ import annotations

from collections.abc import Callable, Sequence


def guilty(passes: Sequence[str], cured_without: Callable[[tuple[str, ...]], bool]) -> tuple[str, ...]:
    """Return a minimal set of `passes` to disable, given that disabling them all makes the failure go.

    Disabling a pass that only prepares the ground is a cure too, so later passes are suspected first.
    """

    def search(suspects: tuple[str, ...], others: tuple[str, ...]) -> tuple[str, ...]:
        if len(suspects) == 1:
            return suspects
        early, late = suspects[: len(suspects) // 2], suspects[len(suspects) // 2 :]
        for half in (late, early):
            if cured_without(others + half):
                return search(half, others)
        needed = search(early, others + late)
        return needed + search(late, others + needed)

    return search(tuple(passes), ()) if passes else ()

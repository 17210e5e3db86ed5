"""Reads Hypothesis's decorators on a fuzz test, and applies them to the test's items.

The attributes in which Hypothesis keeps them are private, but its own pytest plugin reads the same ones.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from ..core.case import Case, definition
from ..core.errors import InvalidProgram, UsageError
from ..core.installation.formats import implementation_of
from ..stages import formats_of
from .item_params import Decorators, ItemParams
from .marker import Marker

if TYPE_CHECKING:
    from hypothesis import settings

_EXAMPLES = "hypothesis_explicit_examples"
_SETTINGS = "_hypothesis_internal_use_settings"
_SEED = "_hypothesis_internal_use_seed"


def is_decorated(function: object) -> bool:
    """Say whether a function has `@example`, `@settings` or `@seed`."""
    return any(hasattr(function, name) for name in (_EXAMPLES, _SETTINGS, _SEED))


def read_decorators(function: Callable[..., Any], marker: Marker) -> Decorators:
    """Return what a test's decorators ask for. Raise `UsageError` for what cannot be honoured."""
    if hasattr(function, "_hypothesis_internal_use_reproduce_failure"):
        raise UsageError("@reproduce_failure does not work with the marker; use @example or --aifuzz-replay")
    seed = getattr(function, _SEED, None)
    if seed is not None and type(seed) is not int:
        raise UsageError(f"with the marker, @seed takes a whole number, not {seed!r}")
    # Decorators are applied from the bottom up.
    examples = tuple(_case_of(example) for example in reversed(getattr(function, _EXAMPLES, ())))
    found = Decorators(examples, seed=seed)
    return (
        _with_settings(found, getattr(function, _SETTINGS), marker) if hasattr(function, _SETTINGS) else found
    )


def _case_of(example: Any) -> Case:
    """Return the case of one `@example`, once it is known to be a valid one."""
    if example.raises:
        raise UsageError("@example(...).xfail() does not work with the marker; make it a known issue")
    given = [*example.args, *example.kwargs.values()]
    if len(given) != 1 or set(example.kwargs) - {"case"} or not isinstance(given[0], Case):
        raise UsageError("with the marker, @example takes one aifuzz.Case, as in @example(case=...)")
    case: Case = given[0]
    try:
        implementation_of(case.format).validate(definition(case))
    except InvalidProgram as error:
        raise UsageError(f"an @example is not a valid {case.format} program: {error}") from error
    return case


def _with_settings(found: Decorators, chosen: settings, marker: Marker) -> Decorators:
    """Add what `@settings` says. It holds the profile's values too, so only one that differs has been asked for."""
    from hypothesis import Phase, settings

    profile = settings()
    generates = Phase.generate in chosen.phases
    examples = found.examples if Phase.explicit in chosen.phases else ()
    if chosen.backend != profile.backend:
        raise UsageError("@settings(backend=...) does not work with the marker, which draws the cases itself")
    if chosen.database is not None and chosen.database != profile.database:
        raise UsageError("@settings(database=...) does not work with the marker; findings go to --aifuzz-dir")
    if generates and Phase.shrink not in chosen.phases and chosen.phases != profile.phases:
        raise UsageError("@settings(phases=...) needs Phase.shrink, since bugs are told apart once shrunk")
    if not (generates or examples):
        raise UsageError("@settings(phases=...) leaves no case to run; add Phase.generate, or an @example")
    if marker.examples and chosen.max_examples not in (marker.examples, profile.max_examples):
        raise UsageError("give either examples= or @settings(max_examples=...)")
    deadline = None if chosen.deadline == profile.deadline else chosen.deadline
    return Decorators(
        examples,
        count=chosen.max_examples,
        generates=generates,
        replays=Phase.reuse in chosen.phases,
        seed=0 if found.seed is None and chosen.derandomize and not profile.derandomize else found.seed,
        timeout=deadline.total_seconds() if deadline else None,
        stops_at_first_finding=not chosen.report_multiple_bugs,
    )


def decorated(all_params: Sequence[ItemParams], decorators: Decorators, marker: Marker) -> list[ItemParams]:
    """Return the items' parameters with the decorators, and each example in one item for each compiler."""
    formats = {params.format for params in all_params}
    if marker.format is None and marker.strategy is None:
        formats.update(formats_of(marker.stage))
    own: list[list[Case]] = [[] for _ in all_params]
    for case in decorators.examples:
        if case.format not in formats:
            raise UsageError(
                f"an @example is a {case.format} case, but the test is for {', '.join(sorted(formats))}"
            )
        ops = implementation_of(case.format).ops(case)
        for compiler in {params.compiler for params in all_params}:
            fitting = [
                index
                for index, params in enumerate(all_params)
                if (params.format, params.compiler) == (case.format, compiler)
                if not (params.filtered_out or params.missing)
            ]
            # Of the items of a test that is split, one for an operator of the example takes it, if there is one.
            named = [index for index in fitting if all_params[index].split_value in ops]
            for index in (named or fitting)[:1]:
                own[index].append(case)
    return [
        replace(
            params,
            decorators=replace(decorators, examples=tuple(examples)),
            examples=params.examples if decorators.generates else 0,
            filtered_out=params.filtered_out or not (decorators.generates or examples or params.missing),
        )
        for params, examples in zip(all_params, own, strict=True)
    ]

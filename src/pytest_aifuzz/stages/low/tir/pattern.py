"""Defines an optimisation pattern, and applies one to a program."""

from __future__ import annotations

import functools
import random
import re
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext, suppress

import msgspec
from msgspec.structs import replace

from ....core.errors import InvalidProgram
from ....programs.tir import intrinsics, printer, steps
from ....programs.tir.program import Program
from . import block_steps, edits, loop_steps, rewrites
from .edits import VERBS, Edit, NotApplicable
from .schedule_model import SPATIAL, BlockNode, ScheduleModel, above

__all__ = ["FEATURES", "MAX_EDITS", "VERBS", "TirPattern", "apply", "check", "may_fit", "rewrites"]

MAX_EDITS = 16
_KEEP_THE_BLOCKS = ("split", "fuse", "unroll", "vectorize", "pragma", "align", "layout", "refocus")
#: What a pattern can ask of the block that it works on.
FEATURES: dict[str, Callable[[BlockNode, ScheduleModel], bool]] = {
    "reduction": lambda block, _: block.init and SPATIAL in block.kinds and "O" not in block.kinds,
    "elementwise": lambda block, _: set(block.kinds) == {SPATIAL},
    "nested loops": lambda block, _: len(above(block)) > 1,
    "one loop": lambda block, schedule: len(above(block)) == 1 and len(schedule.blocks) == 1,
    "static extents": lambda block, _: all(loop.extent for loop in above(block)),
    "reads": lambda block, _: bool(block.reads),
    "two reads": lambda block, _: len(block.reads) > 1,
    "producer": lambda block, schedule: any(
        set(other.writes) & set(block.reads) for other in schedule.blocks
    ),
    "consumer": lambda block, schedule: any(
        set(other.reads) & set(block.writes) for other in schedule.blocks
    ),
    "sliding window": block_steps.slides,
    "padding": lambda block, _: block_steps.pads(block),
    "plain indices": lambda block, _: block.source is not None and intrinsics.fits(block.source),
}


class TirPattern(msgspec.Struct, frozen=True, omit_defaults=True, kw_only=True):
    """What a seed must have, the edits and settings that give a pass work, and that pass."""

    name: str
    #: The pass that must then change the module.
    target: str
    #: Keys of `FEATURES`.
    requires: tuple[str, ...] = ()
    edits: tuple[Edit, ...] = ()
    config: steps.Config = {}
    #: Passes to run by hand before the build.
    passes: tuple[str, ...] = ()
    #: All of CPUs or all of GPUs.
    targets: tuple[str, ...] = steps.CPU_TARGETS
    #: The model that wrote it.
    model: str = ""


def check(pattern: TirPattern) -> None:
    """Raise `InvalidProgram` unless everything that the pattern names exists."""
    if not re.fullmatch(r"[A-Z]\w{1,60}", pattern.target, re.ASCII) or len(pattern.edits) > MAX_EDITS:
        raise InvalidProgram(
            f"a pattern needs the name of a pass as its target, and at most {MAX_EDITS} edits"
        )
    for kind, names, known in (
        ("feature", pattern.requires, FEATURES),
        ("pass", pattern.passes, steps.PASSES),
    ):
        if unknown := [name for name in names if name not in known]:
            raise InvalidProgram(f"unknown {kind} {unknown[0][:40]!r}; valid choices: {', '.join(known)}")
    if not any(set() < set(pattern.targets) <= set(kind) for kind in (steps.CPU_TARGETS, steps.GPU_TARGETS)):
        raise InvalidProgram(
            f"the targets must be some of {steps.CPU_TARGETS}, or some of {steps.GPU_TARGETS}"
        )
    steps.check_config(pattern.config)
    for edit in pattern.edits:
        edits.check(edit)


def may_fit(pattern: TirPattern, source: str) -> bool:
    """Return whether a seed may have what the pattern requires, by a quick look before it has sizes or is edited."""
    adds_features = any(edit.do in ("producer", "consumer", "select") for edit in pattern.edits)
    if adds_features or not pattern.requires:
        return True
    return any(features.issuperset(pattern.requires) for features in _features(source))


@functools.lru_cache(maxsize=4096)
def _features(source: str) -> list[set[str]]:
    """Return the features of each block of a seed. Its extents count as static, since it will be given sizes."""
    schedule = ScheduleModel(Program(source=source).template, random.Random(0), gpu=False)
    return [
        {"static extents", *(name for name, holds in FEATURES.items() if holds(block, schedule))}
        for block in schedule.blocks
    ]


def _rewrite(program: Program, edit: Edit, rng: random.Random) -> Program:
    """Apply an edit of the kernel's text."""
    try:
        result: Program = VERBS[edit.do].function(program, edit, rng)
        return replace(result, source=printer.script(result.template))
    except InvalidProgram as error:
        raise NotApplicable(f"{edit.do} does not fit: {error}") from error


def _schedule(schedule: ScheduleModel, edit: Edit) -> None:
    """Apply an edit that adds schedule steps."""
    if schedule.sealed or (schedule.pipelined and edit.do not in _KEEP_THE_BLOCKS):
        raise NotApplicable(f"{edit.do} cannot follow {steps.name_of(schedule.steps[-1])}")
    try:
        VERBS[edit.do].function(schedule, edit)
    except NotApplicable as error:
        raise NotApplicable(f"{edit.do} does not fit: {error}") from error


def _choose_focus(schedule: ScheduleModel, requires: Sequence[str], name: str) -> None:
    """Put the focus on a block with these features: the one called `name`, if that has them."""
    fitting = [b for b in schedule.blocks if all(FEATURES[feature](b, schedule) for feature in requires)]
    fitting = [b for b in fitting if b.name == name] or fitting
    if fitting:
        schedule.focus = schedule.rng.choices(fitting, [1 + len(b.kinds) ** 2 for b in fitting])[0]
    elif requires or schedule.gpu:
        raise NotApplicable(f"no block has all of: {', '.join(requires) or 'a store'}")


def apply(
    pattern: TirPattern,
    program: Program,
    rng: random.Random,
    target: str = "",
    before: Sequence[Edit] = (),
    after: Sequence[Edit] = (),
    block: str = "",
) -> Program:
    """Return the program with the pattern's edits and settings. Raise `NotApplicable` if one of those does not fit.

    All rewrites of the text come first, and then all schedule steps. Steps that the program has are dropped.

    Args:
        target: What to schedule for, if not the pattern's first target.
        before, after: More edits, which are left out where they do not fit.
        block: The one to work on, if that is not to be drawn.
    """
    target = target or pattern.targets[0]
    optional, required = suppress(NotApplicable), nullcontext()
    planned: list[tuple[Edit, AbstractContextManager[None]]] = [
        *((edit, optional) for edit in before),
        *((edit, required) for edit in pattern.edits),
        *((edit, optional) for edit in after),
    ]
    for edit, on_failure in planned:
        if VERBS[edit.do].rewrites:
            with on_failure:
                program = _rewrite(program, edit, rng)
    try:
        schedule = ScheduleModel(program.kernel, rng, target in steps.GPU_TARGETS)
    except InvalidProgram as error:
        raise NotApplicable(str(error)) from error
    _choose_focus(schedule, pattern.requires, block)
    for edit, on_failure in planned:
        if not VERBS[edit.do].rewrites:
            with on_failure:
                _schedule(schedule, edit)
    if schedule.gpu and "DefaultGPUSchedule" not in pattern.passes:
        for each in schedule.blocks:
            schedule.focus = each
            loop_steps.launch(schedule, Edit("launch"))
    return replace(
        program,
        steps=tuple(map(steps.checked, schedule.steps)),
        passes=pattern.passes,
        config=pattern.config,
        target=target,
    )

"""Makes TVM's module of a program. `parsed` and `applied` go into reproducers."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from typing import Any

from ..tvmscript import without_stacks
from . import intrinsics, steps
from .program import Program


def parsed(model: str, tiles: Mapping[str, Sequence[str]]) -> Any:
    """Register the tensor intrinsics `tiles`, and return a schedule of the script."""
    import tvm

    for name, scripts in tiles.items():
        tvm.s_tir.TensorIntrin.register(name, *map(tvm.script.from_source, scripts), override=True)
    # The parser's own check reads the text a second time.
    function = tvm.script.from_source(model, check_well_formed=False)
    analysis = tvm.s_tir.analysis if hasattr(tvm.s_tir.analysis, "verify_well_formed") else tvm.tirx.analysis
    analysis.verify_well_formed(function)
    return tvm.s_tir.Schedule(function, error_render_level="fast")


def applied(sch: Any, step: Callable[[Any], Any]) -> tuple[Any, str]:
    """Return the schedule after the step, or if TVM refuses the step, the schedule as it was and the reason."""
    import tvm

    before = sch.copy().mod  # Copying fails if an earlier step has left the schedule's state broken.
    try:
        sch.work_on("main")
        step(sch)
    except (tvm.s_tir.ScheduleError, AssertionError, IndexError, ValueError) as error:
        return tvm.s_tir.Schedule(before, error_render_level="fast"), str(error)
    return sch, ""


def start(program: Program) -> Any:
    """Return the program's schedule before any step."""
    with without_stacks():
        return parsed(program.text, intrinsics.of_steps(program.kernel, program.steps))


def module(program: Program) -> Any:
    """Return the module after the steps, for a test of the user's own code.

    There, an error inside a step is no more than a refusal.
    """
    sch = start(program)
    for step in program.steps:
        with suppress(Exception):
            sch, _ = applied(sch, steps.function(step))
    return sch.mod

"""Writes the part of a reproducer that applies a user's passes, checks their result and runs it."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from ..core.case import Case
from ..core.format import format_of
from ..core.source import runner_source


def apply_passes(passes: Sequence[Callable[[Any], Any]], program: Any) -> Any:
    """Return what the passes make of a program. One that returns None has worked in place."""
    for transform in passes:
        result = transform(program)
        program = program if result is None else result
    return program


def pass_script(case: Case) -> str:
    """Return Python that defines `run(model, inputs)` for the list `PASSES`, or "" if the format has none."""
    if case.format == "onnx":
        from .optimisers.standalone import run_optimised

        call = "return run_optimised(lambda program: apply_passes(PASSES, program), model, inputs)"
        return runner_source([apply_passes, run_optimised], [call])
    if case.format in ("relax", "tir"):
        from .tvm.pass_scripts import script

        return script(case, apply_passes)
    if case.format == "torch" and format_of(case).sees_changes(case):
        from ..programs.torch_programs.transforms import run_transformed

        return runner_source([run_transformed], ["return run_transformed(PASSES, model, inputs)"])
    return ""

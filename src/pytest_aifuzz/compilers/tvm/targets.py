"""Chooses the target that a case is built for."""

from __future__ import annotations

from typing import Any

from ...core.pipeline import Condition, Pipeline
from ...core.run_options import RunOptions
from . import driver
from .script_writer import ScriptWriter

#: The condition of production under which the target is `driver.for_this_processor()`.
NATIVE = "native code"
NATIVE_CONDITION = Condition("with opt-level 3 and this processor as mcpu", "the plain target llvm")


def target_for(target: str, run_options: RunOptions) -> Any:
    """Return the target, for fast settings without LLVM's optimiser, which takes most of a build's time.

    What fails without the optimiser is confirmed with it.
    """
    is_fast = run_options.fast_settings and not run_options.as_shipped
    return {"kind": "llvm", "opt-level": 0} if is_fast and target == "llvm" else target


def target_of(pipeline: Pipeline, run_options: RunOptions) -> Any:
    """Return the target that a pipeline builds for in this process."""
    if NATIVE in pipeline.conditions:
        return driver.for_this_processor()
    return target_for(pipeline.options["target"], run_options)


def write_target(script: ScriptWriter, pipeline: Pipeline) -> None:
    """Write the line that sets `target`."""
    if NATIVE in pipeline.conditions:
        script.add(f"target = {script.call(driver.for_this_processor)}")
    else:
        script.add(f"target = {pipeline.options['target']!r}")

"""Writes the script with which a reproducer judges a user's Relax or TIR passes."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from ...core.case import Case
from ...programs.tir.lifting import program_of
from . import baseline
from .relax import standalone
from .script_writer import ScriptWriter
from .tir import builds, scripts
from .tir.pipelines import buffers


def script(case: Case, apply_passes: Callable[..., Any]) -> str:
    """Return Python whose `run(model, inputs)` applies `PASSES`, verifies the module, builds it plainly and runs it."""
    writer = ScriptWriter()
    writer.add("import tvm")
    if case.format == "relax":
        writer.add(
            f"module = {writer.call(apply_passes, 'PASSES', writer.call(standalone.parse, 'model'))}",
            "module.show()",
            writer.call(standalone.must_be_well_formed, "module"),
            'kept = [parameter.name for parameter in module["main"].params]',
            "if set(kept) <= set(inputs):",
            "    inputs = {name: x for name, x in inputs.items() if name in kept}",
            f"return {writer.call(standalone.unoptimised, 'module')}(inputs)",
        )
        return writer.source()
    program = program_of(case)
    scripts.write_schedule(writer, program, "model")
    writer.add(
        f"module = {writer.call(apply_passes, 'PASSES', 'sch.mod')}",
        "module.show()",
        "tvm.s_tir.analysis.verify_well_formed(module)",
        f"library = {writer.call(builds.built, 'module', target=baseline.TARGET)}",
        f"return {writer.call(builds.executed, 'library', repr(buffers(program, case)), 'inputs')}",
    )
    return writer.source()

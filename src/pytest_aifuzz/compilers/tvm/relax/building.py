"""Builds and runs a Relax program in this process, and writes the script that does the same."""

from __future__ import annotations

import re
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any, NamedTuple

from ....core.case import Array, Case, definition
from ....core.context import RunContext
from ....core.errors import Unsupported
from ....core.messages import headline
from ....core.outcome import Failed, Failure, Verdict
from ....core.pipeline import Pipeline
from ....programs.relax import cases
from ....programs.relax.format import text
from ....programs.relax.nodes import Program
from .. import baseline, driver
from ..script_writer import ScriptWriter
from ..targets import target_of, write_target
from . import standalone, stepping
from .inferred_types import module_of
from .limits import declined_by_a_legaliser

#: Ends a script whose checks have raised no error. A reproducer then gets the outputs that it expects.
NOTHING_WRONG = 'return list(globals().get("expected", {}).values())'
_NEEDS_A_SHAPE = re.compile("has ShapeExpr shape|is not computed|cannot emit this Relax operator")


def build_options(target: str) -> dict[str, Any]:
    """Return the options of the least optimising build."""
    return {"target": target, "passes": [], "fuse": False, "mode": "bytecode"}


def optional_passes(pipeline: Pipeline) -> list[str]:
    """Return the program's own passes, and then those that its build can do without."""
    names = [name for name, _, _ in pipeline.options.get("steps", ())]
    if pipeline.runs:
        names += driver.passes(pipeline.options)
    return list(dict.fromkeys(names))


class _Loaded(NamedTuple):
    """A module, and the virtual machine that runs its build."""

    module: Any
    machine: Any
    device: Any


class _Built(NamedTuple):
    """A module, and the code that was generated for it."""

    module: Any
    executable: Any


class BuildRunner:
    """Builds and runs programs. It keeps the latest build, so that more inputs cost none."""

    def __init__(self) -> None:
        self._key: object = None
        self._latest: _Built | None = None

    def run(self, case: Case, pipeline: Pipeline, trace: RunContext) -> list[Array]:
        """Return the outputs of the build that the pipeline's options describe."""
        program, loaded = definition(case), self._loaded(case, pipeline, trace)
        if not pipeline.runs:
            return case.expected
        if _is_opaque(program):
            plain, optimised = standalone.unoptimised(case.program), partial(standalone.executed, *loaded)
            counts = baseline.compared(plain, optimised, case.inputs, baseline.rounding(text(program)))
            baseline.count(counts, trace)
            return []
        trace.phase("run")
        return standalone.executed(*loaded, case.inputs, _must_fail(case))

    def executor(self, case: Case, pipeline: Pipeline, trace: RunContext) -> Any:
        """Return the function with which `run_in_turn` runs the build."""
        loaded = self._loaded(case, pipeline, trace)
        trace.phase("run")
        return standalone.executor(*loaded)

    def _loaded(self, case: Case, pipeline: Pipeline, trace: RunContext) -> _Loaded:
        """Return the build for this case, which is the latest one if only the inputs differ.

        The machine is always a new one, so that only the production pipeline depends on earlier runs.
        """
        program, target = definition(case), target_of(pipeline, trace.run_options)
        # A user's IRModule may change in place, and some steps bind the inputs into the module.
        reusable = isinstance(program, Program) and not pipeline.options.get("steps")
        key = (program, pipeline, target) if reusable else object()
        if self._latest is None or self._key != key:
            self._latest = None
            self._latest, self._key = _build(case, pipeline, target, trace), key
        return _Loaded(self._latest.module, *driver.machine_for(self._latest.executable, target))


def _build(case: Case, pipeline: Pipeline, target: Any, trace: RunContext) -> _Built:
    """Run the program's own passes and then those of the build, and generate code."""
    options = pipeline.options
    module = _after_steps(case, pipeline, trace) if "steps" in options else module_of(case)
    trace.phase("compile")
    lifted = standalone.lambda_lifted(module)
    with _unless_types_were_lost(module, lifted, trace):
        with driver.reporting_fired_passes(options, trace) as instrument:
            lowered = standalone.lowered(
                lifted, target, options["passes"], options["fuse"], pipeline.disabled, [instrument]
            )
        return _Built(module, driver.generated(lowered, target, options["mode"]))


def write_machine(script: ScriptWriter, pipeline: Pipeline) -> None:
    """Write the lines that build the variable `module`, and set `machine` and `device`."""
    options = pipeline.options
    settings = {"named": options["passes"], "fuse": options["fuse"]}
    if pipeline.disabled:
        settings["disabled"] = list(pipeline.disabled)
    lifted = script.call(standalone.lambda_lifted, "module")
    write_target(script, pipeline)
    script.add(
        f"ready = {script.call(standalone.lowered, lifted, 'target', **settings)}",
        f"machine, device = {script.call(driver.virtual_machine, 'ready', 'target', mode=options['mode'])}",
    )


def write_build(script: ScriptWriter, case: Case, pipeline: Pipeline) -> None:
    """Write what `BuildRunner.run` does with the variable `module`."""
    program = definition(case)
    write_machine(script, pipeline)
    if not pipeline.runs:
        script.add(NOTHING_WRONG)
        return
    execute = partial(script.call, standalone.executed, "module", "machine", "device")
    if _is_opaque(program):
        plain = script.call(standalone.unoptimised, "module")
        baseline.write_comparison(script, plain, f"lambda x: {execute('x')}", text(program))
    else:
        script.phase("run")
        script.add(f"return {execute('inputs', must_fail=_must_fail(case))}")


def _is_opaque(program: Any) -> bool:
    return isinstance(program, Program) and program.is_opaque


def _must_fail(case: Case) -> bool:
    """Return whether the program's own checks refuse its inputs."""
    program = definition(case)
    if not isinstance(program, Program) or program.is_opaque or case.expected:
        return False
    return cases.must_fail(program, case.inputs)


def _after_steps(case: Case, pipeline: Pipeline, trace: RunContext) -> Any:
    """Return the module after the program's passes. If those fail, another oracle reports it."""
    try:
        return stepping.transformed(case, pipeline, trace)
    except Exception as error:
        raise Unsupported(f"it fails before the build: {headline(error)}") from error


def _has_lost_extents(module: Any, lifted: Any) -> bool:
    """Return whether TVM has dropped extents that a local function captures, in a call or in lifting it."""
    return len(lifted.functions) > len(module.functions) and "R.Tensor(dtype=" in lifted.script()


@contextmanager
def _unless_types_were_lost(module: Any, lifted: Any, trace: RunContext) -> Iterator[None]:
    """Report a lost type as one failure, though it makes another error in each operator that reads the value."""
    try:
        yield
    except Exception as error:
        if declined_by_a_legaliser(error):
            raise
        if re.search(r"R\.Any|AnyType", str(error)) and "R.make_closure" in lifted.script():
            message = "the result of a closure loses its type during the build"
        elif _NEEDS_A_SHAPE.search(str(error)) and _has_lost_extents(module, lifted):
            message = "a local function loses its symbolic extents"
        else:
            raise
        raise Failed(Failure(Verdict.CRASH, trace.site, message, message, headline(error))) from error

"""Writes what a `Compilation` does as a script, for reproducers and for other interpreters."""

from __future__ import annotations

from typing import Any

from ....core.case import Case
from ....core.pipeline import Pipeline
from ....oracles.production import other_cases
from ....programs.tir import intrinsics, scheduling, steps
from ....programs.tir.lifting import program_of
from ....programs.tir.program import Program
from .. import baseline
from ..script_writer import ScriptWriter
from ..targets import write_target
from . import builds, pocl, soundness
from .passes import qualified
from .pipelines import DEVICE, NVCC, POCL, buffers, checks_soundness, planned, threads


def write_compiled(script: ScriptWriter, case: Case, pipeline: Pipeline) -> None:
    """Write the body of `compiled(model, inputs)`, for the production pipeline."""
    program = _write_library(script, case, pipeline)
    layouts = [buffers(program, each) for each in (case, *other_cases(case, pipeline.conditions))]
    script.add(f"layouts = {layouts!r}")
    script.phase("run")
    script.add(f"return {script.call(builds.executor, 'library', 'layouts', threads=threads(pipeline))}")


def _write_library(script: ScriptWriter, case: Case, pipeline: Pipeline) -> Program:
    """Write the lines that schedule and build the case, and return the program that they build."""
    program = planned(case, pipeline)
    write_schedule(script, program, "model" if program.text == program_of(case).text else repr(program.text))
    _write_build(script, program, pipeline)
    return program


def write(script: ScriptWriter, case: Case, pipeline: Pipeline) -> None:
    """Write the body of `run(model, inputs)`, where `model` is TVMScript."""
    program = _write_library(script, case, pipeline)
    if pipeline.runs:
        _write_run(script, program, case, pipeline)
    else:
        script.phase("run")
        script.add("return []")


def write_schedule(script: ScriptWriter, program: Program, source: str) -> None:
    """Write the lines that set `sch`. `source` is an expression for the kernel's text."""
    tiles = intrinsics.of_steps(program.kernel, program.steps)
    if tiles:
        rows = [f"    {key!r}: ('''\n{desc}''', '''\n{impl}'''),\n" for key, (desc, impl) in tiles.items()]
        script.constants.append(f"TILES = {{\n{''.join(rows)}}}")
    script.add(f"sch = {script.call(scheduling.parsed, source, 'TILES' if tiles else '{}')}")
    script.phase("compile")
    for step in program.steps:
        script.add(f"sch, _ = {script.call(scheduling.applied, 'sch', f'lambda sch: {step}')}")
    if script.remote and checks_soundness(program):
        script.add(
            f"if why := {script.call(soundness.unsound, 'sch', gpu=program.target in steps.GPU_TARGETS)}:",
            "    raise NotImplementedError(why)",
        )


def _write_build(script: ScriptWriter, program: Program, pipeline: Pipeline) -> None:
    """Write the lines that set `library`, with only those settings that are not the default."""
    arguments = ["sch.mod", "target"]
    if pipeline.name == POCL:
        script.add("hosts = []")
        arguments.append(f"instruments=[{script.call(pocl.keeping_host, 'hosts')}]")
    asked = {
        "passes": list(program.passes),
        "config": program.config,
        "disabled": qualified(pipeline.disabled),
    }
    settings: dict[str, Any] = {key: value for key, value in asked.items() if value}
    if program.pipeline != "default":
        settings["pipeline"] = program.pipeline
    write_target(script, pipeline)
    script.add(f"library = {script.call(builds.built, *arguments, **settings)}")
    if pipeline.name == NVCC:
        script.add(script.call(builds.through_nvcc, "library.imports[0].inspect_source()"))


def _write_run(script: ScriptWriter, program: Program, case: Case, pipeline: Pipeline) -> None:
    """Write the lines that run `library`, and return its outputs."""
    if pipeline.options["target"] == "c":
        script.add(f"library = {script.call(builds.through_c, 'library')}")
    script.add(f"buffers = {buffers(program, case)!r}")
    if (verbatim := program.verbatim) and verbatim.unevaluable:
        sch = script.call(scheduling.parsed, repr(verbatim.text) if verbatim.scheduled else "model", "{}")
        plain = script.call(builds.built, f"{sch}.mod", target=baseline.TARGET, pipeline=program.pipeline)
        script.add(f"plain = {plain}")
        run_plain, run_library = (
            f"lambda x: {script.call(builds.executed, each, 'buffers', 'x')}" for each in ("plain", "library")
        )
        baseline.write_comparison(script, run_plain, run_library, program.text)
        return
    script.phase("run")
    if pipeline.name == POCL:
        script.add(f"return {script.call(pocl.on_pocl, 'library', 'hosts[0]', 'buffers', 'inputs')}")
    elif pipeline.name == DEVICE:
        device = "tvm.target.Target(target).kind.name"
        script.add(
            "import tvm", f"return {script.call(builds.executed, 'library', 'buffers', 'inputs', device)}"
        )
    else:
        script.add(f"return {script.call(builds.executed, 'library', 'buffers', 'inputs')}")

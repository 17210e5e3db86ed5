"""A TIR pipeline as a script that stands alone, for reproducers and for other interpreters."""

from __future__ import annotations

import textwrap
from collections.abc import Callable
from typing import Any

from ....core.case import Case
from ....core.format import format_of
from ....core.pipeline import Pipeline
from ....core.source import source_of
from ....programs.tir import intrinsics, scheduling, steps
from ....programs.tir.lifting import program_of
from .. import baseline
from . import builds as builds
from . import passes
from .pipelines import DEVICE, NVCC, POCL, buffers, checks_soundness, planned


def script(case: Case, pipeline: Pipeline, phases: bool = False) -> str:
    """Defines `run(model, inputs)`, where `model` is TVMScript."""
    program, name, target = planned(case, pipeline), pipeline.name, pipeline.options["target"]
    functions: list[Callable[..., Any]] = [scheduling.parsed]
    tiles = intrinsics.of_steps(program.kernel, program.steps)
    listed = "".join(
        f"    {key!r}: ('''\n{desc}''', '''\n{impl}'''),\n" for key, (desc, impl) in tiles.items()
    )
    how = "" if program.pipeline == "default" else f", {program.pipeline!r}"
    source = "model" if program.text == program_of(case).text else repr(program.text)
    lines = [
        "import tvm",
        "",
        f"sch = parsed({source}, {'TILES' if tiles else '{}'})",
        *['phase("compile")'] * phases,
    ]

    def call(function: Callable[..., Any], text: str, *helpers: Callable[..., Any]) -> None:
        functions.extend(f for f in (*helpers, function) if f not in functions)
        lines.append(text)

    for step in program.steps:
        call(scheduling.applied, f"sch, _ = applied(sch, lambda sch: {step})")
    if phases and checks_soundness(program):
        call(builds.unsound, f"if why := unsound(sch, {program.target in steps.GPU_TARGETS}):")
        lines.append("    raise NotImplementedError(why)")
    options = [f"config={program.config!r}"] * bool(program.config)
    options += [f"disabled_pass={passes.qualified(pipeline.disabled)!r}"] * bool(pipeline.disabled)
    if name == POCL:
        call(builds.launches, "hosts = []")
        options.append("instruments=[launches(hosts)]")
    lines += [f"target = {target!r}", f"with tvm.transform.PassContext({', '.join(options)}):"]
    if program.passes:
        call(builds.after_passes, f"    module = after_passes(sch.mod, target, {list(program.passes)!r})")
    lines.append(f"    library = tvm.tirx.build({'module' if program.passes else 'sch.mod'}, target{how})")
    if name == NVCC:
        call(builds.through_nvcc, "through_nvcc(library.imports[0].inspect_source())")
    if target == "c" and pipeline.runs:
        call(builds.through_c, "library = through_c(library)")
    script = program.verbatim if pipeline.runs else None
    if script and script.unevaluable:
        unscheduled = repr(script.text) if script.scheduled else "model"
        lines.append(f"plain = tvm.tirx.build(parsed({unscheduled}, {{}}).mod, {baseline.TARGET!r}{how})")
    lines += ['phase("run")'] * phases + [f"buffers = {buffers(program, case)!r}"] * pipeline.runs
    if script and script.unevaluable:
        runs = ", ".join(f"lambda x: executed({each}, buffers, x)" for each in ("plain", "library"))
        text = f"counts = compared({runs}, inputs, {baseline.rounding(program.text)!r})"
        call(baseline.compared, text, builds.filled, builds.results, builds.executed)
        lines.append("return counts" if phases else "return []")
    elif name == POCL:
        call(
            builds.on_pocl,
            "return on_pocl(library, hosts[0], buffers, inputs)",
            builds.filled,
            builds.results,
        )
    elif pipeline.runs:
        device = ", tvm.target.Target(target).kind.name" * (name == DEVICE)
        call(
            builds.executed,
            f"return executed(library, buffers, inputs{device})",
            builds.filled,
            builds.results,
        )
    else:
        lines.append("return []")
    run = "def run(model, inputs):\n" + textwrap.indent("\n".join(lines), "    ")
    return "\n\n\n".join(
        [*[f"TILES = {{\n{listed}}}"] * bool(tiles), *(source_of(f, phases) for f in functions), run]
    )


def remote_script(case: Case, pipeline: Pipeline) -> str:
    return f"{format_of(case).script(case)}\n{script(case, pipeline, phases=True)}"

"""The ways in which a TIR program is built and run, each as a pipeline of its own."""

from __future__ import annotations

import re
import shutil
import zlib
from collections.abc import Sequence
from typing import Any

import msgspec
from msgspec.structs import replace

from ....core.case import Case
from ....core.context import current_context
from ....core.pipeline import Pipeline
from ....core.run_options import RunOptions
from ....programs.tir import cases, steps, trees
from ....programs.tir.lifting import program_of
from ....programs.tir.nodes import BY_VALUE
from ....programs.tir.program import Program
from . import passes as tir_passes
from .builds import Buffers
from .tools import has_pocl

UNSCHEDULED, NVCC, POCL, DEVICE = "unscheduled", "nvcc", "pocl", "device"
#: It has one name for all targets, so that shrinking can drop a target that does not matter.
SCHEDULED = "scheduled"
#: Where a step fails, or changes what the program computes.
STEPS = "steps"
#: While fuzzing, one in this many programs takes each of the slow pipelines.
_ODDS = {UNSCHEDULED: 16, NVCC: 12, POCL: 6}
#: The same for the checks of a function's arguments, which are half of a small program's machine code.
_ASSERT_ODDS = 7
#: Only the device's source is wanted, and a host in C costs a tenth of one in LLVM.
_GPU = {
    kind: {"kind": kind, "host": "c"} | ({"arch": "sm_89"} if kind == "cuda" else {})
    for kind in steps.GPU_TARGETS
}


def plainest(target: str, gpu: bool) -> Pipeline:
    return Pipeline(UNSCHEDULED, {"target": "llvm" if gpu else target, "preliminary": True}, export="tir")


def unexecuted(program: Program) -> Pipeline:
    """For a look at what the passes do."""
    target = _GPU.get(program.target, program.target)
    return Pipeline(SCHEDULED, {"target": target, "named": []}, runs=False, export="tir")


def of_steps(program: Program) -> Pipeline:
    on = _GPU.get(program.target, "llvm")
    options = {"target": on, "named": [], "asked": [*dict.fromkeys(map(steps.name_of, program.steps))]}
    return Pipeline(STEPS, options, runs=on == "llvm", export="tir")


def pipelines(
    case: Case, target: str, gpu: bool, named: Sequence[str], run_options: RunOptions
) -> list[Pipeline]:
    """`target` is the user's choice, and `gpu` says whether that is one. `named` are passes to run by hand."""
    program = program_of(case)
    focus, lot = run_options.focus and run_options.focus.pipeline, zlib.crc32(msgspec.json.encode(program))
    if focus and focus.name == STEPS:
        return [of_steps(program)]
    asked = [*dict.fromkeys([*program.passes, *named])]
    asserts = (
        focus.options.get("asserts", True)
        if focus
        else lot % _ASSERT_ODDS == 0 or not run_options.fast_settings
    )

    def route(name: str, on: Any, runs: bool = True) -> Pipeline:
        options = {"target": on, "named": list(named), "asked": asked, "asserts": asserts}
        return Pipeline(name, options, runs=runs, export="tir")

    routes = [plainest(target, gpu)] if program != program.plain or named or run_options.focus else []
    if program.target == "llvm":
        routes.append(route(SCHEDULED, "llvm" if gpu else target))
    elif program.target == "c":
        routes.append(route(SCHEDULED, "c", runs=bool(shutil.which("g++") or shutil.which("clang++"))))
    else:
        on = _GPU[program.target]
        routes.append(route(SCHEDULED, on, runs=False))
        routes += [route(NVCC, on, runs=False)] * (program.target == "cuda" and bool(shutil.which("nvcc")))
        routes += [route(POCL, on)] * (program.target == "opencl" and has_pocl())
        routes += [route(DEVICE, target)] * gpu
    if program.is_for_a_gpu and program.target in steps.GPU_TARGETS:
        routes = [route for route in routes if route.name != UNSCHEDULED]
    if script := program.verbatim:
        # Raw intrinsics reach a GPU's compiler as they are written, so its refusal need not be TVM's fault.
        unjudged: Sequence[str] = (NVCC, POCL, DEVICE) if script.unrunnable or script.unevaluable else ()
        if not re.search(r"(thread|block)Idx|DefaultGPUSchedule", repr([program.text, program.steps, asked])):
            unjudged = (NVCC, POCL, DEVICE)  # It has no kernel for the device.
        routes = [replace(r, runs=r.runs and not script.unrunnable) for r in routes if r.name not in unjudged]
    if not (run_options.fast_settings or any(route.runs for route in routes if route.name != UNSCHEDULED)):
        current_context().note(f"only its source for {program.target} was generated")
    if not run_options.fast_settings or run_options.focus:
        return routes
    return [route for route in routes if lot % _ODDS.get(route.name, 1) == 0]


def passes(pipeline: Pipeline) -> list[str]:
    optional = () if pipeline.name == STEPS else tir_passes.OPTIONAL
    return [*dict.fromkeys([*pipeline.options.get("asked", ()), *optional])]


def planned(case: Case, pipeline: Pipeline) -> Program:
    program, off = program_of(case), pipeline.disabled
    if pipeline.name == UNSCHEDULED:
        return program.plain
    names = [*program.passes, *pipeline.options["named"]]
    # Only LLVM's code generator knows T.assume.
    if program.target != "llvm" and "T.assume" in program.source and "RemoveAssume" not in names:
        names.append("RemoveAssume")
    early = [name for name in names if not steps.PASSES[name]]
    late = [name for name in names if steps.PASSES[name]]
    return replace(
        program,
        steps=tuple(step for step in program.steps if steps.name_of(step) not in off),
        passes=tuple(
            name for name in (*early, *(tir_passes.LOWERING if late else ()), *late) if name not in off
        ),
    )


def buffers(program: Program, case: Case) -> Buffers:
    kernel = program.kernel
    symbols, written = trees.symbols_of(kernel, case.inputs), trees.outputs(kernel)
    if program.verbatim and program.verbatim.unevaluable:
        written = [buffer for buffer in kernel.parameters if buffer.scope != BY_VALUE]
    return [
        (b.name, None if b.scope == BY_VALUE else cases.shape_of(b, symbols), b.dtype, b in written)
        for b in kernel.parameters
    ]


def checks_soundness(program: Program) -> bool:
    if program.verbatim and not (program.steps or program.verbatim.scheduled):
        return False
    bound = program.target in steps.GPU_TARGETS or any("Idx." in step for step in program.steps)
    return bound and "DefaultGPUSchedule" not in program.passes

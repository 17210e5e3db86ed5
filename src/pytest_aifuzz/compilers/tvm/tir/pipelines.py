"""Chooses the pipelines of a TIR program, and says what each asks of TVM. Nothing here runs TVM."""

from __future__ import annotations

import re
import shutil
import zlib
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import msgspec
from msgspec.structs import replace

from ....core.case import Array, Case
from ....core.pipeline import THREADS, Pipeline
from ....core.run_options import RunOptions
from ....programs.tir import cases, steps, trees
from ....programs.tir.lifting import program_of
from ....programs.tir.nodes import BY_VALUE
from ....programs.tir.program import Program
from ..handler import PRELIMINARY
from . import passes as tir_passes
from .builds import Buffers
from .threads import SEVERAL
from .tools import has_pocl

# Findings store these names.
#: The kernel without its steps, passes and settings, on the processor.
UNSCHEDULED = "unscheduled"
#: The source for a GPU goes on to its own compiler, to PoCL on the processor, or to the user's real device.
NVCC, POCL, DEVICE = "nvcc", "pocl", "device"
#: All that the program asks for. It has one name for all targets, so that shrinking can drop a target that does not matter.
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


class UserChoices(NamedTuple):
    """What the user has set in the compiler's options."""

    target: str
    target_is_gpu: bool
    #: The passes to run by hand before the build.
    passes: Sequence[str]

    @property
    def cpu_target(self) -> str:
        return "llvm" if self.target_is_gpu else self.target


class _Destination(NamedTuple):
    """Where one pipeline takes the scheduled program."""

    name: str
    target: Any
    runs: bool


def plainest(choices: UserChoices) -> Pipeline:
    return Pipeline(UNSCHEDULED, {"target": choices.cpu_target, PRELIMINARY: True}, export="tir")


def unexecuted(program: Program) -> Pipeline:
    """Return a pipeline that only builds, for a look at what the passes do."""
    target = _GPU.get(program.target, program.target)
    return Pipeline(SCHEDULED, {"target": target, "named": []}, runs=False, export="tir")


def of_steps(program: Program) -> Pipeline:
    """Return the pipeline to which a fault of a schedule step is charged."""
    target = _GPU.get(program.target, "llvm")
    options = {"target": target, "named": [], "asked": [*dict.fromkeys(map(steps.name_of, program.steps))]}
    return Pipeline(STEPS, options, runs=target == "llvm", export="tir")


def pipelines(program: Program, choices: UserChoices, run_options: RunOptions) -> list[Pipeline]:
    """Return the pipelines that are worth their time in a run with these options."""
    focus = run_options.focus.pipeline if run_options.focus else None
    if focus and focus.name == STEPS:
        return [of_steps(program)]
    digest = zlib.crc32(msgspec.json.encode(program))
    is_sampled = not run_options.fast_settings or digest % _ASSERT_ODDS == 0
    asserts = focus.options.get("asserts", True) if focus else is_sampled
    asked = [*dict.fromkeys([*program.passes, *choices.passes])]
    found = []
    asks_for_more = program != program.plain or choices.passes
    needs_a_gpu = program.is_for_a_gpu and program.target in steps.GPU_TARGETS
    if (asks_for_more or run_options.focus) and not needs_a_gpu:
        found.append(replace(plainest(choices), runs=_can_be_given_inputs(program)))
    for name, target, runs in _destinations(program, choices):
        options = {"target": target, "named": list(choices.passes), "asked": asked, "asserts": asserts}
        found.append(Pipeline(name, options, runs=runs and _can_be_given_inputs(program), export="tir"))
    if not run_options.fast_settings or run_options.focus:
        return found
    return [pipeline for pipeline in found if digest % _ODDS.get(pipeline.name, 1) == 0]


def is_executed(program: Program, choices: UserChoices) -> bool:
    """Return whether some pipeline runs the scheduled program, and does not just generate its source."""
    return _can_be_given_inputs(program) and any(each.runs for each in _destinations(program, choices))


def _can_be_given_inputs(program: Program) -> bool:
    return not (program.verbatim and program.verbatim.unrunnable)


def _destinations(program: Program, choices: UserChoices) -> list[_Destination]:
    """Return the targets and tools that can take the scheduled program on this machine."""
    if program.target == "llvm":
        return [_Destination(SCHEDULED, choices.cpu_target, runs=True)]
    if program.target == "c":
        return [_Destination(SCHEDULED, "c", runs=bool(shutil.which("g++") or shutil.which("clang++")))]
    target = _GPU[program.target]
    found = [_Destination(SCHEDULED, target, runs=False)]
    if not _has_judgeable_kernel(program, choices):
        return found
    if program.target == "cuda" and shutil.which("nvcc"):
        found.append(_Destination(NVCC, target, runs=False))
    if program.target == "opencl" and has_pocl():
        found.append(_Destination(POCL, target, runs=True))
    if choices.target_is_gpu:
        found.append(_Destination(DEVICE, choices.target, runs=True))
    return found


def _has_judgeable_kernel(program: Program, choices: UserChoices) -> bool:
    """Return whether it has a kernel for the device, and a refusal by the device's compiler is TVM's fault."""
    script = program.verbatim
    if not script:
        return True
    if script.unrunnable or script.unevaluable:  # Raw intrinsics reach that compiler as they are written.
        return False
    texts = [program.text, *program.steps, *program.passes, *choices.passes]
    return any(re.search(r"(thread|block)Idx|DefaultGPUSchedule", text) for text in texts)


def optional_passes(pipeline: Pipeline) -> list[str]:
    """Return the steps or passes that can be left out to find the guilty one, in running order."""
    optional = () if pipeline.name == STEPS else tir_passes.OPTIONAL
    return [*dict.fromkeys([*pipeline.options.get("asked", ()), *optional])]


def planned(case: Case, pipeline: Pipeline) -> Program:
    """Return the program with exactly the steps that this pipeline takes, and the passes that it runs by hand."""
    program = program_of(case)
    if pipeline.name == UNSCHEDULED:
        return program.plain
    names = [*program.passes, *pipeline.options["named"]]
    # Only LLVM's code generator knows T.assume.
    if program.target != "llvm" and "T.assume" in program.source and "RemoveAssume" not in names:
        names.append("RemoveAssume")
    ordered = [name for name in names if not steps.PASSES[name]]
    if after_lowering := [name for name in names if steps.PASSES[name]]:
        ordered += [*tir_passes.LOWERING, *after_lowering]
    return replace(
        program,
        steps=tuple(step for step in program.steps if steps.name_of(step) not in pipeline.disabled),
        passes=tuple(name for name in ordered if name not in pipeline.disabled),
    )


def threads(pipeline: Pipeline) -> int:
    """Return how many threads share a parallel loop."""
    return SEVERAL if THREADS in pipeline.conditions else 1


def buffers(program: Program, case: Case) -> Buffers:
    return buffers_for(program, case.inputs)


def buffers_for(program: Program, inputs: Mapping[str, Array]) -> Buffers:
    """Describe the kernel's parameters. If the interpreter cannot read its body, any buffer may be an output."""
    kernel = program.kernel
    symbols, written = trees.symbols_of(kernel, inputs), trees.outputs(kernel)
    if program.verbatim and program.verbatim.unevaluable:
        written = [buffer for buffer in kernel.parameters if buffer.scope != BY_VALUE]
    return [
        (b.name, None if b.scope == BY_VALUE else cases.shape_of(b, symbols), b.dtype, b in written)
        for b in kernel.parameters
    ]


def checks_soundness(program: Program) -> bool:
    """Return whether its schedule binds loops to threads by hand, which may be done wrongly."""
    if program.verbatim and not (program.steps or program.verbatim.scheduled):
        return False
    bound = program.target in steps.GPU_TARGETS or any("Idx." in step for step in program.steps)
    return bound and "DefaultGPUSchedule" not in program.passes

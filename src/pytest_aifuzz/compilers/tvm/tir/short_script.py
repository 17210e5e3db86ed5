"""The short script in `issue.md` for a TIR program."""

from __future__ import annotations

from ....core.outcome import Verdict
from ....core.pipeline import OTHER_SIZES, THREADS
from ....programs.tir import intrinsics
from ....programs.tir.lifting import program_of
from ....programs.tir.program import Program
from ....programs.tvmscript.verbatim import assignment
from ...short_scripts.recipe import Recipe, Request
from ..short_builds import target_source
from .builds import SENTINEL
from .passes import qualified
from .pipelines import DEVICE, NVCC, POCL, STEPS, buffers, planned
from .threads import SEVERAL

_SEEN_BY_INTERPRETER = (
    "The fault was seen in the scheduled program, which the script prints. "
    "If it is an access out of bounds or a read of unwritten memory, a run may hide it."
)


def tir_recipe(request: Request) -> Recipe | None:
    """Return the lines that schedule, build and run a kernel, or None if that takes other tools or our own checks."""
    case, pipeline = request.case, request.pipeline
    program, target = planned(case, pipeline), pipeline.options["target"]
    if pipeline.name in (NVCC, POCL, DEVICE) or target == "c" or program_of(case).verbatim:
        return None
    # With other sizes, each run would need buffers of its own shapes.
    if intrinsics.of_steps(program.kernel, program.steps) or OTHER_SIZES in pipeline.conditions:
        return None
    script = Recipe(["import tvm"], program=[assignment(program.text)])
    if any("parallel" in text for text in (program.text, *program.steps)):
        script.environment["TVM_NUM_THREADS"] = str(SEVERAL if THREADS in pipeline.conditions else 1)
    script.importing = ["sch = tvm.s_tir.Schedule(tvm.script.from_source(model))"]
    script.compiling = list(program.steps)
    if pipeline.name == STEPS and request.failure.verdict is Verdict.MISMATCH:
        script.compiling += ["print(sch.mod)", "tvm.s_tir.analysis.verify_well_formed(sch.mod)"]
        script.caveat = _SEEN_BY_INTERPRETER
        script.asserts, script.first_output_is_wrong = not pipeline.runs, len(case.expected) == 1
    script.compiling += _building(program, target_source(pipeline), qualified(pipeline.disabled))
    if not pipeline.runs:
        return script
    arguments, outputs = [], []
    for position, (name, shape, dtype, is_output) in enumerate(buffers(program, case)):
        if shape is None:
            arguments.append(f"inputs[{name!r}].item()")
        elif name in case.inputs:
            arguments.append(f"tvm.runtime.tensor(inputs[{name!r}])")
        else:
            arguments.append(f"tvm.runtime.tensor(np.full({tuple(shape)!r}, {SENTINEL}, {dtype!r}))")
        if is_output:
            outputs.append(f"arguments[{position}].numpy()")
    script.running = [
        f"arguments = [{', '.join(arguments)}]",
        "library['main'](*arguments)",
        f"outputs = [{', '.join(outputs)}]",
    ]
    return script


def _building(program: Program, target: str, disabled: list[str]) -> list[str]:
    """Return the lines that run the program's passes by hand, and set `library`."""
    settings = {"config": program.config, "disabled_pass": disabled}
    context = ", ".join(f"{key}={value!r}" for key, value in settings.items() if value)
    pipeline = "" if program.pipeline == "default" else f", {program.pipeline!r}"
    if not (context or program.passes):
        return [f"library = tvm.tirx.build(sch.mod, {target}{pipeline})"]
    lines = ["module = sch.mod", f"with tvm.transform.PassContext({context}):"]
    if program.passes:
        lines += [
            f"    for name in {[*program.passes]!r}:",
            f"        with tvm.target.Target({target}):",
            "            make = getattr(tvm.s_tir.transform, name, None) or getattr(tvm.tirx.transform, name)",
            "            module = make()(module)",
        ]
    return [*lines, f"    library = tvm.tirx.build(module, {target}{pipeline})"]

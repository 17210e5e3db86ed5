"""The oracle for the passes that a program names."""

from __future__ import annotations

from .....core.case import Array, Case
from .....core.pipeline import Pipeline
from ...script_writer import ScriptWriter
from .. import stepping
from ..building import NOTHING_WRONG, build_options, optional_passes, write_build
from .oracle import EXPORT, CheckRequest, CheckTask, Oracle, ProgramKind


class PassesOracle(Oracle):
    """Each pass that a program names must keep its contract.

    Our interpreter runs the module after each pass, which is quick. Only what that cannot decide is built.
    """

    name = "passes"
    compiles = True

    def applies_to(self, request: CheckRequest) -> bool:
        if request.kind is ProgramKind.SCRIPT:
            return bool(request.program.steps)
        return request.kind is ProgramKind.FOR_PASSES

    def pipeline(self, request: CheckRequest) -> Pipeline:
        plan = request.plan
        options = build_options(request.target) | {"steps": plan.stored_steps}
        runs = plan.runs and request.kind is not ProgramKind.SCRIPT
        return Pipeline(self.name, options, runs=runs, export=EXPORT, coarseness=plan.coarseness)

    def passes(self, pipeline: Pipeline) -> list[str]:
        return optional_passes(pipeline)

    def check(self, task: CheckTask) -> list[Array]:
        outputs = stepping.interpreted(task.case, task.pipeline, task.trace)
        if outputs is None:
            return task.builder.run(task.case, task.pipeline, task.trace)
        return outputs

    def write(self, script: ScriptWriter, case: Case, pipeline: Pipeline) -> None:
        stepping.write_steps(script, case, pipeline)
        if pipeline.runs:
            write_build(script, case, pipeline)
        else:
            script.add(NOTHING_WRONG)

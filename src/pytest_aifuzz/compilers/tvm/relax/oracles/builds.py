"""The oracles that build a program and compare what it computes with the reference."""

from __future__ import annotations

from typing import Any, ClassVar

from msgspec.structs import replace

from .....core.case import Array, Case
from .....core.pipeline import Pipeline
from .....programs.relax import cases
from .....programs.relax.nodes import Program
from ...script_writer import ScriptWriter
from .. import stepping
from ..building import build_options, optional_passes, write_build
from .oracle import EXPORT, CheckRequest, CheckTask, Oracle, ProgramKind

#: While fuzzing, one in this many programs whose passes the interpreter could judge is built too.
_BUILT_AFTER_PASSES = 5
#: While fuzzing, a program gets one of this many builds.
_SHARES = 3


class BuildOracle(Oracle):
    """The built program must give the interpreter's results, or fail cleanly where its own checks say so."""

    compiles = True
    #: Which share of the programs it gets while fuzzing.
    share: ClassVar[int]

    def options(self, request: CheckRequest) -> dict[str, Any]:
        """Return the options in which it differs from the least optimising build."""
        return {}

    def applies_to(self, request: CheckRequest) -> bool:
        if request.kind is ProgramKind.FOR_PASSES:
            plan = request.plan
            wanted = plan.can_be_built and (plan.lowers or request.is_sampled(_BUILT_AFTER_PASSES))
        else:
            wanted = request.kind in (ProgramKind.WELL_TYPED, ProgramKind.SCRIPT)
        return wanted and request.is_sampled(_SHARES, self.share)

    def pipeline(self, request: CheckRequest) -> Pipeline:
        pipeline = Pipeline(self.name, build_options(request.target) | self.options(request), export=EXPORT)
        if request.kind is ProgramKind.SCRIPT:
            return replace(pipeline, runs=not request.program.verbatim.unrunnable)
        if request.kind is ProgramKind.FOR_PASSES:
            options = pipeline.options | {"steps": request.plan.stored_steps}
            return replace(pipeline, options=options, coarseness=request.plan.coarseness)
        return pipeline

    def variants(self, case: Case, program: Program) -> list[Case]:
        return list(cases.trials(program, case))

    def passes(self, pipeline: Pipeline) -> list[str]:
        return optional_passes(pipeline)

    def check(self, task: CheckTask) -> list[Array]:
        return task.builder.run(task.case, task.pipeline, task.trace)

    def write(self, script: ScriptWriter, case: Case, pipeline: Pipeline) -> None:
        stepping.write_steps(script, case, pipeline)
        write_build(script, case, pipeline)


class BytecodeOracle(BuildOracle):
    """Builds with the default pipeline, for the virtual machine to interpret."""

    name = "bytecode"
    share = 0

    def plain_pipeline(self, target: str) -> Pipeline:
        """Return the least optimising pipeline, which fits any well-typed program."""
        return Pipeline(self.name, build_options(target), export=EXPORT)


class CompiledOracle(BuildOracle):
    """Builds with the default pipeline, and compiles the virtual machine's own code too."""

    name = "compiled"
    share = 1

    def options(self, request: CheckRequest) -> dict[str, Any]:
        return {"mode": "compiled"}


class FusingOracle(BuildOracle):
    """Builds with the target's pipeline, which folds constants and fuses operators."""

    name = "fusing"
    share = 2

    def applies_to(self, request: CheckRequest) -> bool:
        return not request.named_passes and super().applies_to(request)

    def options(self, request: CheckRequest) -> dict[str, Any]:
        return {"fuse": True}


class NamedPassesOracle(BuildOracle):
    """Runs the passes that the user has named before the default pipeline. It takes the place of `FusingOracle`."""

    name = "named"
    share = FusingOracle.share

    def applies_to(self, request: CheckRequest) -> bool:
        return bool(request.named_passes) and super().applies_to(request)

    def options(self, request: CheckRequest) -> dict[str, Any]:
        return {"passes": list(request.named_passes)}

"""Takes ONNX models: the importer, then the default pipeline and the fusing one or passes that the user names."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from msgspec.structs import replace

from ...core.case import Array, Case
from ...core.context import RunContext
from ...core.pipeline import PRODUCTION, THREADS, USUAL_CONDITIONS, Condition, Pipeline, RunPlan
from ...core.run_options import RunOptions
from . import driver
from .handler import Handler
from .script_writer import ScriptWriter
from .targets import NATIVE, NATIVE_CONDITION, target_for


class OnnxHandler(Handler):
    """Runs an ONNX model with `driver.run`."""

    def pipelines(self, case: Case, run_options: RunOptions) -> Sequence[Pipeline]:
        plain = {"target": self.backend.target, "passes": [], "fuse": False}
        if named := self.backend.relax_passes:
            return [Pipeline("default", plain), Pipeline("named", plain | {"passes": list(named)})]
        return [Pipeline("default", plain), Pipeline("fusing", plain | {"fuse": True})]

    def watched_passes(self) -> Sequence[str]:
        return list(self.backend._call("watched", False))

    def run(self, case: Case, pipeline: Pipeline, trace: RunContext) -> list[Array]:
        return super().run(case, _with_target(pipeline, trace.run_options), trace)

    def script(self, case: Case, pipeline: Pipeline) -> str:
        return onnx_script(pipeline)

    def conditions(self, case: Case) -> Mapping[str, Condition]:
        """The stock pipelines for a CPU make no loop parallel, so threads would change nothing."""
        native = {NATIVE: NATIVE_CONDITION} if self.backend.target == "llvm" else {}
        return native | {name: each for name, each in USUAL_CONDITIONS.items() if name != THREADS}

    def production(self, case: Case, conditions: tuple[str, ...]) -> Pipeline:
        options = self.pipelines(case, RunOptions())[-1].options | {"native": NATIVE in conditions}
        return Pipeline(PRODUCTION, options, conditions=conditions)

    def run_in_turn(
        self, case: Case, pipeline: Pipeline, plan: RunPlan, trace: RunContext
    ) -> list[tuple[list[Array], int]]:
        return super().run_in_turn(case, _with_target(pipeline, trace.run_options), plan, trace)

    def production_script(self, case: Case, pipeline: Pipeline) -> str:
        script = _building(pipeline)
        script.add(f"return {script.call(driver.onnx_executor, 'proto', 'machine', 'device')}")
        return script.source("compiled")


def _with_target(pipeline: Pipeline, run_options: RunOptions) -> Pipeline:
    target = target_for(pipeline.options["target"], run_options)
    return replace(pipeline, options=pipeline.options | {"target": target})


def onnx_script(pipeline: Pipeline) -> str:
    """Return a script that takes the steps of `driver.run`."""
    script = _building(pipeline)
    script.add(f"return {script.call(driver.execute_onnx, 'proto', 'machine', 'device', 'inputs')}")
    return script.source()


def _building(pipeline: Pipeline) -> ScriptWriter:
    """Return a script that sets `proto`, `machine` and `device`."""
    script, options = ScriptWriter(), pipeline.options
    optimised = script.call(
        driver.optimise, "module", "target", named=options["passes"], fuse=options["fuse"]
    )
    target = script.call(driver.for_this_processor) if options.get("native") else repr(options["target"])
    script.add(
        f"target = {target}",
        f"proto, module = {script.call(driver.import_onnx, 'model', 'inputs')}",
        f"module = {script.call(driver.for_inference, 'module', 'proto')}",
        f"module = {optimised}",
        f"machine, device = {script.call(driver.virtual_machine, 'module', 'target')}",
    )
    return script

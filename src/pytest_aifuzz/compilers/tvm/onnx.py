"""Takes ONNX models: the importer, then the default pipeline and the fusing one or passes that the user names."""

from __future__ import annotations

from collections.abc import Sequence

from msgspec.structs import replace

from ...core.case import Array, Case
from ...core.context import RunContext
from ...core.pipeline import Pipeline
from ...core.run_options import RunOptions
from . import driver
from .handler import Handler
from .script_writer import ScriptWriter
from .targets import target_for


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
        target = target_for(pipeline.options["target"], trace.run_options)
        return super().run(case, replace(pipeline, options=pipeline.options | {"target": target}), trace)

    def script(self, case: Case, pipeline: Pipeline) -> str:
        return onnx_script(pipeline)


def onnx_script(pipeline: Pipeline) -> str:
    """Return a script that takes the steps of `driver.run`."""
    script, options = ScriptWriter(), pipeline.options
    optimised = script.call(
        driver.optimise, "module", "target", named=options["passes"], fuse=options["fuse"]
    )
    script.add(
        f"target = {options['target']!r}",
        f"proto, module = {script.call(driver.import_onnx, 'model', 'inputs')}",
        f"module = {script.call(driver.for_inference, 'module', 'proto')}",
        f"module = {optimised}",
        f"machine, device = {script.call(driver.virtual_machine, 'module', 'target')}",
        f"return {script.call(driver.execute_onnx, 'proto', 'machine', 'device', 'inputs')}",
    )
    return script.source()

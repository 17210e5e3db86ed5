"""Takes torch and Keras programs into TVM. See `Route` for what these functions may use."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from ...core.case import Array, Case
from ...core.pipeline import Pipeline
from ...core.run_options import RunOptions
from ..driven import DrivenBackend
from ..route import Route, phase
from .handler import Handler


def build_and_run(module: Any, inputs: dict[str, Array], target: Any) -> list[Array]:
    """Build an imported module as TVM's users do, run it, and return its outputs."""
    import numpy as np
    import tvm

    phase("compile")
    target = tvm.target.Target(target)
    executable = tvm.compile(tvm.relax.transform.DecomposeOpsForInference()(module), target)
    device = tvm.device(target.kind.name if "gpu" in target.keys else "cpu")
    machine = tvm.relax.VirtualMachine(executable, device)
    phase("run")
    results = machine["main"](*(tvm.runtime.tensor(np.array(x, order="C"), device) for x in inputs.values()))

    def flatten(result: Any) -> list[Any]:
        if hasattr(result, "numpy"):
            return [result.numpy()]
        if np.isscalar(result):
            return [np.array(result)]
        return [y for item in result for y in flatten(item)]

    return flatten(results)


def from_program(program: Any, inputs: dict[str, Array], target: str) -> list[Array]:
    """Import and run what `torch.export` has made."""
    from tvm.relax.frontend.torch import from_exported_program

    # The importer would do this itself, but it is torch's work.
    phase("export")
    program = program.run_decompositions()
    phase("import")
    return build_and_run(from_exported_program(program, run_ep_decomposition=False), inputs, target)


def from_graph(graph: Any, inputs: dict[str, Array], target: str) -> list[Array]:
    """Import and run what `torch.fx` has traced."""
    from tvm.relax.frontend.torch import from_fx

    return build_and_run(from_fx(graph, [(x.shape, x.dtype.name) for x in inputs.values()]), inputs, target)


_IMPORTER = ["tvm.relax.frontend.torch"]
ROUTES = (
    Route("exported program", "torch", "exported program", from_program, modules=_IMPORTER),
    Route("fx", "torch", "fx", from_graph, modules=_IMPORTER),
    Route("exported program", "keras", "exported program", from_program, modules=_IMPORTER),
)


class RouteHandler(Handler):
    """Runs a torch or Keras program on each of the `ROUTES` of its format."""

    def pipelines(self, case: Case, run_options: RunOptions) -> Sequence[Pipeline]:
        return self.backend.route_pipelines(case.format, target=self.backend.target)

    def script(self, case: Case, pipeline: Pipeline) -> str | None:
        return DrivenBackend._route_script(self.backend, case, pipeline)

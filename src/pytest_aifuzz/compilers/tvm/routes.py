"""From torch and Keras into TVM. See `Route` for what these functions may use."""

from __future__ import annotations

from typing import Any

from ...core.case import Array
from ..route import Route, phase


def build_and_run(module: Any, inputs: dict[str, Array], target: Any) -> list[Array]:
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
        return [np.array(result)] if np.isscalar(result) else [y for item in result for y in flatten(item)]

    return flatten(results)


def from_program(program: Any, inputs: dict[str, Array], target: str) -> list[Array]:
    from tvm.relax.frontend.torch import from_exported_program

    # The importer would do this itself, but it is torch's work.
    phase("export")
    program = program.run_decompositions()
    phase("import")
    return build_and_run(from_exported_program(program, run_ep_decomposition=False), inputs, target)


def from_graph(graph: Any, inputs: dict[str, Array], target: str) -> list[Array]:
    from tvm.relax.frontend.torch import from_fx

    return build_and_run(from_fx(graph, [(x.shape, x.dtype.name) for x in inputs.values()]), inputs, target)


_SHARED: dict[str, Any] = {"helpers": [build_and_run], "modules": ["tvm.relax.frontend.torch"]}
ROUTES = (
    Route("exported program", "torch", "exported program", from_program, **_SHARED),
    Route("fx", "torch", "fx", from_graph, **_SHARED),
    Route("exported program", "keras", "exported program", from_program, **_SHARED),
)

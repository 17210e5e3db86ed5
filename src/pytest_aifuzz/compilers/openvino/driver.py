"""The calls into OpenVINO. See `DrivenBackend` for what a driver may import."""

from __future__ import annotations

import functools
import sys
from typing import Any

_NUMPY_TYPES = {"boolean", "string", "f16", "f32", "f64", *(f"{s}{n}" for s in "iu" for n in (8, 16, 32, 64))}


def load() -> dict[str, str]:
    # Older releases send telemetry on import and have no switch for it, but do without the package.
    hidden = sys.modules.setdefault("openvino_telemetry", None) is None  # type: ignore[arg-type]
    try:
        import openvino
    finally:
        if hidden:
            del sys.modules["openvino_telemetry"]

    return {"openvino": openvino.__version__.split("-")[0]}


@functools.lru_cache(maxsize=None)  # noqa: UP033
def _core() -> Any:
    load()
    import openvino

    return openvino.Core()


def devices() -> list[str]:
    return list(_core().available_devices)


def passes(options: dict[str, Any]) -> list[str]:
    """OpenVINO has no switch for single passes, nor for an unoptimised run."""
    return []


def run(model: bytes, inputs: dict[str, Any], options: dict[str, Any], disabled: Any, trace: Any) -> Any:
    import numpy as np

    graph = _core().read_model(model)
    trace.phase("compile")
    compiled = _core().compile_model(graph, options["device"], options["config"])
    trace.phase("run")
    for port in (*compiled.inputs, *compiled.outputs):
        if (kind := port.get_element_type().get_type_name()) not in _NUMPY_TYPES:
            raise NotImplementedError(f"its Python interface has only raw bytes for {kind}")
    # OpenVINO may rename an input that is also an output, and may drop one that nothing reads.
    names = [next((name for name in port.get_names() if name in inputs), None) for port in compiled.inputs]
    unclaimed = (name for name in inputs if name not in names)
    feed = {index: inputs[name or next(unclaimed)] for index, name in enumerate(names)}
    results = compiled(feed)
    outputs = [np.array(results[index]) for index in range(len(compiled.outputs))]
    # Damaged memory often shows only here, and must not be blamed on the next case.
    del results, compiled, graph
    return outputs

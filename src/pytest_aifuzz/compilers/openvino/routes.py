"""From torch and Keras into OpenVINO. See `Route` for what these functions may use."""

from __future__ import annotations

from typing import Any

from ...core.case import Array
from ..route import Route, phase
from .driver import infer

Inputs = dict[str, Array]


def run_graph(graph: Any, inputs: Inputs, device: str, config: dict[str, Any]) -> list[Array]:
    """Compile and run a converted model, which may have lost an input that nothing reads."""
    import numpy as np
    import openvino as ov

    phase("compile")
    compiled = ov.Core().compile_model(graph, device, config)
    phase("run")
    feed = list(inputs.values())
    if len(compiled.inputs) < len(feed):
        feed = [next(inputs[name] for name in port.get_names() if name in inputs) for port in compiled.inputs]
    results = infer(compiled.create_infer_request(), feed)
    return [np.array(results[index]) for index in range(len(compiled.outputs))]


def from_torchscript(traced: Any, inputs: Inputs, device: str, config: dict[str, Any]) -> list[Array]:
    """Convert a traced module, whose free axes stay dynamic, and run it."""
    import openvino as ov
    import torch

    shapes = [
        ov.PartialShape([-1 if axis in free else n for axis, n in enumerate(x.shape)])
        for x, free in zip(inputs.values(), traced.free_axes, strict=True)
    ]
    graph = ov.convert_model(traced, example_input=tuple(map(torch.tensor, inputs.values())), input=shapes)
    return run_graph(graph, inputs, device, config)


def from_program(program: Any, inputs: Inputs, device: str, config: dict[str, Any]) -> list[Array]:
    """Convert an exported program, and run it."""
    import openvino as ov

    return run_graph(ov.convert_model(program), inputs, device, config)


def from_keras(model: Any, inputs: Inputs, device: str, config: dict[str, Any]) -> list[Array]:
    """Let Keras export the model to OpenVINO's own format, and run that."""
    import tempfile

    import keras
    import openvino as ov

    specs = [keras.InputSpec(shape=x.shape, dtype=x.dtype.name) for x in inputs.values()]
    with tempfile.TemporaryDirectory() as folder:
        path = folder + "/model.xml"
        model.export(
            path, format="openvino", input_signature=[specs] if len(specs) > 1 else specs, verbose=False
        )
        return run_graph(ov.Core().read_model(path), inputs, device, config)


_DECODERS = ("openvino.frontend.pytorch.ts_decoder", "openvino.frontend.pytorch.fx_decoder")
ROUTES = (
    Route("TorchScript", "torch", "TorchScript", from_torchscript, modules=_DECODERS),
    Route("exported program", "torch", "exported program", from_program, modules=_DECODERS),
    Route("TorchScript", "keras", "TorchScript", from_keras, exports_itself=True, modules=_DECODERS),
)

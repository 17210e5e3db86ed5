"""Keras's exporters. Each `export_` function is copied into reproducers, as `core.source` describes."""

from __future__ import annotations

import os
import tempfile
from typing import Any

from ...core.case import Array
from ...core.format.exports import Exporter
from ..torch.exports import bare, quick_decomposition, quick_onnx_export

Inputs = dict[str, Array]


def export_program(model: Any, inputs: Inputs) -> Any:
    """Return the model as an exported program of torch."""
    import keras
    import torch

    specs = [keras.InputSpec(shape=x.shape, dtype=x.dtype.name) for x in inputs.values()]
    with tempfile.TemporaryDirectory() as folder:
        path = folder + "/model.pt2"
        model.export(
            path, format="torch", input_signature=[specs] if len(specs) > 1 else specs, verbose=False
        )
        return torch.export.load(path)


def export_torchscript(model: Any, inputs: Inputs) -> Any:
    """Return the model traced, which is the first half of Keras's export to OpenVINO."""
    import torch

    ones = [torch.ones_like(torch.tensor(x)) for x in inputs.values()]
    return torch.jit.trace(model.eval(), (ones if len(ones) > 1 else ones[0],))


def _rerun_module(module: Any, inputs: Inputs) -> list[Array]:
    import torch

    from ..torch.values import to_numpy

    tensors = list(map(torch.tensor, inputs.values()))
    with torch.no_grad():
        return to_numpy(module(tensors if len(tensors) > 1 else tensors[0]))


def _rerun_program(program: Any, inputs: Inputs) -> list[Array]:
    return _rerun_module(program.run_decompositions().module(), inputs)


EXPORTERS = {
    "exported program": Exporter(export_program, _rerun_program, quick_decomposition),
    "TorchScript": Exporter(export_torchscript, _rerun_module),
}


def to_onnx(model: Any, inputs: Inputs) -> bytes:
    """Return the model as Keras exports it to ONNX."""
    import onnx

    _rerun_module(model, inputs)  # Keras refuses a model that has never been called.
    with tempfile.TemporaryDirectory() as folder, quick_onnx_export():
        path = os.path.join(folder, "model.onnx")
        model.export(path, format="onnx", verbose=False)
        return bare(onnx.load(path))

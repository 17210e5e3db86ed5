"""torch's exporters. Each `export_` function is copied into reproducers, as `core.source` describes."""

from __future__ import annotations

import functools
import logging
import os
from contextlib import AbstractContextManager, ExitStack, nullcontext, suppress
from importlib import import_module
from typing import Any
from unittest import mock

from ...core.case import Array
from ...core.format.exports import Exporter

Inputs = dict[str, Array]


def export_program(model: Any, inputs: Inputs) -> Any:
    """Return the module as an exported program, whose free axes stay dynamic."""
    import torch

    free = [dict.fromkeys(axes, torch.export.Dim.AUTO) for axes in getattr(model, "free_axes", ())]
    return torch.export.export(model, tuple(map(torch.tensor, inputs.values())), dynamic_shapes=free or None)


def export_fx(model: Any, inputs: Inputs) -> Any:
    import torch

    return torch.fx.symbolic_trace(model)


def export_torchscript(model: Any, inputs: Inputs) -> Any:
    """Return the module traced, with a note of its free axes."""
    import torch

    traced = torch.jit.trace(model, tuple(map(torch.tensor, inputs.values())), check_trace=False)
    traced.free_axes = getattr(model, "free_axes", [[] for _ in inputs])
    return traced


def export_nothing(model: Any, inputs: Inputs) -> Any:
    return model


def rerun_module(module: Any, inputs: Inputs) -> list[Array]:
    """Return the outputs that torch itself computes for what was exported."""
    import torch

    from .values import to_numpy

    with torch.no_grad():
        return to_numpy(module(*map(torch.tensor, inputs.values())))


def _rerun_program(program: Any, inputs: Inputs) -> list[Array]:
    """Return the outputs of a decomposed program. Importers decompose it first, and that is torch's work too."""
    return rerun_module(program.run_decompositions().module(), inputs)


def quick_decomposition() -> ExitStack:
    """Keep torch from listing all its operators fifty times, which is a third of the cost of a decomposition."""
    stack = ExitStack()
    stack.enter_context(without_trace_log())
    with suppress(ImportError, AttributeError):  # The names are private, and only speed depends on them.
        utilities = import_module("torch._export.utils")
        utilities._materialize_cpp_cia_ops()
        stack.enter_context(mock.patch.object(utilities, "_materialize_cpp_cia_ops", return_value=None))
    return stack


def without_trace_log() -> AbstractContextManager[object]:
    """Keep torch from printing each graph into its trace log, which it does for any handler, and so for pytest's."""
    if "TORCH_TRACE" in os.environ:
        return nullcontext()
    return mock.patch.object(logging.getLogger("torch.__trace"), "handlers", [])


EXPORTERS = {
    "exported program": Exporter(export_program, _rerun_program, quick_decomposition),
    "fx": Exporter(export_fx, rerun_module),
    "TorchScript": Exporter(export_torchscript, rerun_module),
    "module": Exporter(export_nothing, rerun_module, without_trace_log),
}


@functools.cache
def _registry() -> Any:
    from torch.onnx._internal.exporter._registration import ONNXRegistry

    return ONNXRegistry.from_torchlib()


def quick_onnx_export() -> ExitStack:
    """Keep torch from building its table of operators anew, which is two thirds of the cost of an export."""
    stack = quick_decomposition()
    stack.callback(logging.disable, logging.root.manager.disable)
    logging.disable(logging.ERROR)
    with suppress(ImportError, AttributeError):  # The names are private, and only speed depends on them.
        table = _registry()
        stack.enter_context(mock.patch.object(type(table), "from_torchlib", return_value=table))
    return stack


def to_onnx(model: Any, inputs: Inputs) -> bytes:
    """Return the module as torch exports it to ONNX."""
    import torch

    with quick_onnx_export():
        program = torch.onnx.export(export_program(model, inputs), dynamo=True, verbose=False)
    assert program
    return bare(program.model_proto)


def bare(model: Any) -> bytes:
    """Return an ONNX model's bytes without the exporter's notes, which hold stack traces with this machine's paths."""
    graph = model.graph
    for part in (
        model,
        graph,
        *graph.node,
        *graph.input,
        *graph.output,
        *graph.value_info,
        *graph.initializer,
    ):
        part.ClearField("metadata_props")
        part.ClearField("doc_string")
    return bytes(model.SerializeToString())

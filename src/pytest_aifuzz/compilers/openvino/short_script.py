"""OpenVINO's part of the short script in `issue.md`."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from ...core.backend import Backend
from ...core.case import Case
from ...core.outcome import Failure, Verdict
from ..short_scripts import programs
from ..short_scripts.recipe import Recipe, Request
from .driver import _PROPERTIES, IMPORTER

_IMPORT = "import openvino as ov"
_ALL_INPUTS = "list(inputs.values())"


def recipe(backend: Backend, request: Request) -> Recipe:
    """Return the lines that read or convert a model, compile it and run it."""
    case, pipeline = request.case, request.pipeline
    script = _converting(case, pipeline.export) if pipeline.export else _reading(case)
    feed = _feed_of_converted(case) if pipeline.export else _feed_of_read(case)
    script.environment["OPENVINO_TELEMETRY_OPTOUT"] = "1"
    if IMPORTER in pipeline.disabled:
        script.environment["ONNX_ITERATOR"] = "0"
    config = dict(pipeline.options["config"])
    for name in pipeline.disabled:
        config |= _PROPERTIES.get(name, {})
    script.compiling = [
        f"config = {config!r}",
        f"compiled = ov.Core().compile_model(graph, {pipeline.options['device']!r}, config)",
    ]
    if pipeline.options.get("ir"):
        saving = "ov.save_model(graph, 'model.xml', compress_to_fp16=False)"
        script.compiling[:0] = [saving, "graph = ov.Core().read_model('model.xml')"]
    if pipeline.options.get("blob"):
        blob = f"compiled.export_model(), {pipeline.options['device']!r}, config"
        script.compiling.append(f"compiled = ov.Core().import_model({blob})")
    if _is_error_of_a_run(request.failure):
        script.compiling.append("request = compiled.create_infer_request()")
        script.running += [
            "# On one thread, a synchronous request would swallow the error.",
            f"request.start_async({feed}, share_inputs=True)",
            "request.wait()",
            "outputs = request.results",
        ]
    else:
        script.running.append(f"outputs = compiled({feed})")
    return script


def _is_error_of_a_run(failure: Failure) -> bool:
    return failure.verdict is Verdict.CRASH and failure.site.phase == "run" and not failure.signal


def _reading(case: Case) -> Recipe:
    script = programs.with_onnx_model(case, _IMPORT)
    script.importing = ["graph = ov.Core().read_model(model.SerializeToString())"]
    return script


def _feed_of_read(case: Case) -> str:
    """Return the inputs by position, since OpenVINO may rename one, and without those that it drops as unread."""
    graph = case.program.graph
    read = set(_read_in(graph))
    names = [info.name for info in graph.input if info.name in case.inputs and info.name in read]
    return _ALL_INPUTS if names == list(case.inputs) else f"[inputs[name] for name in {names!r}]"


def _read_in(graph: Any) -> Iterator[str]:
    """Yield the names that a graph's nodes, their bodies and its outputs read."""
    yield from (output.name for output in graph.output)
    for node in graph.node:
        yield from node.input
        for attribute in node.attribute:
            yield from _read_in(attribute.g)


def _converting(case: Case, export: str) -> Recipe:
    script = programs.with_library_model(case, _IMPORT)
    if case.format == "keras":
        script.importing = [
            f"model.export('model.xml', format='openvino', input_signature={programs.keras_signature(case)})",
            "graph = ov.Core().read_model('model.xml')",
        ]
    elif export == "TorchScript":
        shapes = "[list(x.shape) for x in tensors]"
        if programs.has_free_axes(case):
            free = "[-1 if axis in axes else n for axis, n in enumerate(x.shape)]"
            shapes = f"[{free} for x, axes in zip(tensors, model.free_axes)]"
        script.importing = [
            *programs.exporting(case, export),
            f"shapes = map(ov.PartialShape, {shapes})",
            "graph = ov.convert_model(exported, example_input=tensors, input=list(shapes))",
        ]
    else:
        script.importing = [*programs.exporting(case, export), "graph = ov.convert_model(exported)"]
    if _may_lose_an_input(case):
        script.running = [
            "used = [inputs[name] for port in compiled.inputs for name in port.get_names() if name in inputs]"
        ]
    return script


def _may_lose_an_input(case: Case) -> bool:
    return len(case.inputs) > 1 and case.format != "keras"


def _feed_of_converted(case: Case) -> str:
    """Return the inputs by position, without those that the conversion has dropped as unread."""
    if _may_lose_an_input(case):
        return f"used if len(compiled.inputs) < len(inputs) else {_ALL_INPUTS}"
    return _ALL_INPUTS

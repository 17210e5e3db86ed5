"""TVM's part of the short script in `issue.md`, for ONNX, torch and Keras. Relax and TIR have modules of their own."""

from __future__ import annotations

from ...core.backend import Backend
from ...core.case import Case
from ...core.pipeline import Pipeline
from ..short_scripts import programs
from ..short_scripts.recipe import Recipe, Request
from .short_builds import IMPORTS, building, calling

_DECOMPOSING = "module = relax.transform.DecomposeOpsForInference()(module)"


def recipe(backend: Backend, request: Request) -> Recipe | None:
    """Return the lines that import a program, build it and run it. There are none for a user's own target."""
    case, pipeline = request.case, request.pipeline
    if backend.options["target"] != backend.defaults["target"]:
        return None
    if case.format == "relax":
        from .relax.short_script import relax_recipe

        return relax_recipe(request)
    if case.format == "tir":
        from .tir.short_script import tir_recipe

        return tir_recipe(request)
    return _of_library(case, pipeline) if pipeline.export else _of_onnx(case, pipeline)


def _of_onnx(case: Case, pipeline: Pipeline) -> Recipe:
    script = programs.with_onnx_model(case, *IMPORTS, "from tvm.relax.frontend.onnx import from_onnx")
    graph = case.program.graph
    script.importing = ["module = from_onnx(model)"]
    if not any(a.name == "training_mode" and a.i for node in graph.node for a in node.attribute):
        script.compiling = [_DECOMPOSING]
    script.compiling += building(pipeline)
    results = "result" if len(graph.output) > 1 else "[result]"
    script.running = [
        calling(case, [info.name for info in graph.input if info.name in case.inputs]),
        f"outputs = [y.numpy() if hasattr(y, 'numpy') else np.array(y) for y in {results}]",
    ]
    return script


def _of_library(case: Case, pipeline: Pipeline) -> Recipe:
    importer = "from_fx" if pipeline.export == "fx" else "from_exported_program"
    script = programs.with_library_model(case, *IMPORTS, f"from tvm.relax.frontend.torch import {importer}")
    types = ", [(x.shape, x.dtype.name) for x in inputs.values()]" if pipeline.export == "fx" else ""
    script.importing = [*programs.exporting(case, pipeline.export), f"module = {importer}(exported{types})"]
    script.compiling = [
        _DECOMPOSING,
        "machine = relax.VirtualMachine(tvm.compile(module, 'llvm'), tvm.cpu())",
    ]
    script.running = [
        calling(case, list(case.inputs)),
        "outputs = [y.numpy() for y in ([result] if hasattr(result, 'numpy') else result)]",
    ]
    return script

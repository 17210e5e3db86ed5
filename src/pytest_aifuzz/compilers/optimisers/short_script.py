"""The optimisers' part of the short script in `issue.md`."""

from __future__ import annotations

from collections.abc import Sequence

from ...core.backend import Backend
from ...core.errors import InvalidProgram, UsageError
from ...core.format import format_of
from ...core.outcome import Verdict
from ..short_scripts.programs import with_onnx_model
from ..short_scripts.recipe import Recipe, Request
from .drivers import onnxsim, onnxslim

#: ONNX Runtime lacks many kernels for other dtypes, and onnx's evaluator runs a result that has any.
_ON_RUNTIME = frozenset({"float32", "float16", "int32", "int64", "bool"})
_FEED = "{x.name: inputs[x.name] for x in optimised.graph.input if x.name in inputs}"


def recipe(backend: Backend, request: Request) -> Recipe | None:
    """Return the lines that optimise a model, and check or run the result. None if neither shows what is broken."""
    case, failure = request.case, request.failure
    module = "onnxscript.optimizer" if backend.name == "onnxscript" else backend.module
    script = with_onnx_model(case, f"import {module}", "import onnx.reference", "import onnxruntime as ort")
    script.environment["ORT_DISABLE_TELEMETRY"] = "1"
    if backend.name == "onnxsim":  # It would otherwise attempt a proof, wherever Z3 is installed.
        script.environment["ONNXSIM_CERTIFY"] = "0"
    script.compiling = _optimising(backend.name, request.pipeline.disabled)
    if failure.verdict is Verdict.MISMATCH:
        script.running = _running(request)
    elif failure.site.phase == "run":
        script.running = _checking(request)
        return script if script.running else None
    return script


def _optimising(name: str, disabled: Sequence[str]) -> list[str]:
    """Return the lines that set `optimised`. onnxscript has no switch for single passes."""
    if name == "onnxscript":
        return ["optimised = onnxscript.optimizer.optimize(model)"]
    if name == "onnxoptimizer" and disabled:
        return [
            f"passes = [p for p in onnxoptimizer.get_fuse_and_elimination_passes() if p not in {[*disabled]!r}]",
            "optimised = onnxoptimizer.optimize(model, passes)",
        ]
    if name == "onnxoptimizer":
        return ["optimised = onnxoptimizer.optimize(model)"]
    switches = onnxsim._switches(disabled) if name == "onnxsim" else _slim_switches(disabled)
    arguments = ", ".join(["model", *(f"{key}={value!r}" for key, value in switches.items() if value)])
    if name == "onnxsim":
        return [f"optimised, _ = onnxsim.simplify({arguments})"]
    return [f"optimised = onnxslim.slim({arguments})"]


def _slim_switches(disabled: Sequence[str]) -> dict[str, object]:
    steps = {onnxslim.CONSTANT_FOLDING, *onnxslim._FUNCTIONS}
    return {
        "no_shape_infer": onnxslim.SHAPE_INFERENCE in disabled,
        "skip_optimizations": [name for name in disabled if name in steps],
        "skip_fusion_patterns": [name for name in disabled if name not in {*steps, onnxslim.SHAPE_INFERENCE}],
    }


def _running(request: Request) -> list[str]:
    if not _ON_RUNTIME.issuperset(format_of(request.case).data_dtypes(request.case)):
        return ["outputs = onnx.reference.ReferenceEvaluator(optimised).run(None, inputs)"]
    return [
        "options = ort.SessionOptions()",
        "options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL",
        "session = ort.InferenceSession(optimised.SerializeToString(), options)",
        f"outputs = session.run(None, {_FEED})",
    ]


def _checking(request: Request) -> list[str]:
    """Return the lines that show the result to be invalid or to have other names, or none if it is neither."""
    if not request.result:
        return []
    case, format = request.case, format_of(request.case)
    try:
        result = format.decode(request.result)
        format.validate(result)
    except (InvalidProgram, UsageError):
        return ["onnx.checker.check_model(optimised, full_check=True)"]
    if (names := format.output_names(case)) != [output.name for output in result.graph.output]:
        return ["names = [y.name for y in optimised.graph.output]", f"assert names == {names!r}, names"]
    return []

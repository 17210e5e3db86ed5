"""ONNX Runtime's part of the short script in `issue.md`."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from ...core.backend import Backend
from ...core.format import format_of
from ..short_scripts.programs import with_onnx_model
from ..short_scripts.recipe import Recipe, Request
from .driver import exact_providers

#: The attributes of `SessionOptions` whose values are members of an enumeration, with its name.
_ENUMERATIONS = {
    "graph_optimization_level": "GraphOptimizationLevel",
    "execution_mode": "ExecutionMode",
    "execution_order": "ExecutionOrder",
}


def recipe(backend: Backend, request: Request) -> Recipe | None:
    """Return the lines that make a session and run it. There are none if the user has chosen single passes."""
    case, options = request.case, request.pipeline.options
    if case.format != "onnx" or options["only"]:
        return None
    script = with_onnx_model(case, "import onnxruntime as ort")
    script.environment["ORT_DISABLE_TELEMETRY"] = "1"
    providers = exact_providers(options["providers"])
    arguments = f"model.SerializeToString(), options, {providers!r}"
    if disabled := [*options.get("without", ()), *request.pipeline.disabled]:
        arguments += f", disabled_optimizers={disabled!r}"
    script.compiling = [
        "options = ort.SessionOptions()",
        *(_setting(key, value) for key, value in _settings(request)),
        f"session = ort.InferenceSession({arguments})",
    ]
    if options.get("saved"):
        script.compiling += [
            "ports = lambda s: [(x.name, x.type) for x in (*s.get_inputs(), *s.get_outputs())]",
            "before, options = ports(session), ort.SessionOptions()",
            _setting("graph_optimization_level", "ORT_DISABLE_ALL"),
            f"session = ort.InferenceSession('optimised.onnx', options, {providers!r})",
            "assert ports(session) == before, (before, ports(session))",
        ]
    script.running = ["outputs = session.run(None, inputs)"]
    return script


def _settings(request: Request) -> Iterator[tuple[str, Any]]:
    """Yield the attributes and configuration entries in which the session differs from a default one."""
    options = request.pipeline.options
    if options["level"] != "ORT_ENABLE_ALL":
        yield "graph_optimization_level", options["level"]
    yield from {"intra_op_num_threads": 1, **options.get("tuning", {})}.items()
    ops = set(format_of(request.case).ops(request.case))
    # By default, the MatMulNBits that these become would round its float operand to 8 bits.
    if "DequantizeLinear" in ops and not ops.isdisjoint(("MatMul", "Gemm")):
        yield "session.qdq_matmulnbits_accuracy_level", "1"
    yield from ((key, "1") for key in options.get("settings", ()))
    if options.get("saved"):
        yield "optimized_model_filepath", "optimised.onnx"


def _setting(key: str, value: Any) -> str:
    if "." in key:
        return f"options.add_session_config_entry({key!r}, {value!r})"
    if key in _ENUMERATIONS:
        return f"options.{key} = ort.{_ENUMERATIONS[key]}.{value}"
    return f"options.{key} = {value!r}"

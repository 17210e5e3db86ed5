"""The calls into ONNX Runtime. See `DrivenBackend` for what a driver may import."""

from __future__ import annotations

import contextlib
import functools
import os
import re
import tempfile
from typing import Any

_TRANSFORMER = re.compile(r"GraphTransformer (\S+) modified: (\d)")
#: The transformers that apply the rewrite rules.
_RULE_RUNNERS = {"Level1_RuleBasedTransformer", "Level2_RuleBasedTransformer"}
_INFO, _FATAL = 1, 4


def load() -> dict[str, str]:
    import onnxruntime as ort

    return {"onnxruntime": ort.__version__}


def providers() -> list[str]:
    import onnxruntime as ort

    return list(ort.get_available_providers())


def passes(options: dict[str, Any]) -> list[str]:
    if options["level"] == "ORT_DISABLE_ALL":
        return []
    return [*options["rules"], *_transformers(options["trivial"], *options["providers"])]


def run(model: bytes, inputs: dict[str, Any], options: dict[str, Any], disabled: Any, trace: Any) -> Any:
    import onnxruntime as ort

    ort.set_default_logger_severity(_FATAL)
    trace.phase("compile")
    if options["level"] == "ORT_DISABLE_ALL":
        session = _session(model, options["level"], options["providers"], (), _FATAL)
    else:
        left_out = (
            [name for name in passes(options) if name not in options["only"]] if options["only"] else []
        )
        session, log = _logged_session(model, options["level"], options["providers"], [*disabled, *left_out])
        fired = [name for name, modified in log if modified]
        trace.fired(fired)
        if _RULE_RUNNERS.intersection(fired):
            trace.fired(rule for rule in options["probe"] if _fires_alone(rule, model, options))
    trace.phase("run")
    if any("float8" in output.type for output in session.get_outputs()):
        raise NotImplementedError("its Python interface has only raw bytes for 8-bit floats")
    quietly = ort.RunOptions()
    quietly.log_severity_level = _FATAL
    return session.run(None, inputs, quietly)


def _session(model: bytes, level: str, providers: Any, disabled: Any, severity: int) -> Any:
    import onnxruntime as ort

    options = ort.SessionOptions()
    options.graph_optimization_level = getattr(ort.GraphOptimizationLevel, level)
    options.intra_op_num_threads = options.inter_op_num_threads = 1
    options.log_severity_level = severity
    # By default, fusing a product with quantised weights also rounds its other operand to 8 bits.
    options.add_session_config_entry("session.qdq_matmulnbits_accuracy_level", "1")
    # The fallback would retry without the disabled list.
    return ort.InferenceSession(
        model, options, list(providers), disabled_optimizers=list(disabled), enable_fallback=False
    )


def _logged_session(model: bytes, level: str, providers: Any, disabled: Any) -> Any:
    """The session, and each transformer that ran with whether it changed the graph."""
    in_memory = hasattr(os, "memfd_create")
    with open(os.memfd_create("log"), "w+b", 0) if in_memory else tempfile.TemporaryFile(buffering=0) as file:
        saved = os.dup(2)
        os.dup2(file.fileno(), 2)
        try:
            session = _session(model, level, providers, disabled, _INFO)
        finally:
            os.dup2(saved, 2)
            os.close(saved)
        file.seek(0)
        log = file.read().decode(errors="replace")
    return session, [(name, flag == "1") for name, flag in _TRANSFORMER.findall(log)]


@functools.lru_cache(maxsize=None)  # noqa: UP033
def _transformers(trivial: bytes, *providers: str) -> list[str]:
    """Which there are depends on the release and the processor, so ask the log."""
    _, log = _logged_session(trivial, "ORT_ENABLE_ALL", providers, ())
    return [name for name in dict(log) if name not in _RULE_RUNNERS]


def _fires_alone(rule: str, model: bytes, options: dict[str, Any]) -> bool:
    """A rule that needs another pass first is missed."""
    others = [name for name in passes(options) if name != rule]
    level = "ORT_ENABLE_EXTENDED" if rule.endswith("QuantRewrite") else "ORT_ENABLE_BASIC"
    with contextlib.suppress(Exception):
        _, log = _logged_session(model, level, options["providers"], others)
        return any(modified and name in _RULE_RUNNERS for name, modified in log)
    return False

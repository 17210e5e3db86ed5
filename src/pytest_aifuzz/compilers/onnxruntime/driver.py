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
RULE_RUNNERS = ("Level1_RuleBasedTransformer", "Level2_RuleBasedTransformer")
_INFO, _ERROR, _FATAL = 1, 3, 4


class ProviderLost(Exception):
    """A session has fallen back on another provider, so it does not test what was asked for."""


def load() -> dict[str, str]:
    import onnxruntime as ort

    return {"onnxruntime": ort.__version__}


def providers() -> list[str]:
    import onnxruntime as ort

    return list(ort.get_available_providers())


def passes(options: dict[str, Any]) -> list[str]:
    if options["level"] == "ORT_DISABLE_ALL":
        return []
    return [
        *options["rules"],
        *_transformers(options["trivial"], tuple(options["providers"]), tuple(options["settings"])),
    ]


def run(model: bytes, inputs: dict[str, Any], options: dict[str, Any], disabled: Any, trace: Any) -> Any:
    import onnxruntime as ort

    ort.set_default_logger_severity(_FATAL)
    trace.phase("compile")
    left_out = [name for name in passes(options) if name not in options["only"]] if options["only"] else []
    disabled = [*disabled, *left_out, *options["without"]]
    if options["level"] == "ORT_DISABLE_ALL":
        session = _session(model, options, ())
    elif options["saved"]:
        session = _reloaded(model, options, disabled)
    else:
        log: list[tuple[str, bool]] = []
        try:
            session = _logged_session(model, options, disabled, log)
        finally:
            trace.fired(fired := [name for name, modified in log if modified])
        trace.fired(
            rule for rule in options["probe"] if _runner(rule) in fired and _fires(rule, model, options)
        )
    if missing := [name for name in options["providers"] if name not in session.get_providers()]:
        raise ProviderLost(f"a session of onnxruntime could not start {', '.join(missing)}")
    trace.phase("run")
    if any("float8" in output.type or "int4" in output.type for output in session.get_outputs()):
        raise NotImplementedError(
            "its Python interface has only raw bytes for 8-bit floats and 4-bit integers"
        )
    quietly = ort.RunOptions()
    quietly.log_severity_level = _FATAL
    return session.run(None, inputs, quietly)


def _session(
    model: Any, setup: dict[str, Any], disabled: Any, severity: int = _FATAL, save_as: str = ""
) -> Any:
    import onnxruntime as ort

    options = ort.SessionOptions()
    options.graph_optimization_level = getattr(ort.GraphOptimizationLevel, setup["level"])
    options.intra_op_num_threads = options.inter_op_num_threads = 1
    options.log_severity_level = severity
    options.optimized_model_filepath = save_as
    # By default, fusing a product with quantised weights also rounds its other operand to 8 bits.
    options.add_session_config_entry("session.qdq_matmulnbits_accuracy_level", "1")
    for key in setup["settings"]:
        options.add_session_config_entry(key, "1")
    # The fallback would retry without the disabled list.
    return ort.InferenceSession(
        model,
        options,
        with_options(setup["providers"]),
        disabled_optimizers=list(disabled),
        enable_fallback=False,
    )


def with_options(providers: Any) -> list[Any]:
    """By default, CUDA multiplies float32 with the ten bits of TF32."""
    return [(name, {"use_tf32": "0"}) if name == "CUDAExecutionProvider" else name for name in providers]


def started(trivial: bytes, providers: Any) -> list[str]:
    """The providers that a session really gets. One that cannot start is left out with only a line in the log."""
    setup = {"level": "ORT_DISABLE_ALL", "providers": providers, "settings": ()}
    return list(_session(trivial, setup, (), _ERROR).get_providers())


def _reloaded(model: bytes, options: dict[str, Any], disabled: Any) -> Any:
    """A session of the optimised model as ONNX Runtime saves it, which is not optimised again."""
    with tempfile.TemporaryDirectory() as folder:
        path = os.path.join(folder, "optimised.onnx")
        first = _session(model, options, disabled, save_as=path)
        with open(path, "rb") as file:
            second = _session(file.read(), {**options, "level": "ORT_DISABLE_ALL"}, ())
    before, after = (
        [
            [(port.name, port.type) for port in ports]
            for ports in (session.get_inputs(), session.get_outputs())
        ]
        for session in (first, second)
    )
    if before != after:
        raise ValueError(f"the saved model has other inputs or outputs\n{before} became {after}")
    return second


def _logged_session(model: bytes, options: dict[str, Any], disabled: Any, log: list[tuple[str, bool]]) -> Any:
    """Even if this raises, `log` gets each transformer that ran, with whether it changed the graph."""
    in_memory = hasattr(os, "memfd_create")
    with open(os.memfd_create("log"), "w+b", 0) if in_memory else tempfile.TemporaryFile(buffering=0) as file:
        saved = os.dup(2)
        os.dup2(file.fileno(), 2)
        try:
            return _session(model, options, disabled, _INFO)
        finally:
            os.dup2(saved, 2)
            os.close(saved)
            file.seek(0)
            lines = _TRANSFORMER.findall(file.read().decode(errors="replace"))
            log.extend((name, flag == "1") for name, flag in lines)


@functools.lru_cache(maxsize=None)  # noqa: UP033
def _transformers(trivial: bytes, providers: Any, settings: Any) -> list[str]:
    """Which there are depends on the release and the processor, so ask the log."""
    log: list[tuple[str, bool]] = []
    _logged_session(
        trivial, {"level": "ORT_ENABLE_ALL", "providers": providers, "settings": settings}, (), log
    )
    return [name for name in dict(log) if name not in RULE_RUNNERS]


def _runner(rule: str) -> str:
    return RULE_RUNNERS[rule.endswith("QuantRewrite")]


def _fires(rule: str, model: bytes, options: dict[str, Any]) -> bool:
    """Whether its runner changes the graph with no other rule. One that needs another rule first is missed."""
    others = [name for name in options["rules"] if name != rule and _runner(name) == _runner(rule)]
    level = "ORT_ENABLE_BASIC" if _runner(rule) == RULE_RUNNERS[0] else "ORT_ENABLE_EXTENDED"
    log: list[tuple[str, bool]] = []
    with contextlib.suppress(Exception):
        _logged_session(model, {**options, "level": level}, [*others, *options["without"]], log)
    return (_runner(rule), True) in log

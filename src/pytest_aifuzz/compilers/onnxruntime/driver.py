"""The calls into ONNX Runtime. See `DrivenBackend` for what a driver may import.

The first part builds sessions. Its functions are copied into reproducers, with their docstrings.
The second part is the driver's interface, and watches which passes fire.
"""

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
#: Why the driver itself declines a model.
NO_NUMPY_TYPE = "its Python interface has only raw bytes for 8-bit floats and 4-bit integers"
_INFO, _ERROR, _FATAL = 1, 3, 4


# Building a session


class ProviderLost(Exception):
    """A session has fallen back on another provider, so it does not test what was asked for."""


def session_options(level: str, settings: Any = ()) -> Any:
    """Return options for one thread. By default, MatMulNBits would round its float operand to 8 bits."""
    import onnxruntime as ort

    options = ort.SessionOptions()
    options.graph_optimization_level = getattr(ort.GraphOptimizationLevel, level)
    options.intra_op_num_threads = options.inter_op_num_threads = 1
    options.add_session_config_entry("session.qdq_matmulnbits_accuracy_level", "1")
    for key in settings:
        options.add_session_config_entry(key, "1")
    return options


def tuned(options: Any, tuning: dict[str, Any]) -> Any:
    """Return the session options with these attributes and configuration entries.

    Threads get processors of their own. Otherwise they may take turns on one, and never meet.
    """
    for key, value in tuning.items():
        if "." in key:
            options.add_session_config_entry(key, value)
        else:
            setattr(options, key, getattr(type(getattr(options, key)), str(value), value))
    if options.intra_op_num_threads > 1 and hasattr(os, "sched_getaffinity"):
        processors = sorted(os.sched_getaffinity(0))
        places = [(os.getpid() + n) % len(processors) for n in range(options.intra_op_num_threads - 1)]
        affinities = ";".join(str(processors[place] + 1) for place in places)
        options.add_session_config_entry("session.intra_op_thread_affinities", affinities)
    return options


def executor(session: Any, run_options: Any = None) -> Any:
    """Return the function with which `run_in_turn` runs a session."""

    def execute(inputs: dict[str, Any]) -> Any:
        outputs = session.run(None, inputs, run_options)
        return lambda: outputs

    return execute


def create_session(model: bytes, options: Any, providers: Any, disabled: Any = ()) -> Any:
    """Return a session without the fallback, which would retry with the `disabled` optimisers on."""
    import onnxruntime as ort

    return ort.InferenceSession(
        model, options, providers, disabled_optimizers=list(disabled), enable_fallback=False
    )


def reloaded_session(model: bytes, options: Any, providers: Any, disabled: Any = ()) -> Any:
    """Return a session of the optimised model as ONNX Runtime saves it, which is not optimised again."""
    import onnxruntime as ort

    with tempfile.TemporaryDirectory() as folder:
        options.optimized_model_filepath = path = os.path.join(folder, "optimised.onnx")
        first = create_session(model, options, providers, disabled)
        options.optimized_model_filepath = ""
        options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
        with open(path, "rb") as file:
            second = create_session(file.read(), options, providers)
    before, after = interface(first), interface(second)
    if before != after:
        raise ValueError(f"the saved model has other inputs or outputs\n{before} became {after}")
    return second


def interface(session: Any) -> Any:
    """Return the names and types of the inputs, and those of the outputs."""
    return [[(x.name, x.type) for x in ports] for ports in (session.get_inputs(), session.get_outputs())]


def require_providers(session: Any, names: Any) -> None:
    """Raise an error if a provider has not started, which ONNX Runtime only logs."""
    missing = [name for name in names if name not in session.get_providers()]
    if missing:
        raise ProviderLost(f"a session of onnxruntime could not start {', '.join(missing)}")


def exact_providers(names: Any) -> list[Any]:
    """Return the providers with their options. By default, CUDA multiplies float32 with the ten bits of TF32."""
    return [(name, {"use_tf32": "0"}) if name == "CUDAExecutionProvider" else name for name in names]


# The driver's interface


def load() -> dict[str, str]:
    import onnxruntime as ort

    return {"onnxruntime": ort.__version__}


def providers() -> list[str]:
    """Return the providers that this build was compiled with."""
    import onnxruntime as ort

    return list(ort.get_available_providers())


def started(trivial: bytes, names: Any) -> list[str]:
    """Return the providers that a session really gets, if it asks for these."""
    setup = {"level": "ORT_DISABLE_ALL", "providers": names, "settings": ()}
    return list(_session(trivial, setup, (), _ERROR).get_providers())


def passes(options: dict[str, Any]) -> list[str]:
    if options["level"] == "ORT_DISABLE_ALL":
        return []
    transformers = _transformers(options["trivial"], tuple(options["providers"]), tuple(options["settings"]))
    return [*options["rules"], *transformers]


def run(model: bytes, inputs: dict[str, Any], options: dict[str, Any], disabled: Any, trace: Any) -> Any:
    return compiled(model, inputs, options, disabled, trace)(inputs)()


def compiled(model: bytes, inputs: dict[str, Any], options: dict[str, Any], disabled: Any, trace: Any) -> Any:
    import onnxruntime as ort

    ort.set_default_logger_severity(_FATAL)
    trace.phase("compile")
    left_out = [name for name in passes(options) if name not in options["only"]] if options["only"] else []
    disabled = [*disabled, *left_out, *options["without"]]
    if options["level"] == "ORT_DISABLE_ALL":
        session = _session(model, options, ())
    elif "tuning" in options:  # The same passes have been watched in an earlier pipeline.
        session = _session(model, options, disabled)
    elif options["saved"]:
        session = _session(model, options, disabled, create=reloaded_session)
    else:
        session = _watched_session(model, options, disabled, trace)
    require_providers(session, options["providers"])
    trace.phase("run")
    if any("float8" in output.type or "int4" in output.type for output in session.get_outputs()):
        raise NotImplementedError(NO_NUMPY_TYPE)
    quietly = ort.RunOptions()
    quietly.log_severity_level = _FATAL
    return executor(session, quietly)


def _session(
    model: bytes, setup: dict[str, Any], disabled: Any, severity: int = _FATAL, create: Any = create_session
) -> Any:
    """Return a session for a pipeline's options, which logs only what has this `severity`."""
    options = tuned(session_options(setup["level"], setup["settings"]), setup.get("tuning", {}))
    options.log_severity_level = severity
    return create(model, options, exact_providers(setup["providers"]), disabled)


# Watching passes


def _watched_session(model: bytes, options: dict[str, Any], disabled: Any, trace: Any) -> Any:
    """Return a session, and report the transformers and the probed rules that have changed the graph."""
    log: list[tuple[str, bool]] = []
    try:
        session = _logged_session(model, options, disabled, log)
    finally:
        fired = [name for name, modified in log if modified]
        trace.fired(fired)
    trace.fired(rule for rule in options["probe"] if _runner(rule) in fired and _fires(rule, model, options))
    return session


def _logged_session(model: bytes, options: dict[str, Any], disabled: Any, log: list[tuple[str, bool]]) -> Any:
    """Return a session. Even if that fails, `log` gets each transformer that ran, and whether it changed the graph."""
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
    """Return the transformers as the log names them, since they depend on the release and the processor."""
    log: list[tuple[str, bool]] = []
    setup = {"level": "ORT_ENABLE_ALL", "providers": providers, "settings": settings}
    _logged_session(trivial, setup, (), log)
    return [name for name in dict(log) if name not in RULE_RUNNERS]


def _runner(rule: str) -> str:
    """Return the transformer that applies a rule."""
    return RULE_RUNNERS[1] if rule.endswith("QuantRewrite") else RULE_RUNNERS[0]


def _fires(rule: str, model: bytes, options: dict[str, Any]) -> bool:
    """Return whether a rule changes the graph with no other beside it. One that needs another first is missed."""
    others = [name for name in options["rules"] if name != rule and _runner(name) == _runner(rule)]
    level = "ORT_ENABLE_BASIC" if _runner(rule) == RULE_RUNNERS[0] else "ORT_ENABLE_EXTENDED"
    log: list[tuple[str, bool]] = []
    with contextlib.suppress(Exception):
        _logged_session(model, {**options, "level": level}, [*others, *options["without"]], log)
    return (_runner(rule), True) in log

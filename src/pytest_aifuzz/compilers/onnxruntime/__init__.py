"""ONNX Runtime, unoptimised and with all optimisations."""

from __future__ import annotations

import os
import re
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import cache
from traceback import FrameSummary
from typing import Any

from ...core.backend import Backend, Pipeline
from ...core.case import Array, Case
from ...core.trace import Trace
from .passes import ALIASES, BROAD, RULE_RUNNERS, RULES, candidate_rules

_UNSUPPORTED = re.compile(
    r"NOT_IMPLEMENTED|is under development|is not a registered function/op|No corresponding Numpy type"
    r"|can't be converted to MLDataType|Unsupported model IR version|Failed to construct locale"
    r"|data type is not supported with"
)
#: Status codes, folders, line numbers and C++ signatures.
_BOILERPLATE = re.compile(
    r"\[ONNXRuntimeError\] : \d+ : \w+ : |Exception during initialization: |Non-zero status code returned "
    r"| Name:'[^']*' Status Message:|(?:[/\\][\w.+-]+)+[/\\]"
    r"|(?<=\.cc|\w\.h):\d+(?: [^()]*?onnxruntime::[^()]*\((?:[^()]|\([^()]*\))*\)"
    r"(?: const)?(?: \[with .*?\](?= ))?)?"
)
_TRANSFORMER = re.compile(r"GraphTransformer (\S+) modified: (\d)")
_SCRIPT = """\
def run(model, inputs):
    import onnxruntime as ort

    options = ort.SessionOptions()
    options.graph_optimization_level = getattr(ort.GraphOptimizationLevel, {level!r})
    options.intra_op_num_threads = 1
    session = ort.InferenceSession(model, options, providers=["CPUExecutionProvider"], enable_fallback=False)
    return session.run(None, inputs)"""


class OnnxRuntime(Backend):
    name = "onnxruntime"
    module = "onnxruntime"
    requirement = "pytest-aifuzz[onnxruntime]"
    broad_passes = BROAD
    pass_aliases = ALIASES

    def pipelines(self, case: Case) -> Sequence[Pipeline]:
        return [
            Pipeline("unoptimised", {"level": "ORT_DISABLE_ALL"}),
            Pipeline("optimised", {"level": "ORT_ENABLE_ALL"}),
        ]

    def run(self, case: Case, pipeline: Pipeline, trace: Trace) -> list[Array]:
        model, level = case.program.SerializeToString(), pipeline.options["level"]
        trace.phase("compile")
        if level == "ORT_DISABLE_ALL":
            session = _session(model, level)
        else:
            session, log = _logged_session(model, level, pipeline.disabled)
            fired = [name for name, modified in log if modified]
            trace.fired(fired)
            if RULE_RUNNERS.intersection(fired) and not pipeline.disabled:
                trace.fired(_rules_fired(model, candidate_rules(case.program)))
        trace.phase("run")
        return list(session.run(None, case.inputs, _quietly()))

    def is_unsupported(self, phase: str, message: str) -> bool:
        return bool(_UNSUPPORTED.search(message))

    def summarise(self, message: str) -> str:
        return _BOILERPLATE.sub("", super().summarise(message)).strip()

    def telling_frames(self, frames: list[FrameSummary]) -> list[FrameSummary]:
        return []

    def passes(self, pipeline: Pipeline) -> Sequence[str]:
        return () if pipeline.options["level"] == "ORT_DISABLE_ALL" else [*RULES, *_transformers()]

    def script(self, pipeline: Pipeline) -> str:
        return _SCRIPT.format(level=pipeline.options["level"])


def _session(model: bytes, level: str, disabled: Sequence[str] = (), severity: int = 4) -> Any:
    import onnxruntime as ort

    options = ort.SessionOptions()
    options.graph_optimization_level = getattr(ort.GraphOptimizationLevel, level)
    options.intra_op_num_threads = options.inter_op_num_threads = 1
    options.log_severity_level = severity
    # The fallback would retry without the disabled list.
    return ort.InferenceSession(
        model, options, ["CPUExecutionProvider"], disabled_optimizers=list(disabled), enable_fallback=False
    )


@cache
def _quietly() -> Any:
    import onnxruntime as ort

    ort.set_default_logger_severity(4)
    options = ort.RunOptions()
    options.log_severity_level = 4
    return options


@contextmanager
def _stderr_lines() -> Iterator[list[str]]:
    lines: list[str] = []
    with tempfile.TemporaryFile() as file:
        saved = os.dup(2)
        os.dup2(file.fileno(), 2)
        try:
            yield lines
        finally:
            os.dup2(saved, 2)
            os.close(saved)
        file.seek(0)
        lines.append(file.read().decode(errors="replace"))


def _logged_session(model: bytes, level: str, disabled: Sequence[str]) -> tuple[Any, list[tuple[str, bool]]]:
    with _stderr_lines() as log:
        session = _session(model, level, disabled, severity=1)
    return session, [(name, flag == "1") for name, flag in _TRANSFORMER.findall(log[0])]


@cache
def _transformers() -> list[str]:
    """Which there are depends on the release and the processor, so ask the log."""
    import onnx

    trivial = onnx.parser.parse_model(
        '<ir_version: 7, opset_import: ["": 13]> g (float x) => (float y) {y = Abs(x)}'
    )
    _, log = _logged_session(trivial.SerializeToString(), "ORT_ENABLE_ALL", ())
    return [name for name in dict(log) if name not in RULE_RUNNERS]


def _rules_fired(model: bytes, candidates: list[str]) -> Iterator[str]:
    """Try each rule on its own. One that needs another pass first is missed."""
    for rule in candidates:
        others = [*_transformers(), *(name for name in RULES if name != rule)]
        level = "ORT_ENABLE_EXTENDED" if rule.endswith("QuantRewrite") else "ORT_ENABLE_BASIC"
        with suppress(Exception):
            if any(
                modified and name in RULE_RUNNERS
                for name, modified in _logged_session(model, level, others)[1]
            ):
                yield rule

"""OpenVINO, with every setting that trades accuracy for speed switched off."""

from __future__ import annotations

import re
import sys
from collections.abc import Mapping, Sequence
from contextlib import closing
from traceback import FrameSummary
from types import MappingProxyType
from typing import Any

from msgspec.structs import replace

from ...core.case import Array, Case
from ...core.context import RunContext
from ...core.errors import choose
from ...core.format import load_format
from ...core.pipeline import PRODUCTION, THREADS, USUAL_CONDITIONS, Condition, Pipeline, RunPlan
from ...core.source import call_source, runner_source
from ...remote.interpreter import RemoteInterpreter
from ..driven import DrivenBackend, trivial_onnx
from . import driver
from .messages import UNSUPPORTED
from .routes import ROUTES

#: Lines that only say how the error travelled.
_WRAPPING = re.compile(
    r"Exception from \S+$|Check '.*' failed at \S+$|While validating|FrontEnd API failed|Summary:|To facilitate"
    r"|Model wasn't fully converted|Errors during ONNX translation|-- \w+.* with a message:|-- Conversion is failed"
    r"|Shape inference input shapes|Exception happened during conversion|-- normalize step failed"
)
#: The nodes that a pass had matched when it failed.
_MATCHED = re.compile(r"(?<=\]) END: node: .{0,2000}? CALLBACK HAS THROWN: ")
#: What the error of a run gains on its way out of its node, and out of the asynchronous request.
_OF_A_RUN = re.compile(
    r"\[CPU\] \w+ node with name '[^']*' (?=Check '|Exception from )|^Node \S+ of type \w+$|^Caught exception: ",
    re.MULTILINE,
)
_SOURCE = re.compile(r"(?:from|at) \S*?([\w.]+):\d+:")
_CONVERTER = re.compile(r"(?:<Node\(|with schema aten::)(\w+)")
#: By condition, the properties of the CPU plugin that it stands for. All of them must keep values.
_PROPERTIES: dict[str, dict[str, Any]] = {
    "throughput": {"PERFORMANCE_HINT": "THROUGHPUT"},
    "no kernel cache": {"CPU_RUNTIME_CACHE_CAPACITY": "0"},
    # For latency, it would leave the second processor of each core idle.
    THREADS: {"INFERENCE_NUM_THREADS": 3, "ENABLE_HYPER_THREADING": True, "ENABLE_CPU_PINNING": False},
}
#: By condition, the argument of `driver.executor` that it switches on.
_STORAGE = {"saved as IR": "ir", "model cache": "blob"}
_CONDITIONS = {
    "saved as IR": Condition("when the model is saved as IR and read again", "the imported model", share=0.5),
    "model cache": Condition("when the compiled model is exported and imported", "the first one", share=0.3),
    "throughput": Condition("with PERFORMANCE_HINT=THROUGHPUT", "the default", share=0.15),
    "no kernel cache": Condition("with CPU_RUNTIME_CACHE_CAPACITY=0", "the default", share=0.1),
    **USUAL_CONDITIONS,
}


def _with_trivial_model(pipeline: Pipeline) -> dict[str, Any]:
    """Return the pipeline's options, and a model on which the driver can try what the release does."""
    return {**pipeline.options, "trivial": trivial_onnx()}


class OpenVino(DrivenBackend):
    """The backend of OpenVINO. It has one pipeline for ONNX, and one for each route from torch and Keras."""

    name = "openvino"
    module = "openvino"
    requirement = "pytest-aifuzz[openvino]"
    formats = ("onnx", "torch", "keras")
    driver = driver
    routes = ROUTES
    defaults = MappingProxyType({"device": "CPU"})
    narrows_float64 = True
    narrows_int64 = True
    thin_python = True
    _blame_labels = False
    _blames_importer = True

    def load(self) -> None:
        super().load()
        if self.options["device"] != "CPU":
            # Listing devices starts threads, so it is done elsewhere.
            with closing(RemoteInterpreter(self._python or sys.executable, driver, timeout=120)) as elsewhere:
                present = elsewhere.call("devices")
            names = {*present, *(name.partition(".")[0] for name in present)}
            self.options["device"] = choose("device", self.options["device"], names)

    def pipelines(self, case: Case) -> Sequence[Pipeline]:
        config: dict[str, Any] = {"INFERENCE_PRECISION_HINT": "f32", "EXECUTION_MODE_HINT": "ACCURACY"}
        if self.options["device"] == "CPU":
            config["INFERENCE_NUM_THREADS"] = 1
        options = {"device": self.options["device"], "config": config}
        return self.route_pipelines(case.format, **options) or [Pipeline("default", options)]

    def passes(self, pipeline: Pipeline) -> Sequence[str]:
        names = self._call("passes", _with_trivial_model(pipeline))
        return [name for name in names if not (pipeline.export and name == driver.IMPORTER)]

    def run(self, case: Case, pipeline: Pipeline, trace: RunContext) -> list[Array]:
        pipeline = self._without_disabled(pipeline)
        # What fired matters only for the totals.
        if not (pipeline.export or trace.run_options.focus):
            pipeline = replace(pipeline, options=_with_trivial_model(pipeline))
        return super().run(case, pipeline, trace)

    def _without_disabled(self, pipeline: Pipeline) -> Pipeline:
        """Return the pipeline with the properties that switch its disabled passes off."""
        if not pipeline.disabled:
            return pipeline
        config = self._call("config_without", _with_trivial_model(pipeline), pipeline.disabled)
        return replace(pipeline, options={**pipeline.options, "config": config})

    def _conditions(self, case: Case) -> Mapping[str, Condition]:
        on_cpu = self.options["device"] == "CPU"
        # Before 2024, the Python interface had other ways to store a model.
        left_out = {*(() if on_cpu else _PROPERTIES), *(() if self._stores_models else _STORAGE)}
        return {name: each for name, each in _CONDITIONS.items() if name not in left_out}

    @property
    def _stores_models(self) -> bool:
        return int(self.versions()["openvino"].split(".")[0]) >= 2024

    def _production(self, case: Case, conditions: tuple[str, ...]) -> Pipeline:
        options = self.pipelines(case)[-1].options
        for name in conditions:
            options = options | {"config": options["config"] | _PROPERTIES.get(name, {})}
        options = options | {_STORAGE[name]: True for name in conditions if name in _STORAGE}
        return Pipeline(PRODUCTION, options, conditions=conditions)

    def _run_in_turn(
        self, case: Case, pipeline: Pipeline, plan: RunPlan, trace: RunContext
    ) -> list[tuple[list[Array], int]]:
        return super()._run_in_turn(case, self._without_disabled(pipeline), plan, trace)

    def _production_script(self, case: Case, pipeline: Pipeline) -> str:
        call = call_source(driver.executor, "ov.Core()", "model", **pipeline.options)
        return runner_source([driver.executor], ["import openvino as ov", f"return {call}"], name="compiled")

    def watched_passes(self, format: str) -> Sequence[str]:
        if format != "onnx":
            return ()
        (pipeline,) = self.pipelines(load_format(format).trivial())
        return list(self._call("watched", _with_trivial_model(pipeline)))

    def is_unsupported(self, phase: str, message: str) -> bool:
        return bool(UNSUPPORTED[phase].search(message))

    def summarise(self, message: str) -> str:
        message = _MATCHED.sub(" ", _OF_A_RUN.sub("", message))
        lines = [line for line in map(str.strip, message.splitlines()) if line and not _WRAPPING.match(line)]
        sources = _SOURCE.findall(message)
        # Every converter builds elementwise operators, so that check does not say whose mistake it is.
        converter = _CONVERTER.findall(message)[:1] if sources[-1:] == ["elementwise_args.cpp"] else []
        return ": ".join([*(f"converting {name.lower()}" for name in converter), *sources[-1:], *lines[:1]])

    def telling_frames(self, frames: list[FrameSummary]) -> list[FrameSummary]:
        return []

    def script(self, pipeline: Pipeline) -> str:
        device, config = pipeline.options["device"], pipeline.options["config"]
        call = call_source(
            driver.compile_and_run, "ov.Core()", "model", "inputs", device=device, config=config
        )
        return runner_source([driver.compile_and_run], ["import openvino as ov", f"return {call}"])

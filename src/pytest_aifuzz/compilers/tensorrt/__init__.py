"""TensorRT. Without a GPU it only parses and builds, which tests for crashes, shapes and dtypes."""

from __future__ import annotations

import sys
from collections.abc import Sequence
from contextlib import closing
from ctypes import CDLL
from importlib import util
from traceback import FrameSummary
from types import MappingProxyType
from typing import Any

from ...core import notices
from ...core.backend import Code
from ...core.case import Array, Case
from ...core.context import RunContext
from ...core.errors import HarnessError, RemoteError, Unevaluable, Unsupported, choose
from ...core.format import load_format
from ...core.installation.extras import pip_command
from ...core.messages import headline
from ...core.pipeline import Pipeline
from ...core.source import call_source, runner_source
from ...remote.interpreter import InterpreterDied, RemoteInterpreter
from ..driven import DrivenBackend, trivial_onnx
from . import driver, messages

_LIBRARIES = ("tensorrt_rtx", "tensorrt")


class TensorRt(DrivenBackend):
    """The backend of TensorRT and of TensorRT for RTX. Neither has passes that can be switched off."""

    name = "tensorrt"
    module = "tensorrt_rtx"
    requirement = "pytest-aifuzz[tensorrt]"
    formats = ("onnx", "torch", "keras")
    through_onnx = ("torch", "keras")
    driver = driver
    timeout = 30.0
    defaults = MappingProxyType({"library": "auto"})
    narrows_float64 = True
    thin_python = True

    _library = ""
    _gpu = False

    def installed(self) -> bool:
        return self._python is not None or any(map(util.find_spec, _LIBRARIES))

    def versions(self) -> dict[str, str]:
        if self._versions is None:
            self._versions = self.inquire(
                "load", choose("library", self.options["library"], ("auto", *_LIBRARIES))
            )
        return self._versions or {}

    def load(self) -> None:
        self._library = next(iter(self.versions()))
        self._gpu = self._can_use_gpu()
        if self._library == "tensorrt" and not self._gpu:
            raise HarnessError(
                f"tensorrt needs a GPU even to build; without one, run: {pip_command(self.requirement)}"
            )

    def _can_use_gpu(self) -> bool:
        """Return whether the library runs a trivial model on a GPU, and warn of one that it cannot use."""
        try:
            CDLL("libcuda.so.1")
        except OSError:
            return False
        inputs = load_format("onnx").trivial().inputs
        options = {"library": self._library, "execute": True}
        # Asking starts CUDA, which children could then not use, so it is done elsewhere.
        with closing(RemoteInterpreter(self._python or sys.executable, driver, timeout=120)) as elsewhere:
            try:
                if not elsewhere.call("has_gpu"):
                    return False
                elsewhere.call("run", trivial_onnx(), inputs, options, (), trace=RunContext())
            except (RemoteError, InterpreterDied) as error:
                notices.warn(f"{self._library} cannot use this GPU, so no engine is run: {headline(error)}")
                return False
        return True

    def code(self) -> Code:
        return Code(_LIBRARIES, ("*tensorrt*.so*", "libnvinfer.so*", "libnvonnxparser.so*"))

    def pipelines(self, case: Case) -> Sequence[Pipeline]:
        if not self._library:
            self.load()
        return [Pipeline("default", {"library": self._library, "execute": self._gpu}, runs=self._gpu)]

    def run(self, case: Case, pipeline: Pipeline, trace: RunContext) -> list[Array]:
        try:
            results: list[Any] = super().run(case, pipeline, trace)
        except Exception as error:
            # From another interpreter, only the name of an error's class arrives.
            kind = type(error).__name__
            if kind == driver.GpuUnavailableError.__name__:
                raise HarnessError(f"{self.name} cannot use the GPU: {error}") from error
            if kind == driver.CudaContextLostError.__name__:
                self.close()
                trace.observations.needs_new_process = self._python is None
            # A backend's module is imported to see whether it is installed, and this one loads onnx.
            from .limits import documented_limit

            if limit := documented_limit(case, str(error)):
                raise Unsupported(limit) from error
            raise
        if pipeline.runs:
            return results
        try:
            expected = case.expected
        except Unevaluable:
            expected = []
        return driver.zeros_of(results, expected)

    def is_unsupported(self, phase: str, message: str) -> bool:
        return messages.states_a_limit(phase, message)

    def summarise(self, message: str) -> str:
        return messages.summary(message)

    def telling_frames(self, frames: list[FrameSummary]) -> list[FrameSummary]:
        return []

    def script(self, pipeline: Pipeline) -> str:
        on_gpu = pipeline.options["execute"]
        parse = call_source(driver.ParsedModel, "model", library=pipeline.options["library"], on_gpu=on_gpu)
        if on_gpu:
            return runner_source(
                [
                    driver.ParsedModel,
                    driver.configure_for_gpu,
                    driver.build,
                    driver.first_gpu,
                    driver.execute,
                ],
                [
                    "with first_gpu() as memory:",
                    f"    parsed = {parse}",
                    "    return execute(parsed, build(parsed, inputs, configure_for_gpu), inputs, memory)",
                ],
            )
        return runner_source(
            [driver.ParsedModel, driver.build, driver.output_types, driver.zeros_of],
            [
                f"parsed = {parse}",
                "build(parsed, inputs)",
                "# Without a GPU, only the types of the outputs can be compared.",
                "return zeros_of(output_types(parsed), list(globals().get('expected', {}).values()))",
            ],
        )

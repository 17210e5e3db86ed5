"""TensorRT. Without a GPU it only parses and builds, which tests for crashes, shapes and dtypes."""

from __future__ import annotations

import inspect
import re
import sys
from collections.abc import Sequence
from contextlib import closing, suppress
from ctypes import CDLL
from importlib import util
from traceback import FrameSummary
from types import MappingProxyType
from typing import Any

from ...core.backend import Code, Pipeline
from ...core.case import Array, Case
from ...core.driven import DrivenBackend
from ...core.errors import HarnessError, Unevaluable, choose
from ...core.extras import pip_command
from ...core.interpreter import Interpreter
from ...core.trace import Trace
from . import driver
from .messages import INTERNAL, UNSUPPORTED

_LIBRARIES = ("tensorrt_rtx", "tensorrt")
#: The log repeats an error at each level. The first in this form is the cause.
_CAUSE = re.compile(r"Error Code \d+: (?:Internal Error|Myelin) \((.{1,3000}?) In \w+ at /", re.DOTALL)
_BOILERPLATE = re.compile(r"^In node -?\d+ with name:.*? and operator: |Error Code \d+: |/\S+/|node_of_\w+:?")
_ADAPTER = """

class Quiet:
    def phase(self, name):
        pass


build_and_run = run


def run(model, inputs):
    results = build_and_run(model, inputs, {options!r}, (), Quiet())
    if {options[execute]!r}:
        return results
    wanted = list(globals().get("expected", {{}}).values())
    return [
        np.zeros([n if n >= 0 else want.shape[axis] for axis, n in enumerate(shape)], dtype)
        for (dtype, shape), want in zip(results, wanted)
    ]"""


class TensorRt(DrivenBackend):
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
        with suppress(OSError):
            CDLL("libcuda.so.1")
            # Asking starts CUDA, which children could then not use, so it is done elsewhere.
            with closing(Interpreter(self._python or sys.executable, driver, timeout=120)) as elsewhere:
                self._gpu = elsewhere.call("has_gpu")
        if self._library == "tensorrt" and not self._gpu:
            raise HarnessError(
                f"tensorrt needs a GPU even to build; without one, run: {pip_command(self.requirement)}"
            )

    def code(self) -> Code:
        return Code(_LIBRARIES, ("*tensorrt*.so*", "libnvinfer.so*", "libnvonnxparser.so*"))

    def pipelines(self, case: Case) -> Sequence[Pipeline]:
        if not self._library:
            self.load()
        return [Pipeline("default", {"library": self._library, "execute": self._gpu}, runs=self._gpu)]

    def run(self, case: Case, pipeline: Pipeline, trace: Trace) -> list[Array]:
        import numpy as np

        results: list[Any] = super().run(case, pipeline, trace)
        if pipeline.runs:
            return results
        try:
            shapes = [y.shape for y in case.expected]
        except Unevaluable:
            shapes = []
        outputs = []
        for index, (dtype, shape) in enumerate(results):
            # An extent that only a run would give cannot be wrong yet.
            known = (
                shapes[index]
                if index < len(shapes) and len(shapes[index]) == len(shape)
                else [1] * len(shape)
            )
            outputs.append(np.zeros([n if n >= 0 else m for n, m in zip(shape, known, strict=True)], dtype))
        return outputs

    def is_unsupported(self, phase: str, message: str) -> bool:
        if INTERNAL.search(message):
            return "not supported" in self.summarise(message)
        return bool(UNSUPPORTED[phase].search(message))

    def summarise(self, message: str) -> str:
        cause = _CAUSE.search(message)
        text = cause[1].rpartition("Error is:")[2] if cause else super().summarise(message)
        return _BOILERPLATE.sub("", " ".join(text.split()))

    def telling_frames(self, frames: list[FrameSummary]) -> list[FrameSummary]:
        return []

    def script(self, pipeline: Pipeline) -> str:
        source = inspect.getsource(driver).partition("from __future__ import annotations\n")[2]
        return source.strip() + "\n" + _ADAPTER.format(options=pipeline.options)

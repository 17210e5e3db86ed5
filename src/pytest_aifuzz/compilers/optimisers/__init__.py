"""The tools that optimise an ONNX model into another: onnxoptimizer, onnxsim, onnxslim and onnxscript."""

from __future__ import annotations

import re
from collections.abc import Sequence

from ...core.backend import Code
from ..driven import trivial_onnx
from .base import NativeOptimiser, Optimiser
from .drivers import onnxoptimizer, onnxscript, onnxsim, onnxslim

#: What onnxoptimizer has, and so onnxsim, which is built on it.
_TIDYING = ("eliminate_deadend", "eliminate_unused_initializer", "eliminate_duplicate_initializer")
_BROAD = frozenset({"eliminate_nop_with_unit"})
_UNKNOWN_DTYPE = re.compile("no supported data type|Unknown tensor data type")
#: The folder and the line of a failed assertion in native code.
_PLACE = re.compile(
    r"(?:[/\\]?[\w.+-]+[/\\])+(?=\w+\.(?:h|cc|cpp):)|(?<=\.h):\d+|(?<=\.cc):\d+|(?<=\.cpp):\d+"
)


class OnnxOptimizer(NativeOptimiser):
    """onnxoptimizer, with its default list of passes."""

    name = "onnxoptimizer"
    module = "onnxoptimizer"
    requirement = "pytest-aifuzz[onnxoptimizer]"
    driver = onnxoptimizer
    tidying_passes = _TIDYING
    broad_passes = _BROAD

    def is_unsupported(self, phase: str, message: str) -> bool:
        return bool(_UNKNOWN_DTYPE.search(message))

    def summarise(self, message: str) -> str:
        return _PLACE.sub("", super().summarise(message)[:4000])


class OnnxSim(NativeOptimiser):
    """onnxsim's `simplify`."""

    name = "onnxsim"
    module = "onnxsim"
    requirement = "pytest-aifuzz[onnxsim]"
    driver = onnxsim
    folds_with = "ONNX Runtime"
    freezes_defaults = True
    tidying_passes = _TIDYING
    broad_passes = _BROAD | {onnxsim.SHAPE_INFERENCE, onnxsim.CONSTANT_FOLDING}

    def _idle_passes(self, program: bytes, disabled: Sequence[str]) -> Sequence[str]:
        return list(self._call("idle_passes", program, disabled, trivial_onnx()))

    def is_unsupported(self, phase: str, message: str) -> bool:
        return onnxsim.TOO_NEW in message or bool(_UNKNOWN_DTYPE.search(message))

    def summarise(self, message: str) -> str:
        return _PLACE.sub("", super().summarise(message)[:4000])


class OnnxSlim(Optimiser):
    """onnxslim's `slim`."""

    name = "onnxslim"
    module = "onnxslim"
    requirement = "pytest-aifuzz[onnxslim]"
    driver = onnxslim
    folds_with = "ONNX Runtime"
    freezes_defaults = True
    broad_passes = frozenset({onnxslim.SHAPE_INFERENCE, onnxslim.CONSTANT_FOLDING, "dead_node_elimination"})


class OnnxScript(Optimiser):
    """onnxscript's `optimizer.optimize`."""

    name = "onnxscript"
    module = "onnxscript"
    requirement = "pytest-aifuzz[onnxscript]"
    driver = onnxscript
    folds_with = "onnx's evaluator"
    tidying_passes = ("NameFixPass", "OutputFixPass", "RemoveUnusedOpsetsPass", "RemoveUnusedNodesPass")
    broad_passes = frozenset({"FoldConstantsPass"})

    def code(self) -> Code:
        return Code(("onnxscript", "onnx_ir"), ())

"""Inductor, the compiler behind `torch.compile`."""

from __future__ import annotations

import os
import re
import shutil
import sys
from collections.abc import Sequence
from typing import Any

from msgspec.structs import replace

from ...core.case import Array, Case
from ...core.context import RunContext
from ...core.errors import HarnessError
from ...core.format import load_format
from ...core.pipeline import Pipeline
from ..driven import DrivenBackend
from ..route import Route, phase
from . import driver

#: The layers of `torch.compile` in running order, each with the backend that stops just before it.
_LAYERS = {"AOTAutograd": "eager", "Decompositions": "aot_eager", "Inductor": "aot_eager_decomp_partition"}
#: Dynamo says so when it meets what it cannot put into one graph.
_UNSUPPORTED = re.compile(
    r"^(Unsupported|UserError|NotImplementedError)\b|DynamicOutputShapeException|DataDependentOutputException"
    r"|GuardOnDataDependentSymNode|UnsupportedOperatorException"
)


def compile_and_run(model: Any, inputs: dict[str, Array], backend: str = "inductor") -> list[Array]:
    """Compile a module as one graph, without caches, and return its outputs."""
    import torch

    torch.compiler.reset()
    tensors = list(map(torch.tensor, inputs.values()))
    for tensor, axes in zip(tensors, getattr(model, "free_axes", ()), strict=False):
        torch._dynamo.maybe_mark_dynamic(tensor, axes)
    options: Any = {"compile_threads": 1, "fx_graph_cache": False} if backend == "inductor" else None
    phase("compile")
    with torch.no_grad():
        results = torch.compile(model, backend=backend, fullgraph=True, dynamic=False, options=options)(
            *tensors
        )
    return [y.numpy(force=True) for y in (results if isinstance(results, tuple) else [results])]


class Inductor(DrivenBackend):
    """The backend of `torch.compile`. Its "passes" are the layers, and disabling one stops before it."""

    name = "inductor"
    module = "torch"
    requirement = "pytest-aifuzz[torch]"
    formats = ("torch",)
    driver = driver
    routes = (Route("default", "torch", "module", compile_and_run, modules=["torch._inductor.compile_fx"]),)
    broad_passes = frozenset(_LAYERS)
    timeout = 60.0

    def load(self) -> None:
        super().load()
        wanted = os.environ.get("CXX") or ("clang++" if sys.platform == "darwin" else "g++")
        if not shutil.which(wanted):
            raise HarnessError(f"inductor needs the C++ compiler {wanted}; install it, or set CXX")

    def start(self) -> None:
        """Build a trivial program. The first build probes the processor and precompiles headers, for half a minute."""
        if self._python and self._interpreter:
            return
        super().start()
        case = load_format("torch").trivial()
        try:
            self.run(case, self.pipelines(case)[0], RunContext())
        except Exception as error:
            raise HarnessError(f"inductor cannot build even a trivial program here: {error}") from None

    def pipelines(self, case: Case) -> Sequence[Pipeline]:
        return self.route_pipelines("torch")

    def passes(self, pipeline: Pipeline) -> Sequence[str]:
        return list(_LAYERS)

    def run(self, case: Case, pipeline: Pipeline, trace: RunContext) -> list[Array]:
        backend = next((before for name, before in _LAYERS.items() if name in pipeline.disabled), "inductor")
        return super().run(case, replace(pipeline, options={"backend": backend}), trace)

    def is_unsupported(self, phase: str, message: str) -> bool:
        return bool(_UNSUPPORTED.search(message))

    def summarise(self, message: str) -> str:
        return super().summarise(message.removeprefix("backend='inductor' raised:"))

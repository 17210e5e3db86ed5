"""Defines what the TVM backend needs for each kind of program: ONNX, a library's program, Relax and TIR."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

from ...core.case import Array, Case
from ...core.context import RunContext
from ...core.pipeline import Condition, Pipeline, RunPlan
from ...core.run_options import RunOptions
from ..driven import DrivenBackend

if TYPE_CHECKING:
    from . import Tvm

#: The option of a pipeline whose success alone does not make a pass of the case. Findings store it.
PRELIMINARY = "preliminary"


class Handler(ABC):
    """Does the backend's work for one kind of program. Each method stands for the one of `Backend` of that name.

    By default it runs a case as any `DrivenBackend` does.
    """

    def __init__(self, backend: Tvm) -> None:
        self.backend = backend

    @abstractmethod
    def pipelines(self, case: Case, run_options: RunOptions) -> Sequence[Pipeline]: ...

    @abstractmethod
    def script(self, case: Case, pipeline: Pipeline) -> str | None: ...

    def plainest(self, case: Case) -> Pipeline:
        return self.pipelines(case, RunOptions())[0]

    def variants(self, case: Case, pipeline: Pipeline) -> Sequence[Case]:
        return [case]

    def passes(self, pipeline: Pipeline) -> Sequence[str]:
        return DrivenBackend.passes(self.backend, pipeline)

    def watched_passes(self) -> Sequence[str]:
        return ()

    def run(self, case: Case, pipeline: Pipeline, trace: RunContext) -> list[Array]:
        return DrivenBackend.run(self.backend, case, pipeline, trace)

    def conditions(self, case: Case) -> Mapping[str, Condition]:
        return {}

    def production(self, case: Case, conditions: tuple[str, ...]) -> Pipeline | None:
        return None

    def production_of_route(
        self, case: Case, route: Pipeline, conditions: tuple[str, ...]
    ) -> Pipeline | None:
        return None

    def run_in_turn(
        self, case: Case, pipeline: Pipeline, plan: RunPlan, trace: RunContext
    ) -> list[tuple[list[Array], int]]:
        return DrivenBackend._run_in_turn(self.backend, case, pipeline, plan, trace)

    def production_script(self, case: Case, pipeline: Pipeline) -> str:
        raise NotImplementedError

"""Runs a wrong result's case in other interpreters: on other compilers, and on the same one once more."""

from __future__ import annotations

import time
from collections.abc import Sequence
from contextlib import suppress

import numpy as np

from ..core import registry
from ..core.arrays import pack, unpack
from ..core.backend import Backend
from ..core.case import Array, Case
from ..core.context import RunContext
from ..core.errors import HarnessError, Unevaluable, Unsupported, UsageError
from ..core.format import format_of
from ..core.installation.built_ins import SECOND_OPINION_ORDER
from ..core.outcome import Failed, FailureSite, Tolerance, Verdict
from ..core.target import FuzzTarget
from ..oracles.compiler_copy import CompilerCopy
from ..oracles.likeness import arrays_alike, outputs_alike
from ..oracles.outputs import compare
from ..oracles.pipeline_runner import PipelineRunner
from .investigation import Investigation
from .shrink import Stop

_SECONDS = 60


class SecondOpinion:
    """Asks other compilers about a wrong result. Each runs in a process of its own, started when it is first asked."""

    def __init__(self, target: FuzzTarget) -> None:
        #: The compiler under test once more.
        self.compiler_copy = CompilerCopy(target.backend)
        self._waiting = [
            name
            for name in dict.fromkeys([*SECOND_OPINION_ORDER, *registry.compiler_names()])
            if name != target.name
        ]
        self._target = target
        self._backends: list[Backend] = []

    def agreeing(self, investigation: Investigation, cutoff: float) -> tuple[str, ...]:
        """Return the compilers that give the same result, if none gives the reference's. Raises `Stop` past `cutoff`."""
        failure, outputs = (
            investigation.failure,
            [unpack(y) for y in investigation.outcome.observations.outputs],
        )
        if failure.verdict is not Verdict.MISMATCH or not failure.site.compiler or not outputs:
            return ()
        # Each of these shows that the compiler disagrees with itself, or with its base.
        if investigation.blame or failure.key or failure.conditions or investigation.regression:
            return ()
        if investigation.run_options.equivalents or investigation.run_options.without_reference:
            return ()
        if format_of(investigation.case).settled_by_standard(investigation.case, outputs):
            return ()
        return tuple(self._against_reference(investigation, outputs, cutoff))

    def is_steady(self, investigation: Investigation) -> bool:
        """Say whether the wrong outputs are the same in every process. Forks share their addresses, and so their garbage."""
        failure, outputs = investigation.failure, investigation.outcome.observations.outputs
        if not (
            investigation.steady
            and outputs
            and failure.site.pipeline
            and not failure.site.pipeline.export
            and self.compiler_copy.backend
        ):
            return investigation.steady
        with suppress(Failed, Unsupported, HarnessError, UsageError):
            theirs = PipelineRunner(self.compiler_copy.backend, RunContext()).run(
                investigation.case, failure.site.pipeline
            )
            return outputs_alike(failure, outputs, [pack(np.asarray(y)) for y in theirs])
        return False

    def _against_reference(
        self, investigation: Investigation, outputs: Sequence[Array], cutoff: float
    ) -> list[str]:
        """Return the compilers that give `outputs` too, or none if one of them agrees with the reference."""
        case, agreeing = investigation.case, []
        index = 0
        while backend := self._backend(index):
            index += 1
            backend._run_apart(min(_SECONDS, max(cutoff - time.monotonic(), 0.01)))
            if (theirs := self._run(backend, case)) is None:
                if time.monotonic() > cutoff:
                    raise Stop
                continue
            with suppress(Failed, Unevaluable):
                compare(case, theirs, FailureSite(), Tolerance(), RunContext())
                investigation.right_on = backend.name
                return []
            if all(isinstance(y, np.ndarray) for y in theirs) and arrays_alike(theirs, outputs):
                agreeing.append(backend.name)
        return agreeing

    def _backend(self, index: int) -> Backend | None:
        """Return the compiler at this place among those that can be asked, or None if there are no more."""
        while index >= len(self._backends) and self._waiting:
            name = self._waiting.pop(0)
            with suppress(UsageError):
                backend = registry.load_backend(name, self._target.setups.get(name))
                if backend.installed() and backend._run_apart(_SECONDS):
                    self._backends.append(backend)
        return self._backends[index] if index < len(self._backends) else None

    def _run(self, backend: Backend, case: Case) -> list[Array] | None:
        """Return another compiler's unoptimised outputs, or None if it has no opinion."""
        # A compiler that narrows float64 agrees with any other that loses precision, and proves nothing.
        narrowed = backend.narrows_float64 and any(
            y.dtype == "float64" for y in format_of(case).tensors(case)
        )
        with suppress(Failed, Unsupported, HarnessError, UsageError):
            if case.format in backend.formats and not narrowed and backend.pipelines(case)[0].runs:
                return PipelineRunner(backend, RunContext()).run_unoptimised(case)
        return None

    def close(self) -> None:
        self.compiler_copy.close()
        for backend in self._backends:
            backend.close()

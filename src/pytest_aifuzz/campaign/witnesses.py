"""Asks other compilers before a difference from the reference is held against one."""

from __future__ import annotations

import math
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress

from ..core import registry
from ..core.arrays import unpack
from ..core.backend import Backend, Setup
from ..core.case import Array, Case, format_of
from ..core.errors import HarnessError, Unevaluable, Unsupported, UsageError
from ..core.outcome import Failed, Outcome, Place, Tolerance, Verdict
from ..oracles import numerics
from ..oracles.compiler import Compiler
from ..oracles.outputs import compare
from ..triage.investigation import Investigation
from ..triage.shrink import Stop

_SECONDS = 60
#: Others follow by name. The first that sides with the reference ends the hearing, so the quick ones lead.
_ORDER = ("onnxruntime", "openvino", "tvm")
#: Two compilers that both differ from the reference do not round alike.
_ALIKE = Tolerance(rtol=1e-3, atol=1e-6)


class Witnesses:
    """Each runs in a process of its own, started when it is first asked."""

    def __init__(self, accused: str, setups: Mapping[str, Setup]) -> None:
        self._waiting = [
            name for name in dict.fromkeys([*_ORDER, *registry.compiler_names()]) if name != accused
        ]
        self._setups = setups
        self._backends: list[Backend] = []

    def doubt(self, study: Investigation, cutoff: float = math.inf) -> Outcome | None:
        """The outcome if the reference, and not the compiler, is wrong. Raises `Stop` past `cutoff`."""
        failure = study.failure
        if failure.verdict is not Verdict.MISMATCH or not study.outputs or study.blame or failure.key:
            return None
        if study.case.format != "onnx":  # The library that defines the operator is the reference.
            return None
        if not (names := self._against_reference(study.case, [unpack(y) for y in study.outputs], cutoff)):
            return None
        ops = "+".join(dict.fromkeys(format_of(study.case).ops(study.case)))[:80]
        agreeing = " and ".join(sorted([failure.place.compiler, *names]))
        return Outcome(Verdict.UNDEFINED, reason=f"{agreeing} agree against the reference on {ops}")

    def _against_reference(self, case: Case, outputs: Sequence[Array], cutoff: float) -> list[str]:
        """Those that give `outputs` too, unless one of them agrees with the reference."""
        agreeing = []
        index = 0
        while backend := self._backend(index):
            index += 1
            backend._stand_by(min(_SECONDS, max(cutoff - time.monotonic(), 0.01)))
            if (theirs := self._run(backend, case)) is None:
                if time.monotonic() > cutoff:
                    raise Stop
                continue
            with suppress(Failed, Unevaluable):
                compare(case, theirs, Place(), Tolerance())
                return []
            if len(theirs) == len(outputs) and all(map(_alike, theirs, outputs)):
                agreeing.append(backend.name)
        return agreeing

    def _backend(self, index: int) -> Backend | None:
        while index >= len(self._backends) and self._waiting:
            name = self._waiting.pop(0)
            with suppress(UsageError):
                backend = registry.load_backend(name, self._setups.get(name))
                if backend.installed() and backend._stand_by(_SECONDS):
                    self._backends.append(backend)
        return self._backends[index] if index < len(self._backends) else None

    def _run(self, backend: Backend, case: Case) -> list[Array] | None:
        # A compiler that narrows float64 agrees with any other that loses precision, and proves nothing.
        narrowed = backend.narrows_float64 and any(
            y.dtype == "float64" for y in format_of(case).tensors(case)
        )
        with suppress(Failed, Unsupported, HarnessError, UsageError):
            if case.format in backend.formats and not narrowed and backend.pipelines(case)[0].runs:
                return Compiler(backend)._baseline(case)
        return None

    def close(self) -> None:
        for backend in self._backends:
            backend.close()


def _alike(one: Array, other: Array) -> bool:
    return (one.shape, one.dtype) == (other.shape, other.dtype) and numerics.close(one, other, _ALIKE)

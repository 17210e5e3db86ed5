"""Judges a case, and notes what else the engine asked to know about the code under test."""

from __future__ import annotations

from contextlib import suppress
from functools import cached_property

from ..core.backend import Backend, Code, CoverageProbes
from ..core.case import Case
from ..core.context import RunContext
from ..core.format import format_of
from ..core.outcome import Outcome
from ..coverage.branches import BranchTracer, SupportModules, is_one_of
from ..coverage.probes import Probes
from ..oracles.user_code import Body
from ..oracles.verdicts import judge


class Observer:
    """Judges the cases of one process, and keeps its coverage probes between them."""

    def __init__(self, body: Body, backend: Backend | None) -> None:
        self._body = body
        self._backend = backend
        self._armed: tuple[str, ...] = ()

    @cached_property
    def _probes(self) -> CoverageProbes:
        if self._backend is None:
            return Probes((), (), False)
        return self._backend._remote_probes() or Probes(*Code(*self._backend.code()))

    def judge(self, case: Case, context: RunContext) -> Outcome:
        """Return the outcome of a case, with the code that it has reached and the list of passes if they are wanted."""
        run_options, seen = context.run_options, context.observations
        if run_options.probes != self._armed:
            self._armed = run_options.probes
            self._probes.watch(run_options.probes)
        if run_options.probes and not self._backend and isinstance(self._probes, Probes):
            context.packages = self._probes.lines.packages
        outcome = self._traced(case, context)
        if run_options.probes:
            seen.reached, seen.missing, seen.disturbed_by_probes = self._probes.collect()
        if run_options.list_passes and self._backend:
            # A compiler that is too broken to answer says so through its cases.
            seen.watched = []
            with suppress(Exception):
                seen.watched = list(self._backend.watched_passes(case.format))
        return outcome

    def _traced(self, case: Case, context: RunContext) -> Outcome:
        """Judge the case, and note its branches in the code that the engine has asked about."""
        tracing = context.run_options.tracing
        if not (tracing and (tracing.files or tracing.body)):
            return judge(self._body, case, context)
        is_support = SupportModules(format_of(case).support_modules)

        def is_traced(module: str, file: str) -> bool:
            return is_one_of(file, tracing.files) or (tracing.body and not is_support(module))

        tracer = BranchTracer(is_traced, exhaustive=True)
        with tracer.tracing():
            outcome = judge(self._body, case, context)
        context.observations.add_branches(tracer.branches)
        return outcome

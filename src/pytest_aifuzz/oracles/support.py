"""Learns which kinds of node a compiler declines, and keeps them out of its way."""

from __future__ import annotations

import itertools
import time
from collections.abc import Callable
from contextlib import suppress

from ..core.case import Array, Case
from ..core.context import PHASES, PastFocus
from ..core.errors import Unevaluable, Unsupported
from ..core.format import format_of
from ..core.outcome import CompilerDeclined, Failed, Observations
from .pipeline_runner import PipelineRunner

#: Looking for declined nodes costs a run of the reference, so a compiler that refuses quickly is asked first.
_WORTH_LOOKING_SECONDS = 0.005


class Support:
    """Cuts out of a case the nodes that one compiler declines.

    That is done after the draw, so that each case is the same for every compiler and every worker.
    """

    def __init__(self) -> None:
        self._refusal_seconds = 0.0
        #: Kinds of node that were declined alone, and their operators.
        self._declined: set[str] = set()
        self._declined_ops: set[str] = set()
        #: Kinds of node with a phase that they got through alone.
        self._taken: set[tuple[str, str]] = set()

    def run(
        self, case: Case, execute: Callable[[Case], list[Array]], runner: PipelineRunner
    ) -> tuple[Case, list[Array]]:
        """Return the supported part of `case`, and the outputs that `execute` gives for it."""
        seen = runner.context.observations
        whole = len(format_of(case).ops(case))
        if self._refusal_seconds > _WORTH_LOOKING_SECONDS:
            case = self._without_declined(case, seen) or case
        for refusals in itertools.count():
            start = time.monotonic()
            try:
                outputs = execute(case)
            except Unsupported as error:
                self._refusal_seconds += (time.monotonic() - start - self._refusal_seconds) / 8
                if (smaller := self._without_declined(case, seen)) is None:
                    self._find_declined(case, error, runner, widely=refusals > 1)
                    if (smaller := self._without_declined(case, seen)) is None:
                        raise
                case = smaller
            else:
                break
        seen.trimmed = whole - len(format_of(case).ops(case))
        return case, outputs

    def _without_declined(self, case: Case, seen: Observations) -> Case | None:
        """Return the case without the kinds of node that are known to be declined, or None if it has none or only those."""
        format = format_of(case)
        if not self._declined_ops.isdisjoint(format.ops(case)):
            with suppress(Unevaluable):
                keys = format.support_keys(case)
                seen.declined += self._declined.intersection(keys)
                kept = {index for index, key in enumerate(keys) if key not in self._declined}
                return format.cut(case).build(kept) if len(kept) < len(keys) else None
        return None

    def _find_declined(self, case: Case, error: Unsupported, runner: PipelineRunner, widely: bool) -> None:
        """Try nodes alone until one is declined, starting with those that the message names.

        A large graph would be built again for each, so `widely` goes on to all operators that were ever declined.
        """
        format = format_of(case)
        cut = format.cut(case)
        if cut.parts < 2:
            return
        phase = error.site.phase if isinstance(error, CompilerDeclined) else PHASES[-1]
        message = str(error.__cause__ or error).casefold()
        ops, keys = format.ops(case), format.support_keys(case)
        found = False
        for index in sorted(range(len(ops)), key=lambda index: ops[index].casefold() not in message):
            key = keys[index]
            if found and not (widely and ops[index] in self._declined_ops and key not in self._declined):
                continue
            if (key, phase) not in self._taken and (alone := cut.build({index})):
                try:
                    with suppress(Failed, PastFocus):  # The whole case will show a failure.
                        runner.run_unoptimised(alone, phase)
                except Unsupported:
                    found = True
                    self._declined.add(key)
                    self._declined_ops.add(ops[index])
                else:
                    self._taken.add((key, phase))

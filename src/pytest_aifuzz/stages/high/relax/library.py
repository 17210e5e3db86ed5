"""What synthesis draws on beside its templates: mined patterns, imported seeds, and what hooks give."""

from __future__ import annotations

import random
from functools import cached_property
from pathlib import Path

import msgspec

from ....core.case import RecordedPattern
from ....core.errors import InvalidProgram, Unevaluable
from ....programs.relax import nodes as n
from ....programs.relax import storage
from ....programs.relax.cases import case_of, draw_inputs
from ... import custom
from .. import mined
from . import imported
from .custom import ConvertedPrograms, convert
from .patterns import PATTERNS


class MinedPattern:
    def __init__(self, record: mined.PatternRecord) -> None:
        self.near_miss = record.near_miss
        self._record = record

    @cached_property
    def _donor(self) -> RecordedPattern | None:
        record = self._record
        try:
            storage.check(program := msgspec.json.decode(record.program, type=n.Program))
            inputs = draw_inputs(program, random.Random(0))
        except (msgspec.MsgspecError, RecursionError, InvalidProgram, Unevaluable) as error:
            mined.set_aside(f"the pattern {record.id} from {record.origin}", error)
            return None
        return RecordedPattern(record.id, case_of(program, inputs, f"a pattern from {record.origin}"))

    @property
    def donor(self) -> RecordedPattern:
        """Raises `Unevaluable` if it cannot be read."""
        if self._donor is None:
            raise Unevaluable("the pattern is set aside")
        return self._donor


class RelaxPatternLibrary:
    def __init__(self, directory: Path | None) -> None:
        self._directory = directory
        self._given = custom.read(directory, "relax")
        self._imported: dict[Path | None, list[n.Program]] = {}

    @cached_property
    def mined(self) -> dict[str, list[MinedPattern]]:
        """By pass."""
        found: dict[str, list[MinedPattern]] = {}
        for record in mined.read(self._directory, "relax"):
            for name in record.passes:
                found.setdefault(name, []).append(MinedPattern(record))
        return found

    @cached_property
    def custom(self) -> ConvertedPrograms:
        """Raises `UsageError`. It takes TVM, so collection does without it."""
        return convert(self._given)

    @property
    def passes(self) -> list[str]:
        given = (name for pattern in self._given.patterns for name in pattern.passes)
        return sorted({*self.mined, *given, *(name for pattern in PATTERNS for name in pattern.targets)})

    def imported(self, models: Path | None) -> list[n.Program]:
        if models not in self._imported:
            self._imported[models] = imported.seeds(models)
        return self._imported[models]

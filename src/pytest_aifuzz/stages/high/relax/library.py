"""Holds what synthesis draws on beside its templates: mined patterns, imported seeds, and what hooks give."""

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
    """A pattern from `aifuzz mine`, which is decoded when it is first drawn."""

    def __init__(self, record: mined.PatternRecord) -> None:
        self.near_miss = record.near_miss
        self._record = record

    @cached_property
    def _recorded(self) -> RecordedPattern | None:
        """The decoded pattern, or None after a warning if it is damaged."""
        record = self._record
        try:
            storage.check(program := msgspec.json.decode(record.program, type=n.Program))
            inputs = draw_inputs(program, random.Random(0))
        except (msgspec.MsgspecError, RecursionError, InvalidProgram, Unevaluable) as error:
            mined.set_aside(f"the pattern {record.id} from {record.origin}", error)
            return None
        return RecordedPattern(record.id, case_of(program, inputs, f"a pattern from {record.origin}"))

    @property
    def recorded(self) -> RecordedPattern:
        """The pattern as a case. Raises `Unevaluable` if it cannot be read."""
        if self._recorded is None:
            raise Unevaluable("the pattern is set aside")
        return self._recorded


class RelaxPatternLibrary:
    """Loads each kind of pattern and seed when it is first needed."""

    def __init__(self, directory: Path | None) -> None:
        self._directory = directory
        self._given = custom.read(directory, "relax")
        self._imported: dict[Path | None, list[n.Program]] = {}

    @cached_property
    def mined(self) -> dict[str, list[MinedPattern]]:
        """The mined patterns, by pass."""
        found: dict[str, list[MinedPattern]] = {}
        for record in mined.read(self._directory, "relax"):
            for name in record.passes:
                found.setdefault(name, []).append(MinedPattern(record))
        return found

    @cached_property
    def custom(self) -> ConvertedPrograms:
        """The user's own programs, or a `UsageError`. To read them takes TVM, so collection does without."""
        return convert(self._given)

    @property
    def passes(self) -> list[str]:
        """The passes that some pattern aims at."""
        given = (name for pattern in self._given.patterns for name in pattern.passes)
        return sorted({*self.mined, *given, *(name for pattern in PATTERNS for name in pattern.targets)})

    def imported(self, models: Path | None) -> list[n.Program]:
        """Return the seeds that TVM has imported from ONNX graphs. See `imported.seeds`."""
        if models not in self._imported:
            self._imported[models] = imported.seeds(models)
        return self._imported[models]

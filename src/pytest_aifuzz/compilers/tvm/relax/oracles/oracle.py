"""Defines the protocol of an oracle for Relax programs, and what one is given."""

from __future__ import annotations

import zlib
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from enum import Enum, auto
from functools import cached_property
from typing import Any, ClassVar, NamedTuple

import msgspec

from .....core.case import Array, Case
from .....core.context import RunContext
from .....core.format import format_of
from .....core.messages import clip, normalise
from .....core.outcome import Failure, FailureSite, Verdict
from .....core.pipeline import Pipeline
from .....core.run_options import RunOptions
from .....programs.relax.nodes import Program
from .....programs.tvmscript.answers import WrongAnswer
from ...script_writer import ScriptWriter
from ..building import BuildRunner
from ..standalone import LIFT
from ..stepping import PassPlan

#: The `export` of every oracle's pipeline. It tells the engine that they do not depend on each other.
EXPORT = "relax"


class ProgramKind(Enum):
    """What a program is for, which decides the oracles that apply to it."""

    #: Its text has a fault on purpose.
    MISPRINTED = auto()
    #: One of its bindings breaks a rule of type on purpose.
    ILL_TYPED = auto()
    #: It is a user's script, to be built as it is written.
    SCRIPT = auto()
    #: It is there to exercise the passes that it names.
    FOR_PASSES = auto()
    #: Any other program of ours, and a user's IRModule.
    WELL_TYPED = auto()


@dataclass(frozen=True)
class CheckRequest:
    """A program that is to be checked, and the settings that decide how."""

    #: A `Program`, or a user's IRModule.
    program: Any
    target: str
    #: The passes that the user has named in the compiler's options.
    named_passes: Sequence[str]
    run_options: RunOptions

    @cached_property
    def kind(self) -> ProgramKind:
        program = self.program
        if not isinstance(program, Program):
            return ProgramKind.WELL_TYPED
        if program.misprint:
            return ProgramKind.MISPRINTED
        if program.fault:
            return ProgramKind.ILL_TYPED
        if program.verbatim and (program.is_opaque or not program.steps):
            return ProgramKind.SCRIPT
        if program.steps or program.foreign:
            return ProgramKind.FOR_PASSES
        return ProgramKind.WELL_TYPED

    @cached_property
    def plan(self) -> PassPlan:
        return PassPlan(self.program)

    def is_sampled(self, one_in: int, share: int = 0) -> bool:
        """Return whether the program gets a slow check that, while fuzzing, only one in so many gets.

        Checks with the shares 0 to `one_in` - 1 divide the programs among themselves.
        """
        return self._digest is None or self._digest % one_in == share

    @cached_property
    def _digest(self) -> int | None:
        """Return a number that depends only on the program, or None if there is time for every check."""
        options = self.run_options
        if isinstance(self.program, Program) and options.fast_settings and not options.focus:
            return zlib.crc32(msgspec.json.encode(self.program.functions))
        return None


class CheckTask(NamedTuple):
    """One run of an oracle in this process."""

    case: Case
    pipeline: Pipeline
    trace: RunContext
    builder: BuildRunner


class Oracle(ABC):
    """One way in which TVM can be wrong about a Relax program. The engine sees it as a pipeline."""

    #: The name of its pipeline. Findings store it, so it must never change.
    name: ClassVar[str]
    #: It runs passes or a build, and does not just look at the program.
    compiles: ClassVar[bool] = False
    #: Its script builds the program, where `check` uses our interpreter.
    builds_in_script_only: ClassVar[bool] = False
    #: An error of the parser that gets past it is a finding, and never a refusal by another release.
    judges_diagnostics: ClassVar[bool] = False

    @abstractmethod
    def applies_to(self, request: CheckRequest) -> bool:
        """Return whether this program is checked in this run."""

    @abstractmethod
    def check(self, task: CheckTask) -> list[Array]:
        """Return the outputs to compare with the reference, which are `case.expected` if nothing is run.

        Raises `WrongAnswer` for what it finds by itself. Any other error is a crash.
        """

    @abstractmethod
    def write(self, script: ScriptWriter, case: Case, pipeline: Pipeline) -> None:
        """Write the same check as a script, with the same functions. The variable `model` holds TVMScript."""

    def pipeline(self, request: CheckRequest) -> Pipeline:
        """Return the pipeline, which must hold all the settings that `check` and `write` need."""
        return Pipeline(self.name, runs=False, export=EXPORT)

    def variants(self, case: Case, program: Program) -> list[Case]:
        """Return the cases that it runs on, for a program that asks for several trials."""
        return [case]

    def passes(self, pipeline: Pipeline) -> list[str]:
        """Return the passes that can be left out to find the guilty one, in running order."""
        return []

    def failure(self, wrong: WrongAnswer, case: Case, site: FailureSite) -> Failure:
        """Describe a wrong answer, with a key that tells it from other bugs."""
        message, _, detail = str(wrong).partition("\n")
        key = normalise(message, format_of(case).names(case)) if wrong.quotes_program else message
        # No build can do without that pass, so a search would not find it guilty.
        blame = (LIFT,) if wrong.pass_name == LIFT else ()
        return Failure(Verdict.MISMATCH, site, message, key, clip(detail), blame)

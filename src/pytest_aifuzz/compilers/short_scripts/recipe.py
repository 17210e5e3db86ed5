"""What a compiler is asked for a short script, and what it answers."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import NamedTuple

from ...core.case import Case
from ...core.outcome import Failure
from ...core.pipeline import Pipeline


class Request(NamedTuple):
    """A failure that a script is to show."""

    case: Case
    failure: Failure
    #: The failure's own, or for a workaround the same with passes disabled or without threads.
    pipeline: Pipeline
    #: The file of the program that a failing optimiser has given, if there is one.
    result: bytes = b""


@dataclass
class Recipe:
    """The lines of a script, by phase. Any of them may read the dictionary `inputs`, and use `np` and `os`.

    Text from a program enters them only through `repr`, or through a format's `script`.
    """

    #: Import statements. Those whose name no line uses are left out.
    imports: list[str]
    #: The variables of the environment that must be set before the compiler is imported.
    environment: dict[str, str] = field(default_factory=dict)
    #: The lines that define the program.
    program: list[str] = field(default_factory=list)
    #: The files of the finding that they read.
    files: list[str] = field(default_factory=list)
    importing: list[str] = field(default_factory=list)
    compiling: list[str] = field(default_factory=list)
    #: The lines that set `outputs` to a sequence of arrays. They are repeated with other `inputs` if need be.
    running: list[str] = field(default_factory=list)
    #: The lines raise an error for the wrong answer by themselves, so that no output is compared.
    asserts: bool = False
    #: The failure was seen without a run, and a run shows it in the first output.
    first_output_is_wrong: bool = False
    #: A sentence for the report, if the script may get through although the bug is there.
    caveat: str = ""

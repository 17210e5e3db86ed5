"""The ways in which one compiler can be run on a program."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from enum import StrEnum
from typing import Any, NamedTuple

import msgspec

#: The pipeline in which a compiled model is run under `Pipeline.conditions`.
PRODUCTION = "production"
# The names of conditions are stored in findings, so they must not change. These mean the same for every compiler.
THREADS = "threads"
OTHER_SIZES = "other sizes"
SECOND_RUN = "second run"


class Condition(NamedTuple):
    """One way in which a model in production is run otherwise than once, on one thread and with default options."""

    #: Completes "only ...", as in "on several threads".
    phrase: str
    #: What stands in its place without it, as in "one thread".
    ordinary: str
    #: The share of production runs that have it. Those that all have are what any user meets.
    share: float = 1.0


#: Triage tries to do without them in this order. Each of them means more than one run, so the second run comes last.
USUAL_CONDITIONS = {
    THREADS: Condition("on several threads", "one thread"),
    OTHER_SIZES: Condition("when one compiled model is run with changing sizes", "one size"),
    SECOND_RUN: Condition("when one compiled model is run again", "the first run"),
}


class RunPlan(NamedTuple):
    """The runs of one compiled model, as the arguments of `remote.reuse.run_in_turn`."""

    inputs: Mapping[str, Any]
    others: Sequence[Mapping[str, Any]]
    order: Sequence[int]
    repeats: int
    seconds: float


class Pipeline(msgspec.Struct, frozen=True):
    """One way to compile a program. Give `coarseness` by keyword."""

    name: str
    #: Whatever the backend needs to repeat it, as JSON values.
    options: dict[str, Any] = {}
    #: Passes to leave out. The engine sets them to find the guilty one.
    disabled: tuple[str, ...] = ()
    #: False if it only builds, so that just the shapes and dtypes of its outputs mean anything.
    runs: bool = True
    #: Private. The library's exporter that it starts from. Such pipelines do not depend on each other.
    export: str = ""
    #: How many times the usual rounding error it may make, because it approximates on purpose.
    coarseness: float = 1.0
    #: Private. For the production pipeline, the names of the conditions that it meets.
    conditions: tuple[str, ...] = ()
    #: Private. It runs the program in the form of that one of the format's `equivalents` whose name it has.
    equivalent: bool = False


class Build(StrEnum):
    """Which version of the code under test a case runs on."""

    CHANGE = "change"
    BASE = "base"
    #: The change in an interpreter of its own, as the base always is, so that their failures can be compared.
    CHANGE_APART = "change apart"

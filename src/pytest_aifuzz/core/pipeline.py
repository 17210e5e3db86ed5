"""The ways in which one compiler can be run on a program."""

from __future__ import annotations

from enum import StrEnum
from typing import Any

import msgspec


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


class Build(StrEnum):
    """Which version of the code under test a case runs on."""

    CHANGE = "change"
    BASE = "base"
    #: The change in an interpreter of its own, as the base always is, so that their failures can be compared.
    CHANGE_APART = "change apart"

"""Converts the Relax patterns and seeds of the user's hooks to our own form of a program."""

from __future__ import annotations

import sys
from contextlib import closing
from typing import NamedTuple

import msgspec

from ....core.custom import Pattern, Seed, unusable
from ....core.errors import InvalidProgram
from ....programs.relax import storage
from ....programs.relax.nodes import Program
from ....programs.tvm_process import tvm_process
from ....programs.tvmscript.screen import screened
from ....remote.helper import HelperFailed, HelperProcess
from ...custom import UserPrograms


class NamedProgram(NamedTuple):
    """A user's pattern or seed, under the name that the user gave it."""

    name: str
    program: Program


class ConvertedPrograms(NamedTuple):
    """All of the user's Relax patterns and seeds."""

    #: By pass.
    patterns: dict[str, list[NamedProgram]]
    seeds: list[NamedProgram]


def convert(custom: UserPrograms) -> ConvertedPrograms:
    """Return the user's programs in our form, or raise `UsageError`.

    TVM reads them in a process of its own, since it may crash.
    """
    patterns: dict[str, list[NamedProgram]] = {}
    with closing(tvm_process()) as tvm:
        for pattern in custom.patterns:
            for name in pattern.passes:
                patterns.setdefault(name, []).append(_convert_one(pattern, name, tvm))
        return ConvertedPrograms(patterns, [_convert_one(seed, "", tvm) for seed in custom.seeds])


def _convert_one(given: Pattern | Seed, target: str, tvm: HelperProcess) -> NamedProgram:
    """Convert one program. `target` is the pass that a pattern aims at, and empty for a seed."""
    try:
        scripted = isinstance(given.program, str)
        text = screened(given.program) if scripted else _as_json(given.program)
        program = msgspec.json.decode(
            tvm.call(f"{__package__}.recording.cutting", "given", text, scripted, target), type=Program
        )
        storage.check(program)
    except (InvalidProgram, HelperFailed) as error:
        raise unusable(given, "relax", error) from error
    return NamedProgram(given.name, program)


def _as_json(program: object) -> str:
    """Return a TVM object as TVM's JSON. Raise `InvalidProgram` for anything else."""
    # Whoever has one of its objects has imported it.
    tvm = sys.modules.get("tvm")
    if not (tvm and isinstance(program, tvm.IRModule | tvm.ir.BaseFunc)):
        raise InvalidProgram(f"expected an IRModule, a function or TVMScript, got {type(program).__name__}")
    return str(tvm.ir.save_json(program))

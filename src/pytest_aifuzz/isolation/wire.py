"""What a parent and its child exchange."""

from __future__ import annotations

import os
from typing import NamedTuple

import msgspec

from ..core import registry
from ..core.arrays import Packed, pack, unpack
from ..core.case import Case, format_of, known_outputs
from ..core.outcome import Wishes


class Request(msgspec.Struct, array_like=True):
    format: str
    program: bytes
    inputs: dict[str, Packed]
    expected: list[Packed] | None
    origin: str
    wishes: Wishes

    @classmethod
    def of(cls, case: Case, wishes: Wishes) -> Request:
        expected = known_outputs(case)
        return cls(
            case.format,
            format_of(case).encode(case.program),
            {name: pack(array) for name, array in case.inputs.items()},
            None if expected is None else [pack(array) for array in expected],
            case.origin,
            wishes,
        )

    def case(self) -> Case:
        return Case(
            registry.load_format(self.format).decode(self.program),
            {name: unpack(packed) for name, packed in self.inputs.items()},
            expected=None if self.expected is None else [unpack(packed) for packed in self.expected],
            origin=self.origin,
            format=self.format,
        )


class Scratch(NamedTuple):
    """Descriptors of nameless files that the child writes, and that still speak when it is dead."""

    #: Its standard output and error.
    output: int
    #: Its stacks, if a signal comes.
    stacks: int
    #: Which compiler is in which phase.
    place: int


def read_tail(descriptor: int, limit: int) -> bytes:
    return os.pread(descriptor, limit, max(0, os.fstat(descriptor).st_size - limit))


def clear(descriptor: int) -> None:
    """The child shares the file's position, so its next write is at the start."""
    os.ftruncate(descriptor, 0)
    os.lseek(descriptor, 0, os.SEEK_SET)

"""A case as it is sent to another process."""

from __future__ import annotations

import msgspec

from ..core.arrays import Packed, pack, unpack
from ..core.case import Case, definition, known_outputs
from ..core.format import format_of, load_format
from ..core.run_options import RunOptions


class Request(msgspec.Struct, array_like=True):
    """A case and the options of its run, as plain data."""

    format: str
    program: bytes
    inputs: dict[str, Packed]
    expected: list[Packed] | None
    origin: str
    run_options: RunOptions

    @classmethod
    def of(cls, case: Case, run_options: RunOptions) -> Request:
        expected = known_outputs(case)
        return cls(
            case.format,
            format_of(case).encode(definition(case)),
            {name: pack(array) for name, array in case.inputs.items()},
            None if expected is None else [pack(array) for array in expected],
            case.origin,
            run_options,
        )

    def case(self) -> Case:
        return Case(
            load_format(self.format).decode(self.program),
            {name: unpack(packed) for name, packed in self.inputs.items()},
            expected=None if self.expected is None else [unpack(packed) for packed in self.expected],
            origin=self.origin,
            format=self.format,
        )

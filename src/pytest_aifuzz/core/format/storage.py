"""The part of a format that stores, reads and checks programs."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Mapping
from copy import deepcopy
from importlib import metadata
from pathlib import Path
from typing import Any, NamedTuple

from ..case import Array, Case
from ..errors import InvalidProgram, UsageError
from ..installation.formats import FormatEntry

_MAX_FILE_BYTES = 64 * 2**20


class Drawn(NamedTuple):
    """A case that was made of a user's program."""

    case: Case
    #: The size that each symbolic extent was given.
    sizes: dict[str, int]
    #: Sentences on what had to be done to the program or its inputs.
    notes: tuple[str, ...] = ()
    #: Why it is too large to run, or "".
    too_large: str = ""


class InputSpec(NamedTuple):
    """One input that a program takes."""

    name: str
    #: The NumPy dtype of its tensors.
    dtype: Any
    #: Whether it is a `tensor_type`, a `sequence_type` or an `optional_type`.
    kind: str = "tensor_type"
    has_default: bool = False


class Storage(ABC):
    """Turns programs into bytes and back. A `program` here is a case's definition, which is plain data."""

    #: A finding also holds the program as text, in `program.py`.
    stores_source = False

    def __init__(self, entry: FormatEntry) -> None:
        self.name = entry.name
        self.filename = entry.filename
        self._entry = entry

    @abstractmethod
    def encode(self, program: Any) -> bytes:
        """Return the bytes of the program's file. Equal programs must give equal bytes."""

    @abstractmethod
    def decode(self, data: bytes) -> Any:
        """Return the program that `encode` gave these bytes for. They must never be executed or unpickled."""

    def to_text(self, program: Any) -> str:
        """Return readable text from which `from_text` makes this very program, or "" if there is none."""
        return ""

    def from_text(self, source: str) -> Any:
        """Return the program of a text that may come from anywhere. By default that is the text of its file."""
        return self.decode(source.encode())

    def validate(self, program: Any) -> None:  # noqa: B027
        """Raise `InvalidProgram` unless the program is well-formed."""

    def read(self, path: Path) -> Any:
        """Load a file that may come from anywhere, or raise `UsageError`."""
        try:
            if path.stat().st_size > _MAX_FILE_BYTES:
                raise ValueError(f"it is larger than the limit of {_MAX_FILE_BYTES >> 20} MB")
            program = self.decode(path.read_bytes())
            self.validate(program)
        except (OSError, ValueError, RecursionError, InvalidProgram) as error:
            raise UsageError(f"cannot read {path} as a {self.name} program: {error}") from error
        return program

    def read_to_run(self, path: Path) -> Any:
        """Load a file that the user wants to have run. Unlike `read`, this may need the format's library."""
        return self.read(path)

    def copy(self, program: Any) -> Any:
        """Return a copy that a test may edit in place."""
        return deepcopy(program)

    def adopted(self, case: Case) -> Case:
        """Return a case that a user has made in a form that can be stored, or raise `UsageError`."""
        return case

    def build(self, program: Any) -> Any:
        """Return the object that tests and compilers get as `case.program`."""
        return program

    def prepare(self, export: str) -> None:  # noqa: B027
        """Import what `build` needs, and the exporter that is named if any, before children are forked."""

    def without_paths(self, program: Any) -> Any:
        """Return the program without any path of this machine in its notes: itself, if it has none."""
        return program

    def versions(self, with_compiler: bool) -> dict[str, str]:
        """Return the versions of the format's libraries, for a finding that is or is not a compiler's."""
        return {name: metadata.version(name) for name in self._entry.modules}

    def bind(self, program: Any, inputs: dict[str, Array] | None, origin: str) -> Case:
        """Make a case of a program and its inputs, or raise `UsageError`. A format may draw inputs for None."""
        if inputs is None:
            raise UsageError(f"inputs cannot be drawn for a {self.name} program; give them with --inputs")
        return Case(program, inputs, origin=origin, format=self.name)

    def draw(self, program: Any, origin: str, sizes: Mapping[str, int]) -> list[Drawn]:
        """Make at least one case with drawn inputs, and several if the program has symbolic extents.

        `sizes` fixes some of those extents. Names that the program lacks are ignored.
        """
        return [Drawn(self.bind(program, None, origin), {})]

    def input_specs(self, program: Any) -> list[InputSpec] | None:
        """Return the inputs that the program takes, or None if they can only be given by name."""
        try:
            examples = self.bind(program, None, "").inputs
        except UsageError:
            return None
        return [InputSpec(name, array.dtype) for name, array in examples.items()]

    def with_inputs(self, program: Any, inputs: dict[str, Any], origin: str) -> Drawn:
        """Make a case of a user's program and the user's inputs."""
        return Drawn(self.bind(program, inputs, origin), {})

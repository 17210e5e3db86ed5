"""The one reader of stored files, each of which carries the version of its format under the key `schema`."""

from __future__ import annotations

import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple, TypeVar

import msgspec

from . import cause_of, decode_text, read_bytes, read_text

T = TypeVar("T")


class UnreadableFile(ValueError):
    """A file is missing, too large or damaged. The message gives the cause, and the caller adds the path."""


class NewerFormat(UnreadableFile):
    """A later release has written the file, so it must not be replaced."""

    def __init__(self, schema: int) -> None:
        super().__init__(schema)
        self.schema = schema

    def __str__(self) -> str:
        return f"it has format {self.schema}, and needs a newer pytest-aifuzz"


class Versioned(msgspec.Struct):
    """The part that all versions of all stored formats share."""

    schema: int


class _MaybeVersioned(msgspec.Struct):
    """The version of a file that people write by hand, and may leave `schema` out of."""

    schema: int = 0


class Line(NamedTuple):
    """A line of a JSON Lines file. The first has the number 1."""

    number: int
    text: str


@contextmanager
def reading() -> Iterator[None]:
    """Turn the errors of the file system and of decoders into `UnreadableFile`."""
    try:
        yield
    except UnreadableFile:
        raise
    except (OSError, ValueError, RecursionError, zlib.error, msgspec.MsgspecError) as error:
        raise UnreadableFile(cause_of(error)) from error


@dataclass(frozen=True)
class VersionedReader:
    """Reads the files of one stored format. Every method raises `UnreadableFile`, and nothing else.

    The version is checked before the rest is decoded, since the rest of a newer file may look damaged.
    """

    #: The newest version that this release knows.
    schema: int
    max_bytes: int
    #: False for a format that people also write by hand, and may leave `schema` out of.
    schema_required: bool = True

    def read_json(self, path: Path, kind: type[T]) -> T:
        """Read and decode a JSON file."""
        return self.decode_json(self.read_text(path), kind)

    def decode_json(self, data: bytes | str, kind: type[T]) -> T:
        """Decode the content of a JSON file, or one line of a JSON Lines file."""
        with reading():
            text = data if isinstance(data, str) else decode_text(data)
            self.check_schema(msgspec.json.decode(text, type=self._header).schema)
            return msgspec.json.decode(text, type=kind)

    def read_lines(self, path: Path) -> list[Line]:
        """Return the lines of a JSON Lines file that are not blank. Decode each apart, so that damage costs one."""
        texts = self.read_text(path).split("\n")
        return [Line(number, text) for number, text in enumerate(texts, 1) if text.strip()]

    def read_text(self, path: Path) -> str:
        """Return the text of a file. For a syntax such as TOML, the caller parses it and calls `check_schema`."""
        with reading():
            return read_text(path, self.max_bytes)

    def read_bytes(self, path: Path) -> bytes:
        """Return the content of a binary file, for `decode_msgpack` or for an archive."""
        with reading():
            return read_bytes(path, self.max_bytes)

    def decode_msgpack(self, data: bytes, kind: type[T]) -> T:
        """Decode the content of a msgpack file."""
        with reading():
            self.check_schema(msgspec.msgpack.decode(data, type=self._header).schema)
            return msgspec.msgpack.decode(data, type=kind)

    def check_schema(self, schema: int) -> None:
        """Raise `NewerFormat` if this release does not know that version."""
        if schema > self.schema:
            raise NewerFormat(schema)

    @property
    def _header(self) -> type[Versioned | _MaybeVersioned]:
        return Versioned if self.schema_required else _MaybeVersioned

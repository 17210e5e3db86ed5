"""A file of instances: a ZIP archive with `index.json` and one member for each operator."""

from __future__ import annotations

import io
import zipfile
import zlib
from collections.abc import Iterable
from pathlib import Path

import msgspec

from ...core.files import write_atomically
from ...core.files.merging import Merge
from ...core.files.result_directory import INSTANCE_ARCHIVES
from ...core.files.versioned import UnreadableFile, Versioned, VersionedReader
from .instance import Instance

SCHEMA = 1
MAX_FILE_BYTES = 1024 * 2**20
MAX_OPERATOR_BYTES = 512 * 2**20
_READER = VersionedReader(SCHEMA, MAX_FILE_BYTES)
_INDEX = "index.json"


class ArchiveLabel(msgspec.Struct, frozen=True, kw_only=True):
    """Says where the instances in an archive come from."""

    library: str
    #: The library's release when the instances were recorded.
    version: str
    #: The built-in source, or the path that was mined.
    source: str
    #: If they come from a compiler's own tests, its name.
    compiler: str = ""
    #: For a cache, a hash of the code that recorded it.
    recorder: str = ""


class OperatorSummary(msgspec.Struct, frozen=True):
    """How many instances one operator has in an archive, and their dtypes."""

    count: int
    dtypes: tuple[str, ...]


class _Index(Versioned):
    """The content of `index.json`."""

    label: ArchiveLabel
    #: Member i of the archive holds the i-th of these.
    operators: dict[str, OperatorSummary]


class InstanceArchive:
    """An open archive. Its constructors and `instances` raise `UnreadableFile`.

    It holds the file's bytes, so that neither a fork nor a new file in its place disturbs it.
    """

    def __init__(self, data: bytes) -> None:
        try:
            self._archive = zipfile.ZipFile(io.BytesIO(data))
            if sum(member.file_size for member in self._archive.infolist()) > MAX_FILE_BYTES:
                raise UnreadableFile(f"it unpacks to more than the limit of {MAX_FILE_BYTES >> 20:,} MB")
            index = _READER.decode_json(self._archive.read(_INDEX), _Index)
            if self._archive.testzip() or len(self._archive.namelist()) != len(index.operators) + 1:
                raise UnreadableFile("a member is missing, or its checksum is wrong")
        except UnreadableFile:
            raise
        except Exception as error:  # zipfile raises half a dozen types for a damaged file.
            raise UnreadableFile(str(error)) from error
        self.label, self.operators = index.label, index.operators
        self._members = {op: str(number) for number, op in enumerate(index.operators)}

    @classmethod
    def read(cls, path: Path) -> InstanceArchive:
        return cls(_READER.read_bytes(path))

    def instances(self, op: str) -> list[Instance]:
        """Decode the instances of one operator."""
        if op not in self._members:
            return []
        try:
            data = zlib.decompressobj().decompress(self._archive.read(self._members[op]), MAX_OPERATOR_BYTES)
            return msgspec.msgpack.decode(data, type=list[Instance])
        except (KeyError, zlib.error, msgspec.MsgspecError) as error:
            raise UnreadableFile(f"the instances of {op} cannot be read: {error}") from error


def encode(label: ArchiveLabel, instances: Iterable[Instance]) -> bytes:
    """Return the bytes of an archive. Of instances with one id, the first is kept."""
    by_op: dict[str, dict[int, Instance]] = {}
    for instance in instances:
        by_op.setdefault(instance.op, {}).setdefault(instance.id, instance)
    operators = {}
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for number, op in enumerate(sorted(by_op)):
            found = list(by_op[op].values())
            operators[op] = OperatorSummary(
                len(found), tuple(sorted({dtype for i in found for dtype in i.dtypes}))
            )
            archive.writestr(zipfile.ZipInfo(str(number)), zlib.compress(msgspec.msgpack.encode(found), 3))
        archive.writestr(zipfile.ZipInfo(_INDEX), msgspec.json.encode(_Index(SCHEMA, label, operators)))
    return buffer.getvalue()


def write(path: Path, label: ArchiveLabel, instances: Iterable[Instance]) -> InstanceArchive:
    """Write an archive, and return it open."""
    data = encode(label, instances)
    write_atomically(path, data)
    return InstanceArchive(data)


def merge(job: Merge) -> None:
    """Take the newest archive of each mined source."""
    job.take_newest(INSTANCE_ARCHIVES, _read_checked, "instance archive")


def _read_checked(path: Path) -> bytes:
    data = _READER.read_bytes(path)
    InstanceArchive(data)
    return data

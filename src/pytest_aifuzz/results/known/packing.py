"""Packs a finding and its case into one line of text, the `reproducer` of a known issue."""

from __future__ import annotations

import base64
import zlib
from functools import lru_cache

import msgspec

from ...core.files.versioned import UnreadableFile, reading
from ...core.finding import Finding, StoredFinding
from ..findings.anonymity import anonymous, anonymous_files
from ..findings.index import FINDING_READER
from .issue import Issue

MAX_REPRODUCER_BYTES = 2**20


class _Reproducer(msgspec.Struct):
    """A finding with its files, as an entry of a file of known issues carries it."""

    #: It is decoded apart, so that its version is checked first.
    finding: msgspec.Raw
    files: dict[str, bytes]


def pack(finding: Finding, files: dict[str, bytes]) -> str:
    """Return the text for a finding and the files of its case, or "" if they are too large for a text file."""
    record = msgspec.Raw(msgspec.msgpack.encode(anonymous(finding)))
    data = msgspec.msgpack.encode(_Reproducer(record, anonymous_files(files, finding.format)))
    if len(data) >= MAX_REPRODUCER_BYTES:
        return ""
    return base64.b64encode(zlib.compress(data, 9)).decode()


@lru_cache(maxsize=4096)
def unpack(issue: Issue) -> StoredFinding:
    """Return the finding in an issue's reproducer. Raises `UnreadableFile`, but not for an issue that `read` gave."""
    with reading():
        data = zlib.decompressobj().decompress(base64.b64decode(issue.reproducer), MAX_REPRODUCER_BYTES)
        reproducer = msgspec.msgpack.decode(data, type=_Reproducer)
    finding = FINDING_READER.decode_msgpack(bytes(reproducer.finding), Finding)
    if finding.id != issue.id:
        raise UnreadableFile("it is for another id")
    return StoredFinding(finding, "", files=reproducer.files)

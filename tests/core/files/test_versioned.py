"""The reader of stored files gives one kind of error, and takes text as editors save it."""

import codecs

import msgspec
import pytest

from pytest_aifuzz.core.files.versioned import NewerFormat, UnreadableFile, Versioned, VersionedReader

READER = VersionedReader(schema=2, max_bytes=2**18)
TEXT = '{"schema": 1, "name": "größe"}'


class Record(Versioned):
    name: str


@pytest.mark.parametrize(
    "data",
    [
        TEXT.encode(),
        codecs.BOM_UTF8 + TEXT.encode(),
        codecs.BOM_UTF16_LE + TEXT.encode("utf-16-le"),
        codecs.BOM_UTF16_BE + TEXT.encode("utf-16-be"),
    ],
    ids=["plain", "utf-8 with a mark", "utf-16-le", "utf-16-be"],
)
def test_a_byte_order_mark_changes_nothing(tmp_path, data):
    (path := tmp_path / "file").write_bytes(data)
    assert READER.read_json(path, Record) == READER.decode_json(data, Record) == Record(1, "größe")
    assert READER.read_lines(path) == [(1, TEXT)]


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (None, "^No such file or directory$"),
        (b" " * (2**18 + 1), "larger than the limit of 256 KB"),
        (TEXT.encode("latin-1"), "can't decode"),
        (TEXT.encode("utf-16")[:-1], "can't decode"),
        (TEXT[:-5].encode(), "truncated"),
        (b'{"name": ""}', "`schema`"),
        (b'{"schema": 1, "name": 5}', r"\$.name"),
        (b'{"schema": 1, "x": ' + b"[" * 200_000, "recursion"),
    ],
    ids=["missing", "large", "latin-1", "half a character", "cut short", "no schema", "wrong type", "deep"],
)
def test_every_fault_is_one_error_that_names_the_cause(tmp_path, data, cause):
    path = tmp_path / "file"
    if data is not None:
        path.write_bytes(data)
    with pytest.raises(UnreadableFile, match=cause):
        READER.read_json(path, Record)


def test_a_newer_file_is_not_called_damaged():
    newer = {"schema": 3, "name": ["now", "a", "list"]}
    with pytest.raises(NewerFormat, match="it has format 3"):
        READER.decode_json(msgspec.json.encode(newer), Record)
    with pytest.raises(NewerFormat, match="it has format 3"):
        READER.decode_msgpack(msgspec.msgpack.encode(newer), Record)


def test_a_format_may_do_without_the_schema():
    reader = VersionedReader(schema=1, max_bytes=2**10, schema_required=False)
    assert reader.decode_json('{"a": 1}', dict) == {"a": 1}
    with pytest.raises(NewerFormat):
        reader.decode_json('{"schema": 2}', dict)


def test_lines_keep_their_numbers(tmp_path):
    (path := tmp_path / "file").write_bytes(b"1\r\n\r\n \n2")
    assert [(line.number, int(line.text)) for line in READER.read_lines(path)] == [(1, 1), (4, 2)]

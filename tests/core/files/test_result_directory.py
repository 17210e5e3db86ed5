"""The result directory tells its own files from others."""

import pytest

from pytest_aifuzz.core.files.result_directory import CORPUS_ENTRIES, HISTORY, ResultDirectory, is_result


@pytest.mark.parametrize(
    ("path", "included"),
    [
        ("search/onnx-01/ab.msgpack", True),
        ("search/ab.msgpack", False),
        ("elsewhere/search/onnx-01/ab.msgpack", False),
        ("/search/onnx-01/ab.msgpack", False),
        ("search/onnx-01/ab.py", False),
    ],
)
def test_a_kind_includes_only_the_files_at_its_place(path, included):
    assert CORPUS_ENTRIES.includes(path) == is_result(path) == included


def test_files_that_are_being_written_are_not_listed(tmp_path):
    directory = ResultDirectory(tmp_path)
    (folder := directory.corpora / "onnx-01").mkdir(parents=True)
    for path in (folder / "b.msgpack", folder / "a.msgpack", folder / ".c.msgpack", directory.history):
        path.touch()
    assert directory.files(CORPUS_ENTRIES) == [folder / "a.msgpack", folder / "b.msgpack"]
    assert directory.files(HISTORY) == [tmp_path / "covered.json"]

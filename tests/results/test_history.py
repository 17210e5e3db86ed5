import errno
from pathlib import Path

from pytest_aifuzz.results import history


def test_a_history_that_cannot_be_opened_just_now_is_kept(tmp_path, monkeypatch):
    assert history.add(tmp_path, {"test": {"Add": [1]}})

    def too_many_open_files(path):
        raise OSError(errno.EMFILE, "Too many open files")

    with monkeypatch.context() as patch:
        patch.setattr(Path, "read_bytes", too_many_open_files)
        assert not history.add(tmp_path, {"test": {"Mul": [2]}})
    assert history.read(tmp_path) == {"test": {"Add": [1]}}


def test_a_damaged_history_is_replaced(tmp_path):
    (tmp_path / "covered.json").write_text('{"schema": 1, "tes')
    assert history.add(tmp_path, {"test": {"Mul": [2]}})
    assert history.read(tmp_path) == {"test": {"Mul": [2]}}

"""An entry is made once for what it depends on, and goes when nobody uses it."""

import os
import time
from types import ModuleType

import msgspec
import pytest

from pytest_aifuzz.core.files.cache import Entry, Incomplete, cached, folder


@pytest.fixture(autouse=True)
def empty_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("AIFUZZ_CACHE", str(tmp_path / "cache"))


def reasons_to_make(version="1", code=(), name="numbers.json"):
    reasons = []

    def make(reason):
        reasons.append(reason)
        return b"[1]"

    assert cached(Entry(name, [version], code), make=make, decode=msgspec.json.decode) == [1]
    return reasons


def package_at(path, table):
    (path / "data").mkdir(parents=True)
    (path / "__init__.py").write_text("")
    (path / "data" / "table.txt").write_text(table)
    (path / "__pycache__").mkdir()
    (path / "__pycache__" / "__init__.pyc").write_text(str(path))
    package = ModuleType("package")
    package.__file__, package.__path__ = str(path / "__init__.py"), [str(path)]
    return package


def test_an_entry_is_made_once_for_each_version_and_again_if_it_is_damaged():
    assert reasons_to_make() == ["once"]
    assert reasons_to_make() == []
    (path,) = folder().glob("*.json")
    path.write_text("[1")
    assert reasons_to_make() == ["because the cache is damaged"]
    assert reasons_to_make("2") == ["once"]
    assert reasons_to_make() == []


def test_it_depends_on_the_files_of_our_code_and_not_on_where_they_are(tmp_path):
    assert reasons_to_make(code=[package_at(tmp_path / "first", "a")]) == ["once"]
    assert reasons_to_make(code=[package_at(tmp_path / "copy", "a")]) == []
    assert reasons_to_make(code=[package_at(tmp_path / "edited", "b")]) == ["once"]


def test_a_part_is_used_and_not_kept():
    def make(reason):
        raise Incomplete(b"[]")

    assert cached(Entry("numbers.json", ["1"], []), make=make, decode=msgspec.json.decode) == []
    assert reasons_to_make() == ["once"]


def test_only_entries_of_the_same_name_that_are_long_unused_are_removed():
    def age_all(days):
        for path in folder().iterdir():
            os.utime(path, (time.time() - days * 86400,) * 2)

    reasons_to_make("unused")
    reasons_to_make("used")
    reasons_to_make(name="others.json")
    (foreign := folder() / "numbers-backup.json").write_text("")
    age_all(days=3)
    reasons_to_make("new")
    assert len(list(folder().glob("numbers-*.json"))) == 4

    age_all(days=30)
    reasons_to_make("used")
    reasons_to_make("newest")
    assert foreign.exists()
    assert reasons_to_make("used") == reasons_to_make(name="others.json") == []
    assert reasons_to_make("unused") == ["once"]

"""Functions become scripts that stand alone."""

import importlib
import sys

import pytest

from pytest_aifuzz.core.source import call_source, runner_source, standalone_source

MAIN = """
from __future__ import annotations

import functools, json
import math as maths
from typing import Any

from . import other
from .other import doubled, phase

LOW, HIGH = 1, 9
UNUSED = 0
SPAN: int = doubled(HIGH - LOW)


class Refused(Exception):
    pass


@functools.cache
def clipped(x: Any, limit: int = HIGH) -> Any:
    json = [min(n, limit) for n in (x,)]
    return max(LOW, *json)


def compute(model: Any, inputs: Any, label: str) -> Any:
    phase("run")
    if model is None:
        raise Refused
    return [label, maths.floor(clipped(model)) + SPAN]


def through_module():
    return other.doubled(1)


FACTOR = 3


def with_another_factor():
    return doubled(FACTOR)
"""
OTHER = """
FACTOR = 2


def doubled(x):
    return FACTOR * x


def phase(name):
    raise AssertionError
"""


@pytest.fixture
def main(tmp_path, monkeypatch):
    (tmp_path / "scripted_package").mkdir()
    for name, text in {"__init__": "", "main": MAIN, "other": OTHER}.items():
        (tmp_path / "scripted_package" / f"{name}.py").write_text(text)
    monkeypatch.syspath_prepend(tmp_path)
    yield importlib.import_module("scripted_package.main")
    for name in ("", ".main", ".other"):
        del sys.modules[f"scripted_package{name}"]


def test_a_script_has_what_its_function_uses_and_nothing_else(main):
    label = "'); raise SystemExit('"
    call = call_source(main.compute, "model", "inputs", label=label)
    exec(source := runner_source([main.compute], [f"return {call}"]), scope := {})
    assert scope["run"](20, {}) == [label, 9 + 16]
    with pytest.raises(scope["Refused"]):
        scope["run"](None, {})
    assert not {"UNUSED", "json", "Any", "phase", "other"} & set(scope)
    assert source.count("LOW, HIGH =") == 1


def test_phases_are_reported_to_whoever_runs_the_script(main):
    phases = []
    exec(standalone_source([main.compute], phases=True), scope := {"phase": phases.append})
    scope["compute"](1, {}, "")
    assert phases == ["run"]


def test_what_a_script_cannot_hold_is_refused(main):
    with pytest.raises(ValueError, match=r"cannot follow `from \. import other`"):
        standalone_source([main.through_module])
    with pytest.raises(ValueError, match="two different definitions of FACTOR"):
        standalone_source([main.with_another_factor])

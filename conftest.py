"""Shared by tests/ and examples/."""

import os
from importlib import util
from pathlib import Path

import pytest

pytest_plugins = ["pytester"]

os.environ.update(ORT_DISABLE_TELEMETRY="1", OPENVINO_TELEMETRY_OPTOUT="1")
# pytester gives each test a new home, in which the corpora would be recorded again.
os.environ.setdefault("AIFUZZ_CACHE", str(Path(__file__).parent / ".pytest_cache" / "aifuzz"))


def pytest_addoption(parser):
    parser.addoption(
        "--require-compilers", action="store_true", help="fail, not skip, if a compiler is missing"
    )
    parser.addoption(
        "--quick", action="store_true", help="only tests that need just ONNX Runtime and are not slow"
    )
    parser.addoption("--old-python", help="an interpreter that has the releases in tests/old-releases.txt")
    parser.addoption("--other-plugins", help="a folder that has the dependency group `other-plugins`")


def pytest_configure(config):
    config.addinivalue_line("markers", "needs(*modules): the test needs these compilers or frameworks")
    config.addinivalue_line("markers", "slow: it takes seconds, so `--quick` leaves it out")
    config.addinivalue_line("markers", "cold: its processes start from nothing, each with its own hash seed")


def is_quick(item):
    needed = {module for marker in item.iter_markers("needs") for module in marker.args}
    needs_another_environment = {"old_python", "other_plugins"}.intersection(item.fixturenames)
    return needed <= {"onnxruntime"} and not needs_another_environment and not item.get_closest_marker("slow")


def pytest_collection_modifyitems(config, items):
    # Under --pyargs, pytest 8 loads this file too late to give the option its default.
    if config.getoption("quick", False):
        config.hook.pytest_deselected(items=[item for item in items if not is_quick(item)])
        items[:] = filter(is_quick, items)


def pytest_runtest_setup(item):
    for marker in item.iter_markers("needs"):
        for module in marker.args:
            if util.find_spec(module) is None:
                stop = pytest.fail if item.config.getoption("require_compilers") else pytest.skip
                stop(f"{module} is not installed")

"""An error of our own driver is never the compiler's, and one of the compiler's native code always is."""

import importlib.util
import sys

import pytest

from pytest_aifuzz.compilers.driven import DrivenBackend
from pytest_aifuzz.core import messages
from pytest_aifuzz.core.backend import Setup
from pytest_aifuzz.core.context import RunContext
from pytest_aifuzz.core.format import load_format
from pytest_aifuzz.core.outcome import Verdict
from pytest_aifuzz.oracles.compiler import Compiler
from pytest_aifuzz.oracles.verdicts import judge

pytestmark = pytest.mark.needs("tvm", "onnxruntime")

DRIVER = """
def run(model, inputs, options, disabled, trace):
    import numpy as np
    import {module} as compiler

    {line}


def load():
    return {{"compiler": "1"}}
"""
NATIVE = "onnxruntime.capi.onnxruntime_pybind11_state"
OURS = [
    (NATIVE, "compiler.SessionOptions().renamed"),
    (NATIVE, "from onnxruntime import renamed"),
    (NATIVE, "compiler.SessionOptions(1, 2)"),
    (NATIVE, "options['missing']"),
    (NATIVE, "one, two = inputs"),
    (NATIVE, "undefined"),
    (NATIVE, "int('text')"),
    (NATIVE, "np.frombuffer(b'abc', 'int32')"),
    (NATIVE, "np.stack([np.ones(1), np.ones(2)])"),
    ("tvm_ffi", "compiler.get_global_func('ffi.Array', renamed=True)"),
    ("tvm.script", "compiler.renamed"),
]
THEIRS = [
    (NATIVE, "compiler.InferenceSession(compiler.SessionOptions(), b'no model', False, False)"),
    (NATIVE, "compiler.SessionOptions().get_session_config_entry('missing')"),
    ("tvm_ffi", "compiler.get_global_func('ffi.ArrayGetItem')([], 1)"),
    ("tvm_ffi", "compiler.get_global_func('missing')"),
    (NATIVE, "raise TypeError('the compiler returned a tuple')"),
]


@pytest.mark.parametrize("python", [None, sys.executable], ids=["here", "apart"])
@pytest.mark.parametrize(("module", "line"), OURS + THEIRS, ids=[line for _, line in OURS + THEIRS])
def test_an_error_is_a_crash_only_if_it_is_the_compilers(tmp_path, monkeypatch, python, module, line):
    (path := tmp_path / "driver.py").write_text(DRIVER.format(module=module, line=line))
    spec = importlib.util.spec_from_file_location("driver", path)
    spec.loader.exec_module(driver := importlib.util.module_from_spec(spec))
    monkeypatch.setitem(sys.modules, "driver", driver)
    monkeypatch.setattr(messages, "_PACKAGE", (messages._PACKAGE, str(tmp_path)))
    backend = type("Driven", (DrivenBackend,), {"name": "driven", "driver": driver})(Setup(python))
    try:
        outcome = judge(Compiler(backend).check, load_format("onnx").trivial(), RunContext())
    finally:
        backend.close()
    if (module, line) in OURS:
        assert outcome.verdict is Verdict.ERROR
        assert "own driver has failed" in outcome.reason
        assert line in outcome.reason
    else:
        assert outcome.verdict is Verdict.CRASH

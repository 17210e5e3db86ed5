"""`repro.py` exits with 1 while the bug is there, and with 0 once it is fixed."""

import subprocess
import sys

import ml_dtypes
import numpy as np
import pytest
from msgspec.structs import replace
from saved import chain, save

from pytest_aifuzz.core.outcome import Verdict
from pytest_aifuzz.reporting.endings import is_as_expected
from pytest_aifuzz.reporting.reproducer import standalone
from pytest_aifuzz.results.findings import index

#: The script must not need this package.
WITHOUT_US = (
    "import runpy, sys; sys.modules.update(pytest_aifuzz=None, aifuzz=None); "
    "runpy.run_path('repro.py', run_name='__main__')"
)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("verdict", "body", "status", "said"),
    [
        (Verdict.MISMATCH, "return [-inputs['v0']]", 0, ""),
        (Verdict.MISMATCH, "return [1 - inputs['v0']]", 1, "got      float32"),
        (Verdict.MISMATCH, "return []", 1, ""),
        (Verdict.HANG, "pass", 0, ""),
        (Verdict.HANG, "__import__('time').sleep(60)", 1, "Timeout"),
        (Verdict.MEMORY, "pass", 0, ""),
        (Verdict.MEMORY, "held = b'x' * 2**29; __import__('time').sleep(60)", 1, "out of memory"),
    ],
)
def test_the_exit_status_says_whether_the_bug_is_there(tmp_path, verdict, body, status, said):
    case = chain("Neg")
    saved = index.find(save(tmp_path, case), tmp_path, tmp_path).finding
    finding = replace(saved, verdict=verdict, timeout=2.0, memory=2**25)
    exact = [np.zeros(output.shape) for output in case.expected]
    for name, data in standalone(finding, case, f"def run(model, inputs):\n    {body}", exact).items():
        (tmp_path / name).write_bytes(data)
    # Linux hands the peak of memory down to a child, so the script is started by a small process.
    command = ["sh", "-c", '"$@"; exit $?', "sh", sys.executable, "-c", WITHOUT_US]
    result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert result.returncode == status
    assert said in result.stdout + result.stderr
    assert "Error" not in result.stderr


@pytest.mark.parametrize(
    ("got", "want", "allowed", "right"),
    [
        ([1.0, 2.5], [1.0, 2.0], [0, 0.5], True),
        ([1.0, 2.5], [1.0, 2.0], [0.5, 0.4], False),
        ([np.nan, np.inf], [np.nan, np.inf], [0, 0], True),
        ([np.nan], [1.0], [1e9], False),
        ([np.nan], [1.0], [np.inf], True),
        ([2**62 + 1], [2**62], [0], False),
        ([1], [1.0], [1], False),
        ([[1.0]], [1.0], [1], False),
        (np.array(["a", "b"], object), np.array(["a", "c"], object), [0, np.inf], True),
        (np.array(["b"], object), np.array(["c"], object), [1], False),
        (np.array([np.nan, 1], ml_dtypes.bfloat16), np.array([np.nan, 2], ml_dtypes.bfloat16), [0, 1], True),
    ],
)
def test_each_element_has_its_own_tolerance(got, want, allowed, right):
    assert is_as_expected(np.array(got), np.array(want), np.array(allowed)) == right

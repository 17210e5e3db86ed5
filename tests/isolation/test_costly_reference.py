"""A program that is cheap for a compiler can be too much for the reference. That is nobody's bug."""

import numpy as np
import pytest
from models import case_of

from pytest_aifuzz.core import registry
from pytest_aifuzz.core.outcome import Verdict
from pytest_aifuzz.core.run_options import RunOptions
from pytest_aifuzz.core.settings import Limits
from pytest_aifuzz.engine.isolated_compiler import isolated


@pytest.mark.slow
@pytest.mark.needs("onnxruntime")
@pytest.mark.parametrize(
    ("window", "verdict", "reason"),
    [
        (3, Verdict.PASS, ""),
        (51, Verdict.UNDEFINED, "the reference passed a limit: grew by more than 200 MB"),
        (91, Verdict.PASS, "the reference has no room for MaxPool"),
    ],
)
def test_a_pool_with_large_windows_is_no_finding(window, verdict, reason):
    pads = ",".join([str(window // 2)] * 4)
    node = f"y = MaxPool<kernel_shape=[{window},{window}], pads=[{pads}]>(x)"
    case = case_of(
        f"(float[1,1,200,200] x) => (float[1,1,200,200] y) {{{node}}}", x=np.ones((1, 1, 200, 200))
    )
    with isolated(registry.load_backend("onnxruntime"), Limits(memory=200 * 2**20)) as runner:
        outcome = runner.run(case, RunOptions())
    assert outcome.verdict is verdict
    assert reason in " ".join([outcome.reason, *outcome.observations.notes])

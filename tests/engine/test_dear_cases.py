"""The largest cases get a share of the time, and no more."""

import time

import numpy as np
import onnx
import pytest

import aifuzz
from pytest_aifuzz.core.outcome import Outcome, Verdict
from pytest_aifuzz.core.run_options import RunOptions
from pytest_aifuzz.engine.policies.dear_cases import DearCaseRationing
from pytest_aifuzz.engine.policies.policy import Attempt

MODEL = onnx.parser.parse_model(
    '<ir_version: 8, opset_import: ["": 18]> g (float[n] x) => (float[n] y) {y = Abs(x)}'
)
SMALL, DEAR = (aifuzz.Case(MODEL, {"x": np.ones(size, "float32")}) for size in (4, 100_000))
SECONDS = {SMALL: 1, DEAR: 20}


def seconds_spent(cases):
    policy, spent = DearCaseRationing(), dict.fromkeys(SECONDS, 0)
    for case in cases:
        if not policy.skips(case):
            attempt = Attempt(0, 0, case, RunOptions(), started=time.monotonic() - SECONDS[case])
            policy.review(attempt, Outcome(Verdict.PASS))
            spent[case] += SECONDS[case]
    return spent


def test_dear_cases_get_a_fifth_of_the_time_and_no_small_one_is_skipped():
    spent = seconds_spent(([SMALL] * 9 + [DEAR]) * 200)
    assert spent[SMALL] == 1800
    assert spent[DEAR] / sum(spent.values()) == pytest.approx(0.2, abs=0.02)


def test_late_in_a_run_they_get_a_tenth_without_a_pause():
    early, whole = (seconds_spent(([SMALL] * 9 + [DEAR]) * rounds) for rounds in (300, 500))
    late = {case: whole[case] - early[case] for case in SECONDS}
    assert late[DEAR] / sum(late.values()) == pytest.approx(0.1, abs=0.02)


def test_a_run_that_asks_for_dear_cases_gets_them_all():
    assert seconds_spent([DEAR, SMALL] * 50)[DEAR] == 50 * SECONDS[DEAR]

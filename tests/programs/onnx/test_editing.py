"""An edit of a graph evaluates only what it reaches, and gives the values that a whole evaluation would."""

import random

import numpy as np
import pytest
from models import case_of

from pytest_aifuzz.core.case import Case
from pytest_aifuzz.core.format import load_format
from pytest_aifuzz.core.settings import Selection
from pytest_aifuzz.stages.high.onnx.library import Library
from pytest_aifuzz.stages.high.onnx.synthesis import Synthesis

ONNX = load_format("onnx")


@pytest.mark.parametrize("seed", range(12))
def test_each_reducer_gives_the_outputs_of_a_fresh_evaluation(seed):
    rng, compared = random.Random(seed), 0
    case = Synthesis(Library.of([]), Selection()).case(rng)
    for reducer in (*ONNX.structural_reducers(), *ONNX.cosmetic_reducers()):
        reduction = reducer(case)
        if smaller := reduction.build({part for part in range(reduction.parts) if rng.random() < 0.7}):
            for kept, fresh in zip(
                smaller.expected, Case(smaller.program, smaller.inputs).expected, strict=True
            ):
                np.testing.assert_array_equal(kept, fresh)
                compared += 1
    assert compared


def test_a_mean_of_rows_with_values_that_are_not_finite():
    rows = [[np.inf, 1], [np.inf, -np.inf], [np.nan, 1], [3e38, 3e38], [1, 2]]
    case = case_of(
        "(float[5,2] x) => (float[5] y) <int64[1] a = {1}> {y = ReduceMean<keepdims=0>(x, a)}", x=rows
    )
    np.testing.assert_array_equal(case.expected[0], np.float32([np.inf, np.nan, np.nan, 3e38, 1.5]))

"""The reference for Triton kernels: what it computes, and what it takes to have no single right answer."""

import numpy as np
import pytest
from triton_cases import case_of, counting, zeros

from pytest_aifuzz.core.context import RunContext
from pytest_aifuzz.core.errors import Unevaluable
from pytest_aifuzz.core.format import load_format
from pytest_aifuzz.core.outcome import Failed, FailureSite, Tolerance
from pytest_aifuzz.oracles.outputs import compare


@pytest.mark.parametrize(
    ("value", "expected"),
    [
        ("(i - 3) // 2", [-1, -1, 0, 0]),
        ("(i - 3) % 2", [-1, 0, -1, 0]),
        ("i + -3 // 2", [-2, -1, 0, 1]),
        ("(i * 100).to(tl.int8)", [0, 100, -56, 44]),
        ("i.to(tl.uint8) - 1", [255, 0, 1, 2]),
        ("i.to(tl.uint8) - one", [255, 0, 1, 2]),
        ("i.to(tl.uint8) - two", [-2, -1, 0, 1]),
        ("tl.cumsum(i, reverse=True)", [6, 6, 5, 3]),
        ("tl.ravel(tl.trans(tl.reshape(i, [2, 2])))", [0, 2, 1, 3]),
        ("tl.ravel(tl.flip(tl.reshape(i, [2, 2]), None))", [1, 0, 3, 2]),
        ("tl.ravel(tl.softmax(tl.zeros([1, 4], tl.float32), None))", [1, 1, 1, 1]),
        ("tl.interleave(tl.arange(0, 2), tl.arange(4, 6))", [0, 4, 1, 5]),
        ("i * 0 + tl.argmax(i // 2, 0)", [2, 2, 2, 2]),
        ("tl.load(x + i, mask=i < two, other=7)", [0, 1, 7, 7]),
        ("tl.where(i < two, tl.load(x + i, mask=i < two), 9)", [0, 1, 9, 9]),
    ],
)
def test_it_follows_triton_and_not_python(value, expected):
    body = f"i = tl.arange(0, 4)\ntl.store(y + i, {value})"
    case = case_of(body, x=counting(2, "int32"), y=zeros(4, "int32"), values={"one": 1, "two": 2})
    assert case.expected[0].tolist() == expected


@pytest.mark.parametrize(
    ("body", "why"),
    [
        ("tl.store(y + i, tl.load(x + i + 1))", "a load is outside x"),
        ("tl.store(y + i, tl.load(x + i, mask=i < 2))", "an undefined value is written to y"),
        ("tl.store(y + i // 2, i)", "different values to one element"),
        ("tl.store(y + i, i)\ntl.store(y + i, tl.load(y + 3 - i))", "a load races with a store"),
        ("tl.store(y + i, tl.load(y + 3 - i))", "a store races with a load"),
        ("tl.store(y + i, 4 // i)", "divided by zero"),
        ("tl.store(y + i, i * 2000000000)", "an undefined value"),
        ("tl.store(y + i, tl.load(x + tl.multiple_of(3 - i, 4)))", "hint"),
        ("tl.assume(tl.program_id(0) > 0)", "assume is not true"),
        ("tl.store(y + i, tl.atomic_add(y + i // 2, 1.0))", "depends on the order"),
        ("for k in range(2):\n    pass\ntl.store(y + i, k)", "k is not defined"),
        ("tl.store(x + i, i)", "not among the outputs"),
        ("while tl.program_id(0) == 0:\n    pass", "more than 20,000 statements"),
    ],
)
def test_a_kernel_without_one_right_answer_is_refused(body, why):
    case = case_of(f"i = tl.arange(0, 4)\n{body}", x=counting(4), y=zeros(4))
    with pytest.raises(Unevaluable, match=why):
        _ = case.expected
    assert why in load_format("triton").undefined(case).trap


def test_programs_race_unless_they_use_atomics_and_a_barrier_orders_only_one_program():
    store = "tl.store(y, tl.program_id(0))"
    with pytest.raises(Unevaluable, match="a store races with a store"):
        _ = case_of(f"tl.debug_barrier()\n{store}\ntl.debug_barrier()", y=zeros(1), grid=[2]).expected
    assert (
        case_of(f"{store}\ntl.debug_barrier()\ntl.store(y, tl.load(y + 1) + 2)", y=counting(2)).expected[0][0]
        == 3
    )
    assert case_of("tl.atomic_add(y, tl.program_id(0))", y=zeros(1), grid=[4]).expected[0].tolist() == [6]


def test_rounding_excuses_another_order_of_a_sum_but_no_error_in_an_exact_one():
    def judge(x, result):
        case = case_of("tl.store(y, tl.sum(tl.load(x + tl.arange(0, 256))))", x=x, y=zeros(1, "float16"))
        compare(case, [np.array([result], "float16")], FailureSite(), Tolerance(), RunContext())

    rough = np.random.default_rng(0).uniform(size=256).astype("float16")
    judge(rough, np.add.accumulate(rough)[-1])
    with pytest.raises(Failed):
        judge(rough, rough.sum() * 1.02)
    with pytest.raises(Failed):
        judge(np.ones(256, "float16") / 4, 64.5)

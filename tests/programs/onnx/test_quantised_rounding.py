"""Roundings to a few bits that correct kernels make in different ways."""

from itertools import islice

from models import case_of

from pytest_aifuzz.core.format import format_of


def noisy_runs(case):
    return list(islice(format_of(case).jittered(case, 1.0), 64))


def test_all_ties_of_a_symmetric_range_may_round_outwards():
    text = "(float[9] x) => (uint8[9] y, float s, uint8 z) {y, s, z = DynamicQuantizeLinear(x)}"
    runs = noisy_runs(case_of(text, x=[-2] * 4 + [2] * 4 + [1]))
    steps = {tuple((y.astype(int) - zero).tolist()) for y, _, zero in runs}
    assert (*[-127] * 4, *[128] * 4, 64) in steps
    assert {each[-1] for each in steps} == {64}


def test_a_cast_to_bfloat16_may_cut_off_the_low_bits():
    text = "(float[1] x) => (float[1] y) {h = Cast<to = 16>(x) y = Cast<to = 1>(h)}"
    results = {y.item() for (y,) in noisy_runs(case_of(text, x=[1.005859375]))}
    assert results == {1.0, 1.005859375, 1.0078125}

"""Graphs at real sizes, the ranges that choose them, and the oracle on long sums."""

import random
import tracemalloc

import numpy as np
import onnx
import pytest
from hypothesis import strategies as st

import aifuzz
from pytest_aifuzz.core.format import format_of
from pytest_aifuzz.programs import changes, large
from pytest_aifuzz.stages.draw import Stream


def drawn(count, **keywords):
    stream = Stream(aifuzz.strategies.graphs(**keywords), 0, "sizes")
    return [case for index in range(count) if (case := stream.case(index))]


def largest(arrays):
    return max((x.size for x in arrays), default=0)


@pytest.mark.slow
def test_a_good_share_of_graphs_is_large_by_default():
    cases = drawn(250)
    extents = [max((n for x in case.inputs.values() for n in x.shape), default=0) for case in cases]
    assert 0.1 < np.mean([n >= 64 for n in extents]) < 0.3
    assert {0, 1, 15} <= {n % 16 for n in extents if n >= 64}
    assert max(largest(case.inputs.values()) for case in cases) > 100_000


def test_a_large_shape_comes_near_its_limit_and_never_passes_it():
    rng = random.Random(0)
    for _ in range(2000):
        rank, most = rng.randint(1, 5), round(2 ** rng.uniform(0, 20))
        assert most / 8 <= np.prod(large.shape(rng, rank, most)) <= most


@pytest.mark.parametrize(
    ("nodes", "allowed"),
    [(1, {1}), ((3, 4), {3, 4}), (range(40, 42), {40, 41}), (st.sampled_from([2, (7, 7)]), {2, 7})],
)
def test_nodes_are_as_chosen(nodes, allowed):
    assert {len(case.program.graph.node) for case in drawn(16, nodes=nodes)} == allowed


@pytest.mark.parametrize(("least", "most"), [(1, 8), (5000, 6000)])
def test_elements_and_opsets_are_as_chosen(least, most):
    cases = drawn(12, elements=(least, most), opsets=(17, 18))
    assert len(cases) == 12
    for case in cases:
        assert least <= largest(case.inputs.values()) <= largest(format_of(case).tensors(case)) <= most
        assert case.program.opset_import[0].version in (17, 18)


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({"nodes": (5, 2)}, "its least is above its most"),
        ({"nodes": 0}, "1 or more"),
        ({"elements": "many"}, "must be a whole number"),
        ({"elements": (1, 10**10)}, "beyond the memory limit"),
        ({"opsets": (3, 5)}, "graphs have opsets 11 to"),
        ({"ops": ["RMSNormalization"], "opsets": 13}, "no graph can be made"),
    ],
)
def test_a_range_that_cannot_be_met_is_a_usage_error(keywords, message):
    with pytest.raises(ValueError, match=message):
        aifuzz.strategies.graphs(**keywords)


def test_the_marker_takes_ranges_within_the_memory_limit(project):
    project.write("""
    @aifuzz.stage("high", format="onnx", nodes=2, elements=(3_000_000, 4_000_000), ops=["Neg"], examples=1)
    def test_it(case):
        assert len(case.program.graph.node) == 2
        assert max(x.size for x in case.inputs.values()) >= 3_000_000
    """)
    project.run().assert_outcomes(passed=1)
    result = project.run("--aifuzz-memory=64MB")
    assert result.ret not in (0, 1)
    assert "beyond the memory limit" in result.stdout.str() + result.stderr.str()


def total_of(x):
    kind = {"float16": "float16", "float32": "float"}[x.dtype.name]
    text = f'<ir_version: 8, opset_import: ["": 18]> g ({kind}[{x.size}] x) => ({kind}[1] y) {{y = ReduceSum(x)}}'
    return aifuzz.Case(onnx.parser.parse_model(text), {"x": x})


def cancelling(count):
    half = np.random.default_rng(0).normal(size=count // 2).astype("float32")
    return np.concatenate([half, -half[::-1] * np.float32(1.0000001)])


@pytest.mark.parametrize(
    "x", [np.full(100_000, 0.1, "float32"), cancelling(100_000)], ids=["equal", "cancelling"]
)
def test_adding_a_long_sum_term_by_term_is_no_wrong_result(x):
    aifuzz.check_outputs(total_of(x), [np.cumsum(x, dtype=x.dtype)[-1:]])


@pytest.mark.parametrize("dtype", ["float16", "float32"])
def test_one_lost_term_shows_in_a_long_sum_of_summable_values(dtype):
    x = large.summable(np.random.default_rng(0), dtype, (100_001,))
    aifuzz.check_outputs(total_of(x), [np.cumsum(x, dtype=x.dtype)[-1:]])
    with pytest.raises(AssertionError, match="wrong values"):
        aifuzz.check_outputs(total_of(x), [np.cumsum(x, dtype=x.dtype)[-2:-1]])


def test_a_quantisation_may_add_its_offset_before_it_rounds():
    """Among many values, some lie so near a tie that the sum with 128 cannot hold the difference."""
    text = "g (float[2] x) => (int8[2] y) <float s = {0.125}, int8 z = {0}> {y = QuantizeLinear(x, s, z)}"
    model = onnx.parser.parse_model(f'<ir_version: 8, opset_import: ["": 18]> {text}')
    case = aifuzz.Case(model, {"x": np.array([0.0625002, 0.0626], "float32")})
    aifuzz.check_outputs(case, [np.array([0, 1], "int8")])
    with pytest.raises(AssertionError, match="wrong values"):
        aifuzz.check_outputs(case, [np.array([1, 0], "int8")])


def test_a_softplus_may_be_off_by_the_rounding_of_its_operand():
    model = onnx.parser.parse_model(
        '<ir_version: 8, opset_import: ["": 18]> g (float[1] x) => (float[1] y) {y = Softplus(x)}'
    )
    case = aifuzz.Case(model, {"x": np.array([-17], "float32")})
    aifuzz.check_outputs(case, [case.expected[0] + np.spacing(np.float32(17))])
    with pytest.raises(AssertionError, match="wrong values"):
        aifuzz.check_outputs(case, [case.expected[0] + np.float32(1e-3)])


@pytest.mark.parametrize("length", [208, 5000])
def test_a_normalisation_may_add_up_its_mean_term_by_term(length):
    text = (
        f"g (float[1,1,{length}] x) => (float[1,1,{length}] y) <float[1] s = {{1}}, float[1] b = {{0}}> "
        "{y = InstanceNormalization(x, s, b)}"
    )
    model = onnx.parser.parse_model(f'<ir_version: 8, opset_import: ["": 18]> {text}')
    for value in (0.1, 0.7310586, 1.9):
        x = np.full((1, 1, length), value, "float32")
        centred = x - np.cumsum(x, dtype=x.dtype)[-1] / np.float32(length)
        y = centred / np.sqrt(np.mean(centred**2) + np.float32(1e-5))
        aifuzz.check_outputs(aifuzz.Case(model, {"x": x}), [y])


def test_a_fourier_transform_of_an_odd_length_may_round_its_angles():
    text = "g (float[1,67,2] x) => (float[1,67,2] y) {y = DFT <axis = 1> (x)}"
    model = onnx.parser.parse_model(f'<ir_version: 8, opset_import: ["": 18]> {text}')
    case = aifuzz.Case(model, {"x": np.random.default_rng(0).random((1, 67, 2), "float32")})
    (y,) = case.expected
    unit = np.abs(y).max() * np.finfo("float32").eps
    aifuzz.check_outputs(case, [y + 67 * unit])
    with pytest.raises(AssertionError, match="wrong values"):
        aifuzz.check_outputs(case, [y + 3000 * unit])


def test_an_axis_is_not_probed_if_its_own_array_would_exceed_the_aim():
    arrays = {"x": np.zeros((2, 10)), "weights": np.zeros(10_000)}
    assert changes.can_probe(arrays, [("x", 0)], elements=10 * changes.PROBE)
    assert not changes.can_probe(arrays, [("x", 0)], elements=10 * changes.PROBE - 1)


def test_many_tied_axes_are_not_lengthened_together():
    arrays = {"x": np.zeros((2,) * 6)}
    assert changes.can_probe(arrays, [("x", 0), ("x", 1)], elements=2**40)
    assert not changes.can_probe(arrays, [("x", axis) for axis in range(6)], elements=2**40)


@pytest.mark.needs("tvm")
def test_a_relax_extent_that_many_axes_share_is_not_probed_at_the_cost_of_gigabytes():
    stream = Stream(
        aifuzz.strategies.relax_programs(), 1, "aifuzz.suite::test_relax_without_building[tvm-relax]"
    )
    tracemalloc.start()
    try:
        assert stream.case(376)  # Its probe would have an input of 256 x 37 x 37 x 37 x 37 elements.
        assert tracemalloc.get_traced_memory()[1] < 2**29
    finally:
        tracemalloc.stop()

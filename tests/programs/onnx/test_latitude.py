"""What ONNX leaves open and what it does not: no blind pass, and no alarm for what is allowed."""

import itertools

import numpy as np
import onnx
import pytest
from models import case_of, sample

import aifuzz
from pytest_aifuzz.core.context import RunContext
from pytest_aifuzz.core.format import format_of
from pytest_aifuzz.core.outcome import Verdict
from pytest_aifuzz.oracles.verdicts import judge

INF, LOWEST = np.inf, np.finfo(np.float32).min


def outcome(case, *outputs):
    arrays = [
        np.asarray(y, like.dtype).reshape(like.shape) for y, like in zip(outputs, case.expected, strict=True)
    ]
    return judge(lambda lent: aifuzz.check_outputs(lent, arrays), case, RunContext())


def verdict(case, *outputs):
    return outcome(case, *outputs).verdict


OFFSET = """(float[1,4] x) => (float[1,4] y) <float[4] s = {1, 1, 1, 1}, float[4] b = {0, 0, 0, 0}> {
    y = LayerNormalization(x, s, b)
}"""


def test_an_undecided_element_is_still_bound_by_what_its_operator_can_give():
    case = case_of(OFFSET, 17, x=[[50000, 50002, 50004, 50006]])
    assert verdict(case, [-948, -316, 316, 948]) is Verdict.MISMATCH
    assert verdict(case, case.expected[0]) is Verdict.PASS


def test_a_case_with_nothing_decided_is_no_pass():
    result = outcome(case_of(OFFSET, 17, x=[[50000, 50002, 50004, 50006]]), [-1, 0, 0.2, 1])
    assert (result.verdict, result.reason) == (
        Verdict.UNDEFINED,
        "rounding leaves every element of the outputs undecided",
    )


@pytest.mark.parametrize(
    ("last", "inside", "outside"),
    [("Tanh(q)", 0.5, 1.5), ("Sigmoid(q)", 0.1, -0.5), ("Relu(q)", 7, -1), ("Cos(q)", 0.25, 30)],
)
def test_a_pole_does_not_excuse_what_the_next_operator_cannot_give(last, inside, outside):
    text = (
        f"(float[1] x, float[1] z) => (float[1] y) {{e = Exp(x) d = Sub(e, z) q = Reciprocal(d) y = {last}}}"
    )
    case = case_of(text, x=[1], z=[np.nextafter(np.exp(np.float32(1)), 0)])
    assert verdict(case, [inside]) in (Verdict.PASS, Verdict.UNDEFINED)
    assert verdict(case, [outside]) is Verdict.MISMATCH


@pytest.mark.slow
def test_the_reference_keeps_to_the_ranges_of_its_operators():
    bounded = 0
    for case in sample(300):
        for y, latitude in zip(case.expected, format_of(case).latitudes(case), strict=True):
            bounded += np.isfinite(latitude.high)
            assert not ((y < latitude.low) | (y > latitude.high)).any(), case
    assert bounded > 50


@pytest.mark.parametrize(
    ("text", "x", "other", "wrong"),
    [
        ("(float[3] x) => (int8[3] y) {y = Cast<to = 3>(x)}", [300, 1, 2], [0, 1, 2], [44, 1, 5]),
        ("(int32[2] x) => (int32[2] y) {y = Mul(x, x)}", [2**20, 3], [7, 9], [0, 8]),
        (
            "(float[1,2] x) => (float[4,1] y) {e = Exp(x) t = Transpose(e) y = Concat<axis = 0>(t, t)}",
            [[np.nan, 0]],
            [5, 1, 6, 1],
            [5, 1, 6, 2],
        ),
    ],
)
def test_an_undefined_element_does_not_excuse_its_neighbours(text, x, other, wrong):
    case = case_of(text, x=x)
    assert (verdict(case, other), verdict(case, wrong)) == (Verdict.UNDEFINED, Verdict.MISMATCH)


@pytest.mark.parametrize(
    ("text", "inputs", "right", "wrong"),
    [
        ("(float[2] x) => (float s) {y, s, z = DynamicQuantizeLinear(x)}", {"x": [0, 0]}, 1, 0),
        (
            "(float[1] x, float[1] z) => (float[1] y) {y = Mod<fmod = 1>(x, z)}",
            {"x": [3], "z": [INF]},
            3,
            np.nan,
        ),
        *(
            (f"(float[1,0] x) => (float[1,1] y) {{y = Reduce{kind}<axes = [1]>(x)}}", {"x": [[]]}, value, 0)
            for kind, value in (("Max", -INF), ("Min", INF), ("LogSum", -INF), ("LogSumExp", -INF))
        ),
        (
            "(float[1] x) => (float[1] y) <float a = {0}, float b = {6}> {y = Clip(x, a, b)}",
            {"x": [INF]},
            6,
            INF,
        ),
        ("(float[1] x) => (float[1] y) {y = Reciprocal(x)}", {"x": [INF]}, 0, 1),
        (
            "(float[2] x, float[2] m) => (float[2] y) {s = Add(x, m) y = Softmax(s)}",
            {"x": [1, 2], "m": [0, -INF]},
            [1, 0],
            [0.5, 0.5],
        ),
    ],
)
def test_a_value_that_the_standard_names_is_demanded(text, inputs, right, wrong):
    case = case_of(text, **inputs)
    assert (verdict(case, right), verdict(case, wrong)) == (Verdict.PASS, Verdict.MISMATCH)


@pytest.mark.parametrize(
    ("body", "steering", "problem"),
    [
        ("<int64[2] s = {1, 0}, int64[2] e = {2, 2}> {y = Slice(x, s, e, a)}", [0, -2], "an axis twice"),
        (
            "<int64[2] s = {0, 0}, int64[2] e = {2, 2}, int64[2] k = {0, 1}> {y = Slice(x, s, e, k, a)}",
            [1, 0],
            "zero",
        ),
        ("<int64[4] p = {1, 1, 1, 1}> {y = Pad(x, p, , a)}", [1, 1], "Pad has pads"),
        ("{y, z = Split(x, a)}", [1, 2], "do not add up"),
        ("{y = Squeeze(x, a)}", [0, 1], "is not 1"),
        ("{y = Unsqueeze(x, a)}", [1, 1], "an axis twice"),
    ],
)
def test_operands_that_the_standard_forbids_may_make_a_compiler_fail(body, steering, problem):
    case = case_of(f"(float[2,2] x, int64[2] a) => (float[?,?] y) {body}", 18, x=np.ones((2, 2)), a=steering)
    assert problem in format_of(case).undefined(case).trap


def test_a_float_may_be_spelt_in_any_way_that_keeps_its_value():
    case = case_of("(float[3] x) => (string[3] y) {y = Cast<to = 8>(x)}", x=[1, 0.1, INF])
    assert verdict(case, ["1", "0.100000001", "INF"]) is Verdict.PASS
    assert verdict(case, ["1", "0.11", "INF"]) is Verdict.MISMATCH
    strings = case_of("(string[1] x) => (string[1] y) {y = Identity(x)}", x=["1.0"])
    assert verdict(strings, ["1"]) is Verdict.MISMATCH


def test_a_padding_mask_leaves_the_weights_of_attention_decided():
    text = f"""(float[2,3] x, int64[2,3] mask) => (float[2,3] y) <float one = {{1}}, float low = {{{LOWEST}}}> {{
        m = Cast<to = 1>(mask) hidden = Sub(one, m) bias = Mul(hidden, low) s = Add(x, bias) y = Softmax(s)
    }}"""
    case = case_of(text, x=[[1, 2, 3], [1, 2, 3]], mask=[[1, 1, 1], [1, 1, 0]])
    for run in itertools.islice(format_of(case).jittered(case, 1.0), 16):
        np.testing.assert_allclose(run[0], case.expected[0], atol=1e-5)
    assert verdict(case, case.expected[0] * 1.001) is Verdict.MISMATCH


@pytest.mark.parametrize("opset", [9, 13])
def test_any_of_many_huge_equal_scores_may_win(opset):
    text = "(float[1,500] x) => (float[1,501] y) <float[1,1] c = {0}> {s = Mul(x, x) j = Concat<axis = 1>(s, c) y = Softmax(j)}"
    case = case_of(text, opset, x=np.full((1, 500), 1e6))
    winner, loser = np.eye(501)[[123, 500]]
    assert (verdict(case, winner), verdict(case, loser)) == (Verdict.PASS, Verdict.MISMATCH)


def test_a_sum_in_half_precision_may_overflow_only_if_its_terms_are_that_large():
    text = "(float16[2,2] x, float16[2,1] w) => (float16[2,1] y) {y = MatMul(x, w)}"
    case = case_of(text, x=[[1e4, 1e4], [1, 1]], w=[[7], [-2]])
    assert (verdict(case, [INF, 5]), verdict(case, [5e4, INF])) == (Verdict.PASS, Verdict.MISMATCH)


def test_a_product_may_overflow_before_it_meets_its_zero():
    text = "(float[2,3] x) => (float[2,1] y) {y = ReduceProd<axes = [1]>(x)}"
    case = case_of(text, x=[[0, 1e30, 1e30], [0, 5, 5]])
    assert (verdict(case, [np.nan, 0]), verdict(case, [0, np.nan])) == (Verdict.PASS, Verdict.MISMATCH)


@pytest.mark.parametrize(
    ("factors", "result", "is_wrong"),
    [
        ([1e-25, 1e-25, 1e30], 1e-20, False),
        ([1e30, 1e-25, 1e-25], 0, False),
        ([1e-25, 1e-25, 1e30], 1e-3, True),
        ([1e-25, 1e-25, 2], 1e-20, True),
        ([1e-10, 1e-10, 1e30], 0, True),
    ],
)
def test_a_product_may_underflow_before_it_meets_its_large_factors(factors, result, is_wrong):
    case = case_of("(float[3] x) => (float[1] y) {y = ReduceProd(x)}", x=factors)
    assert (verdict(case, [result]) is Verdict.MISMATCH) == is_wrong


def test_huge_integers_in_the_data_of_a_small_tensor_do_not_make_it_too_large():
    text = "(int64[16] x) => (int64[17] y) <int64[2] p = {1, 0}, int64 v = {4611686018427387904}> {y = Pad(x, p, v)}"
    assert case_of(text, x=[2**63 - 1] * 16).expected[0].size == 17


def test_rounding_is_judged_through_a_sequence_of_unequal_tensors():
    text = """(float[1] a, float[2] b) => (float[3] y) {
        s = SequenceConstruct(a, b) j = ConcatFromSequence<axis = 0>(s) y = Exp(j)
    }"""
    assert verdict(case_of(text, a=[0], b=[0, 0]), [1, 1, 2]) is Verdict.MISMATCH


@pytest.mark.parametrize("last", ["Softmax(kept)", "Exp(kept)", "Cast<to = 1>(positive)"])
def test_rounding_is_judged_where_it_changes_an_extent_on_the_way(last):
    text = f"""(float[6] x) => (float[1] y) <float one = {{1}}, float zero = {{0}}> {{
        root = Sqrt(x)  keep = Greater(root, one)  kept = Compress(x, keep)  positive = Greater(kept, zero)
        z = {last}  y = ReduceMax(z)
    }}"""
    case = case_of(text, x=[1, 1, 1, 1, 9, 16])
    runs = list(itertools.islice(format_of(case).jittered(case, 1.0), 32))
    assert all(run and run[0].shape == (1,) for run in runs)
    assert verdict(case, [-5]) is Verdict.MISMATCH


def test_before_opset_7_an_operand_is_broadcast_from_its_axis():
    text = "(float[2,2] x, float[2] b) => (float[2,2] y) {y = Add<broadcast = 1, axis = 0>(x, b)}"
    assert case_of(text, 6, x=np.zeros((2, 2)), b=[1, 2]).expected[0].tolist() == [[1, 1], [2, 2]]


RESIZE = "(float[{0}] x) => (float[{1}] y) <int64[1] n = {{{1}}}> {{y = Resize{2}(x, , , n)}}"


def test_the_nearest_neighbour_of_a_whole_coordinate_is_that_element():
    assert case_of(RESIZE.format(7, 17, ""), x=range(7)).expected[0][8] == 3


def test_rounding_decides_between_neighbours_only_if_the_coordinates_are_inexact():
    modes = '<coordinate_transformation_mode = "asymmetric", nearest_mode = "floor">'
    assert verdict(case_of(RESIZE.format(2, 6, modes), x=[1, 2]), [1, 1, 1, 1, 2, 2]) is Verdict.PASS
    assert verdict(case_of(RESIZE.format(2, 4, modes), x=[1, 2]), [1, 1, 1, 2]) is Verdict.MISMATCH


def test_a_symbol_with_two_sizes_is_shown_and_excuses_the_compiler():
    text = (
        "(float[T] x) => (float y) <float[T] j> {j = Concat<axis = 0>(x, x) y = ReduceSum<keepdims = 0>(j)}"
    )
    case = case_of(text, x=[1, 2])
    assert (
        format_of(case).undefined(case).trap
        == "the model gives the symbol 'T' two sizes, 2 in 'x' and 4 in 'j'"
    )
    assert onnx.parser.parse_model(format_of(case).render(case)).graph.value_info[0].name == "j"


@pytest.mark.parametrize(
    ("node", "large", "overflowed"),
    [
        ("Softplus(x)", 255, INF),
        ("MeanVarianceNormalization<axes = [2]>(x)", 510, np.nan),
        ("LpNormalization(x)", 510, 0),
        ("ReduceL2<axes = [2]>(x)", 510, INF),
        ("GlobalLpPool(x)", 510, INF),
        ("LpPool<kernel_shape = [2]>(x)", 510, INF),
    ],
)
def test_a_formula_may_overflow_only_in_float16_and_only_for_large_values(node, large, overflowed):
    def verdict_for(dtype, spoilt_row):
        x = [[[large, large / 8]], [[1, 2]]]
        case = case_of(f"({dtype}[2,1,2] x) => ({dtype}[2,1,?] y) {{y = {node}}}", 17, x=x)
        y = case.expected[0].copy()
        y[spoilt_row] = overflowed
        return verdict(case, y)

    assert verdict_for("float16", 0) is Verdict.PASS
    assert verdict_for("float16", 1) is Verdict.MISMATCH
    assert verdict_for("float", 0) is Verdict.MISMATCH


@pytest.mark.parametrize(
    ("node", "x", "overflowed"),
    [
        ("InstanceNormalization(x, one, zero)", np.arange(0, 512, 2).reshape(1, 1, 256), 0),
        ("LRN<size = 5>(x)", np.full((1, 5, 1, 1), 300), 0),
        ("ReduceLogSumExp(x)", np.zeros((256, 256)), INF),
    ],
)
def test_a_formula_may_not_overflow_where_a_test_of_the_standard_rules_that_out(node, x, overflowed):
    shape, unknown = ",".join(map(str, x.shape)), ",".join("?" * x.ndim)
    constants = "<float[1] a = {1}, float[1] b = {0}>"
    nodes = f"one = CastLike(a, x) zero = CastLike(b, x) y = {node}"
    case = case_of(f"(float16[{shape}] x) => (float16[{unknown}] y) {constants} {{{nodes}}}", 17, x=x)
    assert verdict(case, case.expected[0]) is Verdict.PASS
    assert verdict(case, np.full_like(case.expected[0], overflowed)) is Verdict.MISMATCH


def test_a_product_that_underflows_in_float16_may_survive_in_a_fused_kernel():
    text = (
        "(float16[2] x, float16[1] one) => (float[2] y) {a = Mul(one, x) b = Mul(a, x) y = Cast<to = 1>(b)}"
    )
    case = case_of(text, x=[2.0**-23, 2], one=[1])
    assert verdict(case, [2.0**-46, 4]) is Verdict.PASS
    assert verdict(case, [2.0**-46, 5]) is Verdict.MISMATCH


def test_an_axis_that_pytorch_half_pixel_scales_to_one_element_takes_the_first():
    resize = 'Resize<mode = "linear", coordinate_transformation_mode = "pytorch_half_pixel">(x, "", s)'
    case = case_of(f"(float[2] x) => (float[1] y) <float[1] s = {{0.6}}> {{y = {resize}}}", x=[1, 2])
    assert case.expected[0].tolist() == [1]


def test_a_short_fourier_transform_may_be_off_by_about_its_length_in_epsilons():
    case = case_of("(float[1,10,2] x) => (float[1,10,2] y) {y = DFT<axis = 1>(x)}", 17, x=np.eye(10, 2)[None])
    (y,) = case.expected
    unit = np.abs(y).max() * np.finfo("float32").eps
    assert (verdict(case, y + 20 * unit), verdict(case, y + 1000 * unit)) == (Verdict.PASS, Verdict.MISMATCH)

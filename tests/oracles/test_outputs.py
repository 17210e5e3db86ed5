"""The output oracle: silent on rounding and undefined behaviour, and not blind."""

import random

import numpy as np
import onnx
import pytest
from models import case_of, sample

import aifuzz
from pytest_aifuzz.core import registry
from pytest_aifuzz.core.context import RunContext
from pytest_aifuzz.core.errors import Unevaluable
from pytest_aifuzz.core.format import format_of
from pytest_aifuzz.core.outcome import Failure, FailureSite, Verdict
from pytest_aifuzz.core.settings import Limits
from pytest_aifuzz.core.target import FuzzTarget
from pytest_aifuzz.oracles.numerics import Bounds
from pytest_aifuzz.oracles.verdicts import judge
from pytest_aifuzz.triage.labels import label


def verdict(case, *outputs):
    return judge(lambda lent: aifuzz.check_outputs(lent, list(outputs)), case, RunContext()).verdict


def like(case, values):
    return np.asarray(values, case.expected[0].dtype).reshape(case.expected[0].shape)


@pytest.mark.parametrize(
    ("outputs", "message"),
    [
        ([], "wrong number of outputs"),
        ([np.float32([[-1, -2]])], r"expected \[2\], got \[1, 2\]"),
        ([np.float64([-1, -2])], "expected float32, got float64"),
        ([np.float32([-1, -2.001])], r"1 of 2 elements are wrong, by up to 0.001\nexpected \[-1.0, -2.0\]"),
        ([np.float32([-1, np.nan])], "1 of 2 elements are wrong"),
    ],
)
def test_number_shape_dtype_then_values(outputs, message):
    with pytest.raises(AssertionError, match=message):
        aifuzz.check_outputs(case_of("(float[2] x) => (float[2] y) {y = Neg(x)}", x=[1, 2]), outputs)


# The program, its inputs, an answer that is right although far from the reference's, and a wrong one.
ROUNDING = {
    "cancellation": (
        "(float[4] x) => (float y) {y = ReduceSum<keepdims = 0>(x)}",
        {"x": [1e8, 1, -1e8, 1]},
        [2],
        [1e6],
    ),
    "step": (
        "(float[2] x) => (float[2] y) {r = Sqrt(x) s = Mul(r, r) y = Floor(s)}",
        {"x": [2, 2.5]},
        [2, 2],
        [2, 3],
    ),
    "saturation to zero": (
        "(float[2] x) => (bool[2] y) {s = Sigmoid(x) y = Cast<to = 9>(s)}",
        {"x": [-18, 0]},
        [False, True],
        [False, False],
    ),
    "saturation behind a square": (
        "(float[2] x) => (float[2] y) {s = Sigmoid(x) q = Mul(s, s) y = Sign(q)}",
        {"x": [-18, 0]},
        [0, 1],
        [0, 0],
    ),
    "tie made by rounding": (
        "(float[2] x, float[2] z) => (bool[2] y) {t = Tanh(x) a = Atanh(t) y = Equal(z, a)}",
        {"x": [-1.5379, 0.5], "z": [-1.5379001, 0.6]},
        [True, False],
        [True, True],
    ),
    "half precision kept wide on one side": (
        "(float[2] a, float[2] b) => (bool[2] y) {p = Cast<to = 10>(a) q = Cast<to = 10>(b) y = Less(p, q)}",
        {"a": [11.873717, 2], "b": [11.873717, 1]},
        [True, False],
        [True, True],
    ),
    "coordinates of a resize": (
        "(float[1,1,1,99] x) => (float y) <int64[4] s = {1, 1, 1, 198}, int64[4] i = {0, 0, 0, 190}> {"
        'r = Resize<mode = "linear", coordinate_transformation_mode = "align_corners">(x, "", "", s)'
        "y = GatherND(r, i)}",
        {"x": [[[[(-1) ** i for i in range(99)]]]]},
        [-0.035543],
        [-0.037],
    ),
    "nearest neighbour in a region": (
        "(float[2] x) => (float[3] y) <float[2] r = {0.4, 0.6}, int64[1] s = {3}> {"
        'y = Resize<coordinate_transformation_mode = "tf_crop_and_resize">(x, r, "", s)}',
        {"x": [1, 2]},
        [1, 1, 2],
        [2, 2, 2],
    ),
    "grid that is counted from its end": (
        "(int8[1] x) => (float[1] y) <float s = {0.17}> {y = DequantizeLinear(x, s)}",
        {"x": [1]},
        [0.16999808],
        [0.171],
    ),
    "constant group": (
        "(float[1,1,2] x, float[1] s, float[1] b) => (float[1,1,2] y) {y = InstanceNormalization(x, s, b)}",
        {"x": [[[4096, 4096]]], "s": [0.1], "b": [3]},
        [3.01, 3.01],
        [30, 30],
    ),
    "variance by squares": (
        "(float[4] x, float[4] s) => (float[4] y) {y = LayerNormalization(x, s)}",
        {"x": [1, 1, 1, 1.06], "s": [1] * 4},
        [-0.57309, -0.57309, -0.57309, 1.71926],
        [-0.57309, -0.57309, -0.57309, 1.75],
    ),
    "half precision kept wide everywhere": (
        "(float16[2,40] x) => (int64[2,1] y) {t = Tanh(x) c = Cast<to = 7>(t) y = ReduceMax<axes = [1]>(c)}",
        {"x": [[5] * 40, [0] * 40]},
        [0, 0],
        [0, 1],
    ),
    "half precision kept wide for one of two readers": (
        "(float16[2] x, float16[2] z) => (bool[2] y) {a = Atan(x) b = Max(a, z) y = Greater(a, b)}",
        {"x": [1, 1], "z": [0, 2]},
        [True, False],
        [True, True],
    ),
    "cancellation to exactly zero": (
        "(float[2] x, float[2] z) => (float[2] y) "
        "{t = Tanh(x) b = Atanh(t) d = Sub(b, z) a = Abs(d) y = Sign(a)}",
        {"x": [5, 2], "z": [5, 1]},
        [0, 1],
        [1, 0],
    ),
    "tie in an ordering": (
        "(float[2] x) => (bool[2] y) {t = Tanh(x) a = Atanh(t) f = Floor(a) y = Less(f, a)}",
        {"x": [5.0001, 0.5]},
        [False, True],
        [True, False],
    ),
    "variance that cancels below zero": (
        "(float[2,2] x, float[2] s) => (float[2,2] y) {y = LayerNormalization(x, s)}",
        {"x": [[-9999.84, -10000.27], [-99, -101]], "s": [1, 1]},
        [np.nan, np.nan, 1, -1],
        [1, -1, np.nan, np.nan],
    ),
    "group of one": (
        "(float[1,1,1] x, float[1] s, float[1] b) => (float[1,1,1] y) {y = InstanceNormalization(x, s, b)}",
        {"x": [[[9]]], "s": [9], "b": [-0.47]},
        [-0.4707],
        [0.47],
    ),
}


@pytest.mark.parametrize(("text", "inputs", "right", "wrong"), ROUNDING.values(), ids=ROUNDING)
def test_rounding_excuses_only_what_it_can_reach(text, inputs, right, wrong):
    case = case_of(text, 17, **inputs)
    assert verdict(case, like(case, right)) is Verdict.PASS
    assert verdict(case, like(case, wrong)) is Verdict.MISMATCH


def test_a_domain_that_rounding_seldom_leaves_is_still_seen():
    """ONNX Runtime's Tanh gives 1.0000001 near 8.5, and Softmax spreads the NaN of Acos."""
    for count in range(8, 18):
        text = f"(float[{count}] x) => (float[{count}] y) {{t = Tanh(x) a = Acos(t) y = Softmax(a)}}"
        for first, expected in ((8.1, Verdict.UNDEFINED), (5, Verdict.MISMATCH)):
            case = case_of(text, x=[first] + [0] * (count - 1))
            assert verdict(case, like(case, [np.nan] * count)) is expected


@pytest.mark.parametrize(
    ("op", "x", "w", "y"),
    [
        ("MatMul", (1, 4096), (4096, 64), (1, 64)),
        ("Gemm", (1, 4096), (4096, 64), (1, 64)),
        ("Conv", (1, 4096, 1), (64, 4096, 1), (1, 64, 1)),
        ("ConvTranspose", (1, 4096, 1), (4096, 64, 1), (1, 64, 1)),
    ],
)
def test_a_product_has_the_error_of_a_sum_as_long_as_its_inner_extent(op, x, w, y):
    text = f"(float{list(x)} x, float{list(w)} w) => (float{list(y)} y) {{y = {op}(x, w)}}"
    case = case_of(text, x=np.full(x, 0.8), w=np.full(w, 1.25))
    eps = np.finfo(np.float32).eps
    assert verdict(case, like(case, np.full(y, 4096 * (1 + 150 * eps)))) is Verdict.PASS
    assert verdict(case, like(case, np.full(y, 4096 * (1 + 1000 * eps)))) is Verdict.MISMATCH


@pytest.mark.parametrize(
    ("outputs", "valid"), [("y", True), ("y, k, v", True), ("y, k", False), ('y, "", v', False)]
)
def test_attention_gives_both_caches_or_neither(outputs, valid):
    text = f"(float[1,1,2,2] x) => (float[1,1,2,2] y) {{{outputs} = Attention(x, x, x)}}"
    case = case_of(text, 23, x=np.ones((1, 1, 2, 2)))
    assert format_of(case).undefined(case).trap == (
        "" if valid else "Attention gives only one of its two caches"
    )


@pytest.mark.parametrize(
    ("layout", "lengths", "valid"),
    [(0, [1, 1], True), (0, [2, 2], False), (1, [2], True), (1, [2, 2], False)],
)
def test_a_recurrence_has_one_length_for_each_sequence(layout, lengths, valid):
    node = f'"", y = RNN<hidden_size = 1, layout = {layout}>(x, w, w, "", n)'
    text = f"(float[1,2,1] x, float[1,1,1] w, int32[k] n) => (float[1,b,1] y) {{{node}}}"
    case = case_of(text, 22, x=np.ones((1, 2, 1)), w=[[[1]]], n=lengths)
    assert bool(format_of(case).undefined(case).trap) is not valid


@pytest.mark.parametrize(("length", "expected"), [(2, Verdict.MISMATCH), (1, Verdict.UNDEFINED)])
def test_a_sequence_that_ends_early_is_not_judged(length, expected):
    node = '"", y = RNN<hidden_size = 1>(x, w, w, "", n)'
    text = f"(float[2,1,1] x, float[1,1,1] w, int32[1] n) => (float[1,1,1] y) {{{node}}}"
    case = case_of(text, 22, x=np.ones((2, 1, 1)), w=[[[1]]], n=[length])
    assert verdict(case, like(case, [np.tanh(1)])) is expected


def test_integers_are_sampled_with_real_weights():
    text = "(int32[1,1,1,1] x, float[1,1,1,2] g) => (int32[1,1,1,1] y) {y = GridSample(x, g)}"
    whole, fraction = (case_of(text, 22, x=[[[[x]]]], g=[[[[-1, -1]]]]) for x in (12, 6))
    assert whole.expected[0].item() == 3
    assert verdict(fraction, like(fraction, [77])) is Verdict.UNDEFINED


def test_integer_operands_that_do_not_broadcast_are_no_fault_of_ours():
    case = case_of("(int32[a] x, int32[b] z) => (int32[a] y) {y = Div(x, z)}", x=[1, 2], z=[1, 2, 3])
    with pytest.raises(Unevaluable, match="operands of Div do not fit together"):
        format_of(case).undefined(case)


UNDEFINED = {
    "scale of zero": ("(float x) => (uint8 y) <float c = {6}> {y = QuantizeLinear(c, x)}", 0, 2),
    "grid without a step": ("(float x) => (float y) <uint8 c = {6}> {y = DequantizeLinear(c, x)}", 0, 2),
    "division by zero": ("(int32[1] x) => (int32[1] y) {y = Div(x, x)}", [0], [3]),
    "signed overflow": ("(int32[1] x) => (int32[1] y) {y = Mul(x, x)}", [2**20], [3]),
    "overflow inside a norm": ("(int32[1] x) => (int32[1] y) {y = ReduceL2(x)}", [2**24 + 1], [3]),
    "integer mean": ("(int32[2] x) => (int32[1] y) {y = ReduceMean(x)}", [1, 2], [1, 3]),
    "cast out of range": ("(float[1] x) => (int8[1] y) {y = Cast<to = 3>(x)}", [300], [3]),
    "infinity in Clip": ("(float[1] x) => (float[1] y) {y = Clip(x)}", [np.inf], [1]),
    "NaN in an ordering": ("(float[2] x) => (float[1] y) {y = ReduceMax(x)}", [np.nan, 1], [0, 1]),
}


@pytest.mark.parametrize(("text", "undefined", "defined"), UNDEFINED.values(), ids=UNDEFINED)
def test_undefined_behaviour_depends_on_the_values(text, undefined, defined):
    for x, expected in ((undefined, Verdict.UNDEFINED), (defined, Verdict.MISMATCH)):
        case = case_of(text, x=x)
        assert verdict(case, like(case, [77])) is expected


@pytest.mark.parametrize(
    ("op", "shape", "empty"), [("Sum", (0, 2), True), ("Max", (2, 0), True), ("Max", (2, 2), False)]
)
def test_reductions_of_an_empty_tensor_are_one_kind_of_value(op, shape, empty):
    case = case_of(
        f"(float[a,b] x) => (float[1,b] y) {{y = Reduce{op}<axes = [-2]>(x)}}", 11, x=np.ones(shape)
    )
    assert format_of(case).value_class(case) == "a reduction of no elements is wrong" * empty


@pytest.mark.parametrize(
    ("op", "rest"),
    [
        ("ArgMin", "(x)"),
        ("ReduceMax", "<axes = [-1]>(x)"),
        ("ReduceSum", "(x, axes)"),
        ("CumSum", "(x, axis)"),
    ],
)
def test_a_scalar_has_no_axis(op, rest):
    body = f"<int64[1] axes = {{0}}, int64 axis = {{0}}> {{y = {op}{rest}}}"
    for shape, x, trap in (("", 1, f"{op} has no such axis"), ("[1]", [1], "")):
        case = case_of(f"(int64{shape} x) => (int64{shape} y) {body}", x=x)
        assert format_of(case).undefined(case).trap == trap


@pytest.mark.parametrize(("alpha", "expected"), [(-1.0, Verdict.UNDEFINED), (1.0, Verdict.MISMATCH)])
def test_an_unsigned_product_has_no_negative_factor(alpha, expected):
    text = f"(uint32[1,1] x, uint32[1] c) => (uint32[1,1] y) {{y = Gemm<alpha = {alpha}>(x, x, c)}}"
    case = case_of(text, x=[[2]], c=[9])
    assert verdict(case, like(case, [77])) is expected


def test_reductions_are_one_family_only_beside_other_nodes():
    def families(body):
        case = case_of(f"(float[1] x) => (float[1] y) {{{body}}}", x=[1])
        return format_of(case).families(case)

    assert families("n = Neg(x) y = ReduceMin(n)") == families("n = Neg(x) y = ReduceL2(n)")
    assert families("y = ReduceMin(x)") != families("y = ReduceL2(x)")
    idle = [families(f"y = Reduce{kind}<noop_with_empty_axes=1>(x)") for kind in ("L1", "L2")]
    assert idle[0] == idle[1] != families("y = ReduceL2(x)")


def signature_of(op, message, blame=(), backend=None):
    case = case_of(f"(float[1,1,1] x) => (float[1,1,1] y) {{y = {op}(x)}}", x=[[[1]]])
    failure = Failure(Verdict.MISMATCH, FailureSite("some compiler"), message, blame=blame)
    return label(case, failure, blame, FuzzTarget("high", Limits(), backend))


@pytest.mark.parametrize(
    "ops", [("ReduceMin", "ReduceL2"), ("MaxPool<kernel_shape=[1]>", "AveragePool<kernel_shape=[1]>")]
)
def test_kindred_operators_share_a_wrong_shape_but_not_wrong_values(ops):
    assert len({signature_of(op, "wrong shape") for op in ops}) == 1
    assert len({signature_of(op, "wrong values") for op in ops}) == 2


def test_the_two_legalisers_of_tvm_share_their_bugs():
    tvm, passes = registry.load_backend("tvm"), ["BF16ComputeLegalize", "FP8ComputeLegalize", "Simplify"]
    one, same, other = (signature_of("Neg", "wrong values", (name,), tvm) for name in passes)
    assert one == same != other


def test_non_finite_values_alone_are_not_undefined():
    case = case_of("(float[2] x) => (bool[2] y) {y = IsNaN(x)}", x=[np.nan, np.inf])
    assert verdict(case, np.array([False, False])) is Verdict.MISMATCH


@pytest.mark.slow
def test_planted_errors_in_generated_graphs_are_caught():
    rng = random.Random(0)
    caught = []
    for case in sample(200):
        outputs = [y.copy() for y in case.expected]
        places = [
            (y, i) for y in outputs if y.dtype == "float32" for i in np.flatnonzero(np.isfinite(y) & (y != 0))
        ]
        if places:
            y, index = rng.choice(places)
            y.flat[index] *= 1.01
            caught.append(verdict(case, *outputs) is Verdict.MISMATCH)
    assert sum(caught) >= 0.9 * len(caught) > 100


def test_a_body_that_edits_its_case_cannot_fool_the_oracle():
    def body(case):
        case.expected[0] += 1
        aifuzz.check_outputs(case, case.expected)

    case = case_of("(float[2] x) => (float[2] y) {y = Neg(x)}", x=[1, 2])
    assert judge(body, case, RunContext()).verdict is Verdict.MISMATCH


def test_check_pass_wants_a_valid_program():
    def unhook(model):
        model.graph.node[0].input[0] = "nothing"

    case = case_of("(float[2] x) => (float[2] y) {y = Neg(x)}", x=[1, 2])
    for transform, message in ((unhook, "not a valid program"), (lambda model: (model, True), "got tuple")):
        with pytest.raises(AssertionError, match=message):
            aifuzz.check_pass(case, transform)
    assert case.program.graph.node[0].input == ["x"]


@pytest.mark.needs("onnxruntime")
@pytest.mark.parametrize(("alpha", "expected"), [(1.0, Verdict.PASS), (2.0, Verdict.MISMATCH)])
def test_check_pass_runs_vendor_operators(alpha, expected):
    fused = f"""<ir_version: 8, opset_import: ["": 13, "com.microsoft": 1]>
    g (float[2] x) => (float[2] y) {{y = com.microsoft.QuickGelu<alpha = {alpha}>(x)}}"""
    case = case_of("(float[2] x) => (float[2] y) {s = Sigmoid(x) y = Mul(x, s)}", x=[1, -2])
    outcome = judge(
        lambda c: aifuzz.check_pass(c, lambda _: onnx.parser.parse_model(fused)), case, RunContext()
    )
    assert outcome.verdict is expected


def test_an_element_is_undecided_if_only_some_noisy_runs_give_nan():
    nan = np.nan
    expected = np.array([nan, nan, 1, 1], "float32")
    samples = np.array([[nan, nan, 1, 1], [nan, 2, nan, 1.5], [nan, nan, 1, 0.75]], "float32")
    bounds = Bounds.tight(expected).widened(list(samples))
    assert bounds.free.tolist() == [False, True, True, False]
    assert (bounds.low[3], bounds.high[3]) == (0.75 - 4 * 0.75, 1.5 + 4 * 0.75)

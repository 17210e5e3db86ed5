"""Our corrections to onnx.reference, against the standard's own examples and hand-computed values."""

import warnings

import numpy as np
import onnx
import pytest
from models import case_of
from onnx.backend.test.case.node import collect_testcases
from onnx.helper import np_dtype_to_tensor_dtype

import aifuzz
from pytest_aifuzz.core.errors import Unevaluable
from pytest_aifuzz.programs.onnx.graph.graph import Graph
from pytest_aifuzz.programs.onnx.operators import DECLARED

CORRECTED = {op for op, operator in DECLARED.items() if operator.compute}


def test_corrections_agree_with_the_node_cases_of_onnx():
    with warnings.catch_warnings(action="ignore"):
        examples = collect_testcases(None)
    checked, wrong = set(), []
    for example in examples:
        graph = example.model.graph
        inputs, outputs = (
            [onnx.numpy_helper.to_array(x) if isinstance(x, onnx.TensorProto) else x for x in values]
            for values in example.data_sets[0]
        )
        plain = all(isinstance(x, np.ndarray | np.generic) for x in (*inputs, *outputs))
        if len(graph.node) == 1 and graph.node[0].op_type in CORRECTED and plain:
            case = aifuzz.Case(
                example.model, {i.name: np.asarray(x) for i, x in zip(graph.input, inputs, strict=True)}
            )
            try:
                pairs = list(zip(case.expected, outputs, strict=True))
            except Unevaluable:
                continue
            checked.add(graph.node[0].op_type)
            if not all(
                a.shape == b.shape
                and np.allclose(a.astype(float), b.astype(float), 2e-3, 1e-5, equal_nan=True)
                for a, b in pairs
            ):
                wrong.append(example.name)
    # ONNX Runtime, TVM and OpenVINO all disagree with this example's stored output too.
    assert wrong == ["test_averagepool_3d_dilations_large_count_include_pad_is_1_ceil_mode_is_True"]
    assert checked == CORRECTED - {"Optional"}  # The standard has no example of it.


@pytest.mark.parametrize(
    ("opset", "text", "x", "y"),
    [
        (11, "(float[1,2,2] x) => (float[1,2,2] y) {y = Softmax(x)}", np.ones((1, 2, 2)), [0.25] * 4),
        (13, "(float[1,2,2] x) => (float[1,2,2] y) {y = Softmax(x)}", np.ones((1, 2, 2)), [0.5] * 4),
        (13, "(float[1] x) => (uint8[1] y) <float s = {1}> {y = QuantizeLinear(x, s)}", [1e17], [255]),
        (
            13,
            "(float[1,1,2] x) => (float[1,1,2] y) {y = MaxPool<kernel_shape = [3], pads = [2, 0]>(x)}",
            [[[-np.inf, 4]]],
            [-np.inf, 4],
        ),
        (
            23,
            "(float[1,1,2,1] x) => (float[1,1,2,1] y) <float[1,1,2,1] k = {0, 0}, float[1,2] mask = {0, 0}>"
            "{y = Attention<is_causal = 1>(k, k, x, mask)}",
            [[[[1], [3]]]],
            [1, 2],
        ),
        (13, "(double[1] x) => (double[1] y) {y = Erf(x)}", [0.5], [0.5204998778130465]),
        (13, "(int32[2] x) => (int32[1] y) {y = ReduceSumSquare(x)}", [3, 4], [25]),
        (13, "(float[3] x) => (float[3] y) <int64[2] p = {-1, 1}> {y = Pad(x, p)}", [1, 2, 3], [2, 3, 0]),
        (
            11,
            "(float[2,1,1] x) => (float[2,1,1] y) <float[1] one = {1}, float[1] zero = {0}>"
            "{y = BatchNormalization<epsilon = 0.0>(x, one, zero, zero, one)}",
            [[[1]], [[5]]],
            [1, 5],
        ),
    ],
)
def test_values(opset, text, x, y):
    case = case_of(text, opset, x=x)
    assert case.expected[0].ravel().tolist() == y
    assert (
        np_dtype_to_tensor_dtype(case.expected[0].dtype)
        == case.program.graph.output[0].type.tensor_type.elem_type
    )


def test_a_subgraph_of_any_operator_may_read_an_outer_value():
    def attention(outer, inner):
        model = onnx.parser.parse_model(f"""<ir_version: 10, opset_import: ["": 26, "ai.onnx.preview": 1]>
        g (float[1,1,1,2] q) => (float[1,1,1,2] y) {outer} {{
            y = ai.onnx.preview.FlexAttention(q, q, q)
            <prob_mod = m (float[B,H,L,S] p) => (float[B,H,L,S] r) {inner} {{r = Mul(p, c)}}>}}""")
        return aifuzz.Case(model, {"q": np.array([[[[2, 4]]]], "float32")}).expected[0].ravel().tolist()

    half = "<float c = {0.5}>"
    assert attention(half, "") == attention("", half) == [1, 2]


@pytest.mark.parametrize(("op", "trap"), [("Softmax", "Softmax takes no sequence"), ("Identity", "")])
def test_a_sequence_is_a_trap_where_only_tensors_fit(op, trap):
    case = case_of(f"(float[1] x) => (float[1] y) {{s = SequenceConstruct(x) y = {op}(s)}}", 17, x=[1])
    assert Graph.of(case).undefined().trap == trap


def test_a_window_of_only_padding_has_an_average_if_padding_counts():
    text = """(float[1,1,1] x) => (float[1,1,2] y)
    {{y = AveragePool<kernel_shape = [1], pads = [1, 0], count_include_pad = {}>(x)}}"""
    assert case_of(text.format(1), x=[[[3]]]).expected[0].tolist() == [[[0, 3]]]
    with pytest.raises(Unevaluable, match="only padding"):
        _ = case_of(text.format(0), x=[[[3]]]).expected


@pytest.mark.parametrize("mode", ["linear", "cubic"])
def test_interpolation_at_a_whole_coordinate_gives_that_element(mode):
    """Element 5 of 33 lies on element 7 of 45, where onnx.reference can take the one before."""
    text = (
        f'(float[45] x) => (float[33] y) <int64[1] n = {{33}}> {{y = Resize<mode = "{mode}">(x, "", "", n)}}'
    )
    assert case_of(text, 20, x=np.arange(45, dtype="float32")).expected[0][5] == pytest.approx(7)


def test_a_list_of_zero_points_is_for_the_rows_of_the_first_matrix():
    text = """(uint8[2,2] x) => (int32[2,1] y) <uint8[2,1] w = {1, 10}, uint8[2] zero = {1, 2}>
        {y = MatMulInteger(x, w, zero)}"""
    assert case_of(text, 20, x=np.full((2, 2), 5, "uint8")).expected[0].tolist() == [[44], [33]]

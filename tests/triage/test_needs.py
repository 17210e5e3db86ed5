"""Triage says by experiment what a failure needs, in every format."""

import numpy as np
import onnx
import pytest
from models import case_of, sample
from onnx.numpy_helper import to_array
from scripted import Triage, dtypes

import aifuzz
from pytest_aifuzz.core.case import definition
from pytest_aifuzz.core.format import format_of
from pytest_aifuzz.stages.draw import Stream
from pytest_aifuzz.triage.needs import properties_of

GRID = np.arange(1, 7).reshape(2, 3)


def node(case, op):
    return next((node for node in case.program.graph.node if node.op_type == op), None)


def has(case, op, attribute):
    return any(a.name == attribute for a in getattr(node(case, op), "attribute", ()))


def inputs(case, test):
    return node(case, "Abs") is not None and any(test(x) for x in case.inputs.values())


def constant(case, op, position):
    return node(case, op) is not None and node(case, op).input[position] not in case.inputs


def absolute(kind, x, opset=20):
    return case_of(f"({kind} x) => ({kind} y) {{y = Abs(x)}}", opset, x=x)


def is_output(case, op):
    return node(case, op) is not None and node(case, op).output[0] in [
        y.name for y in case.program.graph.output
    ]


ONNX = {
    "only for integers; float32 is right": (
        absolute("int32[2,3]", GRID),
        lambda c: inputs(c, lambda x: x.dtype.kind in "iu"),
    ),
    "only for int16 and int64; float32 is right": (
        absolute("int64[2,3]", GRID),
        lambda c: inputs(c, lambda x: x.dtype in ("int16", "int64")),
    ),
    "only with keepdims=0 on ReduceMax; a node without it is right": (
        case_of("(float[2,3] x) => (float y) {y = ReduceMax<keepdims = 0>(x)}", 20, x=GRID),
        lambda c: has(c, "ReduceMax", "keepdims"),
    ),
    "only with mode=edge on Pad, or reflect or wrap; a node without it is right": (
        case_of(
            '(float[2,3] x) => (float[2,4] y) <int64[4] p = {0,1,0,0}> {y = Pad<mode = "edge">(x, p)}',
            20,
            x=GRID,
        ),
        lambda c: has(c, "Pad", "mode") and c.inputs["x"].shape == (2, 3),
    ),
    "only for rank 1; rank 2 is right": (
        absolute("float[3]", [1, 2, 3]),
        lambda c: inputs(c, lambda x: x.ndim == 1),
    ),
    "only for scalars; a vector is right": (absolute("float", 1), lambda c: inputs(c, lambda x: x.ndim == 0)),
    "only with an empty tensor; a tensor with elements is right": (
        absolute("float[0,3]", np.zeros((0, 3))),
        lambda c: inputs(c, lambda x: x.size == 0),
    ),
    "only with an extent of 1; an extent of 2 is right": (
        absolute("float[1,3]", [[1, 2, 3]]),
        lambda c: inputs(c, lambda x: 1 in x.shape),
    ),
    "only with a symbolic extent; a static shape is right": (
        absolute("float[n,3]", GRID),
        lambda c: node(c, "Abs") and "dim_param" in str(c.program.graph.input),
    ),
    "only with a constant operand; an input is right": (
        case_of("(float[2,3] x) => (float[2,3] y) <float c = {2}> {y = Div(x, c)}", 20, x=GRID),
        lambda c: constant(c, "Div", 1),
    ),
    "only with shape known only at run time; a constant is right": (
        case_of("(float[2,3] x, int64[2] s) => (float[3,2] y) {y = Reshape(x, s)}", 20, x=GRID, s=[3, 2]),
        lambda c: node(c, "Reshape") and not constant(c, "Reshape", 1),
    ),
    "only with a 0 that copies an extent; the extent itself is right": (
        case_of("(float[2,3] x) => (float[2,3,1] y) <int64[3] s = {0,3,1}> {y = Reshape(x, s)}", 20, x=GRID),
        lambda c: node(c, "Reshape") and any(0 in to_array(s) for s in c.program.graph.initializer),
    ),
    "only with NaN or infinity; a finite value is right": (
        absolute("float[2,2]", [[1, np.inf], [2, 3]]),
        lambda c: inputs(c, lambda x: np.isinf(x).any()),
    ),
    "only with negative values; a positive value is right": (
        absolute("float[2,3]", -GRID),
        lambda c: inputs(c, lambda x: (x < 0).any()),
    ),
    "only for particular values, such as zeros, ties or limits; a random input is right": (
        absolute("float[2,3]", GRID - 1),
        lambda c: inputs(c, lambda x: (x == 0).any()),
    ),
    "only at opset 11; opset 20 is right": (
        absolute("float[2,3]", GRID, 11),
        lambda c: node(c, "Abs") and c.program.opset_import[0].version < 13,
    ),
    "only when an intermediate value is an output too; an inner value is right": (
        case_of("(float[2,3] x) => (float[2,3] a, float[2,3] y) {a = Abs(x) y = Exp(a)}", 20, x=GRID),
        lambda c: is_output(c, "Abs") and node(c, "Exp") and node(c, "Exp").input == node(c, "Abs").output,
    ),
    "only when a value is read twice; a single use is right": (
        case_of("(float[2,3] x) => (float[2,3] y) {y = Mul(x, x)}", 20, x=GRID),
        lambda c: node(c, "Mul") and len(set(node(c, "Mul").input)) == 1,
    ),
}


@pytest.mark.parametrize("phrase", ONNX)
def test_an_onnx_failure_has_just_the_need_that_was_planted(tmp_path, phrase):
    case, script = ONNX[phrase]
    finding = Triage(tmp_path, lambda c: bool(script(c))).finding(case)
    assert [need for need in finding.needs if need.startswith("only")] == [phrase]
    assert f"- {phrase}" in (tmp_path / "findings" / finding.id / "issue.md").read_text().replace("\\", "")


def test_a_bound_beyond_the_rank_is_a_need_of_its_own(tmp_path):
    def beyond(case):
        return has(case, "Shape", "end") and node(case, "Shape").attribute[0].i > case.inputs["x"].ndim

    case = case_of("(float[2,3] x) => (int64[2] y) {y = Shape<end = 3>(x)}", 20, x=GRID)
    needs = Triage(tmp_path, beyond).finding(case).needs
    assert "only with a bound beyond the rank; one within it is right" in needs


def test_what_a_failure_does_not_need_is_taken_out_of_its_case(tmp_path):
    case = absolute("float16[n,3]", GRID * 100, 11)
    stored, shrunk = Triage(tmp_path, lambda c: node(c, "Abs") is not None).sighting(case)
    assert stored.finding.needs == ()
    assert (dtypes(shrunk), shrunk.program.opset_import[0].version) == ({"float32"}, 20)


@pytest.mark.slow
def test_a_case_without_a_property_is_valid_and_defined():
    removed = set()
    for case in sample(60):
        for unusual in properties_of(case):
            for variant in unusual.remove()[:1]:
                onnx.checker.check_model(variant.program, full_check=True)
                assert not format_of(variant).undefined(variant).trap
                removed.add(unusual.name)
    assert len(removed) > 20


def drawn(strategy, wanted):
    stream = Stream(strategy, 0, "needs")
    return next(case for index in range(300) if (case := stream.case(index)) and wanted(case))


def of_format(format):
    if format == "relax":
        return aifuzz.strategies.relax_programs(ops=["add", "multiply"], dtypes=["float16", "float32"])
    if format == "tir":
        return aifuzz.strategies.tir_programs(dtypes=["float16", "float32"])
    op = "torch.add" if format == "torch" else "keras.ops.relu"
    return aifuzz.strategies.operators(format=format, ops=[op], dtypes=["float16"])


@pytest.mark.parametrize(
    "format",
    [
        pytest.param(name, marks=pytest.mark.needs(module))
        for name, module in [("relax", "tvm"), ("tir", "tvm"), ("torch", "torch"), ("keras", "keras")]
    ],
)
def test_a_dtype_is_a_need_in_every_format(tmp_path, format):
    def script(case):
        return any(x.dtype == "float16" and x.size for x in case.inputs.values())

    case = drawn(
        of_format(format), lambda case: script(case) and not getattr(definition(case), "kernels", None)
    )
    assert "only for float16; float32 is right" in Triage(tmp_path, script, format=format).finding(case).needs

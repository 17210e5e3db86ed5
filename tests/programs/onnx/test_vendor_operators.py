"""ONNX Runtime's own operators in the reference."""

import numpy as np
import onnx
import pytest
from models import case_of
from onnx.reference import ReferenceEvaluator

import aifuzz
from pytest_aifuzz.core.context import RunContext
from pytest_aifuzz.core.errors import InvalidProgram, Unevaluable
from pytest_aifuzz.core.format.fallback import falling_back_on
from pytest_aifuzz.core.outcome import Verdict
from pytest_aifuzz.oracles.verdicts import judge
from pytest_aifuzz.programs.onnx.graph.editing import edited, set_leaves
from pytest_aifuzz.programs.onnx.graph.graph import evaluated
from pytest_aifuzz.programs.onnx.graph.validation import validate
from pytest_aifuzz.programs.onnx.nodes.schemas import VENDOR_SCHEMAS


def vendor_case(text, opset=21, **inputs):
    case = case_of(text, opset, **inputs)
    case.program.opset_import.add(domain="com.microsoft", version=1)
    return case


def normal(*shape):
    return np.random.default_rng(sum(shape)).normal(size=shape)


def attention(x, keys, values, options="", last=None):
    """One step with four query heads and two of keys and values, all packed into `x`."""
    length, past = x.shape[1], keys.shape[2]
    old, new = f"float[1,2,{past},8]", f"float[1,2,{past + length},8]"
    text = f"""(float[1,{length},64] x, {old} k, {old} v, int32[1] last, int32 total)
        => (float[1,{length},32] y, {new} keys, {new} values) {{
        y, keys, values = com.microsoft.GroupQueryAttention<num_heads = 4, kv_num_heads = 2 {options}>(
            x, "", "", k, v, last, total)
    }}"""
    last = past + length - 1 if last is None else last
    return vendor_case(text, x=x, k=keys, v=values, last=[last], total=past + length)


def test_grouped_query_attention_is_the_standards_causal_attention():
    x, keys, values = normal(1, 3, 64), normal(1, 2, 4, 8), -normal(1, 2, 4, 8)[..., ::-1]
    standard = case_of(
        """(float[1,3,32] q, float[1,3,16] k, float[1,3,16] v, float[1,2,4,8] pk, float[1,2,4,8] pv)
        => (float[1,3,32] y, float[1,2,7,8] keys, float[1,2,7,8] values) {
        y, keys, values = Attention<q_num_heads = 4, kv_num_heads = 2, is_causal = 1, softcap = 2.0>(q, k, v, "", pk, pv)
        }""",
        23,
        q=x[..., :32],
        k=x[..., 32:48],
        v=x[..., 48:],
        pk=keys,
        pv=values,
    )
    theirs = ReferenceEvaluator(standard.program).run(None, standard.inputs)
    for ours, wanted in zip(attention(x, keys, values, ", softcap = 2.0").expected, theirs, strict=True):
        np.testing.assert_allclose(ours, wanted, atol=1e-6)


def test_single_steps_through_the_cache_give_what_one_prompt_does():
    x, window = normal(1, 5, 64), ", local_window_size = 3"
    cache = empty = [np.zeros((1, 2, 0, 8))] * 2
    rows = []
    for token in range(5):
        y, *cache = attention(x[:, token : token + 1], *cache, window).expected
        rows.append(y)
    np.testing.assert_allclose(np.hstack(rows), attention(x, *empty, window).expected[0], atol=1e-6)


def test_packed_weights_have_their_lowest_bits_first():
    # The steps are 1, 2, 3, 4 and then zeros, less a zero point of 1.
    case = vendor_case(
        """(float[1,4] x) => (float[1,1] y)
        <uint8[1,1,8] w = {33, 67, 0, 0, 0, 0, 0, 0}, float[1] scale = {0.5}, uint8[1] zero = {241}> {
        y = com.microsoft.MatMulNBits<K = 4, N = 1, block_size = 16>(x, w, scale, zero)}""",
        x=[[1, 10, 100, 1000]],
    )
    assert case.expected[0].tolist() == [[1605]]


def test_a_namesake_of_a_standard_operator_has_its_own_meaning():
    operands = {"x": [[[[1, 2]]]], "cos": [[1], [0]], "sin": [[0], [1]], "at": [[1]]}
    header = "(float[1,1,1,2] x, float[2,1] cos, float[2,1] sin, int64[1,1] at) => (float[1,1,1,2] y)"
    for node in ("com.microsoft.RotaryEmbedding(x, at, cos, sin)", "RotaryEmbedding(x, cos, sin, at)"):
        assert vendor_case(f"{header} {{y = {node}}}", 23, **operands).expected[0].ravel().tolist() == [-2, 1]


PROMPT = normal(1, 3, 64), np.zeros((1, 2, 0, 8)), np.zeros((1, 2, 0, 8))


@pytest.mark.parametrize(
    "form", [{"last": 1}, {"options": ", qk_output = 1"}], ids=["padded", "unknown attribute"]
)
def test_the_compiler_stands_in_for_a_form_that_is_not_covered(form):
    with pytest.raises(Unevaluable, match=r"lacks com\.microsoft\.GroupQueryAttention"):
        evaluated(attention(*PROMPT, **form))
    asked = []

    def stand_in(case):
        asked.append({attribute.name for attribute in case.program.graph.node[0].attribute})
        return [np.float32([7])] * 3

    with falling_back_on(stand_in), RunContext().active():
        assert attention(*PROMPT, **form).expected[0].tolist() == [7]
    # An older release would refuse a default that the node does not spell out.
    assert asked[0] - {"qk_output"} == {"num_heads", "kv_num_heads"}


def test_shrinking_does_not_leave_the_covered_forms():
    case = attention(*PROMPT)
    graph = evaluated(case)
    with falling_back_on(lambda _: case.expected), RunContext().active():
        assert edited(graph, lambda g: set_leaves(g, {"x": np.ones((1, 3, 64), "float32")}), "")
        assert not edited(graph, lambda g: set_leaves(g, {"last": np.int32([99])}), "")


def test_an_edit_is_checked_behind_a_vendors_operator_too():
    text = "(float[2] x, float[2] z) => (float[2] y) {g = com.microsoft.Gelu(x) y = Where(c, g, z)}"
    graph = evaluated(
        vendor_case(text.replace("(float[2] x", "(bool[2] c, float[2] x"), c=[1, 0], x=[1, 2], z=[3, 4])
    )
    assert edited(graph, lambda g: set_leaves(g, {"z": np.float32([5, 6])}), "")
    assert not edited(graph, lambda g: set_leaves(g, {"z": np.float16([5, 6])}), "")


def test_the_operator_in_the_standards_domain_is_valid_only_in_a_model_for_onnx_runtime():
    text = "(float[2] x, float[2] s) => (float[2] y) {y = SimplifiedLayerNormalization<epsilon = 0.0>(x, s)}"
    case = vendor_case(text, x=[3, -3], s=[1, 2])
    validate(case.program)
    assert case.expected[0].tolist() == [1, -2]
    with pytest.raises(InvalidProgram, match="No Op registered"):
        validate(case_of(text).program)


@pytest.mark.needs("onnxruntime")
@pytest.mark.parametrize(("window", "verdict"), [(2, Verdict.PASS), (3, Verdict.MISMATCH)])
def test_a_window_that_is_one_too_long_is_found(window, verdict):
    def rewritten(model):
        node = model.graph.node[0]
        next(a for a in node.attribute if a.name == "local_window_size").i = window
        node.attribute.append(onnx.helper.make_attribute("scale", 8**-0.5))

    case = attention(*PROMPT, ", local_window_size = 2")
    assert judge(lambda c: aifuzz.check_pass(c, rewritten), case, RunContext()).verdict is verdict


@pytest.mark.needs("onnxruntime")
def test_the_schemas_allow_nothing_that_onnx_runtimes_refuse():
    from onnxruntime.capi._pybind_state import get_all_operator_schema

    theirs = {(schema.domain, schema.name): schema for schema in get_all_operator_schema()}
    for key in VENDOR_SCHEMAS.keys() & theirs.keys():
        ours = VENDOR_SCHEMAS[key]
        for operand, real in zip(ours.inputs, theirs[key].inputs, strict=False):
            assert operand.types <= set(real.types), (key, operand.name)
            assert operand.option.name in ("Single", real.option.name), (key, operand.name)
    assert len(VENDOR_SCHEMAS.keys() & theirs.keys()) > 20

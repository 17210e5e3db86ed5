"""The strategies under a plain `@given`: shrinking, the printed case, and the small strategies."""

import random
import time

import ml_dtypes
import numpy as np
import onnx
import pytest
from hypothesis import Phase, find, given, seed, settings
from hypothesis import strategies as st
from hypothesis.errors import DeadlineExceeded

import aifuzz
from aifuzz.strategies import graphs, nodes, operators, relax_programs, shapes, tensors, tir_programs
from pytest_aifuzz.core.case import definition
from pytest_aifuzz.core.format import format_of
from pytest_aifuzz.stages.draw import Stream

QUICK = settings(database=None, deadline=None, phases=[Phase.generate, Phase.shrink], max_examples=500)
IMPORTS = {"aifuzz": aifuzz, "np": np, "ml_dtypes": ml_dtypes}
HEADER = '<ir_version: 10, opset_import: ["" : 21]>'


def ops(case):
    return format_of(case).ops(case)


def elements(case):
    return sum(x.size for x in format_of(case).tensors(case))


def smallest(strategy, predicate):
    return find(strategy, predicate, settings=QUICK, random=random.Random(0))


def drawn(strategy, count):
    return [case for case in map(Stream(strategy, 0, "tests").case, range(count)) if case]


def contents(arrays):
    return [(x.dtype, x.shape, x.tolist() if x.dtype.hasobject else x.tobytes()) for x in arrays]


@pytest.mark.slow
def test_a_conv_shrinks_to_a_few_elements_and_so_does_the_argument_after_it():
    case, number = smallest(
        st.tuples(graphs(), st.integers(0, 10**6)), lambda pair: "Conv" in ops(pair[0]) and pair[1] >= 100
    )
    assert (ops(case), number) == (["Conv"], 100)
    assert elements(case) <= 8
    assert not case.program.graph.node[0].attribute


@pytest.mark.slow
def test_a_planted_bug_is_shrunk_within_the_selection_and_printed_as_a_case_that_fails():
    def softmax_over_the_last_axis(model):
        for node in model.graph.node:
            if node.op_type == "Softmax":
                del node.attribute[:]

    @seed(0)
    @settings(database=None, report_multiple_bugs=False)
    @given(graphs(ops=["Softmax", "Add", "Transpose"], dtypes=["float32"]))
    def test(case):
        aifuzz.check_pass(case, softmax_over_the_last_axis)

    with pytest.raises(AssertionError) as failure:
        test()
    (note,) = (note for note in failure.value.__notes__ if "from_text" in note)
    case = eval(note[note.index("test(") :], IMPORTS | {"test": lambda case: case})
    assert ops(case) == ["Softmax"]
    assert elements(case) <= 4
    with pytest.raises(AssertionError):
        aifuzz.check_pass(case, softmax_over_the_last_axis)


@pytest.mark.needs("tvm")
def test_the_extents_of_a_relax_program_shrink():
    case = smallest(relax_programs(policy="static"), lambda case: "matmul" in ops(case))
    assert ops(case) == ["matmul"]
    assert elements(case) <= 3


def test_a_test_may_edit_its_case_without_changing_later_ones():
    strategy, seen = graphs(ops=["Relu"]), []

    @seed(0)
    @settings(database=None, max_examples=3)
    @given(strategy)
    def test(case):
        seen.append(len(case.program.graph.node))
        case.program.Clear()

    test()
    test()
    assert all(seen)


def test_only_a_deadline_that_the_user_chose_counts_the_checks():
    def run(deadline):
        @settings(database=None, max_examples=1, deadline=deadline, phases=[Phase.generate])
        @given(st.just(drawn(nodes("Relu"), 1)[0]))
        def test(case):
            aifuzz.check_pass(case, lambda model: time.sleep(0.3))

        test()

    run(settings.get_profile("default").deadline)
    with pytest.raises(DeadlineExceeded):
        run(100)


def test_a_declined_case_is_rejected_and_no_failure():
    judged = []

    def only_relu(model):
        if model.graph.node[0].op_type != "Relu":
            raise aifuzz.Unsupported("not Relu")

    @seed(0)
    @settings(database=None, max_examples=10)
    @given(nodes(["Abs", "Relu"]))
    def test(case):
        aifuzz.check_pass(case, only_relu)
        judged.extend(ops(case))

    test()
    assert set(judged) == {"Relu"}


@pytest.mark.parametrize(
    ("make", "count"),
    [
        pytest.param(graphs, 40, id="graphs"),
        pytest.param(operators, 40, id="operators"),
        pytest.param(relax_programs, 10, id="relax", marks=pytest.mark.needs("tvm")),
        pytest.param(tir_programs, 6, id="tir", marks=pytest.mark.needs("tvm")),
        pytest.param(lambda: operators(format="torch"), 4, id="torch", marks=pytest.mark.needs("torch")),
    ],
)
def test_a_printed_case_is_the_same_case_again(make, count):
    # A large case is described, and not spelt out.
    cases = [case for case in drawn(make(), count) if sum(x.size for x in case.inputs.values()) < 2000]
    assert len(cases) > count / 2
    for case in cases:
        again, format = eval(repr(case), IMPORTS), format_of(case)
        assert (again.format, again.origin, list(again.inputs)) == (
            case.format,
            case.origin,
            list(case.inputs),
        )
        assert contents(again.inputs.values()) == contents(case.inputs.values())
        assert contents(again.expected) == contents(case.expected)
        assert format.render(again) == format.render(case)
        if case.format != "tir":  # Its fixed sizes have become numbers in the script.
            assert definition(again) == format.decode(format.encode(definition(case)))


@pytest.mark.parametrize(
    ("type", "x"),
    [
        ("float[5]", np.array([np.nan, -np.inf, -0.0, 1e-45, 0.1], "float32")),
        ("float[1]", np.array([0xFFC00001], "uint32").view("float32")),
        ("bfloat16[2]", np.array([0.1, -3], ml_dtypes.bfloat16)),
        ("uint64", np.array(2**64 - 1, "uint64")),
        ("bool[2,0,3]", np.zeros((2, 0, 3), "bool")),
        ("string[2]", np.array(["nan\n'", '"""'], object)),
    ],
)
def test_unusual_values_are_printed_exactly(type, x):
    text = f"{HEADER} main ({type} x) => ({type} y) {{ y = Identity(x) }}"
    case = aifuzz.Case.from_text(text, {"x": x}, expected=[np.array([7])], origin="a\nb'")
    again = eval(repr(case), IMPORTS)
    assert contents([again.inputs["x"], *again.expected]) == contents([x, np.array([7])])
    assert again.origin == case.origin


@pytest.mark.parametrize(
    ("text", "inputs", "format", "message"),
    [
        ("nonsense", {}, "onnx", "not ONNX text"),
        (b"\xff\xff", {}, "onnx", "cannot read the text"),
        (f"{HEADER} main (float x) => (float y) {{ y = Nope(x) }}", {}, "onnx", "Nope"),
        (
            f"{HEADER} main (float x) => (float y) {{ y = Abs(x) }}",
            {"x": np.array(1)},
            "onnx",
            "must be float32",
        ),
        (7, {}, "onnx", "text or bytes"),
        ("", {}, "onxx", "onxx"),
    ],
)
def test_bad_text_gets_a_clear_error(text, inputs, format, message):
    with pytest.raises(ValueError, match=message):
        aifuzz.Case.from_text(text, inputs, format=format)


@pytest.mark.needs("tvm")
@pytest.mark.parametrize("format", ["relax", "tir"])
def test_pasted_tvmscript_is_screened(format, tmp_path):
    text = f"@T.prim_func\ndef main(A: open({str(tmp_path / 'ran')!r}, 'w')):\n    pass"
    with pytest.raises(ValueError, match="cannot read the text"):
        aifuzz.Case.from_text(text, {}, format=format)
    assert not (tmp_path / "ran").exists()


@pytest.mark.needs("tvm")
def test_pasted_relax_bytes_are_screened():
    (case,) = drawn(relax_programs(ops=["abs"], policy="operator"), 1)
    stored = format_of(case).encode(definition(case)).replace(b'"abs"', b'"abs(open(1))"')
    with pytest.raises(ValueError, match="neither a name nor a plain value"):
        aifuzz.Case.from_text(stored, case.inputs, format="relax")


def test_shapes_and_tensors_shrink():
    assert smallest(shapes(min_rank=1), lambda shape: len(shape) > 1 and shape[1] > 2) == (1, 3)
    x = smallest(tensors(st.sampled_from(["int8", "float32"])), lambda x: x.size > 1 and x.min() < 0)
    assert (x.dtype, x.shape, x.min()) == ("int8", (2,), -1)


def test_a_node_reads_the_case_that_it_is_given_and_both_shrink():
    strategy = nodes("Relu", operand=nodes("Conv", dtypes=["float32"]))
    for case in drawn(strategy, 10):
        onnx.checker.check_model(case.program, full_check=True)
        conv, relu = case.program.graph.node
        assert (conv.op_type, relu.op_type, relu.input) == ("Conv", "Relu", conv.output)
        assert [output.name for output in case.program.graph.output] == relu.output
    assert elements(smallest(strategy, lambda case: case.expected[0].max() > 0)) <= 6


def test_any_operator_makes_one_valid_node():
    cases = drawn(nodes(), 100)
    assert {len(ops(case)) for case in cases} == {1}
    assert len({ops(case)[0] for case in cases}) > 40
    for case in cases:
        aifuzz.check_pass(case, lambda model: model)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: shapes(min_rank=5), "min_rank=5 is more than max_rank=4"),
        (lambda: shapes(min_extent=-1), "min_extent must be a whole number"),
        (lambda: shapes(max_rank=99), "at most 32"),
        (lambda: tensors("float31"), "unknown dtype 'float31'"),
        (lambda: tensors(shape=(2, -1)), "shape= must be"),
        (lambda: tensors(elements=[1]), "elements= must be"),
        (lambda: nodes("Cnov"), "did you mean Conv"),
        (lambda: nodes("Gelu"), "opset 18 has no Gelu"),
        (lambda: nodes("Conv", dtypes=["bool"]), "Conv takes no operand of the dtypes bool"),
        (lambda: nodes(opset=3), "opset must be"),
        (lambda: nodes(operand="x"), "operand= takes an array or an ONNX case"),
        (lambda: nodes(operand=drawn(nodes("Abs"), 1)[0], opset=13), "not that of the operand's case"),
        (lambda: drawn(nodes(operand=st.integers()), 1), "not int"),
    ],
)
def test_bad_arguments(make, message):
    with pytest.raises(ValueError, match=message):
        make()

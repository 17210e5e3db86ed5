"""What the graph strategy can reach."""

import random
import statistics
from collections import Counter

import numpy as np
import onnx
import pytest
from hypothesis import Phase, find, given, seed, settings
from models import ops, sample

import aifuzz
from pytest_aifuzz.cli import main
from pytest_aifuzz.core.format import format_of
from pytest_aifuzz.core.settings import Selection
from pytest_aifuzz.programs.onnx.generation.builder import Builder
from pytest_aifuzz.programs.onnx.nodes.node import Node
from pytest_aifuzz.programs.onnx.nodes.schemas import DTYPES
from pytest_aifuzz.programs.onnx.operators import GENERATED
from pytest_aifuzz.programs.onnx.operators.node_builder import Invalid
from pytest_aifuzz.stages import load_generator
from pytest_aifuzz.stages.draw import Stream

COUNT = 2000


@pytest.mark.slow
def test_graphs_are_valid_distinct_and_not_small():
    cases = sample(COUNT)
    for case in cases:
        onnx.checker.check_model(case.program, full_check=True)
    assert len({case.program.SerializeToString() for case in cases}) == COUNT
    assert statistics.median(len(ops(case)) for case in cases) >= 10


def test_expected_outputs_are_those_of_the_stored_program_and_are_defined():
    for case in sample(COUNT)[:400]:
        stored = aifuzz.Case(case.program, case.inputs)
        assert not any(format_of(stored).undefined(stored).outputs)
        for ours, again in zip(case.expected, stored.expected, strict=True):
            np.testing.assert_array_equal(ours, again, strict=True)


def test_operators_opsets_dtypes_and_values_are_varied():
    cases = sample(COUNT)
    assert {op for case in cases for op in ops(case)} >= set(GENERATED)
    assert len(GENERATED) >= 80
    assert {case.program.opset_import[0].version for case in cases} == set(range(11, 27))
    inputs = [x for case in cases for x in case.inputs.values()]
    assert {x.dtype.name for x in inputs} >= set(DTYPES)
    assert {x.ndim for x in inputs} >= set(range(6))
    for feature in (np.isnan, np.isinf, lambda x: x == 0, lambda x: x < 0, lambda x: x.astype(float) > 2**24):
        assert any(feature(x).any() for x in inputs)
    assert any(x.size == 0 for x in inputs)
    shared = [
        max(Counter(n for node in c.program.graph.node for n in node.input).values()) > 1 for c in cases
    ]
    assert sum(shared) > COUNT / 2
    assert sum(len(case.expected) > 1 for case in cases) > COUNT / 2


def test_a_pattern_is_fed_by_the_seed_and_feeds_it():
    fed = feeding = 0
    cases = sample(100, passes=("FuseReluClip",))
    for case in cases:
        nodes = case.program.graph.node
        made = {node.output[0]: node for node in nodes}
        for clip in (node for node in nodes if node.op_type == "Clip"):
            if (relu := made.get(clip.input[0])) and relu.op_type == "Relu":
                fed += relu.input[0] in made
                feeding += any(clip.output[0] in node.input for node in nodes)
    assert min(fed, feeding) > len(cases) / 3


def test_selection_is_obeyed():
    cases = sample(100, ops=("Conv", "Relu", "Add"), dtypes=("float16",))
    assert {op for case in cases for op in ops(case)} == {"Conv", "Relu", "Add"}
    assert {x.dtype.name for case in cases for x in (*case.inputs.values(), *case.expected)} == {"float16"}


@pytest.mark.parametrize("op", sorted(GENERATED))
def test_each_operator_can_be_asked_for_alone(op):
    stream = Stream(load_generator("high", "onnx").strategy(Selection(ops=(op,), hasty=True)), 0, "tests")
    assert {name for index in range(3) for name in ops(stream.case(index))} == {op}


@pytest.mark.parametrize(
    ("op", "operands"), [("Range", [0, 2**31, 1]), ("ConstantOfShape", [[2**16, 2**15]])]
)
def test_a_huge_result_is_refused_before_it_is_computed(op, operands, monkeypatch):
    monkeypatch.setattr(
        "pytest_aifuzz.programs.onnx.reference.kernels.OpKernel.run",
        lambda *_: pytest.fail("it was computed"),
    )
    builder = Builder(random.Random(0), 17, Selection())
    with pytest.raises(Invalid):
        builder.op(op, *map(builder.ints, operands))


@pytest.mark.parametrize("op", ["Div", "Mod", "QuantizeLinear", "Gather"])
def test_a_node_that_has_lost_an_operand_is_refused(op):
    builder = Builder(random.Random(0), 17, Selection())
    with pytest.raises(Invalid):
        builder.add(Node(op, (builder.ints([1]).name,), ("y",), ()))


@seed(0)
@settings(max_examples=30, deadline=None, database=None)
@given(aifuzz.strategies.graphs())
def test_the_strategy_works_under_a_plain_given(case):
    onnx.checker.check_model(case.program, full_check=True)
    aifuzz.check_pass(case, lambda model: model)


def test_hypothesis_itself_shrinks_a_graph():
    quick = settings(database=None, deadline=None, phases=[Phase.generate, Phase.shrink])
    case = find(
        aifuzz.strategies.graphs(), lambda c: "Conv" in ops(c), settings=quick, random=random.Random(0)
    )
    assert ops(case) == ["Conv"]


def test_sample_writes_repeatable_cases(tmp_path, capsys):
    for out in "ab":
        assert (
            main(
                [
                    *["sample", "--stage", "high", "--format", "onnx", "-n", "3", "--seed", "5", "--out"],
                    str(tmp_path / out),
                ]
            )
            == 0
        )
    for name in ("0/model.onnx", "2/inputs.npz"):
        assert (tmp_path / "a" / name).read_bytes() == (tmp_path / "b" / name).read_bytes()
    model = onnx.load(tmp_path / "a/1/model.onnx")
    assert list(np.load(tmp_path / "a/1/inputs.npz")) == [info.name for info in model.graph.input]
    assert main(["sample", "--stage", "middle", "--out", str(tmp_path)]) == 2
    assert main(["sample", "--out", str(tmp_path / "a/0/model.onnx")]) == 2
    errors = capsys.readouterr().err
    assert "valid choices: high, load" in errors
    assert "cannot write to" in errors

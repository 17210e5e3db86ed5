"""The generator of torch programs."""

import random
import statistics
from functools import cache

import numpy as np
import pytest

import aifuzz
from pytest_aifuzz.core.case import Case, definition
from pytest_aifuzz.core.errors import UsageError
from pytest_aifuzz.core.format import load_format
from pytest_aifuzz.core.settings import Focus, Selection
from pytest_aifuzz.stages import load_generator
from pytest_aifuzz.stages.draw import Stream

pytestmark = [pytest.mark.needs("torch"), pytest.mark.slow]


@cache
def drawn(count, **narrowing):
    generator = load_generator("high", "torch")
    generator.prepare()
    return [generator.case(random.Random(seed), Selection(**narrowing)) for seed in range(count)]


def operators(case):
    return load_format("torch").ops(case)


def test_programs_are_long_varied_and_give_their_outputs_again_once_stored():
    format, cases = load_format("torch"), drawn(120)
    assert statistics.median(len(operators(case)) for case in cases) >= 8
    assert len({op for case in cases for op in operators(case)}) > 250
    for case in cases:
        stored = Case(format.decode(format.encode(definition(case))), case.inputs, format="torch")
        np.testing.assert_equal(stored.expected, case.expected)
        assert not any(format.undefined(stored).outputs)
    for field in (
        "setup",
        "afterwards",
        "watched",
        "gradients",
        "widened",
        "earlier_call",
        "dynamic",
        "settings",
    ):
        assert any(getattr(definition(case), field) for case in cases), field
    assert "shared memory" in {found.name for case in cases for found in format.properties(case)}


def test_a_seed_gives_the_same_program_whatever_was_drawn_before():
    again = load_generator("high", "torch").case(random.Random(2), Selection())
    assert definition(again) == definition(drawn(4)[2])


def test_operators_in_any_spelling_and_dtypes_and_lengths_can_be_chosen():
    strategy = aifuzz.strategies.torch_programs(
        ops=["torch.Tensor.add_", "torch.nn.functional.gelu", "T"], dtypes=["float16"], nodes=5
    )
    cases = [Stream(strategy, 0, "test").case(index) for index in range(6)]
    assert {op for case in cases for op in operators(case)} == {"add_", "gelu", "T"}
    assert {len(operators(case)) for case in cases} == {5}
    assert {x.dtype.name for case in cases for x in case.inputs.values()} == {"float16"}


def test_a_choice_that_nothing_meets_is_a_usage_error():
    with pytest.raises(
        UsageError, match="no torch program can be made from bitwise_not, mul_softmax_pattern"
    ):
        aifuzz.strategies.torch_programs(ops=["bitwise_not"], passes=["mul_softmax_pattern"])


def test_the_operators_of_a_lead_feed_each_other():
    generator, focus = load_generator("high", "torch"), Focus(("neg", "floor"), ordered=True)
    bodies = [
        definition(generator.focused(focus, random.Random(seed), Selection())).body for seed in range(10)
    ]
    chained = [
        any(
            "neg" in one.target and "floor" in other.target and other.reads == one.defines
            for one in body
            for other in body
        )
        for body in bodies
    ]
    assert sum(chained) >= 5


def test_a_compiler_behind_an_exporter_gets_nothing_that_only_torch_compile_has():
    for program in map(definition, drawn(30, compiler="openvino")):
        assert not any((program.gradients, program.earlier_call, program.settings, program.dynamic))


@pytest.mark.needs("torch", "onnxruntime", "openvino", "tvm")
def test_other_compilers_get_torch_programs_only_on_request_and_run_them(project):
    project.write("""
        @aifuzz.stage("high", compilers=["onnxruntime", "inductor"])
        def test_default(case, compiler): ...

        @aifuzz.stage("high")
        def test_no_compiler(case): ...
    """)
    items = [line.partition("::")[2] for line in project.run("--collect-only", "-q").outlines if "::" in line]
    assert [item for item in items if "torch" in item] == ["test_default[inductor-torch-shard0]"]
    project.write("""
        @aifuzz.stage("high", format="torch", compilers=["onnxruntime", "openvino", "tvm"], ops=["sigmoid", "mul"],
                      dtypes=["float32"], nodes=3, examples=2)
        def test_routes(case, compiler):
            compiler.check(case)
    """)
    project.run().assert_outcomes(passed=3)
    assert project.report["verdicts"] == {"pass": 6}

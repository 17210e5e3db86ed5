"""The small programs and near misses with which the search aims."""

import random

import pytest

from pytest_aifuzz.core.format import format_of
from pytest_aifuzz.core.settings import Focus, Selection
from pytest_aifuzz.stages import load_generator


def feeds(case, first, second):
    nodes = case.program.graph.node
    made = {name for node in nodes if node.op_type == first for name in node.output}
    return any(node.op_type == second and not made.isdisjoint(node.input) for node in nodes)


@pytest.mark.parametrize(
    "pair",
    [
        "Pad Conv",
        "Flatten Gemm",
        "ArgMax Gather",
        "Shape Reshape",
        "Equal Where",
        "Split TopK",
        "Expand ScatterND",
        "Size Neg",
    ],
)
def test_one_operator_feeds_another_on_request(pair):
    generator, rng, ops = load_generator("high", "onnx"), random.Random(0), tuple(pair.split())
    cases = (generator.focused(Focus(ops, ordered=True), rng, Selection()) for _ in range(30))
    assert any(case and feeds(case, *ops) for case in cases)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("stage", "format", "dtypes"),
    [
        ("high", "onnx", ("int32", "int64", "bool")),
        ("high", "relax", ("float32",)),
        ("low", "tir", ("int32",)),
    ],
)
def test_aimed_cases_are_valid_have_one_answer_and_keep_to_the_selection(stage, format, dtypes):
    generator, rng, made = load_generator(stage, format), random.Random(1), 0
    for _ in range(50):
        ops = tuple(rng.sample(sorted(generator.vocabulary), rng.choice((1, 2))))
        selection = Selection(dtypes=dtypes if rng.random() < 0.3 else ())
        case = generator.focused(Focus(ops, (6.0, 2**63 - 1)), rng, selection)
        for _ in range(3):
            if case is None:
                break
            undefined = format_of(case).undefined(case)
            assert not undefined.trap, case
            assert not any(undefined.outputs), case
            if format == "onnx":
                format_of(case).validate(case.program)
            elif selection.dtypes and format == "tir":
                assert {x.dtype.name for x in case.inputs.values()} <= {*dtypes, "bool", "int64"}
            made += 1
            case = generator.near_miss(case, Focus(ops), rng, selection)
    assert made > 40

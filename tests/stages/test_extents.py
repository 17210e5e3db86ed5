"""Real sizes in stage load, in Relax and in TIR."""

import math

import numpy as np
import pytest

import aifuzz
from pytest_aifuzz.core.case import definition
from pytest_aifuzz.core.errors import UsageError
from pytest_aifuzz.core.format import format_of
from pytest_aifuzz.core.outcome import Tolerance
from pytest_aifuzz.core.settings import Selection
from pytest_aifuzz.oracles.outputs import allowed
from pytest_aifuzz.programs import changes
from pytest_aifuzz.programs.relax import nodes as n
from pytest_aifuzz.programs.relax.cases import case_of
from pytest_aifuzz.stages import load_generator
from pytest_aifuzz.stages.draw import Stream
from pytest_aifuzz.stages.extents import largest_input
from pytest_aifuzz.triage.sizes import all_shortened

tvm = pytest.mark.needs("tvm")
GENERATORS = [
    ("load", "onnx"),
    pytest.param("high", "relax", marks=[tvm, pytest.mark.slow]),
    pytest.param("low", "tir", marks=[tvm, pytest.mark.slow]),
]


def drawn(stage, format, count, **selected):
    generator, selection = load_generator(stage, format), Selection(**selected)
    cases = generator.ordered(selection, 0, "", {}) or Stream(generator.strategy(selection), 0, "")
    return list(filter(None, map(cases.case, range(count))))


@pytest.mark.parametrize(("stage", "format"), GENERATORS)
def test_about_a_fifth_are_long_and_most_of_those_can_be_shortened(stage, format):
    cases = drawn(stage, format, 90)
    long = [case for case in cases if format_of(case).long_extents(case)]
    assert 0.1 < len(long) / len(cases) < 0.4
    shorter = [all_shortened(case, 8) for case in long]
    assert sum(bool(case) and not format_of(case).long_extents(case) for case in shorter) > 0.6 * len(long)


@pytest.mark.parametrize(("stage", "format"), GENERATORS)
def test_elements_are_as_chosen(stage, format):
    cases = drawn(stage, format, 6, elements=(range(3000, 6001),))
    assert len(cases) >= 4
    assert all(3000 <= largest_input(case) <= 6000 for case in cases)


@tvm
def test_a_relax_program_has_the_chosen_nodes():
    cases = drawn("high", "relax", 5, nodes=(range(20, 26),))
    assert cases
    assert all(20 <= len(definition(case).bindings) <= 25 for case in cases)


def test_without_variation_a_range_only_selects_recorded_instances():
    cases = drawn("load", "onnx", 30, ops=("Add",), vary=False, elements=(range(60, 61),))
    assert {(largest_input(case), "varied" in case.origin) for case in cases} == {(60, False)}
    with pytest.raises(UsageError, match="elements of 5,000 to 9,000 cannot be met"):
        aifuzz.strategies.operators(ops=["Add"], vary=False, elements=(5000, 9000))


@tvm
def test_too_many_nodes_are_a_usage_error():
    with pytest.raises(UsageError, match="nodes of 900 cannot be met"):
        aifuzz.strategies.relax_programs(nodes=900)


def test_an_extent_grows_only_as_far_as_its_steepest_tensor_allows():
    vector, square = (3, changes.PROBE, 10_000), (9, changes.PROBE**2, 10_000)
    assert math.isclose(changes.greatest_extent(3, [vector]), 10_000)
    assert math.isclose(changes.greatest_extent(3, [vector, square]), 100)


@pytest.mark.needs("torch")
@pytest.mark.slow
def test_a_torch_call_is_lengthened_and_shortened_at_either_end():
    (case, *_) = drawn("load", "torch", 3, ops=("torch.abs",), elements=(range(1000, 2001),))
    format = format_of(case)
    (x,), old = case.inputs.values(), max(format.long_extents(case))
    (tail,) = format.shortened(case, old, 19, last=True).inputs.values()
    np.testing.assert_array_equal(
        tail, x[tuple(slice(-19, None) if extent == old else slice(None) for extent in x.shape)]
    )


@pytest.mark.slow
def test_a_lost_remainder_is_found_in_stage_load_and_shrunk(project):
    project.write("""
    @aifuzz.stage("load", format="onnx", ops=["Relu", "Neg"], examples=60)
    def test_it(case):
        assert not any(n > 64 and n % 16 for x in case.inputs.values() for n in x.shape), "a remainder is lost"
    """)
    project.run("-x")
    assert any("with a long axis, here of 65" in phrase for phrase in project.findings[0]["needs"])


@tvm
def test_a_long_norm_may_add_in_order_but_may_not_lose_a_term():
    x = np.full(208, 0.17, "float32")
    x[0] = 0.48
    inputs = {"x": x, "gamma": np.full_like(x, 7), "beta": np.zeros_like(x)}
    type = n.Tensor(x.shape, "float32")
    call = n.Op("nn.layer_norm", tuple(map(n.Var, inputs)), {"axes": [0], "epsilon": 0.125})
    main = n.Function(dict.fromkeys(inputs, type), n.Body((n.Binding("y", call, type),), n.Var("y")))
    case = case_of(n.Program(functions={"main": main}), inputs, "")

    def is_wrong(terms):
        mean, square = (
            np.cumsum(each, dtype="float32")[-1] / np.float32(x.size) for each in (terms, terms**2)
        )
        y = (x - mean) / np.sqrt(square - mean**2 + np.float32(0.125)) * np.float32(7)
        return allowed(case, Tolerance(), [y])[0][0].wrong(y).any()

    assert not is_wrong(x)
    assert is_wrong(x[:-1])

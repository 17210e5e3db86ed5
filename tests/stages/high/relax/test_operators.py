"""Layouts, and references that can be checked against each other. None of this needs TVM."""

import random

import numpy as np
import pytest

from pytest_aifuzz.core.errors import Unevaluable
from pytest_aifuzz.programs.relax import layouts
from pytest_aifuzz.programs.relax.nodes import Tensor
from pytest_aifuzz.programs.relax.registry import operators
from pytest_aifuzz.programs.tir.nodes import Arith


def test_a_chunk_holds_neighbouring_elements_and_the_last_is_padded():
    x = np.arange(6).reshape(2, 3)
    assert layouts.converted(x, "AB", "BA2b", fill=9).tolist() == [[[0, 1], [3, 4]], [[2, 9], [5, 9]]]
    assert np.array_equal(layouts.converted(layouts.converted(x, "AB", "BA3b"), "BA3b", "AB"), x)
    with pytest.raises(IndexError, match="padded with any value"):
        layouts.converted(x, "AB", "BA2b")


@pytest.mark.parametrize("index_map", ["A->A", "ABC->CAB", "ABCD->AB4aCD2b"])
def test_an_index_map_reads_back(index_map):
    assert layouts.index_map_of(*layouts.indices(index_map)) == index_map


@pytest.mark.parametrize(
    "results",
    [["i"], ["i", "i"], ["i", Arith("+", ("j", 1))], ["i", Arith("//", ("j", 2)), Arith("%", ("j", 4))]],
)
def test_an_index_map_that_is_no_layout_is_not_read_as_one(results):
    with pytest.raises(Unevaluable):
        layouts.index_map_of(["i", "j"], results)


def calls(name, rank, count=25):
    """Yield the operands and attributes of calls on float64."""
    rng, values = random.Random(0), np.random.default_rng(0)
    ((solve, _),) = operators()[name].solvers
    while count:
        if solution := solve(Tensor(tuple(rng.randint(2, 4) for _ in range(rank)), "float64"), rng):
            count -= 1
            operands = [
                values.normal(size=x.shape) if isinstance(x, Tensor) else x for x in solution._operands
            ]
            yield operands, solution._attributes


@pytest.mark.parametrize("kind", ["max", "avg"])
def test_the_gradient_of_pooling_is_that_of_its_reference(kind):
    forward, backward = f"nn.{kind}_pool2d", f"grad.{kind}_pool2d_backward"
    for (gradient, x), attributes in calls(backward, 4):
        step = np.random.default_rng(1).uniform(-0.1, 0.1, x.shape)
        before, after = (operators()[forward].reference(each, **attributes) for each in (x, x + step))
        slope = operators()[backward].reference(gradient, x, **attributes)
        assert ((after - before) * gradient).sum() == pytest.approx((slope * step).sum())


def test_the_tile_of_a_product_of_symbols_repeats_a_static_number_of_times():
    goal = Tensor((Arith("*", ("n", "m")),), "float32")
    for name, repeats in (("tile", [1]), ("repeat", 1)):
        ((solve, _),) = operators()[name].solvers
        assert solve(goal, random.Random(0))._attributes["repeats"] == repeats

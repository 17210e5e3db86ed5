"""The rarer operands, attributes and values that public bug reports need."""

import random

import numpy as np
import pytest

from pytest_aifuzz.core.settings import Selection
from pytest_aifuzz.programs.onnx.generation import seeds
from pytest_aifuzz.programs.onnx.generation.builder import Builder
from pytest_aifuzz.programs.onnx.nodes.tensors import Tensors
from pytest_aifuzz.programs.onnx.operators.common.computed_operands import computed
from pytest_aifuzz.programs.onnx.operators.node_builder import Invalid
from pytest_aifuzz.programs.onnx.reference.kernels import kernel, operands_of
from pytest_aifuzz.stages.high.onnx import mutants
from pytest_aifuzz.stages.high.onnx.patterns import PATTERNS, instantiate


def builders(count):
    context = Builder(random.Random(0), 19, Selection())
    return (context.anew() for _ in range(count))


def _leads_away(a, x, y):
    if len(x) < 5 or x[3] is None:
        return False
    extents = np.take(x[0].shape, x[3])
    starts, ends = (np.where(n < 0, n + extents, n) for n in x[1:3])
    return ((np.sign(ends - starts) == -np.sign(x[4])) & (x[4] < 0)).any()


def _wraps_twice(a, x, y):
    return a["mode"] == "wrap" and (np.array(y.shape) > 3 * np.array(x[0].shape)).any()


def _has_fractional_length(a, x, y):
    return len(x) == 3 and (np.multiply(x[0].shape, x[2]) % 1).any()


#: By name, an operator and a test of its attributes, operands and result.
FORMS = {
    "a step that leads away from the end": ("Slice", _leads_away),
    "wrapping more than once": ("Pad", _wraps_twice),
    "a fractional length": ("Resize", _has_fractional_length),
    "an output shape": ("ConvTranspose", lambda a, x, y: a.get("output_shape") == list(y.shape[2:])),
    "automatic padding with dilation": (
        "AveragePool",
        lambda a, x, y: a["auto_pad"].startswith("SAME") and 2 in a.get("dilations", ()),
    ),
    "a region": ("Resize", lambda a, x, y: a["coordinate_transformation_mode"] == "tf_crop_and_resize"),
    "a zero point for each column": ("MatMulInteger", lambda a, x, y: len(x) == 4 and x[3].size > 1),
    "a short condition": ("Compress", lambda a, x, y: "axis" in a and x[1].size < x[0].shape[a["axis"]]),
    "unsorted slices": ("Unique", lambda a, x, y: "axis" in a and not a["sorted"] and y.size < x[0].size),
    "a scale that broadcasts": ("LayerNormalization", lambda a, x, y: x[1].shape != y.shape[a["axis"] :]),
}


@pytest.mark.parametrize("form", FORMS)
def test_an_operator_takes_a_rare_form_and_stays_valid(form):
    op, holds = FORMS[form]
    for b in builders(2000):
        if seeds.grow(b, 1, op):
            graph = seeds.finish(b)
            mutants.check(graph)
            node = graph.nodes[-1]
            attributes = kernel(node, graph.opsets).attributes
            if holds(attributes, operands_of(node, graph.values), graph.values[node.outputs[0]]):
                return
    pytest.fail("it was never drawn")


@pytest.mark.parametrize("numbers", [3, -1, [4], [0], [2, 3], [0, -1, 5], [300, 7]], ids=str)
def test_a_computed_operand_has_the_value_of_the_constant(numbers):
    wanted, ops = np.array(numbers, np.int64), set()
    for b in builders(60):
        np.testing.assert_array_equal(computed(b, wanted).array, wanted, strict=True)
        mutants.check(seeds.finish(b))
        ops.update(node.op for node in b.graph.nodes)
        assert not b.edges
    assert ops >= {"Reshape", "Squeeze", "Cast", "Shape"}


@pytest.mark.parametrize("numbers", [[], [2**63 - 1], [-(2**63)], [[1]]], ids=str)
def test_what_no_extent_could_stand_for_is_not_computed(numbers):
    with pytest.raises(Invalid):
        computed(next(builders(1)), np.array(numbers, np.int64))


@pytest.mark.parametrize("op", ["Expand", "Reshape", "Slice", "Tile"])
def test_seeds_steer_with_the_results_of_other_nodes(op):
    grown = (b.graph.nodes for b in builders(2000) if seeds.grow(b, 1, op))
    assert any(len(nodes) > 1 and nodes[-2].outputs[0] in nodes[-1].inputs[1:] for nodes in grown)


def test_an_input_may_come_quantised_in_any_type():
    (pattern,) = (p for p in PATTERNS if p.name == "half_quantised_movement")
    graphs = [one.graph for b in builders(200) if (one := instantiate(pattern, b))]
    stored = {
        g.values[g.nodes[0].inputs[0]].dtype.name for g in graphs if g.nodes[0].op == "DequantizeLinear"
    }
    assert stored == {"int32", "int8", "uint8"}


def test_shapes_are_often_square():
    tensors = Tensors(random.Random(0))
    assert sum(len(set(tensors.shape(4, 4))) == 1 for _ in range(1000)) > 40


def test_floats_have_many_ties():
    tensors = Tensors(random.Random(0))
    arrays = [tensors.values("float32", (64,)) for _ in range(500)]
    assert any(len(np.unique(x)) == 3 for x in arrays)

"""The edits that write a node as exporters do."""

import random

import numpy as np
import pytest
from models import case_of

from pytest_aifuzz.core.settings import Focus, Selection
from pytest_aifuzz.programs.onnx.graph.graph import evaluated
from pytest_aifuzz.programs.onnx.nodes.node import attributes_of
from pytest_aifuzz.stages.high.onnx import mutants
from pytest_aifuzz.stages.high.onnx.aiming import exporters
from pytest_aifuzz.stages.high.onnx.aiming.builder import FocusedBuilder

X = np.arange(6, dtype="float32").reshape(1, 2, 3)
TRILU = "(float[1,2,3] x) => (float[1,2,3] y) <int64 k = {-1}> {y = Trilu(x, k)}"
TILE = "(float[1,2,3] x) => (float[1,4,3] y) <int64[3] n = {1, 2, 1}> {y = Tile(x, n)}"
CLIP = "(float[1,2,3] x) => (float[1,2,3] y) <float low = {2}> {y = Clip(x, low)}"
POOL = "(float[1,2,3] x) => (float[1,2,2] y) {y = MaxPool<kernel_shape = [2]>(x)}"


def edited(text, edit, seed):
    """Return the graph after the edit, which must have left the value of `y` as it was."""
    before = evaluated(case_of(text, 18, x=X))
    b = mutants.editor(before, FocusedBuilder(random.Random(seed), 18, Selection(), Focus((), ())))
    edit(b)
    after = mutants.settled(b, before)
    np.testing.assert_array_equal(after.values["y"], before.values["y"], strict=True)
    return after


@pytest.mark.parametrize(
    ("text", "ops"),
    [(TRILU, "Shape Gather Add Trilu"), (TILE, "Shape Tile"), (CLIP, "Shape Gather Cast Clip")],
)
def test_a_whole_number_can_come_from_a_shape(text, ops):
    assert [node.op for node in edited(text, exporters.operand_from_shape, 0).nodes] == ops.split()


def test_a_shape_is_hidden_in_either_way():
    assert {edited(POOL, exporters.unknown_shape, seed).nodes[0].op for seed in range(10)} == {
        "Reshape",
        "Slice",
    }


def test_a_result_gets_a_reader_that_depends_on_its_extents():
    graphs = [edited(TILE, exporters.shape_reader, seed) for seed in range(20)]
    assert all("y" in graph.nodes[-1].inputs and "y" not in graph.outputs for graph in graphs)
    assert len({graph.nodes[-1].op for graph in graphs}) > 4


def test_defaults_are_written_out():
    assert attributes_of(edited(POOL, exporters.explicit_defaults, 0).nodes[0])["auto_pad"].s == b"NOTSET"

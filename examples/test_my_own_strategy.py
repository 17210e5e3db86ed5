"""Build cases of your own from single nodes, and test a pass on them with the marker and under a plain `@given`."""

import numpy as np
from hypothesis import example, given, settings
from hypothesis import strategies as st

import aifuzz
from aifuzz.strategies import nodes, shapes, tensors


def merge_transposes(model):
    """Let a transpose of a transpose read the first one's input."""
    *_, first, second = model.graph.node
    if all(node.op_type == "Transpose" and node.attribute for node in (first, second)):
        perm = second.attribute[0].ints
        perm[:] = [first.attribute[0].ints[axis] for axis in perm]
        second.input[0] = first.input[0]


@st.composite
def two_transposes(draw):
    x = draw(tensors("float32", shapes(min_rank=2)))
    first = draw(nodes("Transpose", operand=x))
    return draw(nodes("Transpose", operand=first))


ROTATED_TWICE = aifuzz.Case.from_text(
    """
    <ir_version: 8, opset_import: ["" : 18]>
    main (float[1,2,3] x) => (float[3,1,2] z) {
       y = Transpose <perm = [1, 2, 0]> (x)
       z = Transpose <perm = [1, 2, 0]> (y)
    }
    """,
    {"x": np.array([[[1, 2, 3], [4, 5, 6]]], "float32")},
)


@aifuzz.stage("high", strategy=two_transposes())
@example(case=ROTATED_TWICE)
@settings(max_examples=30)
def test_with_the_marker(case):
    aifuzz.check_pass(case, merge_transposes)


@given(two_transposes())
@example(ROTATED_TWICE)
def test_under_given(case):
    aifuzz.check_pass(case, merge_transposes)

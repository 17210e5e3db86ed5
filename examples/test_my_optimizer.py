"""Fuzz an ONNX transformation of your own: `pytest examples/test_my_optimizer.py --aifuzz-budget=30s`."""

import onnx

import aifuzz


def merge_transposes(model):
    """Let a transpose of a transpose read the first one's input."""
    producers = {}
    for node in model.graph.node:
        if node.op_type == "Transpose" and node.attribute:
            if first := producers.get(node.input[0]):
                perm = node.attribute[0].ints
                perm[:] = [first.attribute[0].ints[axis] for axis in perm]
                node.input[0] = first.input[0]
            producers[node.output[0]] = node
    return model


@aifuzz.stage("high", format="onnx")
def test_merge_transposes(case):
    aifuzz.check_pass(case, merge_transposes)


@aifuzz.stage("high", format="onnx")
def test_my_pipeline(case):
    aifuzz.check_pass(case, {"infer": onnx.shape_inference.infer_shapes, "merge": merge_transposes})

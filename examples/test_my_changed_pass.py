"""Gates a change to a pass: the test fails for what the change breaks, and not for what was wrong before."""

import aifuzz


def bypass_repeats(model, operators):
    """Let the second of two equal operators in a row do nothing."""
    producers = {node.output[0]: node.op_type for node in model.graph.node}
    for node in model.graph.node:
        if node.op_type in operators and producers.get(node.input[0]) == node.op_type:
            node.op_type = "Identity"


def drop_repeats_before(model):
    """The pass on the target branch. It is wrong for Neg."""
    bypass_repeats(model, {"Relu", "Neg"})


def drop_repeats(model):
    """The pass with the change, which adds Abs and Floor."""
    bypass_repeats(model, {"Relu", "Neg", "Abs", "Floor"})


@aifuzz.stage("high", format="onnx", ops=["Relu", "Abs", "Neg", "Floor", "Add"], dtypes=["float32"])
def test_the_change_breaks_nothing(case):
    aifuzz.check_pass(case, drop_repeats, base=drop_repeats_before)

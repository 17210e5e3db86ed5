"""Computes an activation of one value only once."""

from protos import become, is_a

ACTIVATIONS = ("LeakyRelu", "Elu", "Selu", "HardSigmoid", "ThresholdedRelu", "Softmax")


def key(node):
    parts = [node.op_type, *node.input]
    # Guard: the attributes are equal too.
    parts += sorted(each.SerializeToString() for each in node.attribute)
    return tuple(parts)


def transform(model):
    computed = {}
    for node in model.graph.node:
        if is_a(node, *ACTIVATIONS):
            first = computed.setdefault(key(node), node.output[0])
            if first != node.output[0]:
                become(node, "Identity", [first])

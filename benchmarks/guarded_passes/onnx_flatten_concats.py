"""Lets a concatenation read the operands of another that feeds it."""

from protos import Types, attribute, is_a, producer


def transform(model):
    types = Types(model)
    for node in model.graph.node:
        if not is_a(node, "Concat") or not (shape := types.shape(node.output[0])):
            continue
        operands = []
        for name in node.input:
            operands += parts(producer(model.graph, name), node, len(shape)) or [name]
        node.input[:] = operands


def parts(inner, outer, rank):
    if not is_a(inner, "Concat"):
        return None
    # Guard: both join along one axis.
    if attribute(inner, "axis") % rank != attribute(outer, "axis") % rank:
        return None
    return list(inner.input)

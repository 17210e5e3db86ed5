"""Removes a reshape to the shape of another tensor, if the data has that shape already."""

from protos import Types, become, is_a, producer


def same_extent(one, other):
    if one is None or other is None:
        return False
    if isinstance(one, int) or isinstance(other, int):
        return one == other
    # Guard: two symbols are equal only if they have one name.
    if one != other:
        return False
    return bool(one)


def drop_reshapes(graph, types):
    for node in graph.node:
        if not is_a(node, "Reshape"):
            continue
        target = producer(graph, node.input[1])
        if not is_a(target, "Shape") or target.attribute:
            continue
        have, want = types.shape(node.input[0]), types.shape(target.input[0])
        if have and want and len(have) == len(want) and all(map(same_extent, have, want)):
            become(node, "Identity", node.input[:1])


PASSES = {"drop_reshapes": lambda model: drop_reshapes(model.graph, Types(model))}
transform = PASSES["drop_reshapes"]

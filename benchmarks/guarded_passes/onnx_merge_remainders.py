"""Takes one remainder in place of two."""

from protos import attribute, chains, constant


def modulus(graph, node):
    value = constant(graph, node.input[1])
    if value is not None and value.size == 1 and value.dtype.kind in "iu" and value.item() > 0:
        return value
    return None


def merge_remainders(graph):
    for inner, outer in chains(graph, "Mod", "Mod"):
        first, second = modulus(graph, inner), modulus(graph, outer)
        if first is None or second is None or first.ndim > second.ndim:
            continue
        # Guard: the second modulus divides the first.
        if first.item() % second.item():
            continue
        if attribute(inner, "fmod", 0) == attribute(outer, "fmod", 0):
            outer.input[0] = inner.input[0]


class PassManager:
    def __init__(self, *passes):
        self.passes = passes

    def run(self, model):
        for each in self.passes:
            each(model.graph)
        return model


transform = PassManager(merge_remainders).run

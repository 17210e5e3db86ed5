"""Merges two paddings in a row."""

from protos import add_constant, attribute, chains, constant, operand


class MergePads:
    def __call__(self, model):
        for inner, outer in chains(model.graph, "Pad", "Pad"):
            if self.can_merge(model.graph, inner, outer):
                total = constant(model.graph, inner.input[1]) + constant(model.graph, outer.input[1])
                outer.input[0], outer.input[1] = inner.input[0], add_constant(model.graph, total)
        return model

    def can_merge(self, graph, inner, outer):
        for node in (inner, outer):
            pads = constant(graph, operand(node, 1))
            if pads is None or (pads < 0).any() or operand(node, 3):
                return False
        mode = attribute(inner, "mode", b"constant")
        if mode != attribute(outer, "mode", b"constant"):
            return False
        # Guard: reflecting or wrapping twice is not the same as doing so once, further.
        if mode not in (b"constant", b"edge"):
            return False
        return operand(inner, 2) == operand(outer, 2)


transform = MergePads()

"""Scales the result of a maximum or minimum, and not each of its elements."""

from functools import partial

import numpy as np
from protos import attribute, become, chains, constant, insert_before


def is_movable(factor):
    if factor is None or factor.ndim or factor.dtype not in (np.float32, np.float64):
        return False
    # Guard: a negative factor swaps the largest and the smallest.
    if factor < 0:
        return False
    return bool(np.isfinite(factor) and factor != 0)


def sink_scale(model, reductions):
    graph = model.graph
    for reduction in reductions:
        for product, node in chains(graph, "Mul", reduction):
            for data, factor in (product.input, reversed(product.input)):
                if is_movable(constant(graph, factor)):
                    attributes = {each.name: attribute(node, each.name) for each in node.attribute}
                    if attributes.get("axes") != []:
                        reduced = insert_before(graph, node, reduction, [data, *node.input[1:]], **attributes)
                        become(node, "Mul", [reduced, factor])
                    break


transform = partial(sink_scale, reductions=("ReduceMax", "ReduceMin"))

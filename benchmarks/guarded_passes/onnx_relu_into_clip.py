"""Folds a rectifier into the lower bound of the clip before it."""

import numpy as np
import protos


def transform(model):
    graph = model.graph
    for clip, relu in protos.chains(graph, "Clip", "Relu"):
        low, high = (protos.constant(graph, protos.operand(clip, index)) for index in (1, 2))
        if low is None or high is None or not (low <= high and high >= 0):
            continue
        # Guard: nothing else reads the clip.
        if protos.use_count(graph, clip.output[0]) > 1:
            continue
        if low < 0:
            clip.input[1] = protos.add_constant(graph, np.zeros_like(low))
        protos.become(relu, "Identity", clip.output)

"""Moves a transposition behind the softmax that reads it, where it may meet another."""

import functools

from protos import attribute, become, chains, insert_before, opset


def peephole(first, *seconds):
    """Make a pass of a function that rewrites one pair of nodes."""

    def decorate(rewrite):
        @functools.wraps(rewrite)
        def run(model):
            for second in seconds:
                for pair in chains(model.graph, first, second):
                    rewrite(model, *pair)

        return run

    return decorate


@peephole("Transpose", "Softmax", "LogSoftmax")
def transform(model, transpose, softmax):
    # Guard: in older opsets a softmax spans all axes from its own on.
    if opset(model) < 13:
        return
    if perm := attribute(transpose, "perm"):
        axis = perm[attribute(softmax, "axis", -1)]
        moved = insert_before(model.graph, softmax, softmax.op_type, list(transpose.input), axis=axis)
        become(softmax, "Transpose", [moved], perm=perm)

"""An fx pass with a planted bug. It moves a negation behind the operator that reads it, so that two can cancel."""

import operator

import torch

NEGATIONS = (operator.neg, torch.neg, "neg")
#: For each of these, f(-x) is -f(x). The planted bug is that `floor` is among them: it rounds down, not towards zero.
ODD_FUNCTIONS = (torch.sin, "sin", torch.tanh, "tanh", torch.trunc, "trunc", torch.floor, "floor")


def has_writes(graph):
    """Say whether any node works in place, in which case the order of the others matters."""
    names = (
        getattr(node.target, "__name__", node.target) for node in graph.nodes if node.op.startswith("call")
    )
    return any(name == "setitem" or name.endswith("_") for name in names)


def sink_negations(module):
    graph = module.graph
    if has_writes(graph):
        return module
    for node in list(graph.nodes):
        if node.op not in ("call_function", "call_method") or node.target not in ODD_FUNCTIONS:
            continue
        negation = node.args[0]
        is_float = negation.meta["tensor_meta"].dtype.is_floating_point
        if negation.op.startswith("call") and negation.target in NEGATIONS and is_float:
            node.args = negation.args
            with graph.inserting_after(node):
                result = graph.call_function(torch.neg, (node,))
            result.meta.update(node.meta)
            node.replace_all_uses_with(result, delete_user_cb=lambda user, own=result: user is not own)
    return module

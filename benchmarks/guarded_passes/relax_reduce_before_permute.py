"""Lets a maximum or minimum read the input of a permutation."""

from relax_calls import extents, is_call, peephole
from tvm import relax

REDUCTIONS = {"relax.max": relax.op.max, "relax.min": relax.op.min}


@peephole
def transform(call, definition):
    if not is_call(call, *REDUCTIONS) or call.attrs.keepdims or not call.attrs.axis:
        return None
    inner = definition(call.args[0])
    if not is_call(inner, "relax.permute_dims") or not extents(inner.args[0]):
        return None
    rank = inner.args[0].ty.ndim
    order = [int(axis) % rank for axis in inner.attrs.axes or reversed(range(rank))]
    reduced = [order[int(axis)] for axis in call.attrs.axis]
    # Guard: the axes that remain are in their old order.
    if (kept := [axis for axis in order if axis not in reduced]) != sorted(kept):
        return None
    return REDUCTIONS[call.op.name](inner.args[0], reduced)

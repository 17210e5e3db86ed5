"""Merges two reshapes, and removes both if they end at the shape that they began with."""

from relax_calls import extents, is_call, peephole
from tvm import relax, tirx
from tvm_ffi import structural_equal


def same_extent(one, other):
    if isinstance(one, tirx.IntImm) or isinstance(other, tirx.IntImm):
        return structural_equal(one, other)
    # Guard: two symbolic extents are the same expression.
    if not structural_equal(one, other):
        return False
    return one.ty == other.ty


def undo_reshape(call, definition):
    if not is_call(call, "relax.reshape") or not is_call(inner := definition(call.args[0]), "relax.reshape"):
        return None
    data = inner.args[0]
    before, after = extents(data), extents(call)
    if before is None or after is None:
        return None
    if len(before) == len(after) and all(map(same_extent, before, after)):
        return data
    if all(isinstance(extent, tirx.IntImm) for extent in before + after):
        return relax.op.reshape(data, call.args[1])
    return None


transform = peephole(undo_reshape)

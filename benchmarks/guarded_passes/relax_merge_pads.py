"""Merges two paddings with a constant."""

from relax_calls import is_call, peephole
from tvm import relax


def is_constant_pad(expr):
    return (
        is_call(expr, "relax.nn.pad")
        and expr.attrs.pad_mode == "constant"
        and all(int(width) >= 0 for width in expr.attrs.pad_width)
    )


@peephole
def transform(outer, definition):
    if not is_constant_pad(outer) or not is_constant_pad(inner := definition(outer.args[0])):
        return None
    # Guard: both fill with one value.
    if repr(inner.attrs.pad_value) != repr(outer.attrs.pad_value):
        return None
    widths = [int(a) + int(b) for a, b in zip(inner.attrs.pad_width, outer.attrs.pad_width, strict=True)]
    return relax.op.nn.pad(inner.args[0], widths, "constant", outer.attrs.pad_value)

"""Divides both sides of a comparison between `x * c` and a constant by `c`."""

import operator

import tvm_ffi
from tvm import tirx


def ceiling_division(a, b):
    return -(-a // b)


#: By comparison, how the new bound is rounded.
ROUNDING = {
    tirx.LT: ceiling_division,
    tirx.GE: ceiling_division,
    tirx.LE: operator.floordiv,
    tirx.GT: operator.floordiv,
}


def unscale(comparison):
    product, bound = comparison.a, comparison.b
    if not isinstance(product, tirx.Mul) or not isinstance(bound, tirx.IntImm):
        return comparison
    if (
        str(bound.ty) not in ("int32", "int64")
        or not isinstance(product.b, tirx.IntImm)
        or not product.b.value
    ):
        return comparison
    # Guard: a negative factor turns the comparison round.
    if product.b.value < 0:
        return comparison
    kind = type(comparison)
    return kind(product.a, tirx.IntImm(bound.ty, ROUNDING[kind](bound.value, product.b.value)))


transform = tirx.transform.prim_func_pass(
    lambda function, module, context: tvm_ffi.structural_map(function, (tuple(ROUNDING), unscale)),
    opt_level=0,
    name="UnscaleComparison",
)

"""Divides the terms of `(a * c + b) // d` one by one."""

import tvm_ffi
from tvm import tirx


def positive(expr):
    return isinstance(expr, tirx.IntImm) and expr.value > 0


def divide_terms(division):
    total, divisor = division.a, division.b
    if str(division.ty) not in ("int32", "int64") or not positive(divisor) or not isinstance(total, tirx.Add):
        return division
    for product, rest in ((total.a, total.b), (total.b, total.a)):
        if not isinstance(product, tirx.Mul) or not positive(product.b):
            continue
        # Guard: the divisor divides the factor.
        if product.b.value % divisor.value:
            continue
        factor = tirx.IntImm(division.ty, product.b.value // divisor.value)
        return tirx.Add(tirx.Mul(product.a, factor), tirx.FloorDiv(rest, divisor))
    return division


@tirx.transform.prim_func_pass(opt_level=0, name="DivideTerms")
def transform(function, module, context):
    return tvm_ffi.structural_map(function, (tirx.FloorDiv, divide_terms))

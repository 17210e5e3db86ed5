"""Merges a branch that is all of another's body into that one."""

import tvm
import tvm_ffi
from tir_loops import contains
from tvm import tirx

#: What the outer condition may be there to protect.
MAY_TRAP = (tvm.ir.TensorLoad, tvm.ir.Call)
DIVISIONS = (tirx.FloorDiv, tirx.FloorMod, tirx.Div, tirx.Mod)


def merge_branches(outer):
    inner = outer.then_case
    if not isinstance(inner, tirx.IfThenElse) or outer.else_case is not None:
        return outer
    # Guard: the inner branch has no alternative.
    if inner.else_case is not None:
        return outer
    if contains(inner.condition, MAY_TRAP + DIVISIONS):
        return outer
    return tirx.IfThenElse(tirx.And(outer.condition, inner.condition), inner.then_case, inner.else_case)


def transform(module):
    for name, function in module.functions_items():
        module[name] = tvm_ffi.structural_map(function, (tirx.IfThenElse, merge_branches))
    return module

"""Replaces a loop that runs once with its body."""

import tvm_ffi
from tir_loops import is_plain, substitute
from tvm import tirx


def remove_unit_loop(loop):
    if not is_plain(loop) or loop.extent.value != 1:
        return loop
    # Guard: the loop starts at zero.
    if not isinstance(loop.min, tirx.IntImm) or loop.min.value != 0:
        return loop
    return substitute(loop.body, loop.loop_var, tirx.IntImm(loop.loop_var.ty, 0))


@tirx.transform.prim_func_pass(opt_level=0, name="RemoveUnitLoops")
def transform(function, module, context):
    return tvm_ffi.structural_map(function, (tirx.For, remove_unit_loop))

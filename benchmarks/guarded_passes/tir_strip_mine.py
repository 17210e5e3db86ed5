"""Cuts each long innermost loop into strips."""

from functools import partial

import tvm_ffi
from tir_loops import contains, is_plain, substitute
from tvm import tirx


def strip_mine(loop, width):
    if not is_plain(loop) or loop.extent.value < 2 * width or contains(loop.body, tirx.For):
        return loop
    # Guard: no iterations are left over.
    if loop.extent.value % width:
        return loop
    index = loop.loop_var.ty
    strip, lane = (tirx.Var(f"{loop.loop_var.name}_{part}", index) for part in ("strip", "lane"))
    zero, lanes, strips = (tirx.IntImm(index, value) for value in (0, width, loop.extent.value // width))
    body = substitute(loop.body, loop.loop_var, loop.min + strip * lanes + lane)
    return tirx.For(strip, zero, strips, loop.kind, tirx.For(lane, zero, lanes, loop.kind, body))


def StripMine(width):
    def run(function, module, context):
        return tvm_ffi.structural_map(function, (tirx.For, partial(strip_mine, width=width)))

    return tirx.transform.prim_func_pass(run, opt_level=0, name="StripMine")


transform = StripMine(4)

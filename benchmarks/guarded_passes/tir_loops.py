"""Looks at TIR loops and edits their bodies."""

import tvm_ffi
from tvm import tirx


def contains(root, kinds):
    found = []
    tvm_ffi.structural_map(root, (kinds, lambda node: found.append(node) or node))
    return bool(found)


def is_plain(loop):
    """Say whether the loop is serial, counts in ones to a constant, and is never left early."""
    return (
        loop.kind == tirx.ForKind.SERIAL
        and loop.step is None
        and not loop.annotations
        and isinstance(loop.extent, tirx.IntImm)
        and not contains(loop.body, (tirx.Break, tirx.Continue))
    )


def substitute(body, variable, value):
    return tvm_ffi.structural_map(body, (tirx.Var, lambda each: value if each.same_as(variable) else each))

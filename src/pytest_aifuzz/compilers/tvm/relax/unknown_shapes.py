"""Finds the operators that a module calls on tensors of unknown shape. `LegalizeOps` leaves those as they are."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any


def operators_on_unknown_shapes(module: Any) -> set[str]:
    """Return the operators that read a tensor whose shape the program itself leaves open.

    That is one of unknown rank, the result of an `if` whose branches have different shapes, or what is computed from
    those. Extents that are unknown for another reason may have been lost by TVM, so they do not count.
    """
    from tvm import ir, relax

    operators: set[str] = set()
    for function in module.functions.values():
        if not isinstance(function, relax.Function):
            continue
        unknown = {parameter for parameter in function.params if _has_unknown_rank(parameter)}
        for binding in _bindings(function.body):
            value = binding.value
            reads_unknown = not unknown.isdisjoint(relax.analysis.free_vars(value))
            if reads_unknown and isinstance(getattr(value, "op", None), ir.Op):
                operators.add(value.op.name.removeprefix("relax."))
            is_open = reads_unknown or _has_unknown_rank(binding.var) or _has_unlike_branches(value)
            if is_open and _lacks_a_shape(binding.var.ty):
                unknown.add(binding.var)
    return operators


def _bindings(body: Any) -> Iterator[Any]:
    """Yield the bindings of a body, each after those inside it."""
    from tvm import relax

    for block in body.blocks:
        for binding in block.bindings:
            if isinstance(value := binding.value, relax.If):
                yield from _bindings(value.true_branch)
                yield from _bindings(value.false_branch)
            elif isinstance(value, relax.Function):
                yield from _bindings(value.body)
            yield binding


def _has_unknown_rank(variable: Any) -> bool:
    return _lacks_a_shape(variable.ty) and getattr(variable.ty, "ndim", 0) < 0


def _lacks_a_shape(type: Any) -> bool:
    """Say whether a type is a tensor's without a shape, or a tuple's that holds one."""
    from tvm import relax

    if isinstance(type, relax.TensorType):
        return type.shape is None
    return any(map(_lacks_a_shape, getattr(type, "fields", ())))


def _has_unlike_branches(value: Any) -> bool:
    from tvm import relax
    from tvm_ffi import structural_equal

    return isinstance(value, relax.If) and not structural_equal(value.true_branch.ty, value.false_branch.ty)

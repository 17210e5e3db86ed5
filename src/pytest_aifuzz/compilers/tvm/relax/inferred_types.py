"""Compares the types that TVM infers with those that the generator aimed for."""

from __future__ import annotations

from typing import Any

from ....programs.relax import nodes as n
from ....programs.relax.format import label
from ....programs.relax.printer import type_text
from ....programs.relax.reader import Reader
from ....programs.tir.nodes import variables
from ....programs.tir.scalars import evaluate


def _same(one: n.Dim, other: n.Dim) -> bool:
    """TVM may write an extent in another form, so try both on a few values."""
    names = sorted({*variables(one), *variables(other)})
    samples = (
        {name: start + step * index for index, name in enumerate(names)} for start, step in ((2, 3), (11, 6))
    )
    return one == other or all(evaluate(one, values) == evaluate(other, values) for values in samples)


def agrees(expected: n.Type, inferred: n.Type) -> bool:
    """TVM may know less about symbolic extents than we do, but not something else."""
    if isinstance(expected, n.TupleType):
        fields = inferred.fields if isinstance(inferred, n.TupleType) else ()
        return len(fields) == len(expected.fields) and all(map(agrees, expected.fields, fields))
    if not isinstance(expected, n.Tensor | n.ShapeType):
        return expected == inferred
    dims, dtype = n.dims_of(expected), getattr(expected, "dtype", "")
    if isinstance(inferred, n.Vague):
        return any(not isinstance(d, int) for d in dims) and (inferred.ndim, inferred.dtype) == (
            len(dims),
            dtype,
        )
    theirs = n.dims_of(inferred)
    alike = (
        type(inferred) is type(expected)
        and getattr(inferred, "dtype", "") == dtype
        and len(theirs) == len(dims)
    )
    return alike and all(map(_same, dims, theirs))


def must_infer(program: n.Program) -> Any:
    """Build the module."""
    from ....programs.relax.builder import build

    def compare(binding: n.Binding, type: Any) -> None:
        if binding.type and not agrees(binding.type, inferred := Reader({}).type(type)):
            raise AssertionError(
                f"wrong type of {label(binding)}\n{binding.name}: expected {type_text(binding.type)}, got {type_text(inferred)}"
            )

    return build(program, compare)

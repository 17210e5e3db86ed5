"""Compares the types that TVM infers with those that the generator aimed for."""

from __future__ import annotations

from typing import Any

from ....core.case import Case, definition
from ....programs.relax import nodes as n
from ....programs.relax.format import label
from ....programs.relax.printer import type_text
from ....programs.relax.reader import ModuleReader
from ....programs.tir.nodes import variables
from ....programs.tir.scalars import evaluate
from ....programs.tvmscript.answers import WrongAnswer


def _same(one: n.Dim, other: n.Dim) -> bool:
    """Return whether two extents are equal. TVM may write one in another form, so both are tried on some values."""
    names = sorted({*variables(one), *variables(other)})
    samples = (
        {name: start + step * index for index, name in enumerate(names)} for start, step in ((2, 3), (11, 6))
    )
    return one == other or all(evaluate(one, values) == evaluate(other, values) for values in samples)


def agrees(expected: n.Type, inferred: n.Type) -> bool:
    """Return whether TVM has inferred the expected type. It may know less about symbolic extents than we do."""
    if isinstance(expected, n.TupleType):
        fields = inferred.fields if isinstance(inferred, n.TupleType) else ()
        return len(fields) == len(expected.fields) and all(map(agrees, expected.fields, fields))
    if not isinstance(expected, n.Tensor | n.ShapeType):
        return expected == inferred
    dims, dtype = n.dims_of(expected), getattr(expected, "dtype", "")
    if isinstance(inferred, n.Vague):
        is_symbolic = any(not isinstance(d, int) for d in dims)
        return is_symbolic and inferred.ndim == len(dims) and inferred.dtype == dtype
    theirs = n.dims_of(inferred)
    alike = (
        type(inferred) is type(expected)
        and getattr(inferred, "dtype", "") == dtype
        and len(theirs) == len(dims)
    )
    return alike and all(map(_same, dims, theirs))


def must_infer(program: n.Program) -> Any:
    """Build the module, and raise `WrongAnswer` at the first binding for which TVM infers another type."""
    from ....programs.relax.builder import build

    def compare(binding: n.Binding, type: Any) -> None:
        if not binding.type:
            return
        inferred = ModuleReader({}).type(type)
        if not agrees(binding.type, inferred):
            types = f"expected {type_text(binding.type)}, got {type_text(inferred)}"
            raise WrongAnswer(f"wrong type of {label(binding)}\n{binding.name}: {types}")

    return build(program, compare)


def module_of(case: Case) -> Any:
    """Return the case's IRModule. Where a wrong type makes TVM refuse a later binding, that type is the failure."""
    try:
        return case.program
    except Exception:
        if isinstance(program := definition(case), n.Program) and not program.verbatim:
            must_infer(program)
        raise

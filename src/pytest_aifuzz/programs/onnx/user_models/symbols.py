"""The symbolic extents of a model's inputs. Exporters write names, nothing at all, or sums such as `past + 1`."""

from __future__ import annotations

import ast
import operator
from collections.abc import Iterable, Mapping
from contextlib import suppress

import onnx

from ....core.errors import UsageError

_OPERATORS = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.FloorDiv: operator.floordiv,
}
_MAX_FORMULA = 200


def of(inputs: Iterable[onnx.ValueInfoProto]) -> dict[str, int]:
    """Return the symbols whose sizes can be chosen, each with the first axis that has it."""
    found: dict[str, int] = {}
    for info in inputs:
        for axis, extent in enumerate(extents(info)):
            if isinstance(extent, str):
                found.setdefault(extent, axis)
    names = {name: 1 for name in found if name.isidentifier()}
    return {name: axis for name, axis in found.items() if name in names or _value(name, names) is None}


def shape(info: onnx.ValueInfoProto, sizes: Mapping[str, int]) -> tuple[int, ...]:
    """Return an input's shape at these sizes."""
    return tuple(
        extent if isinstance(extent, int) else sizes.get(extent, max(_value(extent, sizes) or 0, 0))
        for extent in extents(info)
    )


def extents(info: onnx.ValueInfoProto) -> list[int | str]:
    """Return the declared extents. An extent without a name is called after its place, as in `image[2]`."""
    declared = info.type.tensor_type
    if info.type.HasField("tensor_type") and not declared.HasField("shape"):
        raise UsageError(f"the model gives no rank for the input {info.name!r}, so it needs --inputs")
    found: list[int | str] = []
    for axis, dim in enumerate(declared.shape.dim):
        if dim.HasField("dim_value") and dim.dim_value >= 0:
            found.append(dim.dim_value)
        else:
            found.append(dim.dim_param if dim.dim_param not in ("", "?") else f"{info.name}[{axis}]")
    return found


def _value(formula: str, sizes: Mapping[str, int]) -> int | None:
    """Return the formula's value, or None unless it is arithmetic on whole numbers and on these symbols."""

    def compute(term: ast.expr) -> int:
        if isinstance(term, ast.BinOp):
            return int(_OPERATORS[type(term.op)](compute(term.left), compute(term.right)))
        if isinstance(term, ast.Constant) and type(term.value) is int:
            return term.value
        return sizes[term.id if isinstance(term, ast.Name) else ""]

    with suppress(SyntaxError, ValueError, KeyError, ZeroDivisionError):
        return compute(ast.parse(formula.strip(), mode="eval").body) if len(formula) <= _MAX_FORMULA else None
    return None

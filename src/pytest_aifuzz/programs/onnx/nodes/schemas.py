"""Looks up what ONNX's schemas say about operators and element types."""

from __future__ import annotations

from functools import cache

import numpy as np
import onnx
from onnx import helper

#: The element types that generated graphs use, with their names in the schemas.
DTYPES = {
    "float16": "float16",
    "float32": "float",
    "float64": "double",
    **{f"{sign}int{bits}": f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)},
    "bool": "bool",
}
FLOATS = ("float16", "float32", "float64")
#: The domain of ONNX Runtime's own operators.
MICROSOFT = "com.microsoft"
#: By domain and name, the schemas of the operators in `operators/vendor/`, as far as the reference covers them.
VENDOR_SCHEMAS: dict[tuple[str, str], onnx.defs.OpSchema] = {}


@cache
def schema(op: str, opset: int, domain: str = "") -> onnx.defs.OpSchema | None:
    """Return the operator's schema at this opset, or None if it has none or is deprecated."""
    if (domain, op) in VENDOR_SCHEMAS:
        return VENDOR_SCHEMAS[domain, op]
    try:
        found = onnx.defs.get_schema(op, opset, domain)
    except onnx.defs.SchemaError:
        return None
    return None if found.deprecated else found


@cache
def defaults(op: str, opset: int, domain: str = "") -> dict[str, onnx.AttributeProto | None]:
    """Return every attribute that the operator has at this opset, with its default if there is one."""
    found = schema(op, opset, domain)
    attributes = found.attributes if found else {}
    return {name: a.default_value if a.default_value.type else None for name, a in attributes.items()}


@cache
def tied_operands(op: str, opset: int) -> tuple[tuple[int, int], ...]:
    """Return the pairs of formal operands that must have the same element type."""
    found = schema(op, opset)
    types = [operand.type_str for operand in found.inputs] if found else []
    return tuple((types.index(name), i) for i, name in enumerate(types) if types.index(name) < i)


@cache
def operand_dtypes(op: str, opset: int) -> tuple[frozenset[str], ...]:
    """Return for each formal operand the members of `DTYPES` that it accepts."""
    found = schema(op, opset)
    if found is None:
        return ()
    return tuple(
        frozenset(dtype for dtype, name in DTYPES.items() if f"tensor({name})" in operand.types)
        for operand in found.inputs
    )


@cache
def element_type(dtype: np.dtype[np.generic] | str) -> int:
    """Return the number that ONNX has for a dtype."""
    return helper.np_dtype_to_tensor_dtype(np.dtype(dtype))

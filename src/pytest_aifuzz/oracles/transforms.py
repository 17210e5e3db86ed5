"""What can be told about the pass that a user gives to `check_pass`."""

from __future__ import annotations

import inspect
from typing import Any

from ..core.case import Case
from ..core.errors import UsageError
from ..core.registry import TVM_FORMATS


def _tvm_name(transform: Any) -> str | None:
    return None if inspect.isclass(transform) else getattr(getattr(transform, "info", None), "name", None)


def name_of(transform: Any) -> str:
    return str(_tvm_name(transform) or getattr(transform, "__name__", type(transform).__name__))


def require_fitting(transform: Any, format: str) -> None:
    """A slip in the test would otherwise be shrunk and saved as a bug in the pass."""
    name = name_of(transform)
    if not callable(transform):
        raise UsageError(f"check_pass needs a function or a pass, and got {type(transform).__name__}")
    from_tvm = any(kind.__module__.startswith("tvm.") for kind in type(transform).__mro__)
    if from_tvm and format not in TVM_FORMATS:
        raise UsageError(
            f'{name} is a pass of TVM, but the case is {format}; give the marker format="relax" or format="tir"'
        )
    factory = inspect.isfunction(transform) and transform.__module__.startswith("tvm.") and name[0].isupper()
    if factory or (inspect.isclass(transform) and format in (*TVM_FORMATS, "onnx")):
        raise UsageError(f"{name} makes a pass, and is not one; write check_pass(case, {name}())")


def changed(case: Case, result: Any) -> bool | None:
    """Whether the result has another structure than the case. None if programs of this format cannot be compared."""
    if case.format in TVM_FORMATS:
        import tvm_ffi

        return type(result) is not type(case.program) or not tvm_ffi.structural_equal(case.program, result)
    if case.format != "onnx":
        return None
    from ..programs.onnx.structure import structure

    return type(result) is not type(case.program) or structure(result) != structure(case.program)

"""Takes a run apart into the ATen operators that it calls."""

from __future__ import annotations

from contextlib import suppress
from typing import Any

from torch.utils._python_dispatch import TorchDispatchMode

from ...core.case import Array
from ...core.errors import InvalidProgram
from ..calls.call import Call
from . import semantics
from .values import Encoder

_IDLE = {
    "alias",
    "clone",
    "detach",
    "lift_fresh",
    "lift_fresh_copy",
    "local_scalar_dense",
    *semantics.UNWRITTEN,
}


class AtenRecorder(TorchDispatchMode):  # type: ignore[misc]
    """Records the ATen operators of a run, with their operands."""

    def __init__(self) -> None:
        super().__init__()
        self._found: dict[str, tuple[bool, Call, dict[str, Array]]] = {}

    @property
    def calls(self) -> list[tuple[Call, dict[str, Array]]]:
        """One for each operator, dtypes and ranks. Those that only move data are the least suspect, and last."""
        return [
            (call, arrays) for _, call, arrays in sorted(self._found.values(), key=lambda entry: entry[0])
        ]

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        name, kwargs = semantics.name_of(func), kwargs or {}
        if name not in _IDLE:
            with suppress(InvalidProgram):
                call, arrays = Encoder().call(f"torch.ops.{func}", args, kwargs)
                kind = f"{func} {[(x.dtype.name, x.ndim) for x in arrays.values()]}"
                self._found.setdefault(kind, (func.is_view or name in semantics.MOVEMENT, call, arrays))
        return semantics.run_operator(func, args, kwargs)

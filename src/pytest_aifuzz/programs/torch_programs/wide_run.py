"""Runs a model in float64. By PyTorch's own rule, a result is wrong only if it is clearly further from that than eager's."""

from __future__ import annotations

from copy import deepcopy
from typing import Any

import torch
from torch.utils._python_dispatch import TorchDispatchMode

from ...core.case import Array
from ..torch import semantics
from ..torch.values import to_numpy


class _Float64(TorchDispatchMode):  # type: ignore[misc]
    """Gives float64 to each operator that is asked for another float."""

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        def wide(value: Any) -> Any:
            return torch.float64 if isinstance(value, torch.dtype) and value.is_floating_point else value

        keywords = {key: wide(value) for key, value in (kwargs or {}).items()}
        return semantics.run_operator(func, tuple(map(wide, args)), keywords)


def in_float64(model: torch.nn.Module, inputs: dict[str, Array]) -> list[Array]:
    """Return the outputs with all floats computed in float64."""
    tensors = [torch.tensor(x.astype("float64") if x.dtype.kind == "f" else x) for x in inputs.values()]
    wide_model, usual = deepcopy(model).double(), torch.get_default_dtype()
    torch.set_default_dtype(torch.float64)
    try:
        with _Float64():
            result = wide_model(*tensors)
    finally:
        torch.set_default_dtype(usual)
    return to_numpy(result)

"""Watches the ATen operators of a run for one that has no single right answer. This serves Keras too."""

from __future__ import annotations

from typing import Any

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only

from . import semantics


def _tensors(value: Any) -> list[torch.Tensor]:
    """Return the dense tensors in a value, however nested."""
    return [
        x
        for x in tree_leaves(value)
        if isinstance(x, torch.Tensor) and x.layout == torch.strided and not x.is_meta
    ]


def _is_integer(x: torch.Tensor) -> bool:
    return not (x.is_floating_point() or x.is_complex() or x.dtype == torch.bool)


class UndefinedDetector(TorchDispatchMode):  # type: ignore[misc]
    """Notes the first operator of a run whose result is not fixed by its operands."""

    def __init__(self, filler: int) -> None:
        """Memory that nothing writes is set to `filler`, so that two runs tell whether it is read."""
        super().__init__()
        #: Why all outputs are undefined, and why those that are indices are.
        self.reason = self.tie = ""
        self.wraps = False
        self._filler = filler

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        name, kwargs = semantics.name_of(func), kwargs or {}
        if func.is_view:
            return semantics.run_operator(func, args, kwargs)
        before = tree_map_only(torch.Tensor, torch.clone, (args, kwargs))
        state = torch.get_rng_state()
        result = semantics.run_operator(func, args, kwargs)
        if name in semantics.UNWRITTEN:
            return result.fill_(self._filler)
        # The tag alone would take in attention without dropout.
        if torch.Tag.nondeterministic_seeded in func.tags and not state.equal(torch.get_rng_state()):
            self.reason = self.reason or f"{name} is random"
        self._inspect(func, before, result)
        return result

    def _inspect(self, func: Any, arguments: Any, result: Any) -> None:
        """Note why one call has no single right answer. `arguments` are its args and kwargs before it ran."""
        name, operands, results = semantics.name_of(func), _tensors(arguments), _tensors(result)
        if not (operands and results):
            return
        args, kwargs = arguments
        named = dict(zip((a.name for a in func._schema.arguments), args, strict=False)) | kwargs
        self.reason = (
            self.reason
            or _special_values(name, operands, named, results[0])
            or _open_order(name, named)
            or self._overflow(func, arguments, results[0])
        )
        ordered = name == "sort" and named.get("stable")
        if name in semantics.TIES and len(results) > 1 and not ordered and _repeats(operands[0]):
            self.tie = f"{name} may choose any of several equal elements"

    def _overflow(self, func: Any, arguments: Any, result: torch.Tensor) -> str:
        """Return why integer arithmetic is undefined, or nothing. To find out, repeat it in float64."""
        name = semantics.name_of(func)
        if name not in semantics.OVERFLOWING or not _is_integer(result):
            return ""
        args, kwargs = tree_map_only(torch.Tensor, torch.Tensor.double, arguments)
        try:
            exact = semantics.run_operator(
                func, args, {key: value for key, value in kwargs.items() if key != "dtype"}
            )
        except RuntimeError:
            return ""
        if name == "pow" and (exact != exact.trunc()).any():
            return "an integer has a negative exponent"
        limits = torch.iinfo(result.dtype)
        if ((exact >= limits.min) & (exact <= limits.max) & (exact.abs() < 2.0**63)).all():
            return ""
        if limits.min == 0 and name in semantics.WRAPPING:
            self.wraps = True
            return ""
        return f"{name} overflows {result.dtype}"


def _repeats(x: torch.Tensor) -> bool:
    return bool(x.unique().numel() < x.numel())


def _special_values(
    name: str, operands: list[torch.Tensor], named: dict[str, Any], result: torch.Tensor
) -> str:
    """Return why the values of the operands leave an operator's result open, or nothing."""
    x = operands[0]
    floats = [y for y in operands if y.is_floating_point()]
    if name not in semantics.IEEE or named.get("rounding_mode"):
        if any(y.isnan().any() for y in floats):
            return f"NaN reaches {name}"
        # Masks hold minus infinity.
        masked = "softmax" in name or "attention" in name
        if name not in semantics.ORDERING and any(
            (y.isposinf() if masked else y.isinf()).any() for y in floats
        ):
            return f"infinity reaches {name}"
    if name in ("to_copy", "copy") and _is_integer(result) and operands[-1].is_floating_point():
        limits, whole = torch.iinfo(result.dtype), operands[-1].double().trunc()
        if not ((whole >= limits.min) & (whole < float(limits.max + 1))).all():
            return "a float is cast outside the integer type's range"
    if name in semantics.SHIFTS:
        by = torch.as_tensor(named["other"]).long()
        if ((by < 0) | (by >= 8 * result.element_size())).any():
            return "a shift is negative, or by the whole width"
    if not x.numel() and result.numel() and result.is_floating_point() and result.isnan().any():
        return f"{name} of no elements"
    return ""


def _open_order(name: str, named: dict[str, Any]) -> str:
    """Return why an operator may give or write its results in more than one order, or nothing."""
    gives_factors = named.get("compute_uv", named.get("compute_v", name != "linalg_svd"))
    if name in semantics.FACTORISATIONS and gives_factors:
        return f"the factors of {name} are not unique"
    if name == "topk" and not named.get("sorted", True):
        return "topk may give its results in any order"
    overwrites = name in semantics.SCATTERS and not (named.get("accumulate") or named.get("reduce"))
    if overwrites and _writes_twice(name, named):
        return f"{name} writes one element twice"
    return ""


def _writes_twice(name: str, named: dict[str, Any]) -> bool:
    """Return whether the indices of a scatter name one element more than once."""
    indices = [i for i in _tensors(named.get("index", named.get("indices"))) if i.dtype != torch.bool]
    if name == "scatter" and indices[0].ndim:
        return bool((indices[0].sort(named["dim"]).values.diff(dim=named["dim"]) == 0).any())
    if name.startswith("max_unpool"):
        spatial_axes = int(name[-2])
        return any(map(_repeats, indices[0].flatten(-spatial_axes).flatten(0, -2)))
    if not indices:
        return False
    rows = torch.stack([i.flatten() for i in torch.broadcast_tensors(*indices)], 1)
    return bool(rows.numel()) and len(rows.unique(dim=0)) < len(rows)

"""Adds noise around each ATen operator of a run, to see how far rounding alone can move the outputs."""

from __future__ import annotations

import math
import re
from functools import partial
from typing import Any

import numpy as np
import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only

from ...core.case import Array
from ..onnx.judging import long_sums
from . import semantics

#: The noise on one value, in units of its type's epsilon.
_NOISE = 3.0
#: The operators that sum products of two operands, and those with another sum that their shapes do not show.
_PRODUCTS = re.compile(r"mm$|mv$|matmul|dot$|convolution|linear$")
_INNER_SUMS = re.compile(r"softmax|norm|cum|attention|loss|dist|fft|linalg|trace")
_ANYTHING = np.array([np.nan, np.inf, -np.inf, 0.0, 1.0, -1.0])


def unsettled(y: Array, rng: np.random.Generator) -> Array:
    """Return an output with anything in place of each overflow or pole, since those depend on the order of operations."""
    if y.dtype.kind != "f":
        return y
    return np.asarray(np.where(np.isfinite(y), y, rng.choice(_ANYTHING, y.shape)), y.dtype)


def _long_sum(name: str, operands: list[torch.Tensor], results: int) -> float:
    """Estimate how many terms are summed for one of so many `results`. A sum that is not long counts as one term."""
    sizes = sorted((x.numel() for x in operands), reverse=True) or [1]
    terms = sizes[0] / max(results, 1)
    if _PRODUCTS.search(name):
        terms = max(terms, math.sqrt(math.prod(sizes[:2]) / max(results, 1)))
    elif _INNER_SUMS.search(name):
        longest = max((n for x in operands for n in x.shape), default=1)
        # A norm may take in several axes.
        inner = sizes[0] if "norm" in name else longest
        terms = max(terms, inner if inner > long_sums.LONG_INNER else 1)
    return terms if terms > long_sums.LONG else 1


class RoundingNoise(TorchDispatchMode):  # type: ignore[misc]
    """Perturbs the operands and results of each operator that rounds. With `single`, float64 gets the noise of float32."""

    def __init__(self, run: int, amplitude: float, single: bool) -> None:
        super().__init__()
        self._generator = torch.Generator().manual_seed(run)
        self._size = _NOISE * amplitude
        self._single = single

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        name, kwargs = semantics.name_of(func), kwargs or {}
        if name == "to_copy" and self._rounds(args[0]):
            cast = semantics.run_operator(func, args, kwargs)
            if self._rounds(cast):
                # A compiler may keep the finer value, or round it the other way.
                coarser = torch.finfo(cast.dtype).eps > torch.finfo(args[0].dtype).eps
                return self._perturb(cast) if coarser else cast
        if func.is_view or name in semantics.EXACT or name in semantics.UNWRITTEN:
            return semantics.run_operator(func, args, kwargs)
        # An exponent is left alone, since a negative base needs a whole one. So is what is written to.
        exact = {1} if name == "pow" else set()
        exact |= {i for i, a in enumerate(func._schema.arguments) if a.alias_info and a.alias_info.is_write}
        perturb = partial(self._perturb, factor=self._operand_noise(func, name, args, kwargs))
        noisy = [x if i in exact else tree_map_only(torch.Tensor, perturb, x) for i, x in enumerate(args)]
        try:
            result = semantics.run_operator(func, noisy, kwargs)
        except RuntimeError:  # An operand was at the edge of the operator's domain.
            result = semantics.run_operator(func, args, kwargs)
        self._perturb_results(name, args, result)
        return result

    def _operand_noise(self, func: Any, name: str, args: Any, kwargs: Any) -> float:
        """Return how many times the usual noise the operands get. It is more for the terms of a very long sum."""
        operands = [x for x in tree_leaves(args) if isinstance(x, torch.Tensor)]
        if func._schema.is_mutable or long_sums.operand_noise(_long_sum(name, operands, 1)) == 1:
            return 1.0
        results = tree_leaves(semantics.run_operator(func, args, kwargs))
        count = max((y.numel() for y in results if isinstance(y, torch.Tensor)), default=1)
        return long_sums.operand_noise(_long_sum(name, operands, count))

    def _perturb_results(self, name: str, args: Any, result: Any) -> None:
        """Add, in place, the error that an operator may make itself."""
        operands = [x for x in tree_leaves(args) if isinstance(x, torch.Tensor)]
        for y in tree_leaves(result):
            if isinstance(y, torch.Tensor) and y.numel() and self._rounds(y):
                # The error of a long sum grows with the root of its length.
                terms = max((x.numel() for x in operands), default=1) / y.numel()
                floor = 0.0 if name in semantics.RELATIVE_ERROR else _floor(y)
                long = long_sums.result_noise(_long_sum(name, operands, y.numel()))
                y.copy_(self._perturb(y, max(long, math.sqrt(terms) / 4), floor))

    def _rounds(self, x: torch.Tensor) -> bool:
        """Return whether a tensor holds floats that noise can be added to."""
        return (x.is_floating_point() or x.is_complex()) and x.layout == torch.strided and not x.is_meta

    def _perturb(self, x: torch.Tensor, factor: float = 1.0, floor: float = 0.0) -> torch.Tensor:
        """Return a tensor with noise that is `factor` times the usual, and does not shrink below the size `floor`."""
        if not self._rounds(x):
            return x
        eps = max(torch.finfo(x.dtype).eps, torch.finfo(torch.float32).eps if self._single else 0)
        wide = torch.complex128 if x.is_complex() else torch.float64
        centre = 1 + 1j if x.is_complex() else 1
        coin = torch.rand(x.shape, generator=self._generator, dtype=wide) * 2 - centre
        size = (x.to(wide).abs() * factor * self._size + floor * self._size / _NOISE).nan_to_num(0, 0)
        return (x.to(wide) + coin * size * eps).to(x.dtype)


def _floor(y: torch.Tensor) -> float:
    """Return the size below which errors stop shrinking. Kernels approximate, or subtract terms near 1 or the results."""
    return max(1.0, float(y.abs().double().nan_to_num(0, 0).median()))

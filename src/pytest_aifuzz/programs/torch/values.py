"""Between torch's objects and a call's data. Importing this imports torch."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import torch

from ...core.case import Array
from ...core.errors import InvalidProgram
from ..calls.call import DTYPES, MAX_NESTING, Call, Tensor, Value, check, number

#: A larger operand is not worth recording.
MAX_ELEMENTS = 2**18
_MAX_LIST = 64


def to_numpy(result: Any) -> list[Array]:
    """Return the tensors in a result, however nested, as arrays."""
    if isinstance(result, Mapping | list | tuple):
        items = result.values() if isinstance(result, Mapping) else result
        return [y for item in items for y in to_numpy(item)]
    if result is None:
        return []
    return [np.array(result.detach().resolve_conj().resolve_neg().numpy(), order="C")]


class Encoder:
    """Turns the arguments of one call into data, or raises `InvalidProgram`."""

    def __init__(self, special: Callable[[Any, Encoder], Value] | None = None) -> None:
        """`special` encodes the objects of a library, and returns None for all others."""
        self._special = special
        self._tensors: dict[str, Tensor] = {}
        self._arrays: dict[str, Array] = {}
        self._seen: dict[int, tuple[Any, str]] = {}
        self._constant = False

    def call(
        self,
        target: str,
        args: Sequence[Any],
        kwargs: Mapping[str, Any],
        init: tuple[Sequence[Any], Mapping[str, Any]] | None = None,
    ) -> tuple[Call, dict[str, Array]]:
        """Return the call, and the values of all its tensors. `init` has the arguments that a layer is made with."""
        values, keywords = self.arguments(args, kwargs)
        self._constant, self._seen = True, {}
        init_args, init_kwargs = self.arguments(*init) if init else (None, {})
        call = Call(
            target=target,
            init_args=init_args,
            init_kwargs=init_kwargs,
            args=values,
            kwargs=keywords,
            tensors=self._tensors,
        )
        check(call)
        return call, self._arrays

    def arguments(
        self, args: Sequence[Any], kwargs: Mapping[str, Any]
    ) -> tuple[list[Value], dict[str, Value]]:
        return [self.value(v) for v in args], {key: self.value(v) for key, v in kwargs.items()}

    def value(self, x: Any, depth: int = 0) -> Value:
        """Return one argument as data."""
        if self._special and (encoded := self._special(x, self)) is not None:
            return encoded
        if isinstance(x, torch.Tensor):
            return self._torch_tensor(x)
        if isinstance(x, np.generic):
            x = x.item()
        if x is None or type(x) in (bool, int, str):
            return x
        if isinstance(x, float):
            return number(float(x))
        if isinstance(x, list | tuple) and len(x) <= _MAX_LIST and depth < MAX_NESTING:
            items = [self.value(item, depth + 1) for item in x]
            return items if isinstance(x, list) else {"tuple": items}
        if isinstance(x, slice):
            return {"slice": [self.value(part, depth + 1) for part in (x.start, x.stop, x.step)]}
        if isinstance(x, torch.dtype | torch.memory_format | torch.layout):
            return {"name": str(x)}
        if isinstance(x, torch.device):
            return "cpu"
        if x is ...:
            return {"literal": "..."}
        raise InvalidProgram(f"an argument of the type {type(x).__name__} cannot be stored")

    def _torch_tensor(self, x: torch.Tensor) -> Value:
        if id(x) in self._seen:
            return {"tensor": self._seen[id(x)][1]}
        dense = x.layout == torch.strided and not (x.is_meta or x.is_nested)
        ordinary = (
            type(x) in (torch.Tensor, torch.nn.Parameter) and str(x.dtype).removeprefix("torch.") in DTYPES
        )
        if not (dense and ordinary) or x.numel() > MAX_ELEMENTS:
            raise InvalidProgram("only small dense tensors of common types can be stored")
        value = self.array(to_numpy(x.cpu())[0])
        self._seen[id(x)] = x, value["tensor"]
        return value

    def array(self, x: Array) -> Value:
        """Return the value that stands for a new tensor. While a layer's arguments are encoded, that is a constant."""
        name = f"x{len(self._tensors)}"
        self._tensors[name] = Tensor(x.dtype.name, x.shape, data=x.tobytes() if self._constant else None)
        self._arrays[name] = x
        return {"tensor": name}

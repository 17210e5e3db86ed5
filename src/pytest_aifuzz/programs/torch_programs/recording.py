"""Turns running torch code into statements."""

from __future__ import annotations

import itertools
from collections.abc import Mapping, Sequence
from typing import Any

import torch
from msgspec.structs import replace
from torch.overrides import TorchFunctionMode

from ..calls.call import Value
from ..torch.names import name_of
from ..torch.values import Encoder
from .program import UNUSED, Statement
from .spelling import is_operator


class Recorder(TorchFunctionMode):  # type: ignore[misc]
    """While it is active, each call of a tensor operator goes to `record`. It knows the names of the tensors."""

    def __init__(self) -> None:
        super().__init__()
        #: By id. The tensor is held too, so that its id is not used again.
        self._names: dict[int, tuple[str, torch.Tensor]] = {}
        self._numbers = itertools.count()

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        target, kwargs = name_of(func), kwargs or {}
        if is_operator(target):
            return self.record(target, func, args, kwargs)
        return self.pass_through(target, func, args, kwargs)

    def record(self, target: str, function: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        """Add the statement for one call, and return its result."""
        raise NotImplementedError

    def pass_through(self, target: str, function: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        """Return the result of a call that is no tensor operator, such as one that asks for a shape."""
        return function(*args, **kwargs)

    def name_unknown(self, x: torch.Tensor) -> str:
        """Return a name for a tensor that no statement has made."""
        raise NotImplementedError

    def fresh_name(self, prefix: str) -> str:
        return f"{prefix}{next(self._numbers)}"

    def name(self, x: torch.Tensor) -> str:
        return self._names[id(x)][0] if id(x) in self._names else self.name_unknown(x)

    def give_name(self, x: torch.Tensor, name: str) -> None:
        self._names[id(x)] = name, x

    def statement(self, target: str, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Statement:
        """Return a call as a statement without results, or raise `InvalidProgram`."""

        def tensor(x: Any, encoder: Encoder) -> Value:
            return {"tensor": self.name(x)} if isinstance(x, torch.Tensor) else None

        return Statement(target, *Encoder(tensor).arguments(args, kwargs))

    def with_results(self, statement: Statement, result: Any, prefix: str = "v") -> Statement:
        """Return the statement with a new name for each tensor in its result, which is known by that from here on."""

        def named(y: Any) -> str:
            if not isinstance(y, torch.Tensor):
                return UNUSED
            self.give_name(y, name := self.fresh_name(prefix))
            return name

        return replace(
            statement, results=[*map(named, result)] if isinstance(result, list | tuple) else named(result)
        )

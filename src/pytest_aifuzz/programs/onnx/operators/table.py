"""The table that the operator families fill."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import TypeVar

from ..generation.builder import Builder

Build = Callable[[Builder, str], object]
B = TypeVar("B", bound=Build)


@dataclass(frozen=True)
class Operator:
    #: Adds one node of the named operator, with any helpers it needs, or raises `Invalid`.
    build: Build
    weight: float


OPERATORS: dict[str, Operator] = {}


def operator(names: str, weight: float = 1.0) -> Callable[[B], B]:
    def register(build: B) -> B:
        OPERATORS.update(dict.fromkeys(names.split(), Operator(build, weight)))
        return build

    return register

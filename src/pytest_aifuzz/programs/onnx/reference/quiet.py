"""Silences NumPy and the reference, which warn of the very values that a fuzzer is after."""

from __future__ import annotations

import warnings
from collections.abc import Callable
from contextvars import ContextVar
from functools import wraps
from typing import ParamSpec, TypeVar

import numpy as np

P = ParamSpec("P")
T = TypeVar("T")
_QUIET = ContextVar("aifuzz_quiet", default=False)


def quiet(function: Callable[P, T]) -> Callable[P, T]:
    """Run the decorated function without warnings.

    Silencing costs as much as a small node, so a loop over nodes does it once for all of them.
    """

    @wraps(function)
    def call(*arguments: P.args, **keywords: P.kwargs) -> T:
        if _QUIET.get():
            return function(*arguments, **keywords)
        token = _QUIET.set(True)
        try:
            with warnings.catch_warnings(action="ignore"), np.errstate(all="ignore"):
                return function(*arguments, **keywords)
        finally:
            _QUIET.reset(token)

    return call

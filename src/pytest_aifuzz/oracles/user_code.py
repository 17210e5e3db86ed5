"""Marks where our code hands over to the code under test, so that a stack shows whose fault an error is."""

from __future__ import annotations

import traceback
from collections.abc import Callable
from typing import Any, TypeVar

from ..core.case import Case
from ..core.messages import is_ours

T = TypeVar("T")
Body = Callable[[Case], object]


def call_body(body: Body, case: Case) -> None:
    """Call a test body. The frames below this one are those of the case, and those above it are the engine's."""
    __tracebackhide__ = True
    body(case)


def call_user(function: Callable[..., T], /, *arguments: Any, **keywords: Any) -> T:
    """Call a user's test, hook or pass. An error that comes out of it is the user's, and may be a finding."""
    __tracebackhide__ = True
    return function(*arguments, **keywords)


def is_our_fault(error: BaseException) -> bool:
    """Say whether an error started in our code, or in a library that it called, and not in the user's code."""
    stack = [frame.f_code for frame, _ in traceback.walk_tb(error.__traceback__)]
    innermost = [code for code in stack if is_ours(code.co_filename)][-1]
    return innermost not in (call_body.__code__, call_user.__code__)

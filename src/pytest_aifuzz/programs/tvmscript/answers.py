"""Lets a check that stands alone say that TVM's answer is wrong. Any other error of such a check is a crash."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any


class WrongAnswer(AssertionError):
    """TVM has given a wrong answer. The first line of the text says how, and the rest are details."""

    def __init__(self, text: str, pass_name: str = "", quotes_program: bool = False) -> None:
        super().__init__(text)
        self.pass_name = pass_name
        self.quotes_program = quotes_program


def returning_wrong_answers(run: Callable[..., Any]) -> Callable[..., Any]:
    """Make `run` return the arguments of a `WrongAnswer`, since an error loses its fields between interpreters."""

    def wrapped(*arguments: Any) -> Any:
        try:
            return run(*arguments)
        except WrongAnswer as wrong:
            return {"text": str(wrong), **vars(wrong)}

    return wrapped

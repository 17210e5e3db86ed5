"""Holds what Relax and TIR share in reading TVMScript."""

import ast
import inspect
from collections.abc import Iterator
from contextlib import contextmanager


def dotted_name(node: ast.AST | None) -> str:
    """Return a name such as `T.axis.remap`.

    It starts with "?" if the node is no name, or an attribute of something else.
    """
    words = []
    while isinstance(node, ast.Attribute):
        words.append(node.attr)
        node = node.value
    return ".".join([node.id if isinstance(node, ast.Name) else "?", *reversed(words)])


@contextmanager
def without_stacks() -> Iterator[None]:
    """Hide the call stack from TVM's decorators.

    They read the source of every frame above them, which takes longer than a build, and a program that is given
    as text has no use for those frames.
    """
    stack, inspect.stack = inspect.stack, lambda context=1: []
    try:
        yield
    finally:
        inspect.stack = stack

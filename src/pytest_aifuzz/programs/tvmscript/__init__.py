"""What Relax and TIR share in reading TVMScript."""

import ast
import inspect
from collections.abc import Iterator
from contextlib import contextmanager


def dotted_name(node: ast.AST | None) -> str:
    """Such as `T.axis.remap`. It starts with "?" if the node is no name, or an attribute of something else."""
    words = []
    while isinstance(node, ast.Attribute):
        words.append(node.attr)
        node = node.value
    return ".".join([node.id if isinstance(node, ast.Name) else "?", *reversed(words)])


@contextmanager
def without_stacks() -> Iterator[None]:
    """TVM's decorators read the source of every frame above them, which takes longer than a build.

    A program that is given as text has no use for those frames.
    """
    stack, inspect.stack = inspect.stack, lambda context=1: []
    try:
        yield
    finally:
        inspect.stack = stack

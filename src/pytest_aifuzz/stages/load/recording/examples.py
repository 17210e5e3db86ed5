"""Takes the examples out of a docstring, and screens them before they are run."""

from __future__ import annotations

import ast
import builtins
import doctest
import re
from collections.abc import Iterator
from contextlib import suppress
from types import CodeType

#: All the built-in names that an example may use.
BUILTINS = {
    name: getattr(builtins, name) for name in ("float", "int", "len", "list", "print", "range", "tuple")
}
_SYNTAX = (
    *(ast.Module, ast.Assign, ast.Expr, ast.Call, ast.keyword, ast.Name, ast.Attribute, ast.Constant),
    *(ast.List, ast.Tuple, ast.Subscript, ast.Slice, ast.BinOp, ast.UnaryOp, ast.Compare),
    *(ast.operator, ast.unaryop, ast.cmpop, ast.expr_context),
)
#: What may follow a dot after these names. Anything else there could reach files or the network.
_PACKAGES = {
    "keras": re.compile(
        r"(ops|layers|activations|random|initializers)\.[\w.]+|(models\.)?(Input|Model|Sequential)|KerasTensor"
    ),
    "np": re.compile(
        r"(random|linalg)\.\w+|array|asarray|arange|linspace|(zeros|ones|full)(_like)?|eye|reshape|expand_dims"
        r"|stack|concatenate|(float|int|uint)\d+|pi|e|inf|nan"
    ),
}
_ATTRIBUTES = {"add", "astype", "dtype", "reshape", "shape", "T"}


def _dotted(node: ast.expr) -> list[str]:
    """Return the words of a dotted name. An expression that does not start at a name starts at ""."""
    if isinstance(node, ast.Attribute):
        return [*_dotted(node.value), node.attr]
    return [node.id if isinstance(node, ast.Name) else ""]


def _harmless(node: ast.AST) -> bool:
    """Return whether a node, with all that is in it, keeps to the allowed syntax and names."""
    if not isinstance(node, _SYNTAX):
        return False
    if not isinstance(node, ast.Attribute | ast.Name):
        return all(map(_harmless, ast.iter_child_nodes(node)))
    first, *rest = _dotted(node)
    if any(word.startswith("_") and word != "_" for word in (first, *rest)):
        return False
    if first in ("ops", "layers"):
        first, rest = "keras", [first, *rest]
    if first in _PACKAGES:
        return bool(_PACKAGES[first].fullmatch(".".join(rest)))
    inner: ast.expr = node
    while isinstance(inner, ast.Attribute):
        inner = inner.value
    return set(rest) <= _ATTRIBUTES and (bool(first) or _harmless(inner))


def _snippets(text: str) -> Iterator[str]:
    """Yield the doctests of a docstring, and then its fenced blocks of Python."""
    with suppress(ValueError):
        yield from (example.source for example in doctest.DocTestParser().get_examples(text))
    yield from re.findall(r"```python\n(.*?)```", text, re.DOTALL)


def statements(text: str) -> Iterator[CodeType]:
    """Yield, compiled, those statements of the examples that only build and call operators on arrays."""
    for snippet in _snippets(text):
        with suppress(SyntaxError):
            for statement in filter(_harmless, ast.parse(snippet).body):
                yield compile(ast.Module([statement], []), "<example>", "exec")

"""Parsing TVMScript executes it as Python. Only text that passes this allow-list is ever parsed."""

from __future__ import annotations

import ast
import builtins
import re
from contextlib import suppress

from ...core.errors import InvalidProgram
from ..tir.reader import SCRIPT_GLOBALS
from ..tir.scalars import FUNCTIONS
from ..tvmscript import dotted_name
from .registry import operators

MAX_NESTING = 100
_SYNTAX = (
    *(ast.Module, ast.ClassDef, ast.FunctionDef, ast.arguments, ast.arg, ast.Return, ast.Pass, ast.Expr),
    *(ast.Assign, ast.AnnAssign, ast.With, ast.withitem, ast.If, ast.For, ast.keyword, ast.expr_context),
    *(
        ast.Tuple,
        ast.List,
        ast.Dict,
        ast.Subscript,
        ast.Slice,
        ast.BinOp,
        ast.UnaryOp,
        ast.BoolOp,
        ast.Compare,
    ),
    *(ast.Add, ast.Sub, ast.Mult, ast.Div, ast.FloorDiv, ast.Mod, ast.unaryop, ast.boolop, ast.cmpop),
)
_DTYPE = re.compile(r"(b?float|u?int)\d+|bool")
_MEMBERS = {
    "I": "ir_module",
    "R": "Any Callable Object Prim Shape Tensor Tuple call_tir const dataflow func_attr function match_cast output "
    "prim_value shape tuple",
    "T": "Buffer Cast Div Select axis.reduce axis.remap axis.spatial evaluate func_attr grid handle if_then_else init "
    f"let match_buffer max min prim_func reads sblock sblock_alloc_buffer serial truncmod writes {' '.join(FUNCTIONS)}",
}
_HARMLESS = {"TypeVar", "abs", "bool", "float", "int", "max", "min", "pow", "range", "round", "slice", "sum"}
_IMPORTS = re.compile(r"(?m)^(from (typing|tvm[\w.]*) import [\w, ]+|import tvm)[ \t]*$")


def screened(text: str) -> str:
    """The text without its imports of TVM, which the parser refuses. Raises `InvalidProgram`."""
    text = _IMPORTS.sub("", text.replace("\r\n", "\n"))
    try:
        tree = ast.parse(text)
    except (SyntaxError, ValueError, RecursionError, MemoryError) as error:
        raise InvalidProgram(f"it is not Python: {error}") from error
    for statement in tree.body:
        if not _loads_constants(statement):
            _check(statement, frozenset(), 0)
    return text


def _loads_constants(statement: ast.stmt) -> bool:
    """TVM prints large constants as JSON."""
    if not (isinstance(statement, ast.Assign) and isinstance(call := statement.value, ast.Call)):
        return False
    literal = len(call.args) == 1 and isinstance(call.args[0], ast.Constant) and not call.keywords
    return (
        literal
        and dotted_name(call.func) == "tvm.ir.load_json"
        and [*map(dotted_name, statement.targets)] == ["metadata"]
    )


def _is_allowed(name: str, parameters: frozenset[str]) -> bool:
    first, _, rest = name.partition(".")
    if any(word.startswith("__") for word in name.split(".")):
        return False
    if not rest:
        return (
            first in _HARMLESS
            or first in parameters
            or not (hasattr(builtins, first) or first in SCRIPT_GLOBALS)
        )
    if first in _MEMBERS:
        return rest in _MEMBERS[first].split() or (
            rest in operators() if first == "R" else bool(_DTYPE.fullmatch(rest))
        )
    return first in ("cls", "Module") and rest.isidentifier() and rest[0] != "_"


def _check(node: ast.AST, parameters: frozenset[str], depth: int) -> None:
    def refuse(what: str) -> InvalidProgram:
        return InvalidProgram(
            f"line {getattr(node, 'lineno', '?')}: {what} is not on the allow-list for TVMScript"
        )

    if depth > MAX_NESTING:
        raise InvalidProgram(f"it nests deeper than the limit of {MAX_NESTING}")
    if isinstance(node, ast.Name | ast.Attribute):
        if not _is_allowed(dotted_name(node), parameters):
            raise refuse(dotted_name(node)[:80])
        return
    if isinstance(node, ast.Constant):
        # The parser evaluates strings that stand for extents and types. One without a call does nothing.
        if isinstance(node.value, str) and "(" in node.value:
            with suppress(SyntaxError):
                _check(ast.parse(node.value.strip(), mode="eval").body, frozenset(), depth + 1)
        return
    if not isinstance(node, (*_SYNTAX, ast.Call)) or (
        isinstance(node, ast.ClassDef) and (node.bases or node.keywords)
    ):
        raise refuse(type(node).__name__)
    if (
        isinstance(node, ast.Assign)
        and "cls" in map(dotted_name, node.targets)
        and dotted_name(node.value) != "Module"
    ):
        raise refuse("another meaning of cls")
    for child in ast.iter_child_nodes(node):
        # In a function's body, a parameter hides a built-in function of the same name.
        own = (
            {a.arg for a in node.args.args}
            if isinstance(node, ast.FunctionDef) and child in node.body
            else ()
        )
        _check(child, parameters.union(own), depth + 1)

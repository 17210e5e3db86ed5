"""Screens text from a model or a user: outdated names are rewritten, and the rest must be on an allow-list.

Parsing TVMScript with TVM executes it as Python. Text that passes here is still never given to TVM: `parser` reads
it into a tree, and TVM gets our print of that.
"""

from __future__ import annotations

import ast
import functools
import re
import textwrap
import warnings

from ...core.errors import InvalidProgram
from ..tvmscript import dotted_name
from .scalars import BITWISE, DTYPES, FUNCTIONS

MAX_CHARACTERS = 200_000
MAX_NESTING = 60
_RENAMED = {
    "block": "sblock",
    "block_attr": "sblock_attr",
    "allocate": "alloc_buffer",
    "buffer": "Buffer",
    "vectorize": "vectorized",
    "axis.S": "axis.spatial",
    "axis.R": "axis.reduce",
    "power": "pow",
    "maximum": "max",
    "minimum": "min",
}
_PREFIXES = re.compile(r"(tvm\.script\.|tvm\.)?(T|tir|tirx|ty)\.")
_WORDS = """
    Buffer handle prim_func func_attr match_buffer sblock sblock_attr sblock_alloc_buffer alloc_buffer
    alloc_local alloc_shared axis.remap axis.spatial axis.reduce axis.scan axis.opaque init where reads writes
    grid serial parallel vectorized unroll thread_binding attr assume evaluate let break_loop continue_loop
    Cast cast Select if_then_else min max min_value max_value abs Div div truncdiv truncmod floordiv floormod
    likely Add Sub Mul Min Max FloorDiv FloorMod Mod And Or Not
"""
_MEMBERS = frozenset([*_WORDS.split(), *FUNCTIONS, *BITWISE, *DTYPES])
#: The only functions that are no member of `T`.
_PLAIN = ("range", "TypeVar", "min", "max", "abs")
_SYNTAX = (
    *(ast.Module, ast.ClassDef, ast.FunctionDef, ast.arguments, ast.arg, ast.Expr, ast.Pass, ast.Assign),
    *(ast.AnnAssign, ast.AugAssign, ast.With, ast.withitem, ast.If, ast.For, ast.While, ast.Break),
    *(ast.Continue, ast.Tuple, ast.List, ast.Dict, ast.Subscript, ast.Slice, ast.BinOp, ast.UnaryOp),
    *(ast.BoolOp, ast.Compare, ast.IfExp, ast.Constant, ast.Call, ast.keyword, ast.Name, ast.Attribute),
    *(ast.expr_context, ast.operator, ast.unaryop, ast.boolop, ast.cmpop),
)
#: What scripts start with by habit. Nothing is imported for them.
_USUAL_IMPORTS = re.compile(r"(tvm|typing|numpy|__future__)(\.\w+)*")


def dotted(node: ast.AST) -> str:
    """Return the name, such as `T.axis.remap`, in today's spelling, or "" if the node is no name."""
    if (name := dotted_name(node)).startswith("?"):
        return ""
    if prefix := _PREFIXES.match(name):
        member = name[prefix.end() :]
        return f"T.{_RENAMED.get(member, member)}"
    return "I.ir_module" if name == "tvm.script.ir_module" else name


def refusal(node: ast.AST, problem: str) -> InvalidProgram:
    return InvalidProgram(f"line {getattr(node, 'lineno', '?')}: {problem}")


def syntax(text: str, mode: str = "exec") -> ast.AST:
    """Parse Python within the limit of size. Raises `InvalidProgram`."""
    if len(text) > MAX_CHARACTERS:
        raise InvalidProgram(f"it is longer than the limit of {MAX_CHARACTERS:,} characters")
    try:
        with warnings.catch_warnings(action="ignore"):
            return ast.parse(textwrap.dedent(text.replace("\r\n", "\n")), mode=mode)
    except (SyntaxError, ValueError, RecursionError, MemoryError) as error:
        raise InvalidProgram(f"it is not Python: {error}") from error


@functools.lru_cache(maxsize=64)
def screened(text: str) -> ast.Module:
    """Return the syntax tree of a text that is on the allow-list, or raise `InvalidProgram`.

    The tree is shared, and must not be changed.
    """
    tree = syntax(text)
    assert isinstance(tree, ast.Module)
    tree.body = [statement for statement in tree.body if not _is_usual_import(statement)]
    check(tree)
    return tree


def _is_usual_import(statement: ast.stmt) -> bool:
    if isinstance(statement, ast.ImportFrom):
        return bool(_USUAL_IMPORTS.fullmatch(statement.module or ""))
    return isinstance(statement, ast.Import) and all(
        _USUAL_IMPORTS.fullmatch(x.name) for x in statement.names
    )


def _is_allowed_name(name: str) -> bool:
    """Return whether it is a known member of `T`, or a variable of the script's own, perhaps with `.data`."""
    if not name or name.startswith("_"):
        return False
    first, _, rest = name.partition(".")
    if first == "T":
        return rest in _MEMBERS
    return name == "I.ir_module" or rest in ("", "data")


def check(node: ast.AST, depth: int = 0) -> None:
    """Raise `InvalidProgram` unless the node and all inside it are on the allow-list."""
    if depth > MAX_NESTING:
        raise InvalidProgram(f"it nests deeper than the limit of {MAX_NESTING}")
    what = ""
    if not isinstance(node, _SYNTAX) or (isinstance(node, ast.ClassDef) and (node.bases or node.keywords)):
        what = type(node).__name__
    elif isinstance(node, ast.Call) and not (
        dotted(node.func).startswith("T.") or dotted(node.func) in _PLAIN
    ):
        what = f"a call of {dotted(node.func) or 'an expression'}"
    elif isinstance(node, ast.Name | ast.Attribute):
        if _is_allowed_name(dotted(node)):
            return
        what = dotted(node) or "an attribute of an expression"
    if what:
        raise refusal(node, f"{what[:80]} is not on the allow-list for TIR")
    for child in ast.iter_child_nodes(node):
        check(child, depth + 1)

"""Refuses any kernel that does more than compute, before Python or Triton gets to see it.

Triton's front end calls whatever a kernel names, so a kernel is code. It may name only its own variables and functions,
and what `language` lists.
"""

from __future__ import annotations

import ast
from collections.abc import Collection
from typing import NoReturn

from ...core.errors import InvalidProgram
from . import language
from .values import DTYPES

MAX_DEPTH = 60
_SYNTAX = (
    *language.SYMBOLS,
    *(ast.Assign, ast.AnnAssign, ast.AugAssign, ast.Expr, ast.For, ast.While, ast.If, ast.Return, ast.Pass),
    *(ast.BinOp, ast.BoolOp, ast.Compare, ast.UnaryOp, ast.IfExp, ast.Call, ast.keyword, ast.Attribute),
    *(ast.Constant, ast.Name, ast.Subscript, ast.Slice, ast.Tuple, ast.List, ast.Load, ast.Store),
)
_MODULES = ("tl", "triton")
_LONGEST_WORD = 32


def _refuse(node: ast.AST, why: str) -> NoReturn:
    raise InvalidProgram(f"line {getattr(node, 'lineno', '?')}: {why}")


def screen(functions: list[ast.FunctionDef]) -> None:
    """Raise `InvalidProgram` unless the functions keep to the language. Each may call those before it."""
    earlier: list[str] = []
    for function in functions:
        assigned = (
            n.id for n in ast.walk(function) if isinstance(n, ast.Name) and isinstance(n.ctx, ast.Store)
        )
        variables = {*_parameters(function), *assigned}
        for name in (function.name, *variables):
            if (
                name.startswith("__")
                or name in (*_MODULES, *language.BUILT_INS, *earlier)
                or not name.isascii()
            ):
                _refuse(function, f"a kernel cannot define {name}")
        for statement in function.body:
            _screen(statement, variables, earlier, 0)
        earlier.append(function.name)


def _parameters(function: ast.FunctionDef) -> list[str]:
    if [*map(ast.unparse, function.decorator_list)] != ["triton.jit"]:
        _refuse(
            function, f"{function.name} must have the decorator @triton.jit, without arguments, and no other"
        )
    given = function.args
    if given.posonlyargs or given.kwonlyargs or given.vararg or given.kwarg or given.defaults:
        _refuse(function, f"{function.name} must have plain parameters, without defaults")
    type_parameters = getattr(function, "type_params", None)
    if function.returns or type_parameters:
        _refuse(function, f"only the parameters of {function.name} may be annotated")
    for parameter in given.args:
        if parameter.annotation and ast.unparse(parameter.annotation) != "tl.constexpr":
            _refuse(parameter, "the only annotation that a kernel may have is tl.constexpr")
    return [parameter.arg for parameter in given.args]


def _screen(node: ast.AST, variables: Collection[str], functions: Collection[str], depth: int) -> None:
    if depth > MAX_DEPTH:
        _refuse(node, f"it is nested more than {MAX_DEPTH} deep")
    if not isinstance(node, _SYNTAX):
        _refuse(node, f"a kernel cannot have Python's {type(node).__name__}")
    if why := _fault(node, variables, functions):
        _refuse(node, why)
    if isinstance(node, ast.Attribute) and ast.unparse(node.value) in ("tl", "tl.math"):
        return
    for child in ast.iter_child_nodes(node):
        if isinstance(child, ast.operator) and type(child) not in language.SYMBOLS:
            _refuse(node, f"a kernel cannot have Python's {type(child).__name__}")
        _screen(child, variables, functions, depth + 1)


def _fault(node: ast.AST, variables: Collection[str], functions: Collection[str]) -> str:
    """Return what is wrong with a node of an allowed kind, or ""."""
    match node:
        case ast.Name(name) if name not in (*variables, *functions, *language.BUILT_INS):
            return f"{name} is neither a variable nor a function of the kernel"
        case ast.Attribute(ctx=ast.Store()) | ast.Subscript(ctx=ast.Store()):
            return "only a variable is assigned to"
        case ast.Attribute(attr=name) if name not in (
            *language.FUNCTIONS,
            *language.ATTRIBUTES,
            *DTYPES,
            "constexpr",
        ):
            return f"{name} is not in the part of Triton's language that the reference has"
        case ast.Call(func=ast.Name(name)) if name in variables:
            return f"the variable {name} is no function"
        case ast.Call(func=function) if not isinstance(function, ast.Name | ast.Attribute):
            return "a function is called by its name"
        case ast.keyword(arg=None):
            return "a kernel cannot have **"
        case ast.Constant(value) if not _is_plain(value):
            return "a constant must be a number, None or one word"
        case ast.For(orelse=[_, *_]) | ast.While(orelse=[_, *_]) | ast.Compare(ops=[_, _, *_]):
            return "Triton has neither an else after a loop nor chained comparisons"
    return ""


def _is_plain(value: object) -> bool:
    if isinstance(value, str):
        return len(value) <= _LONGEST_WORD and all(letter.isalnum() or letter in "._-" for letter in value)
    return value is None or isinstance(value, int | float)

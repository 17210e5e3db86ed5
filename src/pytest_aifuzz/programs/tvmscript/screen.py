"""Holds TVMScript to an allow-list before TVM sees it, since parsing it executes it as Python.

The parser also evaluates strings that stand for extents. So a string may only be handed straight to a construct of
TVMScript, where it is screened like code, and can never be computed.
"""

from __future__ import annotations

import ast
import builtins
import json
import re
import warnings
from collections import Counter
from collections.abc import Collection
from contextlib import suppress

from ...core.errors import InvalidProgram
from . import dotted_name, vocabulary
from .vocabulary import SCRIPT_GLOBALS, canonical

MAX_NESTING = 100
_SYNTAX = (
    *(ast.Module, ast.ClassDef, ast.FunctionDef, ast.Lambda, ast.arguments, ast.arg, ast.Return, ast.Pass),
    *(ast.Expr, ast.Assign, ast.AnnAssign, ast.AugAssign, ast.With, ast.withitem, ast.If, ast.For, ast.While),
    *(ast.Break, ast.Continue, ast.Assert, ast.Call, ast.keyword, ast.Starred, ast.Tuple, ast.List, ast.Dict),
    *(ast.Subscript, ast.Slice, ast.IfExp, ast.BinOp, ast.UnaryOp, ast.BoolOp, ast.Compare, ast.expr_context),
    *(ast.Add, ast.Sub, ast.Mult, ast.Div, ast.FloorDiv, ast.Mod, ast.BitAnd, ast.BitOr, ast.BitXor),
    *(ast.LShift, ast.RShift, ast.MatMult, ast.unaryop, ast.boolop, ast.cmpop),
)
#: Annotations that bring in C or LLVM source, and the options of LLVM's command line.
_FORBIDDEN_TEXT = re.compile("pragma_import|cl-opt")
#: As an expression, such a string can call nothing.
_INERT_TEXT = re.compile(r"[^(\[{]*")
_CONSTANT_NODES = ("ir.GenericConst", "relax.expr.Constant")
_CODE_NODES = re.compile("Module|Func|Call")


def screened(text: str, operators: Collection[str] = ()) -> str:
    """Return the text as TVM may parse it, with the same line numbers. Raises `InvalidProgram`.

    Imports are left out, since the parser refuses them. `operators` are further members of `R`.
    """
    text = re.sub(r"\r\n?", "\n", text)
    try:
        with warnings.catch_warnings(action="ignore"):
            tree = ast.parse(text)
    except (SyntaxError, ValueError, RecursionError, MemoryError) as error:
        raise InvalidProgram(f"it is not Python: {error}") from error
    idle = [statement for statement in tree.body if _is_idle(statement)]
    tree.body = [s for s in tree.body if s not in idle and not _loads_constants(s)]
    screen = _Screen(tree, operators)
    screen.check(tree, 0)
    return _edited(text, idle, screen.hiding)


def _is_idle(statement: ast.stmt) -> bool:
    """Return whether it is a docstring, or an import of a kind that scripts start with by habit.

    Nothing is imported for it.
    """
    match statement:
        case ast.Expr(ast.Constant(str())):
            return True
        case ast.ImportFrom(module):
            modules = [module or ""]
        case ast.Import(names):
            modules = [alias.name for alias in names]
        case _:
            return False
    usual = ("tvm", "tvm_ffi", "typing", "numpy", "pytest", "__future__")
    return all(module.partition(".")[0] in usual for module in modules)


def _loads_constants(statement: ast.stmt) -> bool:
    """Return whether it loads the JSON in which TVM prints large constants, and that holds nothing else."""
    match statement:
        case ast.Assign([ast.Name("metadata")], ast.Call(function, [ast.Constant(str(text))], [])):
            with suppress(ValueError, LookupError, TypeError, RecursionError):
                graph = json.loads(text)
                nodes = graph["nodes"]
                lists = [nodes[index] for index in nodes[graph["root_index"]]["data"][1::2]]
                return (
                    dotted_name(function) == "tvm.ir.load_json"
                    and all(nodes[i]["type"] in _CONSTANT_NODES for each in lists for i in each["data"])
                    and not any(_CODE_NODES.search(node["type"]) for node in nodes)
                )
    return False


def _edited(text: str, dropped: Collection[ast.stmt], renamed: Collection[ast.Name | ast.arg]) -> str:
    """Return the text with blank lines for the `dropped` statements, and "_1" after each of the `renamed` names."""
    lines = [bytearray(line.encode()) for line in text.split("\n")]
    edits = [(node.lineno, node.col_offset, node) for node in (*dropped, *renamed)]
    for number, column, node in sorted(edits, key=lambda edit: edit[:2], reverse=True):
        line = lines[number - 1]
        if isinstance(node, ast.Name | ast.arg):
            name = (node.id if isinstance(node, ast.Name) else node.arg).encode()
            if not line.startswith(name, column):  # Python reads some other letters as these.
                raise _refusal(node, "this spelling of a name")
            line[column : column + len(name)] = name + b"_1"
            continue
        last = lines[(node.end_lineno or number) - 1]
        if column or bytes(last[node.end_col_offset :]).strip()[:1] not in (b"", b"#"):
            raise _refusal(node, "an import or a string that shares its line")
        lines[number - 1 : node.end_lineno] = [bytearray() for _ in lines[number - 1 : node.end_lineno]]
    return "\n".join(line.decode() for line in lines)


def _refusal(node: ast.AST, what: str) -> InvalidProgram:
    return InvalidProgram(
        f"line {getattr(node, 'lineno', '?')}: {what} is not on the allow-list for TVMScript"
    )


def _bound_name(node: ast.AST) -> str:
    """Return the name that a node binds, or ""."""
    match node:
        case ast.Name(name, ast.Store()) | ast.arg(name) | ast.FunctionDef(name) | ast.ClassDef(name):
            return name
    return ""


class _Screen:
    """Checks one script against the allow-list. Each check raises `InvalidProgram`, with the line."""

    def __init__(self, tree: ast.AST, operators: Collection[str]) -> None:
        nodes = list(ast.walk(tree))
        self._operators = operators
        self._bindings = Counter(map(_bound_name, nodes))
        self._variables = {_bound_name(node) for node in nodes if isinstance(node, ast.Name | ast.arg)}
        self._plain = [
            (node.targets[0].id, node.value)
            for node in nodes
            if isinstance(node, ast.Assign)
            and len(node.targets) == 1
            and isinstance(node.targets[0], ast.Name)
        ]
        classes = Counter(node.name for node in nodes if isinstance(node, ast.ClassDef))
        self._modules = self._only_bound_by(classes)
        aliases = Counter(name for name, value in self._plain if dotted_name(value) in self._modules)
        self._modules |= self._only_bound_by(aliases)
        #: The variables that may hold a string.
        self._texts = {name for name, value in self._plain if _is_text(value)}
        #: The variables that have the name of a built-in function. They get another, so as never to mean that.
        self.hiding: list[ast.Name | ast.arg] = []

    def _only_bound_by(self, counts: Counter[str]) -> set[str]:
        return {name for name, count in counts.items() if self._bindings[name] == count}

    def check(self, node: ast.AST, depth: int, takes_text: bool = False) -> None:
        """Check a node and all inside it.

        With `takes_text`, the node's value goes straight to a construct of TVMScript.
        """
        if depth > MAX_NESTING:
            raise InvalidProgram(f"it nests deeper than the limit of {MAX_NESTING}")
        if isinstance(node, ast.AugAssign) and dotted_name(node.target) in self._texts:
            raise _refusal(node, "computing with a string")
        if isinstance(node, ast.Name | ast.arg):
            self._check_name(node, takes_text)
        if isinstance(node, ast.Attribute):
            self._check_attribute(node, depth)
        elif isinstance(node, ast.Constant):
            self._check_constant(node, depth, takes_text)
        elif not isinstance(node, ast.Name):
            if not isinstance(node, _SYNTAX) or _is_unusual(node):
                raise _refusal(node, type(node).__name__)
            for child in ast.iter_child_nodes(node):
                self.check(child, depth + 1, self._takes_text(node, child, takes_text))

    def _check_name(self, node: ast.Name | ast.arg, takes_text: bool) -> None:
        """Refuse the parser's globals, most built-ins, and computing with a variable that holds a string."""
        name = node.id if isinstance(node, ast.Name) else node.arg
        if name.startswith("__") or (
            name in SCRIPT_GLOBALS and name != "TypeVar" and isinstance(node, ast.Name)
        ):
            raise _refusal(node, name[:80])
        if name in self._texts and not (takes_text or _bound_name(node)):
            raise _refusal(node, f"computing with the string {name}")
        if hasattr(builtins, name) and name not in vocabulary.BUILTINS and name != "_":
            if name not in self._variables or f"{name}_1" in self._bindings:
                raise _refusal(node, name)
            self.hiding.append(node)

    def _check_attribute(self, node: ast.Attribute, depth: int) -> None:
        """Allow known members of TVMScript, the module's own functions, and a few attributes of values."""
        name = dotted_name(node)
        first, _, rest = name.partition(".")
        if not isinstance(node.ctx, ast.Load):
            raise _refusal(node, f"assigning to {name[:80]}")
        is_function = first in self._modules and rest == node.attr and rest[0] != "_"
        if first in SCRIPT_GLOBALS:
            if not (vocabulary.is_member(canonical(name)) or (first == "R" and rest in self._operators)):
                raise _refusal(node, name[:80])
        elif is_function or node.attr in vocabulary.ATTRIBUTES:
            self.check(node.value, depth + 1)
        else:
            raise _refusal(node, name.removeprefix("?")[:80])

    def _check_constant(self, node: ast.Constant, depth: int, takes_text: bool) -> None:
        """Allow a string only where a construct takes it, and screen it as code if it could call something."""
        if isinstance(node.value, bytes):
            raise _refusal(node, "a string of bytes")
        if not isinstance(node.value, str):
            return
        if not takes_text:
            raise _refusal(node, "computing with a string")
        if forbidden := _FORBIDDEN_TEXT.search(node.value):
            raise _refusal(node, forbidden[0])
        if not _INERT_TEXT.fullmatch(node.value):
            try:
                with warnings.catch_warnings(action="ignore"):
                    expression = ast.parse(node.value.strip(), mode="eval").body
            except (SyntaxError, ValueError):
                return
            except (RecursionError, MemoryError):
                raise _refusal(node, "a string that nests so deeply") from None
            hidden = len(self.hiding)
            self.check(ast.increment_lineno(expression, node.lineno - 1), depth + 1, takes_text=True)
            if len(self.hiding) > hidden:
                raise _refusal(node, "the name of a built-in function in a string")

    def _takes_text(self, parent: ast.AST, child: ast.AST, inherited: bool) -> bool:
        """Return whether `child` may be a string. `inherited` says whether `parent` may."""
        match parent:
            case ast.Tuple() | ast.List() | ast.Dict() | ast.keyword():
                return inherited
            case ast.Call(function) if child is not function:
                name = canonical(dotted_name(function))
                if name in vocabulary.TYPES and _is_shape(parent, child):
                    return inherited
                if name in ("TypeVar", "float"):
                    return not self._bindings[name]
                return isinstance(function, ast.Attribute) and name not in vocabulary.IDENTITIES
            case ast.Subscript(value) if child is not value:
                return canonical(dotted_name(value)) in ("metadata", "T.Buffer")
            case ast.Assign():
                return _is_text(child) and any(child is value for _, value in self._plain)
            case ast.arg(annotation=place) | ast.AnnAssign(annotation=place) | ast.FunctionDef(returns=place):
                return child is place
            case ast.Assert(msg=message):
                return child is message
        return isinstance(parent, ast.Expr)


def _is_text(node: ast.AST) -> bool:
    return isinstance(node, ast.Constant) and isinstance(node.value, str)


def _is_shape(call: ast.Call, argument: ast.AST) -> bool:
    """Return whether an argument of a type may be its shape."""
    return argument in call.args[:1] or getattr(argument, "arg", "dtype") in ("shape", "values", None)


def _is_unusual(node: ast.AST) -> bool:
    """Return whether it is a class with bases, parameters with defaults, or a call of a computed value."""
    match node:
        case ast.ClassDef(bases=bases, keywords=keywords):
            return bool(bases or keywords)
        case ast.arguments(defaults=defaults, kw_defaults=others):
            return bool(defaults or others)
        case ast.Call(function):
            return not isinstance(function, ast.Name | ast.Attribute)
    return False

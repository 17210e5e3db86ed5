"""Writes the Python with which a reproducer gets hold of a user's passes, wherever those can be imported."""

from __future__ import annotations

import ast
import functools
import inspect
import linecache
import os
import sys
from collections.abc import Sequence
from pathlib import Path
from types import FunctionType, MethodType, ModuleType
from typing import Any

from ...core.outcome import PassSource

#: A function of a test file that has only these is a mere wrapper, and is copied. Any other is imported.
_STRAIGHT = (ast.Assign, ast.Expr, ast.Return, ast.Assert, ast.Import, ast.ImportFrom)


class _NotImportable(Exception):
    """A value exists only in this process."""


def source_of_passes(transforms: Sequence[Any]) -> PassSource | None:
    """Return code that sets `PASSES` to these passes, or None if one of them cannot be imported."""
    writer = _Writer()
    try:
        listed = ", ".join([writer.expression(transform) for transform in transforms])
    except _NotImportable:
        return None
    text = "\n".join([*sorted(writer.imports), "", *writer.definitions, f"PASSES = [{listed}]"])
    return PassSource(text, tuple(sorted(writer.modules)))


def _is_test_module(module: ModuleType) -> bool:
    """Say whether pytest has imported the module, and so has rewritten its assertions."""
    return type(getattr(module, "__loader__", None)).__name__ == "AssertionRewritingHook"


class _Writer:
    """Turns values into expressions, and gathers the statements that those need."""

    def __init__(self) -> None:
        self.imports: set[str] = set()
        self.definitions: list[str] = []
        #: The paths of the top-level modules of those imports.
        self.modules: set[str] = set()
        self._bound: dict[str, object] = {}

    def expression(self, value: Any) -> str:
        """Return an expression that gives the value in a new process, or raise `_NotImportable`."""
        if _is_literal(value):
            return repr(value)
        if isinstance(value, ModuleType):
            return self._imported(value)
        if isinstance(value, functools.partial):
            self.imports.add("import functools")
            arguments = [self.expression(each) for each in (value.func, *value.args)]
            arguments += [f"{key}={self.expression(each)}" for key, each in value.keywords.items()]
            return f"functools.partial({', '.join(arguments)})"
        if isinstance(value, MethodType):
            return f"{self.expression(value.__self__)}.{value.__name__}"
        if isinstance(value, FunctionType) and (copied := self._copied(value)):
            return copied
        return self._by_name(value)

    def _by_name(self, value: Any) -> str:
        """Return the value's name in the module that has defined it, or else in a test module."""
        home = sys.modules.get(str(getattr(value, "__module__", "")))
        for module in filter(None, (home, *filter(_is_test_module, list(sys.modules.values())))):
            for name, member in vars(module).items():
                if member is value and name.isidentifier():
                    return f"{self._imported(module)}.{name}"
        if home and type(value).__init__ is object.__init__ and not getattr(value, "__dict__", True):
            return f"{self._by_name(type(value))}()"
        raise _NotImportable

    def _imported(self, module: ModuleType) -> str:
        """Import a module, and return its name."""
        parts = module.__name__.split(".")
        if not all(part.isidentifier() for part in parts) or parts[0] == "__main__":
            raise _NotImportable
        if file := getattr(module, "__file__", None):
            depth = len(parts) - 1 + (Path(file).stem == "__init__")
            self.modules.add(os.path.abspath([file, *Path(file).parents][depth]))
        self.imports.add(f"import {module.__name__}")
        return module.__name__

    def _copied(self, function: FunctionType) -> str:
        """Copy a lambda or a mere wrapper into the script, and return its expression. Return "" for other functions."""
        node = _syntax_of(function)
        module = sys.modules.get(function.__module__)
        if isinstance(node, ast.FunctionDef):
            is_local = function.__qualname__ != function.__name__
            is_straight = all(isinstance(statement, _STRAIGHT) for statement in node.body)
            is_wrapper = is_straight and module and _is_test_module(module) and _calls_a_package(function)
            if node.decorator_list or not (is_local or is_wrapper):
                return ""
        elif node is None:
            return ""
        used = inspect.getclosurevars(function)
        read = {name.id for name in ast.walk(node) if isinstance(name, ast.Name)}
        for name, value in {**used.globals, **used.nonlocals, **_nested_globals(function, read)}.items():
            if name in read:
                self._bind(name, value, function.__code__.co_names)
        node.args.defaults = [self._parsed(value) for value in function.__defaults__ or ()]
        if isinstance(node, ast.Lambda):
            return ast.unparse(node)
        node.returns = None
        for argument in (*node.args.args, *node.args.kwonlyargs):
            argument.annotation = None
        if self._bound.setdefault(node.name, function) is not function:
            raise _NotImportable
        self.definitions.append(f"\n{ast.unparse(node)}\n\n")
        return node.name

    def _parsed(self, value: Any) -> ast.expr:
        return ast.parse(self.expression(value), mode="eval").body

    def _bind(self, name: str, value: Any, attributes: Sequence[str]) -> None:
        """Give a name the value that it has for a copied function, which may read these attributes of it."""
        if name in self._bound:
            if self._bound[name] is not value:
                raise _NotImportable
            return
        self._bound[name] = value
        if (expression := self.expression(value)) != name:
            self.definitions.append(f"{name} = {expression}")
        if isinstance(value, ModuleType):  # Importing a package need not import the modules in it.
            inner = (f"{value.__name__}.{attribute}" for attribute in attributes)
            self.imports.update(f"import {each}" for each in inner if each in sys.modules)


def _is_literal(value: Any) -> bool:
    """Say whether the value's `repr` reads back as that value."""
    if type(value) in (list, tuple, set):
        return all(map(_is_literal, value))
    if type(value) is dict:
        return all(map(_is_literal, (*value, *value.values())))
    return (
        value is None
        or type(value) in (str, bytes, int, bool)
        or (type(value) is float and value - value == 0)
    )


def _nested_globals(function: FunctionType, read: set[str]) -> dict[str, Any]:
    """Return the globals that comprehensions and lambdas inside the function may read."""
    inner = {name for code in function.__code__.co_consts if inspect.iscode(code) for name in code.co_names}
    return {name: function.__globals__[name] for name in sorted(inner & read) if name in function.__globals__}


def _calls_a_package(function: FunctionType) -> bool:
    """Say whether all that the function uses comes from other modules than its own."""
    used = inspect.getclosurevars(function).globals.values()
    return not any(getattr(value, "__module__", None) == function.__module__ for value in used)


def _syntax_of(function: FunctionType) -> ast.FunctionDef | ast.Lambda | None:
    """Return the definition of a function, if its source is there and no other starts on its line."""
    code = function.__code__
    try:
        tree = ast.parse("".join(linecache.getlines(code.co_filename)))
    except SyntaxError:  # The file has changed since it was imported.
        return None
    found = [
        node
        for node in ast.walk(tree)
        if isinstance(node, ast.FunctionDef | ast.Lambda) and node.lineno == code.co_firstlineno
        if getattr(node, "name", "<lambda>") == code.co_name
    ]
    if len(found) > 1:
        columns = {start for _, _, start, end in code.co_positions() if start != end and start is not None}
        found = [node for node in found if min(columns, default=-1) in _columns_of_body(node)]
    return found[0] if len(found) == 1 else None


def _columns_of_body(node: ast.FunctionDef | ast.Lambda) -> range:
    body = node.body if isinstance(node, ast.Lambda) else node.body[0]
    return range(body.col_offset, body.end_col_offset or 0)

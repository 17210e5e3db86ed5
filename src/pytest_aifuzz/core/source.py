"""Turns our own functions into stand-alone Python, so that a reproducer is the code that found the bug.

- `source_of` gives one function.
- `standalone_source` adds the module-level functions, classes, constants and imports that functions use.
- `runner_source` ends that with the `run(model, inputs)` that `repro.py` calls.

The code is printed without annotations, whose names a script would not have, and without comments. What a
reader of the script must know therefore belongs in a docstring. A statement `phase(...)` tells the fuzzer how
far the compiler has got. It is left out unless `phases` is set, and then whoever runs the script defines it.
"""

from __future__ import annotations

import ast
import inspect
import symtable
import sys
import textwrap
from collections.abc import Callable, Iterator, Sequence
from functools import cache
from importlib import import_module
from types import ModuleType
from typing import Any

_PHASE = "phase"


def source_of(function: Callable[..., Any], phases: bool = False) -> str:
    """Return the source of one function, without anything that it uses."""
    return _printed(ast.parse(inspect.getsource(function)), phases)


def standalone_source(functions: Sequence[Callable[..., Any]], phases: bool = False) -> str:
    """Return the source of module-level functions or classes, after all the module-level names that they use.

    A name that comes from a relative `from ... import name` is followed into its module. Any other import is
    repeated. Raises `ValueError` if a name has two meanings, or stands for a whole module of our own.
    """
    collector = _Collector(phases)
    for function in functions:
        collector.add(sys.modules[function.__module__], function.__name__)
    return collector.text()


def runner_source(
    functions: Sequence[Callable[..., Any]], body: Sequence[str], phases: bool = False, name: str = "run"
) -> str:
    """Return `standalone_source(functions)`, and a `run(model, inputs)` that consists of the lines `body`."""
    run = f"def {name}(model, inputs):\n" + textwrap.indent("\n".join(body), "    ")
    return f"{standalone_source(functions, phases)}\n\n\n{run}".lstrip()


def call_source(function: Callable[..., Any], /, *variables: str, **values: Any) -> str:
    """Return a call of `function` with the named variables, and with keywords whose values are literals."""
    arguments = [*variables, *(f"{key}={value!r}" for key, value in values.items())]
    return f"{function.__name__}({', '.join(arguments)})"


class _Collector:
    """Gathers top-level statements, each after those that it uses."""

    def __init__(self, phases: bool) -> None:
        self._phases = phases
        self._meanings: dict[str, str] = {}
        self._imports: list[str] = []
        self._constants: list[str] = []
        self._definitions: list[str] = []

    def add(self, module: ModuleType, name: str) -> None:
        """Add the statement that defines `name` in `module`, and whatever that needs."""
        statement = _top_level(module).get(name)
        if statement is None or name == _PHASE:  # A built-in, or left to whoever runs the script.
            return
        if isinstance(statement, ast.ImportFrom) and statement.level:
            self.add(_origin(module, statement), name)
            return
        text = _printed(ast.parse(ast.unparse(statement)), self._phases)
        if name in self._meanings:
            if self._meanings[name] != text:
                raise ValueError(f"a script cannot hold two different definitions of {name}")
            return
        self._meanings[name] = text
        for used in _global_names(symtable.symtable(text, name, "exec")):
            self.add(module, used)
        self._place(statement, text)

    def _place(self, statement: ast.stmt, text: str) -> None:
        """File a statement. A constant goes to the top, unless it may be computed by one of the functions."""
        is_assignment = isinstance(statement, ast.Assign | ast.AnnAssign)
        if isinstance(statement, ast.Import | ast.ImportFrom):
            section = self._imports
        elif is_assignment and (not self._definitions or _is_literal(statement)):
            section = self._constants
        else:
            section = self._definitions
        if text not in section:  # One assignment can define several names.
            section.append(text)

    def text(self) -> str:
        head = "\n\n".join("\n".join(lines) for lines in (sorted(self._imports), self._constants) if lines)
        return "\n\n\n".join(filter(None, [head, *self._definitions]))


@cache
def _top_level(module: ModuleType) -> dict[str, ast.stmt]:
    """Return the statement that defines each name of a module. An import is cut down to that name."""
    statements: dict[str, ast.stmt] = {}
    for statement in ast.parse(inspect.getsource(module)).body:
        match statement:
            case ast.FunctionDef(name=name) | ast.ClassDef(name=name) | ast.AnnAssign(target=ast.Name(name)):
                statements[name] = statement
            case ast.Assign(targets=targets):
                names = [
                    node.id for target in targets for node in ast.walk(target) if isinstance(node, ast.Name)
                ]
                statements.update(dict.fromkeys(names, statement))
            case ast.Import(names=aliases):
                for alias in aliases:
                    statements[alias.asname or alias.name.partition(".")[0]] = ast.Import([alias])
            case ast.ImportFrom(module=origin, names=aliases, level=level):
                for alias in aliases:
                    statements[alias.asname or alias.name] = ast.ImportFrom(origin, [alias], level)
    return statements


def _origin(module: ModuleType, statement: ast.ImportFrom) -> ModuleType:
    """Return the module from which a relative import takes its one name."""
    (alias,) = statement.names
    if alias.asname or inspect.ismodule(getattr(module, alias.name)):
        raise ValueError(f"a script cannot follow `{ast.unparse(statement)}`; import each name as it is")
    return import_module("." * statement.level + (statement.module or ""), module.__package__)


def _global_names(scope: symtable.SymbolTable) -> Iterator[str]:
    """Yield the module-level names that are read in a scope, or in those inside it."""
    for symbol in scope.get_symbols():
        if symbol.is_global() and symbol.is_referenced():
            yield symbol.get_name()
    for inner in scope.get_children():
        yield from _global_names(inner)


def _is_literal(assignment: ast.stmt) -> bool:
    """Return whether an assignment reads no name."""
    nodes = ast.walk(assignment)
    return not any(isinstance(node, ast.Name) and isinstance(node.ctx, ast.Load) for node in nodes)


def _printed(tree: ast.AST, phases: bool) -> str:
    return ast.unparse(_Simplifier(phases).visit(tree))


class _Simplifier(ast.NodeTransformer):
    """Removes annotations and, unless `phases` is set, the statements `phase(...)`."""

    def __init__(self, phases: bool) -> None:
        self._phases = phases

    def visit_arg(self, node: ast.arg) -> ast.arg:
        return ast.arg(node.arg)

    def visit_FunctionDef(self, node: ast.FunctionDef) -> ast.AST:
        node.returns = None
        return self.generic_visit(node)

    def visit_AnnAssign(self, node: ast.AnnAssign) -> ast.AST:
        assert node.value
        return ast.copy_location(ast.Assign([node.target], node.value), node)

    def visit_Expr(self, node: ast.Expr) -> ast.Expr | None:
        match node.value:
            case ast.Call(func=ast.Name(name)) if name == _PHASE and not self._phases:
                return None
        return node

"""Puts faults into the Python syntax tree of a valid program. The parser must answer them with a diagnostic."""

from __future__ import annotations

import ast
import random
from collections.abc import Callable

from .nodes import Misprint

_LITERALS = ("None", "'text'", "-1", "2.5", "True", "()", "[]", "{}", "...", "b''", "10 ** 30", "1j")
#: In these, "@" stands for an expression.
_WRAPPERS = (
    "[_ for _ in @]",
    "lambda: @",
    "(*@,)",
    "@.nothing",
    "@['key']",
    "@[1:]",
    "@()",
    "not @",
    "@ if @ else @",
)
#: In these, "#" stands for the target of an assignment, and "@" for its value.
_STATEMENTS = (
    "# += @",
    "del #",
    "assert @",
    "raise @",
    "@",
    "pass",
    "return",
    "return @",
    "#, other = @",
    "# = other = @",
    "#[0] = @",
    "#.field = @",
    "#: R.Tensor",
    "#: 3 = @",
    "#: R.Tensor('a', 'b', 'c') = @",
    "#: R.Shape = @",
    "while @: # = @",
    "for # in @: pass",
    "with @: # = @",
    "if @: # = @",
    "class #: pass",
    "global #",
    "import #",
    "with R.dataflow(): # = @",
    "R.output(@)",
    "def #(): return @",
    "try: # = @\nfinally: pass",
)


def _expression(text: str) -> ast.expr:
    return ast.parse(text, mode="eval").body


def _replace(
    statement: ast.stmt, kinds: tuple[type, ...], rng: random.Random, new: Callable[[ast.expr], ast.expr]
) -> ast.stmt:
    """Replace one random expression of the given kinds, which the statement reads, by what `new` makes of it."""
    found = [
        node
        for node in ast.walk(statement)
        if isinstance(node, kinds) and not isinstance(getattr(node, "ctx", None), ast.Store)
    ]
    victim = rng.choice(found) if found else None

    class Swap(ast.NodeTransformer):
        def visit(self, node: ast.AST) -> ast.AST:
            return new(node) if node is victim and isinstance(node, ast.expr) else self.generic_visit(node)

    changed = Swap().visit(statement)
    assert isinstance(changed, ast.stmt)
    return changed


def _arguments(statement: ast.stmt, rng: random.Random) -> ast.stmt:
    """Drop, repeat, reverse or add arguments in one of the statement's calls."""

    def change(call: ast.expr) -> ast.expr:
        assert isinstance(call, ast.Call)
        args, keywords = rng.choice(
            [
                (call.args[:-1], call.keywords),
                (call.args * 2, call.keywords),
                (call.args[::-1], call.keywords[1:]),
                (call.args, [*call.keywords, ast.keyword("nothing", ast.Constant(1))]),
            ]
        )
        return ast.Call(call.func, args, keywords)

    return _replace(statement, (ast.Call,), rng, change)


def _statement(statement: ast.stmt, rng: random.Random) -> ast.stmt:
    """Put another kind of statement in the place of an assignment."""
    if not isinstance(statement, ast.Assign):
        return statement
    text = rng.choice(_STATEMENTS).replace("#", ast.unparse(statement.targets[0]))
    return ast.parse(text.replace("@", f"({ast.unparse(statement.value)})")).body[0]


def _definition(statement: ast.stmt, rng: random.Random) -> ast.stmt:
    """Spoil the decorators, the signature or the end of a function."""
    if isinstance(function := statement, ast.FunctionDef):
        parameters, choice = function.args, rng.randrange(7)
        if choice == 0:
            function.decorator_list = rng.choice(
                [[], [_expression("T.prim_func")], function.decorator_list * 2]
            )
        elif choice == 1:
            function.body = function.body[:-1] or [ast.Pass()]
        elif choice == 2:
            function.body += function.body[-1:]
        elif choice == 3:
            function.returns = _expression(rng.choice(_LITERALS))
        elif choice == 4:
            parameters.vararg = ast.arg("rest")
        elif choice == 5 and parameters.args:
            rng.choice(parameters.args).annotation = rng.choice([None, _expression(rng.choice(_LITERALS))])
        else:
            parameters.args += parameters.args[:1]
    return statement


KINDS: dict[str, Callable[[ast.stmt, random.Random], ast.stmt]] = {
    "unknown name": lambda s, rng: _replace(
        s, (ast.Name, ast.Attribute), rng, lambda _: _expression(rng.choice(("nothing", "R.nothing")))
    ),
    "wrong literal": lambda s, rng: _replace(
        s, (ast.Constant, ast.Name, ast.List, ast.Tuple), rng, lambda _: _expression(rng.choice(_LITERALS))
    ),
    "wrong syntax": lambda s, rng: _replace(
        s,
        (ast.Name, ast.Call),
        rng,
        lambda old: _expression(rng.choice(_WRAPPERS).replace("@", f"({ast.unparse(old)})")),
    ),
    "wrong arguments": _arguments,
    "wrong statement": _statement,
    "wrong definition": _definition,
}


def _name(statement: ast.AST) -> str:
    if isinstance(statement, ast.Assign):
        return ast.unparse(statement.targets[0])
    return statement.name if isinstance(statement, ast.FunctionDef) else ""


def apply(script: str, misprint: Misprint) -> str:
    """Return the script with the misprint in the statement that binds its name."""
    tree = ast.parse(script)
    victim = next((node for node in ast.walk(tree) if _name(node) == misprint.name), None)

    class Spoil(ast.NodeTransformer):
        def visit(self, node: ast.AST) -> ast.AST:
            if node is victim and isinstance(node, ast.stmt):
                return KINDS[misprint.kind](node, random.Random(misprint.choice))
            return self.generic_visit(node)

    return ast.unparse(ast.fix_missing_locations(Spoil().visit(tree))) + "\n"

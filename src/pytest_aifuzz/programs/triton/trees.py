"""Reads and rewrites the syntax trees of kernels."""

from __future__ import annotations

import ast
import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from .language import EFFECTS, called_name

#: By node, what takes its place: an expression for an expression, and any number of statements for a statement.
Changes = Mapping[ast.AST, ast.AST | Sequence[ast.stmt]]
#: Nearly every kernel calls these, so they say nothing about it.
_PLUMBING = ("", "arange", "program_id", "num_programs", "range", "static_range", "zeros", "full")
_NAMED_NODES = {ast.For: "for", ast.While: "while", ast.If: "if", ast.FloorDiv: "div", ast.Mod: "rem"}


def expression(source: str) -> ast.expr:
    return ast.parse(source, mode="eval").body


def rebuilt(node: Any, changes: Changes) -> Any:
    """Return a copy of a node, or of a list of them, with the changes made. A replacement may contain its own node."""
    if isinstance(node, list):
        copies = [rebuilt(each, changes) for each in node]
        return [part for copy in copies for part in (copy if isinstance(copy, list) else [copy])]
    if not isinstance(node, ast.AST):
        return node
    if node in changes:
        return rebuilt(changes[node], {old: new for old, new in changes.items() if old is not node})
    copy = type(node)(**{name: rebuilt(value, changes) for name, value in ast.iter_fields(node)})
    return ast.copy_location(copy, node)


def in_order(node: ast.AST) -> Iterator[ast.AST]:
    """Yield the nodes of a tree, each after those inside it."""
    for child in ast.iter_child_nodes(node):
        yield from in_order(child)
    yield node


def operator_of(node: ast.AST) -> str:
    """Return the operator that a node counts as, or ""."""
    name = called_name(node)
    if name not in _PLUMBING:
        return "cast" if name == "to" else name
    return _NAMED_NODES.get(type(node.op if isinstance(node, ast.BinOp) else node), "")


def operator_nodes(functions: Sequence[ast.FunctionDef]) -> list[ast.AST]:
    return [node for function in functions for node in in_order(function) if operator_of(node)]


def names_read(node: ast.AST) -> set[str]:
    return {n.id for n in ast.walk(node) if isinstance(n, ast.Name) and not isinstance(n.ctx, ast.Store)}


def names_assigned(node: ast.AST) -> set[str]:
    return {n.id for n in ast.walk(node) if isinstance(n, ast.Name) and isinstance(n.ctx, ast.Store)}


def plain_offsets(shape: Sequence[int]) -> str:
    """Return an expression that numbers the elements of a block, row by row."""
    terms = []
    for axis, extent in enumerate(shape):
        stride = math.prod(shape[axis + 1 :])
        terms.append(
            along(f"tl.arange(0, {extent})", axis, len(shape)) + (f" * {stride}" if stride > 1 else "")
        )
    return " + ".join(terms) or "0"


def along(row: str, axis: int, rank: int) -> str:
    """Return an expression that lays a row along one axis of a block. `row` must need no brackets."""
    return (
        row if rank == 1 else f"{row}[{', '.join(':' if each == axis else 'None' for each in range(rank))}]"
    )


def without_dead_code(functions: Sequence[ast.FunctionDef]) -> list[ast.FunctionDef]:
    """Return the functions without what has no effect. The kernel also loses the parameters that it does not read."""
    kept: list[ast.FunctionDef] = []
    writers = {
        function.name for function in functions if any(called_name(n) in EFFECTS for n in ast.walk(function))
    }
    for function in reversed(functions):
        if not kept or any(function.name in names_read(caller) for caller in kept):
            copy = rebuilt(function, {})
            copy.body = _live(copy.body, set(), writers) or [ast.Pass()]
            kept.append(copy)
    read = names_read(kept[0])
    kept[0].args.args = [parameter for parameter in kept[0].args.args if parameter.arg in read]
    return kept[::-1]


def _live(statements: list[ast.stmt], live: set[str], writers: set[str]) -> list[ast.stmt]:
    """Return the statements that have an effect, or that the `live` variables depend on, and update those."""
    kept: list[ast.stmt] = []
    for statement in reversed(statements):
        if isinstance(statement, ast.For | ast.While | ast.If):
            kept += _live_control_flow(statement, live, writers)
            continue
        acts = any(called_name(node) in EFFECTS for node in ast.walk(statement)) or writers & names_read(
            statement
        )
        if acts or isinstance(statement, ast.Return | ast.Expr) or live & names_assigned(statement):
            kept.append(statement)
            if not isinstance(statement, ast.AugAssign):
                live -= names_assigned(statement)
            live |= names_read(statement)
    return kept[::-1]


def _live_control_flow(
    statement: ast.For | ast.While | ast.If, live: set[str], writers: set[str]
) -> list[ast.stmt]:
    header = names_read(statement.iter if isinstance(statement, ast.For) else statement.test)
    after = set(live) | (header if isinstance(statement, ast.While) else set())
    while True:
        in_body, in_else = set(after), set(after)
        body = _live(rebuilt(statement.body, {}), in_body, writers)
        orelse = _live(rebuilt(statement.orelse, {}), in_else, writers)
        # What one round of a loop reads may come from the round before.
        if isinstance(statement, ast.If) or in_body <= after:
            break
        after |= in_body
    if not body and not orelse:
        return []
    statement.body, statement.orelse = body or [ast.Pass()], orelse
    live |= in_body | in_else | header
    return [statement]

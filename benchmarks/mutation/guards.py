"""Finds the guards in Python source, and the mutants that weaken or shift one.

A guard is the test of an `if` or of a conditional expression, or a condition that is returned, inside a function. An `if`
whose body ends by raising, or only logs, is left out. These are the mutations:

    never       the test is false, so a refusal never fires or a special case is skipped
    always      the test is true. Only for an `if` of an optimiser that has no `else` and does not leave early
    dropN       the Nth operand of an `and` or an `or` is gone
    boundaryN   the Nth ordering comparison includes its boundary, or no longer does
"""

import ast
import copy
from collections.abc import Iterator
from dataclasses import dataclass

SHIFTED = {ast.Lt: ast.LtE, ast.LtE: ast.Lt, ast.Gt: ast.GtE, ast.GtE: ast.Gt}
LOGGERS = ("logger.", "logging.", "warnings.", "print(")


@dataclass(frozen=True)
class Guard:
    #: An `if`, a conditional expression or a `return`.
    owner: ast.If | ast.IfExp | ast.Return
    #: The header of an `if`, and otherwise the whole statement.
    lines: range
    #: The name of the top-level class or function that it is in.
    scope: str

    @property
    def field(self) -> str:
        return "value" if isinstance(self.owner, ast.Return) else "test"

    @property
    def test(self) -> ast.expr:
        return getattr(self.owner, self.field)


def guards(tree: ast.Module) -> list[Guard]:
    """Return the guards of a module, in the order of the source."""
    found = []
    for definition in tree.body:
        if isinstance(definition, ast.FunctionDef | ast.ClassDef):
            found += _guards_in(definition, definition, definition.name)
    return sorted(found, key=lambda guard: (guard.test.lineno, guard.test.col_offset))


def _guards_in(node: ast.AST, statement: ast.stmt, scope: str) -> Iterator[Guard]:
    if isinstance(node, ast.Raise | ast.Assert | ast.JoinedStr):
        return
    if isinstance(node, ast.stmt):
        statement = node
    if isinstance(node, ast.If) and not _only_complains(node.body):
        yield Guard(node, range(node.lineno, node.test.end_lineno + 1), scope)
    elif isinstance(node, ast.IfExp) or (isinstance(node, ast.Return) and _is_condition(node.value)):
        yield Guard(node, range(statement.lineno, statement.end_lineno + 1), scope)
    for child in ast.iter_child_nodes(node):
        yield from _guards_in(child, statement, scope)


def _only_complains(body: list[ast.stmt]) -> bool:
    return isinstance(body[-1], ast.Raise) or all(ast.unparse(each).startswith(LOGGERS) for each in body)


def _is_condition(value: ast.expr | None) -> bool:
    return isinstance(value, ast.BoolOp | ast.Compare)


def mutations(guard: Guard, optimiser: bool) -> dict[str, ast.expr]:
    """Return the tests that may take the guard's place, by the name of the mutation."""
    owner, found = guard.owner, {}
    if not isinstance(owner, ast.Return):
        found["never"] = _constant(False, guard.test)
    if optimiser and _is_precondition(owner):
        found["always"] = _constant(True, guard.test)
    for kind, changed in (("drop", _without_an_operand), ("boundary", _with_a_shifted_boundary)):
        found |= {f"{kind}{number}": test for number, test in enumerate(changed(guard.test), 1)}
    return found


def _is_precondition(owner: ast.AST) -> bool:
    if not isinstance(owner, ast.If) or owner.orelse:
        return False
    return not isinstance(owner.body[-1], ast.Return | ast.Continue | ast.Break)


def _constant(value: bool, removed: ast.expr) -> ast.expr:
    """Return an expression with this value that still binds the names which the removed one did."""
    bindings = [node for node in ast.walk(removed) if isinstance(node, ast.NamedExpr)]
    if not bindings:
        return ast.Constant(value)
    return ast.Subscript(ast.List([*bindings, ast.Constant(value)], ast.Load()), ast.Constant(-1), ast.Load())


def _copies(test: ast.expr, kind: type, count) -> Iterator[tuple[ast.expr, ast.AST, int]]:
    """Yield a copy of the test for each part of each node of a kind, with the copy's node and the part's index."""
    for place, node in enumerate(ast.walk(test)):
        if isinstance(node, kind):
            for index in range(count(node)):
                changed = copy.deepcopy(test)
                yield changed, list(ast.walk(changed))[place], index


def _without_an_operand(test: ast.expr) -> Iterator[ast.expr]:
    for changed, node, index in _copies(test, ast.BoolOp, lambda node: len(node.values)):
        node.values[index] = _constant(isinstance(node.op, ast.And), node.values[index])
        yield changed


def _with_a_shifted_boundary(test: ast.expr) -> Iterator[ast.expr]:
    for changed, node, index in _copies(test, ast.Compare, lambda node: len(node.ops)):
        if shifted := SHIFTED.get(type(node.ops[index])):
            node.ops[index] = shifted()
            yield changed


def replaced(source: str, old: ast.expr, new: ast.expr) -> str:
    """Return the source with one expression in the place of another. All else keeps its line."""
    lines = source.encode().splitlines(keepends=True)
    before = b"".join(lines[: old.lineno - 1]) + lines[old.lineno - 1][: old.col_offset]
    after = lines[old.end_lineno - 1][old.end_col_offset :] + b"".join(lines[old.end_lineno :])
    padding = "\n" * (old.end_lineno - old.lineno)
    return f"{before.decode()}({ast.unparse(new)}{padding}){after.decode()}"

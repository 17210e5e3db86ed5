"""Turns the trace of a user's schedule into steps, which name each loop and block afresh.

Importing this imports TVM.
"""

from __future__ import annotations

import ast
import inspect
from collections.abc import Iterator
from typing import Any

import tvm
import tvm_ffi

from ...core.errors import InvalidProgram
from . import scheduling, steps
from .program import MAX_STEPS


def steps_of(trace: Any, start: Any, wanted: Any) -> tuple[str, ...] | None:
    """Return the steps that make the module `wanted` of `start`, or None if it takes more than steps can say."""
    try:
        made = tuple(_steps(trace, tvm.s_tir.Schedule(start)))
        again = tvm.s_tir.Schedule(start)
        for step in made:
            again, _ = scheduling.applied(again, steps.function(step))
    except Exception:  # Whatever is wrong with the steps, the scheduled module can still be judged.
        return None
    if len(made) > MAX_STEPS or not tvm_ffi.structural_equal(again.mod["main"], wanted["main"]):
        return None
    return made


def _steps(trace: Any, sch: Any) -> Iterator[str]:
    """Yield a step for each instruction that changes the schedule.

    The trace's own Python is run a line at a time. It comes from a file that the user has asked to import.
    """
    sch.work_on("main")
    variables = {"sch": sch, "T": tvm.script.tirx, "tvm": tvm}
    for instruction, line in zip(trace.insts, trace.as_python(), strict=True):
        statement: Any = ast.parse(str(line)).body[0]
        call = statement.value
        call.keywords = [keyword for keyword in call.keywords if keyword.arg != "func_name"]
        source = ast.unparse(statement)
        if not instruction.kind.is_pure and call.func.attr != "enter_postproc":
            yield steps.checked(ast.unparse(_Lookups(variables).visit(_plain(call))))
        exec(source, variables)


def _plain(call: ast.Call) -> ast.Call:
    """Return the call with arguments by position as far as they go, and without those that have their default."""
    method = getattr(tvm.s_tir.Schedule, call.func.attr)  # type: ignore[attr-defined]
    given = {keyword.arg: keyword.value for keyword in call.keywords}
    for parameter in list(inspect.signature(method).parameters.values())[1 + len(call.args) :]:
        if parameter.name in given and parameter.default is parameter.empty:
            call.args.append(given.pop(parameter.name))
        elif parameter.name in given and ast.unparse(given[parameter.name]) == repr(parameter.default):
            del given[parameter.name]
    call.keywords = [ast.keyword(name, value) for name, value in given.items()]
    return call


class _Lookups(ast.NodeTransformer):
    """Puts a lookup in the place of each variable of the trace, and gives index maps the names that steps have."""

    def __init__(self, variables: dict[str, Any]) -> None:
        self._variables = variables
        self._indices: dict[str, str] = {}

    def visit_Lambda(self, node: ast.Lambda) -> ast.AST:
        self._indices = {argument.arg: f"i{place}" for place, argument in enumerate(node.args.args)}
        text = f"lambda {', '.join(self._indices.values())}: {ast.unparse(self.visit(node.body))}"
        self._indices = {}
        return ast.parse(text, mode="eval").body

    def visit_Name(self, node: ast.Name) -> ast.AST:
        if node.id in self._indices or node.id == "sch":
            return ast.Name(self._indices.get(node.id, node.id))
        return ast.parse(self._lookup(self._variables[node.id]), mode="eval").body

    def _lookup(self, variable: Any) -> str:
        """Return the expression by which a step names a number, a block or a loop."""
        sch = self._variables["sch"]
        thing = sch.get(variable)
        if isinstance(thing, int):
            return str(thing)
        if isinstance(thing, tvm.s_tir.SBlock):
            return f"sch.get_sblock({str(thing.name_hint)!r})"
        if isinstance(thing, tvm.tirx.For):
            for block in sch.get_child_blocks(variable):
                for depth, loop in enumerate(sch.get_loops(block)):
                    if sch.get(loop).same_as(thing):
                        return f"sch.get_loops({str(sch.get(block).name_hint)!r})[{depth}]"
        raise InvalidProgram("a step cannot name this")

"""Draws a Relax program as boxes and arrows."""

from __future__ import annotations

from collections.abc import Callable

from ...core.arrays import unpack
from ...core.format.diagram import Diagram, typed
from ..tir import scalars
from . import nodes as n
from . import printer


def _type(type: n.Type | None) -> str:
    if isinstance(type, n.Tensor):
        return typed(type.dtype, map(scalars.text, type.shape))
    return printer.type_text(type) if type else ""


class _DiagramBuilder:
    """Adds a box for each parameter, constant and binding. A scope maps each name to its box."""

    def __init__(self, label: Callable[[n.Binding], str]) -> None:
        self.drawn = Diagram()
        self._label = label

    def function(self, function: n.Function, outer: dict[str, int], name: str) -> list[int | None]:
        owner = f" of {name}" if name else ""
        inputs = {
            parameter: self.drawn.add("input", parameter + owner, _type(type))
            for parameter, type in function.parameters.items()
        }
        return self._body(function.body, outer | inputs, name)

    def _body(self, body: n.Body, outer: dict[str, int], inside: str) -> list[int | None]:
        """Add the bindings, and return the boxes of the result. `inside` names the function or branch around them."""
        scope = dict(outer)
        for binding in body.bindings:
            value = binding.value
            sources = (
                self.function(value, scope, binding.name)
                if isinstance(value, n.Function)
                else self._sources(value, scope)
            )
            callee = getattr(value, "callee", "") or getattr(value, "kernel", "")
            scope[binding.name] = self.drawn.add(
                "inner" if inside else "operator",
                f"{self._label(binding)} {callee}".rstrip(),
                f"in {inside}" if inside else _type(binding.type),
                sources,
            )
        return self._sources(body.result, scope)

    def _sources(self, value: n.Expr, scope: dict[str, int]) -> list[int | None]:
        """Return the boxes that an expression reads, and add those of its constants and branches."""
        if isinstance(value, n.Var):
            return [scope.get(value.name)]
        if isinstance(value, n.Const):
            array = unpack(value.array)
            label = str(array.ravel()[0]) if array.size == 1 else "constant"
            return [self.drawn.add("constant", label, typed(array.dtype.name, array.shape))]
        sources = [source for operand in n.operands(value) for source in self._sources(operand, scope)]
        if isinstance(value, n.If):
            sources += self._body(value.then, scope, "then") + self._body(value.otherwise, scope, "else")
        return [*sources, scope.get(value.callee)] if isinstance(value, n.Call) else sources


def diagram(program: n.Program, label: Callable[[n.Binding], str]) -> Diagram:
    """Return the diagram of the functions and the passes. `label` gives the text of a binding's box."""
    builder = _DiagramBuilder(label)
    drawn = builder.drawn
    functions: dict[str, int] = {}
    for name, function in program.functions.items():
        if name != "main":
            functions[name] = drawn.add(
                "inner", name, "function", builder.function(function, functions, name)
            )
    drawn.add("output", "result", _type(program.main.result), builder.function(program.main, functions, ""))
    drawn.add_steps((step.name, "pass") for step in program.steps)
    return drawn

"""A program of one operator, with one operand or attribute made wrong."""

from __future__ import annotations

import random
from collections.abc import Iterator

from msgspec.structs import replace

from ...core.case import Case
from ...core.errors import Unevaluable
from . import nodes as n
from .cases import case_of, draw_inputs
from .interpreter import Interpreter

#: TVM may leave this fault to a later check, but must not crash on it.
ODD = "odd operand"


def only_call(program: n.Program) -> n.Binding | None:
    calls = [binding for binding in program.bindings if not isinstance(binding.value, n.Item)]
    return calls[0] if len(calls) == 1 and isinstance(calls[0].value, n.Op) else None


def _odd_types(type: n.Tensor) -> Iterator[n.Tensor]:
    yield type.like(())
    yield type.like((*type.shape, 2))
    yield type.like([7 if axis == type.ndim - 1 else extent for axis, extent in enumerate(type.shape)])


def variants(program: n.Program, origin: str) -> Iterator[Case]:
    if (binding := only_call(program)) is None or not isinstance(call := binding.value, n.Op):
        return
    main = program.main

    def variant(value: n.Op, fault: str, **parameters: n.Type) -> n.Program:
        body = n.Body((n.Binding(binding.name, value, fault=fault),), n.Var(binding.name))
        return n.Program(functions={"main": n.Function(main.parameters | parameters, body)})

    found = []
    for position, operand in enumerate(call.args):
        if isinstance(operand, n.Var) and isinstance(type := main.parameters.get(operand.name), n.Tensor):
            args = (*call.args[:position], n.Tuple((operand, operand)), *call.args[position + 1 :])
            found.append(variant(replace(call, args=args), "tuple for tensor"))
            for odd in _odd_types(type):
                plain = variant(call, "", **{operand.name: odd})
                try:
                    Interpreter(plain).run(draw_inputs(plain, random.Random(0)))
                except Unevaluable:
                    found.append(variant(call, ODD, **{operand.name: odd}))
    if (axis := call.attributes.get("axis")) is not None:
        wrong = [9] if isinstance(axis, list) else 9
        found.append(
            variant(replace(call, attributes=call.attributes | {"axis": wrong}), "axis out of range")
        )
    for each in found:
        yield case_of(each, draw_inputs(each, random.Random(0)), f"{origin}, with a bad operand")

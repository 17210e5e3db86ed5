"""Makes ill-typed variants of a program of one operator, each with one operand or attribute made wrong."""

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
    """Return the binding of the program's one operator, or None if it has others."""
    calls = [binding for binding in program.bindings if not isinstance(binding.value, n.Item)]
    return calls[0] if len(calls) == 1 and isinstance(calls[0].value, n.Op) else None


def _odd_types(type: n.Tensor) -> Iterator[n.Tensor]:
    yield type.like(())
    yield type.like((*type.shape, 2))
    yield type.like([7 if axis == type.ndim - 1 else extent for axis, extent in enumerate(type.shape)])


def variants(program: n.Program, origin: str) -> Iterator[Case]:
    """Yield each way to spoil the program's only call. A program with more calls has none."""
    binding = only_call(program)
    if binding is None or not isinstance(binding.value, n.Op):
        return
    for variant in _spoilt(program.main, binding.name, binding.value):
        yield case_of(variant, draw_inputs(variant, random.Random(0)), f"{origin}, with a bad operand")


def _spoilt(main: n.Function, name: str, call: n.Op) -> Iterator[n.Program]:
    """Yield programs in which the call has a tuple for a tensor, an odd shape, or an axis out of range."""

    def variant(value: n.Op, fault: str, **parameters: n.Type) -> n.Program:
        body = n.Body((n.Binding(name, value, fault=fault),), n.Var(name))
        return n.Program(functions={"main": n.Function(main.parameters | parameters, body)})

    for position, operand in enumerate(call.args):
        if isinstance(operand, n.Var) and isinstance(type := main.parameters.get(operand.name), n.Tensor):
            args = (*call.args[:position], n.Tuple((operand, operand)), *call.args[position + 1 :])
            yield variant(replace(call, args=args), "tuple for tensor")
            for odd in _odd_types(type):
                if not _has_a_meaning(variant(call, "", **{operand.name: odd})):
                    yield variant(call, ODD, **{operand.name: odd})
    if (axis := call.attributes.get("axis")) is not None:
        wrong = [9] if isinstance(axis, list) else 9
        yield variant(replace(call, attributes=call.attributes | {"axis": wrong}), "axis out of range")


def _has_a_meaning(program: n.Program) -> bool:
    try:
        Interpreter(program).run(draw_inputs(program, random.Random(0)))
    except Unevaluable:
        return False
    return True

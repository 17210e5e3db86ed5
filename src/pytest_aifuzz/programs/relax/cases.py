"""From a program to a case: closing it, drawing its inputs, and varying them."""

from __future__ import annotations

import random
import zlib
from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import Any

import msgspec
import numpy as np
from msgspec.structs import replace

from ...core.case import Array, Case
from ...core.errors import Unevaluable
from ..onnx.nodes.tensors import Tensors
from ..tir.nodes import variables
from ..tir.scalars import evaluate
from . import nodes as n
from .interpreter import Fails, Interpreter
from .judging import undefined

#: The values of symbolic variables.
EXTENTS = (2, 5)
#: The attribute that says how many parameters come before the weights.
INPUTS = "num_input"


def outputs(program: n.Program, inputs: Mapping[str, Array]) -> list[Array]:
    """A program that must be refused, or must fail, or that the interpreter never runs, has none."""
    with suppress(Fails):
        return (
            []
            if program.fault or program.misprint or program.foreign or program.is_opaque
            else Interpreter(program).run(inputs)
        )
    return []


def must_fail(program: n.Program, inputs: Mapping[str, Array]) -> bool:
    """Whether a check of the program's own fails."""
    try:
        Interpreter(program).run(inputs)
    except Fails:
        return True
    return False


def draw(type: n.Type, symbols: Mapping[str, int], tensors: Tensors) -> Array:
    if isinstance(type, n.ShapeType):
        return np.array([evaluate(d, symbols) for d in type.dims], np.int64)
    if isinstance(type, n.PrimType):
        return tensors.uniform(type.dtype, (), 0, 3) if type.dtype != "bool" else np.array(True)
    if not isinstance(type, n.Tensor):
        raise Unevaluable(
            "inputs can only be drawn for tensors and shapes of known extents, and primitive values"
        )
    shape = tuple(int(evaluate(d, symbols)) for d in type.shape)
    if type.dtype == "bool":
        return tensors.values("bool", shape)
    if type.low is not None and type.high is not None:
        return tensors.uniform(
            type.dtype, shape, max(type.low, 0) if type.dtype[0] == "u" else type.low, type.high
        )
    if type.dtype.startswith("float") and tensors.rng.random() < 0.25:
        return np.asarray(tensors.uniform("int8", shape, -5, 5) / 2, type.dtype)
    return tensors.uniform(type.dtype, shape, 0 if type.dtype[0] == "u" else -3, 3)


def draw_inputs(program: n.Program, rng: random.Random, symbols: Mapping[str, int] = {}) -> dict[str, Array]:
    """A program with a foreign part is never run, and may have huge parameters, so it gets placeholders."""
    if program.foreign:
        return dict.fromkeys(program.main.parameters, np.zeros((), "float32"))
    symbols = {name: rng.randint(*EXTENTS) for name in n.symbols_of(program.main)} | dict(symbols)
    tensors = Tensors(rng)
    return {name: draw(type, symbols, tensors) for name, type in program.main.parameters.items()}


def case_of(program: n.Program, inputs: Mapping[str, Array], origin: str) -> Case:
    return Case(
        program, {name: inputs[name] for name in program.main.parameters}, origin=origin, format="relax"
    )


def is_defined(program: n.Program, inputs: Mapping[str, Array]) -> bool:
    found = undefined(program, inputs)
    return not (found.trap or any(found.outputs))


def trials(program: n.Program, case: Case) -> Iterator[Case]:
    """The case with its own inputs, and with others that may give symbolic variables other values."""
    once = replace(program, trials=1)
    yield Case(once, case.inputs, expected=case.expected, origin=case.origin, format="relax")
    rng = random.Random(zlib.crc32(msgspec.json.encode(once)))
    for _ in range(program.trials - 1):
        if is_defined(once, inputs := draw_inputs(once, rng)):
            yield case_of(once, inputs, case.origin)


def _live(body: n.Body) -> n.Body:
    kept: list[n.Binding] = []
    needed = n.reads(body.result)
    for binding in reversed(body.bindings):
        if binding.name in needed or binding.dead:
            value = binding.value
            if isinstance(value, n.If):
                value = n.If(value.condition, _live(value.then), _live(value.otherwise))
            elif isinstance(value, n.Function):
                value = replace(value, body=_live(value.body))
            kept.append(replace(binding, value=value))
            needed |= n.reads(value)
    return n.Body(tuple(reversed(kept)), body.result)


def free_symbols(function: n.Function) -> list[str]:
    """Those that neither its parameters nor a cast give a value."""
    mentioned = {
        name for type in function.parameters.values() for d in n.dims_of(type) for name in variables(d)
    }
    casts = (
        n.defined_by(b.type for b in n.walk(function.body) if isinstance(b.value, n.Cast) and b.type)
        - mentioned
    )
    fresh = {name for name in casts if name.startswith("q")}
    return sorted(set(n.symbols_of(function)) - n.defined_by(function.parameters.values()) - fresh)


def closed(program: n.Program, values: Mapping[str, Any]) -> tuple[n.Program, dict[str, Array]]:
    """Without what is not used, and with a parameter for each free symbolic variable.

    `values` has those of the parameters and the symbolic variables. Returns the inputs too.
    """
    functions = {
        name: replace(function, body=_live(function.body)) for name, function in program.functions.items()
    }
    used = {"main"} | n.reads(functions["main"])
    for name in reversed(functions):
        used |= n.reads(functions[name]) if name in used else set()
    main = functions["main"]
    read = n.reads(main)
    attributes = dict(main.attributes)
    if isinstance(count := attributes.get(INPUTS), int):
        attributes[INPUTS] = len(read.intersection(list(main.parameters)[:count]))
    parameters = {name: type for name, type in main.parameters.items() if name in read}
    main = replace(main, parameters=parameters, attributes=attributes)
    inputs = {name: np.asarray(values[name]) for name in main.parameters if name in values}
    for name in () if program.foreign else free_symbols(main):
        main = replace(main, parameters=main.parameters | {f"{name}_shape": n.ShapeType((name,))})
        inputs |= {f"{name}_shape": np.array([values[name]], np.int64)} if name in values else {}
    functions = {name: function for name, function in (functions | {"main": main}).items() if name in used}
    kernels = {name: kernel for name, kernel in program.kernels.items() if name in used}
    return replace(program, functions=functions, kernels=kernels), inputs

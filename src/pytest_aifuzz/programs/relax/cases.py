"""Makes a case of a program: closes it, draws its inputs, and varies them."""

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
from .. import large
from ..onnx.judging import long_sums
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
#: The share of the tensors with a long axis that hold small whole numbers.
_SUMMABLE = 0.45


def outputs(program: n.Program, inputs: Mapping[str, Array]) -> list[Array]:
    """Return the expected outputs. A program that must be refused or must fail, or is never interpreted, has none."""
    if program.is_interpreted:
        with suppress(Fails):
            return Interpreter(program).run(inputs)
    return []


def must_fail(program: n.Program, inputs: Mapping[str, Array]) -> bool:
    """Return whether a check of the program's own fails."""
    try:
        Interpreter(program).run(inputs)
    except Fails:
        return True
    return False


def draw(type: n.Type, symbols: Mapping[str, int], tensors: Tensors) -> Array:
    """Return a random value of a type, at the given sizes of the symbolic variables."""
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
    if max(shape, default=0) > long_sums.LONG and tensors.rng.random() < _SUMMABLE:
        return large.summable(tensors.numpy, type.dtype, shape)
    if type.dtype.startswith("float") and tensors.rng.random() < 0.25:
        return np.asarray(tensors.uniform("int8", shape, -5, 5) / 2, type.dtype)
    return tensors.uniform(type.dtype, shape, 0 if type.dtype[0] == "u" else -3, 3)


def draw_inputs(program: n.Program, rng: random.Random, symbols: Mapping[str, int] = {}) -> dict[str, Array]:
    """Return random inputs. A program with a foreign part is never run and may be huge, so it gets placeholders."""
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
    """Return whether each output has one right value for these inputs."""
    found = undefined(program, inputs)
    return not (found.trap or any(found.outputs))


def trials(program: n.Program, case: Case) -> Iterator[Case]:
    """Yield the case with its own inputs, and with others that may give symbolic variables other values."""
    once = replace(program, trials=1)
    yield Case(once, case.inputs, expected=case.expected, origin=case.origin, format="relax")
    rng = random.Random(zlib.crc32(msgspec.json.encode(once)))
    for _ in range(program.trials - 1):
        if is_defined(once, inputs := draw_inputs(once, rng)):
            yield case_of(once, inputs, case.origin)


def _live(body: n.Body) -> n.Body:
    """Return the body without the bindings that nothing reads, other than those that are dead on purpose."""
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
    """Return the symbolic variables to which neither its parameters nor a cast give a value."""
    mentioned = {
        name for type in function.parameters.values() for d in n.dims_of(type) for name in variables(d)
    }
    casts = (
        n.defined_by(b.type for b in n.walk(function.body) if isinstance(b.value, n.Cast) and b.type)
        - mentioned
    )
    fresh = {
        name for name in casts if name.startswith("q")
    }  # So the generator names those that a cast brings in.
    return sorted(set(n.symbols_of(function)) - n.defined_by(function.parameters.values()) - fresh)


def _without_unread_parameters(function: n.Function) -> n.Function:
    """Drop the parameters that nothing reads, and count the inputs before the weights anew."""
    read, attributes = n.reads(function), dict(function.attributes)
    if isinstance(count := attributes.get(INPUTS), int):
        attributes[INPUTS] = len(read.intersection(list(function.parameters)[:count]))
    parameters = {name: type for name, type in function.parameters.items() if name in read}
    return replace(function, parameters=parameters, attributes=attributes)


def closed(program: n.Program, values: Mapping[str, Any]) -> tuple[n.Program, dict[str, Array]]:
    """Return the program without what is unused and with a parameter for each free symbolic variable, and its inputs.

    `values` has those of the parameters and the symbolic variables.
    """
    functions = {
        name: replace(function, body=_live(function.body)) for name, function in program.functions.items()
    }
    used = {"main"} | n.reads(functions["main"])
    for name in reversed(functions):
        if name in used:
            used |= n.reads(functions[name])
    main = _without_unread_parameters(functions["main"])
    inputs = {name: np.asarray(values[name]) for name in main.parameters if name in values}
    if not program.foreign:
        for name in free_symbols(main):
            main = replace(main, parameters=main.parameters | {f"{name}_shape": n.ShapeType((name,))})
            if name in values:
                inputs[f"{name}_shape"] = np.array([values[name]], np.int64)
    functions = {name: function for name, function in (functions | {"main": main}).items() if name in used}
    kernels = {name: kernel for name, kernel in program.kernels.items() if name in used}
    return replace(program, functions=functions, kernels=kernels), inputs

"""Makes changes that reach every part of a program."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeVar

import msgspec
import numpy as np
from msgspec.structs import replace

from ...core.arrays import pack, unpack
from ..tir.nodes import Arith, Kernel
from . import nodes as n

T = TypeVar("T")
#: By kind of node, the field that holds a name, and those whose keys are names.
_NAMING: dict[type, str] = {n.Var: "name", n.Binding: "name", n.Call: "callee", n.CallTir: "kernel"}
_TABLES: dict[type, list[str]] = {n.Function: ["parameters"], n.Program: ["functions", "kernels"]}


def everywhere(value: T, change: Callable[[Any], Any]) -> T:
    """Apply `change` to each node, the inner ones first. Kernels and arithmetic are left as they are."""
    result: Any = value
    if isinstance(value, msgspec.Struct) and not isinstance(value, Kernel | Arith | n.Step):
        fields = {field: everywhere(getattr(value, field), change) for field in value.__struct_fields__}
        result = change(type(value)(**fields))
    elif isinstance(value, tuple):
        result = tuple(everywhere(part, change) for part in value)
    elif isinstance(value, dict):
        result = {key: everywhere(part, change) for key, part in value.items()}
    return result  # type: ignore[no-any-return]


def substituted(value: T, stand_ins: Mapping[str, n.Expr]) -> T:
    """Return the node with expressions in the place of some variables."""
    return everywhere(value, lambda node: stand_ins.get(node.name, node) if isinstance(node, n.Var) else node)


def names(program: n.Program) -> set[str]:
    """Return the names of all its functions, kernels, parameters and bindings, other than "main"."""
    functions = [
        *program.functions.values(),
        *(b.value for b in program.bindings if isinstance(b.value, n.Function)),
    ]
    parameters = (name for function in functions for name in function.parameters)
    return {*program.functions, *program.kernels, *parameters, *(b.name for b in program.bindings)} - {"main"}


def renamed(program: n.Program, new: Mapping[str, str]) -> n.Program:
    """Return the program with other names for some functions, kernels and variables."""

    def change(node: Any) -> Any:
        field = _NAMING.get(type(node))
        if field and getattr(node, field) in new:
            return replace(node, **{field: new[getattr(node, field)]})
        tables = _TABLES.get(type(node), [])
        return replace(node, **{t: {new.get(k, k): v for k, v in getattr(node, t).items()} for t in tables})

    return everywhere(program, change) if new else program


def resized(program: n.Program, new: Mapping[int, int]) -> n.Program:
    """Return the program with other numbers for some extents. The result may well be invalid."""

    def dims(old: tuple[Any, ...]) -> tuple[Any, ...]:
        return tuple(new.get(d, d) if isinstance(d, int) else d for d in old)

    def change(node: Any) -> Any:
        if isinstance(node, n.Const):
            array = unpack(node.array)
            return n.Const(pack(np.resize(array, dims(array.shape))))
        if isinstance(node, n.Shape | n.ShapeType):
            return replace(node, dims=dims(node.dims))
        return replace(node, shape=dims(node.shape)) if isinstance(node, n.Tensor) else node

    return everywhere(program, change)


def with_main(program: n.Program, **fields: Any) -> n.Program:
    """Return the program with some fields of `main` replaced."""
    return replace(program, functions=program.functions | {"main": replace(program.main, **fields)})


def results_of(body: n.Body) -> list[n.Expr]:
    return list(body.result.fields) if isinstance(body.result, n.Tuple) else [body.result]


def tuple_of(values: Sequence[n.Expr]) -> n.Expr:
    return values[0] if len(values) == 1 else n.Tuple(tuple(values))


def tensors(function: n.Function, end: int | None = None) -> dict[str, n.Tensor]:
    """Return the types of the tensors that are bound before the binding at `end`."""
    types = {**function.parameters, **{b.name: b.type for b in function.body.bindings[:end] if not b.dead}}
    return {name: type for name, type in types.items() if isinstance(type, n.Tensor)}


def with_flat_parameters(program: n.Program) -> n.Program:
    """Replace each tuple that `main` takes by a parameter for each of its fields: `x_0`, `x_1` and so on."""
    parameters: dict[str, n.Type] = {}
    bindings: list[n.Binding] = []
    taken = {*program.main.parameters, *(binding.name for binding in program.bindings)}

    def add(name: str, type: n.Type) -> n.Var:
        if not isinstance(type, n.TupleType):
            parameters[name] = type
            return n.Var(name)
        fields = []
        for index, field in enumerate(type.fields):
            own = f"{name}_{index}"
            while own in taken:
                own += "_"
            taken.add(own)
            fields.append(add(own, field))
        bindings.append(n.Binding(name, n.Tuple(tuple(fields)), type))
        return n.Var(name)

    for name, type in program.main.parameters.items():
        add(name, type)
    body = program.main.body
    return with_main(program, parameters=parameters, body=n.Body((*bindings, *body.bindings), body.result))

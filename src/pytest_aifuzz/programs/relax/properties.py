"""Lists the unusual properties of a Relax case, each with the way to make it ordinary."""

from __future__ import annotations

import dataclasses
import inspect
import random
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from typing import Any

import numpy as np
from msgspec.structs import replace

from ...core.arrays import pack, unpack
from ...core.case import Array, Case, definition
from ...core.errors import Unevaluable
from ...core.format.properties import CONSTANT, OPTION, SYMBOLIC, Property, Substitute, at_most_one
from .. import changes
from ..operand_properties import shape_properties, value_properties
from . import nodes as n
from . import reducers
from .cases import case_of
from .editing import everywhere, results_of, tuple_of, with_main
from .judging import undefined
from .registry import operators
from .retyping import WrongType, checked_run
from .retyping import retyped as with_inferred_types

_UNARY = ("negative", "abs", "nn.relu")
_BINARY = ("add", "subtract", "multiply", "maximum")
#: A bug that takes more bindings than this is about their pattern, and not about any one of them.
_MAX_BINDINGS = 3


def _editable(case: Case) -> n.Program | None:
    """Return the program, or None if it has no ordinary form, being wrong on purpose, never run, or a user's script."""
    program = definition(case)
    return (
        program
        if isinstance(program, n.Program) and program.is_interpreted and not program.verbatim
        else None
    )


def _rebuilt(case: Case, program: n.Program, inputs: Mapping[str, Array]) -> Case | None:
    """Return the case of a changed program, with the types of its bindings worked out again."""
    try:
        program = with_inferred_types(with_main(program, result=None), random.Random(0))
        checked_run(program, inputs)
        return None if undefined(program, inputs).trap else case_of(program, inputs, case.origin)
    except (Unevaluable, WrongType, KeyError, TypeError, ValueError):  # The operands no longer fit.
        return None


def _calls(program: n.Program) -> list[n.Op]:
    return [binding.value for binding in program.bindings if isinstance(binding.value, n.Op)]


def properties(case: Case) -> list[Property]:
    program = _editable(case)
    if program is None:
        return []
    return [*_of_program(case, program), *_of_inputs(case, program)]


def _of_program(case: Case, program: n.Program) -> Iterator[Property]:
    """Yield the properties of how the program is written."""

    def becoming(make: Callable[[], n.Program]) -> Callable[[], list[Case]]:
        return lambda: at_most_one(_rebuilt(case, make(), case.inputs))

    options = {
        (name, value if isinstance(value, str) else ""): call
        for call in _calls(program)
        for name, value in _options_of(call).items()
    }
    for (name, mode), call in options.items():
        remove = becoming(partial(everywhere, program, partial(_without_option, name)))
        condition = f"with {name}={call.attributes[name]!r} on {call.name}"
        yield Property(OPTION + name, condition, "the default", remove, mode, stays_valid=False)
    if n.defined_by(program.main.parameters.values()):
        yield Property(
            SYMBOLIC,
            "with a symbolic extent",
            "a static shape",
            lambda: at_most_one(reducers.make_static(case).build(())),
        )
    body = program.main.body
    read = n.reads(n.Tuple(tuple(binding.value for binding in body.bindings)))
    ends = [result for result in results_of(body) if not (isinstance(result, n.Var) and result.name in read)]
    if 0 < len(ends) < len(results_of(body)):
        remove = becoming(lambda: with_main(program, body=n.Body(body.bindings, tuple_of(ends))))
        yield Property(
            "extra output", "when an intermediate value is an output too", "an inner value", remove
        )
    if any(isinstance(operand, n.Const) for call in _calls(program) for operand in call.args):
        remove = partial(_with_constants_as_inputs, case, program)
        yield Property(CONSTANT, "with a constant operand", "an input", remove, common=True)


def _of_inputs(case: Case, program: n.Program) -> Iterator[Property]:
    """Yield the properties of the shapes and the values of its inputs."""
    types = {name: kind for name, kind in program.main.parameters.items() if isinstance(kind, n.Tensor)}
    static = {name: case.inputs[name] for name, kind in types.items() if kind.static and name in case.inputs}
    unconstrained = {
        name: case.inputs[name] for name, kind in types.items() if kind.low is None and name in case.inputs
    }

    def rebuild(changed: Mapping[str, Array]) -> Case | None:
        reshaped = {
            name: replace(types[name], shape=x.shape) for name, x in changed.items() if name in static
        }
        resized = with_main(program, parameters=program.main.parameters | reshaped)
        return _rebuilt(case, resized, {**case.inputs, **changed})

    # The interpreter broadcasts more than TVM's rules of type allow.
    for shape_property in shape_properties(static, {}, rebuild):
        yield dataclasses.replace(shape_property, stays_valid=False)
    yield from value_properties(unconstrained, unconstrained, rebuild)


def _options_of(call: n.Op) -> dict[str, Any]:
    """Return the attributes that differ from the defaults of the operator's reference."""
    if call.name not in operators():
        return {}
    try:
        parameters = inspect.signature(operators()[call.name].reference).parameters
    except ValueError:  # A ufunc has no signature, and no attributes.
        return {}
    usual = {name: p.default for name, p in parameters.items() if p.default is not p.empty}
    return {
        name: value
        for name, value in call.attributes.items()
        if name in usual and name not in ("axis", "axes") and not np.array_equal(value, usual[name])
    }


def _without_option(name: str, node: Any) -> Any:
    if isinstance(node, n.Op) and name in _options_of(node):
        return replace(node, attributes={key: value for key, value in node.attributes.items() if key != name})
    return node


def _with_constants_as_inputs(case: Case, program: n.Program) -> list[Case]:
    """Return the case with a parameter for each constant of `main`, if that is valid."""
    arrays: dict[str, Array] = {}

    def lift(node: Any) -> Any:
        if not isinstance(node, n.Const):
            return node
        name = f"constant{len(arrays)}"
        arrays[name] = unpack(node.array)
        return n.Var(name)

    body = everywhere(program.main.body, lift)
    parameters = {name: n.Tensor(x.shape, x.dtype.name) for name, x in arrays.items()}
    lifted = with_main(program, body=body, parameters=program.main.parameters | parameters)
    return at_most_one(_rebuilt(case, lifted, case.inputs | arrays)) if arrays else []


def data_dtypes(case: Case) -> list[str]:
    """Return the dtypes of the tensors that `main` takes.

    Beside floats, int64 and bool are not data, but indices and conditions.
    """
    program = _editable(case)
    kinds = program.main.parameters.values() if program else ()
    dtypes = {kind.dtype for kind in kinds if isinstance(kind, n.Tensor)}
    return sorted(dtypes - {"int64", "bool"} if any("float" in name for name in dtypes) else dtypes)


def retyped(case: Case, old: str, new: str) -> Case | None:
    """Return the case with `new` for the dtype `old`, or None.

    A kernel has its dtypes built in, so it cannot change.
    """
    program = _editable(case)
    if program is None or program.kernels or new not in n.DTYPES:
        return None

    def change(node: Any) -> Any:
        if isinstance(node, n.Tensor | n.Vague) and node.dtype == old:
            return replace(node, dtype=new)
        if isinstance(node, n.Const) and (array := unpack(node.array)).dtype == old:
            return n.Const(pack(changes.retyped(array, new)))
        if isinstance(node, n.Op):
            return replace(node, attributes={k: new if v == old else v for k, v in node.attributes.items()})
        return node

    tensors = [
        name
        for name, kind in program.main.parameters.items()
        if isinstance(kind, n.Tensor) and kind.dtype == old
    ]
    inputs = case.inputs | {name: changes.retyped(case.inputs[name], new) for name in tensors}
    return _rebuilt(case, everywhere(program, change), inputs)


def substitutes(case: Case) -> Iterator[Substitute]:
    """Yield each operator of a small program that has no attributes, replaced in turn by a few plain ones."""
    program = _editable(case)
    if program is None or len(program.bindings) > _MAX_BINDINGS:
        return
    for call in _calls(program):
        if call.attributes:
            continue
        for name in {1: _UNARY, 2: _BINARY}.get(len(call.args), ()):
            if name != call.name:
                swapped = everywhere(program, partial(_with_operator, call, name))
                yield Substitute(call.name, name, partial(_rebuilt, case, swapped, case.inputs))


def _with_operator(call: n.Op, name: str, node: Any) -> Any:
    return replace(call, name=name) if node == call else node

"""Gives a Relax case other extents: long ones to test it, shorter ones to shrink it, and others to run one build again."""

from __future__ import annotations

import random
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import numpy as np
from msgspec.structs import replace

from ...core.arrays import pack, unpack
from ...core.case import Array, Case, definition
from ...core.errors import Unevaluable
from ..changes import other_sizes
from ..tir.scalars import evaluate
from . import nodes as n
from .cases import case_of, draw_inputs
from .editing import everywhere, with_main
from .interpreter import Fails, Interpreter, Scope, argument, define, match
from .judging import defined_outputs, undefined
from .retyping import WrongType, checked_run, retyped

#: Small programs have extents up to here, as the product of a few axes. Only a greater one is long.
_LONGEST_SMALL = 32
#: These passes make constants of the inputs or their sizes, so that a build takes no others.
_BINDING = ("BindParams", "BindSymbolicVars")


def _interpreted(case: Case) -> n.Program | None:
    program = definition(case)
    return program if isinstance(program, n.Program) and program.is_interpreted else None


def symbols_in(program: n.Program, inputs: Mapping[str, Array]) -> dict[str, int]:
    """Return the values that the inputs give the symbolic variables."""
    scope: Scope = {}
    for name, type in program.main.parameters.items():
        define(type, argument(type, inputs[name]), scope)
    return scope


def static_extents(program: n.Program) -> set[int]:
    """Return the numbers in the shapes of the parameters of `main`, and in those of the constants."""
    found = [d for type in program.main.parameters.values() for d in n.dims_of(type)]
    for function in program.functions.values():
        found += [d for part in n.parts(function) if isinstance(part, n.Const) for d in part.array[1]]
    return {d for d in found if isinstance(d, int)}


def _fitted(x: Array, shape: tuple[int, ...], last: bool) -> Array:
    """Return an array in another shape. Each axis keeps its first elements or its `last`, or repeats them."""
    for axis, (old, new) in enumerate(zip(x.shape, shape, strict=True)):
        if old != new:
            x = x.take(np.arange(old - new, old) if last and new < old else np.arange(new), axis, mode="wrap")
    return np.array(x, order="C")


def with_extent(program: n.Program, old: int, new: int, last: bool = False) -> n.Program:
    """Return the program with another number for one extent. `with_fitting_types` says whether that is valid."""

    def dims(extents: tuple[Any, ...]) -> tuple[Any, ...]:
        return tuple(new if extent == old else extent for extent in extents)

    def change(node: Any) -> Any:
        if isinstance(node, n.Const) and old in node.array[1]:
            x = unpack(node.array)
            return n.Const(pack(_fitted(x, dims(x.shape), last)))
        if isinstance(node, n.Shape | n.ShapeType):
            return replace(node, dims=dims(node.dims))
        return replace(node, shape=dims(node.shape)) if isinstance(node, n.Tensor) else node

    if any(old in buffer.shape for kernel in program.kernels.values() for buffer in kernel.parameters):
        raise Unevaluable("a kernel has this extent built in")
    return everywhere(program, change)


def with_fitting_types(
    changed: n.Program, before: n.Program, inputs: Mapping[str, Array]
) -> tuple[n.Program, dict[str, Any]]:
    """Return a resized program with the types that follow from its extents, and the values of its variables.

    Raises `Unevaluable` unless a run on the inputs shows it to be well-typed.
    """
    run = Interpreter(changed)
    run.run(inputs)
    ran = [binding for binding in changed.bindings if binding.name in run.values]
    if not all(_has_its_type(binding, run.values) for binding in ran):
        has_signatures = any(f.result for name, f in changed.functions.items() if name != "main")
        is_straight = not any(n.bodies(binding.value) for binding in changed.bindings)
        if changed.kernels or has_signatures or not is_straight:
            raise Unevaluable("a type cannot be worked out again")
        changed = retyped(with_main(changed, result=None), random.Random(0))
        try:
            checked_run(changed, inputs)
        except WrongType as error:
            raise Unevaluable("the extents no longer fit together") from error
        _require_equal_extents_kept(changed, before)
    if len(ran) < len(changed.bindings) and changed != before:
        _require_unchanged_where_not_run(changed, before, run.values)
    return changed, run.values


def _has_its_type(binding: n.Binding, values: Scope) -> bool:
    with suppress(Fails):
        match(binding.type, values[binding.name], dict(values))
        return True
    return False


def _types(program: n.Program) -> dict[str, n.Type | None]:
    """Return the type of each parameter and binding."""
    functions = [p for f in program.functions.values() for p in n.parts(f) if isinstance(p, n.Function)]
    parameters = {name: type for function in functions for name, type in function.parameters.items()}
    return {**parameters, **{binding.name: binding.type for binding in program.bindings}}


def _require_equal_extents_kept(changed: n.Program, before: n.Program) -> None:
    """Raise `Unevaluable` if two extents among the operands of a call were equal, and no longer are.

    TVM's rules of type may demand that, where the interpreter broadcasts or reads only a part.
    """

    def extents(value: n.Expr, types: Mapping[str, n.Type | None]) -> list[n.Dim]:
        found: list[n.Dim] = []
        for part in n.parts(value):
            if isinstance(part, n.Var):
                found += n.dims_of(types.get(part.name))
            elif isinstance(part, n.Const | n.Shape):
                found += part.array[1] if isinstance(part, n.Const) else part.dims
        return found

    new_types, old_types = _types(changed), _types(before)
    for binding, earlier in zip(changed.bindings, before.bindings, strict=True):
        new, old = extents(binding.value, new_types), extents(earlier.value, old_types)
        if len(new) != len(old) or len(set(zip(old, new, strict=True))) > len(set(old)):
            raise Unevaluable("extents that were equal now differ")


def _require_unchanged_where_not_run(changed: n.Program, before: n.Program, values: Scope) -> None:
    """Raise `Unevaluable` if a branch that was not taken, and so was not checked, sees an extent that has changed."""
    new, old = _types(changed), _types(before)
    for binding, earlier in zip(changed.bindings, before.bindings, strict=True):
        if binding.name in values:
            continue
        if binding != earlier or any(new.get(name) != old.get(name) for name in n.reads(binding.value)):
            raise Unevaluable("a branch that is not taken has changed")


def long_extents(case: Case) -> list[int]:
    """Return the long ones among the symbolic variables' values and the extents of parameters and constants."""
    if (program := _interpreted(case)) is None or program.verbatim:
        return []
    found = {*static_extents(program), *symbols_in(program, case.inputs).values()}
    return sorted(extent for extent in found if extent > _LONGEST_SMALL)


def shortened(case: Case, old: int, new: int, last: bool) -> Case | None:
    """Return the case with one extent replaced wherever it occurs, or None if that is not valid."""
    if (program := _interpreted(case)) is None or program.verbatim:
        return None
    symbols = {name: new if size == old else size for name, size in symbols_in(program, case.inputs).items()}
    with suppress(Unevaluable):
        changed, inputs = with_extent(program, old, new, last), dict(case.inputs)
        for name, type in changed.main.parameters.items():
            shape = tuple(int(evaluate(extent, symbols)) for extent in n.dims_of(type))
            if isinstance(type, n.Tensor):
                inputs[name] = _fitted(inputs[name], shape, last)
            elif isinstance(type, n.ShapeType):
                inputs[name] = np.array(shape, np.int64)
        changed, _ = with_fitting_types(changed, program, inputs)
        return None if undefined(changed, inputs).trap else case_of(changed, inputs, case.origin)
    return None


def _rerunnable(case: Case) -> n.Program | None:
    """Return the program, if one build of it can be given other inputs."""
    program = _interpreted(case)
    return None if program is None or any(step.name in _BINDING for step in program.steps) else program


def open_sizes(case: Case) -> dict[str, int]:
    """Return the values of the symbolic variables that may differ from run to run."""
    program = _rerunnable(case)
    return symbols_in(program, case.inputs) if program else {}


def with_other_values(case: Case) -> Case | None:
    return _redrawn(case, open_sizes(case))


def with_other_sizes(case: Case) -> list[Case]:
    """An extent of 1 broadcasts in the interpreter where the types allow none, so no variable becomes 1."""
    return [other for sizes in other_sizes(open_sizes(case), least=2) if (other := _redrawn(case, sizes))]


def _redrawn(case: Case, symbols: Mapping[str, int]) -> Case | None:
    """Return the case with new inputs of these sizes, or None unless the program has a meaning for them."""
    if (program := _rerunnable(case)) is None:
        return None
    bounds = program.verbatim.bounds if program.verbatim else {}
    if any(not least <= symbols.get(name, least) <= most for name, (least, most) in bounds.items()):
        return None
    with suppress(Unevaluable):
        inputs = draw_inputs(program, random.Random(1), symbols)
        outputs = defined_outputs(program, inputs)
        return Case(program, inputs, expected=outputs, origin=case.origin, format="relax")
    return None

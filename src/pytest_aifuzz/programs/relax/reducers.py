"""Simplifies a Relax case. A binding that is removed leaves its recorded value behind."""

from __future__ import annotations

import functools
import random
from collections.abc import Callable, Collection, Sequence
from contextlib import suppress
from typing import Any, TypeVar

import msgspec
import numpy as np
from msgspec.structs import replace

from ...core.arrays import pack, unpack
from ...core.case import Array, Case
from ...core.errors import InvalidProgram, Unevaluable
from ...core.format.reductions import Reducer, Reduction
from ..onnx.nodes.tensors import Tensors
from ..tir.scalars import BINARY, evaluate
from . import nodes as n
from . import storage
from .cases import EXTENTS, case_of, closed, draw, draw_inputs, free_symbols
from .editing import everywhere, results_of, tuple_of, with_main
from .interpreter import Fails, Interpreter, ShapeValue
from .judging import undefined
from .lifting import program_of
from .retyping import WrongType, checked_run, retyped

Part = TypeVar("Part")


class _Draft:
    """A program under change, with the value of each variable."""

    def __init__(self, program: n.Program, values: dict[str, Any]) -> None:
        self.program = program
        self.values = values

    def rewrite(self, change: Callable[[n.Binding], list[n.Binding]]) -> None:
        functions = {
            name: replace(f, body=n.rewrite(f.body, change)) for name, f in self.program.functions.items()
        }
        self.program = replace(self.program, functions=functions)

    def set_main(self, **fields: Any) -> None:
        self.program = with_main(self.program, **fields)

    def value(self, name: str, type: n.Type) -> Any:
        """Return a variable's value. One is drawn for a binding that did not run."""
        if name not in self.values:
            self.values[name] = draw(type, self.values, Tensors(random.Random(0)))
        return self.values[name]


def _recorded(case: Case) -> dict[str, Any]:
    """Run the case, and return the value of each variable that it got to."""
    program = program_of(case)
    interpreter = Interpreter(program)
    with suppress(Exception):  # A program may be wrong on purpose, in any way.
        interpreter.run(case.inputs)
    symbols = {name: EXTENTS[0] for function in program.functions.values() for name in n.symbols_of(function)}
    return (
        symbols | interpreter.values | dict(zip(program.main.parameters, case.inputs.values(), strict=True))
    )


def _reducer(
    parts: Callable[[_Draft], Sequence[Part]], simplify: Callable[[_Draft, list[Part]], None]
) -> Reducer:
    """Return a reducer. `parts` lists what could go, and `simplify` changes a draft so that the chosen ones do."""

    def offer(case: Case) -> Reduction:
        before, values = program_of(case), functools.cache(lambda: _recorded(case))
        inputs = dict(zip(before.main.parameters, case.inputs.values(), strict=True))
        found = [] if before.is_opaque else parts(_Draft(before, inputs))

        def build(kept: Collection[int]) -> Case | None:
            if before.is_opaque:
                return case
            # Only the trees can be edited, so they take the place of a user's script.
            draft = _Draft(replace(before, verbatim=msgspec.UNSET), dict(values()))
            try:
                if before.verbatim:
                    storage.check(draft.program)
                simplify(draft, [part for index, part in enumerate(found) if index not in kept])
                return _valid_case(draft, before, case.origin)
            except (Unevaluable, InvalidProgram, KeyError):  # What was removed was needed.
                return None

        return Reduction(len(found), build)

    return offer


def _valid_case(draft: _Draft, before: n.Program, origin: str) -> Case | None:
    """Return the case of a changed program, or None if it has lost its point or its meaning."""
    program, inputs = closed(draft.program, draft.values)
    names = {*program.functions, *(binding.name for binding in program.bindings)}
    if program.fault != before.fault or (program.misprint and program.misprint.name not in names):
        return None
    if before.foreign:
        # Without that part, the program would be run on its placeholders.
        drawn = draw_inputs(program, random.Random(0))
        return case_of(program, drawn, origin) if program.foreign else None
    if any(free_symbols(function) for function in program.functions.values()):
        return None
    if not (program.fault or program.misprint) and undefined(program, inputs).trap:
        return None
    return case_of(program, inputs, origin) if program.bindings else None


def _is_input(type: n.Type | None) -> bool:
    return isinstance(type, n.Tensor | n.ShapeType | n.PrimType)


def _cut(draft: _Draft, names: list[str]) -> None:
    """Remove bindings of `main`. Each becomes a parameter, and what only it read becomes a result."""
    main = draft.program.main
    gone = {b.name: b for b in main.body.bindings if b.name in names and _is_input(b.type)}
    kept = [binding for binding in main.body.bindings if binding.name not in gone]
    read = n.reads(n.Tuple(tuple(binding.value for binding in kept)))
    for name, binding in gone.items():
        if name in read and binding.type and not draft.program.foreign:
            value = draft.value(name, binding.type)
            draft.values[name] = np.array(value, np.int64) if isinstance(value, ShapeValue) else value
    old = n.reads(main.body.result)
    ends = [b for b in kept if b.name in old or not (b.name in read or b.dead)]
    results = [
        n.Var(b.name)
        for b in ends
        if _is_input(b.type) or b.fault or (b.name not in names and not isinstance(b.value, n.Function))
    ]
    if not results:
        raise Unevaluable("nothing is left")
    parameters = main.parameters | {name: binding.type for name, binding in gone.items() if binding.type}
    draft.set_main(parameters=parameters, body=n.Body(tuple(kept), tuple_of(results)), result=None)


def _drop_results(draft: _Draft, indices: list[int]) -> None:
    body = draft.program.main.body
    results = [result for index, result in enumerate(results_of(body)) if index not in indices]
    draft.set_main(body=n.Body(body.bindings, tuple_of(results or results_of(body)[:1])), result=None)


def _named(test: Callable[[n.Binding], object]) -> Callable[[_Draft], list[str]]:
    """Return `parts` for the bindings that pass a test, other than one that is wrong on purpose."""
    return lambda draft: [
        binding.name for binding in draft.program.bindings if test(binding) and not binding.fault
    ]


def _each(change: Callable[[_Draft, n.Binding], list[n.Binding]]) -> Callable[[_Draft, list[str]], None]:
    """Return a `simplify` that replaces each chosen binding by what `change` makes of it."""
    return lambda draft, names: draft.rewrite(
        lambda binding: change(draft, binding) if binding.name in names else [binding]
    )


def _branch(other: bool) -> Callable[[_Draft, n.Binding], list[n.Binding]]:
    """Return a change that replaces an `if` by its first branch, or by the `other`."""

    def take(draft: _Draft, binding: n.Binding) -> list[n.Binding]:
        then, otherwise = n.bodies(binding.value)
        body = otherwise if other else then
        return [*body.bindings, replace(binding, value=body.result)]

    return take


def _substitute(value: Any, old: Any, new: Any) -> Any:
    """Replace `old` throughout the plain form of some nodes. Arithmetic on extents that become numbers is done."""
    if value == old:
        return new
    if isinstance(value, dict):
        return {key: _substitute(part, old, new) for key, part in value.items()}
    if not isinstance(value, list | tuple):
        return value
    parts = [_substitute(part, old, new) for part in value]
    constant = len(parts) == 4 and parts[0] in ("+", "*") and all(type(x) is int for x in parts[1])
    return BINARY[parts[0]].function(*parts[1]) if constant else parts


def _replace_all(draft: _Draft, old: Any, new: Any) -> None:
    plain = [msgspec.to_builtins(x, builtin_types=[bytes]) for x in (draft.program.functions, old, new)]
    draft.program = replace(
        draft.program, functions=msgspec.convert(_substitute(*plain), dict[str, n.Function])
    )


def _callees(program: n.Program) -> dict[str, n.Function]:
    return program.functions | {b.name: b.value for b in program.bindings if isinstance(b.value, n.Function)}


def _inline(draft: _Draft, binding: n.Binding) -> list[n.Binding]:
    """Replace a call by the function's body, if it is the only call.

    Names differ throughout a program, so none clash.
    """
    call = binding.value
    assert isinstance(call, n.Call)
    function = _callees(draft.program)[call.callee]
    calls = [
        b for b in draft.program.bindings if isinstance(b.value, n.Call) and b.value.callee == call.callee
    ]
    if len(calls) > 1:
        return [binding]
    head = [
        n.Binding(name, arg, type)
        for (name, type), arg in zip(function.parameters.items(), call.args, strict=True)
    ]
    return [*head, *function.body.bindings, replace(binding, value=function.body.result, dataflow=False)]


def _idle_parameters(draft: _Draft) -> list[tuple[str, str]]:
    """Return the parameters that functions other than `main` never read, each after its function's name."""
    return [
        (name, parameter)
        for name, function in _callees(draft.program).items()
        for parameter in function.parameters
        if name != "main" and parameter not in n.reads(function)
    ]


def _drop_parameters(draft: _Draft, idle: list[tuple[str, str]]) -> None:
    """Remove parameters from their functions, and their arguments from the calls."""
    before = _callees(draft.program)

    def narrowed(name: str, function: n.Function) -> n.Function:
        return replace(
            function, parameters={k: t for k, t in function.parameters.items() if (name, k) not in idle}
        )

    def change(binding: n.Binding) -> list[n.Binding]:
        value = binding.value
        if isinstance(value, n.Call):
            pairs = zip(before[value.callee].parameters, value.args, strict=False)
            value = n.Call(value.callee, tuple(x for key, x in pairs if (value.callee, key) not in idle))
        value = narrowed(binding.name, value) if isinstance(value, n.Function) else value
        return [binding if binding.fault else replace(binding, value=value)]

    draft.rewrite(change)
    draft.program = replace(
        draft.program, functions={k: narrowed(k, f) for k, f in draft.program.functions.items()}
    )


def _types(program: n.Program) -> dict[str, n.Type | None]:
    types = {
        name: type for function in _callees(program).values() for name, type in function.parameters.items()
    }
    found = {**types, **{binding.name: binding.type for binding in program.bindings}}
    return {name: type.like() if isinstance(type, n.Tensor) else type for name, type in found.items()}


def _stand_in(draft: _Draft, name: str) -> n.Expr | None:
    """Return what the binding only passes on, or else an operand of its own type."""
    bindings, types = {b.name: b for b in draft.program.bindings}, _types(draft.program)
    if (binding := bindings.get(name)) is None or binding.fault:
        return None
    value = binding.value
    if isinstance(value, n.Foreign):
        return None
    if isinstance(value, n.Var | n.Const | n.Shape | n.Prim):
        return value
    if isinstance(value, n.Item) and isinstance(value.of, n.Var):
        source = bindings.get(value.of.name)
        if source and isinstance(source.value, n.Tuple):
            return source.value.fields[value.index]
    if not binding.type:
        return None
    return next(
        (x for x in n.operands(value) if isinstance(x, n.Var) and types.get(x.name) == types[name]), None
    )


def _bypass(draft: _Draft, names: list[str]) -> None:
    for name in names:
        if (stand_in := _stand_in(draft, name)) is not None:
            _replace_all(draft, n.Var(name), stand_in)


def _inner(draft: _Draft) -> list[str]:
    """Return the bindings outside the body of `main` that could become constants."""
    outer = {binding.name for binding in draft.program.main.body.bindings}
    return _named(lambda b: b.name not in outer and isinstance(b.type, n.Tensor) and b.type.static)(draft)


def _to_constants(draft: _Draft, names: list[str]) -> None:
    for binding in draft.program.bindings:
        if binding.name in names and binding.type:
            _replace_all(draft, n.Var(binding.name), n.Const(pack(draft.value(binding.name, binding.type))))


def _symbols(draft: _Draft) -> list[str]:
    return [] if draft.program.foreign else sorted(n.defined_by(draft.program.main.parameters.values()))


def _drop_steps(draft: _Draft, indices: list[int]) -> None:
    steps = tuple(step for index, step in enumerate(draft.program.steps) if index not in indices)
    draft.program = replace(draft.program, steps=steps)


def _fix_symbols(draft: _Draft, names: list[str]) -> None:
    for name in names:
        _replace_all(draft, name, int(evaluate(name, draft.values)))


def _rounding_inputs(digits: int) -> Reducer:
    """Return a reducer that rounds float inputs to so many digits."""

    def parts(draft: _Draft) -> list[str]:
        floats = [name for name in draft.program.main.parameters if draft.values[name].dtype.kind == "f"]
        return [
            name
            for name in floats
            if (draft.values[name] != draft.values[name].astype(float).round(digits)).any()
        ]

    def rounded(draft: _Draft, names: list[str]) -> None:
        draft.values |= {
            name: draft.values[name].astype(float).round(digits).astype(draft.values[name].dtype)
            for name in names
        }

    return _reducer(parts, rounded)


def _extents_of(node: Any) -> Sequence[n.Dim]:
    if isinstance(node, n.Const):
        return node.array[1]
    if isinstance(node, n.Tensor):
        return node.shape
    return node.dims if isinstance(node, n.Shape | n.ShapeType) else ()


def _shortener(shorter: Callable[[int], int]) -> Reducer:
    """Return a reducer whose parts are the static extents. It replaces one in all types, shapes and tensors."""

    def parts(draft: _Draft) -> list[int]:
        found: set[n.Dim] = set()

        def note(node: Any) -> Any:
            found.update(_extents_of(node))
            return node

        if draft.program.is_interpreted:
            everywhere(draft.program, note)
        return sorted(extent for extent in found if isinstance(extent, int) and 0 < shorter(extent) < extent)

    def shorten(draft: _Draft, extents: list[int]) -> None:
        def new(dims: Sequence[Any]) -> tuple[Any, ...]:
            return tuple(shorter(extent) if extent in extents else extent for extent in dims)

        def cropped(x: Array) -> Array:
            return np.array(x[tuple(map(slice, new(x.shape)))], order="C")

        def change(node: Any) -> Any:
            if isinstance(node, n.Const):
                return n.Const(pack(cropped(unpack(node.array))))
            if isinstance(node, n.Tensor):
                return replace(node, shape=new(node.shape))
            return replace(node, dims=new(node.dims)) if isinstance(node, n.Shape | n.ShapeType) else node

        inputs = {}
        for name, type in draft.program.main.parameters.items():
            x = draft.values[name]
            is_shape = isinstance(type, n.ShapeType)
            inputs[name] = np.array(new(x.tolist()), x.dtype) if is_shape else cropped(np.asarray(x))
        draft.values |= inputs
        try:
            draft.program = retyped(everywhere(draft.program, change), random.Random(0))
            checked_run(draft.program, inputs)
        except (Fails, WrongType) as error:
            raise Unevaluable("the extents no longer fit together") from error

    return _reducer(parts, shorten)


def _is_if(binding: n.Binding) -> bool:
    return isinstance(binding.value, n.If)


def _results(draft: _Draft) -> range:
    """Return the places of the results that can go, which is none if there is only one."""
    count = len(results_of(draft.program.main.body))
    return range(count if count > 1 else 0)


def _bypassable(draft: _Draft) -> list[str]:
    return [b.name for b in draft.program.bindings if _stand_in(draft, b.name) is not None]


def _dataflow(draft: _Draft) -> list[str]:
    """Return one part that stands for all the dataflow blocks, if there are any."""
    return ["dataflow"] if any(binding.dataflow for binding in draft.program.bindings) else []


def _open_dataflow_blocks(draft: _Draft, chosen: list[str]) -> None:
    if chosen:
        draft.rewrite(lambda binding: [binding if binding.fault else replace(binding, dataflow=False)])


make_static = _reducer(_symbols, _fix_symbols)
cut = _reducer(lambda draft: [binding.name for binding in draft.program.main.body.bindings], _cut)
#: These bring inner bindings into `main`.
_INLINING = (
    _reducer(_named(_is_if), _each(_branch(other=False))),
    _reducer(_named(_is_if), _each(_branch(other=True))),
    _reducer(_named(lambda binding: isinstance(binding.value, n.Call)), _each(_inline)),
)
UNNESTING = (*_INLINING, cut)
STRUCTURAL = (
    _reducer(lambda draft: range(len(draft.program.steps)), _drop_steps),
    _reducer(_named(lambda binding: binding.dead), _each(lambda _, binding: [replace(binding, dead=False)])),
    _reducer(_results, _drop_results),
    cut,
    *_INLINING,
    _reducer(_bypassable, _bypass),
    _reducer(_idle_parameters, _drop_parameters),
    _reducer(_inner, _to_constants),
    make_static,
    _reducer(_dataflow, _open_dataflow_blocks),
)
SHORTENING = tuple(map(_shortener, (lambda size: 1, lambda size: 2, lambda size: size // 2)))
COSMETIC = (_rounding_inputs(0), _rounding_inputs(2))

"""Makes cases of a user's program, with the inputs given or with drawn ones."""

from __future__ import annotations

import math
import random
import re
from collections.abc import Iterator, Mapping
from contextlib import suppress

import msgspec
import numpy as np
from msgspec.structs import replace

from ...core.case import Array, Case
from ...core.errors import Unevaluable, UsageError
from ...core.format.storage import Drawn
from ..tir.interpreter import steps_of
from ..tir.nodes import variables
from ..tir.scalars import DTYPES, evaluate
from ..tvmscript.extents import Sizes, are_all_equal, at_several_sizes
from ..tvmscript.verbatim import too_much_work
from . import cases, judging, printer
from . import nodes as n
from .editing import with_main
from .interpreter import Fails, Interpreter, Trap, argument, match

_MAX_ELEMENTS = 2**25
#: Beyond so many multiplications the inputs are whole numbers, whose exact sums need no runs to explain rounding.
_COSTLY = 2**22
#: The least and the greatest value of floats and of integers. None allows the usual ones.
_Ranges = tuple[tuple[float, float] | None, tuple[float, float] | None]
#: First any values, then some that are safe as indices, divisors and under a logarithm.
_RANGES = ((None, None), ((0.25, 0.875), (0, 1)), ((0.25, 0.875), (1, 1)), ((0.25, 0.875), (0, 0)))
_NEEDS_POSITIVE = re.compile(r"log|sqrt|pow|acos|asin|atanh|_norm|quantize")
_PRODUCTS = re.compile("matmul|conv|einsum|attention")
_DIVIDES = re.compile(r"divide|mod\b")


def bind(program: n.Program, inputs: Mapping[str, Array], origin: str) -> Case:
    """Return the case with the user's inputs. Raises `UsageError` unless they fit."""
    parameters, script = program.main.parameters, program.verbatim
    if script and script.unrunnable:
        return cases.case_of(with_main(program, parameters={}), {}, origin)
    if set(inputs) != set(parameters):
        raise UsageError(
            f"the program takes the inputs {list(parameters)}, but those given are {list(inputs)}"
        )
    inputs = {name: _restored(inputs[name], type) for name, type in parameters.items()}
    if not program.foreign:
        _check_types(parameters, inputs)
    try:
        if script and not script.unevaluable:
            Interpreter(program).run(inputs)
    except (Fails, Trap):
        pass
    except Unevaluable as error:
        program = _with_script(program, unevaluable=str(error))
    return cases.case_of(program, inputs, origin)


def _check_types(parameters: Mapping[str, n.Type], inputs: Mapping[str, Array]) -> None:
    """Raise `UsageError` unless each input has the type of its parameter."""
    scope: dict[str, object] = {}
    for name, type in parameters.items():
        try:
            match(type, argument(type, inputs[name]), scope)
        except (Fails, TypeError):
            given = f"{inputs[name].dtype}{list(inputs[name].shape)}"
            raise UsageError(
                f"the input {name!r} must be {printer.type_text(type)}, but is {given}"
            ) from None
        except Unevaluable:  # Arithmetic on a variable that a later parameter defines.
            pass


def _restored(array: Array, type: n.Type) -> Array:
    """Return the array with its real dtype, since the .npy format forgets bfloat16 and its kin."""
    dtype = getattr(type, "dtype", "")
    raw = array.dtype.kind == "V" and dtype in DTYPES and array.itemsize == np.dtype(dtype).itemsize
    return array.view(dtype) if raw else array


def draw(program: n.Program, origin: str, fixed: Mapping[str, int]) -> list[Drawn]:
    """Return cases with drawn inputs, at several sizes of the symbolic extents that are not `fixed`."""
    script = program.verbatim
    if program.foreign or program.fault or program.misprint:
        return [Drawn(cases.case_of(program, cases.draw_inputs(program, random.Random(0)), origin), {})]
    try:
        search = _InputSearch(program, origin, fixed)
    except Unevaluable as error:
        if not script or fixed:
            raise UsageError(f"the program cannot be given inputs: {error}") from error
        return [Drawn(bind(_with_script(program, unrunnable=str(error)), {}, origin), {})]
    bounds = script.bounds if script else {}
    if found := at_several_sizes(search.case_at, search.symbols, set(_numbers(program)), fixed, bounds):
        return [Drawn(case, sizes) for case, sizes in found]
    return search.last_resort()


class _InputSearch:
    """Looks for inputs that give a program a defined result, and remembers why the others did not."""

    def __init__(self, program: n.Program, origin: str, fixed: Mapping[str, int]) -> None:
        """Raises `Unevaluable` if the program cannot be run even at small sizes."""
        script = program.verbatim
        if script and script.unrunnable:
            raise Unevaluable(script.unrunnable)
        self._program, self._origin, self._fixed = program, origin, fixed
        self._types = {name: _definite(program, name) for name in program.main.parameters}
        extents = [extent for type in self._types.values() for extent in n.dims_of(type)]
        self.symbols = sorted({name for extent in extents for name in variables(extent)})
        self._smallest = {name: fixed.get(name, 4) for name in self.symbols}
        self._errors: list[Unevaluable] = []
        self._undefined: list[Drawn] = []
        self._case(self._smallest, _RANGES[0])
        if script and (heavy := too_much_work(script.text, _work(program, self._smallest))):
            raise Unevaluable(heavy)

    def _case(self, sizes: Sizes, ranges: _Ranges) -> Case:
        return cases.case_of(self._program, _inputs(self._program, self._types, sizes, ranges), self._origin)

    def case_at(self, sizes: Sizes) -> Case | None:
        """Return a case with these sizes, or None if the program does not accept them."""
        program, script = self._program, self._program.verbatim
        least = min((judging.least_extent(b, sizes) for b in program.main.body.bindings), default=1)
        if sizes != self._smallest and too_much_work("", 16 * _work(program, sizes)):
            return None
        if least < (0 if self._fixed else 1):
            self._errors.append(Fails("a value would have no elements, or a negative extent"))
            return None
        try:
            if script and script.unevaluable:
                case = self._case(sizes, _safe_ranges(script.text))
                return case if are_all_equal(sizes, self._fixed) else None
            return self._defined_case(sizes)
        except Unevaluable as error:
            self._errors.append(error)
            return None

    def _defined_case(self, sizes: Sizes) -> Case | None:
        """Try ever safer ranges of values. Raises `Unevaluable` if the program is beyond the interpreter."""
        for ranges in _RANGES:
            case = self._case(sizes, ranges)
            try:
                expected = judging.defined_outputs(self._program, case.inputs)
            except (Trap, Fails) as error:
                self._errors.append(error)
                self._undefined.append(Drawn(case, sizes))
            else:
                return Case(
                    self._program, case.inputs, expected=expected, origin=self._origin, format="relax"
                )
        return None

    def last_resort(self) -> list[Drawn]:
        """Return a case for when no inputs gave a defined result. A crash of the compiler can still show."""
        script, errors = self._program.verbatim, self._errors
        if self._fixed.keys() & set(self.symbols) and errors and isinstance(errors[0], Fails):
            raise UsageError(f"the program does not accept the sizes of --dim: {errors[0]}")
        beyond = [error for error in errors if not isinstance(error, Trap | Fails)]
        if self._undefined and not (script and beyond):
            return self._undefined[:1]
        if script and beyond and not script.unevaluable:
            return draw(_with_script(self._program, unevaluable=str(beyond[0])), self._origin, self._fixed)
        return [Drawn(self._case(self._smallest, _RANGES[0]), self._smallest)]


def _with_script(program: n.Program, **fields: str) -> n.Program:
    assert program.verbatim
    return replace(program, verbatim=replace(program.verbatim, **fields))


def _safe_ranges(text: str) -> _Ranges:
    """Guess from a script's operators which values are safe for it."""
    floats = _RANGES[1][0] if _NEEDS_POSITIVE.search(text) else None
    integers = (1, 1) if _DIVIDES.search(text) else (0, 1)
    return floats, integers


def _definite(program: n.Program, name: str) -> n.Type:
    """Return a type for the values of a parameter. What its own leaves open comes from a cast of it, or is a symbol."""
    type = program.main.parameters[name]
    if isinstance(type, n.Vague):
        casts = (b.type for b in program.main.body.bindings if b.value == n.Cast(n.Var(name)) and b.type)
        type = next(casts, type)
    if not isinstance(type, n.Vague):
        return type
    if type.kind == "any":
        raise Unevaluable(f"the parameter {name} may be of any type")
    extents = tuple(f"{name}.{axis}" for axis in range(type.ndim if type.ndim >= 0 else 2))
    return n.ShapeType(extents) if type.kind == "shape" else n.Tensor(extents, type.dtype or "float32")


def _inputs(
    program: n.Program, types: Mapping[str, n.Type], sizes: Sizes, ranges: _Ranges
) -> dict[str, Array]:
    """Draw inputs of these types, sizes and ranges. Raises `Unevaluable` if there can be none."""
    try:
        shapes = [
            [evaluate(d, sizes) for d in n.dims_of(t)] for t in types.values() if isinstance(t, n.Tensor)
        ]
    except ArithmeticError as error:
        raise Unevaluable(f"an extent cannot be computed: {error}") from error
    if (
        min((d for shape in shapes for d in shape), default=0) < 0
        or sum(map(math.prod, shapes)) > _MAX_ELEMENTS
    ):
        raise Unevaluable(f"its inputs have a negative extent, or more than {_MAX_ELEMENTS:,} elements")
    floats, integers = ranges
    ranged = {}
    for name, type in types.items():
        if getattr(type, "dtype", "int64") not in DTYPES:
            raise Unevaluable(f"the parameter {name} has elements of the type {getattr(type, 'dtype', '')}")
        ranged[name] = type
        if isinstance(type, n.Tensor) and type.low is None:
            span = floats if "float" in type.dtype else integers
            if span:
                ranged[name] = type.within(*span)
    inputs = cases.draw_inputs(with_main(program, parameters=ranged), random.Random(0), sizes)
    if ranges == _RANGES[0] and _work(program, sizes) > _COSTLY:
        inputs = {name: np.asarray(np.round(x.astype(float))).astype(x.dtype) for name, x in inputs.items()}
    # A primitive parameter may be an extent of another.
    return inputs | {name: np.array(sizes[name], inputs[name].dtype) for name in inputs if name in sizes}


def _work(program: n.Program, sizes: Sizes) -> float:
    """Return about how many multiplications its products, convolutions and kernels take."""
    types = {
        name: type for function in program.functions.values() for name, type in function.parameters.items()
    }
    types |= {binding.name: binding.type for binding in program.bindings if binding.type}

    def elements(name: str) -> float:
        with suppress(Unevaluable, ArithmeticError):
            return abs(float(math.prod(evaluate(extent, sizes) for extent in n.dims_of(types.get(name)))))
        return 1.0

    work = float(sum(steps_of(kernel.body, sizes) for kernel in program.kernels.values()))
    for binding in program.bindings:
        if isinstance(binding.value, n.Op) and _PRODUCTS.search(binding.value.name):
            operands = [part.name for part in n.parts(binding.value) if isinstance(part, n.Var)]
            work += math.sqrt(math.prod(map(elements, [binding.name, *operands[:2]])))
    return work


def _numbers(program: n.Program) -> Iterator[int]:
    """Yield the integers in its extents, attributes and kernels."""

    def integers(value: object) -> Iterator[int]:
        if isinstance(value, int):
            yield value
        elif isinstance(value, dict):
            yield from integers(list(value.values()))
        elif isinstance(value, list | tuple):
            for part in value:
                yield from integers(part)

    with suppress(RecursionError):
        yield from integers(msgspec.to_builtins([program.functions, program.kernels], builtin_types=[bytes]))

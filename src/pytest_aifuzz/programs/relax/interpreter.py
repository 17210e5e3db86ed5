"""Runs a program with NumPy. It shares nothing with TVM."""

from __future__ import annotations

import warnings
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from ...core.arrays import unpack
from ...core.case import Array
from ...core.errors import Unevaluable
from ..onnx.operators import describe
from ..onnx.reference.kernels import is_half
from ..tir import interpreter as tir
from ..tir import trees
from ..tir.memory import UndefinedBehaviour
from ..tir.nodes import Arith, Kernel
from ..tir.scalars import evaluate
from . import nodes as n
from .registry import RelaxOperator, operators

MAX_DEPTH = 50
Scope = dict[str, Any]


class Fails(Unevaluable):
    """A check of the program's own fails, so every compiler must raise an error."""


class Trap(Unevaluable):
    """The program does what a compiler need not check, such as reading outside a tensor."""


class ShapeValue(tuple[int, ...]):
    """The value of a shape, as opposed to that of a tuple."""


class _Closure(NamedTuple):
    """The value of a function: its definition, and the variables that it sees."""

    function: n.Function
    scope: Scope


def flatten(value: Any) -> list[Array]:
    """Return the arrays of a result. A shape becomes an int64 vector, and a primitive value an array of no axes."""
    if isinstance(value, _Closure):
        raise Unevaluable("a function cannot be compared")
    if type(value) is tuple:
        return [array for field in value for array in flatten(field)]
    return [np.array(value, np.int64 if isinstance(value, ShapeValue | int) else None)]


def argument(type: n.Type, array: Array) -> Any:
    """Return the value that an input array stands for, as a parameter of this type."""
    if isinstance(type, n.ShapeType) or (isinstance(type, n.Vague) and type.kind == "shape"):
        return ShapeValue(array.tolist())
    return array[()] if isinstance(type, n.PrimType) else array


def define(type: n.Type, value: Any, scope: Scope) -> None:
    """Give the symbolic variables that stand alone in a type, and have no value yet, theirs."""
    if isinstance(type, n.Tensor | n.ShapeType) and isinstance(value, np.ndarray | ShapeValue):
        for d, size in zip(n.dims_of(type), getattr(value, "shape", value), strict=False):
            if isinstance(d, str):
                scope.setdefault(d, size)


def match(type: n.Type | None, value: Any, scope: Scope) -> None:
    """Do what `define` does, and raise `Fails` unless `value` has the type."""
    if isinstance(type, n.TupleType):
        fits = isinstance(value, tuple) and len(value) == len(type.fields)
        if fits:
            for field, part in zip(type.fields, value, strict=True):
                match(field, part, scope)
    elif isinstance(type, n.Tensor | n.ShapeType):
        define(type, value, scope)
        fits = _fits_exactly(type, value, scope)
    else:
        fits = not isinstance(type, n.Vague) or _fits_vaguely(type, value)
    if not fits:
        raise Fails("a value does not have the type that it is cast to")


def _fits_exactly(type: n.Tensor | n.ShapeType, value: Any, scope: Scope) -> bool:
    """Return whether the value is a tensor or a shape with just these extents."""
    if isinstance(type, n.Tensor):
        if not isinstance(value, np.ndarray) or value.dtype != type.dtype:
            return False
        value = value.shape
    elif not isinstance(value, ShapeValue):
        return False
    dims = n.dims_of(type)
    return len(dims) == len(value) and [evaluate(d, scope) for d in dims] == list(value)


def _fits_vaguely(type: n.Vague, value: Any) -> bool:
    """Return whether the value has the kind, the rank and the dtype, as far as the type says those."""
    if type.kind == "any":
        return True
    if not isinstance(value, np.ndarray if type.kind == "tensor" else ShapeValue):
        return False
    given: Any = value
    rank = given.ndim if type.kind == "tensor" else len(given)
    return type.ndim in (-1, rank) and (not type.dtype or given.dtype == type.dtype)


class Interpreter:
    """Evaluates a program. Subclasses watch or disturb a run by overriding `apply` and `bound`."""

    def __init__(self, program: n.Program) -> None:
        #: The latest value of each variable that has been bound, symbolic ones too.
        self.values: Scope = {}
        self._program = program
        self._depth = 0

    def run(self, inputs: Mapping[str, Array]) -> list[Array]:
        """Return the arrays of the result of `main`. Raises `Unevaluable`, `Fails` or `Trap`."""
        main = self._program.main
        arguments = [argument(type, inputs[name]) for name, type in main.parameters.items()]
        with warnings.catch_warnings(action="ignore"), np.errstate(all="ignore"):
            try:
                return flatten(self._call(_Closure(main, {}), arguments))
            except (LookupError, TypeError, AttributeError, ValueError, ArithmeticError) as error:
                if not self._program.verbatim or isinstance(error, Unevaluable):
                    raise
                raise Unevaluable(f"the interpreter cannot follow the script: {error!r}") from error

    def apply(self, operator: RelaxOperator, operands: list[Any], attributes: dict[str, Any]) -> Any:
        """Return the result of one operator. Half precision is computed in float32 and rounded once."""
        like = describe(operator.like)
        if like.rounding.exact or like.casts or not any(map(is_half, flat(operands))):
            return call_reference(operator, operands, attributes)
        result = call_reference(operator, widened(operands), attributes)
        wanted = np.dtype(attributes.get("out_dtype") or attributes.get("dtype") or "float16")
        return each_array(result, lambda y: y.astype(wanted) if y.dtype == np.float32 else y)

    def bound(self, binding: n.Binding, value: Any, scope: Scope) -> None:
        """Take note of a binding's value, before it enters the scope."""

    def _call(self, closure: _Closure, arguments: Sequence[Any]) -> Any:
        """Check the arguments against the parameters' types, and evaluate the function's body."""
        function, scope = closure.function, dict(closure.scope)
        if self._depth >= MAX_DEPTH or len(arguments) != len(function.parameters):
            raise Unevaluable(f"calls nest deeper than {MAX_DEPTH}, or one has the wrong number of arguments")
        pairs = list(zip(function.parameters.values(), arguments, strict=True))
        # Arithmetic on a symbolic variable may come before the parameter that gives it its value.
        for type, value in pairs:
            define(type, value, scope)
        for type, value in pairs:
            match(type, value, scope)
        scope |= dict(zip(function.parameters, arguments, strict=True))
        self._depth += 1
        try:
            return self._body(function.body, scope)
        finally:
            self._depth -= 1

    def _body(self, body: n.Body, scope: Scope) -> Any:
        """Evaluate each binding into `scope`, and return the result."""
        try:
            for binding in body.bindings:
                value = self._value(binding.value, scope)
                if isinstance(binding.value, n.Cast):
                    match(binding.type, value, scope)
                self.bound(binding, value, scope)
                scope[binding.name] = value
            return self._value(body.result, scope)
        finally:
            self.values |= scope

    def _value(self, value: n.Expr, scope: Scope) -> Any:
        """Evaluate an expression. For a cast, that is its operand."""
        parts = [self._value(operand, scope) for operand in n.operands(value)]
        if isinstance(value, n.Var):
            return evaluate(value.name, scope)
        if isinstance(value, n.Op):
            if (operator := operators().get(value.name)) is None:
                raise Unevaluable(f"the interpreter has no reference for {value.name}")
            return self.apply(operator, parts, value.attributes)
        if isinstance(value, n.Foreign):
            raise Unevaluable("the interpreter cannot run a part of a recorded module")
        if isinstance(value, n.Const | n.Shape | n.Prim):
            return _literal(value, scope)
        if isinstance(value, n.Tuple):
            return tuple(parts)
        if isinstance(value, n.Item):
            return parts[0][value.index]
        if isinstance(value, n.If):
            return self._branch(value, parts[0], scope)
        if isinstance(value, n.Function):
            # The scope is shared, so that the function sees its own name.
            return _Closure(value, scope)
        if isinstance(value, n.Call):
            return self._call(self._callee(value.callee, scope), parts)
        return self._call_tir(value, parts, scope) if isinstance(value, n.CallTir) else parts[0]

    def _branch(self, choice: n.If, condition: Any, scope: Scope) -> Any:
        if np.ndim(condition):
            raise Unevaluable("a condition is not a scalar")
        return self._body(choice.then if condition else choice.otherwise, dict(scope))

    def _callee(self, name: str, scope: Scope) -> Any:
        """Return the function of the module that has this name, or else the local one."""
        if name in self._program.functions:
            return _Closure(self._program.functions[name], {})
        if name in self._program.kernels:
            raise Unevaluable("the interpreter calls kernels only through call_tir")
        return scope[name]

    def _call_tir(self, call: n.CallTir, operands: list[Any], scope: Scope) -> Any:
        """Run a kernel as if it were an operator that rounds."""
        types = call.result.fields if isinstance(call.result, n.TupleType) else (call.result,)
        if not all(isinstance(type, n.Tensor) for type in types):
            raise Unevaluable("the result of a kernel has no known shape")
        shapes = [
            ([evaluate(d, scope) for d in type.shape], type.dtype)
            for type in types
            if isinstance(type, n.Tensor)
        ]
        is_tuple = isinstance(call.result, n.TupleType)
        run = _checked_call if self._program.verbatim else _lenient_call

        def reference(*arrays: Array) -> Any:
            results = run(self._program.kernels[call.kernel], arrays, shapes)
            return tuple(results) if is_tuple else results[0]

        result = self.apply(RelaxOperator("call_tir", reference, "Erf"), operands, {})
        arrays = [y.astype(dtype) for y, (_, dtype) in zip(flat([result]), shapes, strict=True)]
        return tuple(arrays) if is_tuple else arrays[0]


def _literal(value: n.Const | n.Shape | n.Prim, scope: Scope) -> Any:
    """Return the value of a constant, a shape or a primitive value."""
    if isinstance(value, n.Const):
        return unpack(value.array)
    if isinstance(value, n.Shape):
        return ShapeValue(int(evaluate(d, scope)) for d in value.dims)
    dtype = value.value.dtype if isinstance(value.value, Arith) else ""
    return np.asarray(evaluate(value.value, scope), dtype or None)[()]


def _lenient_call(
    kernel: Kernel, operands: Sequence[Any], results: Sequence[tuple[list[int], str]]
) -> list[Array]:
    """Run a generated kernel. Where half precision has been widened, so is the result."""
    wide = not any(map(is_half, operands))
    arrays = [
        np.zeros(shape, "float32" if dtype == "float16" and wide else dtype) for shape, dtype in results
    ]
    tir.run(kernel, [*operands, *arrays])
    return arrays


def _checked_call(
    kernel: Kernel, operands: Sequence[Any], results: Sequence[tuple[list[int], str]]
) -> list[Array]:
    """Run a user's kernel, which may be a stub or not fit its call. Raises `Trap` unless it has a meaning."""
    if len(kernel.parameters) != len(operands) + len(results):
        raise Trap("a kernel is called with the wrong number of arguments")
    arrays = [*map(np.asarray, operands), *(np.zeros(shape, dtype) for shape, dtype in results)]
    given = dict(zip((buffer.name for buffer in kernel.parameters), arrays, strict=True))
    sizes, outputs = trees.symbols_of(kernel, given), [b.name for b in kernel.parameters[len(operands) :]]
    for buffer, array in zip(kernel.parameters, arrays, strict=True):
        # Half precision may have been widened.
        fits = array.dtype == buffer.dtype or {array.dtype.name, buffer.dtype} == {"float32", "float16"}
        if not fits or array.shape != tuple(evaluate(extent, sizes) for extent in buffer.shape):
            raise Trap(f"a kernel's parameter {buffer.name} does not fit its argument")
    try:
        written = tir.checked_run(kernel, {k: x for k, x in given.items() if k not in outputs}, sizes=sizes)
    except UndefinedBehaviour as error:
        raise Trap(f"in a kernel, {error}") from error
    if list(written) != outputs or not all(result.mask.all() for result in written.values()):
        raise Trap("a kernel leaves an output unwritten, or writes to an input")
    return [result.values for result in written.values()]


def flat(values: Sequence[Any]) -> list[Any]:
    """Return the values with the fields of tuples in their place. A shape stays whole."""
    found = []
    for value in values:
        found += flat(value) if type(value) is tuple else [value]
    return found


def each_array(value: Any, change: Any) -> Any:
    """Apply `change` to each array in a nest of tuples and lists."""
    if type(value) in (tuple, list):
        return type(value)(each_array(part, change) for part in value)
    return change(value) if isinstance(value, np.ndarray) else value


def widened(operands: list[Any]) -> list[Any]:
    """Return the operands with half precision as float32."""
    return list(each_array(operands, lambda x: x.astype(np.float32) if is_half(x) else x))


def call_reference(operator: RelaxOperator, operands: Sequence[Any], attributes: dict[str, Any]) -> Any:
    """Run an operator's reference, and turn its errors into `Trap` or `Unevaluable`."""
    try:
        result = operator.reference(*operands, **attributes)
    except (IndexError, ZeroDivisionError) as error:
        raise Trap(f"{operator.name}: {error}") from error
    except Unevaluable:
        raise
    except Exception as error:
        raise Unevaluable(f"the reference cannot run {operator.name}: {error!r}") from error
    if isinstance(result, ShapeValue):
        return result
    return tuple(map(np.asarray, result)) if isinstance(result, tuple | list) else np.asarray(result)

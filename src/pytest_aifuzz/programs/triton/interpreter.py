"""The reference for kernels. It walks their syntax trees with NumPy, one program of the grid after another."""

from __future__ import annotations

import ast
import itertools
import operator
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from ...core.case import Array
from ...core.errors import TooLarge
from . import elementwise, language
from .launch import Launch
from .memory import ATOMICS, Descriptor, Memory
from .rounding import Rounding
from .values import (
    DTYPES,
    IllTyped,
    Tensor,
    UndefinedBehaviour,
    as_tensor,
    constant,
    promoted,
    require,
    tensor,
)

Scope = dict[str, Any]
MAX_STATEMENTS = 20_000
_ON_CONSTANTS: dict[type[ast.AST], Callable[..., Any]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.FloorDiv: operator.floordiv,
    ast.Mod: operator.mod,
    ast.LShift: lambda x, y: x << min(y, 64),
    ast.RShift: operator.rshift,
    ast.BitAnd: operator.and_,
    ast.BitOr: operator.or_,
    ast.BitXor: operator.xor,
    ast.Lt: operator.lt,
    ast.LtE: operator.le,
    ast.Gt: operator.gt,
    ast.GtE: operator.ge,
    ast.Eq: operator.eq,
    ast.NotEq: operator.ne,
    ast.And: lambda x, y: x and y,
    ast.Or: lambda x, y: x or y,
    ast.UAdd: operator.pos,
    ast.USub: operator.neg,
    ast.Invert: operator.invert,
    ast.Not: operator.not_,
}


class _Returned(Exception):
    def __init__(self, value: Any) -> None:
        self.value = value


def _kind(value: Any) -> object:
    return (value.dtype, value.shape, bool(value.buffer)) if isinstance(value, Tensor) else None


class Interpreter:
    """One launch of a kernel. Its errors are all `Unevaluable`."""

    def __init__(
        self,
        functions: list[ast.FunctionDef],
        launch: Launch,
        inputs: Mapping[str, Array],
        rounding: Rounding | None = None,
    ) -> None:
        self._functions = {function.name: function for function in functions}
        self._kernel, self._launch = functions[-1], launch
        self.rounding = rounding or Rounding()
        self.memory = Memory(launch, inputs, self.rounding)
        #: The first value of each expression, and the variables after the first run of each statement.
        self.values: dict[ast.AST, Any] = {}
        self.scopes: dict[ast.AST, Scope] = {}
        self._grid = (*launch.grid, 1, 1)[:3]
        self._ids: tuple[int, ...] = (0, 0, 0)
        self._statements = self._line = 0

    def run(self, programs: int | None = None) -> list[Array]:
        """Run the grid, or its first programs, and return the outputs."""
        grid = itertools.islice(itertools.product(*map(range, self._grid)), programs)
        try:
            with np.errstate(all="ignore"):
                for number, ids in enumerate(grid):
                    self._ids = ids
                    self.memory.start_program(number)
                    self._call(self._kernel, self._arguments())
        except (IllTyped, UndefinedBehaviour) as error:
            raise type(error)(f"line {self._line}: {error}") from None
        except (TypeError, ValueError, IndexError, KeyError, AttributeError, ArithmeticError) as error:
            # NumPy and Python check shapes, axes and arguments for us.
            raise IllTyped(f"line {self._line}: {error}") from error
        return [self.memory.buffers[name] for name in self._launch.outputs]

    def _arguments(self) -> Scope:
        """Return the kernel's parameters. As in a launch by Triton, an integer of 1 is a constant."""
        scope: Scope = {}
        for parameter in self._kernel.args.args:
            if (name := parameter.arg) in self._launch.buffers:
                scope[name] = replace(tensor(0, "int64"), dtype=self._launch.buffer(name)[0], buffer=name)
                continue
            value = self._launch.values[name]
            if parameter.annotation or (type(value) is int and value == 1):
                scope[name] = value
            elif isinstance(value, float):
                scope[name] = constant(value, "float32")
            else:
                scope[name] = constant(value, "int64") if value >= 2**31 else as_tensor(value)
        return scope

    def _call(self, function: ast.FunctionDef, scope: Scope) -> Any:
        try:
            self._block(function.body, scope)
        except _Returned as returned:
            return returned.value
        return None

    def _block(self, statements: list[ast.stmt], scope: Scope) -> None:
        for statement in statements:
            self._statements, self._line = self._statements + 1, statement.lineno
            if self._statements > MAX_STATEMENTS:
                raise TooLarge(f"the kernel runs more than {MAX_STATEMENTS:,} statements")
            self._statement(statement, scope)
            if statement not in self.scopes:
                self.scopes[statement] = dict(scope)

    def _statement(self, statement: ast.stmt, scope: Scope) -> None:
        match statement:
            case ast.AnnAssign(ast.Name(name), ast.Attribute(attr="constexpr"), ast.expr() as value):
                scope[name] = self._value(value, scope)
            case ast.Assign([target], value):
                self._assign(target, self._value(value, scope), scope)
            case ast.AugAssign(ast.Name(name) as target, op, value):
                self._assign(target, self._binary(op, scope[name], self._value(value, scope)), scope)
            case ast.Expr(ast.Call() as call):
                self._called(call, scope, is_used=False)
            case ast.If(test, body, orelse):
                self._branch(self._value(test, scope), body, orelse, scope)
            case ast.For(ast.Name(name), ast.Call() as call, body):
                self._loop(name, call, body, scope)
            case ast.While(test, body):
                while self._truth(self._value(test, scope)):
                    self._region(body, scope)
            case ast.Return(value):
                raise _Returned(value and self._value(value, scope))
            case _:
                require(isinstance(statement, ast.Pass), "the reference lacks this kind of statement")

    def _assign(self, target: ast.expr, value: Any, scope: Scope) -> None:
        if isinstance(target, ast.Name):
            scope[target.id] = as_tensor(value) if isinstance(value, int | float) else value
            return
        require(isinstance(target, ast.Tuple) and isinstance(value, tuple), "only a tuple is unpacked")
        for part, each in zip(getattr(target, "elts", ()), value, strict=True):
            self._assign(part, each, scope)

    def _region(self, body: list[ast.stmt], scope: Scope, is_static: bool = False) -> None:
        """Run the body of a loop or a branch. Unless that is resolved at compile time, variables keep their types."""
        before = dict(scope)
        self._block(body, scope)
        if not is_static:
            for name, value in before.items():
                require(_kind(scope[name]) == _kind(value), f"{name} changes its type in a loop or a branch")

    def _loop(self, counter: str, call: ast.Call, body: list[ast.stmt], scope: Scope) -> None:
        for index in self._indices(call, scope):
            scope[counter] = index
            self._region(body, scope, is_static=not isinstance(index, Tensor))
        if (
            language.called_name(call) != "static_range"
        ):  # Unlike Python, Triton does not keep its last value.
            scope.pop(counter, None)

    def _branch(self, test: Any, body: list[ast.stmt], orelse: list[ast.stmt], scope: Scope) -> None:
        self._region(body if self._truth(test) else orelse, scope, is_static=not isinstance(test, Tensor))

    def _truth(self, value: Any) -> bool:
        return bool(self._number(value))

    def _number(self, value: Any) -> Any:
        """Return the scalar that control flow depends on."""
        if not isinstance(value, Tensor):
            return value
        require(not value.shape and not value.buffer, "control flow depends only on scalars")
        if value.undefined:
            raise UndefinedBehaviour("control flow depends on an undefined value")
        self.rounding.decide_on(value)
        return value.data.item()

    def _indices(self, call: ast.Call, scope: Scope) -> Iterator[Any]:
        kind = language.called_name(call) or ast.unparse(call.func)
        require(
            kind in language.LOOPS and not {"arg2", "step"} & {k.arg for k in call.keywords},
            "a loop is over a range",
        )
        bounds = [self._value(argument, scope) for argument in call.args]
        if kind == "static_range":
            return iter(range(*bounds))
        numbers, dtype = range(*map(self._number, bounds)), "int32" if len(bounds) < 3 else "bool"
        if isinstance(bounds[-1], Tensor) and numbers.step < 0:
            raise UndefinedBehaviour("a step that is not constant is negative")
        for bound in bounds:
            dtype = promoted(constant(0, dtype), as_tensor(bound))
        return (constant(index, dtype) for index in numbers)

    def _value(self, node: ast.expr, scope: Scope) -> Any:
        value = self._expression(node, scope)
        self.values.setdefault(node, value)
        return value

    def _expression(self, node: ast.expr, scope: Scope) -> Any:  # noqa: C901
        match node:
            case ast.Constant(value):
                return value
            case ast.Name(name):
                require(name in scope or name in self._functions, f"{name} is not defined")
                return scope[name] if name in scope else self._functions[name]
            case ast.BinOp(left, op, right) | ast.Compare(left, [op], [right]):
                return self._binary(op, self._value(left, scope), self._value(right, scope))
            case ast.BoolOp(op, [first, *others]):
                result = self._value(first, scope)
                for other in others:
                    result = self._binary(op, result, self._value(other, scope))
                return result
            case ast.UnaryOp(op, operand):
                x = self._value(operand, scope)
                if isinstance(x, Tensor):
                    return elementwise.unary(self.rounding, language.SYMBOLS[type(op)], x)
                return _ON_CONSTANTS[type(op)](x)
            case ast.IfExp(test, body, orelse):
                chosen = self._value(test, scope)
                result = self._value(body if self._truth(chosen) else orelse, scope)
                return as_tensor(result) if isinstance(chosen, Tensor) else result
            case ast.Tuple(parts) | ast.List(parts):
                return tuple(self._value(part, scope) for part in parts)
            case ast.Subscript(whole, index):
                return self._indexed(self._value(whole, scope), self._value(index, scope))
            case ast.Slice(None, None, None):
                return slice(None)
            case ast.Attribute(ast.Name("tl"), name):
                return DTYPES[name]
            case ast.Attribute(owner, name):
                return self._attribute(self._value(owner, scope), name)
            case ast.Call():
                return self._called(node, scope)
        raise IllTyped("the reference lacks this kind of expression")

    def _binary(self, op: ast.AST, left: Any, right: Any) -> Any:
        if isinstance(left, Tensor) or isinstance(right, Tensor):
            return elementwise.binary(self.rounding, language.SYMBOLS[type(op)], left, right)
        are_numbers = all(isinstance(x, int | float) and not 2**64 < abs(x) < np.inf for x in (left, right))
        require(
            are_numbers or isinstance(op, ast.Eq | ast.NotEq), "an operator takes numbers of up to 64 bits"
        )
        return _ON_CONSTANTS[type(op)](left, right)

    def _indexed(self, whole: Any, index: Any) -> Any:
        if not isinstance(whole, Tensor):
            return whole[index]
        parts = index if isinstance(index, tuple) else (index,)
        require(all(part in (None, slice(None)) for part in parts), "a block is indexed only with : and None")
        return whole.moved(lambda x: x[parts])

    def _attribute(self, owner: Any, name: str) -> Any:
        if name == "element_ty" and isinstance(owner, str):
            return owner
        require(
            isinstance(owner, Tensor) and name in ("T", "shape", "dtype"), f"the reference has no {name} here"
        )
        return owner.moved(lambda x: x.swapaxes(-1, -2)) if name == "T" else getattr(owner, name)

    def _called(self, call: ast.Call, scope: Scope, is_used: bool = True) -> Any:
        arguments = [self._value(argument, scope) for argument in call.args]
        keywords = {str(keyword.arg): self._value(keyword.value, scope) for keyword in call.keywords}
        if isinstance(call.func, ast.Name):
            return self._by_name(call.func.id, arguments, keywords)
        assert isinstance(call.func, ast.Attribute)
        name, owner = call.func.attr, call.func.value
        if not (isinstance(owner, ast.Name | ast.Attribute) and ast.unparse(owner) in ("tl", "tl.math")):
            arguments.insert(0, self._value(owner, scope))
        if arguments and isinstance(arguments[0], Descriptor):
            pointer, mask = self.memory.described(*arguments[:2])
            arguments = [pointer, mask, 0] if name == "load" else [pointer, *arguments[2:], mask]
        if name in ATOMICS:
            return self.memory.atomic(name, is_used, *arguments, **keywords)
        if name in language.MEMORY_FUNCTIONS:
            return getattr(self.memory, name)(*arguments, **keywords)
        if name in ("program_id", "num_programs"):
            (axis,) = *arguments, *keywords.values()
            return constant((self._ids if name == "program_id" else self._grid)[axis], "int32")
        if name == "associative_scan":
            return self._scan(*arguments, **keywords)
        return language.PURE_FUNCTIONS["cast" if name == "to" else name](
            self.rounding, *arguments, **keywords
        )

    def _by_name(self, name: str, arguments: list[Any], keywords: Scope) -> Any:
        """Call another function of the program, or one of Python's."""
        if function := self._functions.get(name):
            names = [parameter.arg for parameter in function.args.args]
            scope = dict(zip(names, arguments, strict=False)) | keywords
            require(len(arguments) + len(keywords) == len(names) == len(scope), f"the arguments fit {name}")
            result = self._call(function, scope)
            return as_tensor(result) if isinstance(result, int | float) else result
        if name == "float":
            return float(*arguments)
        if any(isinstance(argument, Tensor) for argument in arguments):
            return language.PURE_FUNCTIONS[f"{name}imum"](self.rounding, *arguments)
        return {"min": min, "max": max}[name](arguments)

    def _scan(self, input: Any, axis: int, combine_fn: ast.FunctionDef, reverse: bool = False) -> Any:
        """Scan in order, and by doubling. A function for which those differ is not associative, or is rounded."""
        blocks = input if isinstance(input, tuple) else (input,)

        def turned(x: Array) -> Array:
            return np.flip(x, axis) if reverse else x

        def step(rows: list[Tensor], distance: int, updated: Array) -> list[Tensor]:
            """Combine each element with the one at a distance before it, and keep that where it is `updated`."""
            earlier = [row.moved(lambda x: np.roll(x, distance, axis)) for row in rows]
            results = self._by_name(combine_fn.name, [*earlier, *rows], {})
            pairs = zip(results if isinstance(results, tuple) else (results,), rows, strict=True)
            return [elementwise.where(self.rounding, tensor(updated, "bool"), new, old) for new, old in pairs]

        places, length = np.indices(blocks[0].shape)[axis], blocks[0].shape[axis]
        doubled = in_order = [block.moved(turned) for block in blocks]
        for power in range(length.bit_length() - 1):
            doubled = step(doubled, 2**power, places >= 2**power)
        for place in range(1, length):
            in_order = step(in_order, 1, places == place)
        for one, other, given in zip(doubled, in_order, blocks, strict=True):
            require(one.dtype == given.dtype, "the function of a scan keeps the dtypes")
            if one.undefined.any() or other.undefined.any() or (one.data != other.data).any():
                raise UndefinedBehaviour("the result of a scan depends on the order in which it combines")
        self.rounding.decide_on(*doubled)
        results = tuple(row.moved(turned) for row in doubled)
        return results if isinstance(input, tuple) else results[0]

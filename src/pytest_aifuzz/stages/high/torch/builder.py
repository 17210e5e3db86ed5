"""Builds a program from torch code as that runs, so that each step can look at real shapes and values."""

from __future__ import annotations

import random
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, TypeVar

import numpy as np
import torch
from msgspec.structs import replace
from torch.utils._pytree import tree_leaves

from ....core.case import Array
from ....core.errors import InvalidProgram
from ....programs.calls.call import DTYPES, Tensor
from ....programs.torch_programs.execution import Execution
from ....programs.torch_programs.program import UNUSED, Program, Statement
from ....programs.torch_programs.recording import Recorder
from ....programs.torch_programs.spelling import METHOD, is_operator, operator_of
from . import values
from .catalogue import DTYPE_WEIGHTS
from .values import Shape

T = TypeVar("T")
_RANKS = (0, 1, 1, 1, 2, 2, 2, 2, 2, 3, 3, 3, 4, 4, 5)
_MOST_ELEMENTS, _MAX_RANK = 2**12, 6
#: Beyond this, a value drowns all that is added to it, and is soon too large for float16.
_LARGEST_FLOAT = 3e4
_SCALARS = (0, 1, 1, 2, 2, 3, -1, -2, 0.5, 0.25, -1.5, 2.0, 1.0, 0.0, True)
_SYMBOLS = {
    "div": "truediv",
    **{name: name for name in ("add", "sub", "mul", "neg", "matmul", "lt", "gt", "eq")},
}


class Invalid(Exception):
    """The step does not fit here, and another is tried."""


def dtype_of(x: torch.Tensor) -> str:
    return str(x.dtype).removeprefix("torch.")


class Builder(Recorder):
    """While it is active, each tensor operator that is called becomes a statement, or raises `Invalid`."""

    def __init__(self, rng: random.Random, ops: Sequence[str], dtypes: Sequence[str]) -> None:
        """`ops` and `dtypes` are the only ones to use, if any are given."""
        super().__init__()
        self.rng = rng
        self.execution = Execution()
        self.setup: list[Statement] = []
        self.body: list[Statement] = []
        self.arrays: dict[str, Array] = {}
        self.settings: list[str] = []
        #: The arguments and results that later statements can read, the latest last.
        self.pool: list[torch.Tensor] = []
        #: The names of the results that nothing has read since they were made or written to.
        self.loose_ends: dict[str, None] = {}
        self.extents = values.palette(rng)
        self.room = max(_MOST_ELEMENTS, 4 * max(self.extents))
        self._ops, self._dtypes = ops, dtypes
        self.main_dtype = self.any_dtype()
        #: How likely an operand is to be the latest result, and to be a new input.
        self.chaining, self.freshness = 0.45, 0.12
        #: How likely a new input is to reach the model as a view with unusual strides.
        self.striding = 0.18
        #: Numbers that the code under test seems to look for.
        self.numbers: Sequence[float] = ()
        #: In a pattern, this gets each statement and may return a near miss of it. Spellings are then kept.
        self.straying: Callable[[Statement], Statement] | None = None
        self._constants: set[str] = set()
        self._in_setup = False

    # Choices

    def chance(self, probability: float) -> bool:
        return self.rng.random() < probability

    def one_of(self, *options: T) -> T:
        return self.rng.choice(options)

    def any_dtype(self, floats: bool = False) -> str:
        """Draw a selected dtype."""
        names = [name for name in self._dtypes or DTYPE_WEIGHTS if "float" in name or not floats]
        if not names:
            raise Invalid
        return self.rng.choices(names, [DTYPE_WEIGHTS[name] for name in names])[0]

    def dtype(self, floats: bool = False) -> str:
        """Draw a dtype for an input, which is mostly that of the whole program."""
        is_main = self.chance(0.8) and ("float" in self.main_dtype or not floats)
        return self.main_dtype if is_main else self.any_dtype(floats)

    def shape(self, least: int = 0, most: int = 5) -> Shape:
        rank = self.one_of(*(r for r in _RANKS if least <= r <= most))
        return values.shape(self.rng, self.extents, rank, self.room // 2)

    def axis(self, x: torch.Tensor) -> int:
        """Draw one of a tensor's axes, counted from either end."""
        if not x.ndim:
            raise Invalid
        return self.rng.randrange(-x.ndim, x.ndim)

    def scalar(self, like: torch.Tensor | None = None) -> Any:
        """Draw a Python number. With `like`, it is one that this tensor can hold."""
        number = self.one_of(*self.numbers) if self.numbers and self.chance(0.5) else self.one_of(*_SCALARS)
        if like is None or like.is_floating_point():
            return number
        if like.dtype == torch.bool:
            return bool(number)
        return abs(int(number)) if like.dtype == torch.uint8 else int(number)

    # Operands

    def pick(self, fits: Callable[[torch.Tensor], object] = lambda x: True) -> torch.Tensor | None:
        """Draw a value that fits, the latest ones most often. Return None if there is none, or a new one is due."""
        found = [x for x in self.pool if fits(x)]
        if not found or self.chance(self.freshness):
            return None
        if self.chance(self.chaining):
            return found[-1]
        unread = [x for x in found if self.name(x) in self.loose_ends]
        return self.rng.choice(unread if unread and self.chance(0.5) else found)

    def value(self, least: int = 0, most: int = 5, floats: bool = False) -> torch.Tensor:
        """Return an earlier value or a new input, with a rank in this range."""
        found = self.pick(lambda x: least <= x.ndim <= most and (x.is_floating_point() or not floats))
        return self.input(self.shape(least, most), self.dtype(floats)) if found is None else found

    def of_shape(self, shape: Sequence[int], dtype: str, but: Any = None) -> torch.Tensor:
        """Return an earlier value or a new input, of this shape and dtype."""
        found = self.pick(lambda x: x.shape == tuple(shape) and dtype_of(x) == dtype and x is not but)
        return self.input(shape, dtype) if found is None else found

    def beside(self, x: torch.Tensor, promotes: bool = True) -> torch.Tensor:
        """Return a value that broadcasts to the shape of `x`. If it `promotes`, it now and then has another dtype."""
        dtype = self.any_dtype() if promotes and self.chance(0.15) else dtype_of(x)
        shape = tuple(x.shape)
        if self.chance(0.3):
            shape = tuple(self.one_of(n, n, 1) for n in shape[self.rng.randint(0, x.ndim) :])
        return self.of_shape(shape, dtype, but=x if self.chance(0.9) else None)

    def indices(self, extent: int, shape: Shape, unique: bool = False) -> torch.Tensor:
        """Return a new input of places along an axis."""
        numpy = np.random.default_rng(self.rng.getrandbits(64))
        places = numpy.permutation(extent)[: shape[0]] if unique else numpy.integers(0, extent, shape)
        return self.given(np.asarray(places, "int64"), is_data=False)

    def input(self, shape: Sequence[int], dtype: str) -> torch.Tensor:
        if dtype != "bfloat16":
            return self.given(values.values(self.rng, dtype, tuple(shape)))
        wide = self.given(values.values(self.rng, "float32", tuple(shape)), is_data=False)
        with self.in_setup():
            return wide.bfloat16()

    def weight(self, shape: Sequence[int], dtype: str, positive: bool = False) -> torch.Tensor:
        """Return a new constant of the model."""
        if dtype == "bfloat16":
            return self.weight(shape, "float32", positive).to(torch.bfloat16)
        numpy = np.random.default_rng(self.rng.getrandbits(64))
        x = self._leaf("w", np.asarray(numpy.integers(2 if positive else -8, 9, shape) / 8, dtype))
        self._constants.add(self.name(x))
        return x

    def given(self, array: Array, is_data: bool = True) -> torch.Tensor:
        """Return a new argument with these values. One that is data may have unusual strides, and be read again."""
        if array.size > self.room:
            raise Invalid
        if is_data and array.ndim and array.size and self.chance(self.striding):
            return self._strided(array)
        x = self._leaf("x", array)
        self.pool += [x] if is_data and array.size else []
        return x

    def _leaf(self, prefix: str, array: Array) -> torch.Tensor:
        name = self.fresh_name(prefix)
        self.arrays[name] = np.array(array, order="C")
        x = torch.from_numpy(self.arrays[name].copy())
        self.give_name(x, name)
        self.execution.define(name, x, is_constant=prefix == "w")
        return x

    def _strided(self, array: Array) -> torch.Tensor:
        """Return a view with these values: with its axes in another order, with gaps, or at an offset."""
        axis = self.rng.randrange(array.ndim)
        order = self.rng.sample(range(array.ndim), array.ndim)
        with self.in_setup():
            if array.ndim > 1 and self.chance(0.6):
                order = order[::-1] if order == sorted(order) else order
                order = [0, 2, 3, 1] if array.ndim == 4 and self.chance(0.6) else order
                return self._leaf("x", array.transpose(order)).permute(np.argsort(order).tolist())
            if self.chance(0.5):
                return self._leaf("x", array.repeat(2, axis))[(*[slice(None)] * axis, slice(None, None, 2))]
            longer = np.concatenate([array.take([-1], axis), array], axis)
            return self._leaf("x", longer)[(*[slice(None)] * axis, slice(1, None))]

    @contextmanager
    def in_setup(self) -> Iterator[None]:
        """Give the statements of the block to the caller, which passes their results to the model."""
        self._in_setup = True
        try:
            yield
        finally:
            self._in_setup = False

    # Statements

    def name_unknown(self, x: torch.Tensor) -> str:
        raise Invalid

    def record(self, target: str, function: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        try:
            statement = self.statement(target, args, kwargs)
        except InvalidProgram as error:
            raise Invalid from error
        return self.add(statement)

    def add(self, statement: Statement) -> Any:
        """Run and append a statement that has no names for its results yet, and return those results."""
        if not self._in_setup:
            if self._ops and operator_of(statement.target) not in self._ops:
                raise Invalid
            statement = self.straying(statement) if self.straying else self._respelt(statement)
        with torch._C.DisableTorchFunction():
            try:
                result = self.execution.call(
                    statement, lambda results: self._require_sound(statement, results)
                )
            except Exception as error:  # Eager refuses bad arguments with errors of many types.
                raise Invalid from error
            if self.execution.has_written:
                self._append_write(statement)
            else:
                self._append(statement, result)
        return result

    def _respelt(self, statement: Statement) -> Statement:
        """Return the statement as a function, a method or a symbol, which all reach a compiler by other ways."""
        name, args = operator_of(statement.target), statement.args
        if not (statement.target.startswith(METHOD) and self.chance(0.6)):
            return statement
        if (
            name in _SYMBOLS
            and not statement.kwargs
            and len(args) == (1 if name == "neg" else 2)
            and self.chance(0.6)
        ):
            return replace(statement, target=f"{METHOD}__{_SYMBOLS[name]}__")
        # A method takes a shape in several arguments, and the function `where` has its own order of them.
        is_alike = name != "where" and not name.endswith("_") and statement.target == METHOD + name
        has_one_number = sum(type(value) is int for value in args) < 2
        if (
            is_alike
            and has_one_number
            and is_operator(f"torch.{name}")
            and name not in ("reshape", "permute", "flip")
        ):
            return replace(statement, target=f"torch.{name}")
        return statement

    def _require_sound(self, statement: Statement, results: Any) -> None:
        """Raise `Invalid` unless the results are tensors of a modest size, with values that decide something."""
        tensors = [y for y in tree_leaves(results) if y is not None]
        if not tensors or not all(isinstance(y, torch.Tensor) and y.layout == torch.strided for y in tensors):
            raise Invalid
        operands = [self.execution.values[name] for name in statement.reads]
        for y in tensors:
            is_known = dtype_of(y) in (self._dtypes or (*DTYPES, "bfloat16", "complex64", "complex128"))
            if (
                not (is_known or dtype_of(y) in ("bool", "int64"))
                or y.numel() > self.room
                or y.ndim > _MAX_RANK
            ):
                raise Invalid
            if (y.is_floating_point() or y.is_complex()) and not (y.abs() <= _LARGEST_FLOAT).all():
                is_mask = "inf" in str(statement.args) or not all(x.isfinite().all() for x in operands)
                if not is_mask:
                    raise Invalid

    def _append_write(self, statement: Statement) -> None:
        self.body.append(statement)
        written, *others = statement.reads
        for name in others:
            self.loose_ends.pop(name, None)
        x = self.execution.values[written]
        self.pool = [*(other for other in self.pool if other is not x), x]
        if not self.execution.is_input(x):
            self.loose_ends[written] = None

    def _append(self, statement: Statement, result: Any) -> None:
        if isinstance(result, list | tuple) and any(isinstance(y, list | tuple) for y in result):
            raise Invalid
        statement = self.with_results(statement, result, "a" if self._in_setup else "v")
        if self.execution.has_tie:
            statement = statement.renamed(dict.fromkeys(statement.defines[1:], UNUSED))
        self.execution.name_results(statement, result)
        (self.setup if self._in_setup else self.body).append(statement)
        for name in () if self._in_setup else statement.reads:
            self.loose_ends.pop(name, None)
        for name in statement.defines:
            y = self.execution.values[name]
            if self._in_setup:
                self.execution.pass_in(name)
            elif y.is_complex():
                self.add(Statement("torch.view_as_real", [{"tensor": name}]))
                continue
            else:
                self.loose_ends[name] = None
            # Dynamo can do little with a tensor whose shape it does not know.
            if y.numel() and not self.execution.reads_values:
                self.pool.append(y)

    def program(self, returns: list[str]) -> Program:
        """Return the program so far, which `tidied` has yet to rid of the inputs that nothing reads."""
        tensors = {
            name: Tensor(x.dtype.name, x.shape, data=b"" if name in self._constants else None)
            for name, x in self.arrays.items()
        }
        return Program(
            tensors=tensors, setup=self.setup, body=self.body, returns=returns, settings=self.settings
        )

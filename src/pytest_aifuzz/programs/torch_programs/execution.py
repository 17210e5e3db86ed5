"""Runs statements in eager, one at a time, and refuses each that has no single right answer."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import torch
from torch.utils._pytree import tree_leaves

from ...core.case import Array
from ..torch import semantics
from ..torch.undefined import UndefinedDetector
from .printing import expression
from .program import UNUSED, Statement
from .spelling import SET_ITEM, VIEWS, VIEWS_IF_THEY_CAN, operator_of

#: The arguments of ATen operators that hold a value of the tensor's own dtype.
_SCALARS = ("other", "min", "max", "value", "fill_value", "alpha", "self", "threshold", "min_val", "max_val")


class NoSingleAnswer(Exception):
    """A compiler may rightly give another result than eager does. The text says why."""


def memory_of(x: torch.Tensor) -> int:
    """Return a number that is the same for all views of one tensor."""
    return int(x.untyped_storage()._cdata)


def _addresses(x: torch.Tensor) -> Array:
    """Return where in its memory each element starts."""
    places = np.array(x.storage_offset())
    for extent, stride in zip(x.shape, x.stride(), strict=True):
        places = places[..., None] + np.arange(extent) * stride
    return np.asarray(places * x.element_size()).ravel()


def overlaps_itself(x: torch.Tensor) -> bool:
    """Say whether several elements have one address, as after `expand`."""
    return not x.is_contiguous() and len(np.unique(_addresses(x))) < x.numel()


class _Watcher(UndefinedDetector):
    """Also notes writes whose result depends on the order of the elements, and keeps what they overwrite."""

    def __init__(self, known: set[int]) -> None:
        """`known` is the memory of the program's own values, as opposed to an operator's temporaries."""
        super().__init__(filler=1)
        self.overwritten: list[tuple[torch.Tensor, torch.Tensor]] = []
        #: The shape of a result, or the way to it, depends on values.
        self.reads_values = False
        self._known = known

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        name = semantics.name_of(func)
        named = dict(zip((a.name for a in func._schema.arguments), args, strict=False)) | (kwargs or {})
        operands = [x for x in tree_leaves(list(named.values())) if isinstance(x, torch.Tensor)]
        for written in _written_by(func, named):
            if memory_of(written) in self._known:
                _require_separate(func, written, operands)
                self.overwritten.append((written, written.clone()))
        self.reason = self.reason or _open_arguments(name, named, operands)
        by_mask = name != "index" or any(x.dtype in (torch.bool, torch.uint8) for x in operands[1:])
        self.reads_values |= by_mask and torch.Tag.dynamic_output_shape in func.tags
        self.reads_values |= torch.Tag.data_dependent_output in func.tags and name != "local_scalar_dense"
        return super().__torch_dispatch__(func, types, args, kwargs)


def _written_by(func: Any, named: dict[str, Any]) -> Iterator[torch.Tensor]:
    if torch.Tag.inplace_view in func.tags:
        raise NoSingleAnswer(f"{semantics.name_of(func)} changes the shape of a tensor in place")
    for argument in func._schema.arguments:
        is_statistic = argument.name.startswith("running_") and named.get("training")
        if is_statistic or (argument.alias_info and argument.alias_info.is_write):
            yield from (x for x in tree_leaves(named.get(argument.name)) if isinstance(x, torch.Tensor))


def _require_separate(func: Any, written: torch.Tensor, operands: list[torch.Tensor]) -> None:
    """Raise `NoSingleAnswer` if the operator may read an element that it has already written."""
    name = semantics.name_of(func)
    if overlaps_itself(written):
        raise NoSingleAnswer(f"{name} writes to a tensor that overlaps itself")
    others = [x for x in operands if memory_of(x) == memory_of(written)]
    others.pop(next(place for place, x in enumerate(others) if x is written))
    for other in others:
        mine, theirs = _addresses(written), _addresses(other)
        in_step = torch.Tag.pointwise in func.tags and other.shape == written.shape and (mine == theirs).all()
        if not in_step and np.isin(theirs, mine).any():
            raise NoSingleAnswer(f"{name} reads memory that it writes to")


def _open_arguments(name: str, named: dict[str, Any], operands: list[torch.Tensor]) -> str:
    """Return why the arguments break a condition that eager does not check, or nothing."""
    boundaries = named.get("sorted_sequence", named.get("boundaries"))
    if isinstance(boundaries, torch.Tensor) and boundaries.numel():
        if named.get("sorter") is not None:
            boundaries = boundaries.gather(-1, named["sorter"])
        if (boundaries[..., 1:] < boundaries[..., :-1]).any():
            return f"the boundaries of {name} are not sorted"
    for dtype in {x.dtype for x in operands} & {torch.uint8, torch.int8, torch.int16, torch.int32}:
        limits = torch.iinfo(dtype)
        if any(
            type(named.get(key)) is int and not limits.min <= named[key] <= limits.max for key in _SCALARS
        ):
            return f"a scalar of {name} is outside the range of {dtype}"
    return ""


class Execution:
    """The values of a program so far, and which of them may be written to."""

    def __init__(self) -> None:
        self.values: dict[str, torch.Tensor] = {}
        #: The memory that statements have written to.
        self.written: set[int] = set()
        #: Of the latest statement: it has written, its indices are one choice among equal elements, and its shapes
        #: depend on values.
        self.has_written = self.has_tie = self.reads_values = False
        self._inputs: set[int] = set()
        #: Memory of which it is not certain what else shares it.
        self._uncertain: set[int] = set()
        #: The values that overlap themselves, and all views of them.
        self._repeating: set[str] = set()

    def define(self, name: str, x: torch.Tensor, is_constant: bool = False) -> None:
        """Add an input, or a constant. A model that wrote to one of those would give other outputs in its next run."""
        self.values[name] = x
        (self._uncertain if is_constant else self._inputs).add(memory_of(x))

    def pass_in(self, name: str) -> None:
        """Note that a value of the caller's is an argument. One that overlaps itself cannot be written back."""
        if name in self._repeating:
            self._uncertain.add(memory_of(self.values[name]))

    def is_input(self, x: torch.Tensor) -> bool:
        """Say whether a value is an input, or a view of one."""
        return memory_of(x) in self._inputs

    def is_writable(self, name: str) -> bool:
        return name not in self._repeating and memory_of(self.values[name]) not in self._uncertain

    def call(self, statement: Statement, require: Callable[[Any], None] = lambda results: None) -> Any:
        """Return the statement's result, without naming it. After an error, all values are as they were.

        `require` gets the result and all that has been written, and may raise an error of its own.
        """
        watcher = _Watcher({memory_of(self.values[name]) for name in statement.reads})
        code = compile(
            expression(statement), "<statement>", "exec" if statement.target == SET_ITEM else "eval"
        )
        try:
            with watcher:
                result = eval(code, {"torch": torch}, self.values)
            if watcher.reason:
                raise NoSingleAnswer(watcher.reason)
            written = {memory_of(x) for x, _ in watcher.overwritten}
            if any(memory_of(self.values[n]) in written and not self.is_writable(n) for n in statement.reads):
                raise NoSingleAnswer("it writes to a constant, or to a tensor that may or may not be a view")
            require([result, *(x for x, _ in watcher.overwritten)])
        except Exception:
            for x, before in reversed(watcher.overwritten):
                x.copy_(before)
            raise
        self.written |= written
        self.has_written, self.has_tie = bool(written), bool(watcher.tie)
        self.reads_values = watcher.reads_values
        return result

    def name_results(self, statement: Statement, result: Any) -> None:
        """Keep the result of `call` under the statement's names."""
        if statement.results is None:
            return
        is_unpacked = isinstance(statement.results, list)
        names = statement.results if isinstance(statement.results, list) else [statement.results]
        for name, y in zip(names, result if is_unpacked else [result], strict=True):
            if name == UNUSED:
                continue
            if self.has_tie and y.dtype == torch.int64 and name != names[0]:
                raise NoSingleAnswer(
                    f"{operator_of(statement.target)} may choose any of several equal elements"
                )
            self._note_sharing(statement, name, y)
            self.values[name] = y

    def _note_sharing(self, statement: Statement, name: str, y: torch.Tensor) -> None:
        operator, operands = operator_of(statement.target), statement.reads
        shared = [each for each in operands if memory_of(self.values[each]) == memory_of(y)]
        if overlaps_itself(y) or not self._repeating.isdisjoint(shared):
            self._repeating.add(name)
        if operator in VIEWS_IF_THEY_CAN:
            if not self.is_input(source := self.values[operands[0]]):
                self._uncertain |= {memory_of(source), memory_of(y)}
        elif operator not in VIEWS and (shared or isinstance(statement.results, list)):
            self._uncertain.add(memory_of(y))

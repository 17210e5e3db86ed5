"""Makes a statement of one of the instances that stage load has recorded, with operands of the program."""

from __future__ import annotations

import functools
import random
import re
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import msgspec
import torch

from ....core.case import Array
from ....programs import changes
from ....programs.calls.call import Call
from ....programs.torch_programs.program import Statement
from ....programs.torch_programs.spelling import METHOD, is_operator, operator_of
from ...load.corpus import InstanceCorpus
from .builder import Builder, Invalid, dtype_of
from .catalogue import recorded_operators

_KEPT_INSTANCES = 60
_MOST_ELEMENTS = 1500
#: How often an instance is tried on a value of the program, before it gets its own operands.
_TRIES = 4
#: Eager does not check that the operands of these fit together, and reads or writes out of bounds if they do not.
_UNCHECKED = re.compile(
    r"^native_|(^|\.)(lu|ldl)_(unpack|solve)|embedding_bag|ctc_loss|unpool|_backward|segment_reduce"
)


class _Template(NamedTuple):
    """A recorded call, with the values of its tensors."""

    statement: Statement
    arrays: dict[str, Array]


class Instances:
    """The recorded instances, by operator. Those of one operator are read when it is first drawn."""

    def __init__(self, directory: Path | None) -> None:
        self._corpus = InstanceCorpus.load("torch", directory)
        self.targets = recorded_operators(self._corpus)
        self._templates = functools.cache(self._read)

    def _read(self, operator: str) -> list[_Template]:
        instances = [each for target in self.targets[operator] for each in self._corpus.instances(target)]
        random.Random(operator).shuffle(instances)
        found = []
        for instance in instances:
            call, arrays = msgspec.json.decode(instance.program, type=Call), instance.arrays()
            statement = Statement(call.target, call.args, call.kwargs)
            is_plain = set(statement.reads) == set(arrays) and not any("new" in part for part in call.walk())
            # Most operators have as many instances of empty tensors and scalars as of all others.
            is_wanted = (
                all(1 < x.size <= _MOST_ELEMENTS for x in list(arrays.values())[:1]) or len(instances) < 8
            )
            if is_plain and (is_wanted or instance.id % 8 == 0) and all(map(is_operator, call.names())):
                found.append(_Template(statement, arrays))
            if len(found) == _KEPT_INSTANCES:
                break
        return found

    def add(self, b: Builder, operator: str) -> None:
        """Append a statement of this operator, or raise `Invalid`."""
        if not (templates := self._templates(operator)):
            raise Invalid
        if _UNCHECKED.search(operator):
            statement, arrays = b.rng.choice(templates)
            return _add(b, statement, {name: _argument(b, x, x.dtype.name) for name, x in arrays.items()})
        for _ in range(_TRIES):
            with suppress(Invalid):
                return _on_a_value(b, b.rng.choice(templates))
        return _on_its_own_operands(b, b.rng.choice(templates))


def _on_a_value(b: Builder, template: _Template) -> None:
    """Give the instance an earlier value as its first operand. Those of the same shape follow suit."""
    first, *others = dict.fromkeys(template.statement.reads)
    old = template.arrays[first]
    same_rank, same_kind = b.chance(0.7), b.chance(0.6)
    x = b.pick(
        lambda x: (
            (x.ndim == old.ndim or not same_rank)
            and (x.is_floating_point() == (old.dtype.kind == "f") or not same_kind)
        )
    )
    if x is None:
        raise Invalid
    operands = {first: x}
    for name in others:
        array = template.arrays[name]
        dtype = dtype_of(x) if array.dtype == old.dtype else array.dtype.name
        if array.shape != old.shape:
            operands[name] = _argument(b, array, dtype)
        elif array.dtype == old.dtype:
            operands[name] = b.beside(x)
        else:
            operands[name] = b.of_shape(x.shape, dtype)
    _add(b, template.statement, operands)


def _on_its_own_operands(b: Builder, template: _Template) -> None:
    """Give the instance its recorded values, perhaps with a longer axis or in the program's dtype."""
    arrays = template.arrays
    first = arrays[template.statement.reads[0]]
    with suppress(Invalid):
        varied = dict(arrays)
        if tied := changes.tied_axes(arrays, b.rng):
            extent = b.one_of(*b.extents[:4])
            for name, axis in tied:
                varied[name] = changes.resized(varied[name], axis, extent, b.rng)
        dtype = b.dtype(floats=first.dtype.kind == "f")
        dtypes = {name: dtype if x.dtype == first.dtype else x.dtype.name for name, x in varied.items()}
        return _add(
            b, template.statement, {name: _argument(b, x, dtypes[name]) for name, x in varied.items()}
        )
    return _add(b, template.statement, {name: _argument(b, x, x.dtype.name) for name, x in arrays.items()})


def _argument(b: Builder, array: Array, dtype: str) -> torch.Tensor:
    """Return a new argument with recorded values, which may have a property that the operator needs."""
    if dtype != "bfloat16":
        array = array if array.dtype == dtype else changes.retyped(array, dtype)
        return b.given(array, is_data=array.dtype.name not in ("int64", "bool"))
    wide = b.given(changes.retyped(array, "float32"), is_data=False)
    with b.in_setup():
        return wide.bfloat16()


def _add(b: Builder, statement: Statement, operands: dict[str, torch.Tensor]) -> None:
    """Append the statement with these operands, now and then as the method that works in place."""
    statement = statement.renamed({name: b.name(x) for name, x in operands.items()})
    in_place = f"{METHOD}{operator_of(statement.target)}_"
    starts_with_tensor = statement.args[:1] == [{"tensor": statement.reads[0]}]
    if b.chance(0.15) and starts_with_tensor and is_operator(in_place):
        with suppress(Invalid):
            b.add(Statement(in_place, statement.args, statement.kwargs))
            return
    b.add(statement)

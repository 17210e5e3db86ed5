"""Variations of torch and Keras calls. A variant is valid if its library runs it."""

from __future__ import annotations

import random
import re
from collections.abc import Callable, Collection
from typing import Any

import msgspec
import numpy as np
from msgspec.structs import replace

from ....core.case import Array, Case, definition
from ....programs import changes, large
from ....programs.calls import call as calls
from ....programs.calls.call import DTYPES, Call, arrays_of, has_tensor, map_integers
from ....programs.calls.cases import accepted
from ..instance import Instance, data_dtypes
from . import Context

__all__ = ["DTYPES", "WEIGHTS", "dtypes", "enlarged", "template", "vary"]

Arrays = dict[str, Array]
#: An argument's place: the field of the call, and the index or keyword in it.
Place = tuple[str, Any]

#: The work of attention or a distance is the square of an extent, and no tensor of the call shows that.
_LONGEST = 2100
#: An exporter writes out each step of these.
_STEPWISE = re.compile(r"rnn|lstm|gru|bidirectional|timedistributed", re.IGNORECASE)


def template(instance: Instance) -> Case | None:
    try:
        call = msgspec.json.decode(instance.program, type=Call)
        return accepted(call, arrays_of(call, instance.arrays()))
    except (msgspec.MsgspecError, ValueError, TypeError, KeyError):
        return None


def dtypes(case: Case) -> Collection[str]:
    return data_dtypes(arrays_of(definition(case), case.inputs))


def vary(case: Case, name: str, context: Context) -> Case | None:
    call: Call = definition(case)
    before = arrays_of(call, case.inputs)
    arrays = dict(before)
    changed = _VARIATIONS[name][0](call, arrays, context)
    if changed == call and all(arrays[key] is x for key, x in before.items()):
        return None
    varied = accepted(replace(changed, outputs=None), arrays)
    # An integer was an axis if counting it from the end changes nothing.
    if varied and name == "axes" and not _same_results(varied, case):
        return None
    return varied


def enlarged(case: Case, elements: int, rng: random.Random) -> Case | None:
    call: Call = definition(case)
    arrays = arrays_of(call, case.inputs)
    tied = changes.tied_axes(arrays, rng)
    if not changes.can_probe(arrays, tied, elements) or _STEPWISE.search(call.target):
        return None
    # An operand that is sorted may have to be.
    free = [
        name
        for name, x in arrays.items()
        if x.ndim and x.dtype.kind == "f" and (np.sort(x) != x).any() and name in call.inputs
    ]

    def at(extent: int) -> Case | None:
        return accepted(call, arrays | changes.lengthened(arrays, tied, extent, rng, free))

    old = arrays[tied[0][0]].shape[tied[0][1]]
    if (probe := at(changes.PROBE)) is None:
        return None
    before, after = ([*each.inputs.values(), *each.expected] for each in (case, probe))
    if len(before) != len(after):
        return None
    most = changes.greatest_extent(
        old, [(x.size, y.size, elements) for x, y in zip(before, after, strict=True)]
    )
    return at(large.extent(rng, min(most, _LONGEST))) if most >= changes.PROBE else None


def _same_results(one: Case, other: Case) -> bool:
    return [y.tobytes() for y in one.expected] == [y.tobytes() for y in other.expected]


def _settings(call: Call) -> dict[Place, calls.Value]:
    """Return the arguments that hold no tensor."""
    found: dict[Place, calls.Value] = {}
    for field in ("init_args", "init_kwargs", "args", "kwargs"):
        values = getattr(call, field) or ()
        found |= {
            (field, key): v for key, v in (values.items() if isinstance(values, dict) else enumerate(values))
        }
    return {place: value for place, value in found.items() if not has_tensor(value)}


def _set(call: Call, place: Place, value: calls.Value) -> Call:
    """Return the call with this argument. It stays as it is if that would leave a gap or replace a tensor."""
    field, key = place
    values = getattr(call, field)
    if isinstance(values, dict):
        return replace(call, **{field: values | {key: value}})
    fits = values is not None and key <= len(values) and not has_tensor(values[key : key + 1])
    return replace(call, **{field: [*values[:key], value, *values[key + 1 :]]}) if fits else call


def _constants(call: Call, arrays: Arrays, context: Context) -> Call:
    """Turn some small inputs into constants, the first one seldom."""
    small = [name for name in call.inputs if arrays[name].size <= calls.MAX_CONSTANT_ELEMENTS]
    chosen = [name for name in small if context.rng.random() < (0.2 if name == call.inputs[0] else 0.7)]
    return replace(
        call, tensors=call.tensors | {n: replace(call.tensors[n], data=b"", free=()) for n in chosen}
    )


def _dtype(call: Call, arrays: Arrays, context: Context) -> Call:
    """Change the dtype of all data, or less often of one operand alone, which tests type promotion."""
    rng, old = context.rng, data_dtypes(arrays)
    new = rng.choice(context.dtypes or DTYPES)
    names = [name for name, x in arrays.items() if x.dtype.name in old and x.dtype.name != new]
    if names and not context.dtypes and rng.random() < 0.2:
        names = [rng.choice(names)]
    arrays |= {name: changes.retyped(arrays[name], new) for name in names}
    if names and call.library == "keras" and call.init_args is not None and new.startswith("float"):
        return _set(call, ("init_kwargs", "dtype"), new)
    return call


def _rank(call: Call, arrays: Arrays, context: Context) -> Call:
    arrays |= changes.new_rank(arrays, context.rng)
    return call


def _extents(call: Call, arrays: Arrays, context: Context) -> Call:
    arrays |= changes.new_extent(arrays, context.rng)
    return call


def _symbolic(call: Call, arrays: Arrays, context: Context) -> Call:
    """Leave some extents of the inputs unknown until the model runs."""
    free = changes.free_axes({name: arrays[name] for name in call.inputs}, context.rng)
    changed = {n: replace(call.tensors[n], free=tuple(a for other, a in free if other == n)) for n, _ in free}
    return replace(call, tensors=call.tensors | changed)


def _axes(call: Call, arrays: Arrays, context: Context) -> Call:
    """Count an argument that may be an axis from the other end."""
    rank = next(iter(arrays.values())).ndim
    if context.rng.random() < 0.15:
        rank += 1  # Operators such as `unsqueeze` count the axes of their result.

    def from_other_end(axis: int) -> int:
        if not -rank <= axis < rank:
            return axis
        return axis - rank if axis >= 0 else axis + rank

    settings = _settings(call)
    flipped = {place: map_integers(value, from_other_end) for place, value in settings.items()}
    changed = [(place, value) for place, value in flipped.items() if value != settings[place]]
    return _set(call, *context.rng.choice(changed)) if changed else call


def _attributes(call: Call, arrays: Arrays, context: Context) -> Call:
    """Take a value from another instance, or turn a switch."""
    rng, mine = context.rng, _settings(call)
    theirs = _settings(msgspec.json.decode(rng.choice(context.siblings).program, type=Call))
    options = [(place, value) for place, value in theirs.items() if mine.get(place, ...) != value]
    options += [(place, not value) for place, value in mine.items() if isinstance(value, bool)]
    return _set(call, *rng.choice(options)) if options else call


def _omission(call: Call, arrays: Arrays, context: Context) -> Call:
    """Leave out the last positional argument, an optional tensor, or a keyword."""
    options = [replace(call, args=call.args[:-1])] if len(call.args) > 1 else []
    options += [
        replace(call, args=[*call.args[:i], None, *call.args[i + 1 :]])
        for i, value in enumerate(call.args)
        if i > 1 and has_tensor(value)
    ]
    for field in ("kwargs", "init_kwargs"):
        given = getattr(call, field)
        options += [replace(call, **{field: {k: v for k, v in given.items() if k != key}}) for key in given]
    return context.rng.choice(options) if options else call


def _values(call: Call, arrays: Arrays, context: Context) -> Call:
    """Put edge values into up to two operands.

    Kernels do not check every index and length, so integers after the first operand are left alone.
    """
    data = [
        name
        for index, (name, x) in enumerate(arrays.items())
        if x.dtype.kind == "f" or (x.dtype.kind in "iu" and not index)
    ]
    for name in context.rng.sample(data, min(len(data), 2)):
        arrays[name] = changes.with_edges(arrays[name], context.rng)
    return call


#: Each may change the arrays in place.
_VARIATIONS: dict[str, tuple[Callable[[Call, Arrays, Context], Call], float]] = {
    "constants": (_constants, 1),
    "dtype": (_dtype, 2),
    "rank": (_rank, 1),
    "extents": (_extents, 1),
    "symbolic extents": (_symbolic, 1),
    "axes": (_axes, 1),
    "attributes": (_attributes, 2),
    "omissions": (_omission, 1),
    "values": (_values, 1),
}
WEIGHTS = {name: weight for name, (_, weight) in _VARIATIONS.items()}

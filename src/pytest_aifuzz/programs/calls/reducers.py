"""Ways to simplify a call. A compiler's run on one is slow, so there are few."""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence
from typing import TypeVar

import numpy as np
from msgspec.structs import replace

from ...core.case import Array, Case, definition
from ...core.format.reductions import LONGEST_SHORT, Reducer, Reduction
from .call import Call, arrays_of
from .cases import accepted

Detail = TypeVar("Detail")
Arrays = dict[str, Array]


def _reducer(
    details: Callable[[Call, Arrays], Sequence[Detail]],
    simplify: Callable[[Call, Arrays, list[Detail]], Call],
) -> Reducer:
    """Return a reducer from a function that lists the details of a call, and one that removes some of them.

    `simplify` may change the arrays in place.
    """

    def offer(case: Case) -> Reduction:
        call = definition(case)
        arrays = arrays_of(call, case.inputs)
        found = details(call, arrays)

        def build(kept: Collection[int]) -> Case | None:
            values = dict(arrays)
            simpler = simplify(
                call, values, [detail for index, detail in enumerate(found) if index not in kept]
            )
            result = accepted(simpler, values, case.origin)
            # Empty and non-finite results have bugs of their own, which the case must not drift into.
            return None if result is None or _oddities(result) - _oddities(case) else result

        return Reduction(len(found), build)

    return offer


def _oddities(case: Case) -> set[str]:
    """Return the ways in which the outputs of a case are unusual."""
    found = set()
    for y in case.expected:
        if not y.size:
            found.add("empty")
        elif not np.isfinite(y).all():
            found.add("not finite")
    return found


def _plain_tensors(call: Call, arrays: Arrays, names: list[str]) -> Call:
    """Make these tensors inputs of a static shape."""
    plain = {name: replace(call.tensors[name], free=(), data=None) for name in names}
    return replace(call, tensors=call.tensors | plain)


def _special_tensors(call: Call, arrays: Arrays) -> list[str]:
    """Return the tensors that have a symbolic extent, or are constants that no layer is made with."""
    fixed = {value.get("tensor") for value in call.walk(call=False)}
    return [name for name, t in call.tensors.items() if t.free or (t.data is not None and name not in fixed)]


def _drop_keywords(call: Call, arrays: Arrays, names: list[str]) -> Call:
    return replace(
        call,
        kwargs={key: value for key, value in call.kwargs.items() if key not in names},
        init_kwargs={key: value for key, value in call.init_kwargs.items() if key not in names},
    )


def _spare_outputs(call: Call, arrays: Arrays) -> range:
    """Return the indices of the outputs, if there is more than one."""
    count = len(call.outputs or ())
    return range(count if count > 1 else 0)


def _drop_outputs(call: Call, arrays: Arrays, indices: list[int]) -> Call:
    outputs = call.outputs or []
    return replace(
        call, outputs=[y for index, y in enumerate(outputs) if index not in indices] or outputs[:1]
    )


def _to_single(call: Call, arrays: Arrays, dtypes: list[str]) -> Call:
    """Cast the tensors of these dtypes to float32."""
    arrays |= {name: x.astype(np.float32) for name, x in arrays.items() if x.dtype.name in dtypes}
    return call


def _cropper(extent: int) -> Reducer:
    """Return a reducer that shortens all axes of one length together, to `extent`."""

    def crop(call: Call, arrays: Arrays, lengths: list[int]) -> Call:
        arrays |= {
            name: x[(..., *(slice(extent if n in lengths else None) for n in x.shape))]
            for name, x in arrays.items()
        }
        return call

    return _reducer(
        lambda _, arrays: sorted({n for x in arrays.values() for n in x.shape if n > extent}), crop
    )


def long_extents(case: Case) -> list[int]:
    call = definition(case)
    arrays = arrays_of(call, case.inputs) if isinstance(call, Call) else {}
    return sorted({n for x in arrays.values() for n in x.shape if n > LONGEST_SHORT})


def shortened(case: Case, old: int, new: int, last: bool) -> Case | None:
    """Return the case with all axes of one length cut to their first or `last` elements, if the library takes that."""
    part = slice(old - new, old) if last else slice(new)

    def crop(call: Call, arrays: Arrays, _: list[int]) -> Call:
        arrays |= {
            name: x[(..., *(part if n == old else slice(None) for n in x.shape))]
            for name, x in arrays.items()
        }
        return call

    return _reducer(lambda call, arrays: [old], crop)(case).build(())


def _rounder(digits: int) -> Reducer:
    """Return a reducer that rounds all floats at once."""

    def rounded(x: Array) -> Array:
        return np.asarray(x.astype(np.float64).round(digits), x.dtype)

    def details(call: Call, arrays: Arrays) -> list[list[str]]:
        names = [n for n, x in arrays.items() if x.dtype.kind == "f" and rounded(x).tobytes() != x.tobytes()]
        return [names] if names else []

    def round_all(call: Call, arrays: Arrays, groups: list[list[str]]) -> Call:
        arrays |= {name: rounded(arrays[name]) for group in groups for name in group}
        return call

    return _reducer(details, round_all)


STRUCTURAL = (
    _reducer(_special_tensors, _plain_tensors),
    _reducer(lambda call, _: [*call.init_kwargs, *call.kwargs], _drop_keywords),
    _reducer(_spare_outputs, _drop_outputs),
)
COSMETIC = (
    _reducer(
        lambda _, arrays: sorted({x.dtype.name for x in arrays.values()} & {"float16", "float64"}), _to_single
    ),
    _cropper(2),
    _rounder(0),
    _rounder(2),
)

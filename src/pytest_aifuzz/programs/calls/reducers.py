"""Ways to simplify a call. A compiler's run on one is slow, so there are few."""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence
from typing import TypeVar

import numpy as np
from msgspec.structs import replace

from ...core.case import Array, Case, definition
from ...core.format.reductions import Reducer, Reduction
from .call import Call, arrays_of
from .cases import accepted

Part = TypeVar("Part")
Arrays = dict[str, Array]


def _reducer(
    parts: Callable[[Call, Arrays], Sequence[Part]], simplify: Callable[[Call, Arrays, list[Part]], Call]
) -> Reducer:
    """`simplify` may change the arrays in place."""

    def offer(case: Case) -> Reduction:
        call = definition(case)
        arrays = arrays_of(call, case.inputs)
        found = parts(call, arrays)

        def build(kept: Collection[int]) -> Case | None:
            values = dict(arrays)
            simpler = simplify(call, values, [part for index, part in enumerate(found) if index not in kept])
            result = accepted(simpler, values, case.origin)
            # Empty and non-finite results have bugs of their own, which the case must not drift into.
            return None if result is None or _oddities(result) - _oddities(case) else result

        return Reduction(len(found), build)

    return offer


def _oddities(case: Case) -> set[str]:
    return {
        "empty" if not y.size else "finite" if np.isfinite(y).all() else "not finite" for y in case.expected
    } - {"finite"}


def _plain_tensors(call: Call, arrays: Arrays, names: list[str]) -> Call:
    plain = {name: replace(call.tensors[name], free=(), data=None) for name in names}
    return replace(call, tensors=call.tensors | plain)


def _special_tensors(call: Call, arrays: Arrays) -> list[str]:
    fixed = {value.get("tensor") for value in call.walk(call=False)}
    return [name for name, t in call.tensors.items() if t.free or (t.data is not None and name not in fixed)]


def _drop_keywords(call: Call, arrays: Arrays, names: list[str]) -> Call:
    return replace(
        call,
        kwargs={key: value for key, value in call.kwargs.items() if key not in names},
        init_kwargs={key: value for key, value in call.init_kwargs.items() if key not in names},
    )


def _drop_outputs(call: Call, arrays: Arrays, indices: list[int]) -> Call:
    outputs = call.outputs or []
    return replace(
        call, outputs=[y for index, y in enumerate(outputs) if index not in indices] or outputs[:1]
    )


def _to_single(call: Call, arrays: Arrays, dtypes: list[str]) -> Call:
    arrays |= {name: x.astype(np.float32) for name, x in arrays.items() if x.dtype.name in dtypes}
    return call


def _cropper(extent: int) -> Reducer:
    """Shorten all axes of one length together."""

    def crop(call: Call, arrays: Arrays, lengths: list[int]) -> Call:
        arrays |= {
            name: x[(..., *(slice(extent if n in lengths else None) for n in x.shape))]
            for name, x in arrays.items()
        }
        return call

    return _reducer(
        lambda _, arrays: sorted({n for x in arrays.values() for n in x.shape if n > extent}), crop
    )


def _rounder(digits: int) -> Reducer:
    def rounded(x: Array) -> Array:
        return np.asarray(x.astype(np.float64).round(digits), x.dtype)

    def parts(call: Call, arrays: Arrays) -> list[list[str]]:
        names = [n for n, x in arrays.items() if x.dtype.kind == "f" and rounded(x).tobytes() != x.tobytes()]
        return [names] if names else []

    def round_all(call: Call, arrays: Arrays, groups: list[list[str]]) -> Call:
        arrays |= {name: rounded(arrays[name]) for group in groups for name in group}
        return call

    return _reducer(parts, round_all)


STRUCTURAL = (
    _reducer(_special_tensors, _plain_tensors),
    _reducer(lambda call, _: [*call.init_kwargs, *call.kwargs], _drop_keywords),
    _reducer(lambda call, _: range(n if (n := len(call.outputs or ())) > 1 else 0), _drop_outputs),
)
COSMETIC = (
    _reducer(
        lambda _, arrays: sorted({x.dtype.name for x in arrays.values()} & {"float16", "float64"}), _to_single
    ),
    _cropper(2),
    _rounder(0),
    _rounder(2),
)

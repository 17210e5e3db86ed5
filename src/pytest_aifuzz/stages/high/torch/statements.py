"""Statements that are written to fit the program: one function for each kind in `catalogue.KINDS`.

A recorded instance seldom fits an earlier value in more than its rank, and none writes through a view.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np
import torch

from .builder import Builder, Invalid, dtype_of

_TENSOR_FIRST = ("fmod", "lt", "gt", "eq", "ne", "ge")


def _unary(b: Builder, op: str) -> None:
    x = b.value()
    getattr(x, op)(*sorted([b.scalar(x), b.scalar(x)]) if op == "clamp" else ())


def _binary(b: Builder, op: str) -> None:
    x, options = b.value(), dict[str, Any]()
    takes_numbers = not op.startswith(("maximum", "minimum", "logical"))
    other = b.scalar() if takes_numbers and b.chance(0.35) else b.beside(x)
    if op in ("add", "sub") and b.chance(0.15):
        options["alpha"] = b.scalar(x)
    if op == "div" and b.chance(0.4):
        options["rounding_mode"] = b.one_of("floor", "trunc")
    if (
        b.chance(0.15) and not options and op not in _TENSOR_FIRST
    ):  # Only a function can have a Python number or a smaller tensor first.
        getattr(torch, op)(other, x)
    else:
        getattr(x, op)(other, **options)


def _mask(b: Builder, x: torch.Tensor) -> torch.Tensor:
    return b.of_shape(x.shape[b.one_of(0, 0, 1) :], "bool")


def _selection(b: Builder, op: str) -> None:
    x = b.value()
    if op == "where":
        torch.where(_mask(b, x), x, b.scalar(x) if b.chance(0.4) else b.beside(x))
    else:
        x.masked_fill(_mask(b, x), b.scalar(x))


def _cast(b: Builder, op: str) -> None:
    b.value().to(getattr(torch, b.any_dtype()))


def _reduction(b: Builder, op: str) -> None:
    x, options = b.value(least=1), dict[str, Any]()
    if b.chance(0.7) or op == "logsumexp":
        takes_several = op in ("sum", "mean", "amax", "amin", "var", "std", "logsumexp") and b.chance(0.3)
        options["dim"] = b.rng.sample(range(x.ndim), b.rng.randint(1, x.ndim)) if takes_several else b.axis(x)
        options |= {"keepdim": True} if b.chance(0.45) and op != "count_nonzero" else {}
    if op in ("sum", "mean", "prod") and b.chance(0.15):
        options["dtype"] = getattr(torch, b.any_dtype())
    if op in ("var", "std") and b.chance(0.5):
        options["correction"] = b.one_of(0, 0, 2)
    getattr(x, op)(**options)


def _scan(b: Builder, op: str) -> None:
    x = b.value(least=1, floats="softmax" in op)
    getattr(x, op)(b.axis(x))


def _slice(b: Builder, extent: int) -> slice:
    start = b.rng.randrange(extent)
    stop = b.one_of(None, None, b.rng.randint(start + 1, extent))
    return slice(b.one_of(start, start - extent) or None, stop, b.one_of(None, None, None, 2, 3))


def _basic_index(b: Builder, x: torch.Tensor) -> tuple[Any, ...]:
    """Draw an index that gives a view."""
    extents = x.shape[: b.rng.randint(1, x.ndim)]
    parts = [b.one_of(slice(None), _slice(b, n), _slice(b, n), b.rng.randrange(-n, n)) for n in extents]
    parts[-1] = _slice(b, extents[-1]) if parts[-1] == slice(None) else parts[-1]
    return tuple(parts)


def _other_shape(b: Builder, x: torch.Tensor) -> list[int]:
    """Draw a shape with as many elements: with two axes joined, one split, or all in another order."""
    shape, axis = list(x.shape), b.rng.randrange(x.ndim)
    factors = [n for n in range(2, min(shape[axis], 17)) if shape[axis] % n == 0]
    if factors and b.chance(0.5):
        shape[axis : axis + 1] = [b.one_of(*factors), -1][:: b.one_of(1, -1)]
    elif b.chance(0.6):
        shape[axis : axis + 2] = [-1]
    else:
        b.rng.shuffle(shape)
    return shape


def view_of(b: Builder, op: str, x: torch.Tensor) -> Any:
    """Return a view of a tensor that has an axis. `reshape` and `flatten` may give a copy."""
    axis = b.axis(x)
    extent, order = x.shape[axis], b.rng.sample(range(x.ndim), x.ndim)
    start = b.rng.randrange(extent)
    arguments: dict[str, Callable[[], tuple[Any, ...]]] = {
        "transpose": lambda: (order[0], order[-1]),
        "permute": lambda: (order,),
        "view": lambda: (_other_shape(b, x),),
        "reshape": lambda: (_other_shape(b, x),),
        "unsqueeze": lambda: (axis,),
        "expand": lambda: (
            [*[2] * b.one_of(0, 1), *(b.one_of(*b.extents[:3]) if n == 1 else n for n in x.shape)],
        ),
        "select": lambda: (axis, start),
        "narrow": lambda: (axis, start, b.rng.randint(1, extent - start)),
        "diagonal": lambda: (b.one_of(0, 0, 1, -1), order[0], order[-1]),
        "unfold": lambda: (axis, b.rng.randint(1, min(extent, 4)), b.one_of(1, 2, 3)),
        "split": lambda: (math.ceil(extent / b.one_of(2, 3)), axis),
        "chunk": lambda: (b.one_of(2, 3), axis),
        "unbind": lambda: (axis,),
    }
    if op == "unbind" and extent > 4:
        raise Invalid
    return x[_basic_index(b, x)] if op == "getitem" else getattr(x, op)(*arguments.get(op, tuple)())


def _view(b: Builder, op: str) -> None:
    view_of(b, op, b.value(least=2 if op in ("transpose", "t", "permute", "diagonal") else 1))


def _movement(b: Builder, op: str) -> None:
    x = b.value(least=2 if op in ("tril", "triu") else 1)
    axis = b.axis(x)
    if op in ("cat", "stack"):
        others = [
            b.of_shape(x.shape, b.any_dtype() if b.chance(0.1) else dtype_of(x))
            for _ in range(b.one_of(1, 1, 2))
        ]
        getattr(torch, op)(b.rng.sample([x, *others], len(others) + 1), axis)
    elif op == "pad":
        widths = [b.one_of(0, 1, 1, 2, -1) for _ in range(2 * b.rng.randint(1, min(x.ndim, 2)))]
        options = b.one_of({}, {"value": b.scalar(x)}, {"mode": b.one_of("reflect", "replicate", "circular")})
        torch.nn.functional.pad(x, widths, **options)
    else:
        arguments = {
            "flip": ([axis],),
            "roll": (b.one_of(1, -1, 2, 3), axis),
            "repeat": ([b.one_of(1, 1, 2, 3) for _ in x.shape],),
            **dict.fromkeys(("tril", "triu"), (b.one_of(0, 0, 1, -1),)),
        }
        getattr(x, op)(*arguments.get(op, ()))


def _places(b: Builder, extent: int, unique: bool) -> torch.Tensor:
    """Return places along an axis, which are often as many as that has."""
    return b.indices(extent, (b.one_of(extent, extent, b.rng.randint(1, extent)),), unique or b.chance(0.4))


def _places_of_each(b: Builder, x: torch.Tensor, axis: int, unique: bool) -> torch.Tensor:
    """Return the index of `gather` and `scatter`, which has a place for each element."""
    numpy, extent = np.random.default_rng(b.rng.getrandbits(64)), x.shape[axis]
    places = numpy.random(x.shape).argsort(axis) if unique else numpy.integers(0, extent, x.shape)
    return b.given(places.take(range(b.one_of(extent, b.rng.randint(1, extent))), axis), is_data=False)


def _lookup(b: Builder, op: str) -> None:
    x = b.value(least=1)
    axis = b.rng.randrange(x.ndim)
    if op == "gather":
        x.gather(axis, _places_of_each(b, x, axis, unique=False))
    elif op == "index_select":
        x.index_select(axis, _places(b, x.shape[axis], unique=False))
    else:
        x[(*[slice(None)] * axis, _places(b, x.shape[axis], unique=False))]


def _factory(b: Builder, op: str) -> None:
    x = b.value(least=1)
    if op == "arange":
        start, step = b.one_of(0, 0, 1, 3), b.one_of(1, 1, 2)
        torch.arange(start, start + step * x.shape[-1], step, dtype=x.dtype)
    elif op == "full":
        torch.full(x.shape, b.scalar(x), dtype=x.dtype)
    else:
        getattr(torch, op)(x, *[b.scalar(x)] * (op == "full_like"))


def _product(b: Builder, op: str) -> None:
    x = b.value(least=1, most=4)
    batch = x.shape[:-2] if b.chance(0.4) else ()
    x.matmul(b.of_shape((*batch, x.shape[-1], b.one_of(*b.extents[:4])), dtype_of(x)))


def _destination(b: Builder, least: int = 0) -> torch.Tensor:
    """Return a value to write to. A write to an input has to reach the caller, so those are favoured."""
    of_input = b.chance(0.6)
    found = b.pick(
        lambda x: (
            x.ndim >= least
            and b.execution.is_writable(b.name(x))
            and (b.execution.is_input(x) or not of_input)
        )
    )
    return b.value(least) if found is None else found


def _update(b: Builder, op: str) -> None:
    x = _destination(b)
    if op == "copy_":
        x.copy_(b.beside(x))
    elif op in ("add_", "sub_", "mul_"):
        getattr(x, op)(b.scalar(x) if b.chance(0.25) else b.beside(x, promotes=b.chance(0.3)))
    elif op == "masked_fill_":
        x.masked_fill_(_mask(b, x), b.scalar(x))
    else:
        getattr(x, op)(*[b.scalar(x)] * (op in ("fill_", "clamp_")))


def _assign(b: Builder, x: torch.Tensor) -> None:
    """Assign to a view of a tensor, to some places along an axis, or where a mask says."""
    way, axis = (
        b.one_of("view", "view", "places", "places", "places", "mask"),
        b.one_of(0, b.rng.randrange(x.ndim)),
    )
    if way == "mask":
        x[b.of_shape(x.shape, "bool")] = b.scalar(x)
        return
    if way == "view":
        index = _basic_index(b, x)
        shape = np.broadcast_to(0, x.shape)[index].shape
    else:
        index = (*[slice(None)] * axis, _places(b, x.shape[axis], unique=True))
        shape = (*x.shape[:axis], len(index[-1]), *x.shape[axis + 1 :])
    x[index] = b.scalar(x) if b.chance(0.15) else b.of_shape(shape, dtype_of(x), but=x)


def _indexed(b: Builder, op: str) -> None:
    """Write to some places of a tensor, or of a copy of it."""
    x = _destination(b, least=1) if op.endswith("_") or op == "setitem" else b.value(least=1)
    name, axis = op.removesuffix("_"), b.rng.randrange(x.ndim)

    def source(shape: Any) -> torch.Tensor:
        return b.of_shape(shape, dtype_of(x), but=x)

    def along(count: int) -> torch.Tensor:
        return source((*x.shape[:axis], count, *x.shape[axis + 1 :]))

    if name == "setitem":
        _assign(b, x)
    elif name == "index_put":
        accumulates = b.chance(0.5)
        places = _places(b, x.shape[0], unique=not accumulates)
        getattr(x, op)((places,), source((len(places), *x.shape[1:])), accumulate=accumulates)
    elif name.startswith("index_"):
        places = _places(b, x.shape[axis], unique=name == "index_copy")
        getattr(x, op)(axis, places, b.scalar(x) if name == "index_fill" else along(len(places)))
    elif name == "select_scatter":
        x.select_scatter(
            source((*x.shape[:axis], *x.shape[axis + 1 :])), axis, b.rng.randrange(x.shape[axis])
        )
    elif name == "slice_scatter":
        part = _slice(b, x.shape[axis])
        x.slice_scatter(along(len(range(x.shape[axis])[part])), axis, part.start, part.stop, part.step or 1)
    else:
        places = _places_of_each(b, x, axis, unique=name == "scatter")
        options = {"reduce": b.one_of("sum", "prod", "mean", "amax", "amin"), "include_self": b.chance(0.6)}
        values = b.scalar(x) if name == "scatter" and b.chance(0.3) else source(places.shape)
        getattr(x, op)(axis, places, values, **options if name == "scatter_reduce" else {})


WRITERS: dict[str, Callable[[Builder, str], None]] = {
    "unary": _unary,
    "binary": _binary,
    "selection": _selection,
    "cast": _cast,
    "reduction": _reduction,
    "scan": _scan,
    "view": _view,
    "movement": _movement,
    "lookup": _lookup,
    "factory": _factory,
    "product": _product,
    "update": _update,
    "indexed write": _indexed,
    "indexed copy": _indexed,
}

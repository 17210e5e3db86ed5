"""Writes loads, offsets and masks of many forms. Triton derives from their arithmetic how far it may vectorise."""

from __future__ import annotations

import math
from collections.abc import Callable

from ....programs.triton.trees import along
from ....programs.triton.values import STORED_DTYPES
from .draft import Draft, Shape, Site, typed

_POWERS = (2, 4, 8, 16)


def permutation(draft: Draft, extent: int) -> str:
    """Return a row that has each index below `extent` once."""
    row, step = f"tl.arange(0, {extent})", min(draft.pick(*_POWERS), extent)
    return draft.pick(
        *[row] * 5,
        f"({extent - 1} - {row})",
        f"({row} ^ {draft.rng.randrange(extent)})",
        f"(({row} + {draft.pick(1, step, extent // 2)}) % {extent})",
        f"({row} % {step} * {extent // step} + {row} // {step})",
    )


def _step(draft: Draft, site: Site, row: str, top: int) -> tuple[str, int]:
    """Apply one operation to a row of indices from 0 to about `top`. Return the new row, and its own `top`."""
    c, k = draft.pick(*_POWERS, *_POWERS, 32, 64, 3, 6, 12, 24), draft.pick(*_POWERS, 1, 3, 32)
    forms: list[Callable[[], tuple[str, int]]] = [
        lambda: (f"{row} + {draft.number('o', k)}", top + k),
        lambda: (f"{row} + {draft.scalar(site)} * {c}", top + 16 * c),
        lambda: (f"{row} * {draft.pick(1, 2, 3)}", 3 * top),
        lambda: (f"{row} // {draft.number('d', c)}", top // c),
        lambda: (f"{row} % {draft.number('m', c)}", c),
        lambda: (f"{row} // {c} * {c * draft.pick(1, 2)} + {row} % {draft.pick(c, k)}", 2 * top + c + k),
        lambda: (f"({row} - {k}) % {c} + {c}", 2 * c),
        lambda: (f"({row} - {k}) // {c} + {k}", top + k),
        lambda: (f"{top} - {row}", top),
        lambda: (f"{row} {draft.pick('^', '|', '&')} {draft.pick(c, c - 1, k)}", top + c + k),
        lambda: (f"{row} & ~{c - 1}", top),
        lambda: (f"{row} {draft.pick('>>', '<<')} {draft.pick(0, 1, 2)}", 4 * top),
        lambda: (
            f"tl.{draft.pick('minimum', 'maximum')}({row}, {draft.number('b', draft.pick(c, k))})",
            top + c + k,
        ),
        lambda: (f"tl.where({comparison(draft, row, top)}, {row}, {draft.pick(k, f'{row} + {k}')})", top + k),
        lambda: (f"tl.abs({row} - {c})", top + c),
        lambda: (f"{row} + {row}", 2 * top),
        lambda: (f"{row}.to({draft.pick('tl.int64', 'tl.int64', 'tl.int16', 'tl.uint8', 'tl.uint32')})", top),
        lambda: (f"{row}.to(tl.int8).to(tl.int32) + 128", 255),
    ]
    new, new_top = draft.pick(*forms)()
    return f"({new})", new_top


def indices(draft: Draft, site: Site, extent: int) -> tuple[str, int]:
    """Return a row of indices that are not negative, and about the largest of them."""
    start = draft.pick(0, 0, 0, 0, 0, 4, 16, extent)
    row, top = f"tl.arange({start}, {start + extent})", start + extent - 1
    if draft.chance(0.06):
        return f"tl.load({draft.input('int32', below=extent + 3)} + {row})", extent + 3
    for _ in range(draft.pick(0, 0, 1, 1, 2, 3)):
        row, top = _step(draft, site, row, top)
    if row.startswith("tl.arange(0") and extent >= 4 and draft.chance(0.15):
        row = (
            f"tl.max_contiguous(tl.multiple_of({row} + {draft.scalar(site)} * {extent}, {extent}), {extent})"
        )
        top += 2 * extent
    return row, top


def comparison(draft: Draft, row: str, top: int) -> str:
    bound = draft.number("n", draft.pick(draft.ragged(top + 1), (top + 1) // 2, 4, 8, 16, 0))
    symbol = draft.pick("<", "<", "<", "<=", ">", ">=", "!=", "==")
    return f"({row} {symbol} {bound})" if draft.chance(0.7) else f"({bound} {symbol} {row})"


def mask(draft: Draft, site: Site, shape: Shape) -> str:
    """Return truth values that broadcast to a shape."""

    def row(axis: int) -> tuple[str, int]:
        plain = f"tl.arange(0, {shape[axis]})", shape[axis] - 1
        text, top = indices(draft, site, shape[axis]) if draft.chance(0.4) else plain
        return along(text, axis, len(shape)), top

    def term() -> str:
        if not shape or draft.chance(0.1):
            return f"({draft.condition(site)})"
        if len(shape) > 1 and draft.chance(0.2):
            return f"({row(len(shape) - 2)[0]} {draft.pick('>=', '<', '<=', '!=')} {row(len(shape) - 1)[0]})"
        return comparison(draft, *row(draft.rng.randrange(len(shape))))

    match draft.rng.randrange(8):
        case 0 | 1:
            return f"({term()} & {term()})"
        case 2:
            return f"({term()} {draft.pick('|', '^')} {draft.pick('', '~')}{term()})"
    return term()


def _rearranged_offsets(draft: Draft, site: Site, shape: Shape, is_unique: bool) -> str:
    """Return offsets that are computed as one row, and then reshaped and perhaps permuted."""
    size, order = math.prod(shape), draft.rng.sample(range(len(shape)), len(shape))
    row = permutation(draft, size) if is_unique else indices(draft, site, size)[0]
    reshaped = f"tl.reshape({row}, {[shape[order.index(axis)] for axis in range(len(shape))]})"
    return reshaped if order == sorted(order) else f"tl.permute({reshaped}, {order})"


def offsets(draft: Draft, site: Site, shape: Shape, is_unique: bool = False) -> tuple[str, int]:
    """Return the offsets of a block with its axes in any order in memory, and how many elements that spans."""
    if len(shape) > 1 and draft.chance(0.15):
        return _rearranged_offsets(draft, site, shape, is_unique), math.prod(shape)
    order, stride, terms = list(range(len(shape)))[::-1], draft.pick(1, 1, 1, 1, 1, 1, 2), {}
    if draft.chance(0.35):
        draft.rng.shuffle(order)
    is_plain = draft.chance(0.4)
    for axis in order:
        extent = shape[axis]
        if is_plain:
            row = f"tl.arange(0, {extent})"
        else:
            row = permutation(draft, extent) if is_unique else indices(draft, site, extent)[0]
        terms[axis] = along(row, axis, len(shape)) + (
            f" * {draft.number('stride', stride)}" if stride > 1 else ""
        )
        stride = stride * extent + draft.pick(0, 0, 0, 0, 1, 4, 16)
    parts = [terms[axis] for axis in sorted(terms)] or ["0"]
    if len(shape) > 1 and not is_unique and draft.chance(0.15):
        return _step(draft, site, f"({' + '.join(parts)})", stride)[0], stride
    return f"({' + '.join(parts)})" if draft.chance(0.6) else " + ".join(parts), stride


def load(draft: Draft, site: Site, shape: Shape | None = None, dtype: str = "", pointer: str = "") -> str:
    """Return a load of a block, by default of the site's shape and dtype. Within a loop, it moves on in each round."""
    shape, dtype = site.shape if shape is None else shape, dtype or site.dtype
    stored = dtype if dtype in STORED_DTYPES and (pointer or not draft.chance(0.12)) else draft.dtype()
    if not pointer:
        places, span = offsets(draft, site, shape)
        moves = [
            f"{counter} * {draft.pick(span, 16, *shape[-1:], 1)}"
            for counter in site.counters
            if draft.chance(0.85)
        ]
        pointer = " + ".join([draft.input(stored), *moves, places])
    keywords = []
    if draft.chance(0.45):
        keywords += [
            f"mask={mask(draft, site, shape)}",
            f"other={draft.pick('0', '0', draft.literal(stored))}",
        ]
    if draft.chance(0.06):
        keywords.append(draft.pick("cache_modifier='.cg'", "eviction_policy='evict_last'", "volatile=True"))
    return f"tl.load({', '.join([pointer, *keywords])})" + (f".to({typed(dtype)})" if stored != dtype else "")


def descriptor(draft: Draft, buffer: str, block: Shape, tiles: Shape) -> str:
    """Return a descriptor of a buffer that holds so many blocks along each axis, of which the last may be ragged."""
    draft.aligned.add(buffer)
    whole = [extent * count for extent, count in zip(block, tiles, strict=True)]
    strides = [1]
    for extent in whole[:0:-1]:
        strides.insert(0, strides[0] * extent)
    shape = ", ".join(
        draft.number("n", draft.ragged(extent) if draft.chance(0.4) else extent) for extent in whole
    )
    return f"tl.make_tensor_descriptor({buffer}, [{shape}], {strides}, {list(block)})"

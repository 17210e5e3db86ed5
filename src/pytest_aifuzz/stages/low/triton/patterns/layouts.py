"""Patterns that move elements between threads, and so make conversions of layouts to remove or to lower."""

from __future__ import annotations

from .....programs.triton.trees import along
from .....programs.triton.values import is_float
from .. import addresses
from ..draft import Draft, Site, factors, need, typed
from .pattern import combined, operand, pattern

REMOVE_CONVERSIONS = "tritongpu-remove-layout-conversions"
_REDUCTIONS = ("sum", "max", "min")


def _axis(draft: Draft, site: Site) -> int:
    need(site.shape)
    return draft.rng.randrange(len(site.shape))


@pattern(REMOVE_CONVERSIONS, weight=2)
def in_another_shape(draft: Draft, site: Site) -> str:
    """Reshape and permute the block, compute with it there, and bring it back to its shape."""
    need(site.size > 1)
    shape = site.shape if draft.chance(0.35) else factors(draft.rng, site.size, draft.pick(1, 2, 2, 3, 3, 4))
    order = draft.rng.sample(range(len(shape)), len(shape))
    moved = Site(draft.name("t"), tuple(shape[axis] for axis in order), site.dtype, {}, site.counters)
    value = site.name if shape == site.shape else f"tl.reshape({site.name}, {list(shape)})"
    lines = [moved.assign(value if order == sorted(order) else f"tl.permute({value}, {order})")]
    if draft.chance(0.6):
        lines.append(moved.assign(combined(draft, site.dtype, moved.name, addresses.load(draft, moved))))
    back = [order.index(axis) for axis in range(len(order))]
    if shape == site.shape and len(shape) > 1 and draft.chance(0.7):
        return "\n".join([*lines, site.assign(f"tl.permute({moved.name}, {back})")])
    return "\n".join([*lines, site.assign(f"tl.reshape({moved.name}, {list(site.shape)})")])


@pattern(REMOVE_CONVERSIONS, weight=0.5)
def with_own_transpose(draft: Draft, site: Site) -> str:
    need(len(site.shape) > 1 and site.shape[-1] == site.shape[-2])
    return site.assign(combined(draft, site.dtype, site.name, f"tl.trans({site.name})"))


@pattern(REMOVE_CONVERSIONS, weight=2)
def reduce_and_broadcast(draft: Draft, site: Site) -> str:
    axis, name = _axis(draft, site), draft.name("r")
    function = draft.pick(
        "sum", "sum", "max", "min", "argmax", "argmin", "max" if is_float(site.dtype) else "xor_sum"
    )
    if "arg" not in function and draft.chance(0.2):
        return f"{name} = tl.{function}({site.name})\n{site.assign(combined(draft, site.dtype, site.name, name))}"
    if draft.chance(0.5) or len(site.shape) == 1:
        line, spread = f"{name} = tl.{function}({site.name}, axis={axis}, keep_dims=True)", name
    else:
        line, spread = f"{name} = tl.{function}({site.name}, axis={axis})", f"tl.expand_dims({name}, {axis})"
    return (
        f"{line}\n{site.assign(combined(draft, site.dtype, site.name, f'{spread}.to({typed(site.dtype)})'))}"
    )


@pattern(REMOVE_CONVERSIONS)
def expand_and_reduce(draft: Draft, site: Site) -> str:
    need(site.shape and site.size <= 1024 and len(site.shape) < 4)
    axis, extent = draft.rng.randint(0, len(site.shape)), draft.pick(2, 4, max(2, 256 // site.size))
    shape = (*site.shape[:axis], extent, *site.shape[axis:])
    wide = Site(draft.name("t"), shape, site.dtype, {}, site.counters)
    other = addresses.load(
        draft, wide, tuple(n if i == axis else draft.pick(1, n) for i, n in enumerate(shape))
    )
    line = wide.assign(combined(draft, site.dtype, f"tl.expand_dims({site.name}, {axis})", other))
    return f"{line}\n{site.assign(f'tl.{draft.pick(*_REDUCTIONS)}({wide.name}, axis={axis})')}"


@pattern(REMOVE_CONVERSIONS)
def join_and_split(draft: Draft, site: Site) -> str:
    need(site.shape and site.size <= 2048)
    pair, one, other = draft.name("t"), draft.name("t"), draft.name("t")
    joined = (
        f"{draft.pick('tl.join', 'tl.join', 'tl.interleave', 'tl.cat')}({site.name}, {operand(draft, site)})"
    )
    rank = len(site.shape)
    split = draft.pick(
        f"tl.reshape({pair}, {[*site.shape, 2]})",
        f"tl.permute(tl.reshape({pair}, {[2, *site.shape]}), {[*range(1, rank + 1), 0]})",
    )
    return f"{pair} = {joined}\n{one}, {other} = tl.split({split})\n{site.assign(combined(draft, site.dtype, one, other))}"


@pattern(REMOVE_CONVERSIONS)
def running_sum(draft: Draft, site: Site) -> str:
    axis, reverse = _axis(draft, site), draft.pick("", "", ", reverse=True")
    if site.shape[axis] > 64 or draft.chance(0.6):
        return site.assign(f"tl.cumsum({site.name}, axis={axis}{reverse})")
    # This is associative, but not commutative: it carries the last flagged value on.
    draft.helpers["carry"] = (
        "def carry(a, a_flag, b, b_flag):\n    return tl.where(b_flag, b, a), a_flag | b_flag"
    )
    flags = f"{addresses.load(draft, site)} > 1"
    scanned = f"tl.associative_scan(({site.name}, {flags}), {axis}, carry{reverse})"
    return site.assign(f"{scanned}[0]")


@pattern(REMOVE_CONVERSIONS, "tritongpu-optimize-thread-locality")
def gather(draft: Draft, site: Site) -> str:
    axis = _axis(draft, site)
    extent = site.shape[axis]
    places = f"{draft.input('int32', below=extent)} + {addresses.offsets(draft, site, site.shape)[0]}"
    computed = along(addresses.permutation(draft, extent), axis, len(site.shape))
    index = draft.pick(f"tl.load({places})", f"tl.broadcast_to({computed}, {list(site.shape)})")
    if draft.chance(0.3) and site.size <= 1024:
        wider = (*site.shape[:axis], extent * draft.pick(2, 4), *site.shape[axis + 1 :])
        picked = f"tl.gather({addresses.load(draft, site, wider)}, {index}, {axis})"
        return site.assign(combined(draft, site.dtype, site.name, picked))
    return site.assign(f"tl.gather({site.name}, {index}, {axis})")


@pattern(REMOVE_CONVERSIONS, weight=0.4)
def flip_or_sort(draft: Draft, site: Site) -> str:
    axis = _axis(draft, site)
    need(site.size <= 512 and 1 < site.shape[axis] <= 32)
    if axis == len(site.shape) - 1 and site.shape[axis] <= 16 and draft.chance(0.6):
        return site.assign(f"tl.sort({site.name}, descending={draft.chance(0.5)})")
    return site.assign(f"tl.flip({site.name}, {axis})")


@pattern(REMOVE_CONVERSIONS, weight=0.4)
def histogram(draft: Draft, site: Site) -> str:
    axis = _axis(draft, site)
    bins = site.shape[axis]
    need(bins <= 128 and site.size <= 1024)
    values = f"tl.ravel(({site.name}.to(tl.float32) * 4).to(tl.int32) & {bins - 1})"
    mask = (
        f", mask=tl.arange(0, {site.size}) < {draft.number('n', draft.ragged(site.size))}"
        if draft.chance(0.4)
        else ""
    )
    counts = along(f"tl.histogram({values}, {bins}{mask})", axis, len(site.shape))
    return site.assign(f"{site.name} + {counts}.to({typed(site.dtype)})")


@pattern(REMOVE_CONVERSIONS, weight=0.7)
def mask_in_another_layout(draft: Draft, site: Site) -> str:
    """Reshape, transpose or count truth values, which registers and shared memory hold in ways of their own."""
    need(site.size > 1)
    shape = factors(draft.rng, site.size, draft.pick(1, 2, 3))
    order = draft.rng.sample(range(len(shape)), len(shape))
    flags = draft.pick(
        f"({site.name} > 0)", f"({addresses.mask(draft, site, site.shape)} & ({site.name} != 1))"
    )
    moved = f"tl.reshape(tl.permute(tl.reshape({flags}, {list(shape)}), {order}), {list(site.shape)})"
    counted = (
        f"tl.{draft.pick('sum', 'max')}({moved}.to(tl.int32), axis={_axis(draft, site)}, keep_dims=True)"
    )
    pointers = f"{draft.input(site.dtype)} + {addresses.offsets(draft, site, site.shape)[0]}"
    loaded = f"tl.load({pointers}, mask={moved}, other={site.name})"
    return site.assign(draft.pick(f"tl.where({moved}, {site.name}, 1)", f"{site.name} + {counted}", loaded))

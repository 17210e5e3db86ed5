"""Patterns that access memory: for coalescing, vectorising, and AMD's buffer instructions."""

from __future__ import annotations

from .....programs.triton.values import STORED_DTYPES, bits_of, is_float
from .. import addresses
from ..draft import Draft, Site, need
from .pattern import combined, pattern

COALESCE = "tritongpu-coalesce"


def _own_pointers(draft: Draft, site: Site, buffer: str) -> str:
    """Return pointers that differ for each element, each program and each round of the loops around the site."""
    places, span = addresses.offsets(draft, site, site.shape, is_unique=True)
    number = draft.program_number()
    for counter in site.counters:
        number = f"({number} * 6 + {counter})"
    return f"{buffer} + {number} * {span} + {places}"


@pattern(COALESCE, weight=3)
def strided_load(draft: Draft, site: Site) -> str:
    return site.assign(combined(draft, site.dtype, site.name, addresses.load(draft, site)))


@pattern(COALESCE)
def broadcast_load(draft: Draft, site: Site) -> str:
    shape = tuple(draft.pick(1, extent) for extent in site.shape) if draft.chance(0.8) else ()
    return site.assign(combined(draft, site.dtype, site.name, addresses.load(draft, site, shape)))


@pattern(COALESCE, weight=1.5)
def second_store(draft: Draft, site: Site) -> str:
    need(site.dtype in STORED_DTYPES)
    mask = f", mask={addresses.mask(draft, site, site.shape)}" if draft.chance(0.6) else ""
    return f"tl.store({_own_pointers(draft, site, draft.output(site.dtype))}, {site.name}{mask})"


@pattern(COALESCE, weight=0.5)
def through_memory(draft: Draft, site: Site) -> str:
    """Store the block, and load it again in another order after a barrier."""
    need(site.dtype in STORED_DTYPES and not site.counters)
    start = f"{draft.output(site.dtype)} + {draft.program_number()} * {site.size}"
    places = [f"tl.reshape({addresses.permutation(draft, site.size)}, {list(site.shape)})" for _ in range(2)]
    again = site.assign(f"tl.load({start} + {places[1]})")
    return f"tl.store({start} + {places[0]}, {site.name})\ntl.debug_barrier()\n{again}"


@pattern(COALESCE)
def atomic(draft: Draft, site: Site) -> str:
    need(site.dtype in STORED_DTYPES and (is_float(site.dtype) or bits_of(site.dtype) >= 32))
    names = [
        "add",
        "add",
        *["max", "min"] * (bits_of(site.dtype) > 16),
        *["xor", "or"] * (not is_float(site.dtype)),
    ]
    keywords = f", mask={addresses.mask(draft, site, site.shape)}" if draft.chance(0.5) else ""
    keywords += draft.pick("", "", ", sem='relaxed'")
    function, buffer = f"tl.atomic_{draft.pick(*names)}", draft.output(site.dtype)
    if draft.chance(0.35) and "mask" not in keywords:
        before = f"{function}({_own_pointers(draft, site, buffer)}, {site.name}{keywords})"
        return site.assign(combined(draft, site.dtype, site.name, before))
    return f"{function}({buffer} + {addresses.offsets(draft, site, site.shape)[0]}, {site.name}{keywords})"


@pattern("triton-combine")
def select_of_load(draft: Draft, site: Site) -> str:
    need(site.dtype in STORED_DTYPES)
    mask, places = draft.name("mask"), addresses.offsets(draft, site, site.shape)[0]
    condition = draft.pick(addresses.mask(draft, site, site.shape), draft.condition(site))
    loaded = f"tl.load({draft.input(site.dtype)} + {places}, mask={mask}{draft.pick('', ', other=1')})"
    return f"{mask} = {condition}\n{site.assign(f'tl.where({mask}, {loaded}, {site.name})')}"


@pattern("triton-combine", "tritonamdgpu-canonicalize-pointers")
def pointer_chain(draft: Draft, site: Site) -> str:
    """Move pointers in several steps, forward and back, by offsets of several widths, and choose between two."""
    need(site.dtype in STORED_DTYPES)
    name, back = draft.name("p"), draft.pick(1, 4, 16, 64)
    places = addresses.offsets(draft, site, site.shape)[0]
    lines = [f"{name} = {draft.input(site.dtype)} + {draft.number('o', 2 * back)} + {places}"]
    steps = [
        f"{name} + {back}",
        f"{name} - {draft.number('o', back)}",
        f"{name} + {draft.number('o', -back)}",
        f"{name} + ({draft.scalar(site)}).to(tl.int64)",
        f"{name} + tl.full({list(site.shape)}, {draft.pick(3, 100, 120)}, {draft.pick('tl.int8', 'tl.int32', 'tl.int64')})",
        f"tl.where({addresses.mask(draft, site, site.shape)}, {name}, {name} + {back})",
    ]
    lines += [f"{name} = {draft.pick(*steps)}" for _ in range(draft.pick(1, 2, 3))]
    if draft.chance(0.3):
        lines.append(f"if {draft.condition(site)}:\n    {name} = {draft.pick(*steps)}")
    loaded = addresses.load(draft, site, pointer=name)
    return "\n".join([*lines, site.assign(combined(draft, site.dtype, site.name, loaded))])


@pattern("triton-rewrite-tensor-descriptor-to-pointer", "triton-nvidia-tma-lowering", weight=0.5)
def described_load(draft: Draft, site: Site) -> str:
    need(site.dtype in STORED_DTYPES and site.shape and site.shape[-1] * bits_of(site.dtype) >= 128)
    need(max(site.shape) <= 256)
    name, rank = draft.name("descriptor"), len(site.shape)
    made = addresses.descriptor(draft, draft.input(site.dtype), site.shape, (3, *[1] * (rank - 1)))
    loaded = f"{name}.load([{draft.scalar(site)} * {site.shape[0]}{', 0' * (rank - 1)}])"
    return f"{name} = {made}\n{site.assign(combined(draft, site.dtype, site.name, loaded))}"

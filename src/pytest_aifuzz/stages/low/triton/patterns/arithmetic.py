"""Patterns of arithmetic on each element: for peepholes, and for the lowering of conversions and functions."""

from __future__ import annotations

from .....programs.triton.values import bits_of, is_float, is_signed
from .. import addresses
from ..draft import Draft, Site, need, typed
from .pattern import combined, operand, pattern

CANONICALIZER = "canonicalize"


@pattern(CANONICALIZER)
def identity(draft: Draft, site: Site) -> str:
    """Arithmetic that a peephole may remove, or that looks as if it could."""
    v, c = site.name, draft.pick(2, 3, 4)
    forms = [
        f"{v} * 1 + 0",
        f"({v} + {c}) - {c}",
        f"{v} + ({v} - {v})",
        f"tl.where({v} == {v}, {v}, 0)",
        f"tl.abs({v})",
    ]
    forms += [f"tl.maximum(tl.minimum({v}, {c}), 1)", f"tl.clamp({v}, 1, {c})", f"tl.where({v} > 1, {v}, 1)"]
    if is_float(site.dtype) or is_signed(site.dtype):
        forms += [f"-(-{v})", f"0 - {v}", f"tl.clamp({v}, -{c}, {c})"]
    if not is_float(site.dtype):
        forms += [
            f"{v} * {c} // {c}",
            f"{v} // {c} * {c}",
            f"{v} % {c}",
            f"{v} << 2 >> 2",
            f"~{v} & {c}",
            f"{v} >> 1",
        ]
    return site.assign(draft.pick(*forms))


@pattern(CANONICALIZER, weight=1.5)
def conversions(draft: Draft, site: Site) -> str:
    """Convert to other dtypes, perhaps compute there, and convert back."""
    name, dtype = draft.name("t"), draft.dtype()
    value = f"tl.abs({site.name})" if dtype.startswith("uint") and is_float(site.dtype) else site.name
    if (
        is_float(site.dtype)
        and draft.allows("float8_e5m2")
        and site.dtype != "float64"
        and draft.chance(0.25)
    ):
        narrow = draft.pick("tl.float8e5", "tl.float8e5" if draft.target == "cuda:80" else "tl.float8e4nv")
        return site.assign(f"{site.name}.to({narrow}).to({typed(site.dtype)})")
    other = Site(name, site.shape, dtype, {}, site.counters)
    lines = [other.assign(f"{value}.to({typed(dtype)})")]
    if draft.chance(0.6):
        lines.append(other.assign(combined(draft, dtype, name, addresses.load(draft, other))))
    return "\n".join([*lines, site.assign(f"{name}.to({typed(site.dtype)})")])


@pattern(CANONICALIZER, weight=0.4)
def bits(draft: Draft, site: Site) -> str:
    need(is_float(site.dtype) and bits_of(site.dtype) > 8)
    integer = typed(f"{draft.pick('int', 'uint')}{bits_of(site.dtype)}")
    whole = f"({site.name} + 0.125).to({integer}, bitcast=True)"
    return site.assign(
        f"({whole} {draft.pick('^ 64', '| 3', '>> 2 << 2')}).to({typed(site.dtype)}, bitcast=True)"
    )


@pattern("triton-reorder-broadcast")
def arithmetic_on_broadcast(draft: Draft, site: Site) -> str:
    need(site.shape)
    narrow = tuple(draft.pick(1, extent) for extent in site.shape)
    spread = f"tl.broadcast_to({addresses.load(draft, site, narrow)}, {list(site.shape)})"
    splat = f"tl.full({list(site.shape)}, {addresses.load(draft, site, ())}, {typed(site.dtype)})"
    changed = draft.pick(f"{spread} * 2", f"{spread} + {splat}", f"{splat} * {splat}", f"tl.abs({spread})")
    return site.assign(combined(draft, site.dtype, site.name, changed))


@pattern(CANONICALIZER)
def selection(draft: Draft, site: Site) -> str:
    other, mask = operand(draft, site), addresses.mask(draft, site, site.shape)
    on_data = f"({site.name} {draft.pick('<', '>=', '==', '!=')} {draft.literal(site.dtype)})"
    test = draft.pick(mask, on_data, f"({mask} {draft.pick('&', '|', '^')} {on_data})")
    counted = f"{site.name} + {test}.to({typed(site.dtype)})"
    return site.assign(draft.pick(f"tl.where({test}, {site.name}, {other})", counted))


@pattern(CANONICALIZER, weight=0.7)
def indices_as_data(draft: Draft, site: Site) -> str:
    """Compute with offsets. Triton leaves out the work for elements that it takes to be equal."""
    need(site.shape)
    places = addresses.offsets(draft, site, site.shape)[0]
    return site.assign(
        combined(
            draft, site.dtype, site.name, f"(({places}) % {draft.pick(4, 7, 16)}).to({typed(site.dtype)})"
        )
    )


@pattern(CANONICALIZER, weight=0.7)
def function(draft: Draft, site: Site) -> str:
    need(is_float(site.dtype))
    v = site.name if site.dtype == "float64" else f"{site.name}.to(tl.float32)"
    small, positive = f"tl.clamp({v}, -4.0, 4.0)", f"(tl.abs({v}) + 1)"
    forms = [f"tl.{name}({small})" for name in ("exp", "exp2", "sigmoid", "erf", draft.pick("sin", "cos"))]
    forms += [f"tl.{name}({positive})" for name in ("log", "log2", "sqrt", "rsqrt")]
    forms += [f"tl.floor({v})", f"tl.ceil({v})", f"tl.fma({v}, {v}, {v})", f"{v} / {positive}", f"{v} / 4"]
    return site.assign(draft.pick(*forms))

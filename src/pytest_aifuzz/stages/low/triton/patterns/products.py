"""Patterns with `dot`: for the choice of matrix instructions, their operands and accumulators, and prefetching."""

from __future__ import annotations

from .....programs.triton.targets import is_amd
from .....programs.triton.values import bits_of, is_float
from .. import addresses
from ..draft import Draft, Shape, Site, block, need, typed
from ..seeds import DOT_DTYPES, FLOATS, accumulator_dtype, dot_options
from .control_flow import PIPELINERS, loop, stages
from .pattern import pattern

ACCELERATORS = ("tritongpu-accelerate-matmul", "tritonamdgpu-accelerate-matmul")


def _operand_dtype(draft: Draft, site: Site) -> str:
    need(
        len(site.shape) in (2, 3)
        and 16 <= site.size <= 4096
        and site.size // (site.shape[-1] * site.shape[-2]) <= 4
    )
    return draft.dtype(*FLOATS) if is_float(site.dtype) else draft.dtype(*DOT_DTYPES)


def _depth(draft: Draft, dtype: str) -> int:
    """Draw the number of terms. NVIDIA's instructions take at least 32 bytes of them."""
    least = 1 if is_amd(draft.target) else 256 // bits_of(dtype)
    return max(least, draft.pick(2, 4, 8, 16, 16, 16, 32, 32, 64))


def _matrix(draft: Draft, site: Site, shape: Shape, dtype: str) -> str:
    """Return a matrix that is loaded as it is, or as its transpose."""
    if draft.chance(0.25):
        return f"tl.trans({addresses.load(draft, site, (*shape[:-2], shape[-1], shape[-2]), dtype)})"
    return addresses.load(draft, site, shape, dtype)


def _factors(draft: Draft, site: Site, dtype: str, k: int) -> tuple[list[str], str]:
    """Return statements that load two matrices, and those as the operands of a `dot` with the site's shape."""
    *batch, m, n = site.shape
    left, right = draft.name("a"), draft.name("b")
    lines = [
        f"{left} = {_matrix(draft, site, (*batch, m, k), dtype)}",
        f"{right} = {_matrix(draft, site, (*batch, k, n), dtype)}",
    ]
    if dtype == "float16" and k >= 32 and draft.allows("float8_e5m2") and draft.chance(0.3):
        narrow = draft.pick("tl.float8e5", "tl.float8e5" if draft.target == "cuda:80" else "tl.float8e4nv")
        return lines, f"{left}.to({narrow}), {right}.to({narrow})"
    return lines, f"{left}, {right}"


@pattern(*ACCELERATORS, "triton-combine", weight=1.5)
def added_product(draft: Draft, site: Site) -> str:
    dtype = _operand_dtype(draft, site)
    (lines, factors), options = _factors(draft, site, dtype, _depth(draft, dtype)), dot_options(draft, dtype)
    own = f"{site.name}.to({typed(accumulator_dtype(dtype))})"
    result = draft.pick(f"tl.dot({factors}, {own}{options})", f"{own} + tl.dot({factors}{options})")
    return "\n".join([*lines, site.assign(result)])


@pattern(*ACCELERATORS, "tritongpu-optimize-dot-operands", weight=1.5)
def as_factor(draft: Draft, site: Site) -> str:
    dtype = _operand_dtype(draft, site)
    *batch, m, n = site.shape
    own, options, least = (
        f"{site.name}.to({typed(dtype)})",
        dot_options(draft, dtype),
        32 if dtype == "int8" else 16,
    )
    if draft.chance(0.5):
        need(least <= n <= 64)
        return site.assign(f"tl.dot({own}, {_matrix(draft, site, (*batch, n, n), dtype)}{options})")
    need(least <= m <= 64)
    return site.assign(f"tl.dot({_matrix(draft, site, (*batch, m, m), dtype)}, {own}{options})")


@pattern(*PIPELINERS, "tritongpu-prefetch", "tritongpu-optimize-accumulator-init", weight=2)
def product_in_loop(draft: Draft, site: Site) -> str:
    dtype = _operand_dtype(draft, site)
    head, inner = loop(draft, site, *draft.pick([], [], [stages(draft)]))
    depth, wide, acc = _depth(draft, dtype), typed(accumulator_dtype(dtype)), draft.name("acc")
    lines, factors = _factors(draft, inner, dtype, depth)
    start = draft.pick(f"tl.zeros({list(site.shape)}, dtype={wide})", f"{site.name}.to({wide})")
    before, step = [f"{acc} = {start}"], f"{acc} = tl.dot({factors}, {acc}{dot_options(draft, dtype)})"
    if draft.chance(0.2):  # One factor is the same in each round.
        name = lines.pop(0).partition(" = ")[0]
        before.append(f"{name} = {_matrix(draft, site, (*site.shape[:-1], depth), dtype)}")
    reset = f"{acc} = tl.zeros_like({acc})"
    use = inner.assign(f"{site.name} + {acc}.to({typed(site.dtype)})")
    body = draft.pick(
        *[[step]] * 3,
        [block(f"if {draft.condition(inner)}", step)],
        [block(f"if {draft.condition(inner)}", reset), step],
        [step, block(f"if {draft.condition(inner)}", use, reset)],
        [step, f"{acc} = tl.where({draft.condition(inner)}, {acc}, 0)"],
        draft.pick([step, use], [use, step]),
        [step, step],
    )
    return "\n".join([*before, block(head, *lines, *body), use])


@pattern("triton-combine", weight=0.4)
def product_by_broadcast(draft: Draft, site: Site) -> str:
    """A product of matrices that is written as a sum, which Triton turns into a `dot`."""
    need(len(site.shape) == 2 and min(site.shape) >= 16 and site.size <= 512)
    (m, n), left, right = site.shape, draft.name("a"), draft.name("b")
    lines = [
        f"{left} = {addresses.load(draft, site, (m, 16))}",
        f"{right} = {addresses.load(draft, site, (16, n))}",
    ]
    return "\n".join(
        [*lines, site.assign(f"{site.name} + tl.sum({left}[:, :, None] * {right}[None, :, :], axis=1)")]
    )


@pattern(*ACCELERATORS, weight=0.4)
def product_in_half_precision(draft: Draft, site: Site) -> str:
    need(_operand_dtype(draft, site) == "float16" or (is_float(site.dtype) and draft.allows("float16")))
    lines, factors = _factors(draft, site, "float16", 16)
    accumulator = draft.pick("", f", {site.name}.to(tl.float16)")
    return "\n".join(
        [*lines, site.assign(f"{site.name} + tl.dot({factors}{accumulator}, out_dtype=tl.float16)")]
    )

"""The model-written seeds: kernels as people write them. Each function draws sizes and dtypes, and returns a body.

No two programs of a grid write to one element, except by an atomic operation.
"""

from __future__ import annotations

from collections.abc import Callable

from ....programs.triton import trees
from ....programs.triton.values import bits_of, is_float
from . import addresses
from .draft import Draft, Site, factors, need, typed

FLOATS = ("float16", "bfloat16", "float32", "float64")
DOT_DTYPES = (*FLOATS, "int8")
SEEDS: dict[str, Callable[[Draft], str]] = {}


def _seed(function: Callable[[Draft], str]) -> Callable[[Draft], str]:
    SEEDS[function.__name__] = function
    return function


def accumulator_dtype(dtype: str) -> str:
    return dtype if bits_of(dtype) == 64 else "float32" if is_float(dtype) else "int32"


def _row(draft: Draft, *blocks: int) -> str:
    """Start a kernel over one ragged axis. It defines `offsets` and `mask`."""
    size = draft.constexpr("BLOCK", draft.pick(*blocks))
    draft.grid = (draft.pick(1, 2, 3),)
    n = draft.argument("n", size * (draft.grid[0] - 1) + draft.ragged(size))
    return f"offsets = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)\nmask = offsets < {n}"


def _tile(draft: Draft) -> tuple[str, int, int]:
    """Start a kernel over the tiles of a ragged matrix. It defines `rows`, `columns` and `mask`."""
    m, n = draft.pick(
        (4, 16), (8, 64), (16, 16), (16, 32), (32, 16), (32, 32), (64, 8), (64, 16), (2, 128), (64, 32)
    )
    draft.constexpr("BLOCK_M", m), draft.constexpr("BLOCK_N", n)
    draft.grid = (draft.pick(1, 2), draft.pick(1, 1, 2))
    height, width = (
        (count - 1) * size + draft.ragged(size) for count, size in zip(draft.grid, (m, n), strict=True)
    )
    lines = f"""
rows = tl.program_id(0) * BLOCK_M + tl.arange(0, BLOCK_M)
columns = tl.program_id(1) * BLOCK_N + tl.arange(0, BLOCK_N)
mask = (rows[:, None] < {draft.argument("m", height)}) & (columns[None, :] < {draft.argument("n", width)})"""
    return lines, height, width


@_seed
def elementwise(draft: Draft) -> str:
    dtype = draft.dtype()
    result = draft.pick("a + b", "a * b + a", "tl.maximum(a, b)", "tl.where(a > b, a - b, b)")
    return f"""{_row(draft, 16, 64, 128, 256, 512, 1024)}
a = tl.load({draft.input(dtype)} + offsets, mask=mask, other=0)
b = tl.load({draft.input(dtype)} + offsets, mask=mask, other=1)
c = {result}
tl.store({draft.output(dtype)} + offsets, c, mask=mask)"""


@_seed
def activation(draft: Draft) -> str:
    dtype = draft.dtype(*FLOATS)
    result = draft.pick(
        "a * tl.sigmoid(a)", "0.5 * a * (1 + tl.erf(a * 0.70710678))", "tl.log(1 + tl.exp(a))"
    )
    return f"""{_row(draft, 64, 128, 256, 512)}
a = tl.load({draft.input(dtype)} + offsets, mask=mask).to({typed(accumulator_dtype(dtype))})
b = {result}
tl.store({draft.output(dtype)} + offsets, b, mask=mask)"""


@_seed
def dequantise(draft: Draft) -> str:
    dtype, size = draft.dtype(*FLOATS), draft.constexpr("BLOCK", draft.pick(64, 256, 512))
    draft.grid = (draft.pick(1, 2),)
    return f"""
offsets = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
packed = tl.load({draft.input(draft.dtype("uint8", "int32"), below=256)} + offsets // 2)
nibbles = packed >> (offsets % 2 * 4).to(packed.dtype) & 15
scales = tl.load({draft.input(dtype)} + offsets // {draft.pick(16, 32, size)})
weights = (nibbles.to({typed(dtype)}) - 8) * scales
tl.store({draft.output(dtype)} + offsets, weights)"""


@_seed
def transpose(draft: Draft) -> str:
    (start, height, width), dtype = _tile(draft), draft.dtype()
    pointer = f"{draft.output(dtype)} + columns[:, None] * {draft.number('stride', height)} + rows[None, :]"
    return f"""{start}
a = tl.load({draft.input(dtype)} + rows[:, None] * {draft.number("stride", width)} + columns[None, :], mask=mask, other=0)
b = tl.trans(a)
tl.store({pointer}, b, mask=tl.trans(mask))"""


@_seed
def broadcast(draft: Draft) -> str:
    (start, _, width), dtype = _tile(draft), draft.dtype()
    stride = draft.argument("stride", width + draft.pick(0, 0, 3, 16))
    return f"""{start}
a = tl.load({draft.input(dtype)} + rows[:, None] * {stride} + columns[None, :], mask=mask, other=0)
scale = tl.load({draft.input(dtype)} + rows)
bias = tl.load({draft.input(dtype)} + columns)
b = a * scale[:, None] + bias[None, :]
tl.store({draft.output(dtype)} + rows[:, None] * {stride} + columns[None, :], b, mask=mask)"""


@_seed
def reshape(draft: Draft) -> str:
    dtype, size = draft.dtype(), draft.pick(32, 128, 256, 512, 1024, 2048)
    before, after = (factors(draft.rng, size, draft.pick(1, 2, 2, 3, 3, 4)) for _ in range(2))
    draft.grid, site = (draft.pick(1, 1, 2),), Site("a", before, dtype, {})
    places, span = addresses.offsets(draft, site, after, is_unique=True)
    return f"""
a = {addresses.load(draft, site)}
b = tl.reshape(a, {list(after)})
tl.store({draft.output(dtype)} + tl.program_id(0) * {span} + {places}, b)"""


@_seed
def embedding(draft: Draft) -> str:
    (start, height, width), dtype = _tile(draft), draft.dtype()
    return f"""{start}
tokens = tl.load({draft.input(draft.pick("int32", "int64"), below=9)} + rows, mask=rows < {height}, other=0)
a = tl.load({draft.input(dtype)} + tokens[:, None] * {draft.number("stride", width)} + columns[None, :], mask=mask, other=0)
tl.store({draft.output(dtype)} + rows[:, None] * {width} + columns[None, :], a, mask=mask)"""


@_seed
def rotary(draft: Draft) -> str:
    dtype, m, half = draft.dtype(*FLOATS), draft.pick(4, 16, 32), draft.pick(8, 16, 32)
    draft.grid = (draft.pick(1, 2),)
    return f"""
offsets = tl.program_id(0) * {2 * m * half} + {trees.plain_offsets((m, 2 * half))}
a = tl.load({draft.input(dtype)} + offsets)
cosine = tl.load({draft.input(dtype)} + {trees.plain_offsets((m, half))})
sine = tl.load({draft.input(dtype)} + {trees.plain_offsets((m, half))})
even, odd = tl.split(tl.reshape(a, [{m}, {half}, 2]))
b = tl.interleave(even * cosine - odd * sine, even * sine + odd * cosine)
tl.store({draft.output(dtype)} + offsets, b)"""


@_seed
def reduction(draft: Draft) -> str:
    dtype, shape = (
        draft.dtype(),
        factors(draft.rng, draft.pick(64, 256, 512, 1024, 2048), draft.pick(1, 2, 2, 3)),
    )
    axis = draft.rng.randrange(len(shape))
    rest, function = (
        shape[:axis] + shape[axis + 1 :],
        draft.pick("sum", "sum", "max", "min", "argmax", "argmin"),
    )
    draft.grid, site = (draft.pick(1, 2),), Site("a", shape, dtype, {})
    places, span = addresses.offsets(draft, site, rest, is_unique=True)
    return f"""
a = {addresses.load(draft, site)}
b = tl.{function}(a, axis={axis})
tl.store({draft.output("int32" if "arg" in function else dtype)} + tl.program_id(0) * {span} + {places}, b)"""


@_seed
def long_reduction(draft: Draft) -> str:
    dtype, m, n = draft.dtype(), draft.pick(1, 4, 16, 32), draft.pick(16, 32, 64)
    wide, length = accumulator_dtype(dtype), n * draft.pick(1, 2, 3) + draft.ragged(n)
    draft.grid, width = (draft.pick(1, 2),), draft.argument("n", length)
    update = draft.pick("total + tl.sum(a, axis=1)", "tl.maximum(total, tl.max(a, axis=1))")
    return f"""
rows = tl.program_id(0) * {m} + tl.arange(0, {m})
total = tl.zeros([{m}], dtype={typed(wide)})
for k in range(tl.cdiv({width}, {n})):
    columns = k * {n} + tl.arange(0, {n})
    pointers = {draft.input(dtype)} + rows[:, None] * {width} + columns[None, :]
    a = tl.load(pointers, mask=columns[None, :] < {width}, other=0).to({typed(wide)})
    total = {update}
tl.store({draft.output(dtype)} + rows, total)"""


@_seed
def scan(draft: Draft) -> str:
    (start, _, width), dtype = _tile(draft), draft.dtype()
    return f"""{start}
offsets = rows[:, None] * {draft.number("stride", width)} + columns[None, :]
a = tl.load({draft.input(dtype)} + offsets, mask=mask, other=0)
b = tl.cumsum(a, axis={draft.pick(0, 1)}{draft.pick("", "", ", reverse=True")})
tl.store({draft.output(dtype)} + offsets, b, mask=mask)"""


@_seed
def softmax(draft: Draft) -> str:
    dtype, size = draft.dtype(*FLOATS), draft.constexpr("BLOCK", draft.pick(32, 128, 256, 512))
    draft.grid, n = (draft.pick(1, 2, 3),), draft.argument("n", draft.ragged(size))
    return f"""
columns = tl.arange(0, BLOCK)
row = {draft.input(dtype)} + tl.program_id(0) * {n}
a = tl.load(row + columns, mask=columns < {n}, other=-100.0).to({typed(accumulator_dtype(dtype))})
powers = tl.exp(a - tl.max(a, axis=0))
b = powers / tl.sum(powers, axis=0)
tl.store({draft.output(dtype)} + tl.program_id(0) * {n} + columns, b, mask=columns < {n})"""


@_seed
def norm(draft: Draft) -> str:
    dtype, m, size = draft.dtype(*FLOATS), draft.pick(1, 2, 8, 16), draft.pick(32, 64, 128)
    draft.grid, n = (draft.pick(1, 2),), draft.argument("n", draft.ragged(size))
    centre = draft.pick("a", f"tl.where(mask, a - tl.sum(a, axis=1)[:, None] / {n}, 0.0)")
    return f"""
columns = tl.arange(0, {size})[None, :]
offsets = (tl.program_id(0) * {m} + tl.arange(0, {m}))[:, None] * {n} + columns
mask = columns < {n}
a = tl.load({draft.input(dtype)} + offsets, mask=mask, other=0.0).to({typed(accumulator_dtype(dtype))})
centred = {centre}
scale = tl.rsqrt(tl.sum(centred * centred, axis=1) / {n} + {draft.argument("eps", 1e-3)})
weight = tl.load({draft.input(dtype)} + columns, mask=mask, other=0.0)
b = centred * scale[:, None] * weight
tl.store({draft.output(dtype)} + offsets, b, mask=mask)"""


def dot_sizes(draft: Draft, dtype: str) -> tuple[int, int, int]:
    """Draw M, N and K of one `dot`."""
    m, n = draft.pick(
        (16, 16), (32, 32), (16, 64), (32, 16), (64, 16), (64, 32), (64, 64), (128, 16), (8, 32)
    )
    return m, n, draft.pick(32, 32, 64) if dtype == "int8" else draft.pick(16, 16, 32)


def dot_options(draft: Draft, dtype: str) -> str:
    """Draw the keywords of a `dot` on operands of this dtype."""
    if dtype != "float32":
        return ""
    precisions = ["ieee", "bf16x3", *(["tf32", "tf32x3"] if draft.target.startswith("cuda") else [])]
    return f", input_precision={draft.pick(*precisions)!r}" if draft.chance(0.3) else ""


@_seed
def matmul(draft: Draft) -> str:
    dtype = draft.dtype(*DOT_DTYPES)
    (m, n, k), wide = dot_sizes(draft, dtype), accumulator_dtype(dtype)
    draft.grid, length = (
        (draft.pick(1, 1, 2),),
        k * draft.pick(0, 1, 2, 3) + draft.pick(k, k, draft.ragged(k)),
    )
    depth = draft.argument("K", length)
    a_strides = draft.pick((depth, "1"), (depth, "1"), ("1", draft.argument("stride", m * draft.grid[0])))
    b_strides = draft.pick((draft.argument("stride", n), "1"), ("1", depth))
    masks = [f", mask=inner[{axes}] < {depth} - k * {k}, other=0" for axes in ("None, :", ":, None")]
    a_mask, b_mask = ("", "") if length % k == 0 and draft.chance(0.5) else masks
    options = dot_options(draft, dtype)
    return f"""
rows = tl.program_id(0) * {m} + tl.arange(0, {m})
columns = tl.arange(0, {n})
inner = tl.arange(0, {k})
left = {draft.input(dtype)} + rows[:, None] * {a_strides[0]} + inner[None, :] * {a_strides[1]}
right = {draft.input(dtype)} + inner[:, None] * {b_strides[0]} + columns[None, :] * {b_strides[1]}
acc = tl.zeros([{m}, {n}], dtype={typed(wide)})
for k in range(tl.cdiv({depth}, {k})):
    a = tl.load(left{a_mask})
    b = tl.load(right{b_mask})
    acc = {draft.pick(f"tl.dot(a, b, acc{options})", f"acc + tl.dot(a, b{options})")}
    left += {k} * {a_strides[1]}
    right += {k} * {b_strides[0]}
c = {draft.pick("acc", "tl.maximum(acc, 0)")}
tl.store({draft.output(draft.pick(dtype, wide))} + rows[:, None] * {n} + columns[None, :], c)"""


@_seed
def persistent_matmul(draft: Draft) -> str:
    dtype = draft.dtype(*DOT_DTYPES)
    (m, n, k), wide = dot_sizes(draft, dtype), accumulator_dtype(dtype)
    tiles, rounds = draft.pick(1, 2, 3), draft.pick(1, 2, 3)
    draft.grid = (draft.pick(1, 2),)
    need(m >= 16)
    options = draft.pick("", ", flatten=True", ", flatten=True")
    # Triton documents this option only for simple products on Blackwell.
    if draft.target == "cuda:100" and draft.chance(0.4):
        options += ", warp_specialize=True"
        draft.is_final = True
    is_transposed = draft.chance(0.5)
    right = ((n, k), (1, rounds)) if is_transposed else ((k, n), (rounds, 1))
    return f"""
left = {addresses.descriptor(draft, draft.input(dtype), (m, k), (tiles, rounds))}
right = {addresses.descriptor(draft, draft.input(dtype), *right)}
result = {addresses.descriptor(draft, draft.output(wide), (m, n), (tiles, 1))}
for tile in tl.range(tl.program_id(0), {draft.argument("tiles", tiles)}, {draft.grid[0]}{options}):
    acc = tl.zeros([{m}, {n}], dtype={typed(wide)})
    for k in range({draft.number("rounds", rounds)}):
        a = left.load([tile * {m}, k * {k}])
        b = {f"right.load([0, k * {k}]).T" if is_transposed else f"right.load([k * {k}, 0])"}
        acc = tl.dot(a, b, acc)
    result.store([tile * {m}, 0], acc)"""


@_seed
def attention(draft: Draft) -> str:
    dtype, m, n, d = (
        draft.dtype("float16", "bfloat16", "float32"),
        draft.pick(16, 32, 64),
        draft.pick(16, 32),
        draft.pick(16, 32),
    )
    draft.grid, length = (
        (draft.pick(1, 1, 2),),
        draft.argument("n", n * draft.pick(0, 1, 2) + draft.ragged(n)),
    )
    visible = draft.pick(f"keys[None, :] < {length}", "keys[None, :] <= rows[:, None]")
    return f"""
rows = tl.program_id(0) * {m} + tl.arange(0, {m})
features = tl.arange(0, {d})
q = tl.load({draft.input(dtype)} + rows[:, None] * {d} + features[None, :])
top = tl.full([{m}], -1000.0, dtype=tl.float32)
total = tl.zeros([{m}], dtype=tl.float32)
acc = tl.zeros([{m}, {d}], dtype=tl.float32)
for j in range(tl.cdiv({length}, {n})):
    keys = j * {n} + tl.arange(0, {n})
    key = tl.load({draft.input(dtype)} + keys[:, None] * {d} + features[None, :], mask=keys[:, None] < {length}, other=0.0)
    value = tl.load({draft.input(dtype)} + keys[:, None] * {d} + features[None, :], mask=keys[:, None] < {length}, other=0.0)
    scores = tl.where({visible}, tl.dot(q, tl.trans(key)) * 0.125, -1000.0)
    new_top = tl.maximum(top, tl.max(scores, axis=1))
    p = tl.exp2(scores - new_top[:, None])
    decay = tl.exp2(top - new_top)
    total = total * decay + tl.sum(p, axis=1)
    acc = tl.dot(p.to({typed(dtype)}), value, acc * decay[:, None])
    top = new_top
result = acc / total[:, None]
tl.store({draft.output(dtype)} + rows[:, None] * {d} + features[None, :], result)"""


@_seed
def atomics(draft: Draft) -> str:
    dtype = draft.dtype(*FLOATS, "int32", "int64", "uint32")
    operations = (
        ["add"] * 3 + ["max", "min"] * (bits_of(dtype) > 16) + ["and", "or", "xor"] * (not is_float(dtype))
    )
    start = _row(draft, 32, 128, 256, 512)
    bins = f"tl.load({draft.input('int32', below=11)} + offsets, mask=mask, other=0)"
    place = draft.pick(bins, "offsets % 16", "offsets // 4", "tl.arange(0, BLOCK)")
    return f"""{start}
a = tl.load({draft.input(dtype)} + offsets, mask=mask, other=0)
tl.atomic_{draft.pick(*operations)}({draft.output(dtype)} + {place}, a, mask=mask{draft.pick("", ", sem='relaxed'")})"""


@_seed
def branches(draft: Draft) -> str:
    dtype = draft.dtype()
    return f"""{_row(draft, 32, 128, 256)}
if tl.program_id(0) >= {draft.argument("programs", draft.pick(2, 3))}:
    return
a = tl.load({draft.input(dtype)} + offsets, mask=mask, other=0)
if tl.program_id(0) % 2 == {draft.pick(0, 1)}:
    b = a + tl.load({draft.input(dtype)} + offsets, mask=mask, other=0)
else:
    b = a * 2
tl.store({draft.output(dtype)} + offsets, b, mask=mask)"""


@_seed
def recurrence(draft: Draft) -> str:
    dtype, size = draft.dtype(), draft.constexpr("BLOCK", draft.pick(16, 64, 128, 512))
    draft.grid, steps = (draft.pick(1, 2),), draft.argument("steps", draft.pick(2, 3, 5))
    head, tail = draft.pick((f"for t in range({steps}):", ""), (f"t = 0\nwhile t < {steps}:", "\n    t += 1"))
    return f"""
offsets = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
state = tl.load({draft.input(dtype)} + offsets)
before = tl.zeros_like(state)
{head}
    a = tl.load({draft.input(dtype)} + t * {size} + offsets)
    following = before + a
    before = state
    state = following
    tl.store({draft.output(dtype)} + t * {size * draft.grid[0]} + offsets, state){tail}"""

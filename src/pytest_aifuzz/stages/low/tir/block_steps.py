"""Edits that become schedule steps on blocks and their buffers. See `edits` before changing a verb's docstring."""

from __future__ import annotations

import re
from collections.abc import Sequence

from ....programs.tir import nodes as n
from ....programs.tir import trees
from ....programs.tir.parser import SCOPES
from .edits import Edit, NotApplicable, verb
from .schedule_model import SPATIAL, BlockNode, ScheduleModel, above, branch_of


def _choose_block(s: ScheduleModel, blocks: Sequence[BlockNode], needs: str) -> BlockNode:
    """Return the latest cache if it is among these blocks, and else any. `needs` describes them for the error."""
    if not blocks:
        raise NotApplicable(f"it needs {needs}")
    return s.cache if s.cache and s.cache in blocks else s.rng.choice(blocks)


def _add_copy_block(s: ScheduleModel, buffer: str, suffix: str, reads: bool) -> None:
    """Add the block that a step has made to copy a buffer: before the focus if it `reads` it, else after."""
    block, new = s.focus, f"{buffer}_{suffix}"
    s.shapes[new] = shape = s.shapes[buffer]
    s.dtypes[new] = s.dtypes[buffer]
    source, target = (buffer, new) if reads else (new, buffer)
    s.cache = BlockNode(f"{buffer}_{suffix}", SPATIAL * len(shape), [source], [target])
    s.nest(s.cache, shape, s.cache.kinds, s.root, branch_of(block, s.root) + (0 if reads else 1))
    block.reads, block.writes = (
        [new if x == buffer else x for x in own] for own in (block.reads, block.writes)
    )
    block.source = None


def _scope(s: ScheduleModel, edit: Edit) -> str:
    """Return the memory scope that the edit names, or else one that the target has."""
    if edit.word not in ("", "global", "local") and not s.gpu:
        raise NotApplicable(f"it needs a GPU for {edit.word} memory")
    return edit.word or ("global" if s.gpu else s.rng.choice(("global", "local")))


def _choose_read_buffer(s: ScheduleModel) -> str:
    """Return a buffer that the focus reads, if possible one that is no cache already."""
    if not s.focus.reads:
        raise NotApplicable("it needs a block that reads a buffer")
    fresh = [
        name for name in s.focus.reads if not name.endswith(("global", "local", "shared", "dyn", "warp"))
    ]
    return s.rng.choice(fresh or s.focus.reads)


@verb(SCOPES, weight=4)
def cache_read(s: ScheduleModel, edit: Edit) -> None:
    """Copy a buffer that the block reads into a cache."""
    buffer, scope = _choose_read_buffer(s), _scope(s, edit)
    if sum(buffer in block.reads for block in s.blocks) > 1:
        # Unless its consumers are named, the cache would replace the buffer in the other blocks too.
        s.step("cache_read", s.focus, buffer, scope, [s.focus])
    else:
        s.step("cache_read", s.focus, buffer, scope)
    _add_copy_block(s, buffer, scope, True)


@verb(SCOPES, weight=3)
def cache_write(s: ScheduleModel, edit: Edit) -> None:
    """Write the block's result to a cache, and copy it out."""
    buffer, scope = s.rng.choice(s.focus.writes), _scope(s, edit)
    s.step("cache_write", s.focus, buffer, scope)
    _add_copy_block(s, buffer, scope, False)


@verb(weight=1)
def reindex(s: ScheduleModel, edit: Edit) -> None:
    """Copy a buffer so that the block can index it by its axes alone."""
    reads = bool(s.focus.reads) and s.rng.random() < 0.7
    buffer = _choose_read_buffer(s) if reads else s.focus.writes[0]
    s.step("reindex", s.focus, ("read", s.focus.reads.index(buffer)) if reads else ("write", 0))
    _add_copy_block(s, buffer, "reindex", reads)


@verb(weight=0.4)
def cache_index(s: ScheduleModel, edit: Edit) -> None:
    """Compute the block's index arithmetic beforehand, into tables."""
    if s.gpu:
        raise NotApplicable("it needs a CPU")
    s.step("cache_index", s.focus, "global", s.rng.randint(0, 2))


def _move(s: ScheduleModel, name: str, block: BlockNode, edit: Edit, after: bool) -> None:
    """Move a block into a loop of the focus with the primitive `name`, before or `after` the focus."""
    loop = s.loop(edit, "spatial" if after else "any", free=False)
    if any(other.mark == "vectorize" for other in (*above(loop), loop)) or loop in above(block):
        raise NotApplicable("it needs a loop that is not vectorized, and does not hold the block yet")
    if s.gpu or s.rng.random() < 0.5:
        s.step(name, block, loop, preserve_unit_loops=True)
        kinds = block.kinds
    else:
        # Only TVM knows which of the block's loops are left, so no later step may name one.
        s.step(name, block, loop)
        kinds = ""
    s.remove(block)
    s.nest(block, [0] * len(kinds), kinds, loop, branch_of(s.focus, loop) + (1 if after else 0))
    s.named["moved to"], s.cache = loop, block


@verb(weight=6)
def compute_at(s: ScheduleModel, edit: Edit) -> None:
    """Compute a producer, or the latest cache, inside a loop of the block."""
    _move(s, "compute_at", _choose_block(s, s.producers(), "a producer, or cache_read first"), edit, False)


@verb(weight=4)
def reverse_compute_at(s: ScheduleModel, edit: Edit) -> None:
    """Compute a consumer, or the latest cache, inside a loop of the block."""
    _move(
        s,
        "reverse_compute_at",
        _choose_block(s, s.consumers(), "a consumer, or cache_write first"),
        edit,
        True,
    )


@verb(weight=2)
def inline(s: ScheduleModel, edit: Edit) -> None:
    """Inline a producer into the block."""
    block = _choose_block(
        s, [b for b in s.producers() if set(b.kinds) <= {SPATIAL}], "an elementwise producer"
    )
    s.step("compute_inline", block)
    s.remove(block)
    for other in (other for other in s.blocks if block.writes[0] in other.reads):
        other.reads = list(dict.fromkeys([x for x in other.reads if x not in block.writes] + block.reads))
        other.source = None


@verb(weight=2)
def reverse_inline(s: ScheduleModel, edit: Edit) -> None:
    """Inline a consumer into the block. For a reduction, fuse its epilogue."""
    block = _choose_block(
        s, [b for b in s.consumers() if set(b.kinds) <= {SPATIAL}], "an elementwise consumer"
    )
    if s.focus.init:
        s.step("fuse_reduction_epilogue", s.focus, block)
    else:
        s.step("reverse_compute_inline", block)
    s.remove(block)
    s.focus.writes, s.focus.source = block.writes, None


def _index_map(s: ScheduleModel, rank: int, factor: int, kinds: str = "") -> str:
    """Return the text of an index map that splits one axis by a factor, permutes the axes, or does both.

    `kinds` are those of a block's axes, if it is for a block. Only a buffer's split may be shifted by one.
    """
    if not 0 < rank <= 10:
        raise NotApplicable("it needs from one to ten axes")
    names = [f"i{place}" for place in range(rank)]
    parts, place = list(names), s.rng.randrange(rank)
    factor = factor or s.rng.randint(2, 4)
    way = s.rng.choice(("split in place", "split", "shifted split", "permute"))
    if way in ("split in place", "split") or rank == 1:
        parts[place : place + 1] = [f"{names[place]} // {factor}", f"{names[place]} % {factor}"]
    elif way == "shifted split" and not kinds:
        parts[place : place + 1] = [f"({names[place]} + 1) {op} {factor}" for op in ("//", "%")]
    if way != "split in place":
        s.rng.shuffle(parts)
    return f"lambda {', '.join(names)}: ({', '.join(parts)},)"


def _temporary_writer(s: ScheduleModel) -> BlockNode:
    """Return a block that writes a buffer of the kernel's own. Those of its signature must stay as they are."""
    blocks = [block for block in (s.focus, *s.producers()) if block.writes[0] not in s.parameters]
    return _choose_block(s, blocks, "a temporary buffer, or cache_read first")


def _needs_padding(mapping: str, shape: Sequence[object]) -> bool:
    """Return whether an index map splits an axis with a shift, or by a factor that may not divide its extent."""
    split = re.search(r"i(?P<axis>\d)(?P<shift> \+ 1\))? // (?P<factor>\d+)", mapping)
    if not split:
        return False
    extent = shape[int(split["axis"])]
    divides = isinstance(extent, int) and extent != 0 and extent % int(split["factor"]) == 0
    return bool(split["shift"]) or not divides


@verb(("padded",), weight=2)
def layout(s: ScheduleModel, edit: Edit) -> None:
    """Change the layout of a temporary buffer."""
    block = _temporary_writer(s)
    shape = s.shapes[block.writes[0]]
    mapping = _index_map(s, len(shape), edit.factor)
    padded = _needs_padding(mapping, shape)
    if (edit.word and not padded) or (padded and s.gpu):
        raise NotApplicable("it needs a CPU, and an extent that the factor does not divide, to pad")
    zero = 0.0 if "float" in s.dtypes[block.writes[0]] else 0
    s.step("transform_layout", block, block.writes[0], mapping, **({"pad_value": zero} if padded else {}))
    s.shapes[block.writes[0]] = (0,) * (mapping.partition(":")[2].count(","))
    s.focus.source = None


@verb(weight=0.7)
def block_layout(s: ScheduleModel, edit: Edit) -> None:
    """Change the axes of the block, and its loops with them. No schedule step can follow."""
    if s.gpu:
        raise NotApplicable("it needs a CPU")
    s.step("transform_block_layout", s.focus, _index_map(s, len(s.focus.kinds), edit.factor, s.focus.kinds))
    s.sealed = True


@verb(weight=1)
def align(s: ScheduleModel, edit: Edit) -> None:
    """Pad the rows of a temporary buffer to a stride."""
    block = _temporary_writer(s)
    if (rank := len(s.shapes[block.writes[0]])) < 2:
        raise NotApplicable("it needs a temporary buffer with two axes")
    factor = edit.factor or s.rng.choice((2, 4, 8, 32))
    s.step("storage_align", block, 0, s.rng.randrange(rank - 1), factor, s.rng.randrange(factor))


@verb(SCOPES, weight=0.5)
def set_scope(s: ScheduleModel, edit: Edit) -> None:
    """Move a temporary buffer to another kind of memory."""
    s.step("set_scope", _temporary_writer(s), 0, _scope(s, edit))


_BLOCK_ANNOTATIONS = ("double_buffer_scope", "tirx.manifest_shared_memory_local_stage")


@verb(_BLOCK_ANNOTATIONS, weight=0)
def mark_cache(s: ScheduleModel, edit: Edit) -> None:
    """Annotate the latest cache: for double buffering, or for staging through registers."""
    key = edit.word or _BLOCK_ANNOTATIONS[0]
    if (
        not s.cache
        or s.cache not in s.blocks
        or (key != _BLOCK_ANNOTATIONS[0] and "shared" not in s.cache.name)
    ):
        raise NotApplicable("it needs cache_read first, into shared memory for all but double buffering")
    s.step("annotate", s.cache, key, int(key != _BLOCK_ANNOTATIONS[0]))


@verb(weight=0)
def read_at(s: ScheduleModel, edit: Edit) -> None:
    """Have TVM copy what the threads of a GPU block read into shared memory. No schedule step can follow."""
    thread = next((loop for loop in above(s.focus) if loop.mark == "threadIdx.x"), None)
    if not thread:
        raise NotApplicable("it needs launch first")
    s.step("read_at", thread, s.focus, s.focus.reads.index(_choose_read_buffer(s)), "shared")
    s.sealed = True


@verb(weight=0.7)
def rolling_buffer(s: ScheduleModel, edit: Edit) -> None:
    """Keep only a moving window of a producer that was moved inside. No schedule step can follow."""
    marked = any(loop.mark for loop in above(s.focus))
    if not s.cache or s.cache not in s.producers() or "moved to" not in s.named or marked:
        raise NotApplicable("it needs compute_at first, in plain loops")
    s.step("rolling_buffer", s.cache, 0)
    s.sealed = True


def slides(block: BlockNode, s: ScheduleModel) -> bool:
    """Return whether the block reads a producer at the sum of its first axis and another, as a sliding window does."""
    made = {name for other in s.blocks if other is not block for name in other.writes}
    loads = [t for t in trees.all_terms(block.source.body if block.source else ()) if t.op == "load"]
    sums = [x for load in loads if load.text in made for x in load.operands if getattr(x, "op", "") == "+"]
    axes = [axis.name for axis in block.source.axes] if block.source else []
    return any(axes[0] in (names := set(n.variables(x))) and len(names) > 1 for x in sums)


def pads(block: BlockNode) -> bool:
    """Return whether the block stores a conditional value, as padding does."""
    body = block.source.body if block.source else ()
    return any(isinstance(s, n.Store) and getattr(s.value, "op", "") == "select" for s in body)


@verb(weight=1.5)
def decompose_padding(s: ScheduleModel, edit: Edit) -> None:
    """Fill the padding of a buffer in a block of its own."""
    s.focus = block = _choose_block(s, [block for block in s.blocks if pads(block)], "a block that pads")
    loop = s.loop(edit)
    s.step("decompose_padding", block, loop)
    extents = [other.extent for other in above(block)[len(above(loop)) :]]
    assert loop.parent
    filler = BlockNode(f"{block.name}_pad_const", block.kinds, [], block.writes)
    s.nest(filler, extents, SPATIAL * len(extents), loop.parent, loop.parent.children.index(loop))
    block.source = None


@verb(weight=0.7)
def pad_einsum(s: ScheduleModel, edit: Edit) -> None:
    """Round the extents of a contraction up to a multiple. No schedule step can follow."""
    if not s.focus.init or s.gpu:
        raise NotApplicable("it needs a reduction on a CPU")
    s.step("pad_einsum", s.focus, [edit.factor or s.rng.choice((1, 2, 4)) for _ in s.focus.kinds])
    s.sealed = True


@verb(weight=3)
def refocus(s: ScheduleModel, edit: Edit) -> None:
    """Go on with the latest cache, or else with another block."""
    s.focus, s.cache = s.cache, None

"""Edits that become schedule steps on loops. See `edits` before changing a verb's docstring."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence

from ....programs.tir import intrinsics
from ....programs.tir.parser import THREADS
from .edits import Edit, NotApplicable, verb
from .schedule_model import (
    REDUCE,
    SPATIAL,
    BlockNode,
    LoopNode,
    ScheduleModel,
    above,
    adopt,
    blocks_in,
    branch_of,
)

#: The usual numbers of lanes in a vector.
_WIDTHS = (4, 8, 8, 16)


def _divisors(loop: LoopNode) -> list[int]:
    """Return the small factors of a constant extent."""
    return [factor for factor in range(2, 17) if loop.extent and loop.extent % factor == 0]


def _split_loop(
    s: ScheduleModel, loop: LoopNode, factor: int, outer: bool = False
) -> tuple[LoopNode, LoopNode]:
    """Split a loop and return its halves. The inner one has `factor` iterations, or with `outer` the outer one."""
    s.step("split", loop, [factor, None] if outer else [None, factor])
    rest = math.ceil(loop.extent / factor) if loop.extent else loop.extent
    inner = LoopNode(rest if outer else factor, loop.kind)
    adopt(inner, loop.children)
    loop.extent, loop.axis, loop.children = factor if outer else rest, "", []
    adopt(loop, [inner])
    s.named |= {"outer": loop, "inner": inner}
    return loop, inner


def _fuse_loops(s: ScheduleModel, loops: Sequence[LoopNode]) -> LoopNode:
    """Fuse a chain of loops, and return the loop that is left."""
    if len(loops) > 1:
        s.step("fuse", *loops)
        extents, children = [loop.extent for loop in loops], loops[-1].children
        loops[0].extent = None if None in extents else math.prod(extent or 0 for extent in extents)
        loops[0].children, loops[0].axis = [], ""
        adopt(loops[0], children)
    return loops[0]


def _reorder_loops(s: ScheduleModel, order: Sequence[LoopNode]) -> None:
    """Put a chain of loops in this order, the outermost first."""
    old = sorted(order, key=lambda loop: len(above(loop)))
    if list(order) == old:
        return
    s.step("reorder", *order)
    parent, children = old[0].parent, old[-1].children
    assert parent
    place = parent.children.index(old[0])
    del parent.children[place]
    for loop in order:
        loop.children = []
        adopt(parent, [loop], place)
        parent, place = loop, 0
    adopt(parent, children)


def _fusable(s: ScheduleModel, loop: LoopNode) -> list[LoopNode]:
    """Return this loop and those directly below it, as long as they are of its kind and unmarked."""
    return list(itertools.takewhile(lambda other: other.kind == loop.kind and not other.mark, s.chain(loop)))


@verb(("even", "uneven"), weight=8)
def split(s: ScheduleModel, edit: Edit) -> None:
    """Split a loop into an outer one and an inner one of `factor` iterations."""
    loop, word = s.loop(edit), edit.word or s.rng.choice(("even", ""))
    divisors = _divisors(loop)
    fitting = {
        "even": divisors[:-1] or divisors,
        "uneven": [f for f in (2, 3, 4, 5) if f not in divisors],
    }.get(word)
    factor = edit.factor or s.rng.choice(fitting or (2, 2, 3, 4, 4, 8))
    if s.is_large and not (edit.factor or word) and s.rng.random() < 0.5:
        factor = s.rng.choice((8, 16, 32, 64))
    _split_loop(s, loop, factor, outer=not (edit.factor or edit.word or edit.loop) and s.rng.random() < 0.3)


@verb(weight=3)
def fuse(s: ScheduleModel, edit: Edit) -> None:
    """Fuse neighbouring loops into one."""
    chains = [chain for loop in above(s.focus) if len(chain := _fusable(s, loop)) > 1]
    if not chains:
        raise NotApplicable("it needs two nested loops of one kind")
    chain = s.rng.choice(chains)
    fused = _fuse_loops(s, chain[: s.rng.randint(2, len(chain))])
    s.named = {"outer": fused, "inner": fused}


@verb(weight=4)
def reorder(s: ScheduleModel, edit: Edit) -> None:
    """Shuffle nested loops. The loop that is named becomes the innermost."""
    chains = [chain for loop in above(s.focus) if len(chain := s.chain(loop)) > 1]
    if not chains:
        raise NotApplicable("it needs two nested loops")
    chain = max(chains, key=len)
    if edit.loop:
        last = s.loop(edit, free=False)
        _reorder_loops(s, sorted(chain, key=lambda loop: loop is last))
    else:
        _reorder_loops(s, s.rng.sample(chain, len(chain)))


@verb(weight=2)
def tile(s: ScheduleModel, edit: Edit) -> None:
    """Split several loops, and move all the inner halves inwards."""
    chain = s.chain(s.loop(Edit(""), "outermost"))[-3:]
    halves = [_split_loop(s, loop, edit.factor or s.rng.randint(2, 4)) for loop in chain if not loop.mark]
    if len(halves) < len(chain):
        raise NotApplicable("it needs loops that are not bound or annotated yet")
    _reorder_loops(s, [half[side] for side in (0, 1) for half in halves])


@verb(weight=0.7)
def partition(s: ScheduleModel, edit: Edit) -> None:
    """Cut a loop into consecutive loops. No schedule step can follow."""
    loop = s.loop(edit)
    if not loop.extent or loop.extent < 2 or s.gpu:
        raise NotApplicable("it needs a constant loop of two iterations, on a CPU")
    s.step("loop_partition", loop, [min(edit.factor or s.rng.randint(1, 4), loop.extent - 1), None])
    s.sealed = True


@verb(weight=0.5)
def unit_loop(s: ScheduleModel, edit: Edit) -> None:
    """Add a loop of one iteration."""
    nodes: list[LoopNode | BlockNode] = [s.focus, *above(s.focus)]
    _add_unit_loop(s, s.rng.choice(nodes))


def _add_unit_loop(s: ScheduleModel, node: LoopNode | BlockNode) -> LoopNode:
    """Put a loop of one iteration around a node, and return that loop."""
    s.step("add_unit_loop", node)
    parent = node.parent
    assert parent
    place = parent.children.index(node)
    del parent.children[place]
    loop = LoopNode(1, SPATIAL)
    adopt(parent, [loop], place)
    adopt(loop, [node])
    return loop


@verb(weight=0.7)
def merge(s: ScheduleModel, edit: Edit) -> None:
    """Merge the outermost loops of two blocks."""
    tops = [child for child in s.root.children if isinstance(child, LoopNode)]
    pairs = [(a, b) for a, b in itertools.pairwise(tops) if a.extent == b.extent and not (a.mark or b.mark)]
    if not pairs:
        raise NotApplicable("it needs two loop nests that start alike")
    first, second = s.rng.choice(pairs)
    s.step("merge", first, second)
    s.root.children.remove(second)
    adopt(first, second.children, len(first.children))


def _mark(s: ScheduleModel, name: str, loop: LoopNode, *arguments: str) -> None:
    """Bind or annotate a loop with the primitive `name`."""
    s.step(name, loop, *arguments)
    loop.mark = arguments[0] if arguments else name


def _constant(loop: LoopNode) -> LoopNode:
    """Return the loop. Raise `NotApplicable` if its extent is symbolic or 1."""
    if loop.extent in (None, 1):
        raise NotApplicable("it needs a loop with a constant extent of two or more")
    return loop


def _short(s: ScheduleModel, loop: LoopNode) -> LoopNode:
    """Return a loop whose iterations can be written out. In a large kernel, that may be a block split off a long one."""
    if s.is_large and (loop.extent or 0) > max(_WIDTHS):
        return _split_loop(s, loop, s.rng.choice(_WIDTHS))[1]
    return loop


def _nest_has(loop: LoopNode, mark: str) -> bool:
    """Return whether any loop around the blocks in this one has this mark."""
    around = (other for block in blocks_in(loop) for other in above(block))
    return any(other.mark.startswith(mark) for other in around)


@verb(weight=1.5)
def parallel(s: ScheduleModel, edit: Edit) -> None:
    """Run a loop on several threads of the CPU."""
    loop = s.loop(edit, "spatial")
    if s.gpu or _nest_has(loop, "parallel") or _nest_has(loop, "vectorize"):
        raise NotApplicable("it needs a CPU, and a nest that is neither parallel nor vectorized")
    _mark(s, "parallel", loop)


@verb(weight=3)
def vectorize(s: ScheduleModel, edit: Edit) -> None:
    """Vectorize a spatial loop."""
    loop = _constant(s.loop(edit, "spatial" if s.rng.random() < 0.5 else "innermost"))
    if loop.kind != SPATIAL or _nest_has(loop, "vectorize") or (s.gpu and (loop.extent or 9) > 4):
        raise NotApplicable("it needs a spatial loop in a nest that is not vectorized, of at most 4 on a GPU")
    if any(other.mark for block in blocks_in(loop) for other in above(block)[len(above(loop)) :]):
        raise NotApplicable("it needs plain loops inside")
    _mark(s, "vectorize", _short(s, loop))


@verb(weight=2)
def unroll(s: ScheduleModel, edit: Edit) -> None:
    """Unroll a loop."""
    _mark(s, "unroll", _short(s, _constant(s.loop(edit))))


@verb(THREADS, weight=1.5)
def bind(s: ScheduleModel, edit: Edit) -> None:
    """Bind a loop to a virtual thread, or to a thread of a GPU."""
    thread = edit.word or s.rng.choice(("vthread.x", "vthread.y"))
    loop = s.loop(edit, "spatial")
    is_taken = any(other.mark in (thread, "vectorize") for other in above(s.focus))
    if is_taken or not (s.gpu or thread.startswith("vthread")):
        raise NotApplicable(f"it needs a nest that is not vectorized, and a target with {thread} to spare")
    _mark(s, "bind", loop if thread.startswith("blockIdx") else _short(s, _constant(loop)), thread)


_LOOP_ANNOTATIONS = ("pragma_auto_unroll_max_step", "pragma_loop_partition_hint")


@verb(_LOOP_ANNOTATIONS, weight=1.5)
def pragma(s: ScheduleModel, edit: Edit) -> None:
    """Ask for a loop to be unrolled automatically, or partitioned at its boundary."""
    loop, key = s.loop(edit, free=False), edit.word or s.rng.choice(_LOOP_ANNOTATIONS)
    s.step("annotate", loop, key, 1 if "hint" in key else edit.factor or s.rng.choice((8, 16, 64)))
    if "unroll" in key:
        s.step("annotate", loop, "pragma_unroll_explicit", s.rng.choice((0, 1, 1)))
    loop.mark = loop.mark or key


@verb(("async",), weight=1)
def pipeline(s: ScheduleModel, edit: Edit) -> None:
    """Overlap the iterations of the loop that a producer was moved to, as a software pipeline."""
    loop = s.named.get("moved to")
    if not loop or loop not in above(s.focus) or loop.mark or len(loop.children) < 2 or loop.kind not in "SR":
        raise NotApplicable("it needs compute_at first, at a loop that is not bound or annotated")
    consumer = max(branch_of(s.focus, loop), 1)
    lag = edit.factor or s.rng.choice((1, 1, 1, 2, 3))
    # What produces for the focus comes first, and what consumes its result one stage after it.
    stages = [0] * consumer + [lag] + [lag + 1] * (len(loop.children) - consumer - 1)
    s.step("annotate", loop, "software_pipeline_stage", stages)
    s.step("annotate", loop, "software_pipeline_order", list(range(len(stages))))
    if edit.word and s.gpu:
        s.step("annotate", loop, "software_pipeline_async_stages", [0])
    loop.mark, s.pipelined = "pipeline", True


@verb(weight=2)
def decompose_reduction(s: ScheduleModel, edit: Edit) -> None:
    """Give the initialisation of a reduction a block of its own."""
    loops = above(s.focus)
    if not s.focus.init or not (first := next((loop for loop in loops if loop.kind == REDUCE), None)):
        raise NotApplicable("it needs a reduction")
    _decompose(s, s.rng.choice([loop for loop in loops[: loops.index(first)] if not loop.mark] + [first]))


def _decompose(s: ScheduleModel, loop: LoopNode) -> None:
    """Move the initialisation of the focus to a block of its own, before this loop."""
    block = s.focus
    s.step("decompose_reduction", block, loop)
    spatial = [other.extent for other in above(block)[len(above(loop)) :] if other.kind == SPATIAL]
    init = BlockNode(f"{block.name}_init", block.kinds.replace(REDUCE, ""), [], block.writes)
    assert loop.parent
    s.nest(init, spatial, SPATIAL * len(spatial), loop.parent, loop.parent.children.index(loop))
    block.name, block.init = f"{block.name}_update", False


@verb(weight=1.5)
def rfactor(s: ScheduleModel, edit: Edit) -> None:
    """Compute partial results of a reduction, one for each iteration of a reducing loop."""
    block, loop = s.focus, s.loop(edit, "reduce")
    if not block.init or loop.kind != REDUCE or len(s.chain(above(block)[0])) < len(above(block)):
        raise NotApplicable("it needs a reduction that is alone in its loops")
    s.step("rfactor", loop, s.rng.choice((0, 0, -1)))
    loops, buffers = above(block), [f"{name}.rf" for name in block.writes]
    partial = BlockNode(f"{block.name}_rf", block.kinds + SPATIAL, block.reads, buffers, True)
    kinds = "".join(SPATIAL if other is loop else other.kind for other in loops)
    place = branch_of(block, s.root)
    kept = [other for other in loops if other is loop or other.kind == SPATIAL]
    s.remove(block)
    s.nest(block, [other.extent for other in kept], "".join(other.kind for other in kept), s.root, place)
    s.nest(partial, [other.extent for other in loops], kinds, s.root, place)
    s.shapes |= dict.fromkeys(buffers, (0, *s.shapes[block.writes[0]]))
    s.dtypes |= dict.fromkeys(buffers, s.dtypes[block.writes[0]])
    block.reads, block.source, s.cache = buffers, None, partial


@verb(weight=0.7)
def blockize(s: ScheduleModel, edit: Edit) -> None:
    """Make a block of a loop and all that is inside it."""
    loop = s.loop(edit)
    if list(blocks_in(loop)) != [s.focus]:
        raise NotApplicable("it needs a loop that holds one block")
    _enclose(s, loop, "blockize")


def _enclose(s: ScheduleModel, loop: LoopNode, name: str, *arguments: str) -> None:
    """Replace a loop with one outer block, as the primitive `name` does."""
    s.step(name, loop, *arguments)
    parent = loop.parent
    assert parent
    parent.children[parent.children.index(loop)] = block = s.focus
    block.name, block.parent, block.source = f"{block.name}_o", parent, None


@verb(weight=1)
def tensorize(s: ScheduleModel, edit: Edit) -> None:
    """Map a tile of the innermost loops to a tensor intrinsic."""
    block = s.focus
    chain = s.chain(above(block)[0]) if above(block) else []
    loops = list(
        itertools.takewhile(lambda loop: loop.axis and _divisors(loop) and not loop.mark, chain[::-1])
    )
    if not (block.source and intrinsics.fits(block.source) and loops and chain == above(block)):
        raise NotApplicable("it needs a block with plain indices, whose innermost loop has a constant extent")
    tile = {loop.axis: s.rng.choice(_divisors(loop)[:3]) for loop in loops[: s.rng.randint(1, 3)][::-1]}
    halves = [_split_loop(s, loop, tile[loop.axis]) for loop in chain[-len(tile) :]]
    _reorder_loops(s, [half[side] for side in (0, 1) for half in halves])
    name = intrinsics.name(block.source.name, tile)
    if block.init:
        _decompose(s, next(loop for loop in above(block) if loop.kind == REDUCE or loop is halves[0][1]))
    _enclose(s, halves[0][1], "tensorize", name)


@verb(weight=0)
def launch(s: ScheduleModel, edit: Edit) -> None:
    """Spread the spatial loops over the blocks and threads of a GPU, with `factor` threads in a block."""
    if not s.gpu:
        raise NotApplicable("it needs a GPU as the target")
    loops = above(s.focus)
    if any("Idx" in loop.mark for loop in loops):
        return
    spatial = _fusable(s, loops[0]) if loops and loops[0].kind == SPATIAL else []
    outermost = loops[0] if loops else s.focus
    fused = _fuse_loops(s, spatial) if spatial else _add_unit_loop(s, outermost)
    outer, inner = _split_loop(s, fused, edit.factor or s.rng.choice([*_divisors(fused)[:3], 4, 8, 32]))
    _mark(s, "bind", outer, "blockIdx.x")
    _mark(s, "bind", inner, "threadIdx.x")


@verb(("vectorized",), weight=0)
def cooperate(s: ScheduleModel, edit: Edit) -> None:
    """Let the threads of a GPU block share the copying into shared memory."""
    thread = next((loop for loop in above(s.focus) if loop.mark == "threadIdx.x"), None)
    own = []
    if s.cache and s.cache in s.blocks:
        own = [loop for loop in above(s.cache) if loop not in above(s.focus)]
    if not (thread and thread.extent and own) or any(loop.mark for loop in own):
        raise NotApplicable("it needs launch, cache_read and compute_at first")
    loop = _fuse_loops(s, own)
    lanes = _split_loop(s, loop, s.rng.choice((2, 4)))[1] if edit.word else None
    _mark(s, "bind", _split_loop(s, loop, thread.extent)[1], "threadIdx.x")
    if lanes:
        _mark(s, "vectorize", lanes)
    s.named["inner"] = thread

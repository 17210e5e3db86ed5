"""Finds the mistakes in binding loops to threads that TVM does not promise to notice.

These functions go to other interpreters, so they must work with every supported release of TVM.
"""

from __future__ import annotations

from typing import Any


class _PlacedBlock:
    """A block of a schedule, and the threads that run it."""

    def __init__(self, sch: Any, block: Any) -> None:
        loops = [sch.get(loop) for loop in sch.get_loops(block)]
        self.node = sch.get(block)
        #: On a GPU, each outermost loop becomes a kernel.
        self.kernel = loops[0] if loops else None
        #: The loops around it that are bound, each with its tag, and those of them that are not virtual.
        self.bound = [
            (loop, str(loop.thread_binding.thread_tag)) for loop in loops if loop.thread_binding is not None
        ]
        self.threads = [(loop, tag) for loop, tag in self.bound if not tag.startswith("vthread")]


def unsound(sch: Any, gpu: bool) -> str:
    """Return why the schedule is its author's mistake, or "" if it is sound."""
    if "sblock" not in sch.mod.script():
        return ""
    blocks = [_PlacedBlock(sch, block) for block in sch.get_child_blocks(sch.get_sblock("root"))]
    if not gpu:
        return "a loop is bound to a thread of a GPU" if any(block.threads for block in blocks) else ""
    return _unsound_threads(blocks) or _unsound_memory(blocks, list(sch.mod["main"].params))


def _unsound_threads(blocks: list[_PlacedBlock]) -> str:
    """Return what is wrong with the threads of some block, or ""."""
    extents: dict[tuple[Any, str], str] = {}
    tags_of_kernels: dict[Any, set[str]] = {}
    for block in blocks:
        if not block.threads:
            return "a block runs on no thread of the GPU"
        for loop, tag in block.threads:
            if extents.setdefault((block.kernel, tag), str(loop.extent)) != str(loop.extent):
                return "the loops of one thread have different extents"
        scopes = {region.source.scope() for region in block.node.writes}
        tags = {tag for _, tag in block.threads}
        if len(tags) < len(block.threads) and scopes & {"global", "local"}:
            return "two nested loops are bound to one thread"
        if scopes == {"global"} and tags_of_kernels.setdefault(block.kernel, tags) != tags:
            return "some threads of a kernel repeat the work of others"
        if any("shared" in scope for scope in scopes) and any(v.iter_type for v in block.node.iter_vars):
            return "threads reduce into shared memory"
    return ""


def _unsound_memory(blocks: list[_PlacedBlock], parameters: list[Any]) -> str:
    """Return what is wrong with the way in which threads share some buffer, or ""."""
    users: dict[Any, list[_PlacedBlock]] = {}
    for block in blocks:
        for region in (*block.node.reads, *block.node.writes):
            users.setdefault(region.source, []).append(block)
    written = {region.source for block in blocks for region in block.node.writes}
    for buffer, its_blocks in users.items():
        scope = buffer.scope()
        owners = {_owner(block, scope) for block in its_blocks}
        if scope != "global":
            if len(owners) > 1:
                return f"a buffer in {scope} memory is used by threads that do not share it"
        elif buffer in written and len(owners) > len({block.kernel for block in its_blocks}):
            return "threads of one kernel exchange values through global memory"
        elif buffer not in parameters and len(owners) == 1:
            return "a kernel allocates global memory"
    return ""


def _owner(block: _PlacedBlock, scope: str) -> tuple[Any, ...]:
    """Return the kernel of a block, and the bound loops whose iterations cannot share memory of this scope."""
    if scope in ("global", "local"):
        return (block.kernel, *(loop for loop, _ in block.bound))
    return (block.kernel, *(loop for loop, tag in block.bound if tag.startswith("block")))

"""A rough picture of a schedule, from which steps are drawn without TVM.

It follows each step as if TVM took it. Where TVM refuses one, later steps may name other loops than was meant, and
are then refused or carried out like any others.
"""

from __future__ import annotations

import random
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from ....programs.tir import nodes as n
from ....programs.tir import trees
from .edits import Edit, NotApplicable

SPATIAL, REDUCE, ORDERED = "S", "R", "O"


@dataclass(eq=False)
class LoopNode:
    #: None if it is symbolic, and 0 if it is a constant that only TVM knows.
    extent: int | None
    kind: str
    parent: LoopNode | None = None
    children: list[LoopNode | BlockNode] = field(default_factory=list)
    #: What it is bound to or marked as. TVM neither splits nor fuses such a loop.
    mark: str = ""
    #: The block axis that it runs through, until it is changed.
    axis: str = ""


@dataclass(eq=False)
class BlockNode:
    name: str
    #: The kind of each axis.
    kinds: str
    reads: list[str]
    writes: list[str]
    init: bool = False
    parent: LoopNode | None = None
    #: As the kernel has it.
    source: n.Block | None = None


def _kind(axes: Sequence[n.Axis]) -> str:
    kinds = {REDUCE if axis.reduces else ORDERED if axis.ordered else SPATIAL for axis in axes}
    return kinds.pop() if len(kinds) == 1 else ORDERED


def blocks_in(node: LoopNode | BlockNode) -> Iterator[BlockNode]:
    if isinstance(node, BlockNode):
        yield node
    else:
        for child in node.children:
            yield from blocks_in(child)


def above(node: LoopNode | BlockNode) -> list[LoopNode]:
    """The loops around it, the outermost first."""
    return [*above(node.parent), node.parent] if node.parent and node.parent.parent else []


def adopt(parent: LoopNode, children: Sequence[LoopNode | BlockNode], place: int = 0) -> None:
    parent.children[place:place] = children
    for child in children:
        child.parent = parent


def branch_of(node: LoopNode | BlockNode, under: LoopNode) -> int:
    """The place among the loop's children of the one that holds the node."""
    return next(under.children.index(x) for x in (*above(node), node) if x.parent is under)


class ScheduleModel:
    def __init__(self, kernel: n.Kernel, rng: random.Random, gpu: bool) -> None:
        self.rng = rng
        self.gpu = gpu
        self.steps: list[str] = []
        self.root = LoopNode(1, "")
        self.shapes = {name: buffer.shape for name, buffer in trees.buffers(kernel).items()}
        self.dtypes = {name: buffer.dtype for name, buffer in trees.buffers(kernel).items()}
        self.parameters = {buffer.name for buffer in kernel.parameters}
        self._read(kernel.body, self.root)
        #: The block that edits are about, and the latest that a step has added.
        self._focus: BlockNode | None = None
        self.cache: BlockNode | None = None
        #: The halves of the latest split, and the loop that a block was last moved to.
        self.named: dict[str, LoopNode] = {}
        #: A further step could break what an earlier one relies on, without TVM noticing.
        self.sealed = False
        #: An annotation counts the blocks in a loop, so none may be added or moved.
        self.pipelined = False

    def _read(self, body: Sequence[n.Statement], parent: LoopNode) -> None:
        for s in body:
            if isinstance(s, n.Loop):
                blocks = [block for block in trees.walk(s.body) if isinstance(block, n.Block)]
                axes = [axis for block in blocks for axis in block.axes if s.name in n.variables(axis.value)]
                loop = LoopNode(s.extent if isinstance(s.extent, int) else None, _kind(axes))
                loop.mark = "" if s.kind == "serial" else s.kind
                loop.axis = axes[0].name if len(axes) == 1 and axes[0].value == s.name else ""
                adopt(parent, [loop], len(parent.children))
                self._read(s.body, loop)
            elif isinstance(s, n.Block):
                writes = trees.written_buffers([s])
                reads = [name for name in trees.read_buffers([s]) if name not in writes]
                block = BlockNode(
                    s.name, "".join(_kind([axis]) for axis in s.axes), reads, writes, bool(s.init), source=s
                )
                adopt(parent, [block] * bool(writes), len(parent.children))
            else:
                self._read(trees.children(s), parent)

    @property
    def blocks(self) -> list[BlockNode]:
        return list(blocks_in(self.root))

    @property
    def focus(self) -> BlockNode:
        if self._focus not in (blocks := self.blocks):
            if not blocks:
                raise NotApplicable("it needs a block")
            self._focus = self.rng.choices(blocks, [1 + len(block.kinds) ** 2 for block in blocks])[0]
        assert self._focus
        return self._focus

    @focus.setter
    def focus(self, block: BlockNode | None) -> None:
        self._focus = block

    def producers(self) -> list[BlockNode]:
        return [block for block in self.blocks if not set(block.writes).isdisjoint(self.focus.reads)]

    def consumers(self) -> list[BlockNode]:
        return [block for block in self.blocks if not set(block.reads).isdisjoint(self.focus.writes)]

    def loop(self, edit: Edit, usual: str = "any", free: bool = True) -> LoopNode:
        """The loop of the focus that the edit names. A `free` one is not marked yet."""
        word, loops = edit.loop or usual, above(self.focus)
        if word in ("outer", "inner", "moved to") and self.named.get(word) in loops:
            loops = [self.named[word]]
        elif word in ("spatial", "reduce"):
            loops = [loop for loop in loops if loop.kind == word[0].upper()]
        loops = [loop for loop in loops if not (free and loop.mark)]
        if not loops:
            raise NotApplicable(f"it needs a loop ({word}) that is not bound or annotated yet")
        if word not in ("any", "spatial", "reduce"):
            return loops[0 if word.startswith("outer") else -1]
        return self.rng.choices(loops, [0.1 if loop.extent == 1 else 1 for loop in loops])[0]

    def _text(self, argument: object) -> str:
        if isinstance(argument, LoopNode):
            if not (blocks := list(blocks_in(argument))):
                raise NotApplicable("it needs a loop that holds a block")
            block = self.focus if self.focus in blocks else blocks[0]
            return f"sch.get_loops({block.name!r})[{len(above(argument))}]"
        if isinstance(argument, list):
            return f"[{', '.join(map(self._text, argument))}]"
        if isinstance(argument, BlockNode):
            return f"sch.get_sblock({argument.name!r})"
        return argument if isinstance(argument, str) and argument.startswith("lambda ") else repr(argument)

    def step(self, name: str, *arguments: object, **keywords: object) -> None:
        """Call this before the picture is changed."""
        texts = [*map(self._text, arguments), *(f"{key}={value!r}" for key, value in keywords.items())]
        self.steps.append(f"sch.{name}({', '.join(texts)})")

    def nest(
        self, block: BlockNode, extents: Sequence[object], kinds: str, under: LoopNode, place: int
    ) -> None:
        """Put a block there, inside loops of its own."""
        for extent, kind in zip(extents, kinds, strict=True):
            adopt(under, [loop := LoopNode(extent if isinstance(extent, int) else None, kind)], place)
            under, place = loop, 0
        adopt(under, [block], place)

    def remove(self, block: BlockNode) -> None:
        """With the loops that hold nothing else."""
        node: LoopNode | BlockNode = block
        while node.parent and node.parent.parent and len(node.parent.children) == 1:
            node = node.parent
        assert node.parent
        node.parent.children.remove(node)

    def chain(self, loop: LoopNode) -> list[LoopNode]:
        """This loop of the focus, and those below it that can be fused or reordered with it."""
        loops = [loop]
        while len(loops[-1].children) == 1 and isinstance(child := loops[-1].children[0], LoopNode):
            loops.append(child)
        return loops

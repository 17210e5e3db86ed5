"""Models the tree of loops and blocks of a schedule roughly, so that steps can be drawn without TVM.

It follows each step as if TVM took it. Where TVM refuses one, later steps may name other loops than was meant, and
are then refused or carried out like any others.
"""

from __future__ import annotations

import random
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from ....programs.tir import nodes as n
from ....programs.tir import trees
from ....programs.tir.sizes import LONGEST_SHORT
from .edits import Edit, NotApplicable

SPATIAL, REDUCE, ORDERED = "S", "R", "O"


@dataclass(eq=False)
class LoopNode:
    """A loop in the model. Its kind is `SPATIAL`, `REDUCE` or `ORDERED`, after the block axes that it feeds."""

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
    """A block in the model, with the names of the buffers that it reads and writes."""

    name: str
    #: The kind of each axis.
    kinds: str
    reads: list[str]
    writes: list[str]
    init: bool = False
    parent: LoopNode | None = None
    #: The block as the kernel has it. None if a step has added it or changed its body.
    source: n.Block | None = None


def _axis_kind(axis: n.Axis) -> str:
    if axis.reduces:
        return REDUCE
    return ORDERED if axis.ordered else SPATIAL


def _loop_kind(axes: Sequence[n.Axis]) -> str:
    """Return the kind that all these axes have. A loop that feeds several kinds, or none, must keep its order."""
    kinds = set(map(_axis_kind, axes))
    return kinds.pop() if len(kinds) == 1 else ORDERED


def blocks_in(node: LoopNode | BlockNode) -> Iterator[BlockNode]:
    if isinstance(node, BlockNode):
        yield node
    else:
        for child in node.children:
            yield from blocks_in(child)


def above(node: LoopNode | BlockNode) -> list[LoopNode]:
    """Return the loops around a node, the outermost first."""
    return [*above(node.parent), node.parent] if node.parent and node.parent.parent else []


def adopt(parent: LoopNode, children: Sequence[LoopNode | BlockNode], place: int = 0) -> None:
    """Insert nodes among a loop's children, at `place`."""
    parent.children[place:place] = children
    for child in children:
        child.parent = parent


def branch_of(node: LoopNode | BlockNode, under: LoopNode) -> int:
    """Return the place, among the children of `under`, of the one that holds the node."""
    return next(under.children.index(x) for x in (*above(node), node) if x.parent is under)


class ScheduleModel:
    """The tree of one kernel, and the schedule steps that have been drawn for it so far.

    An edit records its step with `step`, and then changes the tree to what TVM would make of it.
    """

    def __init__(self, kernel: n.Kernel, rng: random.Random, gpu: bool) -> None:
        self.rng = rng
        self.gpu = gpu
        self.steps: list[str] = []
        self.root = LoopNode(1, "")
        self.shapes = {name: buffer.shape for name, buffer in trees.buffers(kernel).items()}
        self.dtypes = {name: buffer.dtype for name, buffer in trees.buffers(kernel).items()}
        self.parameters = {buffer.name for buffer in kernel.parameters}
        self._read(kernel.body, self.root)
        #: It has the extents of real models, so a whole loop may be far too long to write out.
        self.is_large = any(
            isinstance(s, n.Loop) and isinstance(s.extent, int) and s.extent > LONGEST_SHORT
            for s in trees.walk(kernel.body)
        )
        self._focus: BlockNode | None = None
        #: The block that a step has last added or moved.
        self.cache: BlockNode | None = None
        #: The halves of the latest split, and the loop that a block was last moved to.
        self.named: dict[str, LoopNode] = {}
        #: A further step could break what an earlier one relies on, without TVM noticing.
        self.sealed = False
        #: An annotation counts the blocks in a loop, so none may be added or moved.
        self.pipelined = False

    def _read(self, body: Sequence[n.Statement], parent: LoopNode) -> None:
        """Add the loops of these statements to the tree, and the blocks that write something."""
        for s in body:
            if isinstance(s, n.Loop):
                blocks = [block for block in trees.walk(s.body) if isinstance(block, n.Block)]
                axes = [axis for block in blocks for axis in block.axes if s.name in n.variables(axis.value)]
                loop = LoopNode(s.extent if isinstance(s.extent, int) else None, _loop_kind(axes))
                loop.mark = "" if s.kind == "serial" else s.kind
                loop.axis = axes[0].name if len(axes) == 1 and axes[0].value == s.name else ""
                adopt(parent, [loop], len(parent.children))
                self._read(s.body, loop)
            elif not isinstance(s, n.Block):
                self._read(trees.children(s), parent)
            elif writes := trees.written_buffers([s]):
                reads = [name for name in trees.read_buffers([s]) if name not in writes]
                block = BlockNode(
                    s.name, "".join(map(_axis_kind, s.axes)), reads, writes, bool(s.init), source=s
                )
                adopt(parent, [block], len(parent.children))

    @property
    def blocks(self) -> list[BlockNode]:
        return list(blocks_in(self.root))

    @property
    def focus(self) -> BlockNode:
        """The block that edits are about. If there is none, one is drawn, the likelier the more axes it has."""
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
        """Return the blocks that write what the focus reads."""
        return [block for block in self.blocks if not set(block.writes).isdisjoint(self.focus.reads)]

    def consumers(self) -> list[BlockNode]:
        """Return the blocks that read what the focus writes."""
        return [block for block in self.blocks if not set(block.reads).isdisjoint(self.focus.writes)]

    def loop(self, edit: Edit, usual: str = "any", free: bool = True) -> LoopNode:
        """Return the loop of the focus that the edit names, or else a `usual` one. A `free` one is not marked yet."""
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
        """Return the Python text of one argument of a step."""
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
        """Record a call of a schedule primitive. Do so before the tree is changed, since loops are named by depth."""
        texts = [*map(self._text, arguments), *(f"{key}={value!r}" for key, value in keywords.items())]
        self.steps.append(f"sch.{name}({', '.join(texts)})")

    def nest(
        self, block: BlockNode, extents: Sequence[object], kinds: str, under: LoopNode, place: int
    ) -> None:
        """Put a block among the children of `under`, inside new loops with these extents and kinds."""
        for extent, kind in zip(extents, kinds, strict=True):
            loop = LoopNode(extent if isinstance(extent, int) else None, kind)
            adopt(under, [loop], place)
            under, place = loop, 0
        adopt(under, [block], place)

    def remove(self, block: BlockNode) -> None:
        """Take a block out of the tree, with the loops that hold nothing else."""
        node: LoopNode | BlockNode = block
        while node.parent and node.parent.parent and len(node.parent.children) == 1:
            node = node.parent
        assert node.parent
        node.parent.children.remove(node)

    def chain(self, loop: LoopNode) -> list[LoopNode]:
        """Return this loop and those below it that can be fused or reordered with it."""
        loops = [loop]
        while len(loops[-1].children) == 1 and isinstance(child := loops[-1].children[0], LoopNode):
            loops.append(child)
        return loops

"""Makes portable tensor intrinsics that fit one tile of a block.

The name says which: in `sch.tensorize(loop, 'C: vi=4, vk=2')` it is 4 by 2 instances of the block C.
"""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence

from msgspec.structs import replace

from . import nodes as n
from . import trees
from .printer import KernelPrinter, indented

_NAME = re.compile(r"'(\w+): (\w+=\d+(?:, \w+=\d+)*)'")


def name(block: str, tile: Mapping[str, int]) -> str:
    """Return the name of the intrinsic for a tile of a block."""
    return f"{block}: {', '.join(f'{axis}={extent}' for axis, extent in tile.items())}"


def _accesses(block: n.Block) -> list[tuple[str, tuple[n.Scalar, ...]]]:
    loads = [(term.text, term.operands) for term in trees.all_terms(block.body) if term.op == "load"]
    return [*loads, *((s.buffer, s.indices) for s in block.body if isinstance(s, n.Store))]


def fits(block: n.Block) -> bool:
    """Return whether a block is one store, in which the axes stand alone as indices, and each buffer is used at one place."""
    axes = {axis.name for axis in block.axes}
    if len(block.body) != 1 or not isinstance(store := block.body[0], n.Store) or block.predicate is not None:
        return False
    accesses = set(_accesses(block))
    blind = trees.mapped(store.value, lambda x: 0 if isinstance(x, n.Arith) and x.op == "load" else x)
    plain = all(indices and len(set(indices) & axes) == len(indices) for _, indices in accesses)
    return plain and len(dict(accesses)) == len(accesses) and not any(n.variables(blind)) and bool(axes)


def of_steps(kernel: n.Kernel, steps: Sequence[str]) -> dict[str, tuple[str, str]]:
    """Return by name the description and the implementation of the intrinsics that the steps use, and that fit."""
    blocks = {s.name: s for s in trees.walk(kernel.body) if isinstance(s, n.Block)}
    found = {}
    matches = [match for step in steps if step.startswith("sch.tensorize") for match in _NAME.finditer(step)]
    for match in matches:
        tile = {axis: int(extent) for axis, extent in re.findall(r"(\w+)=(\d+)", match[2])}
        if (block := blocks.get(match[1])) and fits(block) and set(tile) <= {a.name for a in block.axes}:
            found[match[0][1:-1]] = _scripts(kernel, block, tile)
    return found


def _scripts(kernel: n.Kernel, block: n.Block, tile: Mapping[str, int]) -> tuple[str, str]:
    """Return the description and the implementation of the intrinsic for one tile, as TVMScript."""

    def inside(indices: tuple[n.Scalar, ...]) -> tuple[n.Scalar, ...]:
        first = next((place for place, index in enumerate(indices) if index in tile), -1)
        return tuple(index if index in tile else 0 for index in indices[first:])

    def local(x: n.Scalar) -> n.Scalar:
        return replace(x, operands=inside(x.operands)) if isinstance(x, n.Arith) and x.op == "load" else x

    (store,) = trees.with_scalars(block.body, local)
    assert isinstance(store, n.Store)
    store = replace(store, indices=inside(store.indices))
    known = trees.buffers(kernel)
    buffers = {
        buffer: replace(known[buffer], shape=tuple(tile.get(str(index), 1) for index in inside(indices)))
        for buffer, indices in _accesses(block)
    }
    axes = tuple(n.Axis(a.name, tile[a.name], f"{a.name}_", a.reduces) for a in block.axes if a.name in tile)
    described: trees.Body = (n.Block(axes, (store,), name="tile"),)
    implemented: trees.Body = (store,)
    for axis in reversed(axes):
        described = (n.Loop(f"{axis.name}_", 0, axis.extent, described),)
        implemented = (n.Loop(axis.name, 0, axis.extent, implemented),)
    return (
        _tile_function(kernel.index, buffers, store, described, strided=False),
        _tile_function(kernel.index, buffers, store, implemented, strided=True),
    )


def _tile_function(
    index: str, buffers: Mapping[str, n.Buffer], store: n.Store, body: trees.Body, strided: bool
) -> str:
    """Print a function on the tiles `buffers`, whose `body` has the one `store`."""
    printer = KernelPrinter(index)

    def regions(names: Sequence[str]) -> str:
        return ", ".join(f"{x}[{', '.join(f'0:{printer.text(d)}' for d in buffers[x].shape)}]" for x in names)

    head = []
    for buffer in buffers.values():
        arguments = f"{buffer.name}_, {printer.type(buffer)}, offset_factor=1"
        if strided:
            strides = [f"{buffer.name}_s{place}" for place in range(len(buffer.shape))]
            head += [f"{stride} = T.{index}()" for stride in strides]
            arguments += f", strides=[{', '.join(strides)}]"
        head.append(f"{buffer.name} = T.match_buffer({arguments})")
    reads = sorted(trees.read_buffers([store]), key=lambda x: x != store.buffer)
    root = [f"T.reads({regions(reads)})", f"T.writes({regions([store.buffer])})", *printer.body((), body)]
    lines = [*head, 'with T.sblock("root"):', *indented(root)]
    signature = f"def tile({', '.join(f'{buffer}_: T.handle' for buffer in buffers)}):"
    return "\n".join(["@T.prim_func(s_tir=True)", signature, *indented(lines), ""])

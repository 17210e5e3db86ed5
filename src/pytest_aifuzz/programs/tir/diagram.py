"""Draws a kernel as its buffers and the blocks between them. A buffer has a box for each time that it is written."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from ...core.format.diagram import Diagram, Kind, typed
from . import nodes as n
from . import scalars, steps, trees
from .program import Program


def _units(
    body: Sequence[n.Statement], around: tuple[n.Statement, ...] = ()
) -> Iterator[tuple[n.Statement, tuple[n.Statement, ...]]]:
    """Yield the innermost blocks, and the stores and bindings outside those, each with the statements around it."""
    for statement in body:
        inner = trees.children(statement)
        innermost = isinstance(statement, n.Block) and not any(
            isinstance(s, n.Block) for s in trees.walk(inner)
        )
        if innermost or isinstance(statement, n.Store | n.Let):
            yield statement, around
        else:
            yield from _units(inner, (*around, statement))


def _reads(unit: n.Statement, around: Sequence[n.Statement]) -> list[str]:
    """Return the buffers and variables that a statement reads, with those that decide whether it runs."""
    found = [scalar for s in (*around, *trees.walk([unit])) for scalar in trees.own_scalars(s)]
    loads = [term.text for scalar in found for term in trees.terms(scalar) if term.op == "load"]
    return loads + [name for scalar in found for name in n.variables(scalar)]


def _loops(around: Sequence[n.Statement]) -> str:
    loops = [s for s in around if isinstance(s, n.Loop)]
    words = [scalars.text(loop.extent) + ("" if loop.kind == "serial" else f" {loop.kind}") for loop in loops]
    return f"loops {', '.join(words)}" if words else ""


def diagram(program: Program) -> Diagram:
    """Return the diagram of the kernel, followed by its steps, passes and target."""
    kernel, drawn = program.kernel, Diagram()
    buffers = trees.buffers(kernel)

    def add(kind: Kind, buffer: n.Buffer, source: int | None = None) -> int:
        note = typed(buffer.dtype, map(scalars.text, buffer.shape))
        if buffer.scope not in ("global", n.BY_VALUE):
            note += f" {buffer.scope}"
        return drawn.add(kind, buffer.name, note, [source])

    latest = {buffer.name: add("input", buffer) for buffer in trees.inputs(kernel)}
    for unit, around in _units(kernel.body):
        label = f"{type(unit).__name__.lower()} {getattr(unit, 'name', '')}".rstrip()
        box = drawn.add("operator", label, _loops(around), map(latest.get, _reads(unit, around)))
        if isinstance(unit, n.Let):
            latest[unit.name] = box
        for name in trees.written_buffers([unit]):
            latest[name] = add(
                "output" if buffers[name] in kernel.parameters else "buffer", buffers[name], box
            )
    requests = [(steps.name_of(step), "schedule step") for step in program.steps]
    requests += [(name, "pass") for name in program.passes]
    if program.target != "llvm":
        requests.append((program.target, "target"))
    drawn.add_steps(requests)
    return drawn

"""Edits that put statements side by side which a pass may merge, move or remove. They need not keep the meaning."""

from __future__ import annotations

import itertools
import random
from collections.abc import Callable, Iterator, Sequence

from msgspec.structs import replace

from .....programs.tir import nodes as n
from .....programs.tir import trees
from ..edits import NotApplicable
from .expressions import ExpressionWriter


class Site:
    """One store of a kernel, chosen at random, with what can be seen from there."""

    def __init__(
        self, kernel: n.Kernel, ops: Sequence[str], numbers: Sequence[float], rng: random.Random
    ) -> None:
        self.kernel, self.rng, self.ops = kernel, rng, ops
        self.buffers = trees.buffers(kernel)
        stores = [
            found for found in _stores(kernel.body, ()) if self.buffers[found[0].buffer].dtype != "bool"
        ]
        if not stores:
            raise NotApplicable("it needs a store of numbers")
        self.store, self.around = rng.choice(stores)
        self.dtype = self.buffers[self.store.buffer].dtype
        self.loops = [s for s in self.around if isinstance(s, n.Loop)]
        blocks = [s for s in self.around if isinstance(s, n.Block)]
        self.variables = [each.name for each in (blocks[-1].axes if blocks else self.loops)]
        loads = [
            term
            for term in trees.terms(self.store.value)
            if term.op == "load" and term.text != self.store.buffer
        ]
        shape = self.buffers[self.store.buffer].shape
        loads += [
            n.Arith("load", self.store.indices, b.name) for b in trees.inputs(kernel) if b.shape == shape
        ]
        self.writer = ExpressionWriter(rng, self.dtype, [*loads * 2, *self.variables] or [1], ops, numbers)
        self.indices = ExpressionWriter(rng, kernel.index, self.variables or [1], ops, numbers)

    @property
    def stored(self) -> n.Arith:
        """A load of the element that the store writes."""
        return n.Arith("load", self.store.indices, self.store.buffer)

    def require_plain_order(self) -> None:
        """Give up unless all runs in the written order, so that one iteration may depend on another."""
        for s in trees.walk(self.kernel.body):
            if isinstance(s, n.Block) or (isinstance(s, n.Loop) and s.kind not in ("serial", "unroll")):
                raise NotApplicable("it needs plain loops")

    def loop(self) -> n.Loop:
        if not self.loops:
            raise NotApplicable("it needs a loop")
        return self.rng.choice(self.loops)

    def name(self, stem: str) -> str:
        taken = {*self.buffers, *(getattr(s, "name", "") for s in trees.walk(self.kernel.body))}
        return next(name for number in itertools.count() if (name := f"{stem}{number}") not in taken)

    def value(self, start: n.Scalar | None = None) -> n.Scalar:
        """Return a short expression for a new store."""
        if start is None and self.rng.random() < 0.3:
            return self.writer.constant()
        return self.writer.chain(self.rng.choices([*self.ops, "+", "*"], k=self.rng.randint(0, 1)), start)

    def with_statements(self, *new: n.Statement, old: n.Statement | None = None) -> n.Kernel:
        """Return the kernel with these in the place of the store, or of `old`."""
        return replace(self.kernel, body=trees.swapped(self.kernel.body, {id(old or self.store): new}))


def _stores(
    body: Sequence[n.Statement], around: tuple[n.Statement, ...]
) -> Iterator[tuple[n.Store, tuple[n.Statement, ...]]]:
    for s in body:
        if isinstance(s, n.Store):
            yield s, around
        yield from _stores(trees.children(s), (*around, s))


def change_value(c: Site) -> n.Kernel:
    """Change one part of a stored value."""
    if c.store.buffer in trees.read_buffers([c.store]):
        c.require_plain_order()
    return c.with_statements(replace(c.store, value=c.writer.changed(c.store.value)))


def change_condition(c: Site) -> n.Kernel:
    """Change one part of the condition of an `if`."""
    branches = [s for s in trees.walk(c.kernel.body) if isinstance(s, n.Branch) and s in c.around]
    if not branches:
        raise NotApplicable("it needs an if")
    old = c.rng.choice(branches)
    return c.with_statements(replace(old, condition=c.indices.changed(old.condition)), old=old)


def _neighbour(c: Site) -> n.Arith:
    """Return a load of the stored buffer, at the same element or at one that another iteration writes."""
    indices, shape = list(c.store.indices), c.buffers[c.store.buffer].shape
    if indices and c.rng.random() < 0.5:
        axis = c.rng.randrange(len(indices))
        last = n.Arith("-", (shape[axis], 1))
        before, after = n.Arith("-", (indices[axis], 1)), n.Arith("+", (indices[axis], 1))
        mirrored = n.Arith("-", (last, indices[axis]))
        indices[axis] = c.rng.choice(
            (n.Arith("max", (before, 0)), n.Arith("min", (after, last)), mirrored, 0)
        )
    return n.Arith("load", tuple(indices), c.store.buffer)


def second_store(c: Site) -> n.Kernel:
    """Add a store to the same buffer, which may read the first, or to the same element of a new output."""
    c.require_plain_order()
    load = _neighbour(c)
    way = c.rng.choice(("overwrite", "overwrite", "update", "update", "elsewhere", "copy", "copy between"))
    if way == "overwrite":
        return c.with_statements(*c.rng.sample([c.store, replace(c.store, value=c.value())], 2))
    if way == "update":
        return c.with_statements(c.store, replace(c.store, value=c.value(c.rng.choice((c.stored, load)))))
    if way == "elsewhere":
        return c.with_statements(c.store, n.Store(c.store.buffer, load.operands, c.value()))
    output = replace(c.buffers[c.store.buffer], name=c.name("Z"), scope="global")
    copy = n.Store(output.name, c.store.indices, c.value(c.rng.choice((c.stored, c.stored, load))))
    again = [replace(c.store, value=c.value())] if way == "copy between" else []
    return replace(c.with_statements(c.store, copy, *again), parameters=(*c.kernel.parameters, output))


def _condition(c: Site) -> n.Scalar:
    """Return a condition on indices or on data, or one that the kernel has already."""
    earlier = [s.condition for s in c.around if isinstance(s, n.Branch)]
    if earlier and c.rng.random() < 0.4:
        return c.indices.changed(c.rng.choice(earlier)) if c.rng.random() < 0.6 else c.rng.choice(earlier)
    writer = c.indices if c.rng.random() < 0.6 else c.writer
    return writer.condition(
        writer.chain(c.rng.choices([*c.ops, "%" if writer is c.indices else "+"], k=c.rng.randint(0, 1)))
    )


def branch(c: Site) -> n.Kernel:
    """Put the store under an `if`: with an `else`, after a default, or twice in a row."""
    other, condition = replace(c.store, value=c.value()), _condition(c)
    way = c.rng.choice(("else", "else", "same arms", "alone", "default", "twice", "twice"))
    if c.store.buffer in trees.read_buffers([c.store]) or way in ("default", "twice"):
        c.require_plain_order()
    if way == "alone":
        return c.with_statements(n.Branch(condition, (c.store,)))
    if way in ("else", "same arms"):
        twin = replace(c.store, value=c.writer.changed(c.store.value)) if c.rng.random() < 0.5 else c.store
        return c.with_statements(n.Branch(condition, (c.store,), (other if way == "else" else twin,)))
    if c.rng.random() < 0.4:  # The first branch then changes what the second asks.
        condition = c.writer.condition(c.stored)
    branches = [n.Branch(condition, (c.store,))]
    if way == "twice":
        again = c.indices.changed(condition) if c.rng.random() < 0.3 else condition
        branches.append(n.Branch(again, (replace(c.store, value=c.value(c.stored)),)))
    return c.with_statements(other, *branches)


def inner_loop(c: Site) -> n.Kernel:
    """Put a short loop around the store or after it, whose variable the value may use."""
    c.require_plain_order()
    rng, name = c.rng, c.name("k")
    start, extent = rng.choice((0, 0, 0, 1, 2, -1)), rng.choice((1, 1, 1, 2, 3, 4, 5))
    term = rng.choice((name, name, c.value(), n.Arith("*", (name, c.value()))))
    step, kind = rng.choice((1, 1, 1, 1, 2, 3)), rng.choice(("serial", "serial", "serial", "unroll"))
    if rng.random() < 0.35:
        body = replace(
            c.store, value=n.Arith("+", (c.store.value, term)) if rng.random() < 0.7 else c.store.value
        )
        return c.with_statements(n.Loop(name, start, extent, (body,), step, kind))
    update = replace(c.store, value=n.Arith(rng.choice(("+", "+", "-", "max")), (c.stored, term)))
    bounds: list[n.Scalar] = [extent, extent, extent, 0, *c.variables[-1:]]
    bound = rng.choice(bounds)
    return c.with_statements(c.store, n.Loop(name, start, bound, (update,), step, kind))


def second_loop(c: Site) -> n.Kernel:
    """Follow a loop with another over the same range or nearly so, which reads what the first has written."""
    c.require_plain_order()
    loop, output = c.loop(), replace(c.buffers[c.store.buffer], name=c.name("Z"), scope="global")
    is_update = c.rng.random() < 0.4
    store = n.Store(c.store.buffer if is_update else output.name, c.store.indices, c.value(_neighbour(c)))
    if c.rng.random() < 0.25:
        store = replace(store, value=c.value())
    body: tuple[n.Statement, ...] = (store,)
    for each in reversed(c.loops[c.loops.index(loop) :]):
        body = (replace(each, body=body),)
    (second,) = body
    assert isinstance(second, n.Loop)
    if is_update and c.rng.random() < 0.6:
        start = c.rng.choice((second.start, n.Arith("+", (second.start, 1))))
        second = replace(second, start=start, extent=n.Arith("-", (second.extent, 1)))
    kernel = c.with_statements(loop, second, old=loop)
    return kernel if is_update else replace(kernel, parameters=(*kernel.parameters, output))


def let(c: Site) -> n.Kernel:
    """Bind a value to a name, and use that at once or after what it has read was written."""
    name = c.name("t")
    if c.rng.random() < 0.5:
        use = c.writer.chain(c.rng.choices([*c.ops, "+"], k=c.rng.randint(0, 2)), name)
        return c.with_statements(n.Let(name, c.dtype, c.store.value), replace(c.store, value=use))
    c.require_plain_order()
    between = [replace(c.store, value=c.value())] if c.rng.random() < 0.6 else []
    use = n.Arith("+", (name, c.rng.choice((c.stored, name, 1))))
    return c.with_statements(
        c.store, n.Let(name, c.dtype, c.value(c.stored)), *between, replace(c.store, value=use)
    )


def change_loop(c: Site) -> n.Kernel:
    """Give a loop another kind, or make the bounds of a short one differ by one."""
    loop = c.loop()
    if loop.kind in ("serial", "unroll") and c.rng.random() < 0.3:
        return c.with_statements(
            replace(loop, kind="unroll" if loop.kind == "serial" else "serial"), old=loop
        )
    c.require_plain_order()
    field, by = c.rng.choice(("start", "extent", "extent", "step")), c.rng.choice((-1, 1))
    if field == "step":
        return c.with_statements(replace(loop, step=max(1, loop.step + by)), old=loop)
    return c.with_statements(replace(loop, **{field: n.Arith("+", (getattr(loop, field), by))}), old=loop)


StatementEdit = Callable[[Site], n.Kernel]

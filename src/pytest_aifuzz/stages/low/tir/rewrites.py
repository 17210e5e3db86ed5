"""Edits of a kernel's text. They need not keep its meaning: the reference runs the result.

Types can be left loose here, because the result is printed and read again, which adds the conversions. See `edits`
before changing a verb's docstring.
"""

from __future__ import annotations

import itertools
import random
from collections.abc import Callable, Iterable, Sequence
from typing import TypeVar

from msgspec.structs import replace

from ....programs.tir import nodes as n
from ....programs.tir import printer, trees
from ....programs.tir.parser import parse
from ....programs.tir.program import Program
from ....programs.tir.scalars import DTYPES
from .edits import Edit, NotApplicable, verb

_Item = TypeVar("_Item")
Rng = random.Random


def _choose(items: Iterable[_Item], rng: Rng, needs: str) -> _Item:
    """Return one of the items. If there are none, raise `NotApplicable` with what the edit `needs`."""
    if not (found := list(items)):
        raise NotApplicable(f"it needs {needs}")
    return rng.choice(found)


def _op(op: str, *operands: n.Scalar) -> n.Arith:
    return n.Arith(op, operands)


def _load(buffer: str, *indices: n.Scalar) -> n.Arith:
    return n.Arith("load", indices, buffer)


def _fresh_name(program: Program, stem: str) -> str:
    return next(name for number in itertools.count() if (name := f"{stem}{number}") not in program.source)


def _replaced(program: Program, old: n.Statement, *new: n.Statement) -> Program:
    """Return the program with `new` in place of the statement `old`."""
    return program.with_template(
        replace(program.template, body=trees.swapped(program.template.body, {id(old): new}))
    )


def _choose_loop(program: Program, edit: Edit, rng: Rng) -> n.Loop:
    """Return a serial loop from zero in steps of one, where the edit wants it."""
    loops = [s for s in trees.walk(program.template.body) if isinstance(s, n.Loop)]
    if edit.loop in ("innermost", "inner"):
        loops = [loop for loop in loops if not any(isinstance(s, n.Loop) for s in trees.walk(loop.body))]
    elif edit.loop in ("outermost", "outer"):
        loops = [s for s in program.template.body if isinstance(s, n.Loop)]
    return _choose(
        (loop for loop in loops if (loop.start, loop.step, loop.kind) == (0, 1, "serial")),
        rng,
        "a plain loop",
    )


def _stores(
    body: Sequence[n.Statement], around: tuple[str, ...] = ()
) -> Iterable[tuple[n.Store, tuple[str, ...]]]:
    """Yield each store in a loop, with the loop variables or axes that it can see, the outermost first."""
    for s in body:
        if isinstance(s, n.Store) and around:
            yield s, around
        elif isinstance(s, n.Block):
            yield from _stores(s.body, tuple(axis.name for axis in s.axes))
        else:
            yield from _stores(trees.children(s), (*around, s.name) if isinstance(s, n.Loop) else around)


def _choose_store(program: Program, rng: Rng) -> tuple[n.Store, tuple[str, ...]]:
    """Return one of `_stores` that writes numbers."""
    found = _stores(program.template.body)
    numeric = {name for name, buffer in trees.buffers(program.template).items() if buffer.dtype != "bool"}
    return _choose((pair for pair in found if pair[0].buffer in numeric), rng, "a store of numbers in a loop")


def _change_value(
    program: Program, rng: Rng, change: Callable[[n.Scalar, Sequence[str]], n.Scalar]
) -> Program:
    """Change the value of some store. Of an update only what is added changes, so that it stays a reduction."""
    store, names = _choose_store(program, rng)
    value, itself = store.value, _load(store.buffer, *store.indices)
    if isinstance(value, n.Arith) and len(value.operands) == 2 and value.operands[0] == itself:
        value = replace(value, operands=(itself, change(value.operands[1], names)))
    else:
        value = change(value, names)
    return _replaced(program, store, replace(store, value=value))


def _integer(names: Sequence[str], rng: Rng, depth: int) -> n.Scalar:
    """Return random integer arithmetic on these variables."""
    if depth == 0:
        return rng.choice(names)
    op = rng.choice(("+", "+", "-", "*", "//", "//", "%", "%", "min", "max", "/", "rem"))
    left = _integer(names, rng, depth - 1)
    if op in ("+", "-", "min", "max") and rng.random() < 0.6:
        return _op(op, left, _integer(names, rng, rng.randrange(depth)))
    return _op(op, left, rng.choice((2, 2, 3, 4, 4, 5, 8, -2, -3)))


def _condition(names: Sequence[str], rng: Rng) -> n.Arith:
    """Return a random condition on these variables."""
    # The simplifier decides most of the others by itself.
    if rng.random() < 0.7:
        name = rng.choice(names)
        return rng.choice((_op("==", _op("%", name, 2), 0), _op("<", name, 1), _op("!=", name, 1)))
    simple = _op(
        rng.choice(("<", "<=", "==", "!=", ">")), _integer(names, rng, rng.randrange(3)), rng.randint(0, 3)
    )
    return _op(rng.choice(("and", "or")), simple, _condition(names, rng)) if rng.random() < 0.25 else simple


def retyped(program: Program, dtype: str) -> Program:
    """Return the program with `dtype` in place of float32."""
    return replace(program, source=printer.script(parse(program.source, retyped={"float32": dtype})))


@verb(DTYPES[:-1], rewrites=True, weight=0)
def retype(program: Program, edit: Edit, rng: Rng) -> Program:
    """Use another dtype in place of float32."""
    if "float32" not in program.source:
        raise NotApplicable("it needs float32 data")
    return retyped(program, edit.word or rng.choice(DTYPES[1:6]))


@verb(rewrites=True)
def widen(program: Program, edit: Edit, rng: Rng) -> Program:
    """Make loop variables and extents int64."""
    return replace(program, source=printer.script(parse(program.source, index="int64")))


@verb(rewrites=True)
def symbolic(program: Program, edit: Edit, rng: Rng) -> Program:
    """Leave one extent unknown until the kernel runs."""
    alone = {extent for buffer in trees.inputs(program.template) for extent in buffer.shape}
    name = _choose((name for name in program.sizes if name in alone), rng, "a named extent of an input")
    return replace(program, sizes={key: size for key, size in program.sizes.items() if key != name})


@verb(rewrites=True)
def noalias(program: Program, edit: Edit, rng: Rng) -> Program:
    """Promise that the buffers do not overlap."""
    return program.with_template(replace(program.template, noalias=True))


@verb(rewrites=True, weight=0.4)
def stride(program: Program, edit: Edit, rng: Rng) -> Program:
    """Give a loop a step of `factor`."""
    loop, step = _choose_loop(program, edit, rng), max(edit.factor or rng.randint(2, 4), 2)
    extent = _op("-", _op("*", loop.extent, step), rng.randrange(step))
    body = trees.substituted(loop.body, {loop.name: _op("//", loop.name, step)})
    return _replaced(program, loop, replace(loop, extent=extent, step=step, body=body))


@verb(rewrites=True, weight=0.6)
def shift(program: Program, edit: Edit, rng: Rng) -> Program:
    """Start a loop at `factor` and not at zero."""
    loop, start = _choose_loop(program, edit, rng), edit.factor or rng.choice((1, 2, 3, 8, -1, -3))
    body = trees.substituted(loop.body, {loop.name: _op("-", loop.name, start)})
    return _replaced(program, loop, replace(loop, start=start, body=body))


@verb(("where", "if", "break", "continue"), rewrites=True, weight=0.7)
def overrun(program: Program, edit: Edit, rng: Rng) -> Program:
    """Lengthen a loop, and skip the extra iterations with a predicate, an if, a break or a continue."""
    loop = _choose_loop(program, edit, rng)
    word = edit.word or rng.choice(("where", "where", "where", "if", "break", "continue"))
    inside = _op("<", loop.name, loop.extent)
    if word == "where":
        _, innermost = trees.nest(loop)
        block = _choose(
            (s for s in innermost[:1] if isinstance(s, n.Block) and s.predicate is None), rng, "a block"
        )
        body = trees.swapped(loop.body, {id(block): [replace(block, predicate=inside)]})
    elif word == "if":
        body = (n.Branch(inside, loop.body),)
    else:
        body = (n.Branch(_op(">=", loop.name, loop.extent), (n.Jump(word),)), *loop.body)
    longer = _op("+", loop.extent, edit.factor or rng.randint(1, 3))
    return _replaced(program, loop, replace(loop, extent=longer, body=body))


@verb(rewrites=True)
def branch(program: Program, edit: Edit, rng: Rng) -> Program:
    """Put a store under an if on the variable of an outer loop."""
    store, names = _choose(
        (pair for pair in _stores(program.template.body) if len(pair[1]) > 1), rng, "two nested loops"
    )
    updates = store.buffer in trees.read_buffers([store])
    other = () if updates else (replace(store, value=rng.randint(0, 1)),)
    return _replaced(program, store, n.Branch(_condition(names[:1], rng), (store,), other))


@verb(("Select", "if_then_else"), rewrites=True)
def select(program: Program, edit: Edit, rng: Rng) -> Program:
    """Choose between a value and a constant by a condition on indices."""
    op = "either" if (edit.word or rng.choice(("Select", ""))) == "Select" else "select"
    return _change_value(
        program, rng, lambda value, names: _op(op, _condition(names[:-1] or names, rng), value, 1)
    )


@verb(rewrites=True)
def repeat(program: Program, edit: Edit, rng: Rng) -> Program:
    """Compute one subexpression twice."""

    def change(value: n.Scalar, names: Sequence[str]) -> n.Scalar:
        term = _integer(names, rng, 2)
        return _op("select", _op(">", term, 1), _op("+", value, _op("%", term, 4)), value)

    return _change_value(program, rng, change)


@verb(rewrites=True, weight=2)
def arithmetic(program: Program, edit: Edit, rng: Rng) -> Program:
    """Add integer arithmetic on the indices to a value, for the simplifier."""
    return _change_value(
        program, rng, lambda value, names: _op("+", value, _integer(names, rng, rng.randint(2, 4)))
    )


@verb(("reverse", "rotate", "clamp", "halve"), rewrites=True, weight=2)
def twist(program: Program, edit: Edit, rng: Rng) -> Program:
    """Read a buffer at another index."""
    store, _ = _choose_store(program, rng)
    loads = (t for t in trees.terms(store.value) if t.op == "load" and t.operands and t.text != store.buffer)
    load = _choose(loads, rng, "a load")
    place = rng.randrange(len(load.operands))
    index, extent = load.operands[place], trees.buffers(program.template)[load.text].shape[place]
    last, amount = _op("-", extent, 1), edit.factor or rng.randint(1, 3)
    choices = {
        "reverse": _op("-", last, index),
        "rotate": _op("%", _op("+", _op("*", index, rng.randint(1, 2)), amount), extent),
        "clamp": _op("min", _op("+", index, amount), last),
        "halve": _op("//", index, amount + 1),
    }
    index = choices[edit.word or rng.choice(list(choices))]
    new = replace(load, operands=(*load.operands[:place], index, *load.operands[place + 1 :]))
    return _replaced(
        program, store, replace(store, value=trees.mapped(store.value, lambda x: new if x == load else x))
    )


@verb(rewrites=True, weight=0.5)
def let(program: Program, edit: Edit, rng: Rng) -> Program:
    """Bind a stored value to a name first."""
    (store, _), name = _choose_store(program, rng), _fresh_name(program, "value")
    dtype = trees.buffers(program.template)[store.buffer].dtype
    return _replaced(program, store, n.Let(name, dtype, store.value), replace(store, value=name))


@verb(rewrites=True, weight=0.3)
def no_op(program: Program, edit: Edit, rng: Rng) -> Program:
    """Add a statement that has no effect."""
    store, names = _choose_store(program, rng)
    again = replace(store, value=_load(store.buffer, *store.indices))
    idle: list[n.Statement] = [
        again,
        n.Branch(_condition(names, rng), (again,)),
        n.Loop(_fresh_name(program, "idle"), 0, 3, ()),
    ]
    return _replaced(program, store, store, rng.choice(idle))


@verb(rewrites=True, weight=0.3)
def assume(program: Program, edit: Edit, rng: Rng) -> Program:
    """State a true assumption."""
    store, names = _choose_store(program, rng)
    return _replaced(program, store, n.Assume(_op("<", rng.choice(names), 1000)), store)


def _loop_nest(
    program: Program, buffer: n.Buffer, value: Callable[[tuple[str, ...]], n.Scalar]
) -> n.Statement:
    """Return loops around a block that fills a buffer. `value` gives an element from the block's axes."""
    loops = [_fresh_name(program, f"x{place}_") for place in range(len(buffer.shape))]
    axes = tuple(n.Axis(f"v{loop}", extent, loop) for loop, extent in zip(loops, buffer.shape, strict=True))
    names = tuple(axis.name for axis in axes)
    statement: n.Statement = n.Block(axes, (n.Store(buffer.name, names, value(names)),), name=buffer.name)
    for axis in reversed(axes):
        statement = n.Loop(str(axis.value), 0, axis.extent, (statement,))
    return statement


def _renamed(body: Sequence[n.Statement], old: str, new: str) -> trees.Body:
    """Return the statements with the buffer `new` in place of `old`."""

    def load(x: n.Scalar) -> n.Scalar:
        return replace(x, text=new) if isinstance(x, n.Arith) and (x.op, x.text) == ("load", old) else x

    return trees.rewritten(
        trees.with_scalars(body, load),
        lambda s: [replace(s, buffer=new) if isinstance(s, n.Store) and s.buffer == old else s],
    )


def _elementwise(value: n.Scalar, rng: Rng) -> n.Scalar:
    return rng.choice((_op("+", value, 1), _op("*", value, 2), _op("max", value, 1)))


def _choose_tensor(buffers: Sequence[n.Buffer], rng: Rng) -> n.Buffer:
    return _choose(
        (buffer for buffer in buffers if buffer.shape and buffer.dtype != "bool"), rng, "a tensor of numbers"
    )


@verb(rewrites=True, weight=3)
def producer(program: Program, edit: Edit, rng: Rng) -> Program:
    """Pass an input through a temporary buffer, which a block of its own computes."""
    kernel = program.template
    source = _choose_tensor(
        [b for b in trees.inputs(kernel) if b.name in trees.read_buffers(kernel.body)], rng
    )
    staged = replace(source, name=_fresh_name(program, "P"))
    first = _loop_nest(program, staged, lambda names: _elementwise(_load(source.name, *names), rng))
    body = (first, *_renamed(kernel.body, source.name, staged.name))
    return program.with_template(replace(kernel, body=body, buffers=(staged, *kernel.buffers)))


@verb(("elementwise", "stencil", "sum"), rewrites=True, weight=3)
def consumer(program: Program, edit: Edit, rng: Rng) -> Program:
    """Compute an output into a temporary buffer, and the output from that."""
    kernel, word = program.template, edit.word or rng.choice(("elementwise", "elementwise", "stencil", "sum"))
    output = _choose_tensor(trees.outputs(kernel), rng)
    staged = replace(output, name=_fresh_name(program, "Q"))
    result = replace(output, name=_fresh_name(program, "Y"))
    last = _loop_nest(program, result, lambda names: _elementwise(_load(staged.name, *names), rng))
    loops, (block,) = trees.nest(last)
    assert isinstance(block, n.Block)
    names = tuple(axis.name for axis in block.axes)
    here = _load(staged.name, *names)
    if word == "stencil":
        place = rng.randrange(len(names))
        beside = _op("min", _op("+", names[place], 1), _op("-", output.shape[place], 1))
        value = _op("+", here, _load(staged.name, *names[:place], beside, *names[place + 1 :]))
        block = replace(block, body=(n.Store(result.name, names, value),))
    elif word == "sum":
        result, kept = replace(result, shape=result.shape[:-1]), names[:-1]
        total = n.Store(result.name, kept, _op("+", _load(result.name, *kept), here))
        axes = (*block.axes[:-1], replace(block.axes[-1], reduces=True))
        block = replace(block, axes=axes, init=(replace(total, value=0),), body=(total,))
    body = (
        *_renamed(kernel.body, output.name, staged.name),
        *trees.swapped([last], {id(loops[-1].body[0]): [block]}),
    )
    parameters = tuple(result if buffer is output else buffer for buffer in kernel.parameters)
    return program.with_template(
        replace(kernel, parameters=parameters, body=body, buffers=(*kernel.buffers, staged))
    )


@verb(rewrites=True, weight=0)
def unblock(program: Program, edit: Edit, rng: Rng) -> Program:
    """Write the kernel as plain loops, without blocks. No schedule step can follow."""

    def plain(s: n.Statement) -> Sequence[n.Statement]:
        if not isinstance(s, n.Block):
            return [s]
        first: n.Scalar = n.const(1, "bool")
        for axis in (axis for axis in s.axes if axis.reduces):
            first = _op("and", first, _op("==", axis.name, axis.start))
        init = [n.Branch(first, s.init)] if s.init else []
        body = (*map(n.Allocate, s.buffers), *init, *s.body)
        body = trees.substituted(body, {axis.name: axis.value for axis in s.axes})
        return body if s.predicate is None else [n.Branch(s.predicate, body)]

    kernel = program.template
    body = (*map(n.Allocate, kernel.buffers), *trees.rewritten(kernel.body, plain))
    return program.with_template(replace(kernel, body=body, buffers=()))


@verb(rewrites=True, weight=0)
def while_(program: Program, edit: Edit, rng: Rng) -> Program:
    """Turn a loop into a while loop. No schedule step can follow."""
    program = unblock(program, edit, rng)
    loop = _choose_loop(program, edit, rng)
    counter = n.Buffer(_fresh_name(program, "count"), (1,), program.template.index, "local")
    if any(isinstance(s, n.Jump) for s in trees.walk(loop.body)):
        raise NotApplicable("it needs a loop without break or continue")
    now = _load(counter.name, 0)
    body = (*trees.substituted(loop.body, {loop.name: now}), n.Store(counter.name, (0,), _op("+", now, 1)))
    return _replaced(
        program,
        loop,
        n.Allocate(counter),
        n.Store(counter.name, (0,), 0),
        n.While(_op("<", now, loop.extent), body),
    )


@verb(rewrites=True, weight=0)
def prefetch(program: Program, edit: Edit, rng: Rng) -> Program:
    """Fetch a row of an input into a double buffer. No schedule step can follow."""
    program = unblock(program, edit, rng)
    kernel = program.template
    pairs = [
        (inner, term)
        for outer in trees.walk(kernel.body)
        if isinstance(outer, n.Loop)
        for inner in outer.body
        if isinstance(inner, n.Loop) and (inner.start, inner.step) == (0, 1)
        for term in trees.all_terms([s for s in inner.body if isinstance(s, n.Store)])
        if term.op == "load" and term.text in [buffer.name for buffer in trees.inputs(kernel)]
    ]
    loop, load = _choose(pairs, rng, "a load of an input in two nested loops")
    row = n.Buffer(
        _fresh_name(program, "Row"), (loop.extent,), trees.buffers(kernel)[load.text].dtype, "local"
    )
    fetch = n.Prefetch(row.name, (replace(loop, body=(n.Store(row.name, (loop.name,), load),)),))
    body = trees.with_scalars(loop.body, lambda x: _load(row.name, loop.name) if x == load else x)
    return _replaced(program, loop, n.Allocate(row), fetch, replace(loop, body=body))

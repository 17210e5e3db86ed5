"""Walks and rewrites the trees of a kernel."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence

from msgspec.structs import replace

from ...core.case import Array
from .nodes import (
    Allocate,
    Arith,
    Block,
    Buffer,
    Kernel,
    Loop,
    Scalar,
    Statement,
    Store,
    variables,
)

Body = tuple[Statement, ...]
_BODIES = ("init", "body", "then", "otherwise")
_SCALARS = ("start", "extent", "value", "condition", "predicate")


def children(statement: Statement) -> Body:
    return tuple(child for field in _BODIES for child in getattr(statement, field, ()))


def walk(body: Sequence[Statement]) -> Iterator[Statement]:
    """Yield each statement, before those inside it."""
    for statement in body:
        yield statement
        yield from walk(children(statement))


def own_scalars(statement: Statement) -> list[Scalar]:
    """Return the expressions of a statement, without those of the statements inside it."""
    holders = (statement, *getattr(statement, "axes", ()))
    found = [getattr(holder, field, None) for holder in holders for field in _SCALARS]
    return [*getattr(statement, "indices", ()), *(scalar for scalar in found if scalar is not None)]


def terms(scalar: Scalar) -> Iterator[Arith]:
    """Yield each computation in an expression, before its operands."""
    if isinstance(scalar, Arith):
        yield scalar
        for operand in scalar.operands:
            yield from terms(operand)


def all_terms(body: Sequence[Statement]) -> Iterator[Arith]:
    return (term for statement in walk(body) for scalar in own_scalars(statement) for term in terms(scalar))


def read_buffers(body: Sequence[Statement]) -> list[str]:
    return list(dict.fromkeys(term.text for term in all_terms(body) if term.op == "load"))


def written_buffers(body: Sequence[Statement]) -> list[str]:
    return list(dict.fromkeys(s.buffer for s in walk(body) if isinstance(s, Store)))


def buffers(kernel: Kernel) -> dict[str, Buffer]:
    """Return by name the parameters, and all the buffers that the kernel allocates."""
    inner: list[Buffer] = []
    for statement in walk(kernel.body):
        if isinstance(statement, Allocate):
            inner.append(statement.buffer)
        elif isinstance(statement, Block):
            inner += statement.buffers
    return {buffer.name: buffer for buffer in (*kernel.parameters, *kernel.buffers, *inner)}


def outputs(kernel: Kernel) -> list[Buffer]:
    """Return the parameters that it writes."""
    written = written_buffers(kernel.body)
    return [buffer for buffer in kernel.parameters if buffer.name in written]


def inputs(kernel: Kernel) -> list[Buffer]:
    written = outputs(kernel)
    return [buffer for buffer in kernel.parameters if buffer not in written]


def symbols(kernel: Kernel) -> list[str]:
    """Return the variables in the shapes of its parameters."""
    names = {name for buffer in kernel.parameters for n in buffer.shape for name in variables(n)}
    return sorted(names - {buffer.name for buffer in kernel.parameters})


def symbols_of(kernel: Kernel, inputs: Mapping[str, Array]) -> dict[str, int]:
    """Return the sizes that the inputs give its symbolic extents."""
    given = [(buffer, inputs[buffer.name]) for buffer in kernel.parameters if buffer.name in inputs]
    extents = {name for buffer in kernel.parameters for extent in buffer.shape for name in variables(extent)}
    sizes = {buffer.name: int(array) for buffer, array in given if buffer.name in extents and not array.ndim}
    for buffer, array in given:
        sizes |= {d: size for d, size in zip(buffer.shape, array.shape, strict=False) if isinstance(d, str)}
    return sizes


def rewritten(body: Sequence[Statement], change: Callable[[Statement], Sequence[Statement]]) -> Body:
    """Replace each statement by those that `change` gives for it, the inner ones first."""
    result: list[Statement] = []
    for statement in body:
        inner = {f: rewritten(old, change) for f in _BODIES if (old := getattr(statement, f, ()))}
        result += change(replace(statement, **inner) if inner else statement)
    return tuple(result)


def swapped(body: Sequence[Statement], swaps: Mapping[int, Sequence[Statement]]) -> Body:
    """Replace some statements. `swaps` has, by the `id` of a statement, those that take its place."""
    result: list[Statement] = []
    for statement in body:
        if id(statement) in swaps:
            result += swaps[id(statement)]
        else:
            inner = {f: swapped(old, swaps) for f in _BODIES if (old := getattr(statement, f, ()))}
            result.append(replace(statement, **inner))
    return tuple(result)


def mapped(scalar: Scalar, change: Callable[[Scalar], Scalar]) -> Scalar:
    """Apply `change` to each part of an expression, after its operands."""
    if isinstance(scalar, Arith) and scalar.operands:
        scalar = replace(scalar, operands=tuple(mapped(operand, change) for operand in scalar.operands))
    return change(scalar)


def with_scalars(body: Sequence[Statement], change: Callable[[Scalar], Scalar], whole: bool = False) -> Body:
    """Apply `change` to each part of each expression in the statements, or only to the `whole` of each."""

    def new(scalar: Scalar) -> Scalar:
        return change(scalar) if whole else mapped(scalar, change)

    def fields(holder: object) -> dict[str, Scalar]:
        found = {field: getattr(holder, field, None) for field in _SCALARS}
        return {field: new(scalar) for field, scalar in found.items() if scalar is not None}

    def each(statement: Statement) -> list[Statement]:
        if isinstance(statement, Store):
            statement = replace(statement, indices=tuple(map(new, statement.indices)))
        elif isinstance(statement, Block):
            statement = replace(statement, axes=tuple(replace(a, **fields(a)) for a in statement.axes))
        return [replace(statement, **fields(statement))]

    return rewritten(body, each)


def substituted(body: Sequence[Statement], values: Mapping[str, Scalar]) -> Body:
    """Return the statements with expressions in the place of some variables."""
    return with_scalars(
        body, lambda scalar: values.get(scalar, scalar) if isinstance(scalar, str) else scalar
    )


def nest(statement: Statement) -> tuple[list[Loop], Body]:
    """Return the loops from here that hold nothing but the next, and what the last of them holds."""
    loops: list[Loop] = []
    body: Body = (statement,)
    while len(body) == 1 and isinstance(body[0], Loop):
        loops.append(body[0])
        body = body[0].body
    return loops, body

"""Defines scalar expressions, statements and kernels.

Stored programs are tagged with the names of the statements' classes, so those must not change.
"""

from __future__ import annotations

from collections.abc import Iterator

import msgspec


class Arith(msgspec.Struct, frozen=True, array_like=True):
    """A computation on scalars.

    `op` is a key of `scalars.BINARY`, or "not", "const", "cast", "load", "call", "select" or "either". The last
    two choose a value: "select" computes only that one, and "either" both.
    """

    op: str
    operands: tuple[Scalar, ...] = ()
    #: The buffer that is read, the function that is called, or the digits of a constant.
    text: str = ""
    #: The result's type, for all but index arithmetic.
    dtype: str = ""


#: An integer of the kernel's index type, the name of a variable, or a computation.
Scalar = int | str | Arith


def const(value: float, dtype: str) -> Arith:
    return Arith("const", (), repr(float(value) if "float" in dtype else int(value)), dtype)


def variables(scalar: Scalar) -> Iterator[str]:
    """Yield the name of each variable in an expression."""
    if isinstance(scalar, str):
        yield scalar
    elif isinstance(scalar, Arith):
        for operand in scalar.operands:
            yield from variables(operand)


#: The scope of a parameter that is a number and not a buffer.
BY_VALUE = "value"
#: Annotations of a loop or a block.
Notes = tuple[tuple[str, int | tuple[int, ...]], ...]


class Buffer(msgspec.Struct, frozen=True, omit_defaults=True):
    """An array that a kernel takes or allocates, or a number that it takes."""

    name: str
    shape: tuple[Scalar, ...]
    dtype: str
    scope: str = "global"


class Axis(msgspec.Struct, frozen=True, omit_defaults=True):
    """A variable of a block, which gets its `value` from the loops around it."""

    name: str
    extent: Scalar
    value: Scalar
    reduces: bool = False
    #: Its values must be taken in order, as in a scan.
    ordered: bool = False
    start: Scalar = 0


class _Statement(msgspec.Struct, frozen=True, tag=True, omit_defaults=True):
    """A statement, which is stored with the name of its class."""


class Loop(_Statement, frozen=True):
    """A `for` loop from `start` to before `start + extent`."""

    name: str
    start: Scalar
    extent: Scalar
    body: tuple[Statement, ...]
    step: int = 1
    #: "serial", "unroll", "parallel", "vectorized", or the thread that it is bound to.
    kind: str = "serial"
    notes: Notes = ()


class Block(_Statement, frozen=True):
    """A unit of computation that schedule steps can move, and whose axes say which orders it allows."""

    axes: tuple[Axis, ...]
    body: tuple[Statement, ...]
    #: Runs when all the reducing axes are at their start.
    init: tuple[Statement, ...] = ()
    buffers: tuple[Buffer, ...] = ()
    name: str = ""
    predicate: Scalar | None = None
    notes: Notes = ()


class Store(_Statement, frozen=True):
    """Writes one element of a buffer."""

    buffer: str
    indices: tuple[Scalar, ...]
    value: Scalar


class Let(_Statement, frozen=True):
    """Gives a value a name, to the end of the enclosing body."""

    name: str
    dtype: str
    value: Scalar


class Branch(_Statement, frozen=True):
    """An `if` statement."""

    condition: Scalar
    then: tuple[Statement, ...]
    otherwise: tuple[Statement, ...] = ()


class While(_Statement, frozen=True):
    """A `while` loop."""

    condition: Scalar
    body: tuple[Statement, ...]


class Jump(_Statement, frozen=True):
    """Leaves the innermost loop, or its iteration."""

    #: "break" or "continue".
    word: str


class Allocate(_Statement, frozen=True):
    """Makes a buffer that lasts to the end of the enclosing body."""

    buffer: Buffer


class Assume(_Statement, frozen=True):
    """Promises the compiler that a condition holds."""

    condition: Scalar


class Prefetch(_Statement, frozen=True):
    """Marks a body that fills a buffer which is to be double-buffered."""

    buffer: str
    body: tuple[Statement, ...]


Statement = Loop | Block | Store | Let | Branch | While | Jump | Allocate | Assume | Prefetch


class Kernel(msgspec.Struct, frozen=True, omit_defaults=True):
    """A PrimFunc as data."""

    #: Its inputs, and then its outputs.
    parameters: tuple[Buffer, ...]
    body: tuple[Statement, ...]
    buffers: tuple[Buffer, ...] = ()
    #: The type of extents, loop variables and plain integers.
    index: str = "int64"
    noalias: bool = False

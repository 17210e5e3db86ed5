"""Scalar expressions, statements and kernels."""

from __future__ import annotations

from collections.abc import Iterator

import msgspec


class Arith(msgspec.Struct, frozen=True, array_like=True):
    """`op` is a key of `scalars.BINARY`, or "not", "select", "const", "cast", "load" or "call"."""

    op: str
    operands: tuple[Scalar, ...] = ()
    #: The buffer that is read, the function that is called, or the digits of a constant.
    text: str = ""
    #: The result's type, for all but index arithmetic.
    dtype: str = ""


#: An int64, the name of a variable, or a computation.
Scalar = int | str | Arith


def const(value: float, dtype: str) -> Arith:
    return Arith("const", (), repr(float(value) if "float" in dtype else int(value)), dtype)


def variables(scalar: Scalar) -> Iterator[str]:
    if isinstance(scalar, str):
        yield scalar
    for operand in scalar.operands if isinstance(scalar, Arith) else ():
        yield from variables(operand)


class Buffer(msgspec.Struct, frozen=True):
    name: str
    shape: tuple[Scalar, ...]
    dtype: str


class Axis(msgspec.Struct, frozen=True):
    name: str
    extent: Scalar
    value: Scalar
    reduces: bool = False


class _Statement(msgspec.Struct, frozen=True, tag=True, omit_defaults=True):
    pass


class Loop(_Statement, frozen=True):
    name: str
    start: Scalar
    extent: Scalar
    body: tuple[Statement, ...]


class Block(_Statement, frozen=True):
    axes: tuple[Axis, ...]
    body: tuple[Statement, ...]
    #: Runs when all the reducing axes are zero.
    init: tuple[Statement, ...] = ()
    buffers: tuple[Buffer, ...] = ()


class Store(_Statement, frozen=True):
    buffer: str
    indices: tuple[Scalar, ...]
    value: Scalar


class Let(_Statement, frozen=True):
    name: str
    dtype: str
    value: Scalar


class Branch(_Statement, frozen=True):
    condition: Scalar
    then: tuple[Statement, ...]
    otherwise: tuple[Statement, ...] = ()


Statement = Loop | Block | Store | Let | Branch


class Kernel(msgspec.Struct, frozen=True, omit_defaults=True):
    #: Its inputs, and then its outputs.
    parameters: tuple[Buffer, ...]
    body: tuple[Statement, ...]
    buffers: tuple[Buffer, ...] = ()

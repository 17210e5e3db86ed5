"""A kernel as TVMScript."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence

from . import scalars
from .nodes import Block, Buffer, Kernel, Let, Loop, Scalar, Statement, Store, variables


def indented(lines: Iterable[str]) -> Iterator[str]:
    return (f"    {line}" for line in lines)


def _text(scalar: Scalar) -> str:
    return scalars.text(scalar, typed=True)


def _type(buffer: Buffer) -> str:
    return f'({", ".join(map(_text, buffer.shape))}{"," * (len(buffer.shape) == 1)}), "{buffer.dtype}"'


def symbols(kernel: Kernel) -> list[str]:
    return sorted({name for buffer in kernel.parameters for n in buffer.shape for name in variables(n)})


def lines(name: str, kernel: Kernel) -> Iterator[str]:
    """Each of its `symbols` must be declared above, as a `TypeVar`."""
    yield "@T.prim_func(private=True, s_tir=True)"
    yield f"def {name}({', '.join(f'{buffer.name}: T.Buffer({_type(buffer)})' for buffer in kernel.parameters)}):"
    yield from indented([*_allocations(kernel.buffers), *_statements(kernel.body)])


def _allocations(buffers: Sequence[Buffer]) -> Iterator[str]:
    return (f"{buffer.name} = T.sblock_alloc_buffer({_type(buffer)})" for buffer in buffers)


def _statements(statements: Sequence[Statement]) -> Iterator[str]:
    yield from () if statements else ["T.evaluate(0)"]
    for statement in statements:
        if isinstance(statement, Store):
            yield f"{statement.buffer}[{', '.join(map(_text, statement.indices)) or '()'}] = {_text(statement.value)}"
        elif isinstance(statement, Loop):
            start, extent = _text(statement.start), _text(statement.extent)
            yield f"for {statement.name} in range({f'{start}, {start} + ' * (statement.start != 0)}{extent}):"
            yield from indented(_statements(statement.body))
        elif isinstance(statement, Block):
            yield f'with T.sblock("{next((s.buffer for s in statement.body if isinstance(s, Store)), "block")}"):'
            yield from indented(_block(statement))
        elif isinstance(statement, Let):
            yield f"{statement.name}: T.let[T.{statement.dtype}] = {_text(statement.value)}"
        else:
            yield f"if {_text(statement.condition)}:"
            yield from indented(_statements(statement.then))
            yield from ["else:", *indented(_statements(statement.otherwise))] if statement.otherwise else ()


def _block(block: Block) -> Iterator[str]:
    for axis in block.axes:
        yield f"{axis.name} = T.axis.{'reduce' if axis.reduces else 'spatial'}({_text(axis.extent)}, {_text(axis.value)})"
    yield from _allocations(block.buffers)
    yield from ["with T.init():", *indented(_statements(block.init))] if block.init else ()
    yield from _statements(block.body)

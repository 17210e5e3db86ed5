"""Prints a kernel as TVMScript."""

from __future__ import annotations

import json
from collections.abc import Iterable, Iterator, Sequence

from . import nodes as n
from . import scalars
from .trees import nest, symbols

__all__ = ["KernelPrinter", "indented", "lines", "script", "symbols"]


def indented(lines: Iterable[str]) -> Iterator[str]:
    return (f"    {line}" for line in lines)


def lines(name: str, kernel: n.Kernel) -> Iterator[str]:
    """Yield the kernel as a member of a module. Each of its `symbols` must be declared above, as a `TypeVar`."""
    printer = KernelPrinter(kernel.index)
    yield "@T.prim_func(private=True, s_tir=True)"
    yield f"def {name}({', '.join(map(printer.parameter, kernel.parameters))}):"
    yield from indented(printer.body(kernel.buffers, kernel.body))


def script(kernel: n.Kernel, name: str = "main", private: bool = False) -> str:
    """Return the kernel as a function that every release of TVM from 0.25 on can parse."""
    printer = KernelPrinter(kernel.index)
    matched = [b for b in kernel.parameters if not all(isinstance(extent, int) for extent in b.shape)]
    parameters = [
        f"{b.name}_handle: T.handle" if b in matched else printer.parameter(b) for b in kernel.parameters
    ]
    body = [
        *(f"{symbol} = T.{kernel.index}()" for symbol in symbols(kernel)),
        *(f"{b.name} = T.match_buffer({b.name}_handle, {printer.type(b)})" for b in matched),
        *printer.body(kernel.buffers, kernel.body),
    ]
    if kernel.noalias:
        body.insert(0, 'T.func_attr({"tirx.noalias": True})')
    decorator = "@T.prim_func(private=True, s_tir=True)" if private else "@T.prim_func(s_tir=True)"
    return "\n".join([decorator, f"def {name}({', '.join(parameters)}):", *indented(body), ""])


def _axis_kind(axis: n.Axis) -> str:
    if axis.reduces:
        return "reduce"
    return "scan" if axis.ordered else "spatial"


class KernelPrinter:
    """Prints the parts of a kernel whose index type is `index`."""

    def __init__(self, index: str) -> None:
        self._typed = index == "int64"

    def text(self, scalar: n.Scalar) -> str:
        text = scalars.text(scalar, self._typed)
        infix = isinstance(scalar, n.Arith) and text.startswith("(")
        return text[1:-1] if infix else text

    def type(self, buffer: n.Buffer) -> str:
        extents = ", ".join(map(self.text, buffer.shape))
        shape = f"({extents},)" if len(buffer.shape) == 1 else f"({extents})"
        scope = "" if buffer.scope == "global" else f', scope="{buffer.scope}"'
        return f'{shape}, "{buffer.dtype}"{scope}'

    def parameter(self, buffer: n.Buffer) -> str:
        if buffer.scope == n.BY_VALUE:
            return f"{buffer.name}: T.{buffer.dtype}"
        return f"{buffer.name}: T.Buffer({self.type(buffer)})"

    def body(self, buffers: Sequence[n.Buffer], statements: Sequence[n.Statement]) -> Iterator[str]:
        yield from (f"{buffer.name} = T.sblock_alloc_buffer({self.type(buffer)})" for buffer in buffers)
        if not statements:
            yield "T.evaluate(0)"
        for statement in statements:
            yield from self._statement(statement)

    def _under(self, head: str, statements: Sequence[n.Statement]) -> Iterator[str]:
        yield f"{head}:"
        yield from indented(self.body((), statements))

    def _statement(self, s: n.Statement) -> Iterator[str]:
        """Yield the lines of any statement."""
        text = self.text
        if isinstance(s, n.Store):
            yield f"{s.buffer}[{', '.join(map(text, s.indices)) or '()'}] = {text(s.value)}"
        elif isinstance(s, n.Loop):
            yield from self._loop(s)
        elif isinstance(s, n.Block):
            name = s.name or next((x.buffer for x in s.body if isinstance(x, n.Store)), "block")
            yield f'with T.sblock("{name}"):'
            yield from indented(self._block(s))
        elif isinstance(s, n.Let):
            yield f"{s.name}: T.let[T.{s.dtype}] = {text(s.value)}"
        elif isinstance(s, n.Branch):
            yield from self._under(f"if {text(s.condition)}", s.then)
            if s.otherwise:
                yield from self._under("else", s.otherwise)
        elif isinstance(s, n.While):
            yield from self._under(f"while {text(s.condition)}", s.body)
        elif isinstance(s, n.Prefetch):
            yield from self._under(f'with T.attr({s.buffer}.data, "double_buffer_scope", 1)', s.body)
        elif isinstance(s, n.Allocate):
            yield f"{s.buffer.name} = T.alloc_buffer({self.type(s.buffer)})"
        else:
            yield s.word if isinstance(s, n.Jump) else f"T.assume({text(s.condition)})"

    def _range(self, start: n.Scalar, extent: n.Scalar) -> str:
        if start == 0:
            return self.text(extent)
        constant = isinstance(start, int) and isinstance(extent, int)
        stop = start + extent if constant else n.Arith("+", (start, extent))  # type: ignore[operator]
        return f"{self.text(start)}, {self.text(stop)}"

    def _loop(self, loop: n.Loop) -> Iterator[str]:
        """Yield the lines of a loop. A nest of plain loops becomes one over `T.grid`."""
        grid: list[n.Loop] = []
        for inner in nest(loop)[0]:
            plain = inner == n.Loop(inner.name, 0, inner.extent, inner.body)
            if not plain or not {outer.name for outer in grid}.isdisjoint(n.variables(inner.extent)):
                break
            grid.append(inner)
        if len(grid) > 1:
            extents = ", ".join(self.text(each.extent) for each in grid)
            head = f"for {', '.join(each.name for each in grid)} in T.grid({extents})"
            yield from self._under(head, grid[-1].body)
        else:
            yield from self._under(f"for {loop.name} in {self._iterable(loop)}", loop.body)

    def _iterable(self, loop: n.Loop) -> str:
        """Return the call that a single loop is over, such as `range(4)`."""
        arguments = [self._range(loop.start, loop.extent)]
        if loop.step != 1:
            if loop.start == 0:
                arguments.insert(0, self.text(0))
            arguments.append(f"step={self.text(loop.step)}")
        function = f"T.{loop.kind}"
        if "." in loop.kind:
            function = "T.thread_binding"
            arguments.append(f'thread="{loop.kind}"')
        if loop.notes:
            arguments.append(f"annotations={json.dumps(dict(loop.notes))}")
        if function == "T.serial" and len(arguments) == 1:
            function = "range"
        return f"{function}({', '.join(arguments)})"

    def _block(self, block: n.Block) -> Iterator[str]:
        """Yield the lines inside a block."""
        for axis in block.axes:
            domain = self._range(axis.start, axis.extent)
            domain = domain if axis.start == 0 else f"({domain})"
            yield f"{axis.name} = T.axis.{_axis_kind(axis)}({domain}, {self.text(axis.value)})"
        if block.predicate is not None:
            yield f"T.where({self.text(block.predicate)})"
        if block.notes:
            yield f"T.sblock_attr({json.dumps(dict(block.notes))})"
        yield from (f"{buffer.name} = T.sblock_alloc_buffer({self.type(buffer)})" for buffer in block.buffers)
        if block.init:
            yield from self._under("with T.init()", block.init)
        yield from self.body((), block.body)

"""A kernel as TVMScript."""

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
    """As a member of a module. Each of its `symbols` must be declared above, as a `TypeVar`."""
    printer = KernelPrinter(kernel.index)
    yield "@T.prim_func(private=True, s_tir=True)"
    yield f"def {name}({', '.join(map(printer.parameter, kernel.parameters))}):"
    yield from indented(printer.body(kernel.buffers, kernel.body))


def script(kernel: n.Kernel, name: str = "main", private: bool = False) -> str:
    """As a function that every release of TVM from 0.25 on can parse."""
    printer = KernelPrinter(kernel.index)
    matched = [b for b in kernel.parameters if not all(isinstance(extent, int) for extent in b.shape)]
    parameters = [
        f"{b.name}_handle: T.handle" if b in matched else printer.parameter(b) for b in kernel.parameters
    ]
    body = [
        *['T.func_attr({"tirx.noalias": True})'] * kernel.noalias,
        *(f"{symbol} = T.{kernel.index}()" for symbol in symbols(kernel)),
        *(f"{b.name} = T.match_buffer({b.name}_handle, {printer.type(b)})" for b in matched),
        *printer.body(kernel.buffers, kernel.body),
    ]
    decorator = "@T.prim_func(private=True, s_tir=True)" if private else "@T.prim_func(s_tir=True)"
    return "\n".join([decorator, f"def {name}({', '.join(parameters)}):", *indented(body), ""])


class KernelPrinter:
    def __init__(self, index: str) -> None:
        self._typed = index == "int64"

    def text(self, scalar: n.Scalar) -> str:
        text = scalars.text(scalar, self._typed)
        infix = isinstance(scalar, n.Arith) and text.startswith("(")
        return text[1:-1] if infix else text

    def type(self, buffer: n.Buffer) -> str:
        shape = f"({', '.join(map(self.text, buffer.shape))}{',' * (len(buffer.shape) == 1)})"
        return f'{shape}, "{buffer.dtype}"' + f', scope="{buffer.scope}"' * (buffer.scope != "global")

    def parameter(self, buffer: n.Buffer) -> str:
        by_value = buffer.scope == n.BY_VALUE
        return (
            f"{buffer.name}: T.{buffer.dtype}"
            if by_value
            else f"{buffer.name}: T.Buffer({self.type(buffer)})"
        )

    def body(self, buffers: Sequence[n.Buffer], statements: Sequence[n.Statement]) -> Iterator[str]:
        yield from (f"{buffer.name} = T.sblock_alloc_buffer({self.type(buffer)})" for buffer in buffers)
        yield from () if statements else ["T.evaluate(0)"]
        for statement in statements:
            yield from self._statement(statement)

    def _under(self, head: str, statements: Sequence[n.Statement]) -> Iterator[str]:
        yield f"{head}:"
        yield from indented(self.body((), statements))

    def _statement(self, s: n.Statement) -> Iterator[str]:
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
            yield from self._under("else", s.otherwise) if s.otherwise else ()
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
            return
        bound = "." in loop.kind
        arguments = [self._range(loop.start, loop.extent)]
        if loop.step != 1:
            arguments = [
                f"{self.text(0)}, " * (loop.start == 0) + arguments[0],
                f"step={self.text(loop.step)}",
            ]
        arguments += [f'thread="{loop.kind}"'] * bound
        arguments += [f"annotations={json.dumps(dict(loop.notes))}"] * bool(loop.notes)
        function = "T.thread_binding" if bound else f"T.{loop.kind}"
        function = "range" if function == "T.serial" and len(arguments) == 1 else function
        yield from self._under(f"for {loop.name} in {function}({', '.join(arguments)})", loop.body)

    def _block(self, block: n.Block) -> Iterator[str]:
        for axis in block.axes:
            kind = "reduce" if axis.reduces else "scan" if axis.ordered else "spatial"
            domain = self._range(axis.start, axis.extent)
            domain = domain if axis.start == 0 else f"({domain})"
            yield f"{axis.name} = T.axis.{kind}({domain}, {self.text(axis.value)})"
        if block.predicate is not None:
            yield f"T.where({self.text(block.predicate)})"
        if block.notes:
            yield f"T.sblock_attr({json.dumps(dict(block.notes))})"
        yield from (f"{buffer.name} = T.sblock_alloc_buffer({self.type(buffer)})" for buffer in block.buffers)
        yield from self._under("with T.init()", block.init) if block.init else ()
        yield from self.body((), block.body)

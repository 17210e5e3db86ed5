"""Reads what a PrimFunc computes into a kernel.

Views, vectors and hints are resolved, so it cannot be built again as it was.
"""

from __future__ import annotations

import functools
import re
from collections.abc import Callable
from typing import Any

from msgspec.structs import replace

from ...core.errors import Unevaluable
from . import nodes as n
from .reader import KernelReader, Names, callee, is_always, kind
from .scalars import BITWISE, DTYPES, FLOATS, FUNCTIONS

_Indices = tuple[n.Scalar, ...]
_LOOP_KINDS = {1: "parallel", 2: "vectorized", 3: "unroll"}
_BITWISE = {
    **{f"Bitwise{word}": f"bitwise_{word.lower()}" for word in ("And", "Or", "Xor", "Not")},
    "LShift": "shift_left",
    "RShift": "shift_right",
}
#: These attributes change nothing that is computed.
_HINTS = re.compile(
    r"pragma_\w+|double_buffer_\w+|compute_scope|storage_alignment|volatile_scope|irregular_loop_mark"
)
_THREADS = ("thread_extent", "virtual_thread")


def index_type(function: Any) -> str:
    """Return "int64" if any of the function's extents is one, and else "int32"."""
    return "int64" if re.search(r"T\.int64\(|TypeVar", function.script()) else "int32"


def _sum(terms: list[n.Scalar]) -> n.Scalar:
    return functools.reduce(lambda a, b: n.Arith("+", (a, b)), [term for term in terms if term != 0] or [0])


def _product(a: n.Scalar, b: n.Scalar) -> n.Scalar:
    if isinstance(a, int) and isinstance(b, int):
        return a * b
    if a == 1:
        return b
    return a if b == 1 else n.Arith("*", (a, b))


def _compact_strides(shape: _Indices) -> list[n.Scalar]:
    return [functools.reduce(_product, (1, *shape[axis + 1 :])) for axis in range(len(shape))]


class MeaningReader(KernelReader):
    """Reads more than a `KernelReader`, for the interpreter alone."""

    def __init__(self, names: Names, index: str = "int64") -> None:
        super().__init__(names, index)
        #: For each view, where its element at some indices really is.
        self._views: dict[str, Callable[[_Indices], tuple[str, _Indices]]] = {}
        #: The variable for the lane of a vector, while a store of one is read.
        self._lane = ""

    def dtype(self, node: Any) -> str:
        dtype = re.sub(r"x\d+$", "", str(node.ty)) if self._lane else str(node.ty)
        if dtype not in DTYPES:
            raise Unevaluable(f"the interpreter has no values of the type {dtype[:40]}")
        return dtype

    def scalar(self, node: Any) -> n.Scalar:
        if callee(node) == "likely":
            return self.scalar(node.args[0])
        if kind(node) == "Broadcast" and self._lane:
            return self.scalar(node.value)
        if kind(node) == "Ramp" and self._lane:
            return _sum([self.scalar(node.base), _product(self._lane, self.scalar(node.stride))])
        if kind(node) in _BITWISE or callee(node) in BITWISE:
            operands = node.args if callee(node) else [getattr(node, x) for x in "ab" if hasattr(node, x)]
            return n.Arith(
                "call", self.scalars(operands), callee(node) or _BITWISE[kind(node)], self.dtype(node)
            )
        if callee(node) in FUNCTIONS and self.dtype(node.args[0]) not in FLOATS:
            raise Unevaluable(f"the interpreter has no {callee(node)} of integers")
        if callee(node) and callee(node) not in (*FUNCTIONS, "if_then_else"):
            raise Unevaluable(f"the interpreter has no {callee(node)}")
        return super().scalar(node)

    def place(self, buffer: Any, indices: Any) -> tuple[str, _Indices]:
        return self._resolved(*super().place(buffer, indices))

    def _resolved(self, name: str, indices: _Indices) -> tuple[str, _Indices]:
        return self._resolved(*self._views[name](indices)) if name in self._views else (name, indices)

    def buffer(self, variable: Any) -> n.Buffer:
        type = variable.ty
        if kind(type) == "PrimType":
            return n.Buffer(self.names.of(variable), (), self.dtype(variable), n.BY_VALUE)
        if kind(type) != "BufferType":
            raise Unevaluable(f"{variable.name} is a bare pointer")
        buffer = n.Buffer(self.names.of(variable), self.scalars(type.shape), str(type.dtype))
        if buffer.dtype not in DTYPES:
            raise Unevaluable(f"{buffer.name} has elements of the type {buffer.dtype}")
        return buffer

    def parameters(self, function: Any) -> tuple[n.Buffer, ...]:
        """Read the parameters. Raises `Unevaluable` unless compact arrays and numbers can be passed for them."""
        buffers = super().parameters(function)
        for buffer, type in zip(buffers, (parameter.ty for parameter in function.params), strict=True):
            if buffer.scope != n.BY_VALUE and not self._is_compact(type):
                raise Unevaluable(f"{buffer.name} is not compact")
        return buffers

    def _is_compact(self, type: Any) -> bool:
        """Return whether a compact array fits a buffer's type.

        An offset or a stride that is a variable takes any value.
        """
        compact = _compact_strides(self.scalars(type.shape))
        strides = zip(self.scalars(type.strides), compact, strict=False)
        offset = kind(type.elem_offset) == "Var" or getattr(type.elem_offset, "value", 1) == 0
        plain = type.layout is None or type.layout.is_trivial()
        return offset and plain and all(isinstance(own, str) or own == usual for own, usual in strides)

    def statements(self, node: Any) -> tuple[n.Statement, ...]:
        match kind(node):
            case "BufferStore" if (lanes := re.search(r"x(\d+)$", str(node.value.ty))) and not self._lane:
                return (self._vector_store(node, int(lanes[1])),)
            case "For":
                return (self._any_loop(node),)
            case "SBlockRealize":
                return (self._named_block(node),)
            case "AllocBuffer":
                return (n.Allocate(self.buffer(node.buffer)),)
            case "DeclBuffer":
                self._declare(node.buffer, node.data)
                return ()
            case "AttrStmt" if node.attr_key in _THREADS and kind(node.node) == "IterVar":
                name, extent = self.names.of(node.node.var), self.scalar(node.value)
                return (n.Loop(name, 0, extent, self.statements(node.body), kind=str(node.node.thread_tag)),)
            case "AttrStmt" if _HINTS.fullmatch(node.attr_key):
                return self.statements(node.body)
            case "While":
                return (n.While(self.scalar(node.condition), self.statements(node.body)),)
            case "AssertStmt":
                return (n.Assume(self.scalar(node.condition)),)
            case "Break" | "Continue":
                return (n.Jump(kind(node).lower()),)
            case "Evaluate":
                return self._evaluated(node.value)
        return super().statements(node)

    def _vector_store(self, node: Any, lanes: int) -> n.Loop:
        """Read a store of a vector as a loop over its lanes."""
        self._lane = self.names.fresh("lane")
        loop = n.Loop(self._lane, 0, lanes, super().statements(node), kind="vectorized")
        self._lane = ""
        return loop

    def _any_loop(self, node: Any) -> n.Loop:
        """Read a loop with its step and its kind."""
        step = 1 if node.step is None else getattr(node.step, "value", 0)
        if step < 1:
            raise Unevaluable("the interpreter has no loop whose step is not a positive constant")
        how = _LOOP_KINDS.get(int(node.kind), "serial")
        if node.thread_binding is not None:
            how = str(node.thread_binding.thread_tag)
        return replace(self.loop(node), step=int(step), kind=how)

    def _evaluated(self, value: Any) -> tuple[n.Statement, ...]:
        """Read an expression that stands as a statement."""
        if callee(value) == "assume":
            return (n.Assume(self.scalar(value.args[0])),)
        if callee(value) in ("break_loop", "continue_loop"):
            return (n.Jump(callee(value).removesuffix("_loop")),)
        scalar = self.scalar(value)
        # It has no effect, but may leave a buffer.
        constant = kind(value) in ("IntImm", "FloatImm")
        return () if constant else (n.Let(self.names.fresh("unused"), self.dtype(value), scalar),)

    def _named_block(self, node: Any) -> n.Block:
        """Read a block with its name, its predicate, and the start and the order of its axes."""
        block = self.block(node)
        axes = tuple(
            replace(
                axis,
                ordered=int(own.iter_type) not in (own.DataPar, own.CommReduce),
                start=self.scalar(own.dom.min),
            )
            for axis, own in zip(block.axes, node.block.iter_vars, strict=True)
        )
        predicate = None if is_always(node.predicate) else self.scalar(node.predicate)
        name = re.sub(r"[^A-Za-z0-9_]", "_", str(node.block.name_hint))
        return replace(block, axes=axes, name=name, predicate=predicate)

    def body(self, block: Any) -> tuple[n.Statement, ...]:
        for match in block.match_buffers:
            self._match(match.buffer, match.source)
        return super().body(block)

    def _match(self, view: Any, source: Any) -> None:
        """Note a view that is a region of another buffer, without that region's leading axes."""
        starts = self.scalars(span.min for span in source.region)
        base = self.names.of(source.source)

        def element(indices: _Indices) -> tuple[str, _Indices]:
            padded = (0,) * (len(starts) - len(indices)) + indices
            return base, tuple(_sum([start, index]) for start, index in zip(starts, padded, strict=True))

        self._views[self.names.of(view)] = element

    def _declare(self, view: Any, data: Any) -> None:
        """Note a view that has the memory of another buffer, with a shape of its own."""
        base = data.args[0] if callee(data) == "buffer_data" else None
        plain = view.ty.layout is None or view.ty.layout.is_trivial()
        if (
            base is None
            or str(base.ty.dtype) != str(view.ty.dtype)
            or not (plain and self._is_compact(base.ty))
        ):
            raise Unevaluable(
                "the interpreter has no view of a pointer, or with another element type or layout"
            )
        own = self.scalars(view.ty.strides) or _compact_strides(self.scalars(view.ty.shape))
        offset, shape = self.scalar(view.ty.elem_offset), self.scalars(base.ty.shape)
        name = self.names.of(base)

        def element(indices: _Indices) -> tuple[str, _Indices]:
            flat = _sum([offset, *map(_product, indices, own)])
            parts = [
                flat if stride == 1 else n.Arith("//", (flat, stride)) for stride in _compact_strides(shape)
            ]
            inner = [n.Arith("%", pair) for pair in zip(parts[1:], shape[1:], strict=True)]
            return name, (*parts[:1], *inner)

        self._views[self.names.of(view)] = element

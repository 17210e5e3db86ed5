"""Reads TVM's objects into a kernel. Whatever has no form here, such as a call of an external function, is refused."""

from __future__ import annotations

import builtins
import keyword
import re
from typing import Any

from ...core.errors import Unevaluable
from ..tvmscript.vocabulary import SCRIPT_GLOBALS
from .nodes import Arith, Axis, Block, Branch, Buffer, Kernel, Let, Loop, Scalar, Statement, Store, const
from .scalars import BINARY, FUNCTIONS

_OPS = {binary.node: op for op, binary in BINARY.items()}
_OPERANDS = {"Not": ["a"], "Cast": ["value"], "Select": ["condition", "true_value", "false_value"]}
_RESERVED = frozenset({*SCRIPT_GLOBALS, "Module", "cls", "metadata", *keyword.kwlist, *dir(builtins)})


class Names:
    """Gives each variable an identifier of its own. TVM's names are any text, and need not differ."""

    def __init__(self) -> None:
        self._given: dict[int, tuple[Any, str]] = {}
        self._taken = set(_RESERVED)

    def of(self, variable: Any) -> str:
        if (key := variable.__chandle__()) not in self._given:
            self._given[key] = variable, self.fresh(str(variable.name))
        return self._given[key][1]

    def fresh(self, hint: str) -> str:
        """Return an unused identifier that is made from the hint."""
        stem = re.sub(r"^(?![A-Za-z])", "v", re.sub(r"[^A-Za-z0-9_]", "_", hint))[:40]
        name, number = stem, 0
        while name in self._taken:
            number += 1
            name = f"{stem}_{number}"
        self._taken.add(name)
        return name


def kind(node: Any) -> str:
    """Return the name of a TVM object's class."""
    return type(node).__name__


class KernelReader:
    """Reads only what can be built again as it was, but for names and hints."""

    def __init__(self, names: Names, index: str = "int64") -> None:
        self.names = names
        self.index = index

    def scalars(self, nodes: Any) -> tuple[Scalar, ...]:
        return tuple(map(self.scalar, nodes))

    def dtype(self, node: Any) -> str:
        return str(node.ty)

    def scalar(self, node: Any) -> Scalar:
        """Return our form of an expression."""
        dtype = self.dtype(node)
        if kind(node) == "Var":
            return self.names.of(node)
        if kind(node) in ("IntImm", "FloatImm"):
            return int(node.value) if dtype == self.index else const(node.value, dtype)
        if kind(node) in _OPS:
            return Arith(_OPS[kind(node)], self.scalars([node.a, node.b]))
        if (function := callee(node)) in (*FUNCTIONS, "if_then_else"):
            op, text = ("select", "") if function == "if_then_else" else ("call", function)
            return Arith(op, self.scalars(node.args), text, dtype)
        if kind(node) == "TensorLoad":
            name, indices = self.place(node.source, node.indices)
            return Arith("load", indices, name)
        if kind(node) not in _OPERANDS:
            raise Unevaluable(f"the interpreter has no {callee(node) or kind(node)}")
        operands = self.scalars(getattr(node, field) for field in _OPERANDS[kind(node)])
        return Arith(kind(node).lower(), operands, "", dtype)

    def place(self, buffer: Any, indices: Any) -> tuple[str, tuple[Scalar, ...]]:
        scalars = self.scalars(indices)
        return self.names.of(buffer), scalars

    def buffer(self, variable: Any) -> Buffer:
        """Return our form of a parameter or an allocation."""
        if kind(variable.ty) != "BufferType" or len(variable.ty.strides):
            raise Unevaluable("the interpreter runs only kernels on compact buffers")
        return Buffer(self.names.of(variable), self.scalars(variable.ty.shape), str(variable.ty.dtype))

    def statements(self, node: Any) -> tuple[Statement, ...]:
        """Return our form of a statement, which may be none or several."""
        if node is None or (kind(node) == "Evaluate" and kind(node.value) == "IntImm"):
            return ()
        if kind(node) == "SeqStmt":
            return tuple(statement for part in node.seq for statement in self.statements(part))
        if kind(node) == "BufferStore":
            return (Store(*self.place(node.buffer, node.indices), self.scalar(node.value)),)
        if kind(node) == "For" and node.step is None:
            return (self.loop(node),)
        if kind(node) == "Bind":
            return (Let(self.names.of(node.var), self.dtype(node.var), self.scalar(node.value)),)
        if kind(node) == "IfThenElse":
            condition = self.scalar(node.condition)
            return (Branch(condition, self.statements(node.then_case), self.statements(node.else_case)),)
        if kind(node) != "SBlockRealize" or len(node.block.match_buffers):
            raise Unevaluable(f"the interpreter has no {kind(node)} of this kind")
        block = self.block(node)
        return (block if is_always(node.predicate) else Branch(self.scalar(node.predicate), (block,)),)

    def loop(self, node: Any) -> Loop:
        start, extent = self.scalars([node.min, node.extent])
        return Loop(self.names.of(node.loop_var), start, extent, self.statements(node.body))

    def block(self, node: Any) -> Block:
        """Return our form of a block, without its predicate."""
        inner = node.block
        axes = tuple(
            Axis(
                self.names.of(axis.var),
                self.scalar(axis.dom.extent),
                self.scalar(value),
                axis.iter_type == axis.CommReduce,
            )
            for axis, value in zip(inner.iter_vars, node.iter_values, strict=True)
        )
        buffers = tuple(map(self.buffer, inner.alloc_buffers))
        return Block(axes, self.body(inner), self.statements(inner.init), buffers)

    def body(self, block: Any) -> tuple[Statement, ...]:
        return self.statements(block.body)

    def parameters(self, function: Any) -> tuple[Buffer, ...]:
        return tuple(map(self.buffer, function.params))

    def kernel(self, function: Any) -> Kernel:
        parameters, body = self.parameters(function), self.statements(function.body)
        if len(body) == 1 and isinstance(root := body[0], Block) and not root.axes and root.predicate is None:
            return Kernel(parameters, root.init + root.body, root.buffers, self.index)
        return Kernel(parameters, body, (), self.index)


def callee(node: Any) -> str:
    """Return the name of the intrinsic that the node calls, or ""."""
    if kind(node) != "Call":
        return ""
    return str(getattr(node.op, "name", "a call of a function")).rpartition(".")[2]


def is_always(condition: Any) -> bool:
    return kind(condition) == "IntImm" and bool(condition.value)

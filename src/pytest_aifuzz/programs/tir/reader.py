"""From TVM's objects to data. Whatever has no form here, such as a call of an external function, is refused."""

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
        stem = re.sub(r"^(?![A-Za-z])", "v", re.sub(r"[^A-Za-z0-9_]", "_", hint))[:40]
        name, number = stem, 0
        while name in self._taken:
            number += 1
            name = f"{stem}_{number}"
        self._taken.add(name)
        return name


def kind(node: Any) -> str:
    return type(node).__name__


def scalar(node: Any, names: Names) -> Scalar:
    dtype = str(node.ty)
    if kind(node) == "Var":
        return names.of(node)
    if kind(node) in ("IntImm", "FloatImm"):
        return int(node.value) if dtype == "int64" else const(node.value, dtype)
    if kind(node) in _OPS:
        return Arith(_OPS[kind(node)], (scalar(node.a, names), scalar(node.b, names)))
    if kind(node) == "Call" and (function := str(node.op.name).rpartition(".")[2]) in (
        *FUNCTIONS,
        "if_then_else",
    ):
        op, text = ("select", "") if function == "if_then_else" else ("call", function)
        return Arith(op, tuple(scalar(x, names) for x in node.args), text, dtype)
    if kind(node) == "TensorLoad":
        return Arith("load", tuple(scalar(i, names) for i in node.indices), names.of(node.source))
    fields = {"Not": ["a"], "Cast": ["value"], "Select": ["condition", "true_value", "false_value"]}.get(
        kind(node)
    )
    if fields is None:
        raise Unevaluable(f"the interpreter has no {getattr(getattr(node, 'op', None), 'name', kind(node))}")
    return Arith(
        kind(node).lower(), tuple(scalar(getattr(node, field), names) for field in fields), "", dtype
    )


def _buffer(variable: Any, names: Names) -> Buffer:
    if kind(variable.ty) != "BufferType" or len(variable.ty.strides):
        raise Unevaluable("the interpreter runs only kernels on compact buffers")
    return Buffer(
        names.of(variable), tuple(scalar(n, names) for n in variable.ty.shape), str(variable.ty.dtype)
    )


def _statements(node: Any, names: Names) -> tuple[Statement, ...]:
    if node is None or (kind(node) == "Evaluate" and kind(node.value) == "IntImm"):
        return ()
    if kind(node) == "SeqStmt":
        return tuple(statement for part in node.seq for statement in _statements(part, names))
    if kind(node) == "BufferStore":
        return (
            Store(
                names.of(node.buffer),
                tuple(scalar(i, names) for i in node.indices),
                scalar(node.value, names),
            ),
        )
    if kind(node) == "For" and node.step is None:
        start, extent = scalar(node.min, names), scalar(node.extent, names)
        return (Loop(names.of(node.loop_var), start, extent, _statements(node.body, names)),)
    if kind(node) == "Bind":
        return (Let(names.of(node.var), str(node.var.ty), scalar(node.value, names)),)
    if kind(node) == "IfThenElse":
        return (
            Branch(
                scalar(node.condition, names),
                _statements(node.then_case, names),
                _statements(node.else_case, names),
            ),
        )
    if kind(node) != "SBlockRealize" or len(node.block.match_buffers):
        raise Unevaluable(f"the interpreter has no {kind(node)} of this kind")
    inner = node.block
    axes = tuple(
        Axis(
            names.of(axis.var),
            scalar(axis.dom.extent, names),
            scalar(value, names),
            axis.iter_type == axis.CommReduce,
        )
        for axis, value in zip(inner.iter_vars, node.iter_values, strict=True)
    )
    buffers = tuple(_buffer(buffer, names) for buffer in inner.alloc_buffers)
    block = Block(axes, _statements(inner.body, names), _statements(inner.init, names), buffers)
    always = kind(node.predicate) == "IntImm" and node.predicate.value
    return (block if always else Branch(scalar(node.predicate, names), (block,)),)


def kernel(function: Any, names: Names) -> Kernel:
    parameters = tuple(_buffer(parameter, names) for parameter in function.params)
    body = _statements(function.body, names)
    if len(body) == 1 and isinstance(root := body[0], Block) and not root.axes:
        return Kernel(parameters, root.body, root.buffers)
    return Kernel(parameters, body)

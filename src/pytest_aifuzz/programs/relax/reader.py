"""Reads an IRModule into a program. What has no form in `nodes` raises `Unevaluable`."""

from __future__ import annotations

import math
from typing import Any

from ...core.arrays import pack
from ...core.errors import Unevaluable
from ..tir import reader as tir
from ..tir.nodes import Kernel
from ..tir.reader import Names, kind
from . import layouts
from . import nodes as n


def read(module: Any, entry: str = "main") -> n.Program:
    """Return the program of the entry and what it uses.

    If there is none of that name, it is the only public Relax function.
    """
    members = {str(name.name_hint): function for name, function in module.functions_items()}
    public = [name for name, f in members.items() if kind(f) == "Function" and "global_symbol" in f.attrs]
    if kind(members.get(entry)) != "Function" and len(public) != 1:
        raise Unevaluable("the module has no Relax function named main, and not exactly one public one")
    reader = ModuleReader(members)
    reader.member(entry if entry in members else public[0])
    return n.Program(functions=reader.functions, kernels=reader.kernels)


def _attribute(value: Any) -> Any:
    """Return an attribute as a plain Python value."""
    if kind(value) == "Array":
        return [_attribute(item) for item in value]
    if kind(value) == "IndexMap":
        scalar = tir.KernelReader(Names()).scalar
        return layouts.index_map_of(
            [*map(scalar, value.initial_indices)], [*map(scalar, value.final_indices)]
        )
    value = value.value if kind(value) in ("IntImm", "FloatImm") else value
    if isinstance(value, str) or kind(value) in ("dtype", "PrimType"):
        return str.__str__(str(value))
    if value is None or (isinstance(value, int | float) and math.isfinite(value)):
        return value
    raise Unevaluable(f"the interpreter cannot read the attribute {value!r}")


def _attributes(given: Any) -> dict[str, Any]:
    """Return the fields of an operator's attributes, which may be None."""
    if given is None:
        return {}
    keys = [key for key in dir(given) if key[0] != "_" and key != "id_" and not callable(getattr(given, key))]
    return {key: _attribute(getattr(given, key)) for key in keys}


class ModuleReader:
    """Reads the members of a module on demand, and gives everything a name of its own."""

    def __init__(self, members: dict[str, Any], kernels: type[tir.KernelReader] = tir.KernelReader) -> None:
        #: Each comes after those that it calls.
        self.functions: dict[str, n.Function] = {}
        self.kernels: dict[str, Kernel] = {}
        self._members = members
        self.names = Names()
        self._tir = kernels(self.names)
        self._renamed: dict[str, str] = {}

    def member(self, name: str) -> str:
        """Read a function or a kernel of the module, unless that has been done, and return its new name."""
        if name not in self._renamed:
            new = self.names.fresh(name if self._renamed else "main")  # The first to be read is the entry.
            self._renamed[name] = new
            function = self._members[name]
            if kind(function) == "PrimFunc":
                self.kernels[new] = self._tir.kernel(function)
            elif kind(function) == "Function":
                self.functions[new] = self._function(function)
            else:
                raise Unevaluable(f"the interpreter cannot run the external function {name}")
        return self._renamed[name]

    def _dims(self, values: Any) -> tuple[n.Dim, ...]:
        return tuple(self._tir.scalar(value) for value in values)

    def type(self, type: Any) -> n.Type:
        """Return our form of a type, which is `Vague` where TVM does not know the extents."""
        if kind(type) == "TensorType":
            dtype = "" if type.dtype is None or str(type.dtype) in ("", "void") else str(type.dtype)
            if kind(type.shape) == "ShapeExpr" and dtype:
                return n.Tensor(self._dims(type.shape.values), dtype)
            return n.Vague("tensor", type.ndim, dtype)
        if kind(type) == "ShapeType":
            return (
                n.Vague("shape", type.ndim) if type.values is None else n.ShapeType(self._dims(type.values))
            )
        if kind(type) == "TupleType":
            return n.TupleType(tuple(map(self.type, type.fields)))
        return n.PrimType(str(type)) if kind(type) == "PrimType" else n.Vague("any")

    def _function(self, function: Any) -> n.Function:
        """Read a function, with those of its attributes that are plain values."""
        parameters = {self.names.of(parameter): self.type(parameter.ty) for parameter in function.params}
        body, result = self._body(function.body), self.type(function.ret_ty)
        given = {str(key): getattr(value, "value", value) for key, value in function.attrs.items()}
        attributes = {
            k: _attribute(v) for k, v in given.items() if k != "global_symbol" and isinstance(v, int | str)
        }
        return n.Function(parameters, body, result, bool(function.is_pure), attributes)

    def _body(self, body: Any) -> n.Body:
        """Read the blocks of a body into one sequence of bindings."""
        if kind(body) != "SeqExpr":
            return n.Body((), self._expression(body))
        bindings = []
        for block in body.blocks:
            for binding in block.bindings:
                value, type = self._expression(binding.value), binding.var.ty
                value = n.Cast(value) if kind(binding) == "MatchCast" else value
                known = None if kind(type) == "FuncType" else self.type(type)
                bindings.append(
                    n.Binding(self.names.of(binding.var), value, known, kind(block) == "DataflowBlock")
                )
        return n.Body(tuple(bindings), self._expression(body.body))

    def _all(self, values: Any) -> tuple[n.Expr, ...]:
        return tuple(map(self._expression, values))

    def _expression(self, value: Any) -> n.Expr:
        """Return our form of an expression."""
        if kind(value) in ("Var", "DataflowVar"):
            return n.Var(self.names.of(value))
        if kind(value) == "GenericConst" and hasattr(value.value, "numpy"):
            return n.Const(pack(value.value.numpy()))
        if kind(value) == "ShapeExpr":
            return n.Shape(self._dims(value.values))
        if kind(value) == "Tuple":
            return n.Tuple(self._all(value.fields))
        if kind(value) == "TupleGetItem":
            return n.Item(self._expression(value.tuple_value), int(value.index))
        if kind(value) == "If":
            return n.If(
                self._expression(value.cond), self._body(value.true_branch), self._body(value.false_branch)
            )
        if kind(value) == "Function":
            return self._function(value)
        if kind(value) == "Call" and (kind(value.op) != "Op" or value.op.name.startswith("relax.")):
            return self._call(value)
        if kind(getattr(value, "ty", None)) == "PrimType":
            return n.Prim(self._tir.scalar(value))
        raise Unevaluable(f"the interpreter has no {kind(value)}")

    def _call(self, call: Any) -> n.Expr:
        """Read a call of a function, a kernel or an operator."""
        if kind(call.op) == "GlobalVar":
            return n.Call(self.member(str(call.op.name_hint)), self._all(call.args))
        if kind(call.op) in ("Var", "DataflowVar"):
            return n.Call(self.names.of(call.op), self._all(call.args))
        if kind(call.op) != "Op":
            raise Unevaluable("the interpreter cannot call an external function")
        name = str(call.op.name).removeprefix("relax.")
        if name == "call_tir" and len(call.args) == 2 and kind(call.args[1]) == "Tuple":
            kernel = self.member(str(call.args[0].name_hint))
            return n.CallTir(kernel, self._all(call.args[1].fields), self.type(call.ty_args[0]))
        return n.Op(name, self._all(call.args), _attributes(call.attrs))

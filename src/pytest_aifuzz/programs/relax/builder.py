"""Builds the IRModule of a program, through TVM's block builder. Importing this imports TVM."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Mapping
from typing import Any

import tvm
from tvm import relax

from ...core.arrays import unpack
from ...core.errors import SolverError
from ...core.messages import headline
from ..tir import printer as tir
from ..tir.nodes import Arith, Kernel, Scalar
from ..tir.scalars import BINARY
from ..tvmscript import without_stacks
from . import layouts
from . import nodes as n
from .grafting import RecordedModule, placeholder

#: Called with each binding and the type that TVM has inferred for it.
Observer = Callable[[n.Binding, Any], None]
_OVERLOADED = {
    "+": operator.add,
    "-": operator.sub,
    "*": operator.mul,
    "//": operator.floordiv,
    "%": operator.mod,
}


def find_operator(name: str) -> Any:
    """Return the function of `tvm.relax.op` that has a name such as "nn.relu"."""
    return functools.reduce(getattr, name.split("."), relax.op)


def _attributes(call: n.Op) -> dict[str, Any]:
    """Return the attributes of a call as TVM takes them, which differs from ours only for an index map."""
    if "index_map" not in call.attributes:
        return call.attributes
    names, results = layouts.indices(call.attributes["index_map"])
    parameters = {name: tvm.ir.Var(name, "int64") for name in names}
    indices = [*map(_FunctionBuilder(None, {}, None, parameters).scalar, results)]
    return call.attributes | {"index_map": tvm.tirx.IndexMap([*parameters.values()], indices, None)}


@functools.lru_cache(maxsize=256)
def _prim_func(kernel: Kernel) -> Any:
    head = [f'{name} = TypeVar("{name}")' for name in tir.symbols(kernel)]
    with without_stacks():
        return tvm.script.from_source("\n".join([*head, *tir.lines("kernel", kernel)]))


def build(program: n.Program, observe: Observer | None = None) -> Any:
    """Return the program's IRModule. `observe` sees each binding as soon as TVM has inferred its type."""
    recorded = RecordedModule(program) if program.foreign else None
    blocks = relax.BlockBuilder()
    members = {name: blocks.add_func(_prim_func(kernel), name) for name, kernel in program.kernels.items()}
    # A function is declared before it is defined, so that it can call itself.
    for name, function in program.functions.items():
        if function.result and name != "main":
            declared = _FunctionBuilder(blocks, members, None).declaration(function, function.result)
            # The builder would take two declarations of one signature for one function.
            members[name] = blocks.add_func(declared.with_attr("declares", name), name)
    for name, function in program.functions.items():
        given = recorded.symbols if recorded and name == "main" else {}
        built = _FunctionBuilder(blocks, members, observe, given).function(function)
        if name == "main":
            built = built.with_attr("global_symbol", name)
        if name in members:
            blocks.update_func(members[name], built)
        else:
            members[name] = blocks.add_func(built, name)
    return recorded.grafted(blocks.get()) if recorded else blocks.get()


class _FunctionBuilder:
    """Builds one function of the module, with the local ones inside it."""

    def __init__(
        self, blocks: Any, members: dict[str, Any], observe: Observer | None, symbols: Mapping[str, Any] = {}
    ) -> None:
        self._blocks = blocks
        self._members = members
        self._observe = observe
        self._variables = dict(symbols)

    def scalar(self, scalar: Scalar) -> Any:
        """Return TVM's expression for an extent or a primitive value. A new name becomes a symbolic variable."""
        if isinstance(scalar, str):
            if scalar not in self._variables:
                self._variables[scalar] = tvm.ir.Var(scalar, "int64")
            return self._variables[scalar]
        if not isinstance(scalar, Arith):
            return relax.prim_value(scalar)
        if scalar.op == "const":
            return relax.prim_value((float if "float" in scalar.dtype else int)(scalar.text), scalar.dtype)
        operands = map(self.scalar, scalar.operands)
        if scalar.op in BINARY:
            return _OVERLOADED.get(scalar.op, getattr(tvm.ir.prim, BINARY[scalar.op].node))(*operands)
        if scalar.op == "cast":
            return tvm.ir.prim.Cast(scalar.dtype, *operands)
        function = {"select": "if_then_else", "not": "Not"}.get(scalar.op, scalar.text)
        return getattr(tvm.tirx, function)(*operands)

    def type(self, type: n.Type) -> Any:
        """Return TVM's form of a type."""
        if isinstance(type, n.Tensor):
            return relax.TensorType([*map(self.scalar, type.shape)], type.dtype)
        if isinstance(type, n.ShapeType):
            return relax.ShapeType([*map(self.scalar, type.dims)])
        if isinstance(type, n.PrimType):
            return tvm.ir.PrimType(type.dtype)
        if isinstance(type, n.TupleType):
            return relax.TupleType([*map(self.type, type.fields)])
        if type.kind == "tensor":
            return relax.TensorType(dtype=type.dtype, ndim=type.ndim)
        return relax.ShapeType(ndim=type.ndim) if type.kind == "shape" else relax.AnyType()

    def declaration(self, function: n.Function, result: n.Type) -> Any:
        """Return a function of the same signature, without a body."""
        parameters = [relax.Var(name, self.type(type)) for name, type in function.parameters.items()]
        return relax.Function.create_empty(parameters, self.type(result), function.pure)

    def function(self, function: n.Function) -> Any:
        """Return TVM's form of a function, with its body normalised."""
        parameters = [relax.Var(name, self.type(type)) for name, type in function.parameters.items()]
        self._variables |= dict(zip(function.parameters, parameters, strict=True))
        self._blocks.begin_scope(parameters)
        body = self._blocks.normalize(self.body(function.body))
        self._blocks.end_scope()
        result = self.type(function.result) if function.result else None
        built = relax.Function(parameters, body, result, function.pure)
        return built.with_attr(function.attributes) if function.attributes else built

    def body(self, body: n.Body) -> Any:
        """Emit the bindings block by block, and return them with the result."""
        blocks = []
        for bindings, outputs in n.blocks(body):
            if outputs is None:
                self._blocks._begin_binding_block()
            else:
                self._blocks._begin_dataflow_block()
            try:
                for binding in bindings:
                    self.bind(binding, output=binding.name in (outputs or ()))
            finally:
                blocks.append(self._blocks._end_block())
        return relax.SeqExpr(blocks, self.expression(body.result))

    def bind(self, binding: n.Binding, output: bool) -> None:
        """Emit a binding. Raises `SolverError` if TVM refuses a call that a user's solver has proposed."""
        try:
            variable = self._emit(binding, output)
        except Exception as error:
            if binding.solver and not binding.fault:
                raise SolverError(binding.solver, f"TVM refuses its call: {headline(error)}") from None
            raise
        self._variables[binding.name] = variable
        if self._observe:
            self._observe(binding, variable.ty)

    def _emit(self, binding: n.Binding, output: bool) -> Any:
        """Add a binding to the open block, and return its variable."""
        value = self.expression(binding.value)
        if isinstance(binding.value, n.Foreign):
            value = placeholder(value, self.type(binding.type or n.Vague("any")))
        if isinstance(binding.value, n.Cast) and binding.type:
            value = self._blocks.match_cast(value, self.type(binding.type), binding.name)
            if not output:
                return value
        emit = self._blocks.emit_output if output else self._blocks.emit
        return emit(value, binding.name)

    def expression(self, value: n.Expr) -> Any:
        """Return TVM's form of an expression. For a cast, that is its operand."""
        parts = [self.expression(operand) for operand in n.operands(value)]
        if isinstance(value, n.Var):
            return self._variables[value.name]
        if isinstance(value, n.Const):
            return relax.const(array := unpack(value.array), array.dtype.name)
        if isinstance(value, n.Shape):
            return relax.ShapeExpr([*map(self.scalar, value.dims)])
        if isinstance(value, n.Prim):
            return self.scalar(value.value)
        if isinstance(value, n.Tuple | n.Foreign):
            return relax.Tuple(parts)
        if isinstance(value, n.Item):
            return relax.TupleGetItem(parts[0], value.index)
        if isinstance(value, n.Op):
            return find_operator(value.name)(*parts, **_attributes(value))
        if isinstance(value, n.Call):
            return relax.Call((self._members | self._variables)[value.callee], parts)
        if isinstance(value, n.CallTir):
            result = self.type(value.result)
            results = list(result.fields) if isinstance(value.result, n.TupleType) else result
            return relax.call_tir(self._members[value.kernel], relax.Tuple(parts), results)
        if isinstance(value, n.If):
            return relax.If(parts[0], self.body(value.then), self.body(value.otherwise))
        return self.function(value) if isinstance(value, n.Function) else parts[0]

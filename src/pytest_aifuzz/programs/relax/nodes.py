"""Types, expressions and programs, in the normal form in which every operand is a leaf."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any, Literal

import msgspec
from msgspec.structs import replace

from ...core.arrays import Packed
from ..tir.nodes import Kernel, Scalar, variables
from ..tvmscript.verbatim import Verbatim

SCHEMA = 1
DTYPES = ("float16", "float32", "float64", "int8", "int32", "int64", "uint8", "bool")

#: An extent: a number, the name of a symbolic variable, or arithmetic on those.
Dim = Scalar


class _Tagged(msgspec.Struct, frozen=True, tag=True, omit_defaults=True):
    pass


class Tensor(_Tagged, frozen=True):
    """The type of a tensor. An extent is an `int`, or an opaque value that stands for a symbolic one."""

    shape: tuple[Dim, ...]
    dtype: str
    #: The range of its values, if that matters. It is no part of the type that TVM sees.
    low: float | None = None
    high: float | None = None

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def static(self) -> bool:
        return all(isinstance(n, int) for n in self.shape)

    def like(self, shape: Any = None, dtype: str | None = None) -> Tensor:
        """The same type with another shape or dtype, and any values."""
        return Tensor(self.shape if shape is None else tuple(shape), dtype or self.dtype)

    def within(self, low: float, high: float) -> Tensor:
        """The same type, with values from `low` to `high`, both included."""
        return Tensor(self.shape, self.dtype, low, high)


class Vague(_Tagged, frozen=True):
    """A tensor or a shape of unknown extents. -1 and "" stand for an unknown rank and dtype."""

    kind: Literal["tensor", "shape", "any"]
    ndim: int = -1
    dtype: str = ""


class ShapeType(_Tagged, frozen=True):
    dims: tuple[Dim, ...]


class PrimType(_Tagged, frozen=True):
    dtype: str


class TupleType(_Tagged, frozen=True):
    fields: tuple[Type, ...]


Type = Tensor | Vague | ShapeType | PrimType | TupleType


class Var(_Tagged, frozen=True):
    name: str


class Const(_Tagged, frozen=True):
    array: Packed


class Shape(_Tagged, frozen=True):
    """A shape as an operand."""

    dims: tuple[Dim, ...]


class Prim(_Tagged, frozen=True):
    value: Scalar


class Tuple(_Tagged, frozen=True):
    fields: tuple[Expr, ...]


class Item(_Tagged, frozen=True):
    of: Expr
    index: int


class Op(_Tagged, frozen=True):
    #: Its name in `tvm.relax.op`, such as "nn.relu".
    name: str
    args: tuple[Expr, ...]
    attributes: dict[str, Any] = {}


class Call(_Tagged, frozen=True):
    """Of a local function, or else of a function of the module."""

    callee: str
    args: tuple[Expr, ...]


class CallTir(_Tagged, frozen=True):
    kernel: str
    args: tuple[Expr, ...]
    result: Type


class Cast(_Tagged, frozen=True):
    """`match_cast`, to the type of its binding."""

    value: Expr


class Foreign(_Tagged, frozen=True):
    """The body of a function of a recorded module that has no form here. Passes can be run on it, and no more."""

    #: As `tvm.ir.save_json` wrote it.
    module: bytes
    entry: str
    #: The places, among the entry's parameters, that `args` feed. The others stay parameters.
    places: tuple[int, ...]
    args: tuple[Expr, ...]


class Binding(msgspec.Struct, frozen=True, omit_defaults=True):
    name: str
    value: Expr
    #: None leaves it to TVM.
    type: Type | None = None
    #: A run of such bindings is one dataflow block.
    dataflow: bool = False
    #: The user's solver that proposed it.
    solver: str = ""
    #: How it is wrong on purpose.
    fault: str = ""
    #: Nothing needs to read it.
    dead: bool = False


class Body(msgspec.Struct, frozen=True):
    bindings: tuple[Binding, ...]
    result: Expr


class If(_Tagged, frozen=True):
    condition: Expr
    then: Body
    otherwise: Body


class Function(_Tagged, frozen=True):
    parameters: dict[str, Type]
    body: Body
    result: Type | None = None
    pure: bool = True
    attributes: dict[str, bool | int | str] = {}


Expr = Var | Const | Shape | Prim | Tuple | Item | Op | Call | CallTir | Cast | If | Function | Foreign


class Misprint(msgspec.Struct, frozen=True):
    """A fault in the script of a valid program, on the line that binds a name."""

    kind: str
    name: str
    choice: int


class Step(msgspec.Struct, frozen=True, omit_defaults=True):
    """A pass, by the name of its factory in `tvm.relax.transform`."""

    name: str
    arguments: dict[str, Any] = {}


class RelaxScript(Verbatim, frozen=True, kw_only=True):
    #: The least and the greatest size that `main` promises for a symbolic extent.
    bounds: dict[str, tuple[int, int]] = msgspec.field(default_factory=dict)


class Program(msgspec.Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    schema: int = SCHEMA
    format: Literal["relax"] = "relax"
    #: "main" is the entry, and the others are private.
    functions: dict[str, Function]
    kernels: dict[str, Kernel] = {}
    misprint: Misprint | None = None
    #: How many sets of inputs one build is run on.
    trials: int = 1
    #: The passes that TVM is asked to run on it, before any pipeline of its own.
    steps: tuple[Step, ...] = ()
    #: A user's own script, which TVM then gets in the place of the trees.
    verbatim: RelaxScript | msgspec.UnsetType = msgspec.UNSET

    @property
    def main(self) -> Function:
        return self.functions["main"]

    @property
    def bindings(self) -> list[Binding]:
        """All of them, however deep, each after those inside it."""
        return [binding for function in self.functions.values() for binding in walk(function.body)]

    @property
    def foreign(self) -> Foreign | None:
        return next((b.value for b in self.main.body.bindings if isinstance(b.value, Foreign)), None)

    @property
    def is_opaque(self) -> bool:
        """It is a user's script that the interpreter cannot run."""
        return bool(self.verbatim and (self.verbatim.unevaluable or self.verbatim.unrunnable))

    @property
    def fault(self) -> str:
        return next((binding.fault for binding in self.bindings if binding.fault), "")


def bodies(value: Expr) -> tuple[Body, ...]:
    if isinstance(value, If):
        return value.then, value.otherwise
    return (value.body,) if isinstance(value, Function) else ()


def operands(value: Expr) -> tuple[Expr, ...]:
    if isinstance(value, Op | Call | CallTir | Foreign):
        return value.args
    if isinstance(value, Tuple):
        return value.fields
    field = {Item: "of", Cast: "value", If: "condition"}.get(type(value))
    return (getattr(value, field),) if field else ()


def walk(body: Body) -> Iterator[Binding]:
    for binding in body.bindings:
        for inner in bodies(binding.value):
            yield from walk(inner)
        yield binding


def parts(value: Expr) -> Iterator[Expr]:
    """The expression and all inside it."""
    yield value
    inner = [
        e for body in bodies(value) for e in (*(binding.value for binding in body.bindings), body.result)
    ]
    for part in (*operands(value), *inner):
        yield from parts(part)


def reads(value: Expr) -> set[str]:
    """The variables and functions that it names."""
    fields = {Var: "name", Call: "callee", CallTir: "kernel"}
    return {getattr(part, fields[type(part)]) for part in parts(value) if type(part) in fields}


def dims_of(type: Type | None) -> list[Dim]:
    if isinstance(type, TupleType):
        return [n for field in type.fields for n in dims_of(field)]
    return list(type.shape if isinstance(type, Tensor) else type.dims if isinstance(type, ShapeType) else ())


def symbols_of(function: Function) -> list[str]:
    """Every symbolic variable that it mentions."""
    types = [binding.type for binding in walk(function.body)]
    dims: list[Dim] = []
    for part in parts(function):
        if isinstance(part, Function):
            types += [*part.parameters.values(), part.result]
        types += [part.result] if isinstance(part, CallTir) else []
        dims += part.dims if isinstance(part, Shape) else [part.value] if isinstance(part, Prim) else []
    dims += [n for type in types for n in dims_of(type)]
    return sorted({name for n in dims for name in variables(n)})


def defined_by(types: Any) -> set[str]:
    """A symbolic variable gets its value where it stands alone."""
    return {n for type in types for n in dims_of(type) if isinstance(n, str)}


def rewrite(body: Body, change: Callable[[Binding], list[Binding]]) -> Body:
    """Replace each binding, the inner ones first."""
    bindings = []
    for binding in body.bindings:
        value = binding.value
        if isinstance(value, If):
            value = If(value.condition, rewrite(value.then, change), rewrite(value.otherwise, change))
        elif isinstance(value, Function):
            value = replace(value, body=rewrite(value.body, change))
        bindings += change(replace(binding, value=value))
    return Body(tuple(bindings), body.result)


def blocks(body: Body) -> Iterator[tuple[list[Binding], list[str] | None]]:
    """Each block, and for a dataflow block the names that are read after it."""
    start = 0
    while start < len(body.bindings):
        dataflow = body.bindings[start].dataflow
        end = next(
            (i for i in range(start, len(body.bindings)) if body.bindings[i].dataflow != dataflow),
            len(body.bindings),
        )
        block, later = list(body.bindings[start:end]), [binding.value for binding in body.bindings[end:]]
        needed = reads(Tuple((*later, body.result))) if dataflow else set()
        yield block, [b.name for b in block if b.name in needed and b.fault != "escape"] if dataflow else None
        start = end

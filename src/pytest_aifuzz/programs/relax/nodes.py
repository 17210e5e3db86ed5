"""Defines types, expressions and programs, in the normal form in which every operand is a leaf.

Stored programs are tagged with the names of these classes, so those must not change.
"""

from __future__ import annotations

import itertools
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
    """A node that is stored with the name of its class."""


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
        """Return the same type with another shape or dtype, and any values."""
        return Tensor(self.shape if shape is None else tuple(shape), dtype or self.dtype)

    def within(self, low: float, high: float) -> Tensor:
        """Return the same type, with values from `low` to `high`, both included."""
        return Tensor(self.shape, self.dtype, low, high)


class Vague(_Tagged, frozen=True):
    """A tensor or a shape of unknown extents. -1 and "" stand for an unknown rank and dtype."""

    kind: Literal["tensor", "shape", "any"]
    ndim: int = -1
    dtype: str = ""


class ShapeType(_Tagged, frozen=True):
    """The type of a shape whose extents are known."""

    dims: tuple[Dim, ...]


class PrimType(_Tagged, frozen=True):
    """The type of a primitive value, which is a number and no tensor."""

    dtype: str


class TupleType(_Tagged, frozen=True):
    """The type of a tuple."""

    fields: tuple[Type, ...]


Type = Tensor | Vague | ShapeType | PrimType | TupleType


class Var(_Tagged, frozen=True):
    """A parameter, or an earlier binding, as an operand."""

    name: str


class Const(_Tagged, frozen=True):
    """A constant tensor."""

    array: Packed


class Shape(_Tagged, frozen=True):
    """A shape as an operand."""

    dims: tuple[Dim, ...]


class Prim(_Tagged, frozen=True):
    """A primitive value as an operand."""

    value: Scalar


class Tuple(_Tagged, frozen=True):
    """A tuple of values."""

    fields: tuple[Expr, ...]


class Item(_Tagged, frozen=True):
    """One field of a tuple."""

    of: Expr
    index: int


class Op(_Tagged, frozen=True):
    """A call of an operator."""

    #: Its name in `tvm.relax.op`, such as "nn.relu".
    name: str
    args: tuple[Expr, ...]
    attributes: dict[str, Any] = {}


class Call(_Tagged, frozen=True):
    """A call of a local function, or else of a function of the module."""

    callee: str
    args: tuple[Expr, ...]


class CallTir(_Tagged, frozen=True):
    """A call of one of the module's kernels, whose outputs have the type `result`."""

    kernel: str
    args: tuple[Expr, ...]
    result: Type


class Cast(_Tagged, frozen=True):
    """A `match_cast` to the type of its binding."""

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
    """Gives a value a name."""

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
    """A sequence of bindings, and the value that it gives."""

    bindings: tuple[Binding, ...]
    result: Expr


class If(_Tagged, frozen=True):
    """A choice between two bodies."""

    condition: Expr
    then: Body
    otherwise: Body


class Function(_Tagged, frozen=True):
    """A function of the module, or as the value of a binding a local one."""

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
    """A user's own Relax script."""

    #: The least and the greatest size that `main` promises for a symbolic extent.
    bounds: dict[str, tuple[int, int]] = msgspec.field(default_factory=dict)


class Program(msgspec.Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """A Relax module, with what is asked of TVM about it."""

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
        """All its bindings, however deep, each after those inside it."""
        return [binding for function in self.functions.values() for binding in walk(function.body)]

    @property
    def foreign(self) -> Foreign | None:
        return next((b.value for b in self.main.body.bindings if isinstance(b.value, Foreign)), None)

    @property
    def is_opaque(self) -> bool:
        """Whether it is a user's script that the interpreter cannot run."""
        return bool(self.verbatim and (self.verbatim.unevaluable or self.verbatim.unrunnable))

    @property
    def is_interpreted(self) -> bool:
        """Whether the interpreter gives it a meaning. One that is wrong on purpose, or out of its reach, has none."""
        return not (self.fault or self.misprint or self.foreign or self.is_opaque)

    @property
    def fault(self) -> str:
        return next((binding.fault for binding in self.bindings if binding.fault), "")


def bodies(value: Expr) -> tuple[Body, ...]:
    if isinstance(value, If):
        return value.then, value.otherwise
    return (value.body,) if isinstance(value, Function) else ()


def operands(value: Expr) -> tuple[Expr, ...]:
    """Return the expressions that it reads directly, without those in its bodies."""
    if isinstance(value, Op | Call | CallTir | Foreign):
        return value.args
    if isinstance(value, Tuple):
        return value.fields
    field = {Item: "of", Cast: "value", If: "condition"}.get(type(value))
    return (getattr(value, field),) if field else ()


def walk(body: Body) -> Iterator[Binding]:
    """Yield each binding, after those inside it."""
    for binding in body.bindings:
        for inner in bodies(binding.value):
            yield from walk(inner)
        yield binding


def parts(value: Expr) -> Iterator[Expr]:
    """Yield the expression and all inside it."""
    yield value
    inner = [
        e for body in bodies(value) for e in (*(binding.value for binding in body.bindings), body.result)
    ]
    for part in (*operands(value), *inner):
        yield from parts(part)


def reads(value: Expr) -> set[str]:
    """Return the variables and functions that it names."""
    fields = {Var: "name", Call: "callee", CallTir: "kernel"}
    return {getattr(part, fields[type(part)]) for part in parts(value) if type(part) in fields}


def dims_of(type: Type | None) -> list[Dim]:
    """Return the known extents of a type, or of all the fields of a tuple."""
    if isinstance(type, TupleType):
        return [n for field in type.fields for n in dims_of(field)]
    if isinstance(type, Tensor):
        return list(type.shape)
    return list(type.dims) if isinstance(type, ShapeType) else []


def symbols_of(function: Function) -> list[str]:
    """Return every symbolic variable that it mentions."""
    types = [binding.type for binding in walk(function.body)]
    dims: list[Dim] = []
    for part in parts(function):
        if isinstance(part, Function):
            types += [*part.parameters.values(), part.result]
        elif isinstance(part, CallTir):
            types.append(part.result)
        elif isinstance(part, Shape):
            dims += part.dims
        elif isinstance(part, Prim):
            dims.append(part.value)
    dims += [n for type in types for n in dims_of(type)]
    return sorted({name for n in dims for name in variables(n)})


def defined_by(types: Any) -> set[str]:
    """Return the symbolic variables that get their value from these types, which is where they stand alone."""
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
    """Yield each block, and for a dataflow block the names that are read after it."""
    end = 0
    for dataflow, run in itertools.groupby(body.bindings, lambda binding: binding.dataflow):
        block = list(run)
        end += len(block)
        if dataflow:
            needed = reads(Tuple((*(binding.value for binding in body.bindings[end:]), body.result)))
            yield block, [b.name for b in block if b.name in needed and b.fault != "escape"]
        else:
            yield block, None

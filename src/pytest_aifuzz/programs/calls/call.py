"""One call of a library's operator, as data."""

from __future__ import annotations

import keyword
import math
import re
from collections.abc import Callable, Collection, Iterator, Mapping
from typing import Any

import msgspec
import numpy as np

from ...core.case import Array
from ...core.errors import InvalidProgram

SCHEMA = 1
DTYPES = ("float16", "float32", "float64", "int8", "int16", "int32", "int64", "uint8", "bool")
MAX_NESTING = 16
#: Constants are written out in a program's source.
MAX_CONSTANT_ELEMENTS = 1024
_DOTTED = re.compile(r"(torch|keras)(\.[A-Za-z_][A-Za-z0-9_]*)+")
_TENSOR_NAME = re.compile(r"x[0-9]+")

#: None, a bool, a number, a string, a list of values, or one of:
#: {"tuple": values}, {"slice": three values}, {"tensor": name}, {"name": "torch.float32"},
#: {"literal": "nan", "inf", "-inf" or "..."}, {"new": "torch.nn.ReLU", "args": values, "kwargs": values by name}
Value = Any
_VALUE_KEYS = ({"tuple"}, {"slice"}, {"tensor"}, {"name"}, {"literal"}, {"new", "args", "kwargs"})


class Tensor(msgspec.Struct, frozen=True, omit_defaults=True):
    """An operand: an input of the program, or a constant."""

    dtype: str
    shape: tuple[int, ...]
    #: The axes whose extent the compiler is not told.
    free: tuple[int, ...] = ()
    #: The raw values of a constant. Other tensors are inputs.
    data: bytes | None = None
    #: The operator writes to it, so it gets a copy.
    written: bool = False

    def values(self) -> Array:
        return np.frombuffer(self.data or b"", self.dtype).reshape(self.shape).copy()


class Output(msgspec.Struct, frozen=True, omit_defaults=True):
    """A tensor in the operator's result that the program returns."""

    #: The indices that lead to it in the operator's result.
    path: tuple[int, ...] = ()
    #: "complex" or "bfloat16", which leave the model as real float32 values, or "".
    exotic: str = ""


class Call(msgspec.Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """The whole of a torch or Keras program, as `program.json` stores it."""

    schema: int = SCHEMA
    #: A function, a method of `torch.Tensor`, or the class of a layer.
    target: str
    #: The arguments that a layer is made with. None for a function.
    init_args: list[Value] | None = None
    init_kwargs: dict[str, Value] = {}
    args: list[Value] = []
    kwargs: dict[str, Value] = {}
    tensors: dict[str, Tensor] = {}
    #: None until the library has run the call.
    outputs: list[Output] | None = None

    @property
    def library(self) -> str:
        return self.target.partition(".")[0]

    @property
    def inputs(self) -> list[str]:
        return [name for name, tensor in self.tensors.items() if tensor.data is None]

    def walk(self, init: bool = True, call: bool = True) -> Iterator[dict[str, Any]]:
        """Yield every value that is a dict, however deep, in the arguments of the layer (`init`) and of the `call`."""
        if init:
            yield from walk([*(self.init_args or ()), *self.init_kwargs.values()])
        if call:
            yield from walk([*self.args, *self.kwargs.values()])

    def names(self) -> list[str]:
        """Return the dotted names of all that it takes from a library."""
        return [
            self.target,
            *(value[key] for value in self.walk() for key in ("name", "new") if key in value),
        ]


def _children(value: Value) -> list[Value]:
    """Return the values directly inside a value."""
    if not isinstance(value, dict):
        return value if isinstance(value, list) else []
    if "new" in value:
        return [*_listed(value["args"]), *value["kwargs"].values()]
    return _listed(value.get("tuple", value.get("slice", [])))


def _listed(values: Any) -> list[Value]:
    if not isinstance(values, list):
        raise TypeError(f"expected a list, got {values!r}")
    return values


def walk(value: Value, depth: int = 0) -> Iterator[dict[str, Any]]:
    """Yield every dict in a value, however deep."""
    if depth > MAX_NESTING:
        raise InvalidProgram(f"its arguments nest deeper than the limit of {MAX_NESTING}")
    if isinstance(value, dict):
        yield value
    for child in _children(value):
        yield from walk(child, depth + 1)


def has_tensor(value: Value) -> bool:
    return any("tensor" in part for part in walk(value))


def map_integers(value: Value, change: Callable[[int], int]) -> Value:
    """Return a value with each integer in it changed, also inside lists and tuples."""
    if isinstance(value, list):
        return [map_integers(item, change) for item in value]
    if isinstance(value, dict) and "tuple" in value:
        return {"tuple": map_integers(value["tuple"], change)}
    return change(value) if type(value) is int else value


def plain(value: Value) -> Any:
    """Return a value with each tuple as a list, and any other special value as its text."""
    if isinstance(value, list):
        return [plain(item) for item in value]
    if not isinstance(value, dict):
        return value
    if "tuple" in value:
        return plain(value["tuple"])
    return "tensor" if "tensor" in value else str(value)


def check(call: Call) -> None:
    """Raise `InvalidProgram` unless the call can be written as source in which all text stays text."""
    if call.schema != SCHEMA:
        raise InvalidProgram(f"it has format {call.schema}, and this pytest-aifuzz reads only {SCHEMA}")
    check_arguments(call.target, call.init_args or [], call.init_kwargs, call.tensors)
    check_arguments(call.target, call.args, call.kwargs, call.tensors)
    try:
        for name, tensor in call.tensors.items():
            _check_tensor(name, tensor)
    except ValueError as error:
        raise InvalidProgram(f"a value is malformed: {error!r}") from error
    if not call.inputs:
        raise InvalidProgram("it takes no input")


def check_arguments(
    target: str, args: list[Value], kwargs: Mapping[str, Value], tensors: Collection[str]
) -> None:
    """Raise `InvalidProgram` unless a call of these `tensors` can be written as source in which all text stays text."""
    keywords, names = [*kwargs], [target]
    try:
        for value in walk([*args, *kwargs.values()]):
            _check_value(value, tensors)
            keywords += value.get("kwargs", ())
            names += [value[key] for key in ("name", "new") if key in value]
        for name in names:
            if not _DOTTED.fullmatch(name):
                raise InvalidProgram(f"{name!r} is not a name in torch or keras")
    except (TypeError, AttributeError, ValueError, KeyError) as error:
        raise InvalidProgram(f"a value is malformed: {error!r}") from error
    for word in keywords:
        if not (word.isascii() and word.isidentifier()) or keyword.iskeyword(word):
            raise InvalidProgram(f"{word!r} cannot be a keyword argument")


def _check_value(value: dict[str, Any], tensors: Collection[str]) -> None:
    if set(value) not in _VALUE_KEYS:
        raise InvalidProgram(f"{sorted(value)} are not the keys of a value")
    if "literal" in value and value["literal"] not in ("nan", "inf", "-inf", "..."):
        raise InvalidProgram(f"{value['literal']!r} is not a literal")
    if "tensor" in value and value["tensor"] not in tensors:
        raise InvalidProgram(f"there is no tensor {value['tensor']!r}")


def _check_tensor(name: str, tensor: Tensor) -> None:
    good_shape = min(tensor.shape, default=0) >= 0 and set(tensor.free) <= set(range(len(tensor.shape)))
    if not (_TENSOR_NAME.fullmatch(name) and tensor.dtype in DTYPES and good_shape):
        raise InvalidProgram(f"the tensor {name!r} has a bad name, dtype or shape")
    if tensor.data is not None and tensor.values().size > MAX_CONSTANT_ELEMENTS:
        raise InvalidProgram(f"{name} has more than the limit of {MAX_CONSTANT_ELEMENTS} elements")


def arrays_of(call: Call, inputs: Mapping[str, Array]) -> dict[str, Array]:
    """Return the values of all tensors, constants too."""
    return {name: inputs[name] if t.data is None else t.values() for name, t in call.tensors.items()}


def with_arrays(call: Call, arrays: Mapping[str, Array]) -> tuple[Call, dict[str, Array]]:
    """Return the call and its inputs, given new values for all tensors. Those that no argument names are dropped."""
    used = {value["tensor"] for value in call.walk() if "tensor" in value}
    tensors = {}
    inputs: dict[str, Array] = {}
    for name, old in call.tensors.items():
        if name not in used:
            continue
        x = np.array(arrays[name], order="C")
        free = old.free if x.ndim == len(old.shape) else ()
        data = None if old.data is None else x.tobytes()
        tensors[name] = Tensor(x.dtype.name, x.shape, free, data, old.written)
        if data is None:
            inputs[name] = x
    return msgspec.structs.replace(call, tensors=tensors), inputs


def literal(value: Value, tensor: Callable[[str], str]) -> str:
    """Return source for a value of a call that has passed `check`. `tensor` gives the source for a tensor's name."""
    if isinstance(value, list):
        return f"[{arguments(value, {}, tensor)}]"
    if not isinstance(value, dict):
        return repr(value)
    if "new" in value:
        return f"{value['new']}({arguments(value['args'], value['kwargs'], tensor)})"
    ((kind, content),) = value.items()
    if kind in ("tuple", "slice"):
        items = arguments(content, {}, tensor) + ("," if len(content) == 1 else "")
        return f"slice({items})" if kind == "slice" else f"({items})"
    if kind == "literal":
        return "..." if content == "..." else f"float({content!r})"
    return tensor(content) if kind == "tensor" else str(content)


def arguments(args: list[Value], kwargs: Mapping[str, Value], tensor: Callable[[str], str]) -> str:
    """Return source for a list of arguments, without the brackets."""
    return ", ".join(
        [*(literal(v, tensor) for v in args), *(f"{k}={literal(v, tensor)}" for k, v in kwargs.items())]
    )


def number(value: float) -> Value:
    """Return a float as a value. JSON has no infinity and no NaN."""
    return value if math.isfinite(value) else {"literal": str(value)}


def elements(tensor: Tensor) -> str:
    """Return source for a constant's values as a flat list, in the shortest digits that read back the same."""
    texts = (str(x) if np.isfinite(x) else f"float('{x}')" for x in tensor.values().ravel())
    return f"[{', '.join(texts)}]"

"""A torch program of many operators, as data."""

from __future__ import annotations

import keyword
import re
from collections.abc import Iterator, Mapping, Sequence

import msgspec
import numpy as np
from msgspec.structs import replace

from ...core.case import Array
from ...core.errors import InvalidProgram
from ..calls.call import DTYPES, Tensor, Value, check_arguments, walk
from .settings import SETTINGS
from .spelling import GET_ITEM, METHOD, SET_ITEM, SYMBOLS

SCHEMA = 1
MAX_STATEMENTS = 5000
#: Constants are written out in a program's source.
MAX_CONSTANT_BYTES = 16 * 2**20
#: Stands for a result that nothing uses.
UNUSED = "_"
_NAME = re.compile(r"[a-z][a-z0-9_]{0,40}")
#: The source of a program has other uses for these, or they are attributes of every module.
_RESERVED = re.compile(r"torch|self|float|slice|sum|loss|y|leaf_.*|.*_(after|grad|returned)|earlier_.*")
_CONSTANT = re.compile(r"w[0-9]+")


class Statement(msgspec.Struct, frozen=True, omit_defaults=True, forbid_unknown_fields=True):
    """One call of an operator."""

    #: A function, or a method of `torch.Tensor`.
    target: str
    args: list[Value] = []
    kwargs: dict[str, Value] = {}
    #: The name of its result, the names into which that is unpacked, or None if it is called for what it writes.
    results: str | list[str] | None = None

    @property
    def reads(self) -> list[str]:
        """The names of its tensor operands, in order."""
        return [part["tensor"] for part in walk([*self.args, *self.kwargs.values()]) if "tensor" in part]

    @property
    def defines(self) -> list[str]:
        names = [self.results] if isinstance(self.results, str) else self.results or []
        return [name for name in names if name != UNUSED]

    def renamed(self, names: Mapping[str, str]) -> Statement:
        """Return it with other names for its operands and results."""
        results = self.results
        if isinstance(results, list):
            results = [names.get(name, name) for name in results]
        elif results:
            results = names.get(results, results)
        return replace(self.substituted("tensor", names), results=results)

    def substituted(self, kind: str, texts: Mapping[str, str]) -> Statement:
        """Return it with other texts in its values of one kind: "tensor", or "name" for dtypes."""

        def changed(value: Value) -> Value:
            if isinstance(value, list):
                return [changed(item) for item in value]
            if not isinstance(value, dict):
                return value
            return {
                key: texts.get(item, item) if key == kind else changed(item) for key, item in value.items()
            }

        kwargs = {key: changed(value) for key, value in self.kwargs.items()}
        return replace(self, args=changed(self.args), kwargs=kwargs)


class EarlierCall(msgspec.Struct, frozen=True, omit_defaults=True, forbid_unknown_fields=True):
    """A call of the model that comes first, on inputs that are made of the program's own."""

    #: Each axis of the first extent is cut to the second, so that the model is then compiled again.
    extents: tuple[int, int] | None = None
    #: The elements of each input are moved on by one place.
    rolled: bool = False

    def inputs(self, arrays: Mapping[str, Array]) -> dict[str, Array]:
        """Return what the model gets in this call."""
        old, new = self.extents or (-1, -1)
        cut = {
            name: x[(..., *(slice(new if n == old else None) for n in x.shape))] for name, x in arrays.items()
        }
        return {name: np.array(np.roll(x, 1) if self.rolled else x, order="C") for name, x in cut.items()}


class Program(msgspec.Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """The whole of a program, as `program.json` stores it.

    Only `body` is compiled. What a call does beside returning values shows in a *caller*, which runs in eager.
    """

    schema: int = SCHEMA
    #: The inputs and the constants.
    tensors: dict[str, Tensor]
    #: With these the caller makes arguments of its inputs: views that share memory or have gaps, and bfloat16.
    setup: list[Statement] = []
    body: list[Statement]
    returns: list[str]
    #: With these the caller writes to what is returned, which shows what shares memory with that.
    afterwards: list[Statement] = []
    #: The inputs whose values after the call are outputs too. All that are written to are among them.
    watched: list[str] = []
    #: The inputs whose gradients are outputs too.
    gradients: list[str] = []
    #: Those of `returns` that are bfloat16, which the caller gives as float32.
    widened: list[str] = []
    earlier_call: EarlierCall | None = None
    #: It is compiled for any sizes.
    dynamic: bool = False
    #: Names from `SETTINGS`.
    settings: list[str] = []
    #: For the trace of a user's function, why Dynamo cannot put that function into one graph.
    graph_break: str = ""

    @property
    def inputs(self) -> list[str]:
        return [name for name, tensor in self.tensors.items() if tensor.data is None]

    @property
    def statements(self) -> list[Statement]:
        return [*self.setup, *self.body, *self.afterwards]

    @property
    def arguments(self) -> list[str]:
        """What the body gets from its caller."""
        used = {*self.returns, *(name for statement in self.body for name in statement.reads)}
        given = [*self.inputs, *(name for statement in self.setup for name in statement.defines)]
        return [name for name in given if name in used]

    @property
    def has_caller(self) -> bool:
        effects = (self.setup, self.afterwards, self.watched, self.gradients, self.widened, self.earlier_call)
        return any(effects) or self.arguments != self.inputs

    @property
    def output_names(self) -> list[str]:
        names = [
            *self.returns,
            *(f"{name}_after" for name in self.watched),
            *(f"{name}_grad" for name in self.gradients),
        ]
        return [*(f"earlier_{name}" for name in names), *names] if self.earlier_call else names

    def library_names(self) -> Iterator[str]:
        """Yield the dotted names of all that it takes from torch."""
        for statement in self.statements:
            yield statement.target
            yield from (
                part["name"] for part in walk([*statement.args, *statement.kwargs.values()]) if "name" in part
            )


def is_free_name(name: str) -> bool:
    """Say whether an input or a result can have this name."""
    return bool(_NAME.fullmatch(name)) and not (keyword.iskeyword(name) or _RESERVED.fullmatch(name))


def check(program: Program) -> None:
    """Raise `InvalidProgram` unless the program can be written as source in which all text stays text."""
    if program.schema != SCHEMA:
        raise InvalidProgram(f"it has format {program.schema}, and this pytest-aifuzz reads only {SCHEMA}")
    if len(program.statements) > MAX_STATEMENTS:
        raise InvalidProgram(f"it has more than the limit of {MAX_STATEMENTS:,} statements")
    _check_tensors(program.tensors)
    constants = set(program.tensors) - set(program.inputs)
    outside = _check_statements(program.setup, set(program.inputs), constants)
    inside = _check_statements(program.body, outside | constants, set())
    _check_statements(program.afterwards, outside | set(program.returns), inside)
    _require_among("returned", program.returns, inside - constants)
    _require_among("watched", program.watched, set(program.inputs))
    _require_among("given a gradient", program.gradients, set(program.inputs))
    _require_among("widened", program.widened, set(program.returns))
    _require_among("a setting", program.settings, set(SETTINGS))
    if not program.output_names:
        raise InvalidProgram("it has no output")


def _require_among(role: str, names: Sequence[str], known: set[str]) -> None:
    for name in names:
        if name not in known or names.count(name) > 1:
            raise InvalidProgram(f"{name!r} cannot be {role}")


def _check_tensors(tensors: Mapping[str, Tensor]) -> None:
    for name, tensor in tensors.items():
        has_good_name = is_free_name(name) if tensor.data is None else _CONSTANT.fullmatch(name)
        if not (has_good_name and tensor.dtype in DTYPES and min(tensor.shape, default=0) >= 0):
            raise InvalidProgram(f"the tensor {name!r} has a bad name, dtype or shape")
        try:
            if tensor.data is not None:
                tensor.values()
        except ValueError as error:
            raise InvalidProgram(f"the values of {name} do not fit its shape") from error
    if sum(len(tensor.data or b"") for tensor in tensors.values()) > MAX_CONSTANT_BYTES:
        raise InvalidProgram(f"its constants take more than the limit of {MAX_CONSTANT_BYTES >> 20} MB")


def _check_statements(statements: Sequence[Statement], given: set[str], taken: set[str]) -> set[str]:
    """Check statements that can read the names `given`, and return those with the ones that they define."""
    known = set(given)
    for statement in statements:
        check_arguments(statement.target, statement.args, statement.kwargs, known)
        _check_form(statement)
        for name in statement.defines:
            if not is_free_name(name) or name in known or name in taken:
                raise InvalidProgram(f"{name!r} cannot be the name of a result")
            known.add(name)
    return known


def _check_form(statement: Statement) -> None:
    """Raise `InvalidProgram` unless the statement has what its spelling needs."""
    target, args = statement.target, statement.args
    if any("new" in part for part in walk([*args, *statement.kwargs.values()])):
        raise InvalidProgram(f"{target} is given a layer, and a program has only tensor operators")
    if target.startswith(METHOD) and not (args and isinstance(args[0], dict) and "tensor" in args[0]):
        raise InvalidProgram(f"{target} is not called on a tensor")
    count = SYMBOLS[target][1].count("{") if target in SYMBOLS else {GET_ITEM: 2, SET_ITEM: 3}.get(target)
    if count and (len(args) != count or statement.kwargs):
        raise InvalidProgram(f"{target} takes {count} operands")
    if statement.results in ("", []) or (target == SET_ITEM and statement.results):
        raise InvalidProgram(f"the results of {target} are malformed")

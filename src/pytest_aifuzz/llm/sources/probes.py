"""Asks the installed TVM about an operator, in a process of its own."""

from __future__ import annotations

import ast
import inspect
import operator as operators
import random
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any

import msgspec
from msgspec.structs import replace

from ...core.errors import HarnessError, Unevaluable
from ...core.messages import clip, first_line
from ...programs.relax import calls
from ...programs.relax import nodes as n
from ...remote.helper import HelperFailed, HelperProcess
from .claims import Fact, Interface, literal

_CALLS = 24
_VARIANTS = 10
#: How TVM names an operator in an error.
_DUMP = re.compile(r"ir\.Op\(.*support_level=\d+\)")


def _interface(module: str, name: str) -> bytes:
    """Return the encoded `Interface` of one of TVM's functions, or null. This runs in the helper process."""
    import tvm.relax
    import tvm.topi

    try:
        function = operators.attrgetter(f"{module}.{name}")(tvm)
        parameters = inspect.signature(function).parameters.values()
    except (AttributeError, TypeError, ValueError):
        return b"null"
    defaults = {each.name: literal(repr(each.default)) for each in parameters}
    return msgspec.json.encode(Interface(defaults, inspect.getdoc(function) or ""))


def _refusal(programs: list[bytes]) -> str:
    """Return "" if TVM can type and lower one of the programs, and else its first error. This runs in the helper."""
    import tvm

    from ...programs.relax.builder import build

    errors = []
    for program in programs:
        try:
            tvm.relax.transform.LegalizeOps()(build(msgspec.json.decode(program, type=n.Program)))
        except Exception as error:
            errors.append(_DUMP.sub("the operator", first_line(error)) or type(error).__name__)
        else:
            return ""
    return errors[0]


def operands(call: calls.DrawnCall) -> dict[str, Any]:
    """Return the call's operands by name. Each is a `Tensor` of constant extents."""
    return call.program.functions["main"].parameters


def operation(call: calls.DrawnCall) -> n.Op:
    """Return the call's operator with its arguments and attributes."""
    value = call.program.functions["main"].body.bindings[0].value
    assert isinstance(value, n.Op)
    return value


def encoded_call(tensors: dict[str, Any], op: n.Op) -> bytes:
    """Return, as JSON, a program that makes one call on these parameters."""
    body = n.Body((n.Binding("y", op),), n.Var("y"))
    return msgspec.json.encode(n.Program(functions={"main": n.Function(tensors, body)}))


def _variants(fact: Fact, drawn: Sequence[calls.DrawnCall], interface: Interface) -> Iterator[bytes]:
    """Yield valid calls that are changed to have the fact. They are many, since one may fail for another reason."""
    for call in drawn:
        tensors, op = operands(call), operation(call)
        first = tensors["A"]
        bare = replace(
            op, attributes={k: v for k, v in op.attributes.items() if not interface.parameters.get(k)}
        )
        if fact.kind == "dtype":
            alike = {k: t.like(dtype=fact.subject) for k, t in tensors.items() if t.dtype == first.dtype}
            yield encoded_call(tensors | alike, op)
            yield encoded_call(tensors | {"A": alike["A"]}, op)
        elif fact.kind == "rank":
            shape = (4,) * int(fact.subject)
            alike = {k: t.like(shape) for k, t in tensors.items() if t.ndim == first.ndim}
            yield (
                encoded_call(tensors, op) if first.ndim == len(shape) else encoded_call(tensors | alike, bare)
            )
        elif fact.subject not in list(interface.parameters)[: len(op.args)]:
            value = {fact.subject: ast.literal_eval(fact.value)}
            yield encoded_call(tensors, replace(op, attributes=op.attributes | value))
            cubes = {k: t.like((6,) * t.ndim) for k, t in tensors.items()}
            yield encoded_call(cubes, replace(op, attributes=bare.attributes | value))


class OperatorProbe:
    """Tries facts about one operator out on the installed TVM."""

    def __init__(self, tvm: HelperProcess, operator: str) -> None:
        self._tvm = tvm
        #: Those of the operator, and of the TOPI function of its name. None if there is none.
        self.relax, self.topi = (self._interface(module, operator) for module in ("relax.op", "topi"))
        rng = random.Random(0)
        self._calls = []
        for _ in range(_CALLS):
            with suppress(Unevaluable):
                self._calls.append(calls.draw(operator, rng))

    def _interface(self, module: str, operator: str) -> Interface | None:
        """Return the interface of the operator's function in one of TVM's modules, or None if it has none."""
        try:
            data = self._tvm.call(__name__, _interface.__name__, module, operator)
        except HelperFailed as error:
            raise HarnessError(f"the installation of TVM is broken: {error}") from error
        found: Interface | None = msgspec.json.decode(data, type=Interface | None)
        return found

    def refusal(self, fact: Fact, example_calls: Sequence[bytes] = ()) -> str | None:
        """Return TVM's reason against the fact, "" if it holds, and None if there is no call to try it on."""
        assert self.relax
        if fact.kind in ("parameter", "value") and fact.subject not in self.relax.parameters:
            return "the operator has no such parameter"
        if fact.kind == "parameter":
            return ""
        # A call that has the rank already comes first. Then comes one of each rank, for a value such as an axis.
        ranks = [operands(call)["A"].ndim for call in self._calls]
        order = sorted(
            range(len(ranks)), key=lambda i: (str(ranks[i]) != fact.subject, ranks[:i].count(ranks[i]))
        )
        variants = _variants(fact, [self._calls[i] for i in order], self.relax)
        if not (programs := list(dict.fromkeys([*example_calls[:2], *variants]))[:_VARIANTS]):
            return None
        try:
            return clip(self._tvm.call(__name__, _refusal.__name__, programs), 300)
        except HelperFailed as error:
            return clip(first_line(error), 300)

"""Writes a program as plain torch source, and draws it."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence

from ...core.format.diagram import Diagram, typed
from ..calls.call import MAX_CONSTANT_ELEMENTS, Tensor, Value, arguments, elements, has_tensor, literal
from ..torch.template import PROPERTIES
from .program import Program, Statement
from .settings import options_of
from .spelling import GET_ITEM, METHOD, SET_ITEM, SYMBOLS, operator_of

#: Gives the source for a tensor's name.
Naming = Callable[[str], str]
#: Each element of an output has another weight in the loss than its neighbours.
_LOSS = "loss = sum((y * (torch.arange(y.numel()).view(y.shape) % 3 - 0.5)).sum() for y in [{}] if y.requires_grad)"


def expression(statement: Statement, tensor: Naming = str) -> str:
    """Return the source of a statement's call. That of `__setitem__` is an assignment."""
    target, args = statement.target, statement.args
    if target in SYMBOLS:
        return SYMBOLS[target][1].format(*(literal(value, tensor) for value in args))
    if not target.startswith(METHOD):
        return f"{target}({arguments(args, statement.kwargs, tensor)})"
    owner, method = literal(args[0], tensor), target.removeprefix(METHOD)
    if target in (GET_ITEM, SET_ITEM):
        item = f"{owner}[{_index(args[1], tensor)}]"
        return item if target == GET_ITEM else f"{item} = {literal(args[2], tensor)}"
    if method in PROPERTIES:
        return f"{owner}.{method}"
    return f"{owner}.{method}({arguments(args[1:], statement.kwargs, tensor)})"


def _index(value: Value, tensor: Naming) -> str:
    """Return what stands between the brackets of an index."""

    def part(item: Value) -> str:
        if not (isinstance(item, dict) and len(item.get("slice", ())) == 3):
            return literal(item, tensor)
        return ":".join("" if end is None else literal(end, tensor) for end in item["slice"]).removesuffix(
            ":"
        )

    items = value["tuple"] if isinstance(value, dict) and value.get("tuple") else [value]
    return ", ".join(map(part, items))


def line_of(statement: Statement, tensor: Naming = str) -> str:
    """Return the statement as a line of Python."""
    results, call = statement.results, expression(statement, tensor)
    if results is None:
        return call
    return f"{results if isinstance(results, str) else _as_tuple(results)} = {call}"


def _as_tuple(items: Sequence[str]) -> str:
    return f"({items[0]},)" if len(items) == 1 else ", ".join(items)


def _method(name: str, parameters: Iterable[str], lines: Iterable[str]) -> list[str]:
    return [f"    def {name}({', '.join(['self', *parameters])}):", *(f"        {line}" for line in lines)]


def _constant(tensor: Tensor) -> str:
    if tensor.values().size > MAX_CONSTANT_ELEMENTS:
        values = f"torch.frombuffer(bytearray.fromhex({tensor.values().tobytes().hex()!r}), dtype=torch.{tensor.dtype})"
    else:
        values = f"torch.tensor({elements(tensor)}, dtype=torch.{tensor.dtype})"
    return values if len(tensor.shape) == 1 else f"{values}.reshape({tensor.shape})"


def _model(program: Program) -> list[str]:
    """Return the class whose `forward` is compiled."""
    constants = {name: tensor for name, tensor in program.tensors.items() if tensor.data is not None}
    lines = ["class Model(torch.nn.Module):"]
    if constants:
        buffers = (
            f"self.register_buffer({name!r}, {_constant(tensor)})" for name, tensor in constants.items()
        )
        lines += [*_method("__init__", (), ["super().__init__()", *buffers]), ""]
    body = [
        line_of(each, lambda name: f"self.{name}" if name in constants else name) for each in program.body
    ]
    if program.graph_break:
        body.insert(0, f"torch._dynamo.graph_break({program.graph_break!r})")
    return lines + _method(
        "forward", program.arguments, [*body, f"return {', '.join(program.returns)}".strip()]
    )


def _call(program: Program) -> list[str]:
    """Return the statements with which the caller calls the model once, and gives all that is to be compared."""
    lines = []
    for name in program.gradients:
        lines += [f"leaf_{name} = {name}.clone().requires_grad_()", f"{name} = leaf_{name}.clone()"]
    if copied := [name for name in program.watched if name not in program.gradients]:
        lines.append(f"{', '.join(copied)} = {', '.join(f'{name}.clone()' for name in copied)}")
    # An argument that is returned keeps its name, so that `watched` still means the caller's own tensor.
    results = {name: f"{name}_returned" if name in program.arguments else name for name in program.returns}
    call = f"self.callee({', '.join(program.arguments)})"
    lines += [*map(line_of, program.setup), f"{', '.join(results.values())} = {call}" if results else call]
    lines += [line_of(statement.renamed(results)) for statement in program.afterwards]
    outputs = [f"{result}.float()" if name in program.widened else result for name, result in results.items()]
    outputs += program.watched
    if program.gradients:
        leaves = ", ".join(f"leaf_{name}" for name in program.gradients)
        lines.append(_LOSS.format(", ".join(outputs)))
        outputs.append(f"*torch.autograd.grad(loss, [{leaves}], materialize_grads=True)")
    return [*lines, f"return {_as_tuple(outputs) if program.earlier_call else ', '.join(outputs)}"]


def _earlier_inputs(program: Program) -> list[str]:
    assert program.earlier_call
    old, new = program.earlier_call.extents or (-1, -1)
    inputs = []
    for name in program.inputs:
        cuts = (
            f".narrow({axis}, 0, {new})" for axis, n in enumerate(program.tensors[name].shape) if n == old
        )
        inputs.append(
            f"{name}{''.join(cuts)}{'.roll(1)' if program.earlier_call.rolled else '.contiguous()'}"
        )
    return inputs


def _caller(program: Program) -> list[str]:
    """Return the class that stands for the code around the model."""
    inputs = program.inputs
    lines = ["class Caller(torch.nn.Module):"]
    lines += [*_method("__init__", (), ["super().__init__()", "self.callee = Model()"]), ""]
    if program.gradients:
        lines.append("    @torch.enable_grad()")
    if not program.earlier_call:
        return lines + _method("forward", inputs, _call(program))
    both = f"return *self.call({', '.join(_earlier_inputs(program))}), *self.call({', '.join(inputs)})"
    return [*lines, *_method("forward", inputs, [both]), "", *_method("call", inputs, _call(program))]


def source(program: Program) -> str:
    """Return Python that sets `model`, for a program that has passed `check`."""
    lines = ["import torch", "", "", *_model(program), "", ""]
    if program.has_caller:
        lines += [*_caller(program), "", ""]
    lines.append(f"model = {'Caller' if program.has_caller else 'Model'}().eval()")
    if program.dynamic or (program.earlier_call and program.earlier_call.extents):
        # With None, Dynamo makes those sizes symbolic that it sees change.
        lines.append(f"model.dynamic = {program.dynamic or None}")
    if program.settings:
        lines.append(f"model.inductor_options = {options_of(program.settings)}")
    return "\n".join(lines) + "\n"


def diagram(program: Program) -> Diagram:
    """Return the picture of a program. A statement that writes to a tensor stands for that from then on."""
    drawn = Diagram()
    places = {
        name: drawn.add(
            "input" if tensor.data is None else "constant", name, typed(tensor.dtype, tensor.shape)
        )
        for name, tensor in program.tensors.items()
    }
    for statement in program.statements:
        settings = arguments(
            [value for value in statement.args if not has_tensor(value)],
            {name: value for name, value in statement.kwargs.items() if not has_tensor(value)},
            str,
        )
        place = drawn.add(
            "operator", operator_of(statement.target), settings, map(places.get, statement.reads)
        )
        places |= dict.fromkeys(statement.defines if statement.results else statement.reads[:1], place)
    for name in (*program.returns, *program.watched):
        drawn.add("output", name, "", [places[name]])
    return drawn

"""Runs programs in eager. Like those of `calls.reference`, these functions take and give plain data."""

from __future__ import annotations

import functools
from collections.abc import Callable
from contextlib import suppress
from typing import TYPE_CHECKING, Any

import msgspec
import numpy as np
from msgspec.structs import replace

from ...core.case import Array
from ...core.errors import InvalidProgram
from ..calls import reference as calls
from ..calls.library import LibraryError, model_of
from .printing import line_of, source
from .program import Program, check
from .spelling import is_operator

if TYPE_CHECKING:
    from .execution import Execution

Inputs = dict[str, Array]


def screen(program: Program) -> None:
    """Raise `InvalidProgram` if a program, which may come from a file, names anything but tensor operators."""
    check(program)
    for name in program.library_names():
        # The allow-list of single calls has layers too.
        if name.rpartition(".")[0] == "torch.nn" or not is_operator(name):
            raise InvalidProgram(f"{name} is not a tensor operator of the installed torch")


def build(program: Program) -> Any:
    """Screen a program, and return its module."""
    screen(program)
    return model_of(source(program), "torch")


def _decoded(program: bytes) -> Program:
    return msgspec.json.decode(program, type=Program)


@functools.lru_cache(maxsize=2)
def _built(program: bytes) -> Any:
    with calls.in_library():
        return build(_decoded(program))


def validate(library: str, program: bytes, inputs: Inputs) -> None:
    screen(_decoded(program))


def evaluate(library: str, program: bytes, inputs: Inputs) -> list[Array]:
    return calls.evaluate(library, _built(program), inputs)


def to_onnx(library: str, program: bytes, inputs: Inputs) -> bytes:
    return calls.to_onnx(library, build(_decoded(program)), inputs)


def jittered(
    library: str, program: bytes, inputs: Inputs, run: int, amplitude: float, single: bool
) -> list[Array]:
    """Return the outputs of a run with rounding noise. The first run is in float64 instead, if the program allows that."""
    from .wide_run import in_float64

    model = _built(program)
    if run == 0:
        with suppress(LibraryError), calls.in_library(), np.errstate(over="ignore"):
            pairs = zip(in_float64(model, inputs), calls.evaluate(library, model, inputs), strict=True)
            return [wide.astype(y.dtype) for wide, y in pairs]
    return calls.jittered(library, model, inputs, run, amplitude, single)


def _unchecked(program: Program, inputs: Inputs, note: Callable[[str, Any], None]) -> dict[str, Any]:
    """Run one call, whether or not it has one right answer, and return all values. `note` gets each as it is defined."""
    import torch

    values = {
        name: torch.tensor(inputs[name] if tensor.data is None else tensor.values())
        for name, tensor in program.tensors.items()
    }
    for statement in program.statements:
        exec(line_of(statement), {"torch": torch}, values)
        for name in statement.defines:
            note(name, values[name])
    return values


def _stepped(program: Program, inputs: Inputs) -> Execution:
    """Run one call statement by statement, or raise `NoSingleAnswer`."""
    import torch

    from .execution import Execution

    execution = Execution()
    for name, tensor in program.tensors.items():
        is_constant = tensor.data is not None
        execution.define(name, torch.tensor(tensor.values() if is_constant else inputs[name]), is_constant)
    for statements in (program.setup, program.body, program.afterwards):
        for statement in statements:
            execution.name_results(statement, execution.call(statement))
        for name in program.arguments:
            execution.pass_in(name)
    return execution


def _review(program: Program, inputs: Inputs) -> Execution:
    """Return the run of the program's own inputs, or raise `NoSingleAnswer` for any part of it."""
    import torch

    from ..torch.undefined import UndefinedDetector
    from .execution import NoSingleAnswer

    if program.earlier_call:
        _stepped(program, program.earlier_call.inputs(inputs))
    execution = _stepped(program, inputs)
    if program.gradients:
        with UndefinedDetector(filler=1) as detector:
            outputs = build(program)(*map(torch.tensor, inputs.values()))
        if reason := detector.reason or detector.tie:
            raise NoSingleAnswer(reason)
        if not all(y.isfinite().all() for y in outputs):
            raise NoSingleAnswer("a gradient is not finite")
    return execution


def why_undefined(library: str, program: bytes, inputs: Inputs) -> str:
    """Return why the program has no single right answer, or nothing."""
    from .execution import NoSingleAnswer

    decoded = _decoded(program)
    screen(decoded)
    with calls.in_library():
        try:
            _review(decoded, inputs)
        except NoSingleAnswer as error:
            return str(error)
    # Memory that nothing has written shows only in two runs.
    return (
        "it reads memory that is never written"
        if calls.reads_unwritten(library, _built(program), inputs)
        else ""
    )


def try_out(
    library: str, program: bytes, inputs: Inputs, must_be_defined: bool = True
) -> tuple[bytes, list[Array]]:
    """Return the program, completed with what a run has shown, and its outputs.

    Raises `LibraryError` if it fails in eager, or if it `must_be_defined` and has no single right answer.
    """
    import torch

    from .execution import memory_of

    decoded = _decoded(program)
    screen(decoded)
    with calls.in_library():
        if must_be_defined:
            execution = _review(decoded, inputs)
            values = execution.values
            written = {name for name in decoded.inputs if memory_of(values[name]) in execution.written}
        else:
            values = _unchecked(decoded, inputs, lambda name, y: None)
            written = {name for name in decoded.inputs if values[name]._version}
    watched = [name for name in decoded.inputs if name in decoded.watched or name in written]
    widened = [name for name in decoded.returns if values[name].dtype == torch.bfloat16]
    program = msgspec.json.encode(replace(decoded, watched=watched, widened=widened))
    return program, evaluate(library, program, inputs)


def values(library: str, program: bytes, inputs: Inputs) -> dict[str, tuple[str, Array]]:
    """Return the dtype of each result, and its values when it was defined. bfloat16 comes as float32."""
    import torch

    found = {}

    def note(name: str, y: Any) -> None:
        array = (y.float() if y.dtype == torch.bfloat16 else y).resolve_conj().resolve_neg().numpy()
        if not y.is_complex():
            found[name] = str(y.dtype).removeprefix("torch."), np.array(array, order="C")

    decoded = _decoded(program)
    screen(decoded)
    with calls.in_library():
        _unchecked(decoded, inputs, note)
    return found

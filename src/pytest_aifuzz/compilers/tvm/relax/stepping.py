"""Runs the passes that a program asks for, and looks at the module after each."""

from __future__ import annotations

import re
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import numpy as np

from ....core.case import Array, Case, definition
from ....core.context import RunContext
from ....core.errors import Unevaluable, Unsupported
from ....core.messages import headline
from ....core.pipeline import Pipeline
from ....programs.relax import contracts
from ....programs.relax.passes import stepped
from ....programs.relax.reader import read
from ....programs.relax.retyping import WrongType, checked_run
from .steps import must_be_well_formed

#: A difference above this is not decided here, but by a build and the usual oracle.
_CLOSE = 1e-5


def _module(case: Case) -> Any:
    """The types of a mutated program are not certain, so a refusal says nothing about TVM."""
    try:
        must_be_well_formed(case.program)
    except Exception as error:
        raise Unsupported(f"TVM refuses the program before any pass: {headline(error)}") from error
    return case.program


def _changes(case: Case, pipeline: Pipeline, trace: RunContext) -> Iterator[tuple[str, Any]]:
    """Each pass that changed the module, with its result."""
    import tvm_ffi

    module = _module(case)
    trace.phase("compile")
    inputs = None if definition(case).foreign or definition(case).is_opaque else case.inputs
    for name, arguments, promise in pipeline.options["steps"]:
        if name not in pipeline.disabled:
            digest, limits = tvm_ffi.structural_hash(module), contracts.contract(name).declines
            try:
                module = stepped(module, inputs, name, arguments, promise)
            except Exception as error:
                if re.search(limits, str(error)):
                    raise Unsupported(f"{name} declines the program: {headline(error)}") from error
                raise
            if digest != tvm_ffi.structural_hash(module):
                trace.fired([name])
                yield name, module


def transformed(case: Case, pipeline: Pipeline, trace: RunContext) -> Any:
    results = [module for _, module in _changes(case, pipeline, trace)]
    return results[-1] if results else case.program


def _run(module: Any, case: Case) -> list[Array]:
    program = read(module)
    if definition(case).verbatim and (program.kernels or len(program.main.parameters) != len(case.inputs)):
        raise Unevaluable("a user's kernels, and tuples of inputs, are left to a build")
    if len(program.kernels) > len(definition(case).kernels):
        raise Unevaluable("kernels are quicker built than interpreted")
    return checked_run(program, dict(zip(program.main.parameters, case.inputs.values(), strict=True)))


def interpreted(case: Case, pipeline: Pipeline, trace: RunContext) -> list[Array] | None:
    """The outputs after the passes, or None if it takes a build to tell whether they are right."""
    outputs: list[Array] | None = case.expected
    for name, module in _changes(case, pipeline, trace):
        try:
            outputs = _run(module, case) if pipeline.runs else outputs
        except Unevaluable:
            outputs = None
        except WrongType as wrong:
            with suppress(WrongType, Unevaluable):
                _run(case.program, case)
                raise AssertionError(f"{name} leaves a type that the run contradicts\n{wrong}") from None
            raise Unsupported(f"TVM infers a wrong type before any pass: {wrong}") from None
    terms = [contracts.contract(name) for name, *_ in pipeline.options["steps"]]
    if not all(contracts.builds(name, arguments) for name, arguments, _ in pipeline.options["steps"]):
        return case.expected if outputs is None else outputs
    if pipeline.runs and pipeline.disabled:
        # Otherwise a pass would be blamed for any bug of the build that its difference had called for.
        return None
    if outputs is None:
        # A program with a pass that lowers has a build of its own among the routes.
        return case.expected if any(each.lowers for each in terms) or not pipeline.runs else None
    return (
        outputs if len(outputs) == len(case.expected) and all(map(_close, outputs, case.expected)) else None
    )


def _close(one: Array, other: Array) -> bool:
    alike = (one.shape, one.dtype) == (other.shape, other.dtype)
    return alike and (
        one.tobytes() == other.tobytes()
        or (one.dtype == np.float32 and np.allclose(one, other, _CLOSE / 4, 0))
    )

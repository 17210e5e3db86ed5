"""Runs the passes that a program asks for, and looks at the module after each."""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import Any

import numpy as np

from ....core.case import Array, Case, definition
from ....core.context import RunContext
from ....core.errors import Unevaluable, Unsupported
from ....core.format.contract import Promise
from ....core.messages import headline
from ....core.pipeline import Pipeline
from ....programs.relax import contracts
from ....programs.relax.nodes import Program
from ....programs.relax.passes import helpers_for, run_pass, stepped
from ....programs.relax.reader import read
from ....programs.relax.retyping import WrongType, checked_run
from ....programs.tvmscript.answers import WrongAnswer
from ..script_writer import ScriptWriter
from .standalone import must_be_well_formed, parse

#: A difference above this is not decided here, but by a build and the usual oracle.
_CLOSE = 1e-5


class PassPlan:
    """The passes that are run for a program, and what their contracts allow together."""

    def __init__(self, program: Program) -> None:
        steps = contracts.plan(program)
        terms = [contracts.contract(step.name) for step in steps]
        #: The name, arguments and promise of each, as the option "steps" of a pipeline holds them.
        self.stored_steps = [
            [step.name, step.arguments, each.promise.value] for step, each in zip(steps, terms, strict=True)
        ]
        #: The result has values that can be compared.
        self.runs = not program.foreign and all(each.promise is not Promise.CRASH_ONLY for each in terms)
        self.can_be_built = self.runs and all(contracts.builds(step.name, step.arguments) for step in steps)
        #: The result has kernels, so only a build can judge it.
        self.lowers = any(contracts.contract(step.name).lowers for step in (*steps, *program.steps))
        self.coarseness = max((each.coarseness for each in terms), default=1.0)


def _enabled_steps(pipeline: Pipeline) -> list[list[Any]]:
    return [step for step in pipeline.options.get("steps", ()) if step[0] not in pipeline.disabled]


def _is_run(case: Case) -> bool:
    """Return whether the module after the passes is run on the case's inputs."""
    return not (definition(case).foreign or definition(case).is_opaque)


def _module(case: Case) -> Any:
    """Return the module before any pass. A mutant's types are not certain, so a refusal says nothing about TVM."""
    try:
        must_be_well_formed(case.program)
    except Exception as error:
        raise Unsupported(f"TVM refuses the program before any pass: {headline(error)}") from error
    return case.program


def _changes(case: Case, pipeline: Pipeline, trace: RunContext) -> Iterator[tuple[str, Any]]:
    """Run the passes, and yield each one that changed the module, with its result."""
    import tvm_ffi

    module = _module(case)
    trace.phase("compile")
    inputs = case.inputs if _is_run(case) else None
    for name, arguments, promise in _enabled_steps(pipeline):
        digest = tvm_ffi.structural_hash(module)
        try:
            module = stepped(module, inputs, name, arguments, promise)
        except Exception as error:
            if re.search(contracts.contract(name).declines, str(error)):
                raise Unsupported(f"{name} declines the program: {headline(error)}") from error
            raise
        if digest != tvm_ffi.structural_hash(module):
            trace.fired([name])
            yield name, module


def write_steps(script: ScriptWriter, case: Case, pipeline: Pipeline) -> None:
    """Write the lines that set the variable `module` to the program after its passes, if it names any."""
    script.add(f"module = {script.call(parse, 'model')}")
    script.phase("compile")
    for name, arguments, promise in _enabled_steps(pipeline):
        inputs = "inputs" if _is_run(case) else "None"
        helpers = helpers_for(name, promise, _is_run(case))
        keywords = [f"{key}={script.name(helper)}" for key, helper in helpers.items()]
        script.add(
            f"module = {script.call(run_pass, 'module', inputs, repr(name), repr(arguments), *keywords)}"
        )


def transformed(case: Case, pipeline: Pipeline, trace: RunContext) -> Any:
    """Return the module after all the passes."""
    results = [module for _, module in _changes(case, pipeline, trace)]
    return results[-1] if results else case.program


def interpreted(case: Case, pipeline: Pipeline, trace: RunContext) -> list[Array] | None:
    """Return the outputs after the passes, or None if it takes a build to tell whether they are right."""
    outputs: list[Array] | None = case.expected
    for name, module in _changes(case, pipeline, trace):
        if pipeline.runs:
            outputs = _outputs_after(name, module, case)
    steps = pipeline.options["steps"]
    if not all(contracts.builds(name, arguments) for name, arguments, _ in steps):
        return case.expected if outputs is None else outputs
    if pipeline.runs and pipeline.disabled:
        # Otherwise a pass would be blamed for any bug of the build that its difference had called for.
        return None
    if outputs is None:
        # A program with a pass that lowers is built by another oracle.
        return case.expected if any(contracts.contract(name).lowers for name, _, _ in steps) else None
    are_close = len(outputs) == len(case.expected) and all(map(_close, outputs, case.expected))
    return outputs if are_close else None


def _outputs_after(name: str, module: Any, case: Case) -> list[Array] | None:
    """Interpret the module that the pass `name` has left. Returns None if the interpreter cannot."""
    try:
        return _interpret(module, case)
    except Unevaluable:
        return None
    except WrongType as wrong:
        try:
            _interpret(case.program, case)
        except (WrongType, Unevaluable):
            raise Unsupported(f"TVM infers a wrong type before any pass: {wrong}") from None
        raise WrongAnswer(f"{name} leaves a type that the run contradicts\n{wrong}", name) from None


def _interpret(module: Any, case: Case) -> list[Array]:
    """Run a module with our interpreter. Raises `WrongType` if a value does not have its binding's type."""
    program = read(module)
    if definition(case).verbatim and (program.kernels or len(program.main.parameters) != len(case.inputs)):
        raise Unevaluable("a user's kernels, and tuples of inputs, are left to a build")
    if len(program.kernels) > len(definition(case).kernels):
        raise Unevaluable("kernels are quicker built than interpreted")
    return checked_run(program, dict(zip(program.main.parameters, case.inputs.values(), strict=True)))


def _close(one: Array, other: Array) -> bool:
    if (one.shape, one.dtype) != (other.shape, other.dtype):
        return False
    return one.tobytes() == other.tobytes() or (
        one.dtype == np.float32 and np.allclose(one, other, _CLOSE / 4, 0)
    )

"""Runs the oracles for Relax programs one at a time. `compiler.check` runs all that apply to a case."""

from __future__ import annotations

from functools import cache

from msgspec.structs import replace

from ....core import registry
from ....core.case import Array, Case, definition, original_of
from ....core.context import current_context
from ....core.errors import Unsupported, UsageError
from ....core.format import format_of
from ....oracles.compiler import Compiler
from ....oracles.differential import DifferentialCheck
from ....programs.relax.nodes import Program
from .oracles import oracle_of
from .oracles.builds import BuildOracle
from .oracles.normalize import NormalizeOracle
from .oracles.oracle import Oracle
from .oracles.parser import ParserOracle
from .oracles.rejection import RejectionOracle
from .oracles.round_trip import RoundTripOracle
from .oracles.types import TypesOracle


@cache
def _tvm() -> Compiler:
    return Compiler(registry.loaded("tvm"))


def _without_passes(case: Case) -> Case:
    """Return the case without the passes that it names. Raises `Unsupported` if a mutation has made it ill-typed."""
    program = definition(case)
    if not isinstance(program, Program) or not (program.steps or program.foreign):
        return case
    if program.foreign:
        raise Unsupported("the program has a recorded part, on which only passes can be run")
    format_of(case).build(program)
    return Case(replace(program, steps=()), case.inputs, origin=case.origin, format=case.format)


def _check(case: Case, compiler: Compiler | None, *oracles: type[Oracle], needs: str) -> None:
    """Run those of `oracles` that apply to the case. If none does, the error says what the check `needs`."""
    __tracebackhide__ = True
    case, compiler = _without_passes(original_of(case)), compiler or _tvm()
    runner = compiler._runner(current_context())
    pipelines = runner.pipelines(case) if case.format == "relax" else []
    chosen = [pipeline for pipeline in pipelines if isinstance(oracle_of(pipeline), oracles)]
    if not chosen:
        raise UsageError(f"this check needs {needs}, and got {case.origin}")
    DifferentialCheck(runner, runner.context.run_options.tolerance).check_routes(case, chosen)


def check_types(case: Case, compiler: Compiler | None = None) -> None:
    """Assert that TVM accepts a well-typed program, and infers the expected type for every binding."""
    _check(case, compiler, TypesOracle, needs="a well-typed Relax program")


def check_rejected(case: Case, compiler: Compiler | None = None) -> None:
    """Assert that TVM rejects an ill-typed program with a diagnostic."""
    _check(case, compiler, RejectionOracle, needs='a program of the policy "ill-typed"')


def check_round_trip(case: Case, compiler: Compiler | None = None) -> None:
    """Assert that printing the program and parsing the text gives the same program."""
    _check(case, compiler, RoundTripOracle, needs="a well-typed Relax program")


def check_normalize(case: Case, compiler: Compiler | None = None) -> None:
    """Assert that TVM brings a nested form of the program into normal form, and keeps its meaning."""
    _check(case, compiler, NormalizeOracle, needs="a well-typed Relax program")


def check_execution(case: Case, compiler: Compiler | None = None) -> None:
    """Assert that the compiled program gives the interpreter's results, or fails cleanly where it must."""
    _check(case, compiler, BuildOracle, needs="a well-typed Relax program")


def check_operator(case: Case, compiler: Compiler | None = None) -> None:
    """Assert that one operator has the expected type and results, and that bad operands get a diagnostic."""
    _check(
        case, compiler, TypesOracle, RejectionOracle, BuildOracle, needs='a program of the policy "operator"'
    )


def check_parser(case: Case, compiler: Compiler | None = None) -> None:
    """Assert that the parser answers a faulty script with a diagnostic, unless the fault is harmless."""
    _check(case, compiler, ParserOracle, needs='a program of the policy "misprinted"')


def interpret(module: object, inputs: dict[str, Array]) -> list[Array]:
    """Run `main` of an IRModule with NumPy, and return the tensors of its result, however nested.

    `inputs` are in the order of the parameters. Shapes are int64 vectors, and primitive values have no axes.
    """
    from ....programs.relax.interpreter import Interpreter
    from ....programs.relax.reader import read

    return Interpreter(read(module)).run(inputs)

"""Lists the unusual properties of a TIR case, each with the way to make it ordinary."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import partial

from msgspec.structs import replace

from ...core.case import Array, Case, definition
from ...core.errors import InvalidProgram, Unevaluable
from ...core.format.properties import OPTION, SYMBOLIC, Property, at_most_one
from ..operand_properties import value_properties
from . import cases, reducers, trees
from . import nodes as n
from .program import Program
from .scalars import DTYPES
from .sizes import LONGEST_SHORT

#: It is a multiple of the usual split factors and vector widths, and still quick to interpret.
_ROUND_EXTENT = 8


def properties(case: Case) -> list[Property]:
    program = _editable(case)
    if program is None:
        return []
    return [
        *_of_settings(case, program),
        *_of_loops(case, program),
        *_of_extents(case, program),
        *_of_values(case, program),
    ]


def _editable(case: Case) -> Program | None:
    program = definition(case)
    return program if isinstance(program, Program) and not program.verbatim else None


def _becoming(case: Case, make: Callable[[], Program]) -> Callable[[], list[Case]]:
    """Return a `Property.remove` that puts another program in the case's place, if that is valid."""

    def remove() -> list[Case]:
        with suppress(InvalidProgram):
            return at_most_one(reducers.with_program(case, make()))
        return []

    return remove


def _of_settings(case: Case, program: Program) -> Iterator[Property]:
    """Yield the properties of the target, the configuration and the kernel's signature."""
    kernel = program.kernel
    if program.target != "llvm":
        remove = _becoming(case, lambda: replace(program, target="llvm"))
        condition = f"for the target {program.target}"
        yield Property("target", condition, "llvm", remove, program.target, stays_valid=False)
    for key in program.config:
        others = {name: value for name, value in program.config.items() if name != key}
        remove = _becoming(case, partial(replace, program, config=others))
        yield Property(OPTION + key, f"with {key} set", "the default", remove, stays_valid=False)
    if kernel.index == "int64":
        remove = _becoming(case, lambda: reducers.reread(program, {"int64": "int32"}, "int32"))
        yield Property("index type", "with indices of int64", "int32", remove)
    if symbols := trees.symbols_of(kernel, case.inputs):
        remove = _becoming(case, lambda: replace(program, sizes=program.sizes | symbols))
        yield Property(SYMBOLIC, "with a symbolic extent", "a static shape", remove)


def _of_loops(case: Case, program: Program) -> Iterator[Property]:
    """Yield the properties of the kernel's loops."""

    def rewriting(simpler: Callable[[n.Statement], Sequence[n.Statement] | None]) -> Callable[[], list[Case]]:
        return lambda: at_most_one(reducers.statement_reducer(simpler)(case).build(()))

    loops = [statement for statement in trees.walk(program.kernel.body) if isinstance(statement, n.Loop)]
    if any((loop.start, loop.step) != (0, 1) for loop in loops):
        remove = rewriting(reducers.straightened)
        yield Property(
            "loop bounds", "for a loop with a start or a step", "a loop from 0 in steps of 1", remove
        )
    if any(loop.kind != "serial" for loop in loops):
        kinds = " or ".join(sorted({loop.kind for loop in loops} - {"serial"}))
        yield Property(
            "loop kind", f"for a loop that is {kinds}", "a serial loop", rewriting(_serial), stays_valid=False
        )


def _of_extents(case: Case, program: Program) -> Iterator[Property]:
    """Yield the properties of the sizes that are fixed."""
    if 1 in program.sizes.values():
        widened = {name: max(size, 2) for name, size in program.sizes.items()}
        remove = _becoming(case, lambda: replace(program, sizes=widened))
        yield Property("unit extent", "with an extent of 1", "an extent of 2", remove, common=True)
    # A long axis is a property of its own.
    is_short = max(program.sizes.values(), default=0) <= LONGEST_SHORT
    if is_short and any(size % _ROUND_EXTENT for size in program.sizes.values()):
        remove = _becoming(case, lambda: replace(program, sizes=dict.fromkeys(program.sizes, _ROUND_EXTENT)))
        yield Property(
            "extents", "for particular extents", f"an extent of {_ROUND_EXTENT}", remove, common=True
        )


def _of_values(case: Case, program: Program) -> Iterator[Property]:
    """Yield the properties of the inputs' values."""

    def rebuild(changed: Mapping[str, Array]) -> Case | None:
        with suppress(Unevaluable):
            return cases.case_of(program, {**case.inputs, **changed}, case.origin, thorough=True)
        return None

    yield from value_properties(case.inputs, case.inputs, rebuild)


def _serial(statement: n.Statement) -> Sequence[n.Statement] | None:
    if isinstance(statement, n.Loop) and statement.kind != "serial":
        return [replace(statement, kind="serial")]
    return None


def data_dtypes(case: Case) -> list[str]:
    if not isinstance(program := definition(case), Program):
        return []
    return sorted({buffer.dtype for buffer in trees.buffers(program.kernel).values()})


def retyped(case: Case, old: str, new: str) -> Case | None:
    """Return the case with `new` for the dtype `old`, or None.

    Floats and integers have different operators, so neither becomes the other.
    """
    program = _editable(case)
    if not program or new not in DTYPES or old == "bool" or ("float" in old) != ("float" in new):
        return None
    with suppress(InvalidProgram):
        return reducers.with_program(case, reducers.reread(program, {old: new}, program.kernel.index))
    return None

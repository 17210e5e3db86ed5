"""Edits programs, and turns the result into a case if eager takes it and it has one right answer."""

from __future__ import annotations

import itertools
import re
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping
from functools import cached_property

import msgspec
import numpy as np
from msgspec.structs import replace

from ...core.case import Array, Case, definition
from ...core.errors import InvalidProgram
from ..calls.call import DTYPES, Tensor
from ..calls.helper import ask
from ..calls.library import LibraryError
from . import reference
from .program import UNUSED, Program, Statement, check
from .spelling import METHOD

TO_BFLOAT16 = f"{METHOD}bfloat16"
#: Names that we have made up: of inputs, constants, the caller's views and the body's results.
_NUMBERED = re.compile(r"[xwav][0-9]+")


def arrays_of(case: Case) -> dict[str, Array]:
    """Return the values of a program's inputs and constants."""
    tensors = definition(case).tensors
    return {name: case.inputs[name] if t.data is None else t.values() for name, t in tensors.items()}


def _without_dead(statements: list[Statement], live: set[str]) -> list[Statement]:
    """Return the statements that write, or on which the `live` names depend. Those that they read join `live`."""
    kept = []
    for statement in reversed(statements):
        if statement.results is None or not live.isdisjoint(statement.defines):
            kept.append(statement.renamed({name: UNUSED for name in statement.defines if name not in live}))
            live.update(statement.reads)
    return kept[::-1]


def tidied(program: Program, arrays: Mapping[str, Array]) -> tuple[Program, dict[str, Array]]:
    """Return the program and its inputs, without all that has no effect and with its names numbered in order."""
    live = set(program.returns)
    body = _without_dead(program.body, live)
    setup = _without_dead(program.setup, live)
    values = {name: np.array(arrays[name], order="C") for name in program.tensors if name in live}
    kinds = {name: "x" if program.tensors[name].data is None else "w" for name in values}
    kinds |= {name: "a" for statement in setup for name in statement.defines}
    kinds |= {name: "v" for statement in body for name in statement.defines}
    counters: dict[str, Iterator[int]] = defaultdict(itertools.count)
    names = {
        name: f"{kind}{next(counters[kind])}" if kind == "w" or _NUMBERED.fullmatch(name) else name
        for name, kind in kinds.items()
    }
    returned = set(program.returns)
    tidy = replace(
        program,
        tensors={
            names[name]: Tensor(x.dtype.name, x.shape, data=x.tobytes() if kinds[name] == "w" else None)
            for name, x in values.items()
        },
        setup=[statement.renamed(names) for statement in setup],
        body=[statement.renamed(names) for statement in body],
        returns=[names[name] for name in dict.fromkeys(program.returns)],
        afterwards=[each.renamed(names) for each in program.afterwards if returned.issuperset(each.reads)],
        watched=[names[name] for name in program.watched if name in values],
        gradients=[names[name] for name in program.gradients if name in values],
        widened=[names[name] for name in program.widened if name in returned],
    )
    return tidy, {names[name]: x for name, x in values.items() if kinds[name] == "x"}


def accepted(
    program: Program, arrays: Mapping[str, Array], origin: str, must_be_defined: bool = True
) -> Case | None:
    """Return the case of a program and the values of its tensors, or None unless it is valid.

    If it `must_be_defined`, it is valid only with one right answer.
    """
    program, inputs = tidied(program, arrays)
    # Which inputs are written to is known only after a run.
    program = program if program.output_names else replace(program, watched=program.inputs)
    try:
        check(program)
        encoded, outputs = ask(
            reference.try_out, "torch", msgspec.json.encode(program), inputs, must_be_defined
        )
    except (LibraryError, InvalidProgram):
        return None
    program = msgspec.json.decode(encoded, type=Program)
    return Case(program, inputs, expected=outputs, origin=origin, format="torch") if program.body else None


class Editor:
    """Makes simpler relatives of one case."""

    def __init__(self, case: Case) -> None:
        self.case = case
        self.program: Program = definition(case)
        self.arrays = arrays_of(case)

    @cached_property
    def values(self) -> dict[str, tuple[str, Array]]:
        """The dtype and the first value of each tensor and result."""
        given = {name: (x.dtype.name, x) for name, x in self.arrays.items()}
        try:
            results = ask(reference.values, "torch", msgspec.json.encode(self.program), self.case.inputs)
        except LibraryError:
            return given
        return given | {name: (dtype, x) for name, (dtype, x) in results.items()}

    @cached_property
    def is_defined(self) -> bool:
        """Whether the case has one right answer. If not, it can only have crashed, and its relatives need none either."""
        return not ask(reference.why_undefined, "torch", msgspec.json.encode(self.program), self.case.inputs)

    def case_of(self, program: Program, arrays: Mapping[str, Array] | None = None) -> Case | None:
        """Return the case of an edited program. A value that it reads and no longer computes becomes an input."""
        tensors, setup, arrays = dict(program.tensors), list(program.setup), self.arrays | dict(arrays or {})
        defined = {name for statement in program.statements for name in statement.defines}.union(tensors)
        for name in dict.fromkeys(name for each in (*setup, *program.body) for name in each.reads):
            if name in defined:
                continue
            dtype, x = self.values.get(name, ("", np.empty(0)))
            if dtype not in (*DTYPES, "bfloat16"):
                return None
            held_by = name
            if dtype == "bfloat16":
                held_by = next(f"x{n}" for n in itertools.count(len(self.values)) if f"x{n}" not in tensors)
                setup.insert(0, Statement(TO_BFLOAT16, [{"tensor": held_by}], results=name))
            tensors[held_by], arrays[held_by] = Tensor(x.dtype.name, x.shape), x
        # A gradient that went through a value which is now an input can be taken there.
        new_floats = [
            name for name in tensors if name not in program.tensors and arrays[name].dtype.kind == "f"
        ]
        edited = replace(
            program,
            tensors=tensors,
            setup=setup,
            returns=[name for name in program.returns if name in defined],
            gradients=program.gradients and [*program.gradients, *new_floats],
        )
        return accepted(edited, arrays, self.case.origin, self.is_defined)

    def with_body(self, body: list[Statement]) -> Case | None:
        """Return the case with fewer statements. A result that has lost its readers is now returned."""
        # What a statement writes to is its first operand.
        used = {
            *self.program.returns,
            *(name for each in body for name in each.reads[each.results is None :]),
        }
        loose_ends = [name for each in body if used.isdisjoint(each.defines) for name in each.defines]
        return self.case_of(replace(self.program, body=body, returns=[*self.program.returns, *loose_ends]))

    def without_setup(self, places: Collection[int]) -> Case | None:
        """Return the case with plain inputs for the results of these statements of the caller's."""
        setup = [each for place, each in enumerate(self.program.setup) if place not in places]
        return self.case_of(replace(self.program, setup=setup))

"""Defines a case, which is one program with its inputs, and what the engine remembers about it."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias

from .installation.built_ins import DEFAULT_FORMAT
from .installation.formats import implementation_of, require_format

if TYPE_CHECKING:
    from numpy.typing import NDArray

Array: TypeAlias = "NDArray[Any]"


class Lineage(NamedTuple):
    """The recorded instance that a case was made from."""

    operator: str
    instance: int
    varied: bool


class RecordedPattern(NamedTuple):
    """A mined pattern as it was recorded, before any splicing or mutation."""

    id: str
    case: Case


class Aim(NamedTuple):
    """What a synthesised case was made to trigger."""

    #: The passes that its first pattern aims at. One of them should fire.
    passes: tuple[str, ...] = ()
    #: That pattern was mutated, or strayed, so it may rightly fire nothing.
    near_miss: bool = False
    #: The mined patterns that went into it.
    mined_patterns: tuple[RecordedPattern, ...] = ()


class Case:
    """A program, the inputs to run it on, and the outputs that the reference gives.

    `expected` is computed on first use unless it is passed in. `origin` says in a few words where the
    case came from.
    """

    def __init__(
        self,
        program: Any,
        inputs: Mapping[str, Array],
        *,
        expected: Sequence[Array] | None = None,
        origin: str = "user",
        format: str = DEFAULT_FORMAT,
    ) -> None:
        self._definition = program
        self._program: Any = None
        self.inputs = dict(inputs)
        self.origin = origin
        self.format = format
        self._expected = None if expected is None else list(expected)
        self._original: Case | None = None
        self._lineage: Lineage | None = None
        self._aim = Aim()

    @property
    def program(self) -> Any:
        if self._program is None:
            self._program = implementation_of(self.format).build(self._definition)
        return self._program

    @program.setter
    def program(self, program: Any) -> None:
        """The program as tests and compilers get it. It is built from the case's definition on first use."""
        self._definition, self._program = program, None

    @property
    def expected(self) -> list[Array]:
        """The outputs that the reference gives."""
        if self._expected is None:
            outputs = (
                self._original.expected if self._original else implementation_of(self.format).evaluate(self)
            )
            self._expected = [array.copy() for array in outputs]
        return self._expected

    @staticmethod
    def from_text(
        text: str | bytes,
        inputs: Mapping[str, Array],
        *,
        expected: Sequence[Array] | None = None,
        origin: str = "user",
        format: str = DEFAULT_FORMAT,
    ) -> Case:
        """Make a case of a program's text, or of the bytes of its file. A case is printed as a call of this.

        The program is screened like one from a file, and the inputs must fit it. Otherwise this raises `ValueError`.
        """
        require_format(format)
        case: Case = implementation_of(format).case_from_text(text, inputs, expected, origin)
        return case

    def __repr__(self) -> str:
        return str(implementation_of(self.format).literal(self))

    def _repr_pretty_(self, printer: Any, cycle: bool) -> None:
        """Have Hypothesis print the case itself, and not the calls of the strategy that made it."""
        first, *others = repr(self).split("\n")
        printer.text(first)
        for line in others:
            printer.break_()
            printer.text(line)


def definition(case: Case) -> Any:
    """Return the program as data. Unlike `case.program`, this never costs an import of a framework."""
    return case._definition


def lineage(case: Case) -> Lineage | None:
    """Return the recorded instance that a case of stage load was made from."""
    return case._lineage


def with_lineage(case: Case, origin: str, source: Lineage) -> Case:
    """Record in the case where it came from, and return it."""
    case.origin, case._lineage = origin, source
    return case


def aim_of(case: Case) -> Aim:
    """Return what the case was made to trigger."""
    return case._aim


def with_aim(case: Case, aim: Aim) -> Case:
    """Record in the case what it was made to trigger, and return it."""
    case._aim = aim
    return case


def independent_copy(case: Case) -> Case:
    """Return a copy that shares nothing with the case that could be edited."""
    return Case(
        implementation_of(case.format).copy(case._definition),
        {name: array.copy() for name, array in case.inputs.items()},
        expected=case._expected and [array.copy() for array in case._expected],
        origin=case.origin,
        format=case.format,
    )


def copy_for_test(case: Case) -> Case:
    """Return a copy that a test body may edit in place, without changing what the oracles expect."""
    copy = independent_copy(case)
    copy._original = original_of(case)
    return copy


def original_of(case: Case) -> Case:
    """Return the case as it was before `copy_for_test`."""
    return case._original or case


def known_outputs(case: Case) -> list[Array] | None:
    """Return `case.expected` if it has been given or computed, and else None."""
    return case._expected

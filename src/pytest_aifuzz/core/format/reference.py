"""The part of a format that says what a program must compute."""

from __future__ import annotations

import itertools
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from types import ModuleType
from typing import NamedTuple

from ..case import Array, Case

#: Marks the elements of a tensor that a compiler says it cannot hold.
Beyond = Callable[[Array], Array]


@dataclass(frozen=True)
class Undefined:
    """Says where a case has no single right answer."""

    #: For each output, why its values are undefined, or "".
    outputs: tuple[str, ...]
    #: Why running the case may rightly fail or die, or "".
    trap: str = ""


class Latitude(NamedTuple):
    """Says how far the standard leaves one output open."""

    #: The elements that have no single right value.
    open: Array
    #: No element can be outside this range, whatever rounding does.
    low: float
    high: float
    #: If its strings spell floats, with digits that are not laid down, the dtype of those.
    spelt: str = ""


class Reference(ABC):
    """Computes the right outputs, and says how far rounding and undefined behaviour may move them."""

    #: The modules that evaluate programs. If a limit on time or memory is passed inside one, that is no finding.
    reference_modules: Sequence[ModuleType] = ()

    @abstractmethod
    def evaluate(self, case: Case) -> list[Array]:
        """Return the right outputs, or raise `Unevaluable`."""

    @abstractmethod
    def trivial(self) -> Case:
        """Return a case that every working compiler gets right."""

    def undefined(self, case: Case) -> Undefined:
        """Say which outputs have no single right answer. By default each has one."""
        return Undefined(("",) * len(case.expected))

    def latitudes(self, case: Case, beyond: Beyond | None = None) -> list[Latitude] | None:
        """Refine `undefined` to single elements, or return None if the format cannot.

        An element is also open if it depends on a value that `beyond` marks in any tensor.
        """
        return None

    def jittered(self, case: Case, amplitude: float, single: bool = False) -> Iterator[list[Array]]:
        """Run the reference again and again, repeatably, with noise of `amplitude` times the rounding error.

        With `single`, float64 is taken to be as coarse as float32. By default there is no noise, which suits
        programs that are exact.
        """
        return itertools.repeat(case.expected)

    def tensors(self, case: Case) -> list[Array]:
        """Return all values of a run of the reference that are at hand."""
        return [*case.inputs.values(), *case.expected]

    def value_class(self, case: Case) -> str:
        """Return the one of `value_classes` that the case holds, or ""."""
        return ""

    def settled_by_standard(self, case: Case, outputs: Sequence[Array]) -> bool:
        """Say whether wrong `outputs` stay wrong even if other compilers give them too."""
        return True

    def ill_typed_function(self, case: Case, message: str) -> str:
        """Return the operator whose function body in the standard has the type error that a message reports, or ""."""
        return ""

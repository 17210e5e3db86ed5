"""The unusual properties of a case, which triage takes away one at a time to learn what a failure needs."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from ..case import Case

# The names of properties are stored in findings, so they must not change. These mean the same in every format.
DTYPE = "dtype"
EMPTY = "empty"
DECLARED_TYPES = "declared types"
SYMBOLIC = "symbolic"
CONSTANT = "constant operand"
ONLY_CONSTANTS = "only constants"
OPSET = "opset"
#: The name of an attribute, or of an optional operand or output, follows this.
OPTION = "option "
#: A setting of the compiler that is off by default, and that the program asks for.
SETTING = "setting"
NOT_FINITE = "not finite"
LARGE = "large"
LONG_AXIS = "long axis"
#: Every case has some values, and this is a need if random ones in their place are right.
VALUES = "values"


@dataclass(frozen=True)
class Property:
    """One way in which a case differs from an ordinary one, wherever in the program that is."""

    #: The same in every case that has the property.
    name: str
    #: Completes "only ...", as in "with an empty tensor".
    condition: str
    #: What `remove` puts in its place, as in "a tensor with elements".
    ordinary: str
    #: Makes the case without the property: in several ways if one could pass by chance, or in none if
    #: the result would not be valid.
    remove: Callable[[], Sequence[Case]]
    #: Which of several unusual values it has, such as the dtype or the mode.
    value: str = ""
    #: Makes the case with each other unusual value that is valid there.
    alternatives: Callable[[], Mapping[str, Case]] = dict
    #: Most cases have it, so that it says less about a bug than a rare property does.
    common: bool = False
    #: It is a matter of the operands' dtypes, shapes or values, and not of how the program is written.
    of_operands: bool = False
    #: False if the case without it may break a rule of the format that only the compiler checks.
    stays_valid: bool = True


class Substitute(NamedTuple):
    """A case with another operator in the place of one of its own."""

    old: str
    new: str
    #: Gives None if the result is not valid.
    build: Callable[[], Case | None]


def at_most_one(case: Case | None) -> list[Case]:
    """Turn a case or None into the list that `Property.remove` returns."""
    return [] if case is None else [case]

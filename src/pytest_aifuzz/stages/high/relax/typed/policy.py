"""Describes what kind of programs the typed generator makes."""

from __future__ import annotations

import math
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field

from .....core.errors import UsageError, choose

#: How often each is chosen, where it can give the goal.
CONSTRUCTS = {
    "operator": 30.0,
    "reuse": 12.0,
    "parameter": 1.0,
    "constant": 0.5,
    "tuple": 1.5,
    "if": 1.2,
    "match_cast": 1.5,
    "private function": 1.0,
    "local function": 0.6,
    "closure": 0.6,
    "recursion": 0.4,
    "call_tir": 1.2,
    "dataflow": 1.0,
    "shape": 1.0,
    "primitive": 1.0,
}
SHAPES = ("static", "symbolic", "fallible")
FAULTS = ("ill-typed", "misprinted")


@dataclass(frozen=True, kw_only=True)
class Policy:
    """What `aifuzz.strategies.relax_programs` generates.

    Attributes:
        shapes: "static" never fails, "symbolic" has symbolic extents that hold, and "fallible" has casts that
            may fail at run time.
        fault: "ill-typed" programs are wrong in exactly one known way, and "misprinted" ones have a fault in
            their TVMScript.
        size: The least and the most operators and constructs to aim for.
        constructs: Weights by construct, in place of the defaults. Zero switches one off.
        operators: Weights by operator. Those that are not named have the weight 1.
    """

    shapes: str = "static"
    fault: str | None = None
    size: tuple[int, int] = (4, 12)
    constructs: Mapping[str, float] = field(default_factory=dict)
    operators: Mapping[str, float] = field(default_factory=dict)

    def __post_init__(self) -> None:
        object.__setattr__(self, "shapes", choose("kind of shapes", self.shapes, SHAPES))
        object.__setattr__(self, "fault", self.fault and choose("fault", self.fault, FAULTS))
        object.__setattr__(self, "constructs", weights("construct", self.constructs, CONSTRUCTS))
        sizes = self.size if isinstance(self.size, tuple | list) else ()
        if len(sizes) != 2 or not all(type(n) is int for n in sizes) or not 1 <= sizes[0] <= sizes[1] <= 500:
            raise UsageError(f"size must be the least and the most, from 1 to 500, and not {self.size!r}")
        helpers = ("reuse", "parameter", "constant", "dataflow", "shape", "primitive")
        if not any(
            weight for name, weight in {**CONSTRUCTS, **self.constructs}.items() if name not in helpers
        ):
            raise UsageError("the weights leave no construct that computes anything")


def weights(kind: str, given: Mapping[str, float], valid: Collection[str]) -> dict[str, float]:
    """Return a user's weights by valid name. Raise `UsageError` for an unknown name or a bad number."""
    if not isinstance(given, Mapping):
        raise UsageError(f"the weights of {kind}s must be a dict by name, and not {given!r}")
    for name, weight in given.items():
        if not isinstance(weight, int | float) or not math.isfinite(weight) or weight < 0:
            raise UsageError(
                f"the weight of the {kind} {name!r} must be a number, zero or more, and not {weight!r}"
            )
    return {choose(kind, name, valid): float(weight) for name, weight in given.items()}


_ONLY_OPERATOR = dict.fromkeys(CONSTRUCTS, 0.0) | {"operator": 1.0}
#: The policies that users can give by name.
NAMED = {
    "static": Policy(),
    "symbolic": Policy(shapes="symbolic"),
    "fallible": Policy(shapes="fallible"),
    "ill-typed": Policy(fault="ill-typed", size=(1, 5)),
    "misprinted": Policy(shapes="symbolic", fault="misprinted", size=(1, 5)),
    "operator": Policy(size=(1, 1), constructs=_ONLY_OPERATOR),
}

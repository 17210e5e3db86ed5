"""The part of a format that runs a case again in another way: with other inputs, or as an equivalent program."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

from ..case import Case

#: Takes a `run(model, inputs)`, an encoded program and its inputs, and returns the outputs or None.
Equivalent = Callable[[Any, bytes, dict[str, Any]], Any]


class Reruns:
    """Offers valid relatives of a case. Each call must give the same ones. By default there are none."""

    def with_other_values(self, case: Case) -> Case | None:
        """Return the case with inputs of the same shapes and other values."""
        return None

    def has_symbolic_sizes(self, case: Case) -> bool:
        """Say whether the program leaves some extent of its inputs open."""
        return False

    def with_other_sizes(self, case: Case) -> list[Case]:
        """Return the case with smaller and with larger inputs, as far as the program takes those."""
        return []

    def equivalents(self) -> Mapping[str, Equivalent]:
        """Return, by name, stand-alone functions that run a program in a form which must give the same outputs."""
        return {}

    def perturbed(self, case: Case, seed: int) -> Case | None:
        """Return the case with noise of the size of rounding errors on its floats, without running the reference."""
        return None

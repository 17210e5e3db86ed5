"""The part of a format that gives a case other inputs, on which one compiled model is run in turn."""

from __future__ import annotations

from ..case import Case


class Reruns:
    """Offers valid cases of the same program. Each call must give the same ones. By default there are none."""

    def with_other_values(self, case: Case) -> Case | None:
        """Return the case with inputs of the same shapes and other values."""
        return None

    def has_symbolic_sizes(self, case: Case) -> bool:
        """Say whether the program leaves some extent of its inputs open."""
        return False

    def with_other_sizes(self, case: Case) -> list[Case]:
        """Return the case with smaller and with larger inputs, as far as the program takes those."""
        return []

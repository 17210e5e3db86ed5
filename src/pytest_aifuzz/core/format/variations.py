"""The part of a format that changes one thing about a case, so that triage can learn what a failure needs."""

from __future__ import annotations

from collections.abc import Iterable

from ..case import Case
from .properties import Property, Substitute


class Variations:
    """Offers the experiments from which a finding's `needs` come. By default there are none."""

    def properties(self, case: Case) -> list[Property]:
        """Return what is unusual about the case, apart from its dtypes."""
        return []

    def data_dtypes(self, case: Case) -> list[str]:
        """Return the element types of its data, as opposed to those of its shapes, indices and conditions."""
        return []

    def retyped(self, case: Case, old: str, new: str) -> Case | None:
        """Return the case with one of its `data_dtypes` replaced, or None if that is not valid."""
        return None

    def substitutes(self, case: Case) -> Iterable[Substitute]:
        """Offer the case with a plain operator in the place of one of its own, in each way that is worth a run."""
        return ()

"""Where cases come from: one package per compiler stage, imported only when a test asks for it."""

from __future__ import annotations

import pkgutil
import random
from abc import ABC, abstractmethod
from collections.abc import Collection, Mapping
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Protocol

from ..core.errors import choose, choose_all
from ..core.installation.formats import format_entries, format_entry
from ..core.settings import Selection

if TYPE_CHECKING:
    from hypothesis.strategies import SearchStrategy

    from ..core.case import Case

STAGES = ("load", "high", "low")

#: By operator, the ids of the recorded instances that a test has run.
Covered = Mapping[str, Collection[int]]


class Cases(Protocol):
    def case(self, index: int) -> Case | None:
        """None if there is no case at this place."""


class Generator(ABC):
    """A generator, with the names that can narrow it."""

    dtypes: Collection[str]
    passes: Collection[str] = ()
    #: The number of cases when no option and no marker says otherwise.
    examples = 50
    #: It has `mutate`, so a run with a budget is guided by coverage.
    guided = False

    @property
    @abstractmethod
    def ops(self) -> Collection[str]: ...

    @abstractmethod
    def strategy(self, selection: Selection) -> SearchStrategy[Case]: ...

    def prepare(self) -> None:  # noqa: B027
        """Do now what is slow, and should not count against a budget."""

    def ordered(self, selection: Selection, seed: int, compiler: str, covered: Covered) -> Cases | None:
        """The cases, the most promising first, if some order is better than drawing from `strategy`."""
        return None

    def mutate(self, case: Case, rng: random.Random, selection: Selection) -> Case | None:
        """A valid relative of a case that reached something new, within `selection`. None if this try gave none."""
        return None

    def match(self, name: str) -> list[str]:
        """The operators that a user may mean by `name`: in any letter case, and without leading packages."""
        for fold in (str, str.casefold):
            if found := [op for op in self.ops if fold(f".{op}").endswith(fold(f".{name.strip()}"))]:
                return found
        return []

    def select(
        self,
        ops: Collection[str] | None = None,
        dtypes: Collection[str] | None = None,
        passes: Collection[str] | None = None,
    ) -> Selection:
        names = [ops] if isinstance(ops, str) else ops or ()
        found = (op for name in names for op in self.match(str(name)) or [choose("operator", name, self.ops)])
        return Selection(
            tuple(dict.fromkeys(found)),
            choose_all("dtype", dtypes, self.dtypes),
            choose_all("pass", passes, self.passes),
        )


def formats_of(stage: str) -> list[str]:
    """Return the formats that have a generator for this stage, whether or not their libraries are installed."""
    return [name for name, entry in format_entries().items() if stage in entry.generators]


@cache
def load_generator(stage: str, format: str, directory: Path | None = None) -> Generator:
    """Return the generator of one stage and format. `directory` may hold what `aifuzz mine` has recorded."""
    generator: Generator = pkgutil.resolve_name(format_entry(format).generators[stage])(format, directory)
    return generator

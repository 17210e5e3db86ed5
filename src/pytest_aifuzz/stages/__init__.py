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
from ..core.settings import Focus, Selection

if TYPE_CHECKING:
    from hypothesis.strategies import SearchStrategy

    from ..core.case import Case
    from ..core.files.cache import Entry

STAGES = ("load", "high", "low")

#: By operator, the ids of the recorded instances that a test has run.
Covered = Mapping[str, Collection[int]]


class Cases(Protocol):
    """A sequence of cases that can be read at any index, so that shards can share it out."""

    def case(self, index: int) -> Case | None:
        """Return the case with this index, or None if there is none at that place."""


class Generator(ABC):
    """Makes the cases of one stage and format. `FormatEntry.generators` names a function that returns one.

    A subclass must define `ops` and `strategy`. Everything else has a default:

    - Set `dtypes` and `passes` to the names that users may narrow it by.
    - Set `ranges`, and override `allows`, if users can choose the sizes.
    - Override `prepare` if the first case would be slow, and `cache_entries` if it keeps what it makes.
    - Override `early_cases` if some cases can be had while those entries are being made.
    - Override `ordered` if some cases are worth running before others.
    - Override `mutate`, and set `guided`, to have runs with a budget guided by coverage.
    - Override `lone_operator`, and set `has_lone_operators`, if such a run is to sweep the compiler's kernels.
    - Override `focused` and `near_miss`, and set `can_focus`, to help the search aim at a user's pass.

    pytest makes a generator and reads its names while it collects tests, so those should not import a compiler.
    """

    #: The element types that `dtypes=` and `--aifuzz-dtype` may name.
    dtypes: Collection[str] = ()
    #: The passes that `passes=` and `--aifuzz-pass` may name.
    passes: Collection[str] = ()
    #: Which of "nodes", "elements" and "opsets" a user may give ranges for.
    ranges: Collection[str] = ()
    #: The number of cases when no option and no marker says otherwise.
    examples = 50
    #: Whether it has `mutate`, so that a run with a budget is guided by coverage.
    guided = False
    #: Its cases go only to compilers that take no other format of the stage, unless the user names the format.
    on_request = False
    #: Its `ops` are known even if the format's library is not installed.
    has_fixed_ops = False
    #: Whether it has `lone_operator`.
    has_lone_operators = False
    #: Whether it has `focused`. If not, the search aims with draws that merely have one of the operators.
    can_focus = False

    @property
    @abstractmethod
    def ops(self) -> Collection[str]:
        """The operators that `ops=` and `--aifuzz-op` may name."""

    @abstractmethod
    def strategy(self, selection: Selection) -> SearchStrategy[Case]:
        """Return a Hypothesis strategy of valid cases within `selection`. Raise `UsageError` if there are none.

        All randomness must come from the strategy's draws, so that a seed gives the same cases in every process.
        """

    def allows(self, case: Case, selection: Selection) -> bool:
        """Say whether a case is within the `ranges` of a selection."""
        return True

    def prepare(self) -> None:  # noqa: B027
        """Do now what is slow, and should not count against a budget."""

    def cache_entries(self) -> list[Entry]:
        """Return the entries of the cache that `prepare` makes. A run with a budget has that done in the background."""
        return []

    def early_cases(self, selection: Selection, seed: int) -> Cases | None:
        """Return cases to run while another process makes the `cache_entries`, or None to wait for them.

        They give None for as long as they have nothing new.
        """
        return None

    def ordered(self, selection: Selection, seed: int, compiler: str, covered: Covered) -> Cases | None:
        """Return the cases with the most promising first, or None to have them drawn from `strategy`."""
        return None

    def mutate(self, case: Case, rng: random.Random, selection: Selection) -> Case | None:
        """Return a valid mutant of a case that reached new code, within `selection`. None if this try gave none."""
        return None

    def lone_operator(self, rng: random.Random, selection: Selection) -> Case | None:
        """Return a valid case of one operator, within `selection`. Rare operators and dtypes are as likely as any.

        Return None if this try gave none.
        """
        return None

    @property
    def vocabulary(self) -> Collection[str]:
        """The names by which the code of a pass knows what programs are made of. By default, the operators."""
        return self.ops

    def focused(self, focus: Focus, rng: random.Random, selection: Selection) -> Case | None:
        """Return a small valid case in which these words of the `vocabulary` feed each other, within `selection`.

        Return None if this try gave none.
        """
        return None

    def near_miss(self, case: Case, focus: Focus, rng: random.Random, selection: Selection) -> Case | None:
        """Return a valid case that is a small step from one that a pass has reacted to. By default, a mutant."""
        return self.mutate(case, rng, selection)

    def traits(self, case: Case, ops: Collection[str]) -> Collection[tuple[str, str]]:
        """Return what a pass could tell the case's nodes of these operators apart by, each with its operator.

        Among the cases that make a pass fire, the search varies most those with a rare trait.
        """
        return ()

    def match(self, name: str) -> list[str]:
        """Return the operators that a user may mean by `name`: in any letter case, and without leading packages."""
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
        """Return the selection that these names stand for. Raise `UsageError` for one that is unknown."""
        names = [ops] if isinstance(ops, str) else ops
        found: list[str] = []
        for name in names or ():
            found += self.match(str(name)) or [choose("operator", name, self.ops)]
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

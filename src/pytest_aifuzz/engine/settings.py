"""The plain settings from which the engine fuzzes one test."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from ..core.settings import Selection
from ..core.shards import Shard
from ..coverage.change.reading import Change
from ..coverage.signals import Feedback
from ..stages import Cases, Covered
from .policies.policy import Policy
from .preparation import BackgroundPreparation

if TYPE_CHECKING:
    from hypothesis.strategies import SearchStrategy

    from ..core.case import Case


@dataclass(frozen=True, kw_only=True)
class FuzzSettings:
    """Says which cases to run. The `FuzzTarget` says what they are run on."""

    seed: int = 0
    #: The number of cases over all shards, or None if only the budget ends the test.
    examples: int | None = None
    shard: Shard = field(default_factory=Shard)
    #: Narrows the stage's own generator.
    selection: Selection = field(default_factory=Selection)
    #: A strategy to draw from, in place of that generator.
    strategy: SearchStrategy[Case] | None = None
    #: Cases to take as they are, in place of either.
    cases: Cases | None = None
    #: The user's own cases, which run first, as they are, and do not count towards `examples`.
    explicit: Sequence[Case] = ()
    #: The recorded instances that earlier runs have covered, which come last.
    covered: Covered = field(default_factory=dict)
    feedback: Feedback = field(default_factory=Feedback)
    #: The test's code calls `check_pass`, so that even a fixed count of cases is aimed.
    calls_check_pass: bool = False
    #: What to aim at, beside the test's passes.
    change: Change | None = None
    #: The runner has child processes, without which there can be no probes.
    isolated: bool = True
    stop_at_first_finding: bool = False
    #: What may still be making the generator's caches.
    preparation: BackgroundPreparation | None = None
    #: Further policies, which come after the engine's own.
    policies: Sequence[Policy] = ()

    @property
    def may_use_coverage(self) -> bool:
        """A fixed count must give the same cases on every run, and what is new to a process differs from run to run."""
        return bool(self.feedback.signals) and self.examples is None

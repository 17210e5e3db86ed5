"""Tells the aimed search how the code under test has reacted to each case."""

from __future__ import annotations

import zlib

from msgspec.structs import replace

from ...core.case import Case
from ...core.outcome import Outcome
from ...core.run_options import Runner, RunOptions, Tracing
from ..search.aimed import AimedSearch
from .policy import Attempt, Policy

#: With a fixed count, the search learns from this many cases, and then keeps to what it has learnt.
LEARNING_CASES = 300
#: To read the code of a pass can take as long as many cases, so it is not done more often than this.
_MOST_READINGS = 12
_MANY_BRANCHES, _PATIENCE, _TRACED_ONE_IN = 150, 4, 3


class Aiming(Policy):
    """Has each case traced, and the code of the passes read whenever a case runs a new file of it.

    It is also the loop's source of cases. With a fixed count, those must be the same however they are shared out
    between workers and machines. So each shard runs all the cases that the search learns from, and counts and
    triages only its own.
    """

    def __init__(
        self,
        search: AimedSearch,
        runner: Runner,
        run_options: RunOptions,
        tracing: Tracing,
        vocabulary: tuple[str, ...],
        learning_cases: int | None,
    ) -> None:
        """`learning_cases` is None with a budget, where each shard learns from all of its own cases and no others."""
        self._search = search
        self._runner = runner
        self._tracing = tracing
        self._run_options = run_options
        self._reading = replace(run_options, tracing=replace(tracing, vocabulary=vocabulary))
        self._learning_cases = learning_cases
        self._files: set[str] = set()
        self._readings = 0
        self._next = 0
        #: How many the latest traced case has taken.
        self._branches = 0

    def case(self, index: int) -> Case | None:
        """Return the case with this index, after learning from those before it that are other shards'."""
        for other in range(self._next, min(index, self._learning_cases or 0)):
            if case := self._search.case(other):
                self._learn(
                    case, self._runner.run(case, replace(self._run_options, tracing=self._tracing_of(other)))
                )
        self._next = index + 1
        return self._search.case(index)

    def _tracing_of(self, index: int) -> Tracing:
        """Return what to trace in a case. To trace a library's pass can take longer than all else, so once its branches
        have stopped being new, that is done only for some cases.
        """
        search, tracing = self._search, self._tracing
        is_dear = self._branches > _MANY_BRANCHES and not tracing.files
        skips = (
            is_dear
            and search.cases_since_new_branch > _PATIENCE
            and zlib.crc32(b"%d" % index) % _TRACED_ONE_IN
        )
        return replace(tracing, passes=tracing.passes and not skips, replaces_probe=search.has_pass)

    def _learns_from(self, attempt: Attempt) -> bool:
        return self._learning_cases is None or attempt.index < self._learning_cases

    def prepare(self, attempt: Attempt) -> None:
        if self._learns_from(attempt) or self._tracing.files:
            attempt.run_options = replace(attempt.run_options, tracing=self._tracing_of(attempt.index))

    def review(self, attempt: Attempt, outcome: Outcome) -> Outcome:
        if self._learns_from(attempt):
            self._learn(attempt.case, outcome)
        return outcome

    def _learn(self, case: Case, outcome: Outcome) -> None:
        seen = outcome.observations
        self._branches = sum(map(len, seen.branches.values())) or self._branches
        has_news = not self._readings or not self._files.issuperset(seen.branches)
        if (seen.own_passes or seen.rewrites) and has_news and self._readings < _MOST_READINGS:
            self._readings += 1
            self._files.update(seen.branches)
            self._search.follow(self._runner.run(case, self._reading).observations.leads)
        self._search.learn(case, outcome)

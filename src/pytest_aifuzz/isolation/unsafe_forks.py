"""The rule for when a fork server may fork although it has threads, and how far such a child is believed.

A fork inherits a thread pool but not its threads, so it may deadlock or fail for no fault of the compiler. A fork
server with threads therefore takes the cases itself. But then each crash costs the start of a new interpreter, and
crashes come in runs. So after a child has been lost, the next one is forked regardless.

The failure of such an unsafe fork counts only if a sound process has shown the same symptom. Otherwise the case is
run again in a sound process. If that disagrees, forks have proved harmful here, and there are no more.
"""

from __future__ import annotations

from ..core.outcome import Outcome


class UnsafeForkRule:
    """Keeps what one runner has learnt about unsafe forks."""

    def __init__(self) -> None:
        #: The next child may be forked despite threads.
        self.allowed = False
        self._harmless = True
        self._confirmed: set[tuple[str, ...]] = set()

    def after_case(self, child_lost: bool) -> None:
        """Allow an unsafe fork only in place of a child that has just been lost."""
        self.allowed = self._harmless and child_lost

    def require_sound_process(self) -> None:
        """Let the next child be one whose failures need no confirmation."""
        self.allowed = False

    def doubts(self, outcome: Outcome, deadlocked: bool) -> bool:
        """Return whether the outcome of an unsafe fork has to be confirmed by a sound process."""
        if outcome.failure is None:
            return False
        return deadlocked or outcome.failure.symptom not in self._confirmed

    def compare(self, doubted: Outcome, sound: Outcome) -> None:
        """Give unsafe forks up unless a sound process has failed in the same way."""
        if not (doubted.failure and sound.failure and doubted.failure.symptom == sound.failure.symptom):
            self._harmless = False

    def confirm(self, outcome: Outcome) -> None:
        """Believe an unsafe fork from now on, if it fails like this."""
        if outcome.failure:
            self._confirmed.add(outcome.failure.symptom)

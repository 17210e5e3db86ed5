"""Keeps Ctrl-C from being lost.

Python drops an exception that is raised in a finaliser or in a callback of the collector, and Hypothesis installs
such a callback. In a run of hours, the interrupt would then seem to do nothing.
"""

from __future__ import annotations

import sys


class LostInterrupts:
    """A context that notes an interrupt which Python drops, so that it can be raised again."""

    _lost = False

    def __enter__(self) -> None:
        self._previous, sys.unraisablehook = sys.unraisablehook, self._note

    def __exit__(self, *_: object) -> None:
        sys.unraisablehook = self._previous
        self.deliver()

    def _note(self, unraisable: sys.UnraisableHookArgs) -> None:
        if issubclass(unraisable.exc_type, KeyboardInterrupt):
            self._lost = True
        else:
            self._previous(unraisable)

    def deliver(self) -> None:
        """Raise the interrupt that was dropped, if one was."""
        if self._lost:
            self._lost = False
            raise KeyboardInterrupt

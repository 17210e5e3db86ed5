"""Carries the options of a run into the test body, and what the oracles observe back out."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar

import msgspec

from .outcome import FailureSite, Observations
from .run_options import RunOptions

#: As `RunOptions.disabled`, this asks a compiler to leave out every pass that it can, and to name them.
ALL_PASSES = ("*",)
PHASES = ("import", "compile", "run")
#: While a library exports a program, no compiler is at work.
EXPORT = "export"
#: The least optimised build stands in for the reference. If that fails, the program may be at fault.
UNOPTIMISED_RUN = "unoptimised run"


class PastFocus(BaseException):
    """The compiler got through the phase that was asked about."""


class RunContext:
    """Holds the options of the case that is running, where it is, and what has been observed so far.

    A backend's `run` gets one. Only `phase(name)` and `fired(passes)` are public.
    """

    def __init__(
        self, run_options: RunOptions | None = None, on_move: Callable[[FailureSite], None] | None = None
    ) -> None:
        self.run_options = run_options or RunOptions()
        #: Stop the compiler when it leaves this phase.
        self.last_phase = PHASES[-1]
        self.observations = Observations()
        self.site = FailureSite()
        #: Why a difference was excused, if the program has no single right answer.
        self.undefined = ""
        #: The vendor's documented limit, if a difference was put down to one.
        self.limit = ""
        #: Add a top-level package that is under test, before it runs, to have its lines guide the search.
        self.packages: set[str] = set()
        self._on_move = on_move

    def phase(self, name: str, stoppable: bool = True) -> None:
        """Say that the compiler enters a phase: import, compile or run."""
        if stoppable and name in PHASES[PHASES.index(self.last_phase) + 1 :]:
            raise PastFocus
        self._move(msgspec.structs.replace(self.site, phase=name))

    def fired(self, passes: Iterable[str]) -> None:
        """Say that these passes changed the program."""
        known = self.observations.fired.setdefault(self.site.compiler, [])
        known.extend(name for name in dict.fromkeys(passes) if name not in known)

    def note(self, sentence: str) -> None:
        """Tell the user how the case is judged, where that is not the usual way."""
        if sentence not in self.observations.notes:
            self.observations.notes.append(sentence)

    def mark_base(self, has_base: bool) -> None:
        """Say whether what fails from here on can be run on a base. An error leaves the mark in place."""
        if has_base != self.site.has_base:
            self._move(msgspec.structs.replace(self.site, has_base=has_base))

    def mark_pass(self, in_pass: bool, name: str = "") -> None:
        """Say whether one of the user's passes runs from here on, and which. An error leaves the mark in place."""
        self._move(msgspec.structs.replace(self.site, in_pass=in_pass, own_pass=name))

    @contextmanager
    def at(self, site: FailureSite) -> Iterator[None]:
        """Say that the code under test is at `site` for the length of the block."""
        before = self.site
        self._move(site)
        try:
            yield
        finally:
            self._move(before)

    @contextmanager
    def active(self) -> Iterator[None]:
        """Make this the `current_context`, so that it gets through a test body that knows nothing of it."""
        token = _CURRENT.set(self)
        try:
            yield
        finally:
            _CURRENT.reset(token)

    def _move(self, site: FailureSite) -> None:
        self.site = site
        if self._on_move:
            self._on_move(site)


_CURRENT: ContextVar[RunContext | None] = ContextVar("aifuzz_trace", default=None)


def current_context() -> RunContext:
    """Return the context of the running case.

    Each public oracle reads it once, and passes it on. Outside the engine, as under a plain `@given`, it is a new one
    that nobody reads.
    """
    return _CURRENT.get() or RunContext()


def in_test_body() -> bool:
    """Say whether the engine is running a case in this thread."""
    return _CURRENT.get() is not None

"""Tells which code of a compiler has run in this process.

This package is also loaded into other interpreters, so it needs only Python 3.8 and NumPy, and imports nothing else of ours.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Protocol

from .gcov import GcovProbe
from .libraries import LoadedLibraries
from .lines import LineProbe
from .traps import BreakpointProbe, HandlerConflict


class _Probe(Protocol):
    """One way to see code run. Where it cannot work, it raises an error that says why."""

    def arm(self) -> None: ...

    def disarm(self) -> None: ...

    def collect(self) -> dict[str, list[int]]:
        """Return, by file, the places that have been reached and were not given before."""


class Probes:
    """All probes of this process, by the names of their signals."""

    def __init__(self, packages: Sequence[str], libraries: Sequence[str], bundled: bool) -> None:
        """The arguments are the fields of `backend.Code`."""
        loaded = LoadedLibraries(libraries)
        self.lines = LineProbe(packages)
        self._probes: dict[str, _Probe] = {
            "python": self.lines,
            "native": BreakpointProbe(loaded, bundled),
            "gcov": GcovProbe(loaded),
        }
        self._armed: list[str] = []
        self._missing: dict[str, str] = {}
        self._disturbed = False

    def watch(self, signals: Sequence[str]) -> None:
        """Arm these, and take all others out."""
        for name, probe in self._probes.items():
            if name in signals and name not in self._armed and name not in self._missing:
                self._armed.append(name)
                try:
                    probe.arm()
                except Exception as error:
                    self._give_up(name, error)
            elif name in self._armed and name not in signals:
                self._armed.remove(name)
                probe.disarm()

    def collect(self) -> tuple[dict[str, list[int]], dict[str, str], bool]:
        """Return what `Observations` holds as `reached`, `missing` and `disturbed_by_probes`."""
        reached = {}
        for name in list(self._armed):
            try:
                found = self._probes[name].collect()
            except Exception as error:
                self._give_up(name, error)
            else:
                reached.update({f"{name}:{file}": places for file, places in found.items() if places})
        return reached, self._missing, self._disturbed

    def _give_up(self, name: str, error: Exception) -> None:
        self._missing[name] = str(error) or type(error).__name__
        if isinstance(error, HandlerConflict):
            self._disturbed = True
        self._armed.remove(name)
        self._probes[name].disarm()

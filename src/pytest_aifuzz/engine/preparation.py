"""Has another process make the caches that generators lack, so that a run with a budget can fuzz meanwhile."""

from __future__ import annotations

import os
import subprocess
import sys
import time
from collections.abc import Callable, Iterable
from contextlib import AbstractContextManager
from functools import cached_property

from ..core.case import Case
from ..core.installation.import_path import python_path
from ..stages import Cases, Generator, prepare_generators

_POLL_SECONDS = 0.03


def is_prepared(generator: Generator) -> bool:
    """Say whether the cache has all that the generator keeps there."""
    return all(os.path.exists(entry.path) for entry in generator.cache_entries())


class BackgroundPreparation:
    """A process that prepares generators, each named by its stage and format, in their order.

    It only fills the cache. Whoever needs an entry first waits for its lock, and whoever finds that it could not be
    made tries again, and so gives the user the reason.
    """

    def __init__(self, generators: Iterable[tuple[str, str]]) -> None:
        names = [f"{stage}:{format}" for stage, format in generators]
        self._process = subprocess.Popen(
            [sys.executable, "-P", "-m", prepare_generators.__name__, *names],
            env={**os.environ, "PYTHONPATH": python_path()},
            stdin=subprocess.DEVNULL,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
        )

    def is_preparing(self, generator: Generator) -> bool:
        """Say whether the generator lacks something that is still to come."""
        return self._process.poll() is None and not is_prepared(generator)

    def close(self) -> None:
        self._process.terminate()
        self._process.wait()


class EarlyThenUsual:
    """Gives a generator's early cases while it is being prepared, and then its usual ones from their beginning."""

    def __init__(
        self,
        early: Cases,
        usual: Callable[[], Cases],
        is_preparing: Callable[[], bool],
        waiting: Callable[[], AbstractContextManager[None]],
    ) -> None:
        """Time in which there is no case to give is spent inside `waiting`."""
        self._early = early
        self._make_usual = usual
        self._is_preparing = is_preparing
        self._waiting = waiting
        #: By index, since one may be asked for again.
        self._given: dict[int, Case] = {}
        #: How far the indices had got when the usual cases began. It is a whole number of this shard's steps.
        self._offset: int | None = None

    @cached_property
    def _usual(self) -> Cases:
        with self._waiting():
            return self._make_usual()

    def case(self, index: int) -> Case | None:
        while index not in self._given and self._offset is None:
            if not self._is_preparing():
                self._offset = index - min(self._given, default=index)
            elif case := self._early.case(index):
                self._given[index] = case
            else:
                with self._waiting():
                    time.sleep(_POLL_SECONDS)
        return self._given.get(index) or self._usual.case(index - (self._offset or 0))

"""A second copy of the compiler under test, in an interpreter of its own, which this process may call unprotected."""

from __future__ import annotations

from functools import cached_property

from ..core import registry
from ..core.backend import Backend
from ..core.case import Array, Case
from ..core.errors import Unevaluable
from .pipeline_runner import stand_in_for_reference

_SECONDS = 60


class CompilerCopy:
    """Runs the compiler in another interpreter, which is started when it is first needed."""

    def __init__(self, original: Backend | None) -> None:
        self._original = original

    @cached_property
    def backend(self) -> Backend | None:
        """The copy, or None if there is no compiler or it cannot run in another interpreter."""
        if self._original is None:
            return None
        backend = registry.load_backend(self._original.name, self._original._setup)
        if not backend._run_apart(_SECONDS):
            return None
        if backend._setup.options:
            backend.load()
        return backend

    def stand_in(self, case: Case) -> list[Array]:
        """Run a node that the reference lacks. This is a `Fallback`."""
        if self.backend is None:
            raise Unevaluable("no compiler can stand in for the reference")
        return stand_in_for_reference(self.backend, case)

    def close(self) -> None:
        if backend := vars(self).get("backend"):
            backend.close()

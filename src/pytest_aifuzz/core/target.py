"""Says what is being fuzzed, and under which limits."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field

from .backend import Backend, Setup
from .installation.built_ins import DEFAULT_FORMAT
from .outcome import Tolerance
from .settings import Limits


@dataclass(frozen=True)
class FuzzTarget:
    """The code under test: a compiler, or a test's own code."""

    stage: str
    limits: Limits
    backend: Backend | None = None
    tolerance: Tolerance = field(default_factory=Tolerance)
    #: How the user set the compilers up, for those that are asked for a second opinion.
    setups: Mapping[str, Setup] = field(default_factory=dict)
    #: The test function, the test with its parameters, and the arguments that make pytest collect it.
    function: str = ""
    test: str = ""
    test_arguments: tuple[str, ...] = ()
    #: The folder of the project that the test is in.
    root: str = ""
    format: str = DEFAULT_FORMAT
    #: The passes that the run aims at, if not all.
    passes: tuple[str, ...] = ()
    #: The dtypes that the test keeps to, if not all.
    dtypes: tuple[str, ...] = ()

    @property
    def name(self) -> str:
        return self.backend.name if self.backend else self.function

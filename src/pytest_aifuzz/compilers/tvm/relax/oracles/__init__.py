"""The oracles for Relax programs. To add one, subclass `oracle.Oracle` in a file of its own and list it here."""

from __future__ import annotations

from .....core.pipeline import Pipeline
from .builds import Bytecode, Compiled, Fusing, NamedPasses
from .normalize import Normalize
from .oracle import Oracle
from .parser import Parser
from .passes import Passes
from .rejection import Rejection
from .round_trip import RoundTrip
from .types import Types

#: In the order in which they are tried.
ORACLES: tuple[Oracle, ...] = (
    Parser(),
    Types(),
    RoundTrip(),
    Normalize(),
    Rejection(),
    Passes(),
    Bytecode(),
    Compiled(),
    Fusing(),
    NamedPasses(),
)
_BY_NAME = {oracle.name: oracle for oracle in ORACLES}


def oracle_of(pipeline: Pipeline) -> Oracle:
    """Return the oracle that a pipeline stands for."""
    return _BY_NAME[pipeline.name]

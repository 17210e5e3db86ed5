"""The oracles for Relax programs. To add one, subclass `oracle.Oracle` in a file of its own and list it here."""

from __future__ import annotations

from .....core.pipeline import Pipeline
from .....oracles.routes import route_name
from .builds import BytecodeOracle, CompiledOracle, FusingOracle, NamedPassesOracle
from .normalize import NormalizeOracle
from .oracle import Oracle
from .parser import ParserOracle
from .passes import PassesOracle
from .rejection import RejectionOracle
from .round_trip import RoundTripOracle
from .types import TypesOracle

#: In the order in which they are tried.
ORACLES: tuple[Oracle, ...] = (
    ParserOracle(),
    TypesOracle(),
    RoundTripOracle(),
    NormalizeOracle(),
    RejectionOracle(),
    PassesOracle(),
    BytecodeOracle(),
    CompiledOracle(),
    FusingOracle(),
    NamedPassesOracle(),
)
_BY_NAME = {oracle.name: oracle for oracle in ORACLES}


def oracle_of(pipeline: Pipeline) -> Oracle:
    """Return the oracle that a pipeline stands for."""
    return _BY_NAME[route_name(pipeline)]

"""Plain values that steer a run."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path

import msgspec


@dataclass(frozen=True)
class Limits:
    """What one case may use."""

    timeout: float = 10.0
    #: Growth of the resident set, in bytes.
    memory: int = 2 * 2**30


@dataclass(frozen=True)
class Selection:
    """What a stage is asked to generate. An empty tuple allows everything."""

    ops: tuple[str, ...] = ()
    dtypes: tuple[str, ...] = ()
    passes: tuple[str, ...] = ()
    #: An operator that every case must have.
    focus: str | None = None
    #: False takes recorded instances only as they are.
    vary: bool = True
    #: One of many that a search tries, so setting up for it must be cheap, even if fewer cases then have a pattern.
    hasty: bool = False
    #: A folder of ONNX models to slice seeds from, in place of those that come with onnx.
    models: Path | None = None
    #: The compiler that the cases are for, whose own patterns are drawn more often.
    compiler: str = ""
    #: In stage low, the devices that programs are for.
    targets: tuple[str, ...] = ()
    #: Each case has a number of nodes, and of elements in its largest input and tensor, from one of these ranges.
    nodes: tuple[range, ...] = ()
    elements: tuple[range, ...] = ()
    opsets: tuple[range, ...] = ()


class Lead(msgspec.Struct, frozen=True):
    """Operators and constants that the code under test seems to look for together."""

    #: The operators of one group are alternatives, as those of one table in the code are.
    groups: tuple[tuple[str, ...], ...] = ()
    numbers: tuple[float, ...] = ()
    #: Passes that the generator has patterns for.
    passes: tuple[str, ...] = ()
    #: The groups may be the nodes of one pattern, from its inputs on or from its result.
    is_pattern: bool = False


@dataclass(frozen=True)
class Focus:
    """The few operators that one aimed case is to be made of, and numbers for its constants."""

    ops: tuple[str, ...] = ()
    numbers: tuple[float, ...] = ()
    #: They are a pattern: each is to come once, and to feed one after it.
    ordered: bool = False

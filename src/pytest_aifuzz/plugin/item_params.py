"""The parameter of a fuzz item, and the names that are made from it."""

from __future__ import annotations

import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pytest

from ..core.finding import StoredFinding
from ..core.settings import Selection

if TYPE_CHECKING:
    from hypothesis.strategies import SearchStrategy

    from ..core.case import Case
    from ..stages import Generator

SUITE = "aifuzz.suite"
_SHARD = re.compile(r"\[.*-shard(\d+)\b")


@dataclass(frozen=True)
class Decorators:
    """What `@example`, `@settings` and `@seed` ask for. An option for the same thing wins."""

    examples: tuple[Case, ...] = ()
    #: The number of cases to generate.
    count: int | None = None
    generates: bool = True
    replays: bool = True
    seed: int | None = None
    #: The time limit of one case, in seconds.
    timeout: float | None = None
    stops_at_first_finding: bool = False


@dataclass(frozen=True)
class ItemParams:
    """The parameter of one item: a shard of a test, or the replay of a saved finding."""

    stage: str
    format: str
    compiler: str | None
    selection: Selection
    strategy: SearchStrategy[Case] | None
    #: None if only the budget ends the test.
    examples: int | None
    #: The operator or pass that the test was split by.
    split_value: str | None = None
    #: A filter option excludes it.
    filtered_out: bool = False
    #: Why it cannot run here.
    missing: str = ""
    #: Other machines have all its cases.
    elsewhere: bool = False
    shard: int = 0
    shards: int = 1
    replay: StoredFinding | None = None
    decorators: Decorators = field(default_factory=Decorators)

    @property
    def name(self) -> str:
        return "-".join(filter(None, (self.compiler, self.format, self.split_value)))

    @property
    def id(self) -> str:
        return self.replay_id(self.replay.finding.id) if self.replay else f"{self.name}-shard{self.shard}"

    def replay_id(self, finding: str) -> str:
        return f"{self.name}-replay-{finding}"

    def generator(self, directory: Path) -> Generator | None:
        """Return the stage's generator, or None if this item draws nothing from it."""
        if self.replay or self.missing or self.strategy is not None:
            return None
        from ..stages import load_generator

        return load_generator(self.stage, self.format, directory)


def params_of(item: pytest.Item) -> ItemParams | None:
    """Return the parameters of a fuzz item, or None for an ordinary test."""
    params = item.callspec.params.get("case") if hasattr(item, "callspec") else None
    return params if isinstance(params, ItemParams) else None


def shard_in(nodeid: str) -> int | None:
    """Return the shard's number in a node id, or None if it is not that of a shard."""
    return int(match[1]) if (match := _SHARD.search(nodeid)) else None


def renamed(text: str, params: ItemParams, new: str) -> str:
    """Return an item's name or node id, with `new` in place of the id of its parameters."""
    return new.join(text.rsplit(params.id, 1))


def function_of(node: Any) -> str:
    """Return the node id of a test function. For the built-in suite it is the same wherever that is installed."""
    parent = SUITE if node.module.__name__ == SUITE else node.parent.nodeid
    return f"{parent}::{node.originalname}"


def test_of(item: pytest.Function, params: ItemParams) -> str:
    """Return the id that all the shards and replays of one test have in common."""
    return function_of(item) + renamed(item.name, params, params.name).removeprefix(item.originalname)

"""From a marker to the items that it stands for."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterator
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import pytest

from ..core import registry
from ..core.backend import Setup
from ..core.errors import UsageError, choose, choose_all
from ..core.finding import Stored
from ..core.settings import Selection
from ..stages import STAGES, load_source
from .options import DEFAULT_EXAMPLES, Options

if TYPE_CHECKING:
    from hypothesis.strategies import SearchStrategy

    from ..core.case import Case

SUITE = "aifuzz.suite"
_SHARD = re.compile(r"\[.*-shard(\d+)\b")


@dataclass(frozen=True)
class Slot:
    """The parameter of one item: a shard of a test, or the replay of a saved finding."""

    stage: str
    format: str
    compiler: str | None
    selection: Selection
    strategy: SearchStrategy[Case] | None
    #: None if only the budget ends the test.
    examples: int | None
    #: The operator or pass that the test was split by.
    part: str | None = None
    #: False if a filter option excludes it.
    wanted: bool = True
    #: Why it cannot run here.
    missing: str = ""
    shard: int = 0
    shards: int = 1
    replay: Stored | None = None

    @property
    def name(self) -> str:
        return "-".join(filter(None, (self.compiler, self.format, self.part)))

    @property
    def id(self) -> str:
        return self.replay_id(self.replay.finding.id) if self.replay else f"{self.name}-shard{self.shard}"

    def replay_id(self, finding: str) -> str:
        return f"{self.name}-replay-{finding}"


def slot_of(item: pytest.Item) -> Slot | None:
    slot = item.callspec.params.get("case") if hasattr(item, "callspec") else None
    return slot if isinstance(slot, Slot) else None


def shard_in(nodeid: str) -> int | None:
    return int(match[1]) if (match := _SHARD.search(nodeid)) else None


def renamed(text: str, slot: Slot, new: str) -> str:
    """An item's name or node id, with `new` in place of its slot's id."""
    return new.join(text.rsplit(slot.id, 1))


def function_of(node: Any) -> str:
    """The node id of a test function. The built-in suite's would depend on where it is installed."""
    parent = SUITE if node.module.__name__ == SUITE else node.parent.nodeid
    return f"{parent}::{node.originalname}"


def test_of(item: pytest.Function, slot: Slot) -> str:
    """What all the shards and replays of one test have in common."""
    return function_of(item) + renamed(item.name, slot, slot.name).removeprefix(item.originalname)


def _narrowed(
    own: tuple[str, ...], option: tuple[str, ...], valid: Collection[str]
) -> tuple[str, ...] | None:
    """What both the marker and a filter allow, or None if that is nothing."""
    if not option:
        return own
    return tuple(name for name in option if name in (own or valid)) or None


def _compilers(
    asked: Collection[str] | None, format: str, setups: dict[str, Setup]
) -> Iterator[tuple[str, str]]:
    """Each compiler to test, with the reason if it is missing."""
    names = choose_all("compiler", asked, registry.compiler_names())
    found, hints = [], []
    for name in names or registry.compiler_names():
        backend = registry.load_backend(name, setups.get(name))
        if format in backend.formats:
            try:
                found.append((registry.require(backend).name, ""))
            except UsageError as error:
                hints.append((backend.name, str(error)))
        elif names:
            raise UsageError(
                f"{backend.name} does not take {format}; valid choices: {', '.join(backend.formats)}"
            )
    yield from found + hints if names or not found else found


def slots(
    options: Options,
    with_compiler: bool,
    stage: str = "",
    *,
    format: str | None = None,
    compilers: Collection[str] | None = None,
    ops: Collection[str] | None = None,
    dtypes: Collection[str] | None = None,
    passes: Collection[str] | None = None,
    split: str | None = None,
    strategy: SearchStrategy[Case] | None = None,
    examples: int | None = None,
) -> Iterator[Slot]:
    """One unsharded slot for each format, compiler and part. The keywords are the marker's."""
    stage = choose("stage", stage, STAGES)
    split = split and choose("split", split, ("op", "pass"))
    if examples is not None and (type(examples) is not int or examples < 1):
        raise UsageError(f"examples must be a whole number, 1 or more, not {examples!r}")
    if strategy is not None and (ops or dtypes or passes or split):
        raise UsageError(
            "ops, dtypes, passes and split steer the stage's own strategy, so they cannot go with another"
        )
    if compilers and not with_compiler:
        raise UsageError("compilers= needs the test to take the `compiler` fixture")
    count = options.examples if options.long_run else examples or DEFAULT_EXAMPLES
    for name in choose_all("format", format, STAGES[stage]) or STAGES[stage]:
        source = load_source(stage, name)
        own = source.select(ops, dtypes, passes)
        chosen_ops = _narrowed(own.ops, options.ops, source.ops)
        chosen_passes = _narrowed(own.passes, options.passes, source.passes)
        wanted = None not in (chosen_ops, chosen_passes)
        wanted &= stage in (options.stages or (stage,)) and name in (options.formats or (name,))
        selection = replace(own, ops=chosen_ops or own.ops, passes=chosen_passes or own.passes)
        parts: dict[str | None, Selection] = {None: selection}
        if split == "op":
            parts = {
                op: replace(selection, ops=own.ops, focus=op) for op in selection.ops or sorted(source.ops)
            }
        elif split == "pass":
            parts = {one: replace(selection, passes=(one,)) for one in selection.passes or source.passes}
        for compiler, missing in (
            _compilers(compilers, name, options.setups) if with_compiler else [(None, "")]
        ):
            allowed = wanted and (compiler is None or compiler in (options.compilers or (compiler,)))
            for part, narrowed in parts.items():
                yield Slot(stage, name, compiler, narrowed, strategy, count, part, allowed, missing)

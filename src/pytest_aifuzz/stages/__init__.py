"""Where cases come from: one package per compiler stage, imported only when a test asks for it."""

from __future__ import annotations

from collections.abc import Callable, Collection
from dataclasses import dataclass
from importlib import import_module
from typing import TYPE_CHECKING

from ..core.errors import choose_all
from ..core.settings import Selection

if TYPE_CHECKING:
    from hypothesis.strategies import SearchStrategy

    from ..core.case import Case

#: By stage and format, the module whose `SOURCE` generates the cases.
STAGES = {"high": {"onnx": "pytest_aifuzz.stages.high.graphs"}}
FORMATS = sorted({format for formats in STAGES.values() for format in formats})


@dataclass(frozen=True)
class Source:
    """A generator, with the names that can narrow it."""

    strategy: Callable[[Selection], SearchStrategy[Case]]
    ops: Collection[str]
    dtypes: Collection[str]
    passes: Collection[str]

    def select(
        self,
        ops: Collection[str] | None = None,
        dtypes: Collection[str] | None = None,
        passes: Collection[str] | None = None,
    ) -> Selection:
        return Selection(
            choose_all("operator", ops, self.ops),
            choose_all("dtype", dtypes, self.dtypes),
            choose_all("pass", passes, self.passes),
        )


def load_source(stage: str, format: str) -> Source:
    source: Source = import_module(STAGES[stage][format]).SOURCE
    return source

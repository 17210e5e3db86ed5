"""What the engine needs from a compiler."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from importlib import metadata, util
from traceback import FrameSummary
from typing import TYPE_CHECKING, Any, ClassVar

import msgspec

from .case import Array, Case

if TYPE_CHECKING:
    from .trace import Trace


class Pipeline(msgspec.Struct, frozen=True):
    """One way to compile a program."""

    name: str
    #: Whatever the backend needs to repeat it, as JSON values.
    options: dict[str, Any] = {}
    #: Passes to leave out. The engine sets them to find the guilty one.
    disabled: tuple[str, ...] = ()


class Backend(ABC):
    """A compiler under test, registered in the `aifuzz.compilers` entry-point group.

    Its module is imported to find out whether the compiler is installed, so the module must leave
    importing the compiler to `load`.
    """

    name: ClassVar[str]
    #: The top-level module whose presence means that the compiler is installed.
    module: ClassVar[str]
    #: The argument to `pip install` that provides it.
    requirement: ClassVar[str]
    formats: ClassVar[tuple[str, ...]] = ("onnx",)
    #: Passes with separate code for each operator, so that blaming one does not yet identify a bug.
    broad_passes: ClassVar[frozenset[str]] = frozenset()
    #: Passes that run the code of another under their own name, so that both have the same bugs.
    pass_aliases: ClassVar[Mapping[str, str]] = {}

    def installed(self) -> bool:
        return util.find_spec(self.module) is not None

    def versions(self) -> dict[str, str]:
        distributions = metadata.packages_distributions().get(self.module, ())
        return {name: metadata.version(name) for name in distributions}

    def load(self) -> None:
        """Import the compiler, without running it: children are forked afterwards."""
        __import__(self.module)

    def pipelines(self, case: Case) -> Sequence[Pipeline]:
        """The ways to compile `case`, the least optimising first."""
        return [Pipeline("default")]

    @abstractmethod
    def run(self, case: Case, pipeline: Pipeline, trace: Trace) -> list[Array]:
        """Compile and run, telling `trace` of each phase and of each pass that changed the program."""

    def is_unsupported(self, phase: str, message: str) -> bool:
        """Whether an error, given as "Type: text", says that the compiler declines the program."""
        return False

    def summarise(self, message: str) -> str:
        """The line of an error's text that tells one bug from another."""
        return message.strip().partition("\n")[0]

    def telling_frames(self, frames: list[FrameSummary]) -> list[FrameSummary]:
        """Those of an error's Python frames that tell one bug from another."""
        return frames[-1:]

    def passes(self, pipeline: Pipeline) -> Sequence[str]:
        """The names that `Pipeline.disabled` may hold, in running order."""
        return ()

    def script(self, pipeline: Pipeline) -> str | None:
        """Stand-alone Python that defines `run(model, inputs)` and returns the list of outputs."""
        return None

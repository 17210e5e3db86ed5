"""The part of a format that describes programs, for people and for telling bugs apart."""

from __future__ import annotations

from abc import ABC, abstractmethod

from ..case import Case
from .diagram import Diagram


class Printing(ABC):
    """Names the parts of a program, and shows it as text, as a script and as a picture."""

    @abstractmethod
    def render(self, case: Case) -> str:
        """Return the program as text for people. Large constants may be left out."""

    @abstractmethod
    def ops(self, case: Case) -> list[str]:
        """Return the operator of each node, in running order."""

    def script(self, case: Case) -> str:
        """Return stand-alone Python that sets `model`. It may read the program's file in the folder `HERE`.

        With "", a finding's `repro.py` replays it through the fuzzer.
        """
        return ""

    def sample_files(self, case: Case) -> dict[str, bytes]:
        """Return the files that `aifuzz sample` writes beside the program and its inputs."""
        return {}

    def diagram(self, case: Case) -> Diagram:
        """Return the picture for a report, without using any compiler. By default the nodes form a chain."""
        diagram, last = Diagram(), None
        for op in self.ops(case):
            last = diagram.add("operator", op, sources=[last])
        return diagram

    def families(self, case: Case, shapes: bool = False) -> list[str]:
        """Return `ops`, with one name for operators that compilers treat with the same code.

        With `shapes`, it is enough that they share the code for the shapes of their results.
        """
        return self.ops(case)

    def operator_version(self, case: Case) -> str:
        """Return the version of the operator in a program of one node, or "" if operators have none."""
        return ""

    def support_keys(self, case: Case) -> list[str]:
        """Return, for each node, all that decides whether a compiler supports it."""
        return self.ops(case)

    def names(self, case: Case) -> set[str]:
        """Return the identifiers that an error message about this case might quote."""
        return set(case.inputs)

    def output_names(self, case: Case) -> list[str]:
        """Return the names of the outputs, in order."""
        return [f"y{index}" for index in range(len(case.expected))]

    def node_name(self, case: Case, tensor: str) -> str:
        """Return the name of the node that gives a tensor, or "" if it has none."""
        return ""

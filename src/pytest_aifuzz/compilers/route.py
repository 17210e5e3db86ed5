"""One way from a library's program into a compiler. The code that runs is the code in the reproducer."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from importlib import import_module
from typing import Any

from ..core.case import Array, Case
from ..core.context import EXPORT, PHASES, RunContext, current_context
from ..core.format import load_format
from ..core.format.exports import Exporter
from ..core.source import call_source, runner_source


def phase(name: str) -> None:
    """Say that the compiler enters a phase. Calls of this are left out of reproducers."""
    current_context().phase(name)


@dataclass(frozen=True)
class Route:
    """A library's exporter, and the function that takes what it exports through a compiler."""

    name: str
    format: str
    #: The name of the library's exporter.
    export: str
    #: Takes what was exported, the inputs and the pipeline's options, and returns the outputs. It imports
    #: the libraries itself, and `core.source` says what else it may use.
    function: Callable[..., list[Array]]
    #: Modules that are slow to import.
    modules: Sequence[str] = ()
    #: The function takes the program, and exports it itself. `export` is then only tried first.
    exports_itself: bool = False

    @property
    def _exporter(self) -> Exporter:
        exporter = load_format(self.format).exporter(self.export)
        assert exporter
        return exporter

    def prepare(self) -> None:
        """Import the slow modules, so that each child inherits them."""
        for module in self.modules:
            # If one is missing, the first case says so.
            with suppress(ImportError), warnings.catch_warnings(action="ignore"):
                import_module(module)

    def run(self, case: Case, options: Mapping[str, Any], trace: RunContext) -> list[Array]:
        """Export, compile and run a case in this process, and return its outputs."""
        # A suite may turn warnings into errors, and these are not the test's.
        with trace.active(), warnings.catch_warnings(action="ignore"), self._exporter.haste():
            trace.phase(EXPORT)
            exported = self._exporter.export(case.program, case.inputs)
            trace.phase(PHASES[0])
            return self.function(case.program if self.exports_itself else exported, case.inputs, **options)

    def script(self, options: Mapping[str, Any], phases: bool = False) -> str:
        """Return a script that defines `run(model, inputs)`. With `phases`, it reports each phase."""
        functions, lines = [self.function], []
        if phases or not self.exports_itself:
            functions.insert(0, self._exporter.export)
            lines.append(f"exported = {call_source(self._exporter.export, 'model', 'inputs')}")
        if phases:
            lines.append(f"phase({PHASES[0]!r})")
        program = "model" if self.exports_itself else "exported"
        lines.append(f"return {call_source(self.function, program, 'inputs', **options)}")
        return runner_source(functions, lines, phases)

"""One way from a library's program into a compiler. The code that runs is the code in the reproducer."""

from __future__ import annotations

import ast
import inspect
import textwrap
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


def phase(name: str) -> None:
    """For a route's functions. Calls of it are left out of reproducers."""
    current_context().phase(name)


@dataclass(frozen=True)
class Route:
    name: str
    format: str
    #: The name of the library's exporter.
    export: str
    #: Takes what was exported, the inputs and the pipeline's options, and returns the outputs. Like its
    #: `helpers`, it imports what it needs itself.
    function: Callable[..., list[Array]]
    helpers: Sequence[Callable[..., Any]] = ()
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
        for module in self.modules:
            # If one is missing, the first case says so.
            with suppress(ImportError), warnings.catch_warnings(action="ignore"):
                import_module(module)

    def run(self, case: Case, options: Mapping[str, Any], trace: RunContext) -> list[Array]:
        # A suite may turn warnings into errors, and these are not the test's.
        with trace.active(), warnings.catch_warnings(action="ignore"), self._exporter.haste():
            trace.phase(EXPORT)
            exported = self._exporter.export(case.program, case.inputs)
            trace.phase(PHASES[0])
            return self.function(case.program if self.exports_itself else exported, case.inputs, **options)

    def script(self, options: Mapping[str, Any], phases: bool = False) -> str:
        """Defines `run(model, inputs)`. With `phases`, it calls `phase`, which it does not define."""
        export = self._exporter.export
        functions = [*self.helpers, self.function]
        lines = [f"phase({PHASES[0]!r})"] * phases
        if phases or not self.exports_itself:
            functions.insert(0, export)
            lines.insert(0, f"exported = {export.__name__}(model, inputs)")
        keywords = "".join(f", {key}={value!r}" for key, value in options.items())
        lines.append(
            f"return {self.function.__name__}({'model' if self.exports_itself else 'exported'}, inputs{keywords})"
        )
        run = "def run(model, inputs):\n" + textwrap.indent("\n".join(lines), "    ")
        return "\n\n\n".join([*(source_of(function, phases) for function in functions), run])


class _Plain(ast.NodeTransformer):
    def __init__(self, phases: bool) -> None:
        self._phases = phases

    def visit_arg(self, node: ast.arg) -> ast.arg:
        return ast.arg(node.arg)

    def visit_FunctionDef(self, node: ast.FunctionDef) -> ast.AST:
        node.returns = None
        return self.generic_visit(node)

    def visit_AnnAssign(self, node: ast.AnnAssign) -> ast.AST:
        assert node.value
        return ast.copy_location(ast.Assign([node.target], node.value), node)

    def visit_Expr(self, node: ast.Expr) -> ast.Expr | None:
        return None if ast.unparse(node).startswith("phase(") and not self._phases else node


def source_of(function: Callable[..., Any], phases: bool = False) -> str:
    """Without annotations, whose names a script would not have."""
    return ast.unparse(_Plain(phases).visit(ast.parse(inspect.getsource(function))))

"""Makes relatives of a case, with the values that the reference has seen in it."""

from __future__ import annotations

import ast
import itertools
from collections.abc import Iterator, Mapping
from functools import cached_property
from typing import Any

import numpy as np
from msgspec.structs import replace

from ...core.case import Array, Case, definition
from ...core.errors import Unevaluable
from . import cases, trees
from .interpreter import Interpreter
from .launch import Launch
from .program import Program
from .values import Tensor


class Editor:
    """One case as a syntax tree, with the value that each of its expressions had first."""

    def __init__(self, case: Case) -> None:
        self.case = case
        program: Program = definition(case)
        self.launch, self.functions = program.launch, program.functions()
        self.kernel = self.functions[-1]

    @cached_property
    def _run(self) -> tuple[Interpreter, bool]:
        run = Interpreter(self.functions, self.launch, self.case.inputs)
        try:
            return run, cases.is_well_conditioned(run, run.run())
        except Unevaluable:
            return run, False

    def value(self, node: ast.AST) -> Any:
        return self._run[0].values.get(node)

    def tensor(self, node: ast.AST) -> Tensor | None:
        value = self.value(node)
        return value if isinstance(value, Tensor) else None

    def scope_after(self, statement: ast.stmt) -> dict[str, Any]:
        """Return the variables after the first run of a statement, or none if it never runs."""
        return self._run[0].scopes.get(statement, {})

    def nodes(self) -> Iterator[ast.AST]:
        """Yield all nodes of all functions, each after those inside it."""
        return (node for function in self.functions for node in trees.in_order(function))

    def unused_names(self, prefix: str) -> Iterator[str]:
        taken = {*trees.names_read(self.kernel), *trees.names_assigned(self.kernel), *self.case.inputs}
        return (name for number in itertools.count() if (name := f"{prefix}{number}") not in taken)

    def edited(
        self,
        changes: trees.Changes | None = None,
        launch: Launch | None = None,
        buffers: Mapping[str, Array] | None = None,
    ) -> Case | None:
        """Return the case with these changes, or None if that is not valid. New `buffers` become parameters."""
        functions = trees.rebuilt(self.functions, changes or {})
        functions[-1].args.args[:0] = [
            ast.arg(name) for name in buffers or () if name not in self.case.inputs
        ]
        given = {**self.case.inputs, **(buffers or {})}
        roomy = {name: np.resize(x, max(len(x), cases.ROOM)) for name, x in given.items()}
        return cases.accepted(
            functions, launch or self.launch, roomy, self.case.origin, is_strict=self._run[1]
        )

    def launched(self, **fields: Any) -> Case | None:
        """Return the case with other fields of its launch."""
        return self.edited(launch=replace(self.launch, **fields))

"""Writes the short script of `issue.md` around a compiler's recipe, and the change to it that is a workaround."""

from __future__ import annotations

import ast
import difflib
import textwrap
from collections.abc import Sequence
from dataclasses import dataclass

from msgspec.structs import replace

from ...compilers.short_scripts import recipe_for
from ...compilers.short_scripts.recipe import Recipe, Request
from ...core.arrays import unpack
from ...core.backend import Backend
from ...core.case import Array, Case
from ...core.finding import Finding
from ...core.format import format_of
from ...core.outcome import Observations, Verdict
from ...core.pipeline import PRODUCTION, THREADS, Pipeline
from ...oracles.production import plan_for
from ...remote.server import POISON
from ...reporting.issue import ShortScript
from .script_arrays import ScriptArrays, comparison

#: The script waits this many times longer for a race than the fuzzer did.
_PATIENCE = 5
_STANDARD_IMPORTS = ("import ctypes", "import faulthandler", "import os", "import numpy as np")
_FILL_MEMORY = (
    "ctypes.CDLL(None).mallopt(-6, 191)  # glibc then fills new memory, so that what is never written shows."
)


@dataclass
class ShortScriptWriter:
    """Writes the script for one finding of a compiler."""

    finding: Finding
    case: Case
    backend: Backend
    #: For a mismatch, how far each element of each output may be off.
    tolerances: Sequence[Array]
    #: Those of the failing run.
    observations: Observations
    #: The file of the program that a failing optimiser has given.
    result: bytes = b""
    #: The case has come out right without the passes that are blamed, and has not just failed in another way.
    right_without_blame: bool = False

    def write(self) -> tuple[ShortScript, dict[str, bytes]] | None:
        """Return the script and the arrays that it reads, or None if no short script would show the failure."""
        pipeline, arrays = self.finding.failure.site.pipeline, ScriptArrays()
        # A script that takes all memory needs the watchdog of `repro.py`.
        if pipeline is None or self.finding.verdict is Verdict.MEMORY:
            return None
        if not (recipe := self._recipe(pipeline)) or not (text := self._text(recipe, arrays)):
            return None
        files, workaround = (*recipe.files, *arrays.files), self._workaround(pipeline, text)
        return ShortScript(text, files, workaround, recipe.caveat), arrays.files

    def _recipe(self, pipeline: Pipeline) -> Recipe | None:
        return recipe_for(self.backend, Request(self.case, self.finding.failure, pipeline, self.result))

    def _workaround(self, pipeline: Pipeline, text: str) -> str:
        """Return as a diff the change that triage has seen to remove the failure, or "" if there is none."""
        cure = None
        if self.right_without_blame:
            cure = replace(pipeline, disabled=self.finding.blame)
        elif THREADS in pipeline.conditions:
            others = tuple(name for name in pipeline.conditions if name != THREADS)
            cure = self.backend._production(self.case, others) or replace(pipeline, conditions=others)
        if not (cure and (recipe := self._recipe(cure))):
            return ""
        changed = self._text(recipe, ScriptArrays()) or text
        lines = list(difflib.unified_diff(text.splitlines(), changed.splitlines(), n=0, lineterm=""))
        return "\n".join(line for line in lines[2:] if not line.startswith("@@"))

    def _text(self, recipe: Recipe, arrays: ScriptArrays) -> str:
        """Return the whole script, or "" if the wrong answer is not in an output."""
        finding, failure = self.finding, self.finding.failure
        expectations, checks = list[str](), list[str]()
        if finding.verdict is Verdict.MISMATCH and not recipe.asserts:
            if not (recipe.running and (compared := self._comparison(recipe, arrays))):
                return ""
            expectations, checks = compared
        # Damaged memory may kill the process only later, while an error comes where it is made.
        is_error = finding.verdict is Verdict.CRASH and not failure.signal
        last = failure.site.phase if is_error else "run"
        steps = [*self._precautions(checks), *recipe.importing]
        if last != "import":
            steps += recipe.compiling
        data: list[str] = []
        if last not in ("import", "compile"):
            data, runs = self._runs(recipe.running, checks, arrays)
            steps += runs
        if not data and "inputs" in _names_in("\n".join(steps)):
            data = [arrays.dictionary("inputs", self.case.inputs, "inputs")]
        body = "\n\n".join(filter(None, map("\n".join, ([*recipe.program, *data, *expectations], steps))))
        return f"{_head(recipe, body, arrays.needs_ml_dtypes)}\n\n{body}\n"

    def _precautions(self, checks: Sequence[str]) -> list[str]:
        """Return the lines that end a hang, or that keep leftover memory from being right by chance."""
        finding = self.finding
        if finding.verdict is Verdict.HANG:
            return [f"faulthandler.dump_traceback_later({finding.timeout:g}, exit=True)"]
        # In a tensor of truth values, the filling has become `True`.
        may_be_unwritten = any(
            dtype == "bool" or bytes([POISON]) * 4 in data for dtype, _, data in self.observations.outputs
        )
        return [_FILL_MEMORY] if checks and may_be_unwritten else []

    def _comparison(self, recipe: Recipe, arrays: ScriptArrays) -> tuple[list[str], list[str]] | None:
        names, wrong = format_of(self.case).output_names(self.case), self.observations.wrong_output
        if recipe.first_output_is_wrong:
            wrong = names[0]
        if wrong not in names or len(set(names)) < len(names):
            return None
        outputs = self.observations.outputs
        actual = unpack(outputs[names.index(wrong)]) if len(outputs) == len(names) else None
        return comparison(
            arrays, dict(zip(names, self.case.expected, strict=True)), self.tolerances, wrong, actual
        )

    def _runs(
        self, running: list[str], checks: list[str], arrays: ScriptArrays
    ) -> tuple[list[str], list[str]]:
        """Return the inputs, if there are several sets of them, and the lines that run the model as the fuzzer did."""
        pipeline = self.finding.failure.site.pipeline
        if not (pipeline and pipeline.name == PRODUCTION):
            return [], [*running, *checks]
        plan = plan_for(self.case, pipeline.conditions)
        repeats = plan.repeats * _PATIENCE
        if not plan.others:
            count = len(plan.order) + repeats
            loop = [f"for _ in range({count}):", _indented([*running, *checks])]
            return [], loop if count > 1 else [*running, *checks]
        names = ["judged", *(f"other_{number}" for number in range(1, len(plan.others) + 1))]
        data = [arrays.dictionary("judged", plan.inputs, "inputs")]
        for number, other in enumerate(plan.others, 1):
            data.append(arrays.dictionary(names[number], other, f"other_inputs_{number}"))
        order = f"[{', '.join(names[index] for index in plan.order)}]"
        if repeats:
            order += f" + [judged] * {repeats}"
        judging = ["if inputs is judged:", _indented(checks)] if checks else []
        return data, [f"for inputs in {order}:", _indented([*running, *judging])]


def _indented(lines: Sequence[str]) -> str:
    return textwrap.indent("\n".join(lines), "    ")


def _names_in(source: str) -> set[str]:
    """Return the variables that the source uses, and the attributes of those as "variable.attribute"."""
    nodes = list(ast.walk(ast.parse(source)))
    attributes = (
        node for node in nodes if isinstance(node, ast.Attribute) and isinstance(node.value, ast.Name)
    )
    return {*(node.id for node in nodes if isinstance(node, ast.Name)), *map(ast.unparse, attributes)}


def _head(recipe: Recipe, body: str, needs_ml_dtypes: bool) -> str:
    """Return the settings of the environment, and the imports that the body uses."""
    used = _names_in(body)
    imports = [
        line
        for line in dict.fromkeys([*_STANDARD_IMPORTS, *recipe.imports])
        if not used.isdisjoint(line.replace(",", " ").partition("import ")[2].split(" as ")[-1].split())
    ]
    if needs_ml_dtypes:
        imports.insert(0, "import ml_dtypes")
    if not recipe.environment:
        return "\n".join(imports)
    settings = ", ".join(f"{name}={value!r}" for name, value in recipe.environment.items())
    return "\n".join(dict.fromkeys(["import os", f"os.environ.update({settings})", *imports]))

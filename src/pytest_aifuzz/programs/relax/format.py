"""Implements the engine's `Format` for Relax programs."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import closing, suppress
from importlib import import_module
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from ...core.case import Array, Case, definition
from ...core.context import current_context
from ...core.errors import HarnessError, InvalidProgram, Unevaluable, Unsupported, UsageError
from ...core.format.contract import Promise
from ...core.format.diagram import Diagram
from ...core.format.properties import Property, Substitute
from ...core.format.reductions import Reducer, Reduction
from ...core.format.reference import Undefined
from ...core.format.storage import Drawn
from ...core.messages import headline, printable
from ..tir import interpreter as tir_interpreter
from ..tvm_process import tvm_process
from ..tvmscript.format import TvmFormat
from ..tvmscript.verbatim import assignment
from . import (
    bad_operands,
    cases,
    contracts,
    drawing,
    interpreter,
    judging,
    misprints,
    printer,
    properties,
    reader,
    reducers,
    storage,
)
from . import nodes as n
from . import sizes as extents
from .diagram import diagram
from .lifting import program_of

_CONSTRUCTS = {
    n.Call: "call",
    n.CallTir: "call_tir",
    n.Cast: "match_cast",
    n.Const: "const",
    n.Foreign: "recorded",
    n.Function: "function",
    n.If: "if",
    n.Item: "item",
    n.Prim: "prim_value",
    n.Shape: "shape",
    n.Tuple: "tuple",
    n.Var: "alias",
}


def label(binding: n.Binding) -> str:
    """Return the name of a binding's operator, or of its kind of construct."""
    return binding.value.name if isinstance(binding.value, n.Op) else _CONSTRUCTS[type(binding.value)]


def text(program: n.Program, standalone: bool = False) -> str:
    """Return the program as TVMScript, with its misprint if it has one. `standalone` is as for `printer.script`."""
    if program.verbatim:
        return program.verbatim.text
    script = printer.script(program, standalone and not program.misprint)
    return misprints.apply(script, program.misprint) if program.misprint else script


def _parsed(text: str) -> Any:
    """Return the module of a user's script. Raises `Unsupported` if TVM refuses it."""
    import tvm

    from ..tvmscript import parsing

    try:
        module = parsing.module(text)
        tvm.relax.analysis.well_formed(module)
    except Exception as error:
        raise Unsupported(f"TVM refuses the program: {headline(error)}") from error
    return module


class Relax(TvmFormat):
    """The format of Relax modules. A program is a tree of our own `nodes`."""

    reference_modules = (interpreter, tir_interpreter)

    def cut(self, case: Case) -> Reduction:
        return reducers.cut(case)

    def structural_reducers(self) -> Sequence[Reducer]:
        return reducers.STRUCTURAL

    def cosmetic_reducers(self) -> Sequence[Reducer]:
        return reducers.COSMETIC

    def thorough_reducers(self) -> Sequence[Reducer]:
        return reducers.SHORTENING

    def long_extents(self, case: Case) -> list[int]:
        return extents.long_extents(case)

    def shortened(self, case: Case, old: int, new: int, last: bool = False) -> Case | None:
        return extents.shortened(case, old, new, last)

    def with_other_values(self, case: Case) -> Case | None:
        return extents.with_other_values(case)

    def has_symbolic_sizes(self, case: Case) -> bool:
        return bool(extents.open_sizes(case))

    def with_other_sizes(self, case: Case) -> list[Case]:
        return extents.with_other_sizes(case)

    def from_text(self, source: str) -> n.Program:
        if source.startswith("{"):
            return self.decode(source.encode())
        with closing(tvm_process()) as tvm:
            return storage.from_script(source, tvm)

    def usual_promise(self, case: Case, name: str) -> Promise:
        terms = contracts.contract(name)
        return terms.promise if terms.applies(program_of(case)) else Promise.CRASH_ONLY

    def trivial(self) -> Case:
        type = n.Tensor((2,), "float32")
        body = n.Body((n.Binding("y", n.Op("abs", (n.Var("x"),)), type),), n.Var("y"))
        program = n.Program(functions={"main": n.Function({"x": type}, body)})
        return cases.case_of(program, {"x": np.array([-1, 2], "float32")}, "a trivial program")

    def build(self, program: Any) -> Any:
        """Return the IRModule. A program that is wrong on purpose has none, so it is given as TVMScript."""
        if not isinstance(program, n.Program):
            return program
        if program.fault or program.misprint:
            return text(program)
        if program.verbatim:
            return _parsed(program.verbatim.text)
        from .builder import build

        try:
            return build(program)
        except Exception as error:
            if isinstance(error, HarnessError) or current_context().site.compiler:
                raise
            raise Unsupported(f"TVM refuses this well-typed program: {headline(error)}") from error

    def prepare(self, export: str) -> None:
        import_module(".builder", __package__)

    def subcases(self, case: Case) -> list[Case]:
        program = program_of(case)
        if program.trials == 1:
            return []
        return [*cases.trials(program, case), *bad_operands.variants(program, case.origin)]

    def encode(self, program: Any) -> bytes:
        try:
            return msgspec.json.encode(program if isinstance(program, n.Program) else reader.read(program))
        except Unevaluable as error:
            raise UsageError(f"this module cannot be a case: {error}") from error

    def decode(self, data: bytes) -> n.Program:
        return msgspec.json.decode(data, type=n.Program)

    def copy(self, program: Any) -> Any:
        return program if isinstance(program, n.Program) else program.clone()

    def read(self, path: Path) -> n.Program:
        return storage.read(path)

    def validate(self, program: Any) -> None:
        if isinstance(program, n.Program):
            storage.check(program)
            return
        import tvm

        if not isinstance(program, tvm.IRModule):
            raise InvalidProgram(f"expected an IRModule, got {type(program).__name__}")
        try:
            tvm.relax.analysis.well_formed(program)
        except Exception as error:
            raise InvalidProgram(str(error).strip()) from error

    def bind(self, program: n.Program, inputs: dict[str, Array] | None, origin: str) -> Case:
        if inputs is None:
            return self.draw(program, origin, {})[0].case
        return drawing.bind(program, inputs, origin)

    def draw(self, program: n.Program, origin: str, sizes: Mapping[str, int]) -> list[Drawn]:
        return drawing.draw(program, origin, sizes)

    def rebind(self, case: Case, program: Any) -> Case:
        if "main" not in program:
            raise UsageError("it has no function main")
        names = [str(parameter.name) for parameter in program["main"].params]
        # A parameter may go if it no longer matters, or get a new name, but not take another's place.
        if [name for name in case.inputs if name in names] == names:
            return Case(
                program, {name: case.inputs[name] for name in names}, origin=case.origin, format="relax"
            )
        moved = any(new != old and new in case.inputs for new, old in zip(names, case.inputs, strict=False))
        if moved or len(names) != len(case.inputs):
            raise UsageError(f"main takes {names}, and not {list(case.inputs)}")
        return Case(program, case.inputs, origin=case.origin, format="relax")

    def render(self, case: Case) -> str:
        program = definition(case)
        if not isinstance(program, n.Program):
            return printable(program.script(show_meta=True))
        passes = ", ".join(contracts.describe(step) for step in program.steps)
        source = printable(storage.printed(program).text) if program.foreign else printable(text(program))
        return f"# passes: {passes}\n{source.rstrip()}" if passes else source.rstrip()

    def script(self, case: Case) -> str:
        program = program_of(case)
        source = storage.printed(program).exact if program.foreign else text(program, standalone=True)
        return assignment(source)

    def diagram(self, case: Case) -> Diagram:
        return diagram(program_of(case), label)

    def ops(self, case: Case) -> list[str]:
        """Return a label for each binding. Those of `main` come first, in the order of `cut`."""
        program = program_of(case)
        outer = program.main.body.bindings
        if program.verbatim and not program.bindings:
            return ["script"]
        if program.misprint:
            return [program.misprint.kind] * len(program.bindings)
        return [label(binding) for binding in (*outer, *(b for b in program.bindings if b not in outer))]

    def families(self, case: Case, shapes: bool = False) -> list[str]:
        return [re.sub(r"[123]d$", "", op) for op in self.ops(case) if op not in ("alias", "item")]

    def isolate(self, case: Case, ops: Collection[str]) -> Case | None:
        if not set(ops) <= set(self.ops(case)):
            return None
        if program_of(case).misprint or program_of(case).is_opaque:
            return case
        inside = [
            {label(b) for b in n.walk(n.Body((outer,), outer.value))}
            for outer in program_of(case).main.body.bindings
        ]
        return self.cut(case).build(
            {index for index, found in enumerate(inside) if not found.isdisjoint(ops)}
        )

    def names(self, case: Case) -> set[str]:
        with suppress(Unevaluable):
            program = program_of(case)
            symbols = (name for function in program.functions.values() for name in n.symbols_of(function))
            return {
                *case.inputs,
                *symbols,
                *program.kernels,
                *program.functions,
                *(b.name for b in program.bindings),
            }
        return set(case.inputs)

    def evaluate(self, case: Case) -> list[Array]:
        return cases.outputs(program_of(case), case.inputs)

    def undefined(self, case: Case) -> Undefined:
        program = program_of(case)
        return judging.undefined(program, case.inputs) if program.is_interpreted else Undefined(())

    def jittered(self, case: Case, amplitude: float, single: bool = False) -> Iterator[list[Array]]:
        return judging.jittered(program_of(case), case.inputs, amplitude)

    def properties(self, case: Case) -> list[Property]:
        return properties.properties(case)

    def data_dtypes(self, case: Case) -> list[str]:
        return properties.data_dtypes(case)

    def retyped(self, case: Case, old: str, new: str) -> Case | None:
        return properties.retyped(case, old, new)

    def substitutes(self, case: Case) -> Iterable[Substitute]:
        return properties.substitutes(case)

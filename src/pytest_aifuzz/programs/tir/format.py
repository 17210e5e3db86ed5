"""Implements the engine's `Format` for TIR programs."""

from __future__ import annotations

import string
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from importlib import import_module
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from ...core.case import Array, Case, definition
from ...core.context import EXPORT, current_context
from ...core.errors import InvalidProgram, Unevaluable, Unsupported, UsageError
from ...core.format.diagram import Diagram
from ...core.format.properties import Property
from ...core.format.reductions import Reducer, Reduction
from ...core.format.reference import Undefined
from ...core.format.storage import Drawn
from ...core.messages import headline, printable
from ...core.outcome import FailureSite
from ..tvmscript.format import TvmFormat
from ..tvmscript.verbatim import assignment
from . import cases, drawing, interpreter, memory, properties, reading, reducers, scheduling, trees
from . import nodes as n
from . import program as storage
from . import sizes as extents
from .diagram import diagram
from .lifting import Transformed, lifted, program_of
from .program import Program

_USUAL = ("float32", "int32", "bool")
_TRIVIAL = """
@T.prim_func(s_tir=True)
def main(A: T.Buffer((2,), "float32"), B: T.Buffer((2,), "float32")):
    for i in range(2):
        with T.sblock("B"):
            vi = T.axis.spatial(2, i)
            B[vi] = A[vi] + T.float32(1)
"""


def _labels(body: Sequence[n.Statement], dtypes: dict[str, n.Buffer]) -> Iterator[str]:
    """Yield a label for each node of a kernel. Its nodes are its stores, and whatever is unusual around them."""
    for s in body:
        if isinstance(s, n.Store):
            reads = trees.read_buffers([s])
            unusual = [dtypes[name].dtype for name in (s.buffer, *reads) if dtypes[name].dtype not in _USUAL]
            yield " ".join([*unusual[:1], "update" if s.buffer in reads else "store"])
        elif isinstance(s, n.Loop):
            if s.step != 1:
                yield "stepped loop"
            if s.start != 0:
                yield "offset loop"
            if s.kind != "serial":
                yield f"{s.kind} loop"
        elif isinstance(s, n.Jump | n.While | n.Prefetch | n.Assume):
            yield s.word if isinstance(s, n.Jump) else type(s).__name__.lower()
        yield from _labels(s.body if isinstance(s, n.Block) else trees.children(s), dtypes)


def _kernel_ops(program: Program) -> list[str]:
    labels = list(_labels(program.kernel.body, trees.buffers(program.kernel)))
    return labels if labels or not program.verbatim else ["script"]


def _cut(case: Case) -> Reduction:
    """Return a reduction over all the nodes, in which only what is asked of TVM can go. The kernel stays."""
    program = program_of(case)
    first, reduction = len(_kernel_ops(program)), reducers.unrequest(case)

    def build(kept: Collection[int]) -> Case | None:
        return reduction.build(reducers.coherent(program, {index - first for index in kept}))

    return Reduction(first + reduction.parts, build)


class Tir(TvmFormat):
    """The format of TIR functions. A program is a kernel with the schedule steps and settings to build it with."""

    reference_modules = (interpreter,)
    passes_know_classes = True

    def cut(self, case: Case) -> Reduction:
        return _cut(case)

    def structural_reducers(self) -> Sequence[Reducer]:
        return reducers.STRUCTURAL

    def cosmetic_reducers(self) -> Sequence[Reducer]:
        return reducers.COSMETIC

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

    def trivial(self) -> Case:
        return cases.case_of(
            Program(source=_TRIVIAL), {"A": np.array([-1, 2], "float32")}, "a trivial program"
        )

    def build(self, program: Any) -> Any:
        """Return the module after the schedule steps.

        If one of them kills the process, that is not the test's doing.
        """
        if not isinstance(program, Program):
            return program.module if isinstance(program, Transformed) else program
        try:
            with current_context().at(FailureSite(phase=EXPORT)):
                return scheduling.module(program)
        except Exception as error:
            raise Unsupported(f"TVM refuses the program: {headline(error)}") from error

    def prepare(self, export: str) -> None:
        import_module("tvm.s_tir")
        import_module("tvm.script")

    def encode(self, program: Any) -> bytes:
        try:
            return msgspec.json.encode(program if isinstance(program, Program) else lifted(program))
        except Unevaluable as error:
            raise UsageError(f"this module cannot be a case: {error}") from error

    def decode(self, data: bytes) -> Program:
        return storage.decode(data)

    def to_text(self, program: Any) -> str:
        """Return the TVMScript that TVM gets, with the rest in comments. Sizes that were fixed are numbers in it."""
        if not isinstance(program, Program) or program.verbatim:
            return ""
        text = storage.render(program)
        return text if storage.render(storage.from_text(text)) == text else ""

    def from_text(self, source: str) -> Program:
        return storage.decode(source) if source.startswith("{") else storage.from_text(source)

    def copy(self, program: Any) -> Any:
        return program.clone() if hasattr(program, "clone") else program

    def read(self, path: Path) -> Program:
        return reading.read(path)

    def validate(self, program: Any) -> None:
        if isinstance(program, Program):
            storage.checked(program)
            return
        import tvm

        if not isinstance(program, tvm.IRModule | tvm.tirx.PrimFunc):
            raise InvalidProgram(f"expected an IRModule, got {type(program).__name__}")
        try:
            tvm.s_tir.analysis.verify_well_formed(program)
        except Exception as error:
            raise InvalidProgram(str(error).strip()) from error

    def bind(self, program: Program, inputs: dict[str, Array] | None, origin: str) -> Case:
        if inputs is None:
            return self.draw(program, origin, {})[0].case
        return drawing.bind(program, inputs, origin)

    def draw(self, program: Program, origin: str, sizes: Mapping[str, int]) -> list[Drawn]:
        return drawing.draw(program, origin, sizes)

    def rebind(self, case: Case, program: Any) -> Case:
        before = program_of(case)
        after = Case(Transformed(before, program), case.inputs, origin=case.origin, format="tir")
        try:
            kernel = lifted(program).kernel
            old, new = ([(b.name, b.dtype) for b in each.parameters] for each in (before.kernel, kernel))
            if new != old:
                raise UsageError(f"it takes {[buffer.name for buffer in kernel.parameters]}, or other dtypes")
            if not _alike(after.expected, case.expected):
                _must_be_right_before_the_pass(case)
        except memory.UndefinedBehaviour as error:
            _must_be_right_before_the_pass(case)
            raise InvalidProgram(str(error)) from error
        except Unevaluable:
            pass
        return after

    def render(self, case: Case) -> str:
        return printable(storage.render(program_of(case)))

    def script(self, case: Case) -> str:
        return assignment(program_of(case).text)

    def diagram(self, case: Case) -> Diagram:
        return diagram(program_of(case))

    def ops(self, case: Case) -> list[str]:
        program = program_of(case)
        return [*_kernel_ops(program), *reducers.requests(program)]

    def families(self, case: Case, shapes: bool = False) -> list[str]:
        ops = self.ops(case)
        return [op for op in ops if op not in ("store", "update")] or ops

    def names(self, case: Case) -> set[str]:
        kernel = program_of(case).kernel
        holders = [holder for s in trees.walk(kernel.body) for holder in (s, *getattr(s, "axes", ()))]
        own = {*trees.buffers(kernel), *trees.symbols(kernel), *(getattr(x, "name", "") for x in holders)}
        # Messages have words such as "A" and the "x" of "threadIdx.x", which must count alike in every case.
        return {*own, *(name.partition("_")[0] for name in own), *string.ascii_letters} - {""}

    def output_names(self, case: Case) -> list[str]:
        return [buffer.name for buffer in trees.outputs(program_of(case).kernel)]

    def evaluate(self, case: Case) -> list[Array]:
        program = definition(case)
        program = lifted(program.module) if isinstance(program, Transformed) else program_of(case)
        return cases.outputs(program.kernel, case.inputs)

    def undefined(self, case: Case) -> Undefined:
        kernel = program_of(case).kernel
        try:
            cases.check_no_race(kernel, case.inputs, case.expected)
        except memory.UndefinedBehaviour as error:
            return Undefined((str(error),) * len(trees.outputs(kernel)), str(error))
        return Undefined(("",) * len(case.expected))

    def jittered(self, case: Case, amplitude: float, single: bool = False) -> Iterator[list[Array]]:
        return cases.jittered(program_of(case).kernel, case.inputs, amplitude)

    def properties(self, case: Case) -> list[Property]:
        return properties.properties(case)

    def data_dtypes(self, case: Case) -> list[str]:
        return properties.data_dtypes(case)

    def retyped(self, case: Case, old: str, new: str) -> Case | None:
        return properties.retyped(case, old, new)


def _alike(these: Sequence[Array], those: Sequence[Array]) -> bool:
    return len(these) == len(those) and all(
        one.shape == other.shape and np.allclose(one.astype(float), other.astype(float), 1e-6, 0)
        for one, other in zip(these, those, strict=True)
    )


def _must_be_right_before_the_pass(case: Case) -> None:
    """Raise `Unsupported` if the schedule steps already get it wrong, which is not the fault of a user's pass."""
    if program_of(case).steps:
        with suppress(Unevaluable):
            if _alike(cases.outputs(lifted(case.program).kernel, case.inputs), case.expected):
                return
        raise Unsupported("the scheduled program differs from its seed even before the pass")

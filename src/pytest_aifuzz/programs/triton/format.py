"""Implements the engine's `Format` for Triton kernels."""

from __future__ import annotations

import ast
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
from msgspec.structs import replace

from ...core.case import Array, Case, definition
from ...core.errors import InvalidProgram, Unevaluable, UsageError
from ...core.files import decode_text
from ...core.format import Format
from ...core.format.properties import Property
from ...core.format.reductions import Reducer, Reduction
from ...core.format.reference import Undefined
from ...core.format.storage import Drawn
from . import cases, interpreter, properties, reducers, trees
from .program import Program, from_text
from .targets import MAX_THREADS, TARGETS, warp_size

_TRIVIAL = """
@triton.jit
def kernel(x, y):
    i = tl.arange(0, 64)
    v = tl.load(x + i)
    tl.store(y + i, v + tl.sum(v))

LAUNCH = {"grid": [1], "buffers": {"x": "float32[64]", "y": "float32[64]"}, "outputs": ["y"], "target": "cuda:80"}
"""


class TritonKernels(Format):
    """The format of Triton kernels. A case's inputs are all its buffers, and its outputs those that it writes to."""

    reference_modules = (interpreter,)

    def encode(self, program: Program) -> bytes:
        return program.text.encode()

    def decode(self, data: bytes) -> Program:
        return from_text(decode_text(data))

    def to_text(self, program: Program) -> str:
        return program.text.strip()

    def validate(self, program: Any) -> None:
        if not isinstance(program, Program):
            raise InvalidProgram(f"expected a Triton kernel with its launch, got {type(program).__name__}")
        from_text(program.text)

    def adopted(self, case: Case) -> Case:
        if not isinstance(definition(case), Program):
            raise UsageError("make a case of a Triton kernel with aifuzz.Case.from_text")
        return case

    def copy(self, program: Program) -> Program:
        return program

    def bind(self, program: Program, inputs: dict[str, Array] | None, origin: str) -> Case:
        """Make a case for the kernel's own target, or else for the first. A buffer that is not given is drawn."""
        launch, given, rng = program.launch, dict(inputs or {}), np.random.default_rng(0)
        if unknown := sorted(set(given) - set(launch.buffers)):
            raise UsageError(f"the kernel has no buffer {unknown[0]}; it has {', '.join(launch.buffers)}")
        buffers = {}
        for name in launch.buffers:
            buffers[name] = (
                np.ravel(given[name]) if name in given else cases.drawn_buffer(rng, *launch.buffer(name))
            )
            if buffers[name].dtype.name == "void16":  # An .npz file forgets bfloat16.
                buffers[name] = buffers[name].view("bfloat16")
            if (buffers[name].dtype.name, len(buffers[name])) != launch.buffer(name):
                raise UsageError(
                    f"the buffer {name} must be {launch.buffers[name]}, not {cases.describe(buffers[name])}"
                )
        targeted = replace(program, launch=replace(launch, target=launch.target or TARGETS[0]))
        return Case(targeted, buffers, origin=origin, format=self.name)

    def draw(self, program: Program, origin: str, sizes: Mapping[str, int]) -> list[Drawn]:
        launch = program.launch
        targets = [launch.target] if launch.target else TARGETS
        return [
            Drawn(self.bind(replace(program, launch=replace(launch, target=target)), None, origin), {})
            for target in targets
            if launch.num_warps * warp_size(target) <= MAX_THREADS
        ]

    def trivial(self) -> Case:
        return self.bind(from_text(_TRIVIAL), None, "a trivial program")

    def evaluate(self, case: Case) -> list[Array]:
        program: Program = definition(case)
        return interpreter.Interpreter(program.functions(), program.launch, case.inputs).run()

    def undefined(self, case: Case) -> Undefined:
        count = len(self.output_names(case))
        try:
            _ = case.expected
        except Unevaluable as error:
            return Undefined((str(error),) * count, str(error))
        return Undefined(("",) * count)

    def jittered(self, case: Case, amplitude: float, single: bool = False) -> Iterator[list[Array]]:
        return cases.jittered(definition(case), case.inputs, amplitude)

    def render(self, case: Case) -> str:
        return str(definition(case).text.partition("\n\n\n")[2].rstrip())

    def script(self, case: Case) -> str:
        return f"model = (HERE / {self.filename!r}).read_text()"

    def ops(self, case: Case) -> list[str]:
        return [trees.operator_of(node) for node in trees.operator_nodes(definition(case).functions())]

    def families(self, case: Case, shapes: bool = False) -> list[str]:
        ops = self.ops(case)
        return [op for op in ops if op not in ("load", "store", "cast")] or ops

    def names(self, case: Case) -> set[str]:
        tree = ast.parse(definition(case).source)
        return {*trees.names_read(tree), *trees.names_assigned(tree)} - {
            "tl",
            "triton",
            "range",
            "min",
            "max",
            "float",
        }

    def output_names(self, case: Case) -> list[str]:
        return list(definition(case).launch.outputs)

    def cut(self, case: Case) -> Reduction:
        return reducers.cut(case)

    def structural_reducers(self) -> Sequence[Reducer]:
        return reducers.STRUCTURAL

    def cosmetic_reducers(self) -> Sequence[Reducer]:
        return reducers.COSMETIC

    def properties(self, case: Case) -> list[Property]:
        return properties.properties(case)

    def data_dtypes(self, case: Case) -> list[str]:
        return properties.data_dtypes(case)

    def retyped(self, case: Case, old: str, new: str) -> Case | None:
        return properties.retyped(case, old, new)

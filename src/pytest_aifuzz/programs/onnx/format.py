"""Implements the protocols of a format for ONNX, mostly by handing each call to its folder."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import cache
from importlib import metadata
from pathlib import Path
from typing import Any

import numpy as np
import onnx

from ...core.case import Array, Case
from ...core.errors import TooLarge, Unevaluable
from ...core.format import Format
from ...core.format.diagram import Diagram
from ...core.format.fallback import falling_back_on
from ...core.format.properties import Property, Substitute
from ...core.format.reductions import Reducer, Reduction
from ...core.format.reference import Latitude, Undefined
from ...core.format.reruns import Equivalent
from ...core.format.storage import Drawn, InputSpec
from .graph.graph import Graph, evaluated
from .graph.validation import validate
from .judging import function_bodies, jitter, latitude, perturbation, standard
from .judging.equivalents import EQUIVALENTS
from .nodes.control import everywhere
from .nodes.node import CONTROL, Node, attributes_of
from .printing import text
from .printing.diagram import diagram
from .reduction import extents, properties, reducers, substitution
from .reduction.value_classes import value_class
from .reference import kernels
from .reference.kernels import kernel
from .user_models import adoption, binding, declarations, notes, other_inputs, storage
from .user_models.structure import require_existing_opsets, require_same_interface, structure

#: Operators that compilers import with the code of another.
_FAMILIES = {"CastLike": "Cast", "GRU": "RNN", "LSTM": "RNN", "LpPool": "AveragePool"}
_POOLS = ("AveragePool", "LpPool", "MaxPool")


@cache
def _dtype_text(dtype: object) -> str:
    return str(dtype)


def _may_reduce_no_axis(node: Node) -> bool:
    """Say whether a reduction may be a no-op. Importers take that path before they look at its kind."""
    idle = attributes_of(node).get("noop_with_empty_axes")
    return idle is not None and bool(idle.i)


def _inner_ops(node: Node) -> list[str]:
    return sorted({inner.op for inner in everywhere([node]) if inner is not node}) if node.nested else []


def _operand_key(graph: Graph, name: str) -> str:
    """Return the dtype, a "c" for a constant, and the rank, as in "int64c1". An omitted operand gives ""."""
    if not name:
        return ""
    value = graph.values[name]
    constant = "c" if name in graph.constants else ""
    return f"{_dtype_text(getattr(value, 'dtype', ''))}{constant}{getattr(value, 'ndim', '')}"


class Onnx(Format):
    """The format of ONNX models. A program is a `ModelProto`."""

    runtime = "onnxruntime"
    borrows_nodes = True
    support_modules = ("onnx", "onnxruntime", "onnx_ir", "!onnx_ir.passes.common")
    # An operator's own `compute` is only ever called from one of these.
    reference_modules = (kernels, jitter)

    def cut(self, case: Case) -> Reduction:
        return reducers.cut(case)

    def structural_reducers(self) -> Sequence[Reducer]:
        return reducers.STRUCTURAL

    def cosmetic_reducers(self) -> Sequence[Reducer]:
        return reducers.COSMETIC

    def long_extents(self, case: Case) -> list[int]:
        return extents.long_extents(case)

    def shortened(self, case: Case, old: int, new: int, last: bool = False) -> Case | None:
        return extents.shortened(case, old, new, last)

    def thorough_reducers(self) -> Sequence[Reducer]:
        return extents.SHORTENING

    def to_text(self, program: onnx.ModelProto) -> str:
        return text.exact(program)

    def from_text(self, source: str) -> onnx.ModelProto:
        return text.parse(source)

    def versions(self, with_compiler: bool) -> dict[str, str]:
        return {"onnx": metadata.version("onnx")}

    def without_paths(self, program: onnx.ModelProto) -> onnx.ModelProto:
        return notes.without_paths_in_notes(program)

    def input_specs(self, program: onnx.ModelProto) -> list[InputSpec]:
        return adoption.input_specs(program)

    def with_inputs(self, program: onnx.ModelProto, inputs: dict[str, Any], origin: str) -> Drawn:
        return adoption.with_inputs(program, inputs, origin)

    def node_name(self, case: Case, tensor: str) -> str:
        return next((node.name for node in case.program.graph.node if tensor in node.output), "")

    def has_changed(self, case: Case, program: Any) -> bool:
        if program == case.program:
            return False
        return type(program) is not type(case.program) or structure(program) != structure(case.program)

    def is_untouched(self, case: Case, program: Any) -> bool:
        return bool(program == case.program)

    def terms(self, program: onnx.ModelProto) -> list[str]:
        return [node.op_type for node in program.graph.node]

    def shown(self, program: Any) -> str | None:
        return text.render(program) if isinstance(program, onnx.ModelProto) else None

    def new_trap(self, before: Case, after: Case) -> str:
        return "" if any(self.undefined(before).outputs) else self.undefined(after).trap

    def trivial(self) -> Case:
        source = '<ir_version: 7, opset_import: ["": 13]> main (float[2] x) => (float[2] y) {y = Abs(x)}'
        return Case(
            onnx.parser.parse_model(source), {"x": np.array([-1, 2], "float32")}, origin="a trivial graph"
        )

    def value_class(self, case: Case) -> str:
        try:
            return value_class(evaluated(case).unrolled()[0])
        except Unevaluable:
            return ""

    def properties(self, case: Case) -> list[Property]:
        return properties.properties(case)

    def data_dtypes(self, case: Case) -> list[str]:
        return substitution.data_dtypes(case)

    def retyped(self, case: Case, old: str, new: str) -> Case | None:
        return substitution.retyped(case, old, new)

    def substitutes(self, case: Case) -> Iterable[Substitute]:
        return substitution.substitutes(case)

    def with_other_values(self, case: Case) -> Case | None:
        with suppress(Unevaluable):
            other = other_inputs.with_other_values(case)
            return other if other and self._runs_without_trap(other) else None
        return None

    def has_symbolic_sizes(self, case: Case) -> bool:
        return bool(other_inputs.sizes_of(case))

    def with_other_sizes(self, case: Case) -> list[Case]:
        with suppress(Unevaluable):
            return other_inputs.with_other_sizes(case, self._runs_without_trap)
        return []

    def equivalents(self) -> Mapping[str, Equivalent]:
        return EQUIVALENTS

    def perturbed(self, case: Case, seed: int) -> Case:
        return perturbation.perturbed(case, seed)

    def _runs_without_trap(self, case: Case) -> bool:
        """Say whether the case is valid. No node runs before its operands have been checked.

        No compiler stands in for the reference, since it may die of inputs that nobody has checked.
        """
        with suppress(Unevaluable), falling_back_on(None):
            graph = Graph.of(case)
            return not graph.undefined().trap and not any(
                declarations.wrong_shapes(case.program, graph.values)
            )
        return False

    def settled_by_standard(self, case: Case, outputs: Sequence[Array]) -> bool:
        return standard.contradicts_declaration(case.program, outputs) or standard.fixes_values(case)

    def ill_typed_function(self, case: Case, message: str) -> str:
        return function_bodies.ill_typed_function(case.program, message)

    def unnested(self, case: Case) -> list[Case]:
        return reducers.unnested(case)

    def encode(self, program: onnx.ModelProto) -> bytes:
        return program.SerializeToString()

    def decode(self, data: bytes) -> onnx.ModelProto:
        return onnx.ModelProto.FromString(data)

    def copy(self, program: onnx.ModelProto) -> onnx.ModelProto:
        copy = onnx.ModelProto()
        copy.CopyFrom(program)
        return copy

    def read(self, path: Path) -> onnx.ModelProto:
        return storage.read(path)

    def validate(self, program: object) -> None:
        validate(program)
        assert isinstance(program, onnx.ModelProto)
        require_existing_opsets(program)

    def bind(self, program: onnx.ModelProto, inputs: dict[str, Array] | None, origin: str) -> Case:
        return binding.bind(program, inputs, origin)

    def draw(self, program: onnx.ModelProto, origin: str, sizes: Mapping[str, int]) -> list[Drawn]:
        return adoption.with_drawn_inputs(program, origin, sizes)

    def rebind(self, case: Case, program: onnx.ModelProto) -> Case:
        require_same_interface(case, program)
        names = {info.name for info in program.graph.input}
        return self.bind(program, {k: v for k, v in case.inputs.items() if k in names}, case.origin)

    def render(self, case: Case) -> str:
        return text.render(case.program)

    def script(self, case: Case) -> str:
        return text.script(case.program, self.filename)

    def diagram(self, case: Case) -> Diagram:
        return diagram(case.program)

    def ops(self, case: Case) -> list[str]:
        nodes = Graph.of(case).nodes if case.program.functions else None
        return [node.op for node in nodes] if nodes else [node.op_type for node in case.program.graph.node]

    def families(self, case: Case, shapes: bool = False) -> list[str]:
        """Return the operators' families, with those inside bodies but for the copies that shrinking leaves there."""
        ops = self.ops(case)
        if not CONTROL.isdisjoint(ops):
            ops += [op for node in Graph.of(case).nodes for op in _inner_ops(node) if op != "Identity"]
        elif len(ops) > 1 or shapes:  # A pass that moves or fuses a reduction treats all kinds alike.
            ops = ["Reduce" if op.startswith("Reduce") else op for op in ops]
        elif ops and _may_reduce_no_axis(Graph.of(case).nodes[0]):
            return ["Reduce over no axis"]
        return ["Pool" if shapes and op in _POOLS else _FAMILIES.get(op, op) for op in ops]

    def operator_version(self, case: Case) -> str:
        graph = Graph.of(case)
        node = graph.nodes[0]
        if len(graph.nodes) > 1:
            return ""
        rules = graph.schema(node)
        return str(rules.since_version) if rules else ""

    def isolate(self, case: Case, ops: Collection[str]) -> Case | None:
        return reducers.isolate(case, ops)

    def tensors(self, case: Case) -> list[Array]:
        return [
            value for value in evaluated(case).unrolled()[0].values.values() if isinstance(value, np.ndarray)
        ]

    def support_keys(self, case: Case) -> list[str]:
        graph = evaluated(case)
        keys = []
        for node in graph.nodes:
            step = kernel(node, graph.opsets)
            modes = sorted((k, v) for k, v in step.attributes.items() if isinstance(v, str))
            operands = [_operand_key(graph, name) for name in (*node.inputs, *node.outputs)]
            keys.append(f"{node.op}-{step.opset} {operands} {modes} {_inner_ops(node)}")
        return keys

    def names(self, case: Case) -> set[str]:
        nodes = list(case.program.graph.node)
        for node in nodes:
            nodes += [inner for attribute in node.attribute for inner in attribute.g.node]
        names = {name for node in nodes for name in (node.op_type, node.name, *node.input, *node.output)}
        # A name in a body has a suffix, and those that a compiler makes from it are known by their stem.
        return names.union(re.findall(r"^([a-z]+\d+)_", "\n".join(names), re.MULTILINE))

    def output_names(self, case: Case) -> list[str]:
        return [output.name for output in case.program.graph.output]

    def evaluate(self, case: Case) -> list[Array]:
        graph = evaluated(case)
        return [graph.values[name] for name in graph.outputs]

    def undefined(self, case: Case) -> Undefined:
        try:
            graph = evaluated(case)
        except TooLarge as error:
            return Undefined((str(error),) * len(case.program.graph.output), str(error))
        except Unevaluable:  # Perhaps because of a trap, which this finds first.
            return Graph.of(case).undefined()
        undefined = graph.copy().undefined(trusted=True)
        if not undefined.trap and (
            wrong := next(declarations.wrong_shapes(case.program, graph.values), None)
        ):
            return Undefined((wrong.problem,) * len(graph.outputs), wrong.problem)
        return undefined

    def latitudes(self, case: Case, beyond: latitude.Beyond | None = None) -> list[Latitude]:
        return latitude.latitudes(evaluated(case), beyond)

    def jittered(self, case: Case, amplitude: float, single: bool = False) -> Iterator[list[Array]]:
        return jitter.jittered(evaluated(case), amplitude, single)

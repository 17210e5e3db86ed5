"""A graph that knows the value of every tensor in it."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cache
from weakref import WeakKeyDictionary

import numpy as np
import onnx
from onnx import helper, inliner, numpy_helper

from ....core.case import Array, Case
from ....core.errors import Unevaluable
from ....core.format.reference import Undefined
from ..nodes.control import Decision, Unrolling, everywhere
from ..nodes.node import Node
from ..nodes.schemas import MICROSOFT, element_type, schema
from ..operators.registry import Operands
from ..reference.kernels import OpKernel, Opsets, evaluate, kernel, operands_of, results_of
from ..reference.quiet import quiet
from ..reference.undefined import ambiguity, trap


@dataclass
class Graph:
    """A model's nodes, with the value that each tensor has for one set of inputs.

    This is not onnx-ir, for two reasons. Generators, reducers and the judge all decide by the values of inner
    tensors, so here those are part of the graph. onnx-ir describes a model without inputs, and its `const_value` is
    meant for constants. And each attempt to mutate or shrink a case works on a copy. Here nodes are immutable and
    refer to values by name, so a copy is a few lists and dictionaries that share all nodes and arrays, and a node
    can be the key of a cache. The nodes and values of onnx-ir point to each other and to their graph, so
    `Graph.clone` has to make each of them anew.
    """

    opsets: Opsets
    nodes: list[Node] = field(default_factory=list)
    inputs: dict[str, Array] = field(default_factory=dict)
    constants: dict[str, Array] = field(default_factory=dict)
    outputs: list[str] = field(default_factory=list)
    #: Every tensor that has been computed, inputs and constants too.
    values: dict[str, Array] = field(default_factory=dict)
    #: Types that a model declared with symbolic extents, which static ones must not replace.
    symbolic: dict[str, onnx.TypeProto] = field(default_factory=dict)
    #: Its model declares the types that ONNX infers for the inner values, as exported models do.
    annotated: bool = False

    @classmethod
    def of(cls, case: Case) -> Graph:
        """Read the graph of a case. Only the inputs and constants have values until `evaluate` is called."""
        model = inliner.inline_local_functions(case.program) if case.program.functions else case.program
        graph = model.graph
        if graph.sparse_initializer:
            raise Unevaluable("the reference cannot read sparse initializers")
        constants = {t.name: numpy_helper.to_array(t) for t in graph.initializer if t.name not in case.inputs}
        return cls(
            tuple(("" if o.domain == "ai.onnx" else o.domain, o.version) for o in model.opset_import),
            [Node.of(node) for node in graph.node],
            dict(case.inputs),
            constants,
            [output.name for output in graph.output],
            {**constants, **case.inputs},
            {
                v.name: v.type
                for v in (*graph.input, *graph.output)
                if not all(d.HasField("dim_value") for d in v.type.tensor_type.shape.dim)
            },
            annotated=any(info.name not in constants for info in graph.value_info),
        )

    @property
    def opset(self) -> int:
        return dict(self.opsets).get("", 1)

    def schema(self, node: Node) -> onnx.defs.OpSchema | None:
        """Return the schema of the node's operator, at the version of its domain that the graph imports."""
        return schema(node.op, dict(self.opsets).get(node.domain, 1), node.domain)

    def copy(self) -> Graph:
        """Return a copy that can be changed freely. It shares the nodes and the arrays, which nothing changes."""
        return replace(
            self,
            nodes=list(self.nodes),
            inputs=dict(self.inputs),
            constants=dict(self.constants),
            outputs=list(self.outputs),
            values=dict(self.values),
        )

    def evaluate(self) -> Graph:
        """Compute every value anew, and return the graph."""
        self.values = {**self.constants, **self.inputs}
        evaluate(self.nodes, self.values, self.opsets)
        return self

    def unrolled(self, forced: Sequence[int] = ()) -> tuple[Graph, list[Decision]]:
        """Return an evaluated graph with the nodes that run in place of its control flow, and what decided on them."""
        if not any(node.nested for node in self.nodes):
            return self, []
        flat = replace(self.copy(), values={**self.constants, **self.inputs})
        unrolling = Unrolling(flat.values, self.opset, forced)
        flat.nodes = evaluate(unrolling.plain(self.nodes), flat.values, self.opsets)
        flat.constants.update(unrolling.constants)
        return flat, unrolling.decisions

    @quiet
    def undefined(self, trusted: bool = False, before: Graph | None = None) -> Undefined:
        """Follow each undefined value to the outputs. Evaluates too, unless the values are `trusted`.

        If the graph is an edited copy of the evaluated graph `before`, only what the edit reaches is evaluated.
        """
        known = self.values if trusted else before.values if before else {}
        unedited = set(before.nodes) if before and before.opsets == self.opsets else set()
        self.values = {**self.constants, **self.inputs}
        reasons: dict[str, str] = {}
        unrolling = Unrolling(self.values, self.opset)
        for node in unrolling.plain(self.nodes):
            step, operands = kernel(node, self.opsets), operands_of(node, self.values)
            if fatal := self._trap(node, step, operands, reasons):
                return Undefined((fatal,) * len(self.outputs), fatal)
            is_unaffected = node in unedited and all(
                x is known.get(name) for name, x in zip(node.reads, operands, strict=True)
            )
            recorded = (trusted or is_unaffected) and all(name in known for name in node.outputs if name)
            results = [known.get(name) for name in node.outputs] if recorded else step.run(operands)
            self.values.update(results_of(node, results))
            inherited = next((reasons[name] for name in node.reads if name in reasons), "")
            if reason := inherited or ambiguity(step, operands, results):
                reasons.update(dict.fromkeys(filter(None, node.outputs), reason))
        if fatal := next((reasons[name] for name, _ in unrolling.decisions if name in reasons), ""):
            return Undefined((fatal,) * len(self.outputs), fatal)
        return Undefined(tuple(reasons.get(name, "") for name in self.outputs))

    def _trap(self, node: Node, step: OpKernel, operands: Operands, reasons: dict[str, str]) -> str:
        """Return why the node may rightly fail, or "". `reasons` has the values so far that are undefined."""
        if reason := trap(step, operands):
            return reason
        if step.operator.check_outputs and (reason := step.operator.check_outputs(node)):
            return reason
        if step.operator.takes_any_integer:
            return ""
        # An undefined integer after the first operand may be a divisor, an index or a shape.
        doubtful = (n for n in node.inputs[1:] if n in reasons and self.values[n].dtype.kind in "iu")
        return next((reasons[name] for name in doubtful), "")

    def unused(self) -> list[str]:
        """Return the first output of each node whose results go nowhere."""
        read = self._read() - {""}
        return [next(filter(None, node.outputs)) for node in self.nodes if read.isdisjoint(node.outputs)]

    def prune(self) -> None:
        """Remove the nodes that no output depends on."""
        while dead := set(self.unused()):
            self.nodes = [node for node in self.nodes if dead.isdisjoint(node.outputs)]

    def standard_part(self) -> Graph:
        """Return an evaluated graph with inputs in place of the results of vendors' operators.

        ONNX's checker finds no fault in any node after one whose operator it does not know.
        """
        nodes = [node for node in self.nodes if not node.is_vendors]
        made = (name for node in self.nodes if node.is_vendors for name in node.outputs if name)
        inputs = self.inputs | {name: self.values[name] for name in made}
        outputs = [name for name in self.outputs if name not in inputs]
        return replace(self, nodes=nodes, inputs=inputs, outputs=outputs, annotated=False)

    def _read(self) -> set[str]:
        return {name for node in self.nodes for name in node.reads}.union(self.outputs)

    def to_model(self) -> onnx.ModelProto:
        """Return the graph as a model, without the inputs and constants that nothing reads."""
        read = self._read()
        model = onnx.ModelProto(ir_version=_ir_version(self.opsets))
        for domain, version in self.opsets:
            if domain != MICROSOFT or any(node.is_vendors for node in everywhere(self.nodes)):
                model.opset_import.add(domain=domain, version=version)
        graph = model.graph
        graph.name = "main"
        for node in self.nodes:
            node.write(graph.node.add())
        for name, array in self.constants.items():
            if name in read:
                graph.initializer.append(numpy_helper.from_array(array, name))
        extents: dict[str, int] = {}
        for name in filter(read.__contains__, self.inputs):
            self._declare(graph.input.add(name=name), extents)
        for name in self.outputs:
            self._declare(graph.output.add(name=name), extents)
        if self.annotated:
            graph.value_info.extend(_inferred_types(model))
        return model

    def to_case(self, origin: str) -> Case:
        """Return the case of an evaluated graph, and remember its values for `evaluated`."""
        read = self._read()
        inputs = {name: array for name, array in self.inputs.items() if name in read}
        case = Case(
            self.to_model(), inputs, expected=[self.values[name] for name in self.outputs], origin=origin
        )
        constants = {name: array for name, array in self.constants.items() if name in read}
        live = {*read, *(name for node in self.nodes for name in node.outputs)}
        values = {name: value for name, value in self.values.items() if name in live}
        _EVALUATED[case] = replace(self.copy(), inputs=dict(inputs), constants=constants, values=values)
        return case

    def _declare(self, info: onnx.ValueInfoProto, extents: dict[str, int]) -> None:
        """Write the type of an input or an output.

        `extents` holds what each symbol stands for. An axis that has come to differ loses its symbol.
        """
        array = self.values[info.name]
        if not isinstance(array, np.ndarray):
            raise Unevaluable(f"{info.name} is not a tensor")
        tensor = info.type.tensor_type
        tensor.elem_type = element_type(array.dtype)
        tensor.shape.SetInParent()
        declared = self.symbolic[info.name].tensor_type.shape.dim if info.name in self.symbolic else ()
        for axis, extent in enumerate(array.shape):
            if len(declared) == array.ndim and not declared[axis].HasField("dim_value"):
                symbol = declared[axis].dim_param
                fits = symbol and extents.setdefault(symbol, extent) == extent
                tensor.shape.dim.add(dim_param=symbol if fits else None)
            else:
                tensor.shape.dim.add(dim_value=extent)


_EVALUATED: WeakKeyDictionary[Case, Graph] = WeakKeyDictionary()


def evaluated(case: Case) -> Graph:
    """Return the graph of `case` with all its values. It is shared, so copy it before changing it."""
    if case not in _EVALUATED:
        _EVALUATED[case] = Graph.of(case).evaluate()
    return _EVALUATED[case]


def symbolic_type(x: Array, symbols: Mapping[int, str | None] | None = None) -> onnx.TypeProto:
    """Return a type for `Graph.symbolic`, with these symbols by axis, or else with no extent known."""
    shape: list[str | int | None] = [None] * x.ndim
    if symbols is not None:
        shape = [symbols.get(axis, n) for axis, n in enumerate(x.shape)]
    return helper.make_tensor_type_proto(onnx.TensorProto.FLOAT, shape)


def _inferred_types(model: onnx.ModelProto) -> list[onnx.ValueInfoProto]:
    """Return the types that ONNX infers for the inner values of the main graph."""
    try:
        return list(onnx.shape_inference.infer_shapes(model).graph.value_info)
    except (onnx.shape_inference.InferenceError, ValueError, RuntimeError) as error:
        raise Unevaluable(f"its types cannot be inferred: {error}") from error


@cache
def _ir_version(opsets: Opsets) -> int:
    """Return the lowest IR version, so that old releases read the model. Before 4, constants had to be inputs too."""
    imports = [helper.make_opsetid(*opset) for opset in opsets]
    return max(4, helper.find_min_ir_version_for(imports, ignore_unknown=True))

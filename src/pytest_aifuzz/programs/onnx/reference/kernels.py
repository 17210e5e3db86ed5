"""Evaluates one node at a time: onnx.reference, with corrections."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import replace
from functools import cache, cached_property, lru_cache
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper
from onnx.reference import ReferenceEvaluator
from onnx.reference.op_run import OpRun

from ....core.arrays import strings_as_objects
from ....core.case import Array
from ....core.errors import BeyondReference, Refused, Unevaluable
from ....core.format.fallback import current_fallback
from ..nodes.control import Unrolling
from ..nodes.node import Node
from ..nodes.schemas import defaults
from ..operators import DECLARED, describe
from ..operators.registry import VENDOR, Operands
from . import foreign
from .quiet import quiet
from .sizes import require_room

#: Versions by domain, as pairs.
Opsets = tuple[tuple[str, int], ...]
_KNOWN_DOMAINS = ("", "ai.onnx.ml", "ai.onnx.preview", "ai.onnx.preview.training")
#: Of `ai.onnx.ml`, the standard has examples of only these. For others, onnx.reference is untested and can be wrong.
_TESTED_ML = ("ArrayFeatureExtractor", "Binarizer", "LabelEncoder", "TreeEnsemble")


class OpKernel:
    """An operator with its attributes, ready to run on any operands."""

    def __init__(self, node: Node, opsets: Opsets) -> None:
        self.op = node.op
        self.domain = node.domain
        self.opset = dict(opsets).get(node.domain, 1)
        self.results = len(node.outputs)
        self.asked = tuple(map(bool, node.outputs))
        self._node = node
        self._opsets = opsets
        self._proto = node.write(onnx.NodeProto())
        # onnx.reference takes the defaults of the newest opset, which are wrong for older ones.
        given = {attribute.name for attribute in self._proto.attribute}
        known = {} if node.is_vendors else defaults(node.op, self.opset, node.domain)
        self._proto.attribute.extend(a for name, a in known.items() if a is not None and name not in given)
        self.attributes = _by_name(self._proto.attribute)
        #: An operator of another domain shares the declaration of its namesake, but not its `compute`.
        self.operator = describe(node.op)

    def run(self, operands: Operands) -> list[Any]:
        """Compute the node's results. Half precision is computed in float32 and rounded once."""
        if self._node.nested and (self.op != "Scan" or self.opset >= 9):
            values = dict(zip(self._node.reads, operands, strict=True))
            evaluate(Unrolling(values, self.opset).once(self._node), values, self._opsets)
            return [values[name] if name else None for name in self._node.outputs]
        require_room(self._proto, self.opset, operands)
        operator = self.operator
        if operator.compute_integers and operands[0].dtype.kind in "iu":
            wide = operator.compute_integers(self, operands)
            if wide is not None:
                with np.errstate(invalid="ignore"):
                    return [wide.astype(operands[0].dtype)]
        half = next((x.dtype for x in operands if is_half(x)), None)
        if half is None or operator.rounding.exact or operator.own_precision or self._node.captures:
            return self.run_as_given(operands)
        return self._run_in_float32(operands, half)

    def _run_in_float32(self, operands: Operands, half: np.dtype[Any]) -> list[Any]:
        """Widen the operands that are in half precision, and round the results unless the first operand was wide."""
        results = self.run_as_given(widened(operands))
        if operands[0].dtype == np.float32:
            return results
        with np.errstate(over="ignore"):
            for place, y in enumerate(results[: self.operator.narrow_results]):
                if getattr(y, "dtype", None) == np.float32:
                    results[place] = y.astype(half)
        return results

    @quiet
    def run_as_given(self, operands: Operands) -> list[Any]:
        """Compute the node's results in the precision of the operands, or raise `Unevaluable`."""
        try:
            results = self._compute(operands)
        except BeyondReference:
            if (fallback := current_fallback()) is None:
                raise
            results = foreign.run_alone(self._proto, self._opsets, operands, fallback, "has no room for")
        except Unevaluable:
            raise
        except Exception as error:
            raise Refused(f"the reference cannot run {self.op}: {error.__cause__ or error!r}") from error
        results = results if isinstance(results, tuple) else (results,)
        wanted = self.results
        if len(results) < wanted:
            raise Unevaluable(f"the reference does not give all {wanted} outputs of {self.op}")
        arrays = [np.asarray(y) if isinstance(y, np.generic) else y for y in results[:wanted]]
        return [strings_as_objects(y) if isinstance(y, np.ndarray) else y for y in arrays]

    def _compute(self, operands: Operands) -> Any:
        """Return one result or a tuple of them, from the operator's own `compute` or else from onnx.reference."""
        if self.opset < 7 and self.attributes.get("broadcast") and "axis" in self.attributes:
            operands = _aligned_at(self.attributes["axis"], *operands)
        if self.operator.prepare and not self.domain:
            operands = self.operator.prepare(operands)
        if self.operator.compute and not self.domain:
            results = self.operator.compute(self.opset, *operands, **self.attributes)
            if results is not NotImplemented:
                return results
        return self._run_upstream(operands)

    def _run_upstream(self, operands: Operands) -> tuple[Any, ...]:
        """Run the node on onnx.reference, or on the compiler that stands in where that lacks it."""
        if self._evaluator is None:
            if fallback := current_fallback():
                return foreign.run_alone(self._proto, self._opsets, operands, fallback)
            raise Unevaluable(f"the reference lacks {'.'.join(filter(None, (self.domain, self.op)))}")
        (step,) = self._evaluator.rt_nodes_
        if step.need_context():
            return tuple(self._evaluator.run(None, dict(zip(self._node.reads, operands, strict=True))))
        if self._node.captures:
            return self._run_closed(operands)
        return tuple(step.run(*operands))

    def _run_closed(self, operands: Operands) -> tuple[Any, ...]:
        """Run an operator to whose subgraphs onnx.reference shows no outer value. They get those as constants."""
        count = len(self._node.inputs)
        captured = dict(zip(self._node.captures, operands[count:], strict=True))
        if not all(isinstance(x, np.ndarray) for x in captured.values()):
            raise Unevaluable(f"a subgraph of {self.op} reads an outer value that is not a tensor")
        closed = onnx.NodeProto()
        closed.CopyFrom(self._proto)
        for attribute in closed.attribute:
            if attribute.type == onnx.AttributeProto.GRAPH:
                attribute.g.initializer.extend(
                    numpy_helper.from_array(x, name) for name, x in captured.items()
                )
        (step,) = self._evaluator_of(closed).rt_nodes_
        return tuple(step.run(*operands[:count]))

    @cached_property
    def _evaluator(self) -> ReferenceEvaluator | None:
        """The evaluator of onnx.reference for this node, or None if it lacks the operator."""
        if self.domain not in _KNOWN_DOMAINS or not onnx.defs.has(self.op, self.opset, self.domain):
            return None
        if self.domain == "ai.onnx.ml" and self.op not in _TESTED_ML:
            return None
        try:
            return self._evaluator_of(self._proto)
        except RuntimeError:  # Some operators lack only their oldest versions.
            return None

    def _evaluator_of(self, proto: onnx.NodeProto) -> ReferenceEvaluator:
        nested = any(a.type == onnx.AttributeProto.GRAPH for a in proto.attribute)
        graph = onnx.GraphProto(node=[proto])
        graph.output.extend(onnx.ValueInfoProto(name=name) for name in self._node.outputs)
        return ReferenceEvaluator(graph, dict(self._opsets), new_ops=_corrected_ops() if nested else None)


class _VendorKernel(OpKernel):
    """An operator of `operators/vendor/`. The compiler stands in for the forms that its declaration does not cover."""

    def __init__(self, node: Node, opsets: Opsets) -> None:
        super().__init__(node, opsets)
        known = defaults(node.op, self.opset, node.domain).values()
        self.attributes = _by_name(a for a in known if a is not None) | self.attributes
        self.operator = describe(node.op, node.domain)
        self._stand_in = OpKernel(node, opsets)

    def run(self, operands: Operands) -> list[Any]:
        return self._covered(operands) or self._stand_in.run(operands)

    def run_as_given(self, operands: Operands) -> list[Any]:
        return self._covered(operands) or self._stand_in.run_as_given(operands)

    @quiet
    def _covered(self, operands: Operands) -> list[Any]:
        assert self.operator.compute_covered
        return self.operator.compute_covered(self, operands)


def _by_name(attributes: Iterable[onnx.AttributeProto]) -> dict[str, Any]:
    values = {a.name: helper.get_attribute_value(a) for a in attributes}
    return {k: v.decode(errors="replace") if isinstance(v, bytes) else v for k, v in values.items()}


def _aligned_at(axis: int, a: Array, b: Array) -> list[Array]:
    """Align the second operand with the axes of the first from `axis` on, as opsets before 7 broadcast."""
    return [a, b.reshape(*b.shape, *[1] * (a.ndim - axis % a.ndim - b.ndim))]


def is_half(value: Any) -> bool:
    return isinstance(value, np.ndarray) and value.itemsize == 2 and value.dtype.kind in "fV"


def widened(operands: Operands) -> list[Any]:
    """Return the operands with float32 in place of half precision."""
    return [x.astype(np.float32) if is_half(x) else x for x in operands]


class _Corrected(OpRun):
    """Brings the corrections into the subgraphs that onnx.reference runs itself."""

    def _run(self, *operands: Any, **_: Any) -> tuple[Any, ...]:
        opsets = tuple(self.run_params["opsets"].items())
        return tuple(kernel(Node.of(self.onnx_node), opsets).run(operands))


@cache
def _corrected_ops() -> list[type[OpRun]]:
    return [type(op, (_Corrected,), {}) for op, operator in DECLARED.items() if operator.compute]


def kernel(node: Node, opsets: Opsets) -> OpKernel:
    """Return the node's kernel. Nodes that differ only in the names of their values share one."""
    if node.nested:  # Names that stood for any operand would clash with those of a loop around it.
        return _nested_kernel(node, opsets)
    present = tuple(map(bool, node.inputs))
    if (node.domain, node.op) in VENDOR:
        inputs = tuple(f"<in{i}>" if name else "" for i, name in enumerate(node.inputs))
        outputs = tuple(f"<out{i}>" if name else "" for i, name in enumerate(node.outputs))
        return _vendor_kernel(replace(node, inputs=inputs, outputs=outputs), opsets)
    if node.op == "Constant":  # Its attribute may be a whole weight matrix.
        return _kernel.__wrapped__(node.op, node.domain, node.attributes, present, 1, (), opsets)
    return _kernel(node.op, node.domain, node.attributes, present, len(node.outputs), node.captures, opsets)


_nested_kernel = lru_cache(maxsize=64)(OpKernel)
_vendor_kernel = lru_cache(maxsize=1024)(_VendorKernel)


@lru_cache(maxsize=8192)
def _kernel(
    op: str,
    domain: str,
    attributes: tuple[bytes, ...],
    present: tuple[bool, ...],
    results: int,
    captures: tuple[str, ...],
    opsets: Opsets,
) -> OpKernel:
    """Make a kernel whose operands and results have placeholder names."""
    inputs = tuple(f"<in{i}>" if given else "" for i, given in enumerate(present))
    outputs = tuple(f"<out{i}>" for i in range(results))
    return OpKernel(Node(op, inputs, outputs, attributes, domain, captures), opsets)


@quiet
def evaluate(nodes: Iterable[Node], values: dict[str, Any], opsets: Opsets) -> list[Node]:
    """Add the results of each node to `values` before taking the next. Returns the nodes."""
    done = []
    for node in nodes:
        values.update(results_of(node, kernel(node, opsets).run(operands_of(node, values))))
        done.append(node)
    return done


def operands_of(node: Node, values: Mapping[str, Any]) -> list[Any]:
    return [values[name] if name else None for name in node.reads]


def results_of(node: Node, results: Operands) -> dict[str, Array]:
    return {name: y for name, y in zip(node.outputs, results, strict=True) if name}

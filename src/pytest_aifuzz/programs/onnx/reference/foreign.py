"""Runs a node that the reference lacks, such as one of `com.microsoft`, on the compiler that stands in for it."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

from ....core.case import Array, Case
from ....core.context import current_context
from ....core.errors import Unevaluable
from ....core.format.fallback import Fallback


def run_alone(
    node: onnx.NodeProto,
    opsets: Sequence[tuple[str, int]],
    operands: Sequence[Any],
    fallback: Fallback,
    reason: str = "lacks",
) -> tuple[Array, ...]:
    """Return the results of the node. Its first operand is an input, and the others, often weights, are constants."""
    given = {name: x for name, x in zip(node.input, operands, strict=False) if name}
    if not all(isinstance(x, np.ndarray) for x in given.values()):
        raise Unevaluable(f"an operand of {node.op_type} is not a tensor")
    inputs = dict(list(given.items())[:1])
    graph = helper.make_graph(
        [node],
        "main",
        [
            helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(x.dtype), x.shape)
            for name, x in inputs.items()
        ],
        # Only the compiler knows the types of the outputs.
        [onnx.ValueInfoProto(name=name) for name in node.output if name],
        [numpy_helper.from_array(x, name) for name, x in given.items() if name not in inputs],
    )
    imports = [helper.make_opsetid(*opset) for opset in opsets]
    ir_version = max(4, helper.find_min_ir_version_for(imports, ignore_unknown=True))
    results = iter(
        fallback(Case(helper.make_model(graph, opset_imports=imports, ir_version=ir_version), inputs))
    )
    operator = ".".join(filter(None, (node.domain, node.op_type)))
    context = current_context()
    context.observations.beyond_reference = True
    context.note(f"the reference {reason} {operator}, so that is judged against its unoptimised run")
    return tuple(next(results) if name else np.empty(0) for name in node.output)

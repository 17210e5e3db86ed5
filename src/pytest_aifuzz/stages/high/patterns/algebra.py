"""No-ops, repeats and constant expressions."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from ....programs.onnx.builder import Value
from ....programs.onnx.graph import element_type
from ....programs.onnx.node import DTYPES
from ....programs.onnx.seeds import grow
from .template import NUMBERS, Template, pattern


@pattern("EliminateIdentity")
def identity(t: Template) -> Value:
    return t.buffer(t.op("Identity", t.tensor(0, dtypes=DTYPES)))


@pattern("EliminateDropout", until=21)
def dropout(t: Template) -> Value:
    return t.buffer(t.op("Dropout", t.tensor(0)))


@pattern("NoopElimination")
def neutral_operand(t: Template) -> Value:
    x = t.buffer(t.tensor(0, dtypes=NUMBERS))
    op, neutral = t.one_of(("Add", 0), ("Sub", 0), ("Mul", 1), ("Div", 1))
    return t.buffer(t.binary(op, x, t.constant(np.full(t.broadcast(x, ()), neutral), x.dtype)))


@pattern("DivMulFusion")
def reciprocal_product(t: Template) -> Value:
    x = t.tensor(dtypes=NUMBERS)
    divisor = t.binary("Add", t.op("Abs", x), 1)
    return t.binary("Mul", t.op("Div", t.scalar(x, 1), divisor), t.data(x, t.broadcast(x, x.shape)))


@pattern("NotWhereFusion")
def negated_condition(t: Template) -> list[Value]:
    x = t.tensor(dtypes=NUMBERS)
    condition = t.op("Not", t.op("Less", x, t.data(x, t.broadcast(x, x.shape))))
    others = [t.data(x, t.broadcast(x, x.shape)) for _ in range(t.one_of(1, 1, 2))]
    return [t.op("Where", condition, x, other) for other in others]


@pattern("CastElimination")
def idle_cast(t: Template) -> Value:
    x = t.tensor(0, dtypes=DTYPES)
    return t.buffer(t.op("Cast", x, to=element_type(x.dtype)))


@pattern("RemoveDuplicateCastTransformer")
def cast_chain(t: Template) -> Value:
    x = t.tensor(0, dtypes=DTYPES)
    dtypes = ["float64", x.dtype]
    if t.strays(0.9):
        dtypes = [t.one_of(*t.dtypes()) for _ in range(t.one_of(2, 2, 3))]
    for dtype in dtypes:
        x = t.op("Cast", x, to=element_type(dtype))
    return t.buffer(x)


@pattern("ConstantFolding")
def constant_subgraph(t: Template) -> Value:
    x = t.tensor(dtypes=NUMBERS)
    folded = t.binary(t.one_of("Add", "Mul", "Sub"), t.weight(x, x.shape), t.weight(x, t.broadcast(x, ())))
    return t.binary(t.one_of("Add", "Mul", "Max"), x, folded)


@pattern("CommonSubexpressionElimination")
def repeated_node(t: Template) -> list[Value]:
    """Any operator, twice. The twin of a pairwise one may take its operands the other way round."""
    x = t.tensor(dtypes=NUMBERS)
    if not (t.strays(0.8) and grow(t, 1)):
        t.buffer(x)
    node = t.graph.nodes[-1]
    first = Value(node.outputs[0], t.graph.values[node.outputs[0]])
    mirrored = node.op in ("Add", "Sub", "Mul", "Div", "Less", "Concat", "Min") and t.strays(0.3)
    outputs = tuple(t.fresh_name("v") for _ in node.outputs)
    twin = t.add(replace(node, inputs=node.inputs[:: -1 if mirrored else 1], outputs=outputs))[0]
    return [t.buffer(first), t.op("Concat", twin, twin, axis=0) if twin.rank else t.buffer(twin)]


@pattern("ConstantSharing")
def equal_constants(t: Template) -> Value:
    x = t.tensor(dtypes=NUMBERS)
    value = t.one_of(2, 3, 5)
    return t.binary("Sub", t.binary("Mul", t.binary("Add", x, value), value), value)

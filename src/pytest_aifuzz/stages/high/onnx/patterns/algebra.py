"""No-ops, repeats and constant expressions."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from .....programs.onnx.generation.seeds import grow
from .....programs.onnx.nodes.schemas import DTYPES, FLOATS, element_type
from .....programs.onnx.operators.node_builder import Value
from .template import NUMBERS, Template, pattern


@pattern("EliminateIdentity")
def identity(t: Template) -> Value:
    x = t.tensor(0, dtypes=DTYPES)
    if t.chance(0.4):
        return t.op("Identity", t.buffer(x))
    return t.buffer(t.op("Identity", x))


@pattern("EliminateDropout", until=21)
def dropout(t: Template) -> Value | list[Value]:
    """Build a `Dropout` in inference mode, which does nothing."""
    x = t.tensor(0)
    if t.opset < 12:
        return t.buffer(t.op("Dropout", x, ratio=t.one_of(None, 0.25)))
    ratio = t.constant(t.one_of(0, 0.25), "float32") if t.strays(0.5) else None
    training = t.constant(False) if ratio and t.chance(0.5) else None
    return [t.buffer(y) for y in t.multi("Dropout", 2 if t.strays(0.2) else 1, x, ratio, training)]


@pattern("NoopElimination")
def neutral_operand(t: Template) -> Value:
    x = t.buffer(t.tensor(0, dtypes=NUMBERS))
    op, neutral = t.one_of(("Add", 0), ("Sub", 0), ("Mul", 1), ("Div", 1))
    return t.buffer(t.binary(op, x, t.constant(np.full(t.broadcast(x, ()), neutral), x.dtype)))


@pattern("DivMulFusion")
def reciprocal_product(t: Template) -> Value:
    x = t.tensor(dtypes=NUMBERS)
    divisor = t.binary("Add", t.op("Abs", x), 1)
    return t.commuted("Mul", t.op("Div", t.scalar(x, 1), divisor), t.data(x, t.broadcast(x, x.shape)))


@pattern("NotWhereFusion")
def negated_condition(t: Template) -> list[Value]:
    """Build one or two `Where` nodes on a negated condition."""
    x = t.tensor(dtypes=NUMBERS)
    condition = t.op("Not", t.op("Less", x, t.data(x, t.broadcast(x, x.shape))))
    others = [t.data(x, t.broadcast(x, x.shape)) for _ in range(t.one_of(1, 1, 2))]
    if t.strays(0.15):
        return [t.op("Where", condition, *t.rng.sample([condition, t.op("Less", x, others[0])], 2))]
    return [t.op("Where", condition, x, other) for other in others]


@pattern("CastElimination")
def idle_cast(t: Template) -> Value:
    x = t.tensor(0, dtypes=DTYPES)
    return t.buffer(t.op("Cast", x, to=element_type(x.dtype)))


@pattern("RemoveDuplicateCastTransformer")
def cast_chain(t: Template) -> Value:
    """Build casts in a row, which canonically widen a value and narrow it back."""
    x = t.tensor(0, dtypes=DTYPES)
    dtypes = ["float64", x.dtype]
    if t.strays(0.9):
        dtypes = [t.one_of(*t.dtypes()) for _ in range(t.one_of(2, 2, 3))]
    for dtype in dtypes:
        x = t.op("Cast", x, to=element_type(dtype))
    return t.buffer(x)


@pattern("CastChainElimination")
def lossy_cast_chain(t: Template) -> Value:
    x = t.buffer(t.tensor(0, dtypes=DTYPES))
    for _ in range(t.one_of(2, 2, 3)):
        x = t.cast(x, t.dtype([dtype for dtype in NUMBERS if dtype != x.dtype and dtype != "uint8"]))
    return t.buffer(x)


@pattern("CastFloat16Transformer", "FuseFp16InitializerToFp32NodeTransformer")
def half_precision(t: Template) -> list[Value]:
    """Build operators on float16. Operators with no kernel for float16 are wrapped in casts, which then cancel or
    fold.
    """
    x = t.input(t.tensors.values(t.dtype(["float16"]), t.tensors.shape(2, 4)))
    if t.chance(0.4):
        x = t.cast(t.tensor(2, dtypes=NUMBERS), "float16")
    w = t.weight(x, t.broadcast(x, x.shape[-1:]))
    first = y = t.op("PRelu", x, w) if t.chance(0.5) else t.binary(t.one_of("Add", "Mul", "Sub"), x, w)
    y = t.op(t.one_of("Softsign", "Erf", "Sin", "Atan"), y)
    t.edges[:] = [first, y]
    if t.chance(0.6) and grow(t, t.one_of(1, 2)):
        y = t.edges[-1]
    y = t.cast(y, t.dtype(DTYPES)) if t.chance(0.5) else y
    return [y, first] if t.chance(0.2) else [y]


@pattern("LabelEncoderFusion", since=19)
def encoded_twice(t: Template) -> Value:
    """Build two `LabelEncoder` nodes in a row. The rule takes integers and strings."""
    x = t.input(t.tensors.uniform(t.dtype(["int64"]), t.tensors.shape(1, 3), -2, 5))
    kinds = {"int64": int, "string": str, "float": float}
    middle = "float" if t.strays(0.2) else t.one_of("int64", "string")
    for source, result in (("int64", middle), (middle, "float" if t.strays(0.2) else "int64")):
        keys = t.rng.sample(range(-2, 6), t.rng.randint(1, 6))
        attributes = {
            f"keys_{source}s": [*map(kinds[source], keys)],
            f"values_{result}s": [*map(kinds[result], t.rng.choices(range(-2, 6), k=len(keys)))],
            f"default_{result}": None if t.strays(0.2) else kinds[result](t.rng.randint(-2, 5)),
        }
        x = t.unchecked("LabelEncoder", x, domain="ai.onnx.ml", **attributes)
    return x


@pattern("ConstantFolding")
def any_constant_operator(t: Template) -> Value:
    """Build random operators on a constant, whose result meets run-time data."""
    x = t.tensor(dtypes=NUMBERS)
    t.edges[:] = [t.buffer(t.weight(x, x.shape))]
    grow(t, t.one_of(1, 2))
    y = t.edges[-1]
    return t.op("Where", t.data(t.constant(True), y.shape), y, t.data(y, y.shape))


@pattern("ConstantFolding")
def folded_shape(t: Template) -> Value:
    """Build a `Shape` of known extents, whose result meets run-time data."""
    x = t.tensor(dtypes=NUMBERS)
    start = end = None
    if t.opset >= 15:
        start, end = (t.one_of(None, t.rng.randint(-x.rank - 1, x.rank + 1)) for _ in range(2))
    extents = t.op("Shape", x, start=start, end=end)
    return t.op("Concat", extents, t.data(extents, (1,)), axis=0)


@pattern("ConstantFolding")
def constant_subgraph(t: Template) -> Value:
    x = t.tensor(dtypes=NUMBERS)
    folded = t.binary(t.one_of("Add", "Mul", "Sub"), t.weight(x, x.shape), t.weight(x, t.broadcast(x, ())))
    return t.binary(t.one_of("Add", "Mul", "Max"), x, folded)


@pattern("CommonSubexpressionElimination")
def repeated_node(t: Template) -> list[Value]:
    """Build any operator twice. The twin of a pairwise one may take its operands the other way round."""
    x = t.tensor(dtypes=NUMBERS)
    if not (t.strays(0.8) and grow(t, 1)):
        t.buffer(x)
    node = t.graph.nodes[-1]
    first = Value(node.outputs[0], t.graph.values[node.outputs[0]])
    mirrored = node.op in ("Add", "Sub", "Mul", "Div", "Less", "Concat", "Min") and t.strays(0.3)
    outputs = tuple(t.fresh_name("v") for _ in node.outputs)
    twin = t.add(replace(node, inputs=node.inputs[::-1] if mirrored else node.inputs, outputs=outputs))[0]
    return [t.buffer(first), t.op("Concat", twin, twin, axis=0) if twin.rank else t.buffer(twin)]


@pattern("ConstantSharing")
def equal_constants(t: Template) -> Value:
    x = t.tensor(dtypes=NUMBERS)
    value = t.one_of(2, 3, 5)
    return t.binary("Sub", t.binary("Mul", t.binary("Add", x, value), value), value)


@pattern("ConstantSharing")
def look_alike_constants(t: Template) -> list[Value]:
    """Build two equal constants beside others that differ only in shape, dtype, or the sign of a zero."""
    x = t.tensor(dtypes=NUMBERS)
    value = t.one_of(0.0, 2.0, 7.0)
    shape = t.one_of((), (1,), x.shape[-1:] if x.shape[-1] <= 8 else ())
    other = t.cast(x, t.dtype(FLOATS))
    operands = [(x, shape, value), (x, shape, value), (x, (1, *shape), value), (other, shape, value)]
    operands.append((other, shape, -value))
    ops = t.rng.sample(("Sub", "Max", "Min", "Mul", "Less"), 5)
    return [
        t.op(op, t.constant(np.full(extents, number), y.dtype), y)
        for op, (y, extents, number) in zip(ops, operands[: t.rng.randint(3, 5)], strict=False)
    ]

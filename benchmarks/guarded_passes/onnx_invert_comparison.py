"""Replaces the negation of a comparison with the opposite comparison."""

import onnx
import onnx_ir as ir
from onnxscript import rewriter
from protos import opset

OPPOSITES = {
    "Less": "GreaterOrEqual",
    "Greater": "LessOrEqual",
    "LessOrEqual": "Greater",
    "GreaterOrEqual": "Less",
}


def has_opposite(context, a, b):
    if a.dtype is None or a.dtype == onnx.TensorProto.BFLOAT16:
        return False
    # Guard: every comparison with NaN is false.
    if not a.dtype.is_integer():
        return False
    return a.dtype.bitwidth >= 8


def rule(comparison, opposite):
    return rewriter.RewriteRule(
        lambda op, a, b: op.Not(getattr(op, comparison)(a, b)),
        lambda op, a, b: getattr(op, opposite)(a, b),
        has_opposite,
    )


RULES = [rule(*pair) for pair in OPPOSITES.items()]


def transform(model):
    if opset(model) < 12:
        return model
    typed = ir.from_proto(onnx.shape_inference.infer_shapes(model))
    return ir.to_proto(typed) if rewriter.RewriteRuleSet(RULES).apply_to_model(typed) else model

"""Fuses a product of matrices with the addition that follows it."""

import onnx
import onnx_ir as ir
from onnxscript import rewriter


class FuseGemm(rewriter.RewriteRuleClassBase):
    def pattern(self, op, a, b, bias):
        return op.Add(op.MatMul(a, b), bias)

    def check(self, context, a, b, bias):
        result = rewriter.MatchResult()
        if bias.producer() in context.nodes:
            return result.fail("the product is added to itself")
        if a.dtype not in (ir.DataType.FLOAT, ir.DataType.DOUBLE):
            return result.fail("not a float")
        if any(value.shape is None or not value.shape.is_static() for value in (a, b, bias)):
            return result.fail("a dynamic shape")
        if len(a.shape) != 2 or len(b.shape) != 2 or len(bias.shape) > 2:
            return result.fail("not matrices")
        # Guard: the bias is broadcast to the product, and never the product to the bias.
        if any(
            own not in (1, full)
            for own, full in zip(bias.shape[::-1], (b.shape[1], a.shape[0]), strict=False)
        ):
            return result.fail("the bias is larger than the product")
        return result

    def rewrite(self, op, a, b, bias):
        return op.Gemm(a, b, bias)


RULES = rewriter.RewriteRuleSet([FuseGemm.rule()], commute=True)


def transform(model):
    typed = ir.from_proto(onnx.shape_inference.infer_shapes(model))
    return ir.to_proto(typed) if RULES.apply_to_model(typed) else model

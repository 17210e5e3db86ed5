"""Turns a choice between two compared integers into their maximum or minimum."""

from onnx import TensorProto
from protos import Types, become, is_a, opset, producer

EXTREMA = {"Greater": "Max", "GreaterOrEqual": "Max", "Less": "Min", "LessOrEqual": "Min"}
INTEGERS = {TensorProto.INT8, TensorProto.UINT8, TensorProto.INT32, TensorProto.INT64}


class Visitor:
    """Calls the method that is named for each node's operator."""

    def __init__(self, model):
        self.model, self.types = model, Types(model)

    def run(self):
        for node in self.model.graph.node:
            if not node.domain and (visit := getattr(self, f"visit_{node.op_type}", None)):
                visit(node)


class SelectToExtremum(Visitor):
    def visit_Where(self, node):
        condition, *choices = node.input
        comparison = producer(self.model.graph, condition)
        if not is_a(comparison, *EXTREMA) or set(comparison.input) != set(choices):
            return
        # Guard: the choices are in the order of the comparison.
        if list(comparison.input) != choices:
            return
        if opset(self.model) >= 12 and self.types.element(choices[0]) in INTEGERS:
            become(node, EXTREMA[comparison.op_type], choices)


def transform(model):
    SelectToExtremum(model).run()

"""Cases for the tests, from ONNX text or from the strategy."""

from functools import cache

import numpy as np
import onnx

import aifuzz
from pytest_aifuzz.stages.draw import Stream


def case_of(text, opset=13, **inputs):
    model = onnx.parser.parse_model(f'<ir_version: 8, opset_import: ["": {opset}]> g {text}')
    dtypes = {
        i.name: onnx.helper.tensor_dtype_to_np_dtype(i.type.tensor_type.elem_type) for i in model.graph.input
    }
    return aifuzz.Case(model, {name: np.asarray(value, dtypes[name]) for name, value in inputs.items()})


@cache
def sample(count, **options):
    stream = Stream(aifuzz.strategies.graphs(**options), 0, "tests")
    return [stream.case(index) for index in range(count)]


def ops(case):
    return [node.op_type for node in case.program.graph.node]


def pairs(case):
    nodes = case.program.graph.node
    made = {name: node.op_type for node in nodes for name in node.output}
    return {(made[name], node.op_type) for node in nodes for name in node.input if name in made}


def long_model(nodes):
    """A residual chain with ONNX Runtime's float64 Relu and Clip bug in the middle."""
    steps = ("Add(v{0}, v{1})", "Neg(v{0})", "Max(v{0}, v{1})", "Sigmoid(v{0})", "Mul(v{0}, half)")
    lines = [f"v{i + 1} = {steps[i % 5].format(i, max(i - 3, 0))}" for i in range(nodes)]
    middle = nodes // 10 * 5 + 2
    lines[middle : middle + 2] = [
        f"v{middle + 1} = Relu(v{middle})",
        f"v{middle + 2} = Clip(v{middle + 1}, half)",
    ]
    text = f"(double[4,8] v0) => (double[4,8] v{nodes}) <double half = {{0.5}}> {{{' '.join(lines)}}}"
    return case_of(text, 14).program

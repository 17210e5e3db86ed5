"""Fuzz a runtime of your own, with one pytest item for each operator."""

import numpy as np
import pytest
from onnx import numpy_helper

import aifuzz

KERNELS = {"Add": np.add, "Mul": np.multiply, "MatMul": np.matmul, "Tanh": np.tanh, "Neg": np.negative}


class Interpreter:
    def run(self, model, inputs):
        values = {tensor.name: numpy_helper.to_array(tensor) for tensor in model.graph.initializer} | inputs
        for node in model.graph.node:
            values[node.output[0]] = KERNELS[node.op_type](*(values[name] for name in node.input))
        return [values[output.name] for output in model.graph.output]


@pytest.fixture
def runtime():
    with np.errstate(all="ignore"):
        yield Interpreter()


@aifuzz.stage("high", format="onnx", ops=KERNELS, dtypes=["float32", "int32"], split="op")
def test_interpreter(case, runtime):
    aifuzz.check_outputs(case, runtime.run(case.program, case.inputs))


@aifuzz.stage("load", format="onnx", ops=KERNELS, split="op")
def test_interpreter_on_the_tests_of_onnx(case, runtime):
    aifuzz.check_outputs(case, runtime.run(case.program, case.inputs))

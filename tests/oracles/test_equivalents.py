"""The oracle that needs no reference: a compiler is compared with itself on equivalent programs."""

import json
import subprocess
import sys

import numpy as np
import onnx
import pytest

from pytest_aifuzz.programs.onnx.judging import equivalents

pytestmark = pytest.mark.needs("onnxruntime")

#: The reference lacks `Scaler`.
MODEL = """
<ir_version: 8, opset_import: ["": 18, "ai.onnx.ml": 2]>
g (float[batch,2] x) => (float[batch,2] y) <float[2,2] w = {1, 2, 3, 5}> {
    s = ai.onnx.ml.Scaler <offset = [1.0], scale = [2.0]> (x)
    y = MatMul (s, w)
}
"""
X = np.array([[1, 2], [4, 3], [5, 7]], "float32")
#: Each fault is in a kernel, so that the unoptimised run of the model as it is cannot show it.
FAULT = """
import onnx, onnxruntime

start, run = onnxruntime.InferenceSession.__init__, onnxruntime.InferenceSession.run

def remember(self, model, *arguments, **keywords):
    self.graph = onnx.load_from_string(model).graph
    start(self, model, *arguments, **keywords)

def faulty(self, names, feed, *arguments):
    outputs, graph = run(self, names, feed, *arguments), self.graph
    is_static = all(dim.dim_value for dim in graph.input[0].type.tensor_type.shape.dim)
    if len(graph.node) > 1 and {condition}:
        outputs[0] = outputs[0] + 1
    return outputs

onnxruntime.InferenceSession.__init__, onnxruntime.InferenceSession.run = remember, faulty
"""
FAULTS = {
    "static against dynamic": "is_static",
    "weights as inputs": "len(feed) > 1",
    "inner values as outputs": "len(outputs) > 1",
    "rows alone": "len(feed['x']) == 1",
}


def aifuzz_with_fault(run_module, folder, condition, *arguments):
    (folder / "model.onnxtxt").write_text(MODEL)
    np.savez(folder / "inputs.npz", x=X)
    (folder / "fault.py").write_text(FAULT.format(condition=condition))
    (folder / "faulty.py").write_text("import fault, runpy; runpy.run_module('aifuzz', run_name='__main__')")
    given = ["model.onnxtxt", "--inputs=inputs.npz", "--compiler=onnxruntime"]
    return run_module("faulty", arguments[0], *given, *arguments[1:], cwd=folder)


@pytest.mark.slow
@pytest.mark.parametrize("name", FAULTS)
def test_each_equivalent_shows_its_fault_without_the_reference(run_module, tmp_path, name):
    run = aifuzz_with_fault(run_module, tmp_path, FAULTS[name], "check", "--no-reference", "--json")
    result = json.loads(run.stdout)
    assert (run.returncode, result["verdict"], result["pipeline"]) == (1, "mismatch", name)


@pytest.mark.slow
def test_a_healthy_model_passes_without_the_reference_and_a_note_says_so(run_module, tmp_path):
    result = json.loads(
        aifuzz_with_fault(run_module, tmp_path, "False", "check", "--no-reference", "--json").stdout
    )
    assert result["verdict"] == "pass"
    assert result["elements"] > 0
    assert "the reference was not used" in result["notes"][0]


@pytest.mark.slow
def test_an_operator_that_the_reference_lacks_gets_the_equivalents_and_a_reproducer(run_module, tmp_path):
    run = aifuzz_with_fault(run_module, tmp_path, FAULTS["inner values as outputs"], "shrink")
    assert run.returncode == 1, run.stderr
    (script,) = tmp_path.glob("**/findings/*/repro.py")
    with_fault = ["-c", "import fault, runpy, sys; runpy.run_path(sys.argv[1])"]
    statuses = [
        subprocess.run([sys.executable, *how, script], cwd=tmp_path).returncode for how in (with_fault, [])
    ]
    assert statuses == [1, 0]


@pytest.mark.parametrize(
    ("nodes", "is_compared"),
    [
        ("y = Softmax <axis = 1> (x)", True),
        ("y = Softmax <axis = 0> (x)", False),
        ("m = ReduceMean (x) y = Sub (x, m)", False),
        ("y = Trilu (x)", False),
    ],
)
def test_rows_are_run_alone_only_if_they_do_not_depend_on_each_other(nodes, is_compared):
    from onnx.reference import ReferenceEvaluator

    model = onnx.parser.parse_model(
        f'<ir_version: 8, opset_import: ["": 18]> g (float[n,2] x) => (float[n,2] y) {{{nodes}}}'
    )

    def run(program, inputs):
        return ReferenceEvaluator(onnx.load_from_string(program)).run(None, inputs)

    outputs = equivalents.with_rows_alone(run, model.SerializeToString(), {"x": X})
    assert (outputs is not None) == is_compared

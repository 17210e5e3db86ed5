"""`aifuzz mine`, on suites as users have them."""

import json
import textwrap
import zipfile

import onnx
import psutil
import pytest
from models import case_of

from pytest_aifuzz.core import notices
from pytest_aifuzz.core.errors import UsageError
from pytest_aifuzz.mining.test_suites import find_files
from pytest_aifuzz.programs.calls.call import Call
from pytest_aifuzz.stages.load import corpus

ONNX_TEST = """
import numpy as np
import onnx
from onnx.reference import ReferenceEvaluator

def model(body):
    return onnx.parser.parse_model(f'<ir_version: 8, opset_import: ["": 13]> g (float[7] x) => (float[7] y) {{{{{{body}}}}}}')

def test_it():
    ReferenceEvaluator(model("{body}")).run(None, {{"x": np.arange(7, dtype="float32")}})
    {then}
"""


def suite(folder, **files):
    (folder / "suite").mkdir(exist_ok=True)
    for name, text in files.items():
        (folder / "suite" / f"{name}.py").write_text(textwrap.dedent(text))


def mined(folder, library):
    found = corpus.InstanceCorpus(corpus.mined(library, folder / ".aifuzz"))
    return {op: found.instances(op) for op in found.counts}


@pytest.mark.slow
def test_a_file_that_fails_to_import_crashes_or_hangs_loses_only_itself(command, tmp_path):
    hang = "open('pid', 'w').write(str(__import__('subprocess').Popen(['sleep', '600']).pid)); __import__('time').sleep(600)"
    suite(
        tmp_path,
        test_good=ONNX_TEST.format(
            body="t = Exp(x) y = LeakyRelu<alpha=0.25>(t)", then="model('y = Sin(x)')"
        ),
        test_failing=ONNX_TEST.format(body="y = Neg(x)", then="assert False"),
        test_import="import a_module_that_is_not_there",
        test_crash=ONNX_TEST.format(body="y = Abs(x)", then="__import__('ctypes').string_at(0)"),
        test_hang=ONNX_TEST.format(body="y = Cos(x)", then=hang),
    )
    onnx.save(case_of("(float[3] x) => (float[3] y) {y = Tanh(x)}").program, tmp_path / "suite/Model.ONNX")
    run = command("mine", "ONNX", "suite", "--timeout=10s", "-j2")
    assert run.status == 0
    warnings = sorted(line for line in run.err.splitlines() if "warning" in line)
    assert len(warnings) == 3
    assert "test_crash.py: it was killed by signal 11" in warnings[0]
    assert "test_hang.py: it did not end within 10s" in warnings[1]
    assert "No module named 'a_module_that_is_not_there'" in warnings[2]
    assert "7 instances of 7 operators, 7 of them new" in run.out
    instances = mined(tmp_path, "onnx")
    assert set(instances) == {"Exp", "LeakyRelu", "Sin", "Neg", "Abs", "Cos", "Tanh"}
    (leaky,) = instances["LeakyRelu"]
    assert leaky.test.endswith("test_good.py::test_it")
    assert leaky.arrays()["t"][:2].round(2).tolist() == pytest.approx([1, 2.72])
    sleeper = int((tmp_path / "pid").read_text())
    assert not psutil.pid_exists(sleeper) or psutil.Process(sleeper).status() == psutil.STATUS_ZOMBIE


@pytest.mark.needs("torch")
def test_torch_calls_are_recorded_outermost_and_as_they_were_before_the_call(command, tmp_path):
    suite(
        tmp_path,
        test_net="""
        import torch

        class Net(torch.nn.Module):
            def __init__(self):
                super().__init__()
                self.conv = torch.nn.Sequential(torch.nn.Conv1d(2, 5, 3, dilation=2))

            def forward(self, x):
                return torch.nn.functional.softmin(self.conv(x), dim=-1)[..., 1:].T

        def test_net(tmp_path):
            x = torch.ones(2, 11)
            x.add_(6)
            torch.save(Net()(x), tmp_path / "y.pt")
        """,
    )
    assert command("mine", "torch", "suite").status == 0
    instances = mined(tmp_path, "torch")
    wanted = {"nn.Conv1d", "nn.functional.softmin", "Tensor.__getitem__", "Tensor.T", "Tensor.add_"}
    assert set(instances) == {f"torch.{name}" for name in wanted}
    assert instances["torch.Tensor.add_"][0].arrays()["x0"].max() == 1
    call = json.loads(instances["torch.nn.Conv1d"][0].program)
    assert (call["init_args"], call["init_kwargs"]) == ([2, 5, 3], {"dilation": 2})
    assert set(call) == set(Call.__struct_fields__)
    assert command("sample", "--stage=load", "--format=torch", "--op=add_", "-n1", "--out=cases").status == 0
    assert "x0.clone().add_(6)" in (tmp_path / "cases/0/model.py").read_text()


@pytest.mark.needs("keras")
def test_keras_layers_and_functions_are_recorded_and_make_models(command, tmp_path):
    suite(
        tmp_path,
        net_test="""
        import keras
        import numpy as np

        def test_net():
            layers = [keras.layers.Bidirectional(keras.layers.GRU(3, reset_after=False)), keras.layers.Lambda(lambda x: x)]
            keras.ops.flip(keras.Sequential(layers)(np.ones((2, 4, 5))), axis=-1)
        """,
    )
    assert command("mine", "keras", "suite/net_test.py").status == 0
    assert set(mined(tmp_path, "keras")) == {"keras.layers.Bidirectional", "keras.ops.flip"}
    assert (
        command("sample", "--stage=load", "--format=keras", "--op=Bidirectional", "-n8", "--out=cases").status
        == 0
    )
    sources = [path.read_text() for path in tmp_path.glob("cases/*/model.py")]
    assert any("keras.layers.GRU(units=3, reset_after=False" in source for source in sources)


@pytest.mark.slow
@pytest.mark.needs("onnxruntime", "openvino")
def test_mined_instances_are_fuzzed_and_a_compilers_own_come_last(project, command):
    suite(project.path, test_own=ONNX_TEST.format(body="y = Abs(x)", then=""))
    assert command("mine", "onnx", "suite", "--compiler=openvino", cwd=project.path).status == 0
    project.write("""
        @aifuzz.stage("load", format="onnx", ops=["Abs"], compilers=["onnxruntime", "openvino"], examples=20)
        def test_fuzz(case, compiler):
            with open(compiler.name, "a") as log:
                print(case.origin, file=log)
    """)
    project.run("test_it.py").assert_outcomes(passed=2)
    recorded = {
        name: [line for line in project.lines(name) if "varied" not in line]
        for name in ("onnxruntime", "openvino")
    }
    assert "suite/test_own.py::test_it" in recorded["onnxruntime"]
    assert recorded["openvino"][:2] == ["ONNX's test_abs", "suite/test_own.py::test_it"]


@pytest.mark.parametrize(
    ("arguments", "status", "message"),
    [
        (["jax", "suite"], 2, "unknown library 'jax'; valid choices: keras, onnx, onnxruntime, torch, tvm"),
        (["onnx", "absent"], 2, "absent does not exist"),
        (["onnx", "empty"], 2, "has no files named like test_*.py"),
        (["onnx", "suite", "--compiler=gcc"], 2, "unknown compiler 'gcc'"),
        (["onnx", "suite"], 125, "no test in suite used an operator of onnx"),
    ],
)
def test_mistakes(command, tmp_path, arguments, status, message):
    suite(tmp_path, test_nothing="def test_nothing(): pass")
    (tmp_path / "empty").mkdir()
    run = command("mine", *arguments)
    assert (run.status, message in run.err) == (status, True), run.err
    assert not (tmp_path / ".aifuzz").exists()


def test_a_mined_file_that_is_damaged_or_newer_is_named_and_kept(tmp_path):
    (tmp_path / "corpus").mkdir()
    (tmp_path / "corpus/onnx-a.zip").write_text("half of a file")
    with zipfile.ZipFile(tmp_path / "corpus/onnx-b.zip", "w") as archive:
        archive.writestr("index.json", '{"schema": 2}')
    heard = []
    with notices.heard_by(lambda text, warning: heard.append(text)):
        assert corpus.mined("onnx", tmp_path) == []
    assert "onnx-a.zip" in heard[0]
    assert "needs a newer pytest-aifuzz" in heard[1]
    assert len(list((tmp_path / "corpus").iterdir())) == 2


def test_a_format_without_a_recorder_is_refused_with_the_libraries_that_have_one(tmp_path):
    (tmp_path / "test_it.py").touch()
    with pytest.raises(UsageError, match="valid choices: keras, onnx, torch, tvm"):
        find_files(tmp_path, "a third party's format")

"""TensorRT's real parser on what it declines and what it gets wrong, and the run phase on a stand-in for a GPU."""

import json

import ml_dtypes
import numpy as np
import onnx
import pytest
from folders import SUPPORT
from models import case_of

from pytest_aifuzz.compilers import tensorrt
from pytest_aifuzz.core import notices, registry
from pytest_aifuzz.core.errors import HarnessError, RemoteError
from pytest_aifuzz.core.outcome import Failed, Verdict
from pytest_aifuzz.oracles.compiler import Compiler

pytestmark = pytest.mark.needs("tensorrt_rtx")
NEG = case_of("(float[2] x) => (float[2] y) {y = Neg(x)}", x=[1, 2])


@pytest.mark.parametrize(
    ("text", "verdict", "words"),
    [
        (
            "(float[2] a, float[2,2,2] b) => (float[2,2] y) {y = MatMul(a, b)}",
            "crash",
            "reshape changes volume",
        ),
        ("(float16[2] x) => (float16[2] y) {y = Celu(x)}", "crash", "DIV must have same input types"),
        ("(float[2] x) => (float[2] y) {y = Hardmax(x)}", "unsupported", "at least 2 dimensions"),
        ("(uint8[2] x) => (uint8[2] y) <uint8 c = {3}> {y = Mul(x, c)}", "unsupported", "UInt8"),
        ("(float[2] x) => (int4[2] y) {y = Cast<to = 22>(x)}", "unsupported", "is not produced by"),
        # An assertion fails here too, but only after the limit was stated.
        (
            "(uint8[2] x) => (bool[2] y) {y = GreaterOrEqual(x, x)}",
            "unsupported",
            "requires inputs with type",
        ),
        ("(float[2,2] x) => (float y) {y = Det(x)}", "unsupported", "UNSUPPORTED_NODE"),
    ],
    ids=["MatMul", "Celu", "Hardmax", "Mul", "Cast", "GreaterOrEqual", "Det"],
)
def test_only_an_error_whose_cause_is_a_stated_limit_is_unsupported(command, tmp_path, text, verdict, words):
    model = case_of(text, 28 if "Celu" in text else 21).program
    model.ir_version = 10
    onnx.save(model, tmp_path / "a.onnx")
    result = json.loads(command("check", "a.onnx", "--compiler=tensorrt", "--json").out)
    assert result["verdict"] == verdict
    assert words in result["title"] + result["detail"]


@pytest.mark.parametrize(
    ("dtype", "nodes", "verdict"),
    [
        ("float", "y = OneHot(i, d, v)", "unsupported"),
        ("float", "e = Abs(d) y = OneHot(i, e, v)", "unsupported"),
        ("int64", "y = OneHot(i, d, v)", "pass"),
        # The same assertion fails, but not for the depth.
        ("float", "h = OneHot(i, three, v) e = Cast<to = 7>(d) s = Mul(e, i) y = Expand(h, s)", "crash"),
    ],
    ids=["input", "computed", "built all the same", "constant"],
)
def test_a_failure_for_a_run_time_depth_is_unsupported(command, tmp_path, dtype, nodes, verdict):
    constants = "<float[2] v = {1, 2}, int64 three = {3}>"
    case = case_of(f"(int64[1] i, {dtype} d) => (float[1,3] y) {constants} {{{nodes}}}", i=[1], d=3)
    onnx.save(case.program, tmp_path / "a.onnx")
    np.savez(tmp_path / "a.npz", **case.inputs)
    result = command("check", "a.onnx", "--inputs=a.npz", "--compiler=tensorrt", "--json")
    assert json.loads(result.out)["verdict"] == verdict


@pytest.fixture
def gpu(monkeypatch):
    from fake_gpu import Gpu

    return Gpu().install(monkeypatch)


@pytest.fixture
def compiler(gpu):
    return Compiler(registry.loaded("tensorrt"), trim=False)


@pytest.mark.parametrize(
    "case",
    [
        case_of("(double[3] x) => (double[3] y) {y = Neg(x)}", x=[1.5, -2, 3]),
        case_of("(float[2,2] x) => (float[2,2] y) {y = Neg(x)}", x=np.float32([[1, 2], [3, 4]]).T),
        case_of("(float16 x, bool[n] c) => (float16 y, bool[n] d) {y = Neg(x) d = Not(c)}", x=2, c=[1, 0, 0]),
        case_of("(float[0,2] x) => (float[0,2] y) {y = Neg(x)}", x=np.zeros((0, 2))),
        case_of(
            "(bfloat16[2] x) => (float[2] y) {y = Cast<to = 1>(x)}", x=np.array([1, 2], ml_dtypes.bfloat16)
        ),
        case_of("(float[4] x, int64[2] s) => (float[a,b] y) {y = Reshape(x, s)}", x=range(4), s=[2, 2]),
        case_of("(float[n] x) => (int64[1] s, float[n] y) {s = Shape(x) y = ConstantOfShape(s)}", x=[1, 2]),
    ],
    ids=["float64", "strided", "scalar", "empty", "bfloat16", "shape in", "shape out"],
)
@pytest.mark.parametrize("late_shapes", [False, True])
def test_an_engine_gets_its_inputs_and_gives_its_outputs(gpu, compiler, case, late_shapes):
    gpu.late_shapes = late_shapes
    for actual, expected in zip(compiler.run(case), case.expected, strict=True):
        assert (actual.shape, actual.tolist()) == (expected.shape, expected.tolist())
    assert gpu.cuda.buffers == {}


def test_the_script_runs_an_engine_as_the_driver_does(gpu):
    backend, scope = registry.loaded("tensorrt"), {}
    exec(backend.script(backend.pipelines(NEG)[0]), scope)
    scope.update(importlib=tensorrt.driver.importlib, _cuda=tensorrt.driver._cuda)
    assert np.array_equal(scope["run"](NEG.program.SerializeToString(), NEG.inputs), NEG.expected)
    assert gpu.configs[0].capabilities == [gpu.ComputeCapability.CURRENT]
    assert gpu.cuda.buffers == {}


def test_an_engine_is_built_for_this_gpu_and_without_lossy_shortcuts(gpu, compiler):
    compiler.check(NEG)
    (config,) = gpu.configs
    assert config.capabilities == [gpu.ComputeCapability.CURRENT]
    assert [config.get_flag(gpu.BuilderFlag.TF32), config.get_flag(gpu.BuilderFlag.STRICT_NANS)] == [
        False,
        True,
    ]


@pytest.mark.parametrize(
    "function",
    [
        "deserialize_cuda_engine",
        "create_execution_context",
        "set_input_shape",
        "set_tensor_address",
        "set_output_allocator",
        "execute_async_v3",
    ],
)
def test_a_call_that_fails_is_a_crash_with_its_message(gpu, compiler, function):
    gpu.refused, gpu.late_shapes = function, function == "set_output_allocator"
    with pytest.raises(Failed, match=f"Parameter check failed in {function}") as failed:
        compiler.check(NEG)
    assert (failed.value.failure.verdict, failed.value.failure.site.phase) == (Verdict.CRASH, "run")
    assert gpu.cuda.buffers == {}


def test_an_output_that_is_never_written_is_a_mismatch(gpu, compiler):
    gpu.idle = "Relu"
    with pytest.raises(Failed, match="never written"):
        compiler.check(case_of("(float[2] x) => (float[2] y) {y = Relu(x)}", x=[-1, -2]))


def test_a_full_gpu_is_no_crash(gpu, compiler):
    gpu.cuda.capacity = 4
    with pytest.raises(Failed, match="CUDA_ERROR_OUT_OF_MEMORY") as failed:
        compiler.check(NEG)
    assert failed.value.failure.verdict is Verdict.MEMORY


def test_a_gpu_that_cannot_be_built_for_is_no_finding(gpu, compiler):
    gpu.refused = "set_compute_capability"
    with pytest.raises(HarnessError, match="cannot use the GPU: set_compute_capability failed"):
        compiler.check(NEG)


def test_without_isolation_the_cases_after_a_fault_are_no_findings(gpu, compiler):
    gpu.faulting = "Neg"
    with pytest.raises(Failed, match="CUDA_ERROR_ILLEGAL_ADDRESS"):
        compiler.check(NEG)
    with pytest.raises(HarnessError, match="CUDA does not work in this process"):
        compiler.check(case_of("(float[2] x) => (float[2] y) {y = Abs(x)}", x=[1, 2]))


def test_after_a_fault_on_the_gpu_the_next_case_gets_a_new_process(project):
    project.pytester.makepyfile(fake_gpu=(SUPPORT / "fake_gpu.py").read_text())
    project.pytester.makeconftest("""
    import fake_gpu, pytest
    fake_gpu.Gpu().install(pytest.MonkeyPatch()).faulting = "Neg"
    """)
    project.write("""
    @aifuzz.stage("high", format="onnx", compilers=["tensorrt"], ops=["Neg", "Abs", "Relu"], dtypes=["float32"], examples=6)
    def test_it(case, compiler):
        with open("log", "a") as log:
            print(os.getpid(), "Neg" in ops(case), file=log)
        compiler.check(case)
    """)
    project.run()
    (finding,) = project.findings
    assert (finding["ops"], finding["flaky"]) == (["Neg"], False)
    assert "CUDA_ERROR_ILLEGAL_ADDRESS" in finding["title"]
    assert project.report["no_verdict"] == {}
    faults = [line for line in project.lines("log") if line.endswith("True")]
    assert len(set(faults)) == len(faults) > 1


def test_a_gpu_that_runs_no_trivial_model_is_named_and_not_used(monkeypatch):
    class Elsewhere:
        def __init__(self, *_, **__):
            self.close = lambda: None

        def call(self, function, *_, **__):
            if function == "run":
                raise RemoteError("compute capability 9.0 is not supported")
            return True

    monkeypatch.setattr(tensorrt, "CDLL", lambda name: None)
    monkeypatch.setattr(tensorrt, "RemoteInterpreter", Elsewhere)
    heard = []
    with notices.heard_by(lambda text, warning: heard.append(text)):
        (pipeline,) = registry.loaded("tensorrt").pipelines(NEG)
    assert not pipeline.runs
    assert "no engine is run: RemoteError: compute capability 9.0" in heard[0]

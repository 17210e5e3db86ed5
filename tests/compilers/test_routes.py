"""Each way from a library into a compiler, with the real ones."""

import json
import subprocess
import sys

import numpy as np
import pytest
from calls import call_of, floats, saved

OPTIMISERS = ("onnxoptimizer", "onnxscript", "onnxsim", "onnxslim")
pytestmark = pytest.mark.needs(
    "torch", "keras", "onnxruntime", "tvm", "openvino", "tensorrt_rtx", *OPTIMISERS
)

ROUTES = {
    "onnx": {"onnxruntime": "unoptimised"}
    | dict.fromkeys(("tvm", "openvino", "tensorrt", *OPTIMISERS), "default"),
    "torch": {
        "onnxruntime": "unoptimised",
        "tensorrt": "default",
        "tvm": "exported program, fx",
        "openvino": "TorchScript, exported program",
        "inductor": "default",
    },
    "keras": {
        "onnxruntime": "unoptimised",
        "tensorrt": "default",
        "tvm": "exported program",
        "openvino": "TorchScript",
    },
}
OPERATORS = {"onnx": "Sigmoid", "torch": "torch.sigmoid", "keras": "keras.ops.sigmoid"}


@pytest.mark.parametrize("format", ROUTES)
def test_every_route_runs_an_operator_and_gets_its_result(project, format):
    project.write(f"""
        recorded = aifuzz.strategies.operators(format={format!r}, ops=[{OPERATORS[format]!r}], dtypes=["float32"], vary=False)

        @aifuzz.stage("load", format={format!r}, strategy=recorded, examples=2)
        def test_route(case, compiler, monkeypatch):
            run = compiler._backend.run

            def logged(case, pipeline, trace):
                outputs = run(case, pipeline, trace)
                with open("ran", "a") as log:
                    print(compiler.name, pipeline.name, sep=": ", file=log)
                return outputs

            monkeypatch.setattr(compiler._backend, "run", logged)
            compiler.check(case)
    """)
    project.run("-W", "error").assert_outcomes(passed=len(ROUTES[format]))
    wanted = {
        f"{compiler}: {name}" for compiler, names in ROUTES[format].items() for name in names.split(", ")
    }
    assert (
        set(project.lines("ran")) - {f"onnxruntime: {name}" for name in ("optimised", "saved", "lossy")}
        == wanted
    )
    assert project.report["operators"] == {
        name: {OPERATORS[format]: {"passed": 2}} for name in ROUTES[format]
    }


def without_us(script):
    blocked = (
        "import sys, runpy; sys.modules.update(aifuzz=None, pytest_aifuzz=None); runpy.run_path(sys.argv[1])"
    )
    return subprocess.run([sys.executable, "-c", blocked, script], capture_output=True, text=True)


REAL_BUGS = {
    "tvm, exported program": (lambda: call_of("torch.any", np.array([[0, 2], [0, 0]]), dim=1), "wrong dtype"),
    "tvm, fx": (lambda: call_of("torch.var", floats(4, 5), dim=0, correction=2), "wrong values"),
    "openvino, TorchScript": (
        lambda: call_of("torch.nn.Softplus", floats(3, 4), init={"beta": 3}),
        "wrong values",
    ),
    "openvino, exported program": (
        lambda: call_of("torch.squeeze", floats(3, 1), 0),
        "Can not clone with new dims",
    ),
}


@pytest.mark.parametrize("route", REAL_BUGS)
def test_a_real_bug_is_shrunk_and_its_reproducer_is_plain_torch(command, tmp_path, route):
    (compiler, pipeline), (make, message) = route.split(", "), REAL_BUGS[route]
    assert command("shrink", *saved(make(), tmp_path), "--compiler", compiler).status == 1
    (folder,) = (tmp_path / ".aifuzz/findings").iterdir()
    finding = json.loads((folder / "finding.json").read_text())
    assert finding["format"] == "torch"
    assert message in finding["failure"]["message"]
    assert finding["failure"]["place"]["pipeline"]["name"] == pipeline
    run = without_us(folder / "repro.py")
    assert run.returncode == 1
    if finding["verdict"] == "mismatch":
        assert ("Traceback" in run.stderr, "expected" in run.stdout) == (False, True), run.stderr
    else:
        assert message in run.stderr


def planted(project, format, compiler, ops, condition):
    project.write(f"""
        from pytest_aifuzz.core.case import definition
        from pytest_aifuzz.core.registry import load_backend

        kind = type(load_backend({compiler!r}))
        run = kind.run

        def faulty(self, case, pipeline, trace):
            outputs = run(self, case, pipeline, trace)
            return spoilt(outputs) if {condition} else outputs

        kind.run = faulty

        @aifuzz.stage("load", format={format!r}, compilers=[{compiler!r}], ops={ops!r}, dtypes=["float32"], examples=4)
        def test_planted(case, compiler):
            assert case.format == {format!r}
            compiler.check(case)
    """)
    project.run()


def test_a_bug_behind_the_onnx_exporter_is_one_onnx_finding(project):
    ops = ["torch.sigmoid", "torch.nn.Sigmoid"]
    planted(project, format="torch", compiler="onnxruntime", ops=ops, condition='"Sigmoid" in ops(case)')
    (finding,) = project.findings
    assert (finding["format"], finding["ops"], finding["sightings"]) == ("onnx", ["Sigmoid"], 4)
    assert "torch" not in (project.folders[0] / "repro.py").read_text()
    project.run(f"--aifuzz-replay={finding['id']}").assert_outcomes(failed=1, deselected=1)
    assert [each["id"] for each in project.findings] == [finding["id"]]


def test_operators_that_contain_a_faulty_one_are_one_finding(project):
    ops = ["torch.tanh", "torch.nn.functional.tanhshrink", "torch.nn.Tanhshrink"]
    planted(
        project,
        format="torch",
        compiler="openvino",
        ops=ops,
        condition='"tanh" in definition(case).target.lower()',
    )
    (finding,) = project.findings
    assert finding["ops"] in (["torch.tanh"], ["torch.ops.aten.tanh.default"])
    assert sum("failed" in counts for counts in project.report["operators"]["openvino"].values()) > 1


def test_a_keras_reproducer_is_plain_keras_and_passes_without_the_bug(project):
    condition = 'case.format == "keras"'
    planted(project, format="keras", compiler="openvino", ops=["keras.ops.sigmoid"], condition=condition)
    (folder,) = project.folders
    assert "keras.ops.sigmoid(" in (folder / "repro.py").read_text()
    run = without_us(folder / "repro.py")
    assert run.returncode == 0, run.stderr


def test_inductor_is_blamed_and_not_the_layers_before_it(project):
    condition = '"Inductor" not in pipeline.disabled'
    planted(project, format="torch", compiler="inductor", ops=["torch.neg"], condition=condition)
    assert [finding["blame"] for finding in project.findings] == [["Inductor"]]


EXPORTER_FAULTS = {
    "No ONNX function found": lambda: call_of("torch.special.airy_ai", floats(3)),
    "gives wrong values": lambda: call_of(
        "torch.nn.functional.avg_pool2d", floats(1, 1, 4, 4), 2, divisor_override=1
    ),
}


@pytest.mark.parametrize("reason", EXPORTER_FAULTS)
def test_a_fault_of_the_exporter_is_not_the_compilers(command, tmp_path, reason):
    run = command("check", *saved(EXPORTER_FAULTS[reason](), tmp_path), "--compiler=onnxruntime", "--json")
    result = json.loads(run.out)
    assert (run.status, result["verdict"]) == (125, "export failed")
    assert result["title"].startswith("torch's export (onnx)")
    assert reason in result["title"]


@pytest.mark.parametrize("fault", ["ctypes.string_at(0)", "1 / 0", "torch.nn.Sigmoid()"])
def test_an_exporter_that_dies_fails_or_changes_the_program_gives_no_finding(project, fault):
    project.write(f"""
        import torch

        @aifuzz.stage("load", format="torch", compilers=["openvino"], ops=["torch.neg"], dtypes=["float32"], examples=2)
        def test_fuzz(case, compiler):
            trace, export = torch.jit.trace, torch.export.export
            torch.jit.trace = lambda model, *args, **kwargs: trace({fault}, *args, **kwargs)
            torch.export.export = lambda model, args, **kwargs: export({fault}, args)
            compiler.check(case)
    """)
    result = project.run()
    assert project.findings == []
    assert project.report["no_verdict"] == {"export failed": 2}
    assert list(project.report["export_failures"]) == ["torch.neg"]
    result.stdout.fnmatch_lines(["*no case was judged*"])


def test_a_torch_route_runs_in_another_interpreter(command, tmp_path):
    arguments = saved(call_of("torch.nn.Softplus", floats(3, 4), init={"beta": 3}), tmp_path)
    run = command("check", *arguments, "--compiler=openvino", f"--python={sys.executable}", "--json")
    assert (json.loads(run.out)["verdict"], json.loads(run.out)["pipeline"]) == ("mismatch", "TorchScript")


def test_a_bug_on_one_route_does_not_hide_one_on_the_next(project):
    project.write("""
        from pytest_aifuzz.compilers.openvino import OpenVino

        run = OpenVino.run

        def faulty(self, case, pipeline, trace):
            run(self, case, pipeline, trace)
            raise RuntimeError(f"planted in {pipeline.name}")

        OpenVino.run = faulty

        @aifuzz.stage("load", format="torch", compilers=["openvino"], ops=["torch.neg"], dtypes=["float32"], examples=1)
        def test_planted(case, compiler):
            compiler.check(case)
    """)
    project.run()
    found = {(f["title"].rpartition("planted in ")[2], f["flaky"]) for f in project.findings}
    assert found == {("TorchScript", False), ("exported program", False)}


@pytest.mark.parametrize("python", [[], [f"--python={sys.executable}"]], ids=["here", "elsewhere"])
def test_a_finding_that_names_no_operator_is_not_run(command, tmp_path, python):
    command("shrink", *saved(call_of("torch.squeeze", floats(3, 1), 0), tmp_path), "--compiler=openvino")
    (path,) = tmp_path.glob(".aifuzz/findings/*/program.json")
    change = {"target": "torch.save", "args": [{"tensor": "x0"}, "written"]}
    path.write_text(json.dumps(json.loads(path.read_text()) | change))
    run = command("replay", *python)
    assert (run.status, "torch.save is not an operator" in run.out) == (125, True)
    assert not (tmp_path / "written").exists()


@pytest.mark.parametrize("compiler", ["/nonexistent/g++", "false"])
def test_a_broken_toolchain_is_not_inductors_fault(command, tmp_path, monkeypatch, compiler):
    monkeypatch.setenv("CXX", compiler)
    run = command("check", *saved(call_of("torch.abs", floats(3)), tmp_path), "--compiler=inductor")
    assert run.status == 125
    assert "inductor needs the C++ compiler" in run.err or "cannot build even a trivial program" in run.err

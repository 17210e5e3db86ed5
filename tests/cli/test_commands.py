"""`aifuzz check`, `shrink`, `replay` and `doctor`."""

import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest
from folders import TESTS
from models import case_of, long_model

from pytest_aifuzz.cli import main
from pytest_aifuzz.programs.onnx.user_models import storage

CASES = TESTS / "cases"
RELU_CLIP = CASES / "ort_relu_clip_f64.onnxtxt"
ORT = ("--compiler", "onnxruntime")
pytestmark = pytest.mark.needs("onnxruntime")


@pytest.fixture
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    text = "(float[N,2] x) => (float[N,2] y) <float[2] w = {1, 2}> {y = Add(x, w)}"
    model = case_of(text).program
    model.graph.initializer[0].CopyFrom(onnx.numpy_helper.from_array(np.float32([1, 2]), "w"))
    onnx.save(model, "good.onnx")
    Path("truncated.onnx").write_bytes(Path("good.onnx").read_bytes()[:-20])
    Path("empty.onnx").touch()
    onnx.save(case_of("(float x) => (int32 y) {y = Relu(x)}").program, "invalid.onnx")
    Path("garbled.onnxtxt").write_text("g (float x) => {")
    Path("deep.onnxtxt").write_text("g (" + "seq(" * 100_000)
    with open("huge.onnx", "wb") as file:
        file.truncate(storage.MAX_MODEL_BYTES + 1)
    os.mkdir("inner")
    onnx.save(model, "inner/external.onnx", save_as_external_data=True, location="weights", size_threshold=0)
    model.graph.initializer[0].external_data[0].value = "../good.onnx"
    Path("inner/escaping.onnx").write_bytes(model.SerializeToString())
    np.savez("name.npz", z=np.ones((1, 2), "float32"))
    np.savez("shape.npz", x=np.ones((1, 3), "float32"))
    np.savez("dtype.npz", x=np.full((1, 2), 1e300))
    np.savez("pickled.npz", x=np.array([{}], object))
    Path("aifuzz-known.toml").write_text("[[issue")


@pytest.mark.usefixtures("files")
@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("absent.onnx", "No such file"),
        ("truncated.onnx", "cannot read truncated.onnx as an ONNX model"),
        ("empty.onnx", "it is empty"),
        ("invalid.onnx", "elem type differs"),
        ("garbled.onnxtxt", "ParseError at position"),
        ("deep.onnxtxt", "nest deeper than the limit"),
        ("huge.onnx", "larger than the limit"),
        ("inner/escaping.onnx", "lies outside the model's folder"),
        ("good.onnx --inputs name.npz", "takes the inputs ['x'], but those given are ['z']"),
        ("good.onnx --inputs shape.npz", "must have the shape [1, 2], but has [1, 3]"),
        ("good.onnx --inputs dtype.npz", "must be float32, which cannot hold its values of float64"),
        ("good.onnx --inputs pickled.npz", "pickled objects"),
        ("good.onnx --inputs good.onnx", "as an .npz file"),
        ("good.onnx --python /no/python", "does not exist"),
        ("good.onnx --python /bin/false", "cannot run onnxruntime with the interpreter /bin/false"),
        ("good.onnx --option levels=most", "valid choices: all, basic, extended"),
        ("good.onnx --option providers=Mine", "unknown provider 'Mine'"),
        ("good.onnx --pass Magic", "unknown pass 'Magic'"),
    ],
)
@pytest.mark.parametrize("name", ["check", "shrink"])
def test_bad_input_exits_2_with_the_cause(capsys, name, arguments, cause):
    assert main([name, *arguments.split(), *ORT]) == 2
    assert cause in capsys.readouterr().err


@pytest.mark.slow
@pytest.mark.usefixtures("files")
def test_external_data_and_symbolic_shapes_work_and_a_broken_known_file_does_not(command):
    printed = f"pass\nwith N=1\nwith N=2\nwith N=3\nonnxruntime {version()}\n"
    assert command("check", "inner/external.onnx", *ORT)[:2] == (0, printed)
    assert command("known", "add", "--all").status == 2


@pytest.mark.slow
def test_a_reader_that_has_gone_changes_no_exit_status():
    reading, writing = os.pipe()
    os.close(reading)
    with open(writing, "wb") as pipe:
        command = [sys.executable, "-m", "aifuzz", "check", RELU_CLIP, *ORT]
        run = subprocess.run(command, stdout=pipe, stderr=subprocess.PIPE, text=True)
    assert (run.returncode, run.stderr) == (1, "")


def version():
    return pytest.importorskip("onnxruntime").__version__


def test_text_as_people_save_it_with_drawn_inputs(command, tmp_path):
    (tmp_path / "M.ONNXTXT").write_text(
        "\n" + RELU_CLIP.read_text() + "\n\n", encoding="utf-8-sig", newline="\r\n"
    )
    run = command("check", "M.ONNXTXT", "--compiler", "ONNXRuntime")
    assert run.status == 1
    assert "blamed on FuseReluClip" in run.out


def test_passes_and_levels_choose_what_runs(command):
    assert command("check", RELU_CLIP, *ORT, "--pass", "ConvBNFusion").status == 0
    result = json.loads(
        command("check", RELU_CLIP, *ORT, "--pass=FuseReluClip", "--option=levels=basic", "--json").out
    )
    assert (result["pipeline"], result["blame"]) == ("basic", ["FuseReluClip"])


def test_shrink_takes_200_nodes_to_the_trigger_and_replay_follows_it(command, tmp_path, old_python):
    onnx.save(long_model(200), tmp_path / "long.onnx")
    run = command("shrink", "long.onnx", *ORT)
    assert run.status == 1
    assert "blamed on FuseReluClip; shrunk from 200 to 2 nodes" in run.out
    (folder,) = (tmp_path / ".aifuzz/findings").iterdir()
    report = (folder / "issue.md").read_text()
    for part in ("= Clip (", f"onnxruntime {version()}", "blamed on FuseReluClip", "```python"):
        assert part in report
    assert command("shrink", folder.name).status == 1
    assert command("replay").status == 1

    fixed = CASES / "ort_gemm_identity_transpose.onnxtxt"
    assert command("shrink", fixed, *ORT).status == 0
    assert command("shrink", fixed, *ORT, "--python", old_python, "--dir", "old").status == 1
    assert "still fails" in command("replay", "--dir", "old", "--python", old_python).out
    run = command("replay", "--dir", "old")
    assert (run.status, "no longer fails" in run.out) == (0, True)


@pytest.mark.slow
def test_hostile_names_stay_text(command, tmp_path):
    model = onnx.parser.parse_model(RELU_CLIP.read_text())
    name = '../"""\n```\'); open("pwned", "w") #<b>'
    model.graph.input[0].name = model.graph.node[0].input[0] = model.graph.name = name
    onnx.save(model, tmp_path / "model.onnx")
    assert command("shrink", "model.onnx", *ORT).status == 1
    (folder,) = (tmp_path / ".aifuzz/findings").iterdir()
    run = subprocess.run([sys.executable, folder / "repro.py"], cwd=tmp_path, capture_output=True, text=True)
    assert "Unexpected data type" in run.stderr
    assert not (tmp_path / "pwned").exists()
    assert "````text" in (folder / "issue.md").read_text()
    assert command("replay").status == 1


def test_the_suite_runs_an_old_release_in_its_own_interpreter(project, old_python):
    project.run(
        *("--pyargs", "aifuzz.suite", "--aifuzz-compiler=onnxruntime", "--aifuzz-pass=GemmTransposeFusion"),
        *(f"--aifuzz-python=onnxruntime={old_python}", "--aifuzz-examples=120"),
    )
    assert project.report["passes_fired"]["onnxruntime"]["GemmTransposeFusion"] > 20
    finding = next(f for f in project.findings if f["blame"] == ["GemmTransposeFusion"])
    assert "onnxruntime 1.20.1" in Path(finding["path"], "issue.md").read_text()


@pytest.mark.needs("tvm", "openvino", "tensorrt_rtx", "torch", "onnxsim", "onnxslim", "onnxoptimizer")
@pytest.mark.cold
def test_doctor_proves_every_compiler(command):
    run = command("doctor")
    assert run.status == 0, run.out
    assert run.out.count("ok     a segfault is caught") == run.out.count("ok     a hang is caught") == 9


def test_doctor_catches_a_crash_in_another_interpreter_too(command, old_python):
    run = command("doctor", *ORT, "--python", old_python)
    assert (run.status, run.out.splitlines()[0]) == (0, "onnxruntime: onnxruntime 1.20.1")


@pytest.mark.needs("tvm")
def test_the_wrong_tvm_ffi_is_a_broken_installation_and_no_finding(project, command, monkeypatch):
    record = project.path / "apache_tvm_ffi-0.1.16.dist-info"
    record.mkdir()
    (record / "METADATA").write_text("Metadata-Version: 2.1\nName: apache-tvm-ffi\nVersion: 0.1.16\n")
    monkeypatch.setenv("PYTHONPATH", str(project.path))
    hint = "crashes with apache-tvm-ffi 0.1.16; run: pip install apache-tvm-ffi==0.1.14.post1"
    run = command("doctor", "--compiler", "tvm")
    assert (run.status, hint in run.out) == (125, True)
    result = project.run(
        "--pyargs", "aifuzz.suite", "--aifuzz-stage=high", "--aifuzz-format=onnx", "--aifuzz-compiler=tvm"
    )
    assert (result.ret, hint in result.stdout.str(), project.findings) == (1, True, [])

"""Faults that show only at real sizes, or when a compiled model is run as in production."""

import json
import subprocess
import sys

import numpy as np
import onnx
import pytest

import aifuzz
from pytest_aifuzz.core.context import RunContext
from pytest_aifuzz.core.format import format_of
from pytest_aifuzz.core.pipeline import OTHER_SIZES, SECOND_RUN
from pytest_aifuzz.core.registry import load_backend
from pytest_aifuzz.oracles.pipeline_runner import PipelineRunner
from pytest_aifuzz.oracles.production import plan_for
from pytest_aifuzz.remote.reuse import Overwritten, run_in_turn

#: A module that breaks ONNX Runtime in whichever process imports it.
FAULT = """
import onnxruntime

run = onnxruntime.InferenceSession.run

def faulty(self, names, feed, *arguments):
    outputs = run(self, names, feed, *arguments)
    sizes = vars(self).setdefault("sizes", [])
    sizes.append([x.shape for x in feed.values()])
    threads = self.get_session_options().intra_op_num_threads
    if {condition}:
        {harm}
    return outputs

onnxruntime.InferenceSession.run = faulty
"""
TEST = """
import fault

@aifuzz.stage("high", format="onnx", compilers=["onnxruntime"], ops=["Abs"], dtypes=["float32"], examples={examples})
def test_it(case, compiler):
    compiler.check(case)
"""
WRONG = "outputs[0] = outputs[0] * 2 + 1"


def planted(project, condition, harm=WRONG, examples=4):
    """Return the one finding of a run, after checking that its reproducer shows the fault and only that."""
    project.pytester.makepyfile(fault=FAULT.format(condition=condition, harm=harm))
    project.write(TEST.format(examples=examples))
    assert project.run().ret == 1
    (folder,) = project.folders
    with_fault = "import fault, runpy, sys; runpy.run_path(sys.argv[1])"
    statuses = [
        subprocess.run([sys.executable, *how, folder / "repro.py"], cwd=project.path, timeout=60).returncode
        for how in (["-c", with_fault], [])
    ]
    assert statuses == [1, 0]
    return json.loads((folder / "finding.json").read_text())


@pytest.mark.slow
@pytest.mark.needs("onnxruntime")
@pytest.mark.parametrize(
    ("condition", "examples", "need"),
    [
        ("threads > 1", 4, "only on several threads; one thread is right"),
        ("len(sizes) == 2", 4, "only when one compiled model is run again; the first run is right"),
        (
            "sizes[-1] != sizes[0]",
            30,
            "only when one compiled model is run with changing sizes; one size is right",
        ),
    ],
)
def test_a_fault_under_one_condition_is_found_and_needs_just_that(project, condition, examples, need):
    finding = planted(project, condition, examples=examples)
    assert [phrase for phrase in finding["needs"] if "symbolic" not in phrase] == [need]
    assert not finding["flaky"]


@pytest.mark.slow
@pytest.mark.needs("onnxruntime")
def test_a_race_is_flaky_and_has_its_rate(project):
    finding = planted(project, "threads > 1 and len(sizes) % 2 == 0 and sizes[0] == sizes[-1]")
    assert finding["flaky"]
    assert 0 < finding["failure"]["wrong_runs"] < finding["failure"]["runs"]
    assert any(phrase.startswith("a race: ") for phrase in finding["needs"])


@pytest.mark.slow
@pytest.mark.needs("onnxruntime")
def test_a_run_that_writes_to_its_input_is_a_wrong_result(project):
    finding = planted(project, "len(sizes) > 1", "[x.fill(7) for x in feed.values()]")
    assert (finding["verdict"], finding["failure"]["message"]) == ("mismatch", "a run overwrites its input")


@pytest.mark.slow
@pytest.mark.needs("onnxruntime")
def test_a_fault_in_the_remainder_of_a_long_axis_shrinks_to_the_least_such_axis(project):
    finding = planted(project, "any(n >= 64 and n % 8 for y in outputs[:1] for n in y.shape)", examples=30)
    assert "only with a long axis, here of 65; a short one is right" in finding["needs"]


@pytest.mark.slow
@pytest.mark.needs("onnxruntime")
def test_a_large_case_that_is_merely_slow_is_no_hang(project):
    project.write("""
    @aifuzz.stage("high", format="onnx", ops=["Abs"], elements=(20_000, 30_000), examples=1)
    def test_slow(case):
        time.sleep(max(x.size for x in case.inputs.values()) / 25_000)

    @aifuzz.stage("high", format="onnx", ops=["Abs"], elements=(20_000, 30_000), examples=1)
    def test_stuck(case):
        time.sleep(100)
    """)
    project.run("--aifuzz-timeout=0.4").assert_outcomes(passed=1, failed=1)
    assert [(f["verdict"], f["title"].split()[0]) for f in project.findings] == [("hang", "test_stuck")]


def test_an_output_that_a_later_run_overwrites_is_noticed():
    shared = np.zeros(2)

    def execute(inputs):
        shared[:] = inputs["x"]
        return lambda: [shared]

    with pytest.raises(Overwritten, match="output of the run before"):
        run_in_turn(execute, {"x": np.ones(2)}, [{"x": np.full(2, 5.0)}], [1, 0], 0, 0)


def case_of(graph, **inputs):
    return aifuzz.Case(onnx.parser.parse_model(f'<ir_version: 8, opset_import: ["": 18]> g {graph}'), inputs)


BATCH = case_of(
    "(float[n,3] x) => (float[n,3] y) <float[3] b = {1,2,3}> {s = Add(x, b) y = Relu(s)}",
    x=np.arange(12, dtype="float32").reshape(4, 3),
)


def test_other_sizes_are_only_those_that_the_model_takes():
    sizes = [other.inputs["x"].shape for other in format_of(BATCH).with_other_sizes(BATCH)]
    assert sizes == [(2, 3), (9, 3)]
    pinned = case_of(
        "(float[n] x) => (float[n] y) <float[4] b = {1,2,3,4}> {y = Add(x, b)}", x=np.ones(4, "float32")
    )
    assert format_of(pinned).with_other_sizes(pinned) == []


def test_an_extent_that_is_a_sum_of_others_follows_them():
    case = case_of(
        '(float[past] a, float[new] b, float["past + new"] mask) => (float[total] y) '
        "{c = Concat <axis = 0> (a, b) y = Mul(c, mask)}",
        **{name: np.ones(size, "float32") for name, size in (("a", 4), ("b", 1), ("mask", 5))},
    )
    others = format_of(case).with_other_sizes(case)
    assert [[x.size for x in other.inputs.values()] for other in others] == [[2, 1, 3], [9, 3, 12]]


def test_other_values_never_make_the_model_trap():
    case = case_of(
        "(int32[2] x, int32[2] z) => (int32[2] y) {d = Sub(z, x) y = Div(x, d)}",
        x=np.array([5, 5], "int32"),
        z=np.array([4, 4], "int32"),
    )
    assert format_of(case).with_other_values(case) is None


@pytest.mark.slow
@pytest.mark.parametrize(
    "name", [pytest.param(name, marks=pytest.mark.needs(name)) for name in ("onnxruntime", "openvino", "tvm")]
)
def test_each_compiler_runs_under_all_its_conditions_as_its_script_does(name, run_module, tmp_path):
    (tmp_path / "drive.py").write_text(
        f"import runpy; runpy.run_path({__file__!r})['check_all_conditions']({name!r})"
    )
    run = run_module("drive", cwd=tmp_path)
    assert run.returncode == 0, run.stderr


def check_all_conditions(name):
    """This starts threads, so it gets a process of its own."""
    backend = load_backend(name)
    backend.load()
    conditions = tuple(backend._conditions(BATCH))
    assert {OTHER_SIZES, SECOND_RUN} < set(conditions)
    pipeline, plan = backend._production(BATCH, conditions), plan_for(BATCH, conditions, fast=True)
    scope = {}
    exec(backend._production_script(BATCH, pipeline), scope)
    execute = scope["compiled"](BATCH.program.SerializeToString(), BATCH.inputs)
    ours = PipelineRunner(backend, RunContext()).run_in_turn(BATCH, pipeline, plan)
    for (((output,), count),) in (ours, run_in_turn(execute, *plan)):
        np.testing.assert_array_equal(output, BATCH.expected[0])
        assert count >= 4

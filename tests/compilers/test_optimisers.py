"""The four ONNX optimisers: firing, blame, the judging of a result, and reproducers."""

import json
import subprocess
import sys
from functools import cache

import numpy as np
import onnx
import pytest
from models import case_of
from msgspec.structs import replace

import aifuzz
from pytest_aifuzz.compilers.optimisers.firing import changing_passes
from pytest_aifuzz.core import registry
from pytest_aifuzz.core.backend import Setup
from pytest_aifuzz.core.context import RunContext
from pytest_aifuzz.core.errors import Unevaluable
from pytest_aifuzz.core.format.value_classes import SATURATED
from pytest_aifuzz.core.outcome import Verdict
from pytest_aifuzz.core.settings import Limits
from pytest_aifuzz.core.target import FuzzTarget
from pytest_aifuzz.oracles.compiler import Compiler
from pytest_aifuzz.oracles.verdicts import judge
from pytest_aifuzz.triage.second_opinion import SecondOpinion

NAMES = ("onnxoptimizer", "onnxsim", "onnxslim", "onnxscript")
DEFAULT = aifuzz.Pipeline("default")
X = np.arange(6).reshape(2, 3)
PLAIN = case_of("(float[2,3] x) => (float[2,3] y) {y = Abs(x)}", x=X)
TRANSPOSES = case_of(
    "(float[2,3,1] x) => (float[3,1,2] y) {a = Transpose<perm=[1,0,2]>(x) y = Transpose<perm=[0,2,1]>(a)}",
    x=X[..., None],
)
CONSTANTS = case_of("(float[2,3] x) => (float[2,3] y) <float[1] c = {2}> {d = Neg(c) y = Mul(x, d)}", x=X)
TIMES_ONE = case_of("(float[2,3] x) => (float[2,3] y) <float c = {1}> {a = Mul(c, x) y = Abs(a)}", x=X)


def on(name, *values):
    return pytest.param(name, *values, marks=pytest.mark.needs(name))


EACH = [on(name) for name in NAMES]
backend_of = cache(registry.loaded)


def optimised(backend, case, disabled=()):
    trace = RunContext()
    model = backend.optimise(case, replace(DEFAULT, disabled=disabled), trace)
    return [node.op_type for node in model.graph.node], set(trace.observations.fired.get("", ()))


def outcome_of(backend, case):
    return judge(Compiler(backend).check, case, RunContext())


@pytest.mark.slow
@pytest.mark.parametrize("name", EACH)
def test_it_conforms(name):
    aifuzz.testing.check_backend(type(backend_of(name)))


@pytest.mark.parametrize("name", EACH)
def test_nothing_fires_where_there_is_nothing_to_do(name):
    assert optimised(backend_of(name), PLAIN)[1] - {"NameFixPass"} == set()


@pytest.mark.parametrize(
    ("name", "case", "expected"),
    [
        on("onnxoptimizer", TRANSPOSES, "fuse_consecutive_transposes"),
        on("onnxoptimizer", TIMES_ONE, "eliminate_nop_with_unit"),
        on("onnxsim", TRANSPOSES, "fuse_consecutive_transposes"),
        on("onnxsim", CONSTANTS, "constant_folding"),
        on("onnxslim", TRANSPOSES, "EliminationTranspose"),
        on("onnxslim", CONSTANTS, "constant_folding"),
        on("onnxslim", TIMES_ONE, "dead_node_elimination"),
        on("onnxscript", TRANSPOSES, "TransposeTranspose"),
        on("onnxscript", CONSTANTS, "FoldConstantsPass"),
        on("onnxscript", TIMES_ONE, "mul_by_1_rule"),
    ],
)
def test_a_pass_is_seen_to_fire_and_can_be_left_out(name, case, expected):
    backend = backend_of(name)
    ops, fired = optimised(backend, case)
    assert (len(ops), expected in fired, expected in backend.passes(DEFAULT)) == (1, True, True)
    ops, fired = optimised(backend, case, (expected,))
    assert (len(ops), expected in fired) == (2, False)


@pytest.mark.parametrize("name", [on("onnxoptimizer"), on("onnxsim")])
def test_a_pass_that_matches_and_backs_out_has_not_fired(name):
    assert "eliminate_nop_with_unit" not in optimised(backend_of(name), CONSTANTS)[1]


def test_the_search_for_passes_that_fire_takes_few_runs():
    passes, runs = [f"p{i}" for i in range(64)], []

    def result_without(left_out):
        runs.append(left_out)
        return {"p3", "p40"}.difference(left_out)

    assert (changing_passes(passes, result_without), len(runs)) == (["p3", "p40"], 13)


def returning(text):
    return lambda model, *_, **__: case_of(text).program


BROKEN = {
    "the result is not a valid program": "(float[n,3] x) => (float[n,3] y) {y = Abs(z)}",
    "the result gives other outputs": "(float[n,3] x) => (float[n,3] z) {z = Abs(x)}",
    "the result takes other inputs": "(float[2,3] x) => (float[2,3] y) {y = Abs(x)}",
    "the result has undefined behaviour": "(float[n,3] x) => (float[5,3] y) {y = Abs(x)}",
    "wrong values": "(float[n,3] x) => (float[n,3] y) {y = Neg(x)}",
}


@pytest.mark.needs("onnxoptimizer")
@pytest.mark.parametrize("message", BROKEN)
def test_a_broken_result_fails_both_the_check_and_the_script(monkeypatch, message):
    backend, case = backend_of("onnxoptimizer"), case_of("(float[n,3] x) => (float[n,3] y) {y = Abs(x)}", x=X)
    scope = {}
    exec(backend.script(DEFAULT), scope)

    def script_passes():
        try:
            return np.array_equal(scope["run"](case.program.SerializeToString(), case.inputs), case.expected)
        except (ValueError, onnx.checker.ValidationError):
            return False

    assert (outcome_of(backend, case).verdict, script_passes()) == (Verdict.PASS, True)
    monkeypatch.setattr("onnxoptimizer.optimize", returning(BROKEN[message]))
    assert (outcome_of(backend, case).failure.message, script_passes()) == (message, False)


@pytest.mark.parametrize("name", EACH)
def test_an_unused_input_may_go(name):
    case = case_of("(float[2,3] x, float[1] unused) => (float[2,3] y) {y = Abs(x)}", x=X, unused=[1])
    assert outcome_of(backend_of(name), case).verdict is Verdict.PASS


@pytest.mark.parametrize(
    ("name", "verdict"),
    [on("onnxsim", Verdict.UNSUPPORTED), on("onnxslim", Verdict.UNSUPPORTED), on("onnxscript", Verdict.PASS)],
)
def test_overriding_a_default_is_declined_by_those_that_freeze_it(name, verdict):
    case = case_of(
        "(float[1] x, float[1] c) => (float[1] y) <float[1] c = {2}> {y = Add(x, c)}", x=[1], c=[5]
    )
    assert outcome_of(backend_of(name), case).verdict is verdict


@pytest.mark.parametrize("name", [on("onnxsim"), on("onnxslim")])
def test_a_wrong_constant_from_onnx_runtime_is_no_finding(monkeypatch, name):
    import onnxruntime

    run = onnxruntime.InferenceSession.run
    monkeypatch.setattr(onnxruntime.InferenceSession, "run", lambda *a, **k: [y + 1 for y in run(*a, **k)])
    outcome = outcome_of(backend_of(name), CONSTANTS)
    assert (outcome.verdict, "ONNX Runtime" in outcome.reason) == (Verdict.UNDEFINED, True)


@pytest.mark.needs("onnxscript")
def test_a_wrong_constant_is_onnxscripts_fault_only_if_the_evaluator_is_right(monkeypatch):
    from onnx.reference import ReferenceEvaluator
    from onnxscript.optimizer import _constant_folding

    monkeypatch.setattr(_constant_folding._reference_evaluator, "evaluate", lambda *_: np.ones(1, "float32"))
    assert outcome_of(backend_of("onnxscript"), CONSTANTS).verdict is Verdict.MISMATCH
    monkeypatch.setattr(ReferenceEvaluator, "run", lambda *_: [np.ones(1, "float32")])
    assert outcome_of(backend_of("onnxscript"), CONSTANTS).verdict is Verdict.UNDEFINED


@pytest.mark.needs("onnxslim")
def test_a_wrong_shape_from_onnxs_own_inference_is_no_finding():
    text = """(float[1] a, float[2] b) => (float[1] y, float[2] z) <int32 i = {0}, int32 j = {1}> {
        s = SequenceConstruct(a, b)
        t = SequenceMap(s) <body = g (float[N] u) => (float[N] v) {v = Identity(u)}>
        y = SequenceAt(t, i) z = SequenceAt(t, j)}"""
    outcome = outcome_of(backend_of("onnxslim"), case_of(text, 17, a=[1], b=[2, 3]))
    assert (outcome.verdict, "onnx's own shape inference" in outcome.reason) == (Verdict.UNDEFINED, True)


@pytest.mark.needs("onnxoptimizer")
def test_recorded_outputs_that_the_reference_misses_are_no_finding():
    case = aifuzz.Case(PLAIN.program, PLAIN.inputs, expected=[PLAIN.expected[0].astype("float64")])
    with pytest.raises(Unevaluable, match="recorded outputs"):
        backend_of("onnxoptimizer").run(case, DEFAULT, RunContext())


@pytest.mark.needs(*NAMES)
def test_none_is_asked_for_a_second_opinion():
    opinion = SecondOpinion(FuzzTarget("high", Limits(), registry.load_backend("tvm")))
    asked = {backend.name for index in range(20) if (backend := opinion._backend(index))}
    assert ("onnxruntime" in asked, asked.intersection(NAMES)) == (True, set())


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "case"), [on(name, CONSTANTS) for name in NAMES[1:]] + [on(NAMES[0], TRANSPOSES)]
)
def test_another_interpreter_gives_the_same(name, case):
    here, there = backend_of(name), registry.load_backend(name, Setup(python=sys.executable))
    try:
        assert there.passes(DEFAULT) == here.passes(DEFAULT)
        assert optimised(there, case) == optimised(here, case)
        assert len(there._call("folds")) == len(here._call("folds"))
    finally:
        there.close()


WATCHED_RUN = """
import sys
seen = []
sys.addaudithook(lambda event, _: event.startswith(("socket.", "subprocess.", "os.system", "os.exec")) and seen.append(event))
import onnx, numpy, aifuzz
from pytest_aifuzz.core import context, registry
case = aifuzz.Case(onnx.load("model.onnx"), {"x": numpy.ones((2, 3), "float32")})
for name in sys.argv[1:]:
    registry.loaded(name).run(case, aifuzz.Pipeline("default"), context.RunContext())
print(seen)
"""


@pytest.mark.slow
@pytest.mark.needs(*NAMES)
def test_none_opens_a_socket_or_starts_a_program(tmp_path):
    onnx.save(CONSTANTS.program, tmp_path / "model.onnx")
    run = subprocess.run(
        [sys.executable, "-c", WATCHED_RUN, *NAMES], cwd=tmp_path, capture_output=True, text=True
    )
    assert run.stdout == "[]\n", run.stderr


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "text", "opset", "blame"),
    [
        on(
            "onnxoptimizer",
            "(float[6] x) => (float[?,?] y) <int64[2] s = {2,3}, int64[2] t = {0,-1}> {a = Reshape(x, s) y = Reshape(a, t)}",
            20,
            "eliminate_consecutive_idempotent_ops",
        ),
        on(
            "onnxsim",
            """(float[2] x) => (float[1,2] y) <int64[1] axes = {-1}, float[1,1] e = {0.1}, float[1] w = {2}>
            {a = Mul(x, x) b = ReduceMean(a, axes) c = Add(b, e) d = Sqrt(c) f = Div(x, d) y = Mul(f, w)}""",
            23,
            "fuse_rms_norm",
        ),
        on(
            "onnxslim",
            "(float[8] x) => (float[3] y) {y, a, b = Split<num_outputs = 3>(x)}",
            20,
            "shape_inference",
        ),
        on(
            "onnxscript",
            """(float[2] x) => (float[1,2] y) <int64 n = {1}> {y = Loop(n, "")
            <body = g (int64 i, bool go) => (bool more, float[2] z) {z = Abs(x) more = Identity(go)}>}""",
            20,
            "RemoveUnusedNodesPass",
        ),
    ],
)
def test_a_real_bug_is_blamed_and_its_reproducer_fails_until_it_is_gone(
    command, tmp_path, name, text, opset, blame
):
    onnx.save(case_of(text, opset).program, tmp_path / "model.onnx")
    assert command("shrink", "model.onnx", "--compiler", name).status == 1
    (folder,) = tmp_path.glob(".aifuzz/findings/[!.]*")
    assert json.loads((folder / "finding.json").read_text())["blame"] == [blame]
    script = folder / "repro.py"
    assert subprocess.run([sys.executable, script], capture_output=True).returncode == 1
    script.write_text(
        script.read_text().replace("return run_optimised(optimise,", "return run_optimised(lambda m: m,")
    )
    assert subprocess.run([sys.executable, script], capture_output=True).returncode == 0


@pytest.mark.needs("onnxoptimizer")
def test_an_infinity_that_an_8_bit_float_has_lost_is_a_mismatch(monkeypatch):
    text = "(float[1] x) => (float8e5m2[1] y) {{y = Cast<to = 19, saturate = {}>(x)}}"
    case, saturating = (case_of(text.format(saturate), 21, x=[1e9]) for saturate in (0, 1))
    case.program.ir_version = saturating.program.ir_version = 10
    monkeypatch.setattr("onnxoptimizer.optimize", lambda *_: saturating.program)
    outcome = outcome_of(backend_of("onnxoptimizer"), case)
    assert outcome.failure.message == SATURATED


@pytest.mark.slow
@pytest.mark.needs("onnxslim")
def test_a_crash_of_the_runtime_that_folds_is_no_finding(project):
    project.pytester.makeconftest("""
    import ctypes, onnxruntime
    onnxruntime.InferenceSession.run = lambda *_: ctypes.string_at(0)
    """)
    onnx.save(CONSTANTS.program, project.path / "model.onnx")
    project.write("""
    import onnx
    from hypothesis import strategies
    folded = aifuzz.Case(onnx.load("model.onnx"), {"x": np.ones((2, 3), "float32")})

    @aifuzz.stage("high", format="onnx", compilers=["onnxslim"], strategy=strategies.just(folded), examples=1)
    def test_it(case, compiler):
        compiler.check(case)
    """)
    project.run()
    assert (project.findings, project.report["verdicts"]) == ([], {"undefined": 1})

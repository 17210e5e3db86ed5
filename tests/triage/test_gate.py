"""A run is green only if nothing has broken: real runs, with a second bug beside a known one."""

import json
import shutil
from pathlib import Path

import numpy as np
import onnx
import pytest
from folders import TESTS
from models import case_of
from msgspec.structs import replace

from pytest_aifuzz.results import known
from pytest_aifuzz.results.known import shipped_bugs

TWO_BUGS = """
def rewrite(model):
    made = {node.output[0]: node for node in model.graph.node}
    half = any(info.type.tensor_type.elem_type == 10 for info in [*model.graph.input, *model.graph.output])
    for node in (node for node in model.graph.node if node.op_type == "Mul"):
        before = made.get(node.input[0])
        if "old" in BUGS and half:
            node.op_type = "Add"
        elif "new" in BUGS and not half and before and before.op_type == "Neg":
            node.input[0] = before.input[0]

@aifuzz.stage("high", format="onnx", examples=40, ops=["Mul", "Neg", "Add"], dtypes=["float16", "float32"])
def test_pass(case):
    aifuzz.check_pass(case, rewrite)
"""
#: Each replaces `InferenceSession.run`, and gets the outputs and the operators of the model.
FAULTY_RUNTIME = """
import onnx, onnxruntime

@pytest.fixture(autouse=True)
def fault(monkeypatch):
    start, run = onnxruntime.InferenceSession.__init__, onnxruntime.InferenceSession.run

    def remember(self, model, *arguments, **keywords):
        self.operators = {{node.op_type for node in onnx.load_from_string(model).graph.node}}
        start(self, model, *arguments, **keywords)
        self.optimised = self.get_session_options().graph_optimization_level.value > 0

    def faulty(self, *arguments):
        return [np.asarray({fault}, y.dtype) for y in run(self, *arguments)]

    monkeypatch.setattr(onnxruntime.InferenceSession, "__init__", remember)
    monkeypatch.setattr(onnxruntime.InferenceSession, "run", faulty)

@aifuzz.stage("high", format="onnx", compilers=["onnxruntime"], {marker})
def test_it(case, compiler):
    compiler.check(case)
"""


def new(project):
    return [finding for finding in project.findings if not finding["known"]]


@pytest.mark.slow
@pytest.mark.parametrize("bugs", ["old new", "new"])
@pytest.mark.parametrize("kept_as", ["an entry", "a folder"])
def test_a_second_bug_in_a_pass_is_red(project, command, bugs, kept_as):
    project.write('BUGS = "old"\n' + TWO_BUGS)
    assert project.run().ret == 1
    (old,) = project.findings
    if kept_as == "an entry":
        command("known", "add", "--all", cwd=project.path)
        shutil.rmtree(project.path / ".aifuzz")
        assert project.run("--aifuzz-seed=1").ret == 0
    project.write(f"BUGS = {bugs!r}\n" + TWO_BUGS)
    assert project.run().ret == 1
    (second,) = [finding for finding in new(project) if finding["id"] != old["id"]]
    assert (second["ops"], second["regression"]) == (["Mul", "Neg"], False)
    assert onnx.load(Path(second["path"], "model.onnx")).graph.output[0].type.tensor_type.elem_type == 1
    assert command("merge", ".aifuzz", "report.json", "--out", "joined", cwd=project.path).status == 1


@pytest.mark.slow
@pytest.mark.needs("onnxruntime")
@pytest.mark.parametrize(
    ("fault", "marker"),
    [
        pytest.param(
            "y.astype(np.int32)",
            'ops=["Add", "Neg", "Transpose"], dtypes=["int64"], examples=60',
            id="int64 is cut",
        ),
        pytest.param(
            'y + (self.optimised and {"Div", "Mul"} <= self.operators and y.dtype == "float32")',
            'passes=["DivMulFusion"], dtypes=["float32"], examples=8',
            id="a fusion with a bug for integers breaks float32",
        ),
        pytest.param(
            'np.clip(y, -np.finfo("float32").max, np.finfo("float32").max) if "Neg" in self.operators else y',
            'ops=["Neg"], dtypes=["float32"], elements=(4, 256), examples=300',
            id="another operator saturates",
        ),
    ],
)
def test_a_regression_beside_a_published_bug_is_red(project, fault, marker):
    project.write(FAULTY_RUNTIME.format(fault="y", marker=marker))
    assert project.run("--aifuzz-known=published").ret == 0
    project.write(FAULTY_RUNTIME.format(fault=fault, marker=marker))
    assert project.run("--aifuzz-known=published").ret == 1
    assert {finding["id"] for finding in new(project)}.isdisjoint(issue.id for issue in shipped_bugs.issues())


@pytest.mark.needs("openvino")
@pytest.mark.parametrize(("listed", "status"), [("f814b5ae1f", 1), ("a0598c232d", 0)])
def test_a_fusion_is_not_excused_by_a_bug_in_one_of_its_operators_and_merge_agrees(
    project, command, listed, status
):
    """The case is a Softmax that is written out with a Div, and the first entry is about Div of uint8."""
    issues = {issue.id: issue for issue in shipped_bugs.issues()}
    Path("aifuzz-known.toml").write_text(known.text_of([issues[listed]]))
    for name, data in known.unpack(issues["a0598c232d"]).files.items():
        Path(name).write_bytes(data)
    project.write("""
    import onnx
    from hypothesis import strategies as st

    CASE = aifuzz.Case(onnx.load("model.onnx"), dict(np.load("inputs.npz")))

    @aifuzz.stage("high", compilers=["openvino"], strategy=st.just(CASE), examples=1)
    def test_it(case, compiler):
        compiler.check(case)
    """)
    assert project.run().ret == status
    assert [folder.name for folder in project.folders] == ["a0598c232d"] * status
    sources = ["report.json", *([".aifuzz"] if project.folders else [])]
    assert command("merge", *sources, "--out", "joined", cwd=project.path).status == status


def layer_norm(keepdims=1, difference="x, mean", exponent=2, power="d, p"):
    text = f"""(float[3,3] x) => (float[3,3] y)
    <float p = {{{exponent}}}, float e = {{0.00001}}, float[3] g = {{1, 2, 3}}, float[3] b = {{0.5, 0, 1}}> {{
        mean = ReduceMean<axes = [-1], keepdims = {keepdims}>(x) d = Sub({difference}) s = Pow({power})
        v = ReduceMean<axes = [-1]>(s) a = Add(v, e) r = Sqrt(a) n = Div(d, r) m = Mul(n, g) y = Add(m, b)
    }}"""
    return case_of(text, 17, x=[[1, 2, 4], [3, 9, 5], [8, 6, 2]])


@pytest.mark.slow
@pytest.mark.needs("onnxruntime")
def test_four_bugs_of_one_fusion_each_come_out_as_themselves(command, tmp_path):
    models = {
        "keepdims=0": layer_norm(keepdims=0),
        "operands of Sub in this order": layer_norm(difference="mean, x"),
        "exponent other than 2": layer_norm(exponent=4),
        "operands of Pow in this order": layer_norm(power="p, d"),
    }
    ids = set()
    for place, (need, case) in enumerate(models.items()):
        onnx.save(case.program, tmp_path / "model.onnx")
        np.savez(tmp_path / "inputs.npz", **case.inputs)
        for directory in ("together", f"alone{place}"):
            run = command(
                "shrink", "model.onnx", "--inputs=inputs.npz", "--compiler=onnxruntime", f"--dir={directory}"
            )
            assert [words for words in models if words in run.out] == [need]
            assert "LayerNormFusion" in run.out
            assert "only in the optimised pipeline; the unoptimised one is right" in run.out
            ids.add(run.out[1:11])
    assert len(ids) == len(list(tmp_path.glob("together/findings/*"))) == 4


@pytest.mark.slow
@pytest.mark.needs("onnxruntime")
@pytest.mark.parametrize("with_reproducer", [True, False])
def test_a_baseline_of_the_last_release_keeps_its_bug_green(project, command, with_reproducer):
    (issue,) = known.read(TESTS / "samples/v1/aifuzz-known.toml")
    Path("aifuzz-known.toml").write_text(
        known.text_of([issue if with_reproducer else replace(issue, reproducer="")])
    )
    project.write("""
    import onnx
    from hypothesis import strategies as st

    def reciprocal_times(dtype, shape):
        kind = f"{dtype}{shape}"
        model = onnx.parser.parse_model(f'''<ir_version: 8, opset_import: ["": 15]>
        main ({kind} x, {kind} d) => ({kind} y) <{dtype} one = {{1}}> {{r = Div(one, d) m = Mul(x, r) y = Neg(m)}}''')
        return aifuzz.Case(model, {"x": np.full(shape, 9, dtype), "d": np.full(shape, 4, dtype)})

    CASES = st.builds(reciprocal_times, st.sampled_from(["int32", "int64"]), st.sampled_from([[3], [2, 2], [1, 4, 2]]))

    @aifuzz.stage("high", compilers=["onnxruntime"], strategy=CASES, examples=12)
    def test_it(case, compiler):
        compiler.check(case)
    """)
    assert project.run().ret == 0
    assert [(finding["id"], finding["known"]) for finding in project.findings] == [(issue.id, True)]
    assert project.findings[0]["sightings"] > 2


@pytest.mark.parametrize(
    "entry",
    ['id = " "', 'message = " "', 'id = "ab"\nblame = ""', 'ops = ["Add", " "]', 'message = "a"\nops = []'],
)
def test_a_blank_criterion_is_a_usage_error(project, entry):
    Path("aifuzz-known.toml").write_text(f'[[issue]]\nreason = "r"\n{entry}\n')
    result = project.run()
    assert result.ret == pytest.ExitCode.USAGE_ERROR
    assert "is blank" in result.stderr.str()


@pytest.mark.slow
@pytest.mark.parametrize(
    "arguments",
    [["--aifuzz-stage=load"], ["--aifuzz-op=Neg", "-n2"], ["--aifuzz-stage=high", "test_plain.py"]],
)
def test_a_filter_that_leaves_no_fuzz_test_is_a_usage_error(project, arguments):
    project.write("def test_plain(): pass", "test_plain")
    project.write("""
    @aifuzz.stage("high", format="onnx", ops=["Abs"], examples=1)
    def test_it(case): pass
    """)
    result = project.run(*arguments)
    assert result.ret == pytest.ExitCode.USAGE_ERROR
    result.stdout.fnmatch_lines([f"ERROR: aifuzz: no fuzz test is left by {arguments[0]},*"])
    assert project.run("-o", "aifuzz_stage=load", "test_plain.py").ret == 0


@pytest.mark.needs("onnxruntime")
@pytest.mark.parametrize(
    "filter", ["--aifuzz-stage=load", "--aifuzz-format=onnx", "--aifuzz-compiler=onnxruntime"]
)
def test_a_test_that_lacks_its_library_is_not_left_by_a_filter_that_excludes_it(project, filter):
    project.pytester.makeconftest("import sys; sys.modules['tvm'] = None")
    project.write("@aifuzz.stage('low')\ndef test_it(case, compiler): pass")
    project.run().assert_outcomes(skipped=1)
    result = project.run(filter)
    assert result.ret == pytest.ExitCode.USAGE_ERROR
    result.stdout.fnmatch_lines([f"ERROR: aifuzz: no fuzz test is left by {filter},*"])


@pytest.mark.slow
def test_a_test_that_the_budget_starves_is_named(project):
    project.write("""
    @aifuzz.stage("high", format="onnx", ops=["Abs"])
    def test_slow(case):
        time.sleep(1)
    """)
    result = project.run("--aifuzz-budget=2s")
    result.stdout.fnmatch_lines(
        ["hardly tested, since the budget was too short:", "  test_it.py::test_slow* case*)"]
    )
    assert project.report["hardly_run"] == ["test_it.py::test_slow[onnx]"]
    project.run("--aifuzz-budget=1m", "--aifuzz-examples=1")
    assert project.report["hardly_run"] == []


@pytest.mark.needs("onnxruntime", "tvm")
def test_a_wrong_shape_that_two_compilers_share_is_a_finding(command, tmp_path):
    pool = 'AveragePool<kernel_shape = [2], dilations = [2], auto_pad = "SAME_UPPER">'
    onnx.save(
        case_of(f"(float[1,1,5] x) => (float[1,1,5] y) {{y = {pool}(x)}}", 19).program, tmp_path / "a.onnx"
    )
    result = json.loads(command("check", "a.onnx", "--compiler=onnxruntime", "--json").out)
    assert (result["verdict"], result["disputed"]) == ("mismatch", [])

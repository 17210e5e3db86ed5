"""The rule that ranks findings, and that every report follows it."""

import json
import shutil
import signal
from pathlib import Path

import pytest
from folders import ROOT
from msgspec.structs import replace
from saved import aifuzz, chain, save

from pytest_aifuzz.core import registry
from pytest_aifuzz.core.finding import Need, Trigger
from pytest_aifuzz.core.format import load_format
from pytest_aifuzz.core.outcome import FailureSite, Verdict
from pytest_aifuzz.core.pipeline import Pipeline
from pytest_aifuzz.reporting.severity import explanation, severity_of
from pytest_aifuzz.results import known
from pytest_aifuzz.results.known import shipped_bugs

FLOAT64 = Need("dtype", ("float64",))


def published(id):
    return next(known.unpack(issue).finding for issue in shipped_bugs.issues() if issue.id == id)


def finding(*needs, verdict=Verdict.MISMATCH, killed=0, pipeline=None, phase="run", **fields):
    model = published("cd2e13d107")
    site = FailureSite("c", pipeline or Pipeline("optimised"), phase)
    failure = replace(model.failure, verdict=verdict, site=site, signal=killed)
    return replace(model, **{"verdict": verdict, "failure": failure, "trigger": Trigger(needs)} | fields)


@pytest.mark.parametrize(
    "need",
    [
        Need("dtype", ("float16",)),
        Need("dtype", ("uint64", "int32")),
        Need("dtype", ("uint8",)),
        Need("symbolic"),
        Need("long axis"),
        Need("broadcast", common=True),
        Need("negative axis", common=True),
        Need("constant operand", common=True),
        Need("opset", ("older",), phrase="only at opset 17; opset 20 is right"),
    ],
    ids=str,
)
def test_an_ordinary_need_lowers_nothing(need):
    assert severity_of(finding(need)) == "high"
    assert severity_of(finding(need, verdict=Verdict.CRASH)) == "medium"


@pytest.mark.parametrize(
    "need",
    [
        FLOAT64,
        Need("dtype", ("uint16", "uint32")),
        Need("empty"),
        Need("not finite"),
        Need("large"),
        Need("values", common=True),
        Need("high rank", common=True),
        Need("opset", ("older",), phrase="only at opset 7; opset 20 is right"),
        Need("opset", ("newer",), phrase="only at opset 29; opset 20 is right"),
    ],
    ids=str,
)
def test_an_unusual_need_lowers_it_by_one_step(need):
    assert severity_of(finding(need)) == "medium"
    assert severity_of(finding(need, verdict=Verdict.CRASH)) == "low"


@pytest.mark.parametrize(
    ("fields", "severity"),
    [
        ({"verdict": Verdict.CRASH, "killed": signal.SIGSEGV}, "high"),
        ({"verdict": Verdict.CRASH, "killed": signal.SIGFPE}, "medium"),
        ({"verdict": Verdict.HANG}, "medium"),
        ({"trigger": None}, "medium"),
        ({"trigger": None, "verdict": Verdict.CRASH}, "medium"),
        ({"trigger": Trigger(dtypes=("float8_e5m2",))}, "medium"),
        ({"trigger": Trigger(dtypes=("float64",))}, "high"),
        ({"disputed": ("tvm",)}, "medium"),
        ({"phase": "compile"}, "medium"),
        ({"pipeline": Pipeline("opt-in")}, "medium"),
        ({"pipeline": Pipeline("scheduled", {"asked": ["split"]})}, "medium"),
        ({"pipeline": Pipeline("scheduled", {"asked": []})}, "high"),
        ({"pipeline": Pipeline("rejection", runs=False), "phase": "import"}, "low"),
    ],
    ids=str,
)
def test_the_harm_the_pipeline_and_the_evidence_count(fields, severity):
    assert severity_of(finding(**fields)) == severity


@pytest.mark.parametrize("name", ["onnxruntime", "openvino", "tvm"])
def test_a_condition_of_production_is_ordinary_if_all_users_meet_it(name):
    conditions = registry.load_backend(name)._conditions(load_format("onnx").trivial())
    assert conditions
    for key, condition in conditions.items():
        ranked = severity_of(finding(pipeline=Pipeline("production", conditions=(key,))))
        # Only some production runs go through IR, but most users of OpenVINO do.
        assert ranked == ("high" if condition.share == 1 or key == "saved as IR" else "medium"), key


def test_the_explanation_names_what_is_unusual():
    text = explanation(finding(FLOAT64, Need("empty"), verdict=Verdict.CRASH))
    assert text == "low severity: an error that needs float64 and an empty tensor"


def test_the_page_the_markdown_and_a_merge_lead_with_the_worst(tmp_path, capsys, monkeypatch):
    monkeypatch.chdir(tmp_path)
    low = save("a", chain("Abs"), key="refused", trigger=Trigger((FLOAT64,)))
    medium = save("a", chain("Cos"), trigger=Trigger((FLOAT64,)))
    high = save("a", chain("Sin"), flaky=True)
    accepted = save("a", chain("Tan"))
    Path("known.toml").write_text(f'[[issue]]\nid = "{accepted}"\nreason = "a <b>table</b> is short"')
    aifuzz(capsys, "report", "a", "--html", "p.html", "--markdown", "s.md", "--known", "known.toml")
    _, merged, _ = aifuzz(capsys, "merge", "a", "--out", "b", "--known", "known.toml")
    page, summary = Path("p.html").read_text(), Path("s.md").read_text()
    for text in (page, summary, merged):
        assert text.index(high) < text.index(medium) < text.index(low)
    assert f"{low}  low " in merged
    assert f"| flaky | high | {high} |" in summary
    assert r"a \<b\>table\</b\> is short |" in summary
    assert "Known cause: a &lt;b&gt;table&lt;/b&gt; is short" in page


def test_results_of_the_last_release_get_a_severity_and_their_published_cause(tmp_path, capsys):
    old = shutil.copytree(ROOT / "tests/samples/v1/results", tmp_path / "old")
    aifuzz(capsys, "merge", old, "--out", tmp_path / "new")
    entries = {e["id"]: e for e in json.loads((tmp_path / "new/report.json").read_text())["findings"]}
    assert {entry["severity"] for entry in entries.values()} == {"medium"}
    assert entries["cd2e13d107"]["cause"].startswith("DivMulFusion also takes integers")


@pytest.mark.slow
@pytest.mark.needs("onnxruntime")
def test_a_run_shows_the_worst_first_with_the_known_cause(project):
    project.write(
        """
        import hypothesis, numpy, onnx, pytest, aifuzz

        def case(text, **inputs):
            return aifuzz.Case(onnx.parser.parse_model('<ir_version: 8, opset_import: ["": 17]> g ' + text), inputs)

        ERROR = case("(double[1] x) => (double[1] y) <double c = {0.5}> {a = Relu(x) y = Clip(a, c)}", x=numpy.ones(1))
        WRONG = case(
            "(int64[1] x, int64[1] z) => (int64[1] y) <int64 c = {1}> {a = Div(c, z) y = Mul(a, x)}",
            x=numpy.array([9]), z=numpy.array([3]),
        )

        @pytest.mark.aifuzz(stage="high", compilers=["onnxruntime"], strategy=hypothesis.strategies.just(ERROR), examples=1)
        @hypothesis.example(case=ERROR)
        @hypothesis.example(case=WRONG)
        def test_it(compiler, case):
            compiler.check(case)
        """
    )
    run = project.run()
    assert [(e["blame"], e["severity"]) for e in project.findings] == [
        (["DivMulFusion"], "high"),
        (["FuseReluClip"], "medium"),
    ]
    assert project.findings[0]["cause"].startswith("DivMulFusion also takes integers")
    run.stdout.fnmatch_lines(
        [
            "*high severity: a wrong result that needs nothing unusual",
            "*medium severity: an error that needs nothing unusual",
            "  *  high    onnxruntime DivMulFusion on *",
            "      known cause: DivMulFusion also takes integers*",
            "  *  medium  onnxruntime FuseReluClip on *",
        ]
    )


@pytest.mark.slow
@pytest.mark.needs("onnxruntime")
def test_a_check_gives_the_severity_of_a_published_bug(command):
    model = ROOT / "tests/cases/ort_relu_clip_f64.onnxtxt"
    result = json.loads(command("check", model, "--compiler", "onnxruntime", "--json").out)
    assert (result["published"]["id"], result["severity"]) == ("6b11fc315d", "medium")

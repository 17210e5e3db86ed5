"""What an earlier release has stored can still be read. samples/README.md says how the samples were made."""

import json
import re
import shutil
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from folders import TESTS
from saved import aifuzz

import pytest_aifuzz
from pytest_aifuzz.core import notices
from pytest_aifuzz.core.case import aim_of, definition
from pytest_aifuzz.core.format import format_of, load_format
from pytest_aifuzz.core.installation.formats import format_entries
from pytest_aifuzz.core.outcome import Outcome, Verdict
from pytest_aifuzz.core.run_options import RunOptions
from pytest_aifuzz.core.settings import Limits, Selection
from pytest_aifuzz.core.target import FuzzTarget
from pytest_aifuzz.engine.policies.policy import Attempt
from pytest_aifuzz.engine.policies.quarantine import PatternQuarantine
from pytest_aifuzz.llm import constraint_store as dossiers
from pytest_aifuzz.llm.answers import Answers
from pytest_aifuzz.llm.models.chat import Answer, ChatRequest, Message
from pytest_aifuzz.programs.relax.nodes import Foreign, Step
from pytest_aifuzz.reporting.report import read_runs
from pytest_aifuzz.results import history, known
from pytest_aifuzz.results.corpus import Corpus
from pytest_aifuzz.results.findings import index
from pytest_aifuzz.results.findings.store import load_case
from pytest_aifuzz.stages.high import mined
from pytest_aifuzz.stages.high.relax.library import MinedPattern
from pytest_aifuzz.stages.load import corpus
from pytest_aifuzz.stages.low.tir import llm_store
from pytest_aifuzz.stages.low.tir.pattern import TirPattern
from pytest_aifuzz.stages.low.tir.seed import TirSeed

SAMPLES = TESTS / "samples"
V1 = SAMPLES / "v1"
RESULTS = V1 / "results"
IDS = {
    "onnx": "cd2e13d107",
    "torch": "77bcedb2a9",
    "keras": "e3f4588097",
    "relax": "b3ba5f52db",
    "tir": "45f7b37ba8",
}
#: By the module that gives a format its version, the samples of it.
WRITERS = {
    "results/corpus.py": ["results/search/*/*.msgpack"],
    "results/history.py": ["results/covered.json"],
    "results/known/file.py": ["aifuzz-known.toml"],
    "results/set_aside.py": ["results/patterns/set-aside/*.json"],
    "cli/commands/check.py": ["check.json"],
    "core/finding.py": ["results/findings/*/finding.json"],
    "llm/answers.py": ["results/llm/answers/*.json"],
    "llm/constraint_store.py": ["results/llm/constraints/*.json"],
    "programs/calls/call.py": [f"results/findings/{IDS[name]}/program.json" for name in ("torch", "keras")],
    "programs/relax/nodes.py": [f"results/findings/{IDS['relax']}/program.json"],
    "programs/tir/program.py": [f"results/findings/{IDS['tir']}/program.json"],
    "programs/torch_programs/program.py": ["torch-program.json"],
    "programs/triton/launch.py": ["triton-kernel.py"],
    "reporting/report.py": ["results/report.json", "joined.json"],
    "stages/high/mined.py": ["results/patterns/onnx-*.jsonl", "results/patterns/relax-*.jsonl"],
    "stages/load/archive.py": ["results/corpus/*.zip"],
    "stages/low/tir/llm_store.py": [f"results/low/{name}.jsonl" for name in ("seeds", "patterns", "mutants")],
}


@pytest.fixture(autouse=True)
def no_warnings():
    """Most readers skip what they cannot read, and only warn."""
    heard = []
    with notices.heard_by(lambda text, warning: heard.append(text) if warning else None):
        yield
    assert heard == []


def finding(format):
    return index.read_finding(RESULTS / "findings" / IDS[format])


def lists(arrays):
    return {name: array.tolist() for name, array in arrays.items()}


def test_the_current_version_of_every_format_has_a_sample():
    source = Path(pytest_aifuzz.__file__).parent
    versions = {
        path.relative_to(source).as_posix(): match[1]
        for path in source.rglob("*.py")
        if (match := re.search(r'(?m)(?:^\w*SCHEMA = |"schema": )(\d+)', path.read_text()))
    }
    assert set(versions) == set(WRITERS)
    for module, version in versions.items():
        for pattern in WRITERS[module]:
            assert any(SAMPLES.glob(f"v{version}/{pattern}")), f"{module} has no sample of version {version}"
    assert {*IDS, "triton"} == set(format_entries())


@pytest.mark.parametrize(
    ("format", "stage", "ops", "inputs"),
    [
        ("onnx", "high", ["Div", "Mul"], {"a": [9], "b": [-7]}),
        ("torch", "load", ["torch.add"], {"x0": [-1, 2]}),
        ("keras", "load", ["keras.layers.ReLU"], {"x0": [[-1, 2]]}),
        ("relax", "high", ["add"], {"x": [-1, 2]}),
        ("tir", "low", ["store"], {"A": [-1, 2]}),
    ],
)
def test_a_finding(format, stage, ops, inputs):
    found = (stored := finding(format)).finding
    assert (found.format, found.stage, found.verdict, found.shrunk) == (format, stage, Verdict.MISMATCH, True)
    assert found.test.startswith(f"test_findings.py::test_{format}[")
    assert found.signature.id == found.id, "saved findings and known issues would no longer be recognised"
    shrunk = load_case(stored)
    assert sorted(format_of(shrunk).ops(shrunk)) == list(found.ops) == ops
    assert lists(load_case(stored, "original_").inputs) == inputs


@pytest.mark.parametrize(("format", "outputs"), [("onnx", [0]), ("relax", [2, 3]), ("tir", [-3, 6])])
def test_a_stored_program_computes_what_it_did(format, outputs):
    assert [y.tolist() for y in load_case(finding(format), "original_").expected] == [outputs]


def test_a_stored_kernel_computes_what_it_did():
    format = load_format("triton")
    case = format.bind(format.read(V1 / "triton-kernel.py"), {"x": np.array([-1, 2], "float32")}, "")
    assert (case.program.target, case.program.launch.num_warps) == ("hip:gfx942", 2)
    assert case.expected[0].tolist() == [-3, 6]


@pytest.mark.needs("torch")
def test_a_stored_torch_program_computes_what_it_did():
    format = load_format("torch")
    case = format.bind(format.read(V1 / "torch-program.json"), {"x0": np.arange(4, dtype="float32")}, "")
    assert [y.tolist() for y in case.expected] == [[0, -1, -4, -6], [0, 1, 4, 6]]


def test_a_stored_call_has_its_arguments():
    add, layer = (definition(load_case(finding(name), "original_")) for name in ("torch", "keras"))
    assert (add.args, add.kwargs) == ([{"tensor": "x0"}, {"tensor": "x1"}], {"alpha": 2})
    assert add.tensors["x1"].values().tolist() == [10, 20]
    assert (layer.init_args, layer.init_kwargs) == ([], {"negative_slope": 0.5})


def test_a_tir_program_has_its_schedule_as_json_and_as_a_script():
    for name in ("original_program.json", "original_program.py"):
        program = load_format("tir").read(Path(finding("tir").path, name))
        assert program.steps == ("sch.unroll(sch.get_loops('B')[0])",)
        assert (program.passes, program.config) == (("HoistExpression",), {"tirx.disable_vectorize": True})


def test_known_issues():
    (issue,) = known.read(V1 / "aifuzz-known.toml")
    assert (issue.reason, issue.url, issue.versions) == ("integer 1/x", "https://example.org/1", "<1.33")
    assert [format for format in IDS if issue.matches(finding(format).finding)] == ["onnx"]
    packed = known.unpack(issue)
    assert (packed.finding.blame, packed.finding.failure.site.pipeline.name) == (
        ("DivMulFusion",),
        "optimised",
    )
    assert load_case(packed).program == load_case(finding("onnx")).program
    assert lists(load_case(packed).inputs) == {"a": [9], "b": [-7]}


def test_a_report_and_a_joined_one():
    (alone,) = read_runs(RESULTS / "report.json")
    assert (alone.seed, alone.shard, alone.verdicts) == (7, "1/2", {"mismatch": 5})
    assert {(entry.format, entry.id) for entry in alone.findings} >= set(IDS.items())
    assert alone.timeline[-1].cases == alone.cases == 5
    runs = {run.shard: run for run in read_runs(V1 / "joined.json")}
    assert runs["1/2"].id == alone.id
    assert [(entry.blame, entry.phase) for entry in runs["2/2"].findings] == [(("DivMulFusion",), "run")]


@pytest.mark.needs("onnxruntime")
def test_check_still_prints_all_that_it_did(command):
    before = json.loads((V1 / "check.json").read_text())
    model = Path(finding("onnx").path, "model.onnx")
    now = json.loads(
        command(
            "check", model, "--inputs", model.with_name("inputs.npz"), "--compiler=onnxruntime", "--json"
        ).out
    )
    assert {key: type(now.get(key)) for key in before} == {key: type(value) for key, value in before.items()}


def test_archives_of_instances():
    (softsign,) = corpus.InstanceCorpus(corpus.mined("onnx", RESULTS)).instances("Softsign")
    assert load_format("onnx").decode(softsign.program).graph.node[0].op_type == "Softsign"
    assert (softsign.dtypes, softsign.arrays()["x"].shape) == (("float32",), (2, 3))

    calls = corpus.InstanceCorpus(corpus.mined("torch", RESULTS))
    (flip,), (tanh,) = calls.instances("torch.flip"), calls.instances("torch.tanh")
    assert load_format("torch").decode(flip.program).args == [{"tensor": "x0"}, [0]]
    assert (flip.test, lists(flip.arrays())) == ("test_operators.py::test_torch", {"x0": [1, 2]})
    # Of a large operand, only the range is kept.
    (large,) = tanh.arrays().values()
    assert (large.size, large.min().round(1), large.max().round(1)) == (4096, -1, 3)


def test_covered_instances():
    ((test, operators),) = history.read(RESULTS).items()
    (softsign,) = corpus.InstanceCorpus(corpus.mined("onnx", RESULTS)).instances("Softsign")
    assert test == "test_load.py::test_load[onnx]"
    assert softsign.id in operators["Softsign"]


def test_mined_onnx_patterns():
    (pattern,) = mined.read(RESULTS, "onnx")
    assert (pattern.passes, pattern.origin) == (("FuseReluClip",), "relu_clip.onnxtxt")
    assert [node.op_type for node in load_format("onnx").decode(pattern.program).graph.node] == [
        "Relu",
        "Clip",
    ]


def test_mined_relax_patterns_in_both_forms():
    cases = {p.origin.partition("::")[2]: MinedPattern(p).recorded.case for p in mined.read(RESULTS, "relax")}
    ours, recorded = cases["test_plain"], cases["test_external"]
    assert format_of(ours).ops(ours)[:3] == ["abs", "abs", "add"]
    assert definition(ours).steps == (Step("EliminateCommonSubexpr", {"call_only": True}),)
    (body,) = (each.value for each in definition(recorded).bindings if isinstance(each.value, Foreign))
    assert b"outside" in body.module


def stored_case(directory):
    """The folder's name is a hash, so that too must stay the same."""
    search = Corpus(directory, "test_it.py::test_it", "onnx", Selection(ops=("Div", "Mul")))
    (name,) = search.unread()
    return search.read(name)


def test_the_corpus_of_a_search():
    case, worth = stored_case(RESULTS)
    assert (format_of(case).ops(case), worth) == (["Div", "Mul", "Neg"], 2.5)
    assert lists(case.inputs) == {"a": [9], "b": [-7]}
    passes, near_miss, (recorded,) = aim_of(case)
    assert (passes, near_miss, format_of(case).ops(recorded.case)) == (
        ("FuseReluClip",),
        True,
        ["Relu", "Clip"],
    )
    assert recorded.id == mined.read(RESULTS, "onnx")[0].id


def test_a_pattern_that_was_set_aside_is_tried_again(tmp_path):
    shutil.copytree(RESULTS / "patterns", tmp_path / "patterns")
    (reason,) = tmp_path.glob("patterns/set-aside/*")
    target, passed = FuzzTarget("high", Limits(), function="test_it.py::test_it"), Outcome(Verdict.PASS)
    runner = SimpleNamespace(run=lambda case, run_options: passed)
    attempt = Attempt(0, 0, stored_case(RESULTS)[0], RunOptions())
    PatternQuarantine(target, runner, tmp_path, skipping=True).review(attempt, passed)
    assert not reason.exists()


def test_what_models_wrote():
    (seed,), (pattern,), (mutant,) = (
        llm_store.read(RESULTS, kind) for kind in (TirSeed, TirPattern, llm_store.Mutant)
    )
    assert (seed.operator, seed.formula, seed.sizes) == ("multiply", "A * 3", {"N": (2, 4)})
    assert (pattern.target, pattern.requires) == ("UnrollLoop", ("elementwise",))
    assert [*map(str, pattern.edits), *pattern.config] == [
        "split spatial 2",
        "unroll",
        "tirx.disable_vectorize",
    ]
    assert mutant.program == definition(load_case(finding("tir"), "original_"))
    assert {seed.model, pattern.model, mutant.model} == {"scripted"}


def test_a_cached_answer_is_not_asked_for_again():
    model = SimpleNamespace(name="scripted", place="nowhere", answer=lambda _: pytest.fail("it was asked"))
    request = ChatRequest((Message("user", "Which ranks?"),), {"type": "object"}, 100, 0.5, 3)
    assert Answers(model, RESULTS).to(request) == Answer('{"ranks": [2]}', False, 12, 5)


def test_constraints(monkeypatch):
    monkeypatch.setattr(dossiers, "installed", lambda: "0.27.0.post1")
    found = dossiers.read(RESULTS)["nn.softmax"]
    sources = {str(each): each.sources for each in found.kept}
    assert {"signature", "onnx"} <= set(sources["parameter axis"])
    assert "dtype float32" in sources


def test_the_samples_can_be_merged_and_shown(tmp_path, capsys):
    out, page = tmp_path / "out", tmp_path / "page.html"
    issues = ("--known", V1 / "aifuzz-known.toml")
    status, said, warned = aifuzz(capsys, "merge", RESULTS, V1 / "joined.json", "--out", out, *issues)
    assert (status, warned) == (1, "")
    assert "5 new" in said

    def files(folder):
        return {path.relative_to(folder) for path in folder.rglob("[!.]*") if path.is_file()}

    assert files(out) == {path for path in files(RESULTS) if path.parts[0] != "llm"}
    assert aifuzz(capsys, "report", out, "--html", page, *issues)[::2] == (0, "")
    for words in ("integer 1/x", "DivMulFusion", "keras.layers.ReLU", "R.abs", "T.prim_func", "torch.add"):
        assert words in page.read_text()

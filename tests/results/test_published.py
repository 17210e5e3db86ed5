"""The bugs that come with the package, and opting in to them."""

import re
import shutil
from pathlib import Path

import onnx
import pytest
from folders import ROOT, TESTS
from saved import aifuzz, chain, save

from pytest_aifuzz.core.errors import UsageError
from pytest_aifuzz.core.format import format_of
from pytest_aifuzz.plugin import options
from pytest_aifuzz.results import known
from pytest_aifuzz.results.findings.store import load_case
from pytest_aifuzz.results.known import shipped_bugs as published

#: It has one entry, for ONNX Runtime's DivMulFusion.
SAMPLE = TESTS / "samples/v1/aifuzz-known.toml"
ID = "cd2e13d107"
CONFTEST = """
from pathlib import Path
from pytest_aifuzz.results.known import shipped_bugs as published
published.FOLDER = Path("bugs")
"""
TEST = """
import onnx
from hypothesis import strategies as st

MODEL = onnx.parser.parse_model('''<ir_version: 9, opset_import: ["": 20]>
main (int64[1] x, int64[1] d) => (int64[1] y) <int64 one = {1}> {r = Div(one, d) m = Mul(r, x) y = Abs(m)}''')
CASE = aifuzz.Case(MODEL, {"x": np.array([9]), "d": np.array([-7])})

@aifuzz.stage("high", compilers=["onnxruntime"], strategy=st.just(CASE), examples=1)
def test_compiler(case, compiler):
    compiler.check(case)

@aifuzz.stage("high", strategy=st.just(CASE), examples=1)
def test_mine(case):
    assert "Abs" not in ops(case)
"""
MINE = '[[issue]]\nops = ["Abs"]\nreason = "mine"\n'


@pytest.mark.slow
@pytest.mark.needs("onnxruntime")
def test_opting_in_adds_them_to_the_projects_own_and_replays_none(project):
    project.write(TEST)
    project.pytester.makeconftest(CONFTEST)
    shutil.copy(SAMPLE, project.pytester.mkdir("bugs"))
    own = project.path / "aifuzz-known.toml"
    own.write_text(MINE)

    def new(*arguments):
        shutil.rmtree(project.path / ".aifuzz", ignore_errors=True)
        result = project.run(*arguments)
        assert len(project.findings) == 2
        return result, [finding["id"] for finding in project.findings if not finding["known"]]

    result, ids = new("--aifuzz-known=published", "--aifuzz-markdown=summary.md")
    result.assert_outcomes(passed=2)
    assert ids == []
    assert ID not in [folder.name for folder in project.folders]
    assert len(new()[1]) == 1
    own.write_text(f'{MINE}[[issue]]\nid = "{ID}"\nreason = "fixed"\nversions = "<1.0"\n')
    assert new("-o", "aifuzz_known=published")[1] == [ID]


@pytest.mark.parametrize(
    ("ini", "typed", "files", "opted_in"),
    [
        ('""', [], ["aifuzz-known.toml"], False),
        ('"Published"', [], ["aifuzz-known.toml"], True),
        ('"a b.toml"', ["published"], ["a b.toml"], True),
        ('["a.toml", "published"]', ["b.toml", "c.toml", "b.toml"], ["sub/b.toml", "sub/c.toml"], True),
        ('"""\r\na.toml\r\n\r\n  published\r\n"""', [], ["a.toml"], True),
        ('""', ["./published"], ["sub/published"], False),
    ],
)
def test_what_the_option_and_the_ini_key_choose(pytester, monkeypatch, ini, typed, files, opted_in):
    (pytester.path / "pyproject.toml").write_text(f"[tool.pytest.ini_options]\naifuzz_known = {ini}\n")
    monkeypatch.chdir(pytester.mkdir("sub"))
    config = pytester.parseconfig("--assert=plain", *(f"--aifuzz-known={word}" for word in typed))
    choice = options.read(config, None).known
    assert (choice.files, choice.published) == (tuple(pytester.path / name for name in files), opted_in)


@pytest.fixture
def two_bugs(tmp_path, monkeypatch, capsys):
    """Their ids. The first two are one bug."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(published, "FOLDER", tmp_path / "bugs")
    monkeypatch.setattr(published, "issues", published.issues.__wrapped__)
    ids = [
        save(".aifuzz", chain(op), compiler=name)
        for op, name in [("Neg", "tvm"), ("Abs", "tvm"), ("Exp", "openvino")]
    ]
    for id, file in zip(ids, "abb", strict=True):
        aifuzz(capsys, "known", "add", id, "--known", f"bugs/{file}.toml", "--reason", "It is wrong.")
    return ids


def test_entries_with_one_compiler_and_reason_are_one_bug(two_bugs):
    assert [(bug.compiler, [issue.id for issue in bug.issues]) for bug in published.bugs()] == [
        ("tvm", two_bugs[:2]),
        ("openvino", two_bugs[2:]),
    ]


def test_a_program_whose_library_is_missing_is_not_loaded(two_bugs, monkeypatch):
    def missing(format):
        raise UsageError(format)

    assert all(issue.reproducer for issue in published.recognisable.__wrapped__("tvm"))
    monkeypatch.setattr(published, "require_format", missing)
    assert [(i.id, i.reproducer) for i in published.recognisable.__wrapped__("tvm")] == [
        (id, "") for id in two_bugs[:2]
    ]


def test_the_commands_take_the_word(two_bugs, capsys):
    assert "1 new" not in aifuzz(capsys, "report", "--known", "published")[1]
    assert aifuzz(capsys, "merge", ".aifuzz", "--out", "joined")[0] == 1
    assert aifuzz(capsys, "merge", ".aifuzz", "--out", "joined", "--known", "published")[0] == 0
    assert len(aifuzz(capsys, "known", "list", "--known", "published")[1].splitlines()) == 3
    assert "No such file" in aifuzz(capsys, "known", "list")[2]
    mine = save(".aifuzz", chain("Relu"))
    added = aifuzz(capsys, "known", "add", "--all", "--known", "published")[1]
    assert added == "added 1 of 4 findings to aifuzz-known.toml\n"
    listed = aifuzz(capsys, "known", "list", "--known", "published")[1]
    assert [line.split()[0] for line in listed.splitlines()] == [mine, *two_bugs]


def test_export_writes_a_file_or_adds_to_one(two_bugs, capsys):
    Path("all.toml").write_text(aifuzz(capsys, "known", "export")[1])
    assert known.read(Path("all.toml")) == list(published.issues())
    (own := Path("own.toml")).write_text(f"# ours\n{MINE}")
    for arguments, count in ((["--compiler", "OpenVINO"], "1 of 1"), ([], "2 of 3"), ([], "0 of 3")):
        assert count in aifuzz(capsys, "known", "export", "--out", own, *arguments)[1]
    assert own.read_text().startswith(f"# ours\n{MINE}")
    assert sorted(issue.id for issue in known.read(own)) == ["", *sorted(two_bugs)]
    assert "unknown compiler 'tmv'" in aifuzz(capsys, "known", "export", "--compiler", "tmv")[2]


def test_an_added_entry_has_no_path_of_the_machine(tmp_path, capsys):
    secret, case = "/home/ann smith/my work/net.py", chain("Neg")
    case.program.graph.node[0].doc_string = f'File "{secret}", line 3'
    onnx.helper.set_model_props(case.program, {"source": secret})
    about = {"title": f"no {secret}", "origin": secret, "output": secret, "test_arguments": (secret,)}
    save(tmp_path, case, options={"library": secret}, **about)
    aifuzz(capsys, "known", "add", "--all", "--dir", tmp_path, "--known", tmp_path / "k.toml")
    (issue,) = known.read(tmp_path / "k.toml")
    assert "ann" not in f"{issue.title} {known.unpack(issue)}"
    assert load_case(known.unpack(issue)).program.graph.node[0].doc_string == 'File "net.py", line 3'


@pytest.mark.needs("onnxruntime", "tvm", "torch")
def test_each_shipped_entry_has_a_case_that_opens_and_names_no_machine():
    issues = published.issues()
    assert len({issue.id for issue in issues}) == len(issues) >= 100
    for issue in issues:
        stored = known.unpack(issue)
        case = load_case(stored)
        assert stored.finding.compiler == issue.compiler
        assert len(format_of(case).ops(case)) == stored.finding.nodes, issue.id
        text = f"{issue.title} {stored.finding} {format_of(case).render(case)}"
        assert not re.search(r"/(tmp|home|root|work|opt|usr)/", text), issue.id


def test_the_manual_lists_each_shipped_bug_once_with_its_ids():
    page = (ROOT / "docs/bugs.md").read_text()
    entries = re.findall(r"(?m)^\*\*(.*)\.\*\* (.*)", page)
    listed = [(reason, re.findall(r"`([0-9a-f]{10})`", facts)) for reason, facts in entries]
    assert sorted(listed) == sorted((bug.reason, [i.id for i in bug.issues]) for bug in published.bugs())

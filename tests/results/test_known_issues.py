"""CI goes red only for new bugs."""

import shutil

import pytest

from pytest_aifuzz.core.errors import UsageError
from pytest_aifuzz.results import known

BUGS = """
@aifuzz.stage("high", format="onnx", examples=120, ops="Relu Reshape Softmax Transpose MatMul".split())
def test_runtime(case):
    wrong = pairs(case) & {pairs!r}
    aifuzz.check_outputs(case, [np.zeros(y.shape, complex) for y in case.expected] if wrong else case.expected)
"""
OLD = {("Relu", "Transpose"), ("Reshape", "Softmax")}


@pytest.mark.slow
def test_a_baseline_is_green_until_a_new_bug_comes_and_notices_fixes(project, command):
    project.write(BUGS.format(pairs=OLD))
    assert project.run().ret == 1
    ids = {finding["id"] for finding in project.findings}
    assert (
        command("known", "add", "--all", cwd=project.path).out
        == "added 2 of 2 findings to aifuzz-known.toml\n"
    )
    assert command("known", "add", "--all", cwd=project.path).out.startswith("added 0 of 2")
    shutil.rmtree(project.path / ".aifuzz")

    result = project.run("-n2", "--aifuzz-seed=9")
    assert result.ret == 0
    assert {(f["id"], f["known"]) for f in project.findings} == {(id, True) for id in ids}
    result.stdout.fnmatch_lines(["2 known findings, met * times", "0 new findings"])
    assert project.folders == []

    project.write(BUGS.format(pairs={("Reshape", "Softmax"), ("Transpose", "MatMul")}))
    result = project.run()
    assert result.ret == 1
    assert [f["ops"] for f in project.findings if not f["known"]] == [["MatMul", "Transpose"]]
    (fixed,) = project.report["fixed"]
    result.stdout.fnmatch_lines([f"known issues that no longer reproduce: {fixed}"])


@pytest.mark.slow
@pytest.mark.cold
def test_ids_do_not_depend_on_the_seed_or_the_folder(project):
    project.write(BUGS.format(pairs=OLD))
    project.run("--aifuzz-seed=1", "--aifuzz-dir=one")
    first = {finding["id"] for finding in project.findings}
    project.run("--aifuzz-seed=2", "--aifuzz-dir=two")
    assert {finding["id"] for finding in project.findings} == first != set()


def test_a_known_bug_does_not_hide_the_one_behind_it(project):
    project.write("""
    @aifuzz.stage("high", format="onnx", ops=["Relu", "Neg", "Add"], examples=3)
    def test_runtime(case):
        assert "Add" not in ops(case), "old"
        assert "Neg" not in ops(case), "new"
    """)
    (project.path / "aifuzz-known.toml").write_text('[[issue]]\nops = "add"\nreason = "see the tracker"\n')
    assert project.run().ret == 1
    assert [(f["ops"], f["known"]) for f in project.findings] == [(["Add"], True), (["Neg"], False)]


@pytest.mark.slow
def test_under_a_budget_cases_are_steered_around_a_known_bug(project):
    project.write("""
    @aifuzz.stage("high", format="onnx", ops=["Relu", "Neg", "Add"])
    def test_runtime(case):
        assert "Add" not in ops(case)
    """)
    (project.path / "aifuzz-known.toml").write_text('[[issue]]\nops = ["Add"]\nreason = "r"\n')
    assert project.run("--aifuzz-budget=6s", "--aifuzz-seed=0").ret == 0
    verdicts = project.report["verdicts"]
    assert verdicts["pass"] > verdicts["mismatch"] > 0


@pytest.mark.slow
@pytest.mark.needs("onnxruntime")
def test_an_issue_applies_only_to_its_versions(project, command):
    arguments = [
        "--pyargs",
        "aifuzz.suite",
        "--aifuzz-stage=high",
        "--aifuzz-format=onnx",
        "--aifuzz-compiler=onnxruntime",
        "--aifuzz-op=Relu",
        "--aifuzz-op=Clip",
    ]
    assert project.run(*arguments).ret == 1
    command("known", "add", "--all", "--versions", "<1.20", "--reason", 'a "fixed" one', cwd=project.path)
    shutil.rmtree(project.path / ".aifuzz")
    assert project.run(*arguments).ret == 1
    assert len(project.folders) == sum(1 + len(f["covers"]) for f in project.findings) > 0
    command(
        "known", "add", "--all", "--versions", ">=1.20", "--url", "https://example.org/1", cwd=project.path
    )
    assert project.run(*arguments).ret == 0
    listed = command("known", "list", cwd=project.path).out
    assert '(a "fixed" one, <1.20)' in listed
    assert "(baseline, >=1.20, https://example.org/1)" in listed


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_files_as_people_save_them(tmp_path, encoding):
    path = tmp_path / "known.toml"
    text = '\n# mine\n[[Issue]]\nID = "ABCDEF0123"\nVerdict = "Crash"\nreason = "caf\u00e9"\n\n'
    path.write_text(text, encoding=encoding, newline="\r\n")
    first = known.Issue(id="abcdef0123", verdict="crash", reason="caf\u00e9")
    assert known.read(path) == [first]
    second = known.Issue(id="0123456789", reason='"""\n[[issue]]\\')
    known.append(path, [second])
    assert known.read(path) == [first, second]
    assert b"# mine\r\n" in path.read_bytes()


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("[[issue]\n", "line 1"),
        ("schema = 2", "it has format 2"),
        ("[[issues]]\nid = 'a'", "found 'issues'"),
        ("[issue]\nid = 'a'", r"expected only \[\[issue\]\] tables"),
        ("[[issue]]\nid = 'a'", "issue 1: .*`reason`"),
        ("[[issue]]\nreason = 'r'\ncompiler = 'tvm'", "would match every finding"),
        ("[[issue]]\nreason = 'r'\nid = 'a'\nverison = '1'", "unknown field `verison`"),
        ("[[issue]]\nreason = 'r'\nid = 'a'\nversions = '1.2'", "invalid version range '1.2'"),
        (
            "[[issue]]\nreason = 'r'\nid = 'a'\nverdict = 'wrong'",
            "valid choices: crash, hang, memory, mismatch",
        ),
        ("[[issue]]\nreason = 'r'\nid = 'a'\nreproducer = 'AAAA'", "its reproducer is damaged"),
        ("a = " + "[" * 5000, "recursion|nest"),
    ],
    ids=lambda value: value[:30],
)
def test_broken_files_are_refused_with_the_cause(tmp_path, text, cause):
    (tmp_path / "known.toml").write_text(text)
    with pytest.raises(UsageError, match=f"known.toml: .*({cause})"):
        known.read(tmp_path / "known.toml")

"""What a run leaves can be shared: it names no machine, runs no foreign code, and stays out of git."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path
from xml.etree import ElementTree

import pytest
from folders import TESTS
from saved import aifuzz, chain, save, write_report

from pytest_aifuzz.cli.commands import sample
from pytest_aifuzz.core.files.private_paths import shareable_folder, without_paths
from pytest_aifuzz.core.files.result_directory import is_result
from pytest_aifuzz.core.messages import normalise
from pytest_aifuzz.plugin.distributed.exchange import Exchange, FileBundle
from pytest_aifuzz.results import known
from pytest_aifuzz.results.findings import index
from pytest_aifuzz.results.findings.file_names import finding_files

SAMPLES = TESTS / "samples/v1/results"
CONTROLS = "\x1b]0;title\x07\x1b[2J\x9b\r"


@pytest.fixture
def here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return tmp_path


@pytest.mark.parametrize(
    ("text", "left"),
    [
        ("cannot open '/home/ann/models/a.onnx'", "cannot open 'a.onnx'"),
        ("[12:00] /src/tvm/op.cc:17: failed:/tmp/x-1/k.so", "[12:00] op.cc:17: failed:k.so"),
        ("file:///home/ann/a.py, ~/b/c.py and ../../ann/d.py", "a.py, c.py and d.py"),
        ("no /Users/Ann Smith/My Models (old)/a b.onnx here", "no a b.onnx here"),
        ("no /home/ann/Ann's v1.2 nets/a.onnx or n/2", "no a.onnx or n/2"),
        ('File "/mnt/a; b. c/ünï/net.py", line 3', 'File "net.py", line 3'),
        ("'/usr/bin/cc -I/opt/ann/include -o /tmp/x/k.so'", "'cc -Iinclude -o k.so'"),
        (r"at C:\Users\Ann Smith\net.py and 'D:\\ann\\b.py'", "at net.py and 'b.py'"),
        ("/opt/ann/lib/python3.11/site-packages/tvm/ir/base.py:4", "site-packages/tvm/ir/base.py:4"),
        ("see https://example.org/a/b/1 and tests/relax/test_a.py", None),
        ("(a)/b/c, x / y/z/2, n[0]/2/3 and i//4/2", None),
        ("node '/encoder/layer.0/Add' makes /encoder/layer.0/Add_output_0", None),
    ],
)
def test_only_paths_are_taken_out(text, left):
    assert without_paths(text) == (left or text)


def test_the_working_and_home_directories_go_whatever_their_names(tmp_path, monkeypatch):
    (work := tmp_path / "a: b.c d").mkdir()
    monkeypatch.chdir(work)
    monkeypatch.setenv("HOME", "/people/ann")
    assert (
        without_paths(f"{work}/tests/a.py in {work}, /people/ann/x/b and /people/ann")
        == "tests/a.py in ., b and ~"
    )
    assert shareable_folder(tmp_path / "results/findings/1", work) == "../results/findings/1"
    assert shareable_folder(Path("/people/ann/findings/1"), work) == "findings/1"


def test_the_key_of_a_failure_is_the_same_with_a_space_in_a_path():
    assert (
        normalise("no /home/ann smith/a b/x.so here") == normalise("no /home/bob/x.so here") == "no x.so here"
    )


@pytest.mark.slow
def test_no_file_of_a_run_has_a_path_of_the_machine(project, capsys, monkeypatch, tmp_path):
    (root := project.path / "Ann Smith" / "top secret").mkdir(parents=True)
    project.write("""
        import onnx
        from hypothesis import strategies as st

        ELSEWHERE = os.path.join(os.path.dirname(os.getcwd()), "private models", "weights.bin")
        model = onnx.parser.parse_model('<ir_version: 10, opset_import: ["": 17]> g (float x) => (float y) {y = Neg(x)}')
        model.graph.node[0].doc_string = f'File "{__file__}", line 3'
        onnx.helper.set_model_props(model, {"source": ELSEWHERE})
        CASE = aifuzz.Case(model, {"x": np.array(0, "float32")}, origin=ELSEWHERE)

        @aifuzz.stage("high", format="onnx", strategy=st.just(CASE), examples=1)
        def test_it(case):
            print("reading", ELSEWHERE)
            raise OSError(f"cannot read {ELSEWHERE}")

        @aifuzz.stage("high", format="onnx", strategy=st.just(CASE), examples=1)
        def test_skipped(case):
            pytest.skip(f"no {ELSEWHERE}")
    """).rename(root / "test_it.py")
    monkeypatch.chdir(root)
    (root / ".aifuzz/findings/0123456789").mkdir(parents=True)
    reports = ["--aifuzz-html=page.html", "--aifuzz-markdown=summary.md", "--junitxml=out.xml"]
    project.run("-p", "no:cacheprovider", "--assert=plain", *reports).assert_outcomes(failed=1, skipped=1)
    report = json.loads(Path("report.json").read_text())
    ((finding,), (warning,)) = report["findings"], report["warnings"]
    assert finding["path"] == f".aifuzz/findings/{finding['id']}"
    assert warning.startswith("the finding .aifuzz/findings/0123456789 is damaged")
    assert 'File "test_it.py"' in Path(finding["path"], "issue.md").read_text()
    aifuzz(capsys, "known", "add", finding["id"])
    aifuzz(capsys, "merge", ".", "--out", "joined")
    aifuzz(capsys, "report", "joined", "--html=again.html", "--markdown=again.md")

    files = [path for path in root.rglob("*") if path.is_file() and path.suffix != ".pyc"]
    texts = {path.relative_to(root): path.read_bytes() for path in files if path.name != "test_it.py"}
    texts["the entry"] = repr(known.unpack(*known.read(Path("aifuzz-known.toml")))).encode()
    assert len(texts) > 20
    for word in (project.path.name, "Smith", "secret", "private", sys.prefix):
        assert [name for name, text in texts.items() if word.encode() in text] == [], word

    Path("aifuzz-known.toml").unlink()
    script, copied = root / finding["path"] / "repro.py", shutil.copytree(finding["path"], tmp_path / "copy")
    for path, cwd, status in (
        (script, tmp_path, 1),
        (copied / "repro.py", root, 1),
        (copied / "repro.py", tmp_path, 125),
    ):
        assert subprocess.run([sys.executable, path], cwd=cwd).returncode == status
    monkeypatch.chdir(root.parent)
    assert (
        "pytest 'top secret/test_it.py::test_it' '--rootdir=top secret'"
        in aifuzz(capsys, "replay", script.parent)[1]
    )


@pytest.mark.needs("onnxruntime")
def test_a_standalone_reproducer_has_no_path_from_the_notes_of_a_model(command, tmp_path):
    import onnx

    cases = TESTS / "cases"
    model = onnx.parser.parse_model((cases / "ort_relu_clip_f64.onnxtxt").read_text())
    model.ir_version, secret = 10, "/home/ann/my nets/net.py"
    onnx.helper.set_model_props(model, {"source": secret})
    onnx.helper.set_metadata_props(model.graph.node[0], {"stack_trace": f'File "{secret}", line 3'})
    onnx.save(model, tmp_path / "m.onnx")
    assert (
        command(
            "shrink", "m.onnx", "--inputs", cases / "ort_relu_clip_f64.npz", "--compiler=onnxruntime"
        ).status
        == 1
    )
    (folder,) = tmp_path.glob(".aifuzz/findings/*")
    assert {path.name for path in folder.iterdir()} <= finding_files()
    for word in (b"my nets", sys.prefix.encode(), bytes(tmp_path)):
        assert [path.name for path in folder.iterdir() if word in path.read_bytes()] == []
    assert (tmp_path / ".aifuzz/.gitignore").exists()


def test_the_page_of_a_finding_with_absolute_paths_has_none(here, capsys):
    arguments = ("/home/ann/p/test_it.py::test_it", "--rootdir=/home/ann/p")
    detail = 'File "/home/ann/p/test_it.py"'
    id = save("old", chain("Neg"), test_arguments=arguments, options={"library": "/home/ann/b.so"})
    stored = json.loads((path := Path("old/findings", id, "finding.json")).read_text())
    path.write_text(json.dumps(stored | {"failure": stored["failure"] | {"detail": detail}}))
    path.with_name("repro.py").write_text(f"arguments = {list(arguments)}")
    assert aifuzz(capsys, "report", "old", "--html=page.html", "--markdown=page.md")[0] == 0
    for text in (Path("page.html").read_text(), Path("page.md").read_text()):
        assert "test_it.py" in text
        assert "/ann" not in text
        assert str(here) not in text


@pytest.mark.parametrize(
    ("message", "matches"),
    [
        ("/home/ann/ort/core/relu.cc:3", True),
        ("core/relu.cc:3", True),
        ("/vendor_src/core/clip.cc", True),
        ("other/clip.cc", False),
        ("/home/ann/", False),
    ],
)
def test_a_known_message_with_a_path_matches_a_finding_that_has_lost_the_folders(here, message, matches):
    id = save(
        here, chain("Neg"), key=without_paths("/home/ann/ort/core/relu.cc:3 /vendor_src/core/clip.cc", False)
    )
    assert known.Issue(reason="", message=message).matches(index.find(id, here, here).finding) == matches


def test_merge_takes_only_the_files_of_a_finding(here, capsys):
    folder = Path("a/findings", save("a", chain("Abs")))
    own = set(os.listdir(folder))
    for name in ("conftest.py", "test_foreign.py", "__init__.py", "numpy.py", "pytest.ini"):
        (folder / name).write_text("raise SystemExit")
    status, _, err = aifuzz(capsys, "merge", "a", "--out", "out")
    assert (status, set(os.listdir(Path("out/findings", folder.name)))) == (1, own)
    assert "conftest.py is left out" in err

    assert set(Exchange(Path("a")).bundle().findings[folder.name]) == own
    sent = FileBundle({"0123456789": {"conftest.py": b"", "issue.md": b""}}, {"low/conftest.py": b""})
    Exchange(Path("b")).receive(sent)
    assert [path.name for path in Path("b").rglob("*.*")] == ["issue.md"]


@pytest.mark.parametrize(
    "name",
    [
        ".",
        "findings",
        "findings/cd2e13d107",
        "report.json",
        "covered.json",
        "corpus",
        "search",
        "patterns",
        "low/seeds.jsonl",
    ],
)
def test_merge_follows_no_link_inside_a_source(here, capsys, name):
    write_report("downloads/own.json")
    (link := Path("downloads/shard", name)).parent.mkdir(parents=True, exist_ok=True)
    link.symlink_to(SAMPLES / name)
    status, _, err = aifuzz(capsys, "merge", "downloads", "--out", "out")
    assert (status, f"{link} is " in err, "a link" in err) == (2, True, True)
    assert [path.name for path in Path("out").rglob("[!.]*")] == ["report.json"]
    assert json.loads(Path("out/report.json").read_text())["cases"] == 10


def test_no_stored_script_is_collected(project):
    results = shutil.copytree(SAMPLES, project.path / "results")
    shutil.copytree(results / "findings/45f7b37ba8", results / "damaged/45f7b37ba8.01234567")
    shutil.copytree(results / "findings/45f7b37ba8", project.path / "kept")
    Path("sampled").mkdir()
    for name in ("kept/original_kernel.py", "sampled/kernel.py", "sampled/inputs.npz"):
        Path(name).touch()
    for script in [
        *project.path.rglob("*.py"),
        *(folder / "conftest.py" for folder in results.glob("[fd]*/*")),
    ]:
        script.write_text("open('ran', 'w').close()")
    for name in ("kept/test_beside.py", "results/findings/test_mine.py", "program.py"):
        Path(name).write_text("def test_it(): pass")
    wide = ["--doctest-modules", "--doctest-glob=*.md", "-o", "python_files=*.py"]
    result = project.run(*wide)
    assert (result.ret, Path("ran").exists()) == (0, False)
    assert {line.split()[0] for line in result.outlines if "%]" in line} == {
        "kept/test_beside.py",
        "results/findings/test_mine.py",
        "program.py",
    }


def test_control_characters_do_not_reach_the_terminal_of_pytest(project):
    project.write(f"""
        import onnx
        from hypothesis import strategies as st

        TEXT = {"name" + CONTROLS!r}
        x, y = (onnx.helper.make_tensor_value_info(name, 1, [2]) for name in (TEXT, "y"))
        graph = onnx.helper.make_graph([onnx.helper.make_node("Neg", [TEXT], ["y"])], "g", [x], [y])
        model = onnx.helper.make_model(graph, ir_version=8, opset_imports=[onnx.helper.make_opsetid("", 17)])
        case = aifuzz.Case(model, {{TEXT: np.ones(2, "float32")}}, origin=TEXT)
        fuzz = aifuzz.stage("load", format="onnx", strategy=st.just(case), examples=1)

        @fuzz
        def test_finding(case):
            print(TEXT)
            aifuzz.check_outputs(case, spoilt(case.expected))

        @fuzz
        def test_skip(case):
            pytest.skip(TEXT)

        @fuzz
        def test_xfail(case):
            pytest.xfail(TEXT)

        @aifuzz.stage("high", format="onnx", strategy=st.builds(lambda: getattr(st, TEXT)), examples=1)
        def test_strategy(case):
            pass
    """)
    project.write(
        f"@aifuzz.stage('high', format='onnx', ops=[{CONTROLS!r}])\ndef test_marker(case): pass", "test_bad"
    )
    run = project.run(
        "-rA", "--aifuzz-isolation=none", f"--aifuzz-dir=a{CONTROLS}", "--continue-on-collection-errors"
    )
    run.assert_outcomes(failed=2, skipped=1, xfailed=1, errors=1)
    refused = project.run(f"--aifuzz-known={CONTROLS}")
    for text in (run.stdout.str(), refused.stderr.str()):
        assert "?]0;title?" in text
        assert not set("\x1b\x07\x9b") & set(text)


def test_control_characters_do_not_reach_the_terminal_of_a_command(here, capsys, monkeypatch):
    save("a", chain("Neg"), title=CONTROLS)
    for arguments in (
        ["known", "add", "--all", "--dir=a", f"--known={CONTROLS}"],
        ["known", "list", f"--known={CONTROLS}"],
        ["merge", "a", f"--out=out{CONTROLS}"],
        ["report", "a", f"--html=page{CONTROLS}"],
        ["sample", "-n1", f"--out=cases{CONTROLS}"],
        ["check", f"model{CONTROLS}", "--compiler=onnxruntime"],
    ):
        text = "".join(aifuzz(capsys, *arguments)[1:])
        assert "?]0;title?" in text, arguments
        assert not set("\x1b\x07\x9b\r") & set(text), arguments

    monkeypatch.setattr(sample, "run", lambda options: getattr(options, CONTROLS))
    status, _, err = aifuzz(capsys, "sample", "--out=cases")
    assert (status, "AttributeError" in err, "\x1b" in err) == (125, True, False)


def untracked():
    subprocess.run(["git", "init", "-q"], check=True)
    listing = ["git", "-c", f"core.excludesFile={os.devnull}", "ls-files", "--others", "--exclude-standard"]
    return subprocess.run(listing, check=True, capture_output=True, text=True).stdout.splitlines()


def test_the_result_directory_of_a_run_ignores_itself_but_for_known_issues(project, capsys):
    project.write("""
        @aifuzz.stage("high", format="onnx", ops=["Neg"], examples=1)
        def test_it(case):
            assert False
    """)
    reports = ["--aifuzz-report=out/r.json", "--aifuzz-html=out/page.html", "--junitxml=out/junit.xml"]
    assert project.run("--aifuzz-dir=out", "--aifuzz-isolation=none", *reports).ret == 1
    for name in ("out/aifuzz-known.toml", "out/lists/ort.toml", "out/known [1].txt"):
        aifuzz(capsys, "known", "add", "--all", "--dir=out", "--known", name)
    aifuzz(capsys, "merge", "out", "--out=joined")
    assert [name for name in untracked() if name.startswith(("out", "joined"))] == [
        "out/aifuzz-known.toml",
        "out/known [1].txt",
        "out/lists/ort.toml",
    ]


@pytest.mark.parametrize(
    "name", ["notes.txt", "corpus/seed.zip", "findings/notes.md", "llm/prompt.json", ".gitignore"]
)
def test_a_folder_with_files_of_the_user_is_not_hidden_from_git(here, capsys, name):
    (own := Path("mine", name)).parent.mkdir(parents=True)
    own.write_text("mine")
    save("mine", chain("Neg"))
    aifuzz(capsys, "merge", SAMPLES, "--out=mine")
    assert str(own) in untracked()
    assert own.read_text() == "mine"


def test_the_working_directory_is_never_hidden_from_git(here):
    save(".", chain("Neg"))
    assert not Path(".gitignore").exists()


def test_every_stored_file_is_known_by_its_name():
    files = [path.relative_to(SAMPLES) for path in SAMPLES.rglob("*") if path.is_file()]
    assert [path for path in files if not is_result(path.as_posix())] == []
    assert {path.name for path in files if path.parts[0] == "findings"} <= finding_files()


@pytest.mark.parametrize("family", ["xunit2", "xunit1"])
def test_only_the_junit_family_that_allows_it_has_properties_on_a_test_case(project, family):
    project.write("""
        @aifuzz.stage("high", format="onnx", ops=["Neg"], examples=1)
        def test_it(case):
            assert False
    """)
    chosen = [] if family == "xunit2" else ["-o", f"junit_family={family}"]
    project.run("--junitxml=out.xml", "--aifuzz-isolation=none", *chosen).assert_outcomes(
        failed=1, warnings=0
    )
    (case,) = ElementTree.parse("out.xml").iter("testcase")
    properties = {entry.get("name"): entry.get("value") for entry in case.iter("property")}
    if family == "xunit2":
        assert [child.tag for child in case] == ["failure"]
    else:
        assert properties == {"aifuzz_cases": "1", "aifuzz_finding": project.folders[0].name}

"""The page, the Markdown summary, JUnit and the terminal."""

import ast
import itertools
import json
import os
import re
import resource
import shutil
import subprocess
import sys
from functools import partial
from pathlib import Path
from xml.etree import ElementTree

import pytest
import saved
from hypothesis import given, settings
from hypothesis import strategies as st
from markdown_it import MarkdownIt
from saved import chain, save, write_report

import aifuzz
from pytest_aifuzz.core.format import format_of, load_format
from pytest_aifuzz.core.format.diagram import Diagram
from pytest_aifuzz.programs.tir.diagram import diagram as tir_diagram
from pytest_aifuzz.programs.tir.program import Program, from_text
from pytest_aifuzz.reporting import markdown
from pytest_aifuzz.reporting.escaping import escaped, fenced, one_line
from pytest_aifuzz.reporting.page.layout import MAX_BOXES, lay_out
from pytest_aifuzz.reporting.reproducer import standalone
from pytest_aifuzz.reporting.run import RunState
from pytest_aifuzz.reporting.timeline import Timeline
from pytest_aifuzz.results.findings import index
from pytest_aifuzz.stages.low.tir import shipped

FORMATS = ("onnx", "relax", "tir", "torch", "keras")
MARKUP = '../<script>alert(1)</script><img src=x>]]>&amp;"\'\'\'"""```|[a](b){{7*7}}'
CONTROLS = "\x00\x07\x1b[2J\r\ufffe"
MARKDOWN = MarkdownIt("commonmark").enable(["table", "strikethrough"])


@pytest.fixture(scope="module")
def browser():
    program = shutil.which("chromium")
    if "AIFUZZ_REQUIRE_CHROMIUM" not in os.environ:
        pytest.importorskip("playwright")
        if not program:
            pytest.skip("needs chromium on the PATH")
    from playwright.sync_api import sync_playwright

    assert program, "chromium is not on the PATH"
    quiet = [
        "--disable-gpu",
        "--disable-quic",
        "--disable-background-networking",
        "--disable-component-update",
    ]
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program, args=[*quiet, "--disable-sync"])


@pytest.fixture
def visit(browser):
    """Opens a page. It must ask for nothing else, and give no error."""
    page, incidents = browser.new_page(offline=True), []
    page.on("request", lambda request: request.is_navigation_request() or incidents.append(request.url))
    for event in ("console", "pageerror", "dialog"):
        page.on(event, lambda incident: incidents.append(incident))

    def visit(path, fragment=""):
        page.goto(Path(path).absolute().as_uri() + fragment)
        return page

    yield visit
    page.close()
    assert not incidents


@pytest.fixture
def report(capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return partial(saved.aifuzz, capsys, "report")


def tags(text):
    return set(re.findall(r"<(\w+)", MARKDOWN.render(text)))


def rows(page, selector):
    return [row.locator("th, td").all_text_contents() for row in page.locator(f"{selector} tr").all()]


@pytest.mark.slow
def test_the_page_shows_and_filters_findings(report, visit):
    new = save(".aifuzz", chain("Abs", "Neg"), blame=("FuseThem",))
    flaky = save(".aifuzz", chain("Exp"), key="segfault", flaky=True, compiler="tvm")
    known = save(".aifuzz", chain("Cos"), key="old " + "x" * 200, stage="load")
    fixed = save(".aifuzz", chain("Sin"))
    Path("aifuzz-known.toml").write_text(f'[[issue]]\nid = "{known}"\nreason = "reported upstream"')
    write_report(
        ".aifuzz/report.json",
        *(new, flaky, known),
        fixed=[fixed],
        passes_fired={"onnxruntime": {"FuseThem": 1200}},
        passes_never_fired={"onnxruntime": ["Idle"]},
        operators={"tvm": {"Exp": {"passed": 3, "failed": 1}}},
        tests={"test_it": {"cases": 10, "fuzzing": 90}},
        timeline=[{"seconds": n, "cases": 2 * n, "reached": {"tvm": {"native": 900 * n}}} for n in (1, 5)],
    )
    assert report() == (0, "aifuzz-report.html: 1 new, 1 flaky, 1 known, 1 fixed findings\n", "")
    page = visit("aifuzz-report.html", f"#{new}")

    def shown():
        return [finding.get_attribute("id") for finding in page.locator(".finding:visible").all()]

    assert shown() == [new, flaky, known, fixed]
    finding = page.locator(".finding[open]")
    assert finding.locator(".graph .operator > text:not(.note)").all_text_contents() == ["Abs", "Neg"]
    for text in ("FuseThem", "v2 = Neg (v1)", "v0 = [-1.0, 2.0]", "actual   [7]"):
        assert text in finding.inner_text()
    finding.get_by_text("Reproducer").click()
    with page.expect_download() as download:
        finding.get_by_role("button").click()
    assert download.value.path().read_bytes() == Path(f".aifuzz/findings/{new}/repro.py").read_bytes()

    for name, value, wanted in [
        ("status", "fixed", [fixed]),
        ("compiler", "tvm", [flaky]),
        ("stage", "load", [known]),
        ("verdict", "crash", [flaky, known]),
    ]:
        page.select_option(f"[name={name}]", value)
        assert shown() == wanted
        page.select_option(f"[name={name}]", "")
    page.fill("[name=text]", "UPSTREAM cos")
    assert (shown(), page.inner_text("output")) == ([known], "1 of 4")
    page.fill("[name=text]", "")

    assert page.locator(".legend li").all_inner_texts() == ["onnxruntime 2", "tvm 1", "all 10", "tvm 4,500"]
    assert rows(page, ".figures") == [
        ["pass", "cases changed", "findings"],
        ["FuseThem", "1,200", "1"],
        ["Idle", "never", ""],
        ["operator", "passed", "failed"],
        ["Exp", "3", "1"],
    ]
    assert rows(page, "#time") == [["test", "cases", "fuzzing"], ["test_it", "10", "1m30s"]]

    page.evaluate("document.querySelectorAll('details').forEach(part => part.open = true)")
    page.set_viewport_size({"width": 360, "height": 700})
    assert page.evaluate("document.documentElement.scrollWidth") <= 360
    for scheme in ("light", "dark"):
        page.emulate_media(color_scheme=scheme)
        colours = page.evaluate("(s => [s.backgroundColor, s.color])(getComputedStyle(document.body))")
        paper, ink = (sum(map(int, re.findall(r"\d+", colour))) for colour in colours)
        assert (paper - ink if scheme == "light" else ink - paper) > 500


@pytest.mark.slow
def test_markup_and_control_characters_stay_text(project, visit):
    project.write(f"""
        import onnx
        from hypothesis import strategies as st

        TEXT = {MARKUP + CONTROLS!r}
        x, y = (onnx.helper.make_tensor_value_info(name, 1, [2]) for name in (TEXT, "y" + TEXT))
        graph = onnx.helper.make_graph([onnx.helper.make_node("Neg", [x.name], [y.name], TEXT)], TEXT, [x], [y])
        model = onnx.helper.make_model(graph, ir_version=8, opset_imports=[onnx.helper.make_opsetid("", 17)])
        CASE = aifuzz.Case(model, {{TEXT: np.ones(2, "float32")}}, origin=TEXT)

        @pytest.mark.parametrize("name", [TEXT])
        @aifuzz.stage("high", format="onnx", strategy=st.just(CASE), examples=1)
        def test_it(case, name):
            os.write(2, TEXT.encode() + b"\\xff")
            raise RuntimeError(TEXT + "\\udc80\\n</pre></details>\\n# heading")
    """)
    Path("summary.md").write_text("earlier step")
    result = project.run(
        "-n1", "--junitxml=out.xml", "--aifuzz-html=page.html", "--aifuzz-markdown=summary.md"
    )
    ((folder,), (finding,)) = project.folders, project.findings
    assert result.ret == 1
    assert not set("\x00\x07\x1b") & set(result.stdout.str())
    assert re.fullmatch("[0-9a-f]{10}", folder.name)
    assert MARKUP[:40] in finding["title"]
    ast.parse((folder / "repro.py").read_text())

    suite = ElementTree.parse("out.xml").find("testsuite")
    (failure,) = suite.iter("failure")
    assert MARKUP in failure.text
    assert f"[{folder.name}]" in failure.text
    properties = {entry.get("name"): entry.get("value") for entry in suite.iter("property")}
    assert properties["aifuzz_new"].startswith(f"{folder.name} test_it on ")

    summary = Path("summary.md").read_text()
    assert summary.startswith("earlier step\n\n## aifuzz: 1 new finding\n")
    assert MARKUP in summary
    for text in (summary, (folder / "issue.md").read_text()):
        assert not tags(text) & {"script", "img", "a"}
        assert "heading</h1>" not in MARKDOWN.render(text)

    page = visit("page.html", f"#{folder.name}")
    assert (page.locator("script").count(), page.locator("img").count()) == (1, 0)
    assert MARKUP[:40] in page.inner_text(".title")
    assert MARKUP in page.locator(".failure").first.inner_text()
    assert MARKUP in page.text_content(".graph .input title")
    assert page.text_content(".reproducer pre") == (folder / "repro.py").read_text()


def test_markup_stays_text_in_a_standalone_reproducer(tmp_path):
    case, name = chain("Neg"), MARKUP + CONTROLS + "\n\\"
    case.program.graph.input[0].name = case.program.graph.node[0].input[0] = name
    case.inputs = {name: case.inputs["v0"]}
    stored = index.find(save(tmp_path, case, key="boom"), tmp_path, tmp_path)
    script = standalone(stored.finding, case, "def run(model, inputs): pass", [])["repro.py"]
    scope = {"__file__": f"{stored.path}/repro.py"}
    exec(script, scope)
    assert list(scope["inputs"]) == [name]
    assert format_of(case).decode(scope["model"]).graph.input[0].name == name


@settings(max_examples=200, deadline=None, database=None, derandomize=True)
@given(st.lists(st.sampled_from([*"\\`*_<>[]()&|#!~\n\r\x00 a", "```", "<b>", "&lt;", "://"])).map("".join))
def test_any_text_survives_markdown(text):
    tokens = MARKDOWN.parse(f"| a |\n|---|\n| {escaped(text)} |\n\n{fenced(text)}")
    cell = [token for token in tokens if token.type == "inline"][1]
    assert {child.type for child in cell.children} <= {"text"}
    assert "".join(child.content for child in cell.children) == one_line(text)
    assert [token.type for token in tokens[-2:]] == ["table_close", "fence"]


TWENTY_BUGS = """
import onnx
from hypothesis import strategies as st

def negation():
    text = '<ir_version: 8, opset_import: ["": 17]> main (float x) => (float y) {y = Neg(x)}'
    return aifuzz.Case(onnx.parser.parse_model(text), {"x": np.array(0, "float32")})

@pytest.mark.parametrize("item", "abcdefghijklmnopqrst")
@aifuzz.stage("high", format="onnx", strategy=st.just(negation()), examples=1)
def test_it(case, item):
    raise RuntimeError(f"bug {item}")

def test_ordinary():
    assert "an ordinary" == "failure"
"""


@pytest.mark.slow
def test_the_terminal_stays_short_with_many_findings(project, monkeypatch):
    monkeypatch.setenv("CI", "true")
    project.write(TWENTY_BUGS)
    result = project.run("--aifuzz-isolation=none", "--junitxml=out.xml", "-q")
    result.assert_outcomes(failed=21)
    text = result.stdout.str()
    assert len(project.findings) == 20
    assert all(finding["id"] in text for finding in project.findings)
    assert (text.count("reproducer: "), text.count("\nFAILED ")) == (3, 21)
    assert "def test_ordinary():" in text
    assert len(result.outlines) < 140
    failures = ElementTree.parse("out.xml").iter("failure")
    assert sum("reproducer: " in failure.text for failure in failures) == 20
    verbose = project.run("--aifuzz-isolation=none", "-v", "-k", "replay")
    assert verbose.stdout.str().count("reproducer: ") == 20


def test_known_and_fixed_findings_reach_junit_and_a_bad_path_loses_nothing_else(project, capsys):
    source = """
        @aifuzz.stage("high", format="onnx", ops=["Neg", "Abs"], examples=10)
        def test_it(case):
            if "Neg" in ops(case):
                raise KeyError("stays")
            if "Abs" in ops(case) and not os.path.exists("mended"):
                raise OSError("goes")
    """
    project.write(source)
    project.run("--aifuzz-isolation=none")
    stays, goes = (finding["id"] for finding in sorted(project.findings, key=lambda f: "goes" in f["title"]))
    saved.aifuzz(capsys, "known", "add", "--all")
    shutil.rmtree(".aifuzz")
    Path("mended").touch()
    outputs = ["--junitxml=out.xml", "--aifuzz-html=page.html", "--aifuzz-markdown=mended/summary.md"]
    result = project.run("--aifuzz-isolation=none", *outputs)
    assert result.ret == pytest.ExitCode.USAGE_ERROR
    result.stdout.fnmatch_lines(
        ["warning: cannot write the report *summary.md: *not a folder", "report: page.html"]
    )
    assert "summary.md" in project.report["warnings"][0]
    listed = ElementTree.parse("out.xml").findall("testsuite/properties/property")
    assert [(p.get("name"), p.get("value")[:10]) for p in listed] == [
        ("aifuzz_known", stays),
        ("aifuzz_fixed", goes),
    ]
    page = Path("page.html").read_text()
    assert re.findall(r'id="(\w+)" data-status="(\w+)"', page) == [(stays, "known"), (goes, "fixed")]
    assert page.count('class="graph"') == 2


def test_a_suite_that_does_not_fuzz_loads_no_report(pytester):
    pytester.makeini("[pytest]\naifuzz_html = page.html")
    pytester.makeconftest("""
        import sys

        def pytest_unconfigure():
            print("loaded:", sorted({"jinja2", "numpy", "pytest_aifuzz.reporting.report"} & sys.modules.keys()))
    """)
    pytester.makepyfile("def test_nothing(): pass")
    pytester.runpytest_subprocess().stdout.fnmatch_lines(["loaded: [[][]]"])
    assert not Path("page.html").exists()


def test_every_format_is_drawn_without_its_library(tmp_path):
    for name in FORMATS:
        save(tmp_path / ".aifuzz", load_format(name).trivial(), key=name)
    absent = "sys.modules.update(dict.fromkeys(['tvm', 'torch', 'keras', 'onnxruntime', 'openvino']))"
    program = f"import sys; {absent}; from pytest_aifuzz.cli import main; sys.exit(main(['report']))"
    subprocess.run([sys.executable, "-c", program], cwd=tmp_path, check=True)
    page = (tmp_path / "aifuzz-report.html").read_text()
    drawn = re.findall(r'<g class="operator"[^>]*><title>([^<]*)', page)
    assert sorted(drawn) == [
        "Abs float32[2]",
        "abs float32[2]",
        "block B loops 2",
        "keras.ops.abs",
        "torch.abs",
    ]
    assert "by when they were saved" in page


def test_a_tir_diagram_has_buffers_blocks_and_steps():
    program = from_text("""
# step: sch.split(sch.get_loops('C')[0], [None, 2])
@T.prim_func(s_tir=True)
def main(A: T.Buffer((4,), "float32"), C: T.Buffer((4,), "float32")):
    B = T.sblock_alloc_buffer((4,), "float32")
    for i in range(4):
        B[i] = A[i]
    for i in range(4):
        with T.sblock("C"):
            vi = T.axis.spatial(4, i)
            C[vi] = A[vi] + B[vi]
""")
    assert [(box.kind, box.label, box.sources) for box in tir_diagram(program).boxes] == [
        ("input", "A", ()),
        ("operator", "store", (0,)),
        ("buffer", "B", (1,)),
        ("operator", "block C", (0, 2)),
        ("output", "C", (3,)),
        ("step", "split", ()),
    ]


def check_layout(diagram):
    picture = lay_out(diagram)
    assert any(box.kind == "output" for box in diagram.boxes)
    for spot, box in zip(picture.boxes, diagram.boxes, strict=False):
        assert spot.width / 2 <= spot.x <= picture.width - spot.width / 2
        assert all(picture.boxes[source].y < spot.y < picture.height for source in box.sources)
    for a, b in itertools.combinations(picture.boxes, 2):
        assert a.y != b.y or abs(a.x - b.x) > (a.width + b.width) / 2


@pytest.mark.parametrize(
    "strategy", ["graphs", pytest.param("relax_programs", marks=pytest.mark.needs("tvm"))]
)
def test_generated_programs_are_laid_out_without_overlap(strategy):
    @settings(max_examples=15, deadline=None, database=None, derandomize=True)
    @given(getattr(aifuzz.strategies, strategy)())
    def check(case):
        check_layout(format_of(case).diagram(case))

    check()


def test_every_shipped_tir_seed_is_laid_out_without_overlap():
    for seed in shipped.seeds():
        check_layout(tir_diagram(Program(source=seed.source)))


def test_a_large_diagram_is_cut():
    diagram = Diagram()
    diagram.add_steps(("step", "") for _ in range(5000))
    picture = lay_out(diagram)
    assert (len(picture.boxes), picture.left_out) == (MAX_BOXES, 5000 - MAX_BOXES)


def test_a_timeline_stays_small_and_even():
    run, timeline = RunState(0), Timeline()
    for run.seconds in range(36_001):
        timeline.observe(run)
    times = [point.seconds for point in timeline.points(run)]
    assert (times[0], times[-1]) == (0, 36_000)
    assert 60 <= len(times) <= 121
    assert max(b - a for a, b in itertools.pairwise(times)) < 36_000 / 25


def test_damaged_findings_are_named_and_the_rest_is_shown(report):
    sound, unreadable, torn, linked = (save(".aifuzz", chain("Abs"), key=key) for key in "abcd")
    Path(f".aifuzz/findings/{unreadable}/finding.json").write_text(json.dumps({"schema": 99}))
    Path(f".aifuzz/findings/{torn}/model.onnx").write_bytes(b"\x08")
    Path("secret").write_text("private words")
    Path(f".aifuzz/findings/{linked}/repro.py").unlink()
    Path(f".aifuzz/findings/{linked}/repro.py").symlink_to(Path("secret").absolute())
    status, _, err = report("--html", "page.html")
    page = Path("page.html").read_text()
    assert status == 2
    assert f"{unreadable} has format 99" in err
    assert f"{torn} is damaged" in err
    assert set(re.findall(r'class="finding" id="(\w+)"', page)) == {sound, torn, linked}
    assert f"{unreadable} has format 99" in page
    assert "private words" not in page


def test_markdown_stays_within_the_limit_of_github(report):
    for number in range(3):
        save(".aifuzz", chain("Abs"), key=f"bug {number}")
    summary = Path("summary.md")
    summary.write_text("x" * (markdown.MAX_BYTES - 700))
    assert report("--markdown", summary)[0] == 0
    assert summary.stat().st_size <= markdown.MAX_BYTES
    assert "3 new findings" in summary.read_text()
    assert summary.read_text().endswith("within 1 MiB.\n")
    assert not Path("aifuzz-report.html").exists()
    summary.write_text("x" * markdown.MAX_BYTES)
    status, _, err = report("--markdown", summary)
    assert (status, summary.stat().st_size) == (2, markdown.MAX_BYTES)
    assert "limit of 1 MiB" in err


def test_a_full_disk_leaves_earlier_reports_as_they_were(tmp_path):
    save(tmp_path / ".aifuzz", chain("Abs"))
    for name in ("page.html", "summary.md"):
        (tmp_path / name).write_text("earlier")
    run = subprocess.run(
        [sys.executable, "-B", "-m", "aifuzz", "report", "--html=page.html", "--markdown=summary.md"],
        cwd=tmp_path,
        capture_output=True,
        text=True,
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (100, 100)),
    )
    assert (run.returncode, run.stderr.count("cannot write the report")) == (2, 2)
    files = {path.name: path.read_text() for path in tmp_path.iterdir() if path.is_file()}
    assert files == {"page.html": "earlier", "summary.md": "earlier"}


def test_nothing_to_report_is_a_usage_error(report):
    assert report()[::2] == (
        2,
        "aifuzz report: error: there is no .aifuzz here; name a result directory or a JSON report\n",
    )

"""Every block of code in the manual is run or read by the product, and every link, path and name leads somewhere."""

import argparse
import ast
import pkgutil
import re
import sys
import tomllib
from functools import cache, partial
from importlib import util
from pathlib import Path

import msgspec
import pytest
from manual import BLOCKS, PAGES, ROOT, commands
from packaging.requirements import Requirement

from pytest_aifuzz import cli
from pytest_aifuzz.cli.commands import mine
from pytest_aifuzz.core import registry
from pytest_aifuzz.core.errors import choose
from pytest_aifuzz.core.format import load_format
from pytest_aifuzz.core.installation.formats import format_entries
from pytest_aifuzz.core.units import parse_count, parse_duration
from pytest_aifuzz.llm.prompts import notation
from pytest_aifuzz.plugin import declarations, options
from pytest_aifuzz.programs.onnx import operators
from pytest_aifuzz.programs.tir import program as tir
from pytest_aifuzz.results import known
from pytest_aifuzz.stages import STAGES
from pytest_aifuzz.stages.high import mined
from pytest_aifuzz.stages.low.tir import shipped

PACKAGE = ROOT / "src/pytest_aifuzz"
EXAMPLES = [path.read_text() for suffix in ("py", "toml") for path in ROOT.glob(f"examples/**/*.{suffix}")]
EXTRAS = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["optional-dependencies"]


def kind(block):
    """Each but None has a test below. test_examples.py runs the files that an excerpt is cut from."""
    match block.language:
        case "text":
            return "output"
        case "sh" | "console":
            return "commands"
        case "python" if "@T.prim_func" in block.text:
            return "tir"
        case "python" if re.search(r"(?ms)^import aifuzz$.*^def test_", block.text):
            return "test file"
        case "python" | "toml" if any(block.text in example for example in EXAMPLES):
            return "excerpt"
        case "python" if block.place.startswith("add-a-policy.md"):
            return "policy"
        case "python" if block.place.startswith("add-an-onnx-operator.md"):
            return "operator"
        case "toml" if "[[issue]]" in block.text:
            return "known issues"
        case "toml" if "[tool.pytest" in block.text:
            return "settings"
        case "toml" if "edits =" in block.text:
            return "tir pattern"
        case "json" if '"stores"' in block.text:
            return "index notation"
    return None


def blocks(wanted):
    found = [block for block in BLOCKS if kind(block) == wanted]
    assert found, f"the manual has no {wanted} any more"
    return found


def each(wanted):
    return pytest.mark.parametrize("text", [pytest.param(b.text, id=b.place) for b in blocks(wanted)])


def lines(*programs):
    """Also the commands in running text that name the built-in suite and have no PLACEHOLDER."""
    spans = (span for page in PAGES.values() for span in page.spans if "--pyargs" in span)
    texts = [*(b.text for b in blocks("commands")), *(s for s in spans if not re.search(r"\b[A-Z]+\b", s))]
    found = {" ".join(words): words for text in texts for words in commands(text)}
    return [pytest.param(words, id=id) for id, words in found.items() if not programs or words[0] in programs]


def test_no_block_and_no_command_is_left_unchecked():
    assert [block.place for block in BLOCKS if kind(block) is None] == []
    checked = {"pytest", "aifuzz", "pip"}
    assert {line.id for line in lines() if line.values[0][0] not in checked} == {
        "python3 -m venv .venv",
        "nox",
        "nox -s quick",
        "python benchmarks/behaviour.py ../before",
        "python benchmarks/behaviour.py ../after --against ../before",
        "export AIFUZZ_LLM_KEY=...",
        "python .aifuzz/findings/cd2e13d107/repro.py",
        "./build.sh",
        "exit 125",
    }


@pytest.mark.needs("onnxruntime", "tvm", "torch")
def test_the_test_files_pass(project):
    files = {re.sub(r"\W", "_", f"test_{block.place}"): block.text for block in blocks("test file")}
    project.pytester.makepyfile(**files)
    cheap = ["--aifuzz-examples=2", "--aifuzz-compiler=onnxruntime", "--aifuzz-format=onnx,relax"]
    assert project.run(*cheap).ret == 0
    judged = {test.partition("[")[0] for test, row in project.report["tests"].items() if row["cases"]}
    assert judged == {
        f"{name}.py::{test}" for name, text in files.items() for test in re.findall(r"def (test_\w+)", text)
    }


def test_the_passes_to_copy_are_the_examples_whose_faults_are_shown_to_be_caught():
    for block in PAGES[ROOT / "docs/getting-started/your-pass.md"].blocks:
        assert block.language != "python" or any(block.text in example for example in EXAMPLES), block.place


@pytest.fixture(scope="module")
def readers_folder(tmp_path_factory):
    """It has what the manual's commands assume: another interpreter, and a pass that has been recorded."""
    folder = tmp_path_factory.mktemp("reader")
    (python := folder / "old-venv/bin/python").parent.mkdir(parents=True)
    python.write_text(f'#!/bin/sh\nexec "{sys.executable}" "$@"\n')
    python.chmod(0o755)
    mined.write(
        mined.path_for(folder / ".aifuzz", "relax", "tests"),
        mined.PatternFileLabel(format="relax", source="tests", version="0"),
        [mined.PatternRecord(("CancelTransposes",), b"", "a unit test")],
    )
    return folder


def read_options(*arguments):
    """What the plugin makes of a command line. Nothing is collected."""
    found = []

    class Stop:
        @pytest.hookimpl(tryfirst=True)
        def pytest_cmdline_main(self, config):
            found.append((options.read(config, None), config.option))
            return 0

    assert pytest.main([*arguments, "--assert=plain"], plugins=[Stop()]) == 0
    return found[0]


@pytest.mark.needs("onnxruntime", "tvm", "torch")
@pytest.mark.parametrize("words", lines("pytest"))
def test_pytest_takes_the_command(words, readers_folder, monkeypatch):
    monkeypatch.chdir(readers_folder)
    words = [word.replace("=Det", "=MatMul") for word in words]  # The reader has added that operator.
    _, parsed = read_options(*words[1:])
    for name in parsed.file_or_dir:
        if parsed.pyargs:
            assert util.find_spec(name)
        else:
            assert (ROOT / name).exists() or (ROOT / "examples" / name).exists()


#: `aifuzz` checks a value when it runs, with these. None stands for a name that is the user's to choose.
VALUES = {
    "compiler": partial(choose, "compiler", valid=registry.compiler_names()),
    "library": partial(choose, "library", valid=mine._LIBRARIES),
    "stage": partial(choose, "stage", valid=STAGES),
    "format": partial(choose, "format", valid=format_entries()),
    "versions": known.check_versions,
    **dict.fromkeys(("n", "count", "jobs"), parse_count),
    **dict.fromkeys(("timeout", "budget"), parse_duration),
    **dict.fromkeys(
        ("command", "action", "step", "findings", "model", "python", "reason", "url", "known", "op")
    ),
}


@pytest.mark.parametrize("words", lines("aifuzz"))
def test_aifuzz_takes_the_command(words):
    typed = {word.rpartition("=")[2] for word in words}
    for name, values in vars(cli.make_parser().parse_args(words[1:])).items():
        for value in values if isinstance(values, list) else [values]:
            if isinstance(value, str) and value in typed and VALUES[name]:
                VALUES[name](value)


@pytest.mark.parametrize("words", lines("pip"))
def test_pip_is_given_a_path_or_a_url_and_extras_that_exist(words):
    parser = argparse.ArgumentParser()
    parser.add_argument("-q", action="store_true")
    parser.add_argument("-c", choices=[path.name for path in ROOT.glob("*.txt")])
    parser.add_argument("command", choices=["install"])
    parser.add_argument("wanted")
    wanted = parser.parse_intermixed_args(words[1:]).wanted
    requirement = Requirement(re.sub(r"^\.(\[.*\])?$", r"pytest-aifuzz\1 @ file:///clone", wanted))
    assert requirement.url or requirement.name != "pytest-aifuzz"
    assert requirement.extras <= set(EXTRAS)


@pytest.mark.needs("onnxruntime")
@each("settings")
def test_settings(text, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("pyproject.toml").write_text(text)
    chosen, _ = read_options()
    assert (chosen.examples, chosen.compilers) == (200, ("onnxruntime",))


@each("known issues")
def test_known_issues(text, tmp_path):
    (path := tmp_path / "known.toml").write_text(text)
    (issue,) = known.read(path)
    assert issue.compiler in registry.compiler_names()
    assert [issue.applies_to({issue.compiler: version}) for version in ("1.32", "1.33")] == [True, False]


@each("tir")
def test_a_tir_program(text):
    program = tir.from_text(text)
    assert (program.target, len(program.steps), len(program.passes), len(program.config)) == ("c", 1, 1, 1)


@each("tir pattern")
def test_a_tir_pattern_is_a_shipped_one(text):
    ((name, table),) = tomllib.loads(text).items()
    (pattern,) = (pattern for pattern in shipped.patterns() if pattern.name == name)
    edits = "; ".join(map(str, pattern.edits))
    assert table == {"target": pattern.target, "requires": list(pattern.requires), "edits": edits}


@each("index notation")
def test_index_notation_makes_a_product_of_matrices(text):
    shapes = {"A": ("2", "3"), "B": ("3", "4"), "Y": ("2", "4")}
    buffers = {name: notation.BufferType(shape, "float32") for name, shape in shapes.items()}
    script = notation.script(msgspec.json.decode(text, type=notation.IndexKernel).stores, buffers)
    tir_format = load_format("tir")
    case = tir_format.bind(tir.from_text(script), None, "the manual")
    assert case.expected[0] == pytest.approx(case.inputs["A"] @ case.inputs["B"], abs=1e-4)


@pytest.mark.needs("onnxruntime")
def test_the_policy_passes_its_own_test(tmp_path):
    names = {"__name__": "repeats", "__package__": "pytest_aifuzz.engine.policies"}
    for block in blocks("policy"):
        exec(block.text, names)
    names["test_a_repeat_is_not_run"](tmp_path)


@each("operator")
def test_the_operator_is_the_example_that_test_operators_runs(text):
    assert " ".join(text.split()) in " ".join(operators.__doc__.split())


def test_the_table_of_policies_has_all():
    real = {name for name, node in classes() if "Policy" in map(ast.unparse, node.bases)}
    table = (ROOT / "docs/internals/add-a-policy.md").read_text().partition("| class |")[2]
    assert set(re.findall(r"(?m)^\| `(\w+)`", table)) == real


each_page = pytest.mark.parametrize("page", PAGES.values(), ids=lambda page: page.path.name)


@each_page
def test_links_lead_somewhere(page):
    for link in (link for link in page.links if "://" not in link):
        name, _, anchor = link.partition("#")
        target = (page.path.parent / name).resolve() if name else page.path
        assert target.exists(), link
        assert not anchor or anchor in PAGES[target].anchors, link


#: Paths that start like this are in a result directory, in the reader's project or in TVM's checkout.
NOT_OURS = ("findings/", "damaged/", "site-packages/", "build/", "tests/python/")


def missing_paths(spans):
    """Return the paths in these spans of code that are neither in the repository nor in the package."""
    words = {word.strip("`") for span in spans for word in span.split()}
    paths = [word for word in words if re.fullmatch(r"(\.ci|[a-z_]+)/[\w./*-]*", word)]
    ours = [path for path in paths if not path.startswith(NOT_OURS)]
    return sorted(path for path in ours if not any(ROOT.glob(path)) and not any(PACKAGE.glob(path)))


@cache
def sources():
    """Return the text of each Python file of the package and of the tests' helpers."""
    paths = [*ROOT.glob("src/**/*.py"), *ROOT.glob("tests/support/*.py"), ROOT / "tests/conftest.py"]
    return {path: path.read_text() for path in [*paths, ROOT / "conftest.py", ROOT / "noxfile.py"]}


@cache
def classes():
    """Return the name and the syntax tree of each class of the package."""
    trees = [ast.parse(text) for path, text in sources().items() if path.is_relative_to(PACKAGE)]
    return [(node.name, node) for tree in trees for node in tree.body if isinstance(node, ast.ClassDef)]


@cache
def known_words():
    """Return every word of our code outside docstrings and comments, and the names of its files and folders."""
    words = set()
    for path, text in sources().items():
        words.update(re.findall(r"\w+", re.sub(r'(?s)""".*?"""|#[^\n]*', "", text)))
        words.update(path.relative_to(ROOT).parts, [path.stem])
    return words


def name_exists(name, strictly):
    """Say whether a name is there if it is ours. With `strictly`, every name is taken to be ours."""
    first, _, rest = name.partition(".")
    if first in ("aifuzz", "pytest_aifuzz") and name != "aifuzz.compilers":  # That is an entry-point group.
        try:
            pkgutil.resolve_name(name)
        except (ImportError, AttributeError):
            return False
        return True
    if rest and (owners := [node for own, node in classes() if own == first]):
        member = rf"(?m)(def |self\.|^    ){rest.partition('.')[0]}\b"
        return any(re.search(member, ast.unparse(node)) for node in owners)
    if not strictly or name in known_words() or (ROOT / name).exists():
        return True
    if rest == "py":
        return any(f'"{name}"' in text for text in sources().values())  # We write a file of that name.
    return known_words().issuperset(name.split("."))


def missing_names(spans, strictly):
    """Return the names in these spans of code that we do not have."""
    matches = [re.fullmatch(r"@?([A-Za-z_][\w.]*\w)(\(.*\))?", span) for span in spans]
    return sorted({match[1] for match in matches if match and not name_exists(match[1], strictly)})


def test_a_stale_path_or_name_is_noticed():
    assert missing_paths(["engine/loop.py", "python engine/gone.py", "gone/"]) == ["engine/gone.py", "gone/"]
    stale = ["Engine.gone", "GoneClass", "aifuzz.gone", "gone.py"]
    assert missing_names(["Engine.fuzz", "aifuzz.check_pass(case)", "loop.py", *stale], True) == stale


@each_page
def test_the_paths_and_names_that_it_cites_exist(page):
    is_about_our_code = page.path.parent.name == "internals" or page.path.name == "CONTRIBUTING.md"
    assert missing_paths(page.spans) == []
    assert missing_names(page.spans, strictly=is_about_our_code) == []


def test_the_nox_sessions_that_it_cites_exist():
    cited = {name for page in PAGES for name in re.findall(r"nox -s ([\w-]+)", page.read_text())}
    real = re.findall(r"(?m)^def (\w+)\(session", (ROOT / "noxfile.py").read_text())
    assert {name.replace("-", "_") for name in cited} <= set(real)


def test_the_messages_of_troubleshooting_are_real():
    strings = set()
    for path, text in sources().items():
        if path.is_relative_to(PACKAGE):
            strings.update(
                str(node.value) for node in ast.walk(ast.parse(text)) if isinstance(node, ast.Constant)
            )
    everything = "\n".join(strings)
    headings = re.findall(r"(?m)^### `(.*)`$", (ROOT / "docs/guides/troubleshooting.md").read_text())
    pieces = [piece.strip(" ,") for heading in headings for piece in heading.split("...")]
    assert pieces
    assert [piece for piece in pieces if piece not in everything] == []


def test_the_index_lists_every_page():
    index = ROOT / "docs/index.md"
    listed = {(index.parent / link).resolve() for link in PAGES[index].links}
    assert listed == set(PAGES) - {index, ROOT / "README.md"}


def test_the_readme_counts_the_bugs_that_are_listed():
    total = re.search(r"(?m)^\| all \|.* (\d+) \|$", (ROOT / "docs/bugs.md").read_text())[1]
    assert f"[{total} distinct bugs]" in " ".join((ROOT / "README.md").read_text().split())


def test_the_table_of_options_has_all_and_no_page_has_others():
    def named(page):
        return set(re.findall(r"--aifuzz-[a-z]+", page.path.read_text()))

    parser = pytest.Parser(_ispytest=True)
    declarations.declare(parser)
    real = {name for option in parser.getgroup("aifuzz").options for name in option.names()}
    table = re.findall(r"(?m)^\| `--aifuzz-[^|]*", (ROOT / "docs/reference/options.md").read_text())
    assert set(re.findall(r"--aifuzz-[a-z]+", "".join(table))) == real
    assert set().union(*map(named, PAGES.values())) == real


def test_the_table_of_commands_has_all():
    real = re.search(r"\{(\w+(?:,\w+)+)\}", cli.make_parser().format_usage())[1].split(",")
    table = (
        (ROOT / "docs/reference/commands.md")
        .read_text()
        .partition("| command | job |")[2]
        .partition("\n\n")[0]
    )
    first_column = "".join(re.findall(r"(?m)^\|[^|]*", table))
    assert set(re.findall(r"(?:\| |, )`(\w+)", first_column)) >= set(real)


def test_the_table_of_extras_has_all():
    table = (
        (ROOT / "docs/getting-started/first-run.md")
        .read_text()
        .partition("| extra | adds |")[2]
        .partition("\n\n")[0]
    )
    assert set(re.findall(r"`(\w+)`", "".join(re.findall(r"(?m)^\|[^|]*", table)))) == set(EXTRAS)

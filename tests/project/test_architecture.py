"""The engine is neutral, has no import cycles and stays small. import-linter checks the layers."""

import ast
import graphlib
import re
from collections import Counter

import pytest
from folders import ROOT

PACKAGE = ROOT / "src" / "pytest_aifuzz"
#: These packages are about particular formats and compilers. All others are the engine.
PARTICULAR = ("programs", "stages", "compilers", "llm", "mining")
#: The one registry, and the commands that are about one format or compiler.
MAY_NAME_THEM = {
    "core/installation/built_ins.py",
    "cli/commands/llm.py",
    "cli/commands/llm_steps.py",
    "cli/commands/mine.py",
    "cli/commands/mine_models.py",
    "cli/commands/solvers.py",
    "plugin/recording.py",
}
#: A public attribute of `Backend`, which must keep its name.
PUBLIC_NAME = "through_onnx"
NAMES = re.compile(
    r"(?i)onnx|torch|keras|relax|(?<![a-z])(tir|tvm|ort)(?![a-z])|openvino|tensorrt|inductor|triton"
)

ENGINE = {
    path.relative_to(PACKAGE).as_posix(): ast.parse(path.read_text())
    for path in sorted(PACKAGE.rglob("*.py"))
    if path.relative_to(PACKAGE).parts[0] not in PARTICULAR or path.parent == PACKAGE / "stages"
}


def words_of(tree):
    """Its identifiers, imports and strings. A string of five words or more is prose, such as a docstring or help."""
    for node in ast.walk(tree):
        for _, value in ast.iter_fields(node):
            if isinstance(value, str) and len(value.split()) < 5:
                yield value


def named_in(tree):
    return sorted({word for word in words_of(tree) if NAMES.search(word) and word != PUBLIC_NAME})


@pytest.mark.parametrize(
    "source",
    ["if case.format == 'tir': pass", "from ..programs.onnx import text", "TVM_FORMATS = ()", "x.to_onnx()"],
)
def test_a_name_is_seen_in_strings_imports_and_identifiers(source):
    assert named_in(ast.parse(source))


def test_the_engine_names_no_format_and_no_compiler():
    found = {name: named_in(tree) for name, tree in ENGINE.items() if name not in MAY_NAME_THEM}
    assert {name: words for name, words in found.items() if words} == {}


def imports_of(name, tree):
    """The files of the package that a module imports anywhere, even only for its type annotations."""
    for node in ast.walk(tree):
        if isinstance(node, ast.ImportFrom) and node.level:
            base = (PACKAGE / name).parents[node.level - 1].joinpath(*(node.module or "").split("."))
            for alias in node.names:
                places = (
                    base / f"{alias.name}.py",
                    base / alias.name / "__init__.py",
                    base.with_suffix(".py"),
                )
                found = next((path for path in places if path.is_file()), base / "__init__.py")
                yield found.relative_to(PACKAGE).as_posix()


def test_core_the_engine_and_triage_have_no_import_cycles():
    checked = {
        name: tree for name, tree in ENGINE.items() if name.startswith(("core/", "engine/", "triage/"))
    }
    order = list(
        graphlib.TopologicalSorter(
            {name: set(imports_of(name, tree)) for name, tree in checked.items()}
        ).static_order()
    )
    assert order.index("core/case.py") < order.index("triage/pipeline.py") < order.index("engine/run.py")


def test_no_folder_of_the_engine_has_more_than_twenty_files():
    sizes = Counter(name.rpartition("/")[0] for name in ENGINE)
    assert {folder: size for folder, size in sizes.items() if size > 20} == {}


def test_verdicts_are_given_in_one_module_and_overturned_in_one():
    makers = {
        name
        for name, tree in ENGINE.items()
        for node in ast.walk(tree)
        if isinstance(node, ast.Call) and ast.unparse(node.func) == "Outcome"
    }
    assert makers == {"oracles/verdicts.py", "triage/dismissals.py"}

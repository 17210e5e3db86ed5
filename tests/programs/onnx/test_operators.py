"""The declarations of the operators, and the folders around them."""

import ast
import graphlib
import random
import textwrap
from importlib.util import resolve_name

import numpy as np
import pytest
from folders import ROOT
from models import case_of

from pytest_aifuzz.core.settings import Selection
from pytest_aifuzz.programs.onnx import operators
from pytest_aifuzz.programs.onnx.generation import seeds
from pytest_aifuzz.programs.onnx.generation.builder import Builder
from pytest_aifuzz.programs.onnx.graph.graph import Graph
from pytest_aifuzz.programs.onnx.graph.validation import validate
from pytest_aifuzz.programs.onnx.nodes.node import Node
from pytest_aifuzz.programs.onnx.nodes.schemas import schema
from pytest_aifuzz.programs.onnx.operators import DECLARED, GENERATED, matrices
from pytest_aifuzz.programs.onnx.operators.registry import Operator, declare

PACKAGE = "pytest_aifuzz.programs.onnx"
#: A folder imports only from those on earlier lines.
LAYERS = [
    ["nodes"],
    ["operators"],
    ["reference"],
    ["graph"],
    ["generation", "judging", "printing", "reduction", "user_models"],
    ["format"],
]


@pytest.fixture
def with_the_example(monkeypatch):
    """Adds `Det` as the package's docstring says, with only the names that its family's module has."""
    example = textwrap.dedent(
        "\n".join(line for line in operators.__doc__.splitlines() if line.startswith("    "))
    )
    monkeypatch.delitem(DECLARED, "Det")
    exec(example, dict(vars(matrices)))
    yield
    GENERATED.discard("Det")


def test_the_example_in_the_docstring_adds_an_operator(with_the_example):
    b = Builder(random.Random(0), 17, Selection(ops=("Det",)))
    assert seeds.grow(b, 3)
    graph = seeds.finish(b)
    validate(graph.to_model())
    assert [node.op for node in graph.nodes] == ["Det"] * 3
    oblong = Graph((("", 16),), [Node("Det", ("x",), ("y",))], {"x": np.ones((2, 3), "float32")}, {}, ["y"])
    assert oblong.undefined().trap == "Det has no square matrix"


def test_an_operator_is_declared_in_one_place_only():
    with pytest.raises(ValueError, match="Resize is declared twice"):
        declare("Resize", Operator())


def test_no_declaration_misspells_its_operator():
    unknown = {op for op in DECLARED if not any(schema(op, opset) for opset in range(1, 40))}
    assert unknown == set()


def trap_of(text, opset, **inputs):
    return Graph.of(case_of(text, opset, **inputs)).undefined().trap


@pytest.mark.parametrize(
    ("mask", "trap"), [("bool", ""), ("float", ""), ("uint32", "Attention has a mask of integers")]
)
def test_a_mask_of_attention_is_no_integer(mask, trap):
    text = f"(float[1,1,1,2] q, {mask}[1,1] m) => (float[1,1,1,2] y) {{y = Attention(q, q, q, m)}}"
    assert trap_of(text, 23, q=[[[[1, 2]]]], m=[[1]]) == trap


@pytest.mark.parametrize(
    ("node", "position", "problem"),
    [
        ("SequenceInsert(s, x, p)", 2, ""),
        ("SequenceInsert(s, x, p)", 3, "out of range"),
        ("SequenceInsert(s, x, p)", [0], ""),
        ("SequenceErase(s, p)", -2, ""),
        ("SequenceErase(s, p)", 2, "out of range"),
        ("SequenceErase(s, p)", [0, 1], "not one number"),
    ],
)
def test_a_position_in_a_sequence_is_one_number_in_range(node, position, problem):
    text = f"(float[1] x, int64[] p) => (int64 y) {{s = SequenceConstruct(x, x) t = {node} y = SequenceLength(t)}}"
    assert trap_of(text, 17, x=[1], p=position).rpartition("that is ")[2] == problem


@pytest.mark.parametrize(
    ("dtype", "bias", "is_valid"),
    [
        ("uint32", -0.5, False),
        ("int8", 200.0, False),
        ("uint32", 1.0, True),
        ("int32", -0.5, True),
        ("float", -0.5, True),
    ],
)
def test_the_bias_of_shrink_is_in_the_range_of_its_type(dtype, bias, is_valid):
    text = f"({dtype}[1] x) => ({dtype}[1] y) {{y = Shrink<bias = {bias}>(x)}}"
    assert (not trap_of(text, 17, x=[1])) == is_valid


def imports_by_module():
    """For each module of the format, those of the format that it imports."""
    source = ROOT / "src"
    paths = {
        ".".join(path.relative_to(source).with_suffix("").parts).removesuffix(".__init__"): path
        for path in source.joinpath(*PACKAGE.split(".")).rglob("*.py")
    }
    found = {module: set() for module in paths}
    for module, path in paths.items():
        package = ".".join(path.parent.relative_to(source).parts)
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.ImportFrom):
                base = resolve_name("." * node.level + (node.module or ""), package)
                for alias in node.names:
                    found[module].add(f"{base}.{alias.name}" if f"{base}.{alias.name}" in paths else base)
    return {module: imported & paths.keys() for module, imported in found.items() if module != PACKAGE}


def test_imports_point_down_and_form_no_cycle():
    imports = imports_by_module()
    order = list(graphlib.TopologicalSorter(imports).static_order())
    assert order.index(f"{PACKAGE}.operators.resizing") < order.index(f"{PACKAGE}.reference.kernels")

    level = {folder: number for number, folders in enumerate(LAYERS) for folder in folders}
    folder = {module: module.removeprefix(f"{PACKAGE}.").split(".")[0] for module in imports}
    upwards = [
        (module, other)
        for module, imported in imports.items()
        for other in imported
        if folder[other] != folder[module] and level[folder[other]] >= level[folder[module]]
    ]
    assert upwards == []

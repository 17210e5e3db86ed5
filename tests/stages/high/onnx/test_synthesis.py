"""Near misses, joined patterns, slices of models, relatives of earlier cases, and mined patterns."""

import random
import re

import numpy as np
import onnx
import pytest
from models import case_of, ops, sample

import aifuzz
from pytest_aifuzz.core import notices
from pytest_aifuzz.core.case import aim_of
from pytest_aifuzz.core.errors import UsageError
from pytest_aifuzz.core.format import format_of
from pytest_aifuzz.core.outcome import Failed
from pytest_aifuzz.core.settings import Selection
from pytest_aifuzz.programs.onnx.generation.builder import Builder
from pytest_aifuzz.programs.onnx.graph.graph import Graph, evaluated
from pytest_aifuzz.programs.onnx.nodes.control import everywhere
from pytest_aifuzz.programs.onnx.operators.node_builder import Invalid
from pytest_aifuzz.stages import load_generator
from pytest_aifuzz.stages.draw import Stream
from pytest_aifuzz.stages.high import mined
from pytest_aifuzz.stages.high.onnx import slices
from pytest_aifuzz.stages.high.onnx.mutations import MUTATIONS, mutated
from pytest_aifuzz.stages.high.onnx.synthesis import MAX_NODES

#: What tests/test_graphs.py draws too, so that it is drawn once.
COUNT = 2000
LAYER = """(float[2,3] x, float[3,2] z) => (float[3,2] y)
    <float[3] b = {0.5, -1, 2}, float two = {2}, int64 rows = {0}> {
    a = Add(x, b)  d = Div(a, two)  s = Softmax<axis = -1>(d)  t = Transpose<perm = [1, 0]>(s)
    u = Sub(t, z)  y = CumSum(u, rows)
}"""


def assert_sound(case):
    """Judged from the model and its inputs alone."""
    onnx.checker.check_model(case.program, full_check=True)
    stored = format_of(case).bind(case.program, case.inputs, "")
    assert not any(format_of(stored).undefined(stored).outputs)
    for ours, again in zip(case.expected, stored.expected, strict=True):
        np.testing.assert_array_equal(ours, again, strict=True)


def mutants(case, names, count):
    context = Builder(random.Random(0), evaluated(case).opset, Selection())
    found = [mutated(evaluated(case), context, names) for _ in range(count)]
    return [graph.to_case(name) for graph, name in filter(None, found)]


def draws(count, **options):
    stream = Stream(aifuzz.strategies.graphs(**options), 0, "tests")
    return [stream.case(index) for index in range(count)]


@pytest.fixture
def warnings():
    heard = []
    with notices.heard_by(lambda text, warning: heard.append(text)):
        yield heard


@pytest.mark.parametrize("name", MUTATIONS)
def test_each_mutation_gives_valid_graphs_that_differ(name):
    case = case_of(LAYER, x=[[1, -2, 3], [0.5, 0, -1]], z=np.arange(6).reshape(3, 2))
    same = evaluated(case).to_case("")
    found = mutants(case, [name], 8)
    assert len(found) >= 4
    for mutant in found:
        assert_sound(mutant)
        assert mutant.program != same.program


def test_synthesis_reaches_each_mutation_and_construct():
    origins = "\n".join(case.origin for case in sample(COUNT))
    words = [
        *MUTATIONS,
        "feeding",
        "fed by",
        "overlapping",
        "a slice of",
        "inside If",
        "inside Loop",
        "symbolic",
    ]
    assert [word for word in words if word not in origins] == []
    for case in sample(COUNT):
        aim = aim_of(case)
        if "overlapping" in case.origin.partition(")")[0] and aim.passes:
            assert aim.near_miss
        assert "pattern" in case.origin or not aim.passes
    aimed = [aim_of(case) for case in sample(COUNT) if aim_of(case).passes]
    assert len(aimed) > 0.65 * COUNT
    assert 0.4 < sum(aim.near_miss for aim in aimed) / len(aimed) < 0.7


def test_symbolic_extents_are_true_of_the_inputs():
    cases = [case for case in sample(COUNT) if "symbolic" in case.origin][:60]
    named = [
        c
        for c in cases
        if any(d.dim_param for x in c.program.graph.input for d in x.type.tensor_type.shape.dim)
    ]
    assert len(named) > 50
    for case in named:
        assert_sound(case)


@pytest.mark.parametrize(
    ("text", "inputs", "reason"),
    [
        ("(float[2] x, int64[1] s) => (float[2] y) {y = Reshape(x, s)}", {"s": [-2]}, "negative extent"),
        (
            "(float[2] x, float[1,2] s) => (float[2] y) {y = PRelu(x, s)}",
            {"s": [[1, 2]]},
            "slope that is larger",
        ),
        (
            "(float[1,2] x, float[3,1] s) => (float[1,1] y) {y = Gemm<transB = 1>(x, x, s)}",
            {"x": [[1, 2]], "s": [[1], [2], [3]]},
            "bias that is larger",
        ),
    ],
)
def test_what_only_numpy_accepts_is_invalid(text, inputs, reason):
    case = case_of(text, **{"x": [1, 2], **inputs})
    assert reason in format_of(case).undefined(case).trap


def test_a_pattern_at_an_opset_that_lacks_its_attribute_or_operand_is_refused():
    b = Builder(random.Random(0), 11, Selection())
    x = b.input(np.float32([1, 2]))
    with pytest.raises(Invalid):
        b.op("QuantizeLinear", x, b.constant(1, "float32"), axis=0)
    with pytest.raises(Invalid):
        b.op("ReduceSum", x, b.constant([0], "float32"))


def cancel_negations(flaw):
    """Removes Neg(Neg(x)), and forgets one check."""

    def optimise(model):
        graph = model.graph
        first, second = (next((n for n in graph.node if n.output[0] == name), None) for name in "ab")
        if not (first and second and first.op_type == "Neg" and second.input[0] == "a"):
            return model
        obstacles = {
            "a sibling operator": second.op_type != "Neg",
            "a second consumer": sum("a" in node.input for node in graph.node) > 1,
            "an interior output": any(output.name == "a" for output in graph.output),
        }
        if not any(found for name, found in obstacles.items() if name != flaw):
            for node in (first, second):
                node.CopyFrom(onnx.helper.make_node("Identity", node.input, node.output))
        return model

    return optimise


@pytest.mark.parametrize("flaw", ["a sibling operator", "a second consumer", "an interior output"])
def test_a_forgotten_check_is_found_only_through_its_mutation(flaw):
    case = case_of("(float[4] x) => (float[4] y) {a = Neg(x) b = Neg(a) y = Sin(b)}", x=[1, -2, 3, 0.5])
    caught = set()
    for mutant in [case, *(m for name in MUTATIONS for m in mutants(case, [name], 10))]:
        try:
            aifuzz.check_pass(mutant, cancel_negations(flaw))
        except Failed:
            caught.add(mutant.origin)
    assert caught == {flaw}


def test_relatives_stay_valid_and_small_over_many_generations():
    source, rng, case = load_generator("high", "onnx"), random.Random(0), sample(COUNT)[0]
    origins, sizes = "", []
    for _ in range(60):
        decoded = aifuzz.Case(onnx.load_from_string(case.program.SerializeToString()), case.inputs)
        case = source.mutate(decoded, rng, Selection()) or case
        assert_sound(case)
        origins += case.origin
        sizes.append(len(ops(case)))
    assert all(word in origins for word in ("grown", "the pattern", "earlier case, with"))
    # A decoder's pattern alone can have several times the nodes that a relative is cut back to.
    assert MAX_NODES / 2 < max(sizes) < 6 * MAX_NODES
    assert np.median(sizes) < 1.5 * MAX_NODES


def test_relatives_keep_to_the_selection():
    source, rng = load_generator("high", "onnx"), random.Random(0)
    selection = Selection(ops=("Conv", "Relu", "Add"), dtypes=("float16",), focus="Conv")
    parents = sample(20, ops=selection.ops, dtypes=selection.dtypes) + sample(COUNT)[:20]
    found = [case for parent in parents * 2 if (case := source.mutate(parent, rng, selection))]
    assert len(found) > 10
    for case in found:
        assert "Conv" in ops(case)
        assert {node.op for node in everywhere(Graph.of(case).nodes)} <= set(selection.ops)
        assert {y.dtype.name for y in (*case.inputs.values(), *case.expected)} == {"float16"}
    aimed = [source.mutate(parent, rng, Selection(passes=("FuseReluClip",))) for parent in parents[20:]]
    assert {aim_of(case).passes for case in aimed if case} == {("FuseReluClip",)}


def test_slices_of_the_bundled_models_are_small_and_keep_their_layers():
    models, rng = slices.Models(None), random.Random(0)
    found = list(filter(None, (models.slice(Builder(rng, 17, Selection()), 6) for _ in range(80))))
    assert len(found) > 65
    assert len({name for _, name in found}) == 9
    present = {node.op for b, _ in found for node in b.graph.nodes}
    assert present >= {"Conv", "BatchNormalization", "Concat", "Gemm", "LRN", "MaxPool", "Reshape"}
    assert np.median([len(b.graph.nodes) for b, _ in found]) >= 5


def test_a_folder_of_models_is_sliced_and_bad_ones_are_named(tmp_path, warnings, monkeypatch):
    text = """(float[batch,128,768] x) => (float[batch,128,768] y) <float[768] g = {ONES}> {
        s = Softsign(x)  m = Mul(s, g)  t = Mish(m)  y = Add(t, x)
    }""".replace("ONES", ", ".join(["1"] * 768))
    onnx.save(case_of(text, 18).program, tmp_path / "block.ONNX", format="protobuf")
    (tmp_path / "damaged.onnx").write_bytes(b"\xff" * 9)
    (tmp_path / "huge.onnx").write_bytes(bytes(2**20 + 1))
    monkeypatch.setattr(slices, "MAX_BYTES", 2**20)
    sliced = [case for case in draws(60, models=tmp_path) if "slice of block.ONNX" in case.origin]
    assert any({"Softsign", "Mul", "Mish"} <= set(ops(case)) for case in sliced)
    for case in sliced:
        assert_sound(case)
    assert len(warnings) == 2
    assert re.search("damaged.onnx.*corrupt", "\n".join(warnings))
    assert re.search("huge.onnx.*larger than the limit of 1 MB", "\n".join(warnings))
    (tmp_path / "empty").mkdir()
    with pytest.raises(UsageError, match="has no files"):
        aifuzz.strategies.graphs(models=tmp_path / "empty")


def test_a_mined_pattern_that_is_of_no_use_is_set_aside_and_kept(tmp_path, warnings):
    def record(name, text, opset=13):
        return mined.PatternRecord((name,), case_of(text, opset).program.SerializeToString(), f"{name}.onnx")

    records = [
        record("Old", "(float[2,3] x) => (float[3] y) {y = ReduceSum<axes = [0], keepdims = 0>(x)}", opset=7),
        record("Random", "(float[2] x) => (float[2] y) {y = RandomNormalLike(x)}"),
        record("Huge", "() => (float[99999,99999] y) <int64[2] s = {99999, 99999}> {y = ConstantOfShape(s)}"),
        mined.PatternRecord(("Damaged",), b"\xff\xff", "damaged.onnx"),
    ]
    path = mined.path_for(tmp_path, "onnx", "models")
    mined.write(path, mined.PatternFileLabel(format="onnx", source="models", version="1"), records)
    cases = draws(30, directory=tmp_path, passes=["Old", "Random", "Huge", "Damaged"])
    assert {recorded.id for case in cases for recorded in aim_of(case).mined_patterns} == {records[0].id}
    assert sorted(re.search(r"from (\w+).onnx is set aside: \w", text)[1] for text in warnings) == [
        "Huge",
        "Random",
        "damaged",
    ]
    assert mined.read(tmp_path, "onnx") == records


@pytest.mark.slow
@pytest.mark.needs("onnxruntime")
def test_models_are_mined_and_then_fuzzed(command, project):
    models = project.path / "models"
    models.mkdir()
    header = '\ufeff<ir_version: 8, opset_import: ["": 13, "com.microsoft": 1]>\r\n g '
    texts = {
        "two": """(float[64,4] x, bool[64,4] c) => (float[64,4] y) <float top = {6}> {
            a = Sin(x)  r = Relu(a)  k = Clip(r, "", top)  e = Cos(k)  n = Not(c)  w = Where(n, e, x)  y = Tanh(w)
        }""",
        "idle": "(float[2] x) => (float[2] y) {y = Sin(x)}",
        "contrib": "(float[2,2] x) => (float[2,2] y) {y = com.microsoft.Inverse(x)}",
    }
    for name, text in texts.items():
        (models / f"{name}.onnxtxt").write_text(header + text, encoding="utf-8")
    (models / "damaged.onnx").write_bytes(b"\xff")
    status, out, err = command("mine", "onnxruntime", "models", "-j1", cwd=project.path)
    assert status == 0
    assert "2 patterns for 2 passes from 1 of 4 models" in out
    for reason in ("contrib.onnxtxt: the reference lacks .*Inverse", "damaged.onnx: cannot read"):
        assert re.search(reason, err), err
    found = {p.passes: onnx.load_from_string(p.program) for p in mined.read(project.path / ".aifuzz", "onnx")}
    assert {passes: [node.op_type for node in model.graph.node] for passes, model in found.items()} == {
        ("FuseReluClip",): ["Relu", "Clip"],
        ("NotWhereFusion",): ["Not", "Where"],
    }

    project.write("""
    @aifuzz.stage("high", format="onnx", compilers=["onnxruntime"], passes=["NotWhereFusion"])
    def test_it(case, compiler):
        print(case.origin, file=open("origins", "a"))
        compiler.check(case)
    """)
    project.run("--aifuzz-examples=20")
    assert sum("NotWhereFusion of two.onnxtxt" in origin for origin in project.lines("origins")) > 3
    assert project.report["passes_fired"]["onnxruntime"]["NotWhereFusion"] > 5


@pytest.mark.slow
@pytest.mark.needs("onnxruntime")
def test_a_model_that_hangs_is_named_and_nothing_is_saved(command, tmp_path):
    text = """(float[1] x) => (float[1] y) <bool on = {1}> {y = Loop("", on, x) <body =
            b (int64 i, bool go, float[1] s) => (bool still, float[1] t) {still = Identity(go) t = Sin(s)}>}"""
    onnx.save(case_of(text).program, tmp_path / "endless.onnx")
    status, _, err = command("mine", "onnxruntime", "endless.onnx", "--timeout=1s")
    assert status == 125
    assert re.search("endless.onnx: .* within 1s", err)
    assert not list(tmp_path.glob(".aifuzz/patterns/*"))
    assert command("mine", "onnxruntime", "absent").status == 2

"""`aifuzz.strategies.operators()`, and stage load in a user's suite."""

import hypothesis
import numpy as np
import onnx
import pytest
from models import case_of

import aifuzz
from pytest_aifuzz.core.case import definition, lineage
from pytest_aifuzz.core.errors import UsageError
from pytest_aifuzz.core.format import format_of
from pytest_aifuzz.core.settings import Selection
from pytest_aifuzz.stages import load_generator

QUICK = hypothesis.settings(max_examples=300, derandomize=True, database=None, deadline=None)
QUICK = hypothesis.settings(QUICK, suppress_health_check=list(hypothesis.HealthCheck))


def variants(format, op, name, count=40):
    """Each recorded case of the operator, in turn, with one change."""
    pool = load_generator("load", format).pool(Selection(ops=(op,)))
    bases = pool.bases(op)
    for seed in range(count):
        base = bases[seed * 7 % len(bases)]
        if (case := pool.make(base, [(name, seed)])) and lineage(case).varied:
            yield pool.make(base), case


@pytest.mark.slow
def test_variants_pass_the_checker_and_are_defined():
    cases = load_generator("load", "onnx").ordered(Selection(), 0, "", {})
    varied = [case for index in range(2500) if (case := cases.case(index)) and lineage(case).varied]
    assert len({lineage(case).operator for case in varied}) > 170
    for case in varied:
        onnx.checker.check_model(case.program, full_check=True)
        assert not format_of(case).undefined(case).trap


def test_strings_stay_objects_when_their_rank_changes():
    kinds = {x.dtype.kind for _, case in variants("onnx", "Equal", "rank", 300) for x in case.inputs.values()}
    assert "O" in kinds
    assert "U" not in kinds


def test_a_variant_that_cannot_be_made_is_an_error_and_the_run_goes_on(project):
    project.pytester.makeconftest("""
        from pytest_aifuzz.stages.load.variation import onnx

        onnx.vary = lambda *arguments: 1 / 0
    """)
    project.write("""
        @aifuzz.stage("load", format="onnx")
        def test_pass(case):
            pass
    """)
    result = project.run("--aifuzz-seed=1")
    result.assert_outcomes(failed=1)
    result.stdout.fnmatch_lines(["*ZeroDivisionError*"])
    assert project.report["no_verdict"]["error"] > 1
    assert project.report["verdicts"]["pass"] > 1


def node(case):
    return case.program.graph.node[0]


def attributes(case):
    return {a.name: onnx.helper.get_attribute_value(a) for a in node(case).attribute}


def first(case):
    return next(iter(case.inputs.values()), np.zeros(()))


ONNX_CHANGES = [
    ("Reshape", "constants", lambda old, new: len(new.inputs) == 1 and new.program.graph.initializer),
    ("Relu", "dtype", lambda old, new: first(new).dtype == "int8" == new.expected[0].dtype),
    ("Gather", "dtype", lambda old, new: new.inputs["indices"].dtype == "int32"),
    ("Squeeze", "opset", lambda old, new: "axes" in attributes(new) and len(node(new).input) == 1),
    ("Softmax", "rank", lambda old, new: first(new).ndim != first(old).ndim),
    ("Add", "extents", lambda old, new: not new.expected[0].size),
    ("Conv", "extents", lambda old, new: new.inputs["x"].shape[1] == new.inputs["W"].shape[1] > 1),
    ("MatMul", "symbolic extents", lambda old, new: "[n" in format_of(new).render(new)),
    ("Concat", "axes", lambda old, new: attributes(old)["axis"] >= 0 > attributes(new)["axis"]),
    ("MaxPool", "attributes", lambda old, new: set(attributes(new)) > set(attributes(old))),
    ("Gemm", "omissions", lambda old, new: len(node(new).input) < len(node(old).input)),
    ("Conv", "explicit defaults", lambda old, new: "auto_pad" in set(attributes(new)) - set(attributes(old))),
    ("Sigmoid", "values", lambda old, new: np.abs(first(new)).max() >= 100),
]


@pytest.mark.parametrize(
    ("op", "name", "shows"), ONNX_CHANGES, ids=[f"{op}-{name}" for op, name, _ in ONNX_CHANGES]
)
def test_each_onnx_variation_can_be_reached(op, name, shows):
    assert any(shows(old, new) for old, new in variants("onnx", op, name))


CALL_CHANGES = [
    ("torch.add", "constants", lambda old, new: "register_buffer" in format_of(new).render(new)),
    ("torch.abs", "dtype", lambda old, new: first(new).dtype == "int16"),
    ("torch.abs", "rank", lambda old, new: first(new).ndim != first(old).ndim),
    ("torch.abs", "extents", lambda old, new: first(old).size and not first(new).size),
    ("torch.abs", "symbolic extents", lambda old, new: any(new.program.free_axes)),
    ("torch.cumsum", "axes", lambda old, new: definition(new).args[1] < 0 <= definition(old).args[1]),
    ("torch.sum", "attributes", lambda old, new: definition(new).kwargs != definition(old).kwargs),
    ("torch.sum", "omissions", lambda old, new: len(definition(new).kwargs) < len(definition(old).kwargs)),
    ("torch.exp", "values", lambda old, new: first(old).size and abs(first(new)).max() >= 100),
    ("keras.layers.Conv2D", "dtype", lambda old, new: new.expected[0].dtype == "float16"),
    ("keras.ops.absolute", "symbolic extents", lambda old, new: "None" in format_of(new).render(new)),
]


@pytest.mark.needs("torch", "keras")
@pytest.mark.parametrize(
    ("op", "name", "shows"), CALL_CHANGES, ids=[f"{op}-{name}" for op, name, _ in CALL_CHANGES]
)
def test_each_variation_of_a_call_can_be_reached(op, name, shows):
    assert any(shows(old, new) for old, new in variants(op.partition(".")[0], op, name))


@pytest.mark.parametrize(
    ("text", "opset", "inputs"),
    [
        (
            "(float[2,2] x, int64[2] n) => (float[2,2] y) {y = ReverseSequence<batch_axis=0>(x, n)}",
            13,
            {"x": [[1, 2]] * 2, "n": [1, 1]},
        ),
        ("(float[2,2] x, int64[1] n) => (float[2,4] y) {y = Tile(x, n)}", 13, {"x": [[1, 2]] * 2, "n": [2]}),
        (
            "(float[1,2] x, int64[1] t) => (float y) {y = NegativeLogLikelihoodLoss(x, t)}",
            13,
            {"x": [[1, 2]], "t": [-1]},
        ),
        (
            "(float[1,2] x, int64[2,1] i) => (float[2,1] y) {y = GatherElements<axis=1>(x, i)}",
            13,
            {"x": [[1, 2]], "i": [[0], [1]]},
        ),
        ("(float[1] x) => (float[1] y) {y = Mod(x, x)}", 13, {"x": [1]}),
        ("(float[n] x) => (float[a] y, float[b] z) {y, z = Split(x)}", 18, {"x": [1, 2]}),
        ("(float[n] x) => (float[a] y, float[b] z) {y, z = Split(x)}", 13, {"x": [1, 2, 3]}),
        *(
            (f"(float[2] x, float[1] z) => (float[2] y) {{y = {op}(x, z)}}", 7, {"x": [1, 2], "z": [1]})
            for op in ("Max", "Mean", "Min", "Sum")
        ),
        (
            "(float[1,1,1] x, float[2,1,1] w, float[1] b) => (float[1,2,1] y) {y = Conv(x, w, b)}",
            13,
            {"x": [[[1]]], "w": [[[1]], [[2]]], "b": [1]},
        ),
        (
            "(float[1,1,1] x, float[1,1,1] w, float[2] b) => (float[1,1,1] y) {y = ConvTranspose(x, w, b)}",
            13,
            {"x": [[[1]]], "w": [[[1]]], "b": [1, 2]},
        ),
        ("(float[1,1] x, float[1] s) => (float[1,1] y) {y = Upsample(x, s)}", 9, {"x": [[1]], "s": [1]}),
        (
            "(float[1,1,1] x, int64[1,1,1] i, int64[3] s) => (float[1,2,2] y) "
            "{y = MaxUnpool<kernel_shape=[2]>(x, i, s)}",
            13,
            {"x": [[[1]]], "i": [[[0]]], "s": [1, 2, 2]},
        ),
        (
            '(float[2] x, int64[2] p) => (float[5] y) {y = Pad<mode="reflect">(x, p)}',
            13,
            {"x": [1, 2], "p": [3, 0]},
        ),
    ],
)
def test_nodes_that_only_the_checker_takes_are_not_valid(text, opset, inputs):
    case = case_of(text, opset, **inputs)
    assert format_of(case).undefined(case).trap


@pytest.mark.parametrize(("mode", "disputed"), [("avg", False), ("max", True)])
def test_only_the_values_of_roi_aligns_maximum_are_disputed(mode, disputed):
    text = "(float[1,1,2,1] x, float[1,4] r, int64[1] i) => (float[1,1,1,1] y)"
    text += f'{{y = RoiAlign<mode="{mode}">(x, r, i)}}'
    case = case_of(text, 22, x=[[[[1], [2]]]], r=[[0, 0, 1, 2]], i=[0])
    undefined = format_of(case).undefined(case)
    assert not undefined.trap
    assert any(undefined.outputs) == disputed


def test_hypothesis_shrinks_to_the_one_variation_that_matters():
    strategy = aifuzz.strategies.operators(ops=["relu", "Neg"])
    case = hypothesis.find(strategy, lambda case: first(case).dtype.kind == "i", settings=QUICK)
    assert case.origin.endswith(", varied in dtype")


@QUICK
@hypothesis.given(aifuzz.strategies.operators(ops=["Conv", "Add"], dtypes=["float16"]))
def test_ops_and_dtypes_hold_even_where_no_instance_had_them(case):
    assert node(case).op_type in ("Conv", "Add")
    assert case.expected[0].dtype == "float16"


@hypothesis.settings(QUICK, max_examples=30)
@hypothesis.given(aifuzz.strategies.operators(vary=False))
def test_without_variation_cases_are_as_recorded(case):
    assert case.origin.startswith("ONNX's test_")
    assert "varied" not in case.origin


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"format": "jax"}, "unknown format 'jax'; valid choices: keras, onnx, torch"),
        ({"ops": ["Convv"]}, "the closest of 2.. valid choices: Conv,"),
        ({"ops": ["Conv"], "dtypes": ["int8"], "vary": False}, "no recorded instance has the dtypes int8"),
    ],
)
def test_mistakes(options, message):
    with pytest.raises(UsageError, match=message):
        aifuzz.strategies.operators(**options)


def test_a_test_splits_by_operator_and_the_summary_counts_each(project):
    project.write("""
        @aifuzz.stage("load", format="onnx", ops=["Conv", "pad", "Relu", "Abs"], split="op", examples=6)
        def test_my_runtime(case):
            if ops(case) == {"Relu"}:
                raise aifuzz.Unsupported("no Relu")
            aifuzz.check_outputs(case, [y[None] for y in case.expected] if ops(case) == {"Pad"} else case.expected)
    """)
    result = project.run("-v", "--aifuzz-op=conv", "--aifuzz-op=Pad,Relu")
    result.stdout.fnmatch_lines(
        ["*onnx-Conv-shard0] PASSED*", "*onnx-Pad-shard0] FAILED*", "*onnx-Relu-shard0] SKIPPED*"]
    )
    result.stdout.fnmatch_lines(
        ["* passed  unsupported  failed", "*: 3 operators *6 *6 *6", "  Conv *6 *0 *0"]
    )
    table = {"Conv": {"passed": 6}, "Pad": {"failed": 6}, "Relu": {"unsupported": 6}}
    assert project.report["operators"] == {"test_it.py::test_my_runtime": table}
    assert [finding["ops"] for finding in project.findings] == [["Pad"]]


@pytest.mark.needs("torch", "keras")
def test_each_format_gets_the_operators_that_it_has(project):
    project.write("""
        os.environ["KERAS_BACKEND"] = "torch"
        import keras, onnx, torch

        @aifuzz.stage("load", ops=["Erf", "nn.Linear", "Dense"], split="op", examples=2)
        def test_programs(case):
            assert isinstance(case.program, {"onnx": onnx.ModelProto, "torch": torch.nn.Module, "keras": keras.Model}[case.format])
            if case.format == "torch":
                aifuzz.check_outputs(case, case.program(*map(torch.tensor, case.inputs.values())))
    """)
    assert project.run().ret == 0
    (table,) = project.report["operators"].values()
    assert set(table) == {"Erf", "torch.erf", "torch.nn.Linear", "keras.ops.erf", "keras.layers.Dense"}


@pytest.mark.needs("torch")
def test_a_users_torch_pass_is_checked_shrunk_and_replayed(project):
    project.write("""
        def drop_alpha(module):
            import torch

            graph = torch.fx.symbolic_trace(module)
            for node in graph.graph.nodes:
                node.kwargs = {key: value for key, value in node.kwargs.items() if key != "alpha"}
            graph.recompile()
            return graph

        @aifuzz.stage("load", format="torch", ops=["torch.add"], dtypes=["float32"], examples=25)
        def test_pass(case):
            aifuzz.check_pass(case, drop_alpha)
    """)
    project.run().stdout.fnmatch_lines(
        ["*drop_alpha on torch.add: wrong values*", "*torch.add(x0, x1, alpha=*"]
    )
    (finding,) = project.findings
    project.run(f"--aifuzz-replay={finding['id']}").assert_outcomes(failed=1, deselected=1)


def test_without_torch_its_operators_are_skipped_and_its_format_is_refused(project):
    hide = "import importlib.util as u\nfind = u.find_spec\nu.find_spec = lambda n, *a: None if n == 'torch' else find(n, *a)"
    project.pytester.makeconftest(hide)
    project.write("""
        @aifuzz.stage("load", ops=["Conv", "conv2d"], examples=2)
        def test_fuzz(case):
            assert case.format == "onnx"
    """)
    result = project.run("-rs")
    result.assert_outcomes(passed=1, skipped=1)
    result.stdout.fnmatch_lines(
        ["*no installed library has the operator 'conv2d', and torch is not installed*"]
    )
    project.run("--aifuzz-format=torch").stderr.fnmatch_lines(["*torch is not installed; run: pip install*"])

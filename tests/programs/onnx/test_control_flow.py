"""If, Loop and Scan in the reference, the oracle and the shrinker, and symbolic extents in the shrinker."""

import random

import numpy as np
import onnx
import pytest
from models import case_of, ops, sample

import aifuzz
from pytest_aifuzz.core import registry
from pytest_aifuzz.core.format import format_of
from pytest_aifuzz.core.outcome import Failed, Verdict
from pytest_aifuzz.core.run_options import RunOptions
from pytest_aifuzz.core.settings import Limits, Selection
from pytest_aifuzz.engine.isolated_compiler import isolated
from pytest_aifuzz.programs.onnx.generation.builder import Builder
from pytest_aifuzz.programs.onnx.graph.graph import Graph, evaluated
from pytest_aifuzz.programs.onnx.nodes.control import everywhere
from pytest_aifuzz.stages.high.onnx.wrap_in_control_flow import wrapped
from pytest_aifuzz.triage.shrink import Shrinker

CONTROL = ("If", "Loop")


def all_ops(case):
    return [node.op for node in everywhere(Graph.of(case).nodes)]


def test_strings_can_be_the_result_of_a_branch():
    case = case_of("(int64[2] x) => (string[2] y) {y = Cast<to = 8>(x)}", x=[1, 2])
    builders = [Builder(random.Random(seed), 17, Selection()) for seed in range(10)]
    graphs = [graph for b in builders if (graph := wrapped(evaluated(case), b, "If", range(1)))]
    assert graphs
    for graph in graphs:
        onnx.checker.check_model(graph.to_case("").program, full_check=True)


def branching(then, otherwise="q = Identity(x)", condition="", kind="float", **inputs):
    return case_of(
        f"""({kind}[2] x{"" if condition else ", bool c"}) => ({kind}[2] y) {{ {condition}
            y = If(c) <then_branch = a () => ({kind}[2] p) {{{then}}}, else_branch = b () => ({kind}[2] q) {{{otherwise}}}>
        }}""",
        **inputs,
    )


def shrunk(case, fails):
    shrinker = Shrinker(case, fails)
    shrinker.shrink_structure()
    shrinker.shrink_details()
    return shrinker.best


def test_a_loop_without_a_condition_runs_and_stacks_its_rows():
    case = case_of(
        """(float[2,1] x, int64 n) => (float[2,1] y, float[?,2,1] rows) {y, rows = Loop(n, "", x) <body =
            b (int64 i, bool go, float[2,1] s) => (bool go, float[2,1] t, float[2,1] r) {t = Add(s, x) r = Neg(s)}>}""",
        x=[[1], [2]],
        n=3,
    )
    assert [y.tolist() for y in case.expected] == [[[4], [8]], [[[-1], [-2]], [[-2], [-4]], [[-3], [-6]]]]
    never = aifuzz.Case(case.program, {**case.inputs, "n": np.array(0)})
    assert [y.shape for y in never.expected] == [(2, 1), (0, 2, 1)]


def test_a_scan_follows_its_axes_and_directions():
    case = case_of(
        """(float[2] z, float[2,3] x) => (float[2] y, float[2,3] sums) {y, sums = Scan(z, x) <num_scan_inputs = 1,
            scan_input_axes = [1], scan_input_directions = [1], scan_output_axes = [1], scan_output_directions = [1],
            body = b (float[2] s, float[2] e) => (float[2] t, float[2] r) {t = Add(s, e) r = Identity(t)}>}""",
        z=[0, 0],
        x=[[1, 2, 3], [10, 20, 30]],
    )
    assert case.expected[1].tolist() == [[6, 5, 3], [60, 50, 30]]


def test_undefined_behaviour_counts_only_in_the_branch_that_runs():
    for taken in (True, False):
        case = branching("p = Div(x, x)", kind="int32", x=[1, 0], c=taken)
        assert format_of(case).undefined(case).trap == ("integer division by zero" if taken else "")
    case = branching("l = Log(x) p = Relu(l)", x=[-1, 1], c=True)
    assert format_of(case).undefined(case).outputs == ("NaN reaches Relu",)


def test_rounding_inside_a_body_is_excused_and_an_error_is_not():
    case = branching("s = Sqrt(x) m = Mul(s, s) p = Floor(m)", x=[2, 2.5], c=True)
    for first in (1, 2):
        aifuzz.check_outputs(case, [np.float32([first, 2])])
    with pytest.raises(Failed):
        aifuzz.check_outputs(case, [np.float32([2, 3])])


def test_either_branch_is_right_only_if_rounding_decides_between_them():
    condition = "s = Sqrt(x) m = Mul(s, s) u = ReduceSum(m) v = ReduceSum({}) c = Less(u, v)"
    close = branching("p = Neg(x)", condition=condition.format("x"), x=[2, 3])
    for sign in (1, -1):
        aifuzz.check_outputs(close, [sign * close.inputs["x"]])
    clear = branching("p = Neg(x)", condition=condition.format("s"), x=[2, 3])
    with pytest.raises(Failed):
        aifuzz.check_outputs(clear, [-clear.inputs["x"]])


@pytest.mark.parametrize("op", ["If", "Loop"])
def test_control_flow_is_common_when_it_is_selected_with_another_operator(op):
    drawn = [set(ops(case)) for case in sample(40, ops=("Cast", op)) if case]
    assert sum({"Cast", op} <= names for names in drawn) >= 5


def test_generated_bodies_are_valid_and_varied():
    cases, seen = sample(80, ops=CONTROL), set()
    for case in cases:
        onnx.checker.check_model(case.program, full_check=True)
        graph = Graph.of(case)
        for node in (node for node in graph.nodes if node.nested):
            steer = node.inputs[0]
            kind = "constant" if steer in graph.constants else "input" if steer in graph.inputs else "other"
            seen.add((node.op, kind, bool(node.captures)))
    assert seen >= {(op, kind, True) for op in CONTROL for kind in ("constant", "input", "other")}


@pytest.mark.slow
@pytest.mark.needs("onnxruntime")
def test_onnxruntime_agrees_with_the_reference_on_generated_bodies():
    backend = registry.load_backend("onnxruntime")
    cases = sample(
        40, ops=(*CONTROL, "Add", "Mul", "Neg", "Identity", "Less", "Cast", "Sin"), dtypes=("float32",)
    )
    cases += sample(40, ops=(*CONTROL, "Add", "Tanh", "Identity", "Less", "ReduceMax", "Transpose"))
    nested = [case for case in cases + sample(80, ops=CONTROL)[:30] if set(CONTROL) & set(ops(case))]
    # Any generated graph may be one that kills the compiler.
    with isolated(backend, Limits()) as runner:
        outcomes = [runner.run(case, RunOptions()) for case in nested]
    accepted = [outcome for outcome in outcomes if outcome.verdict is not Verdict.UNSUPPORTED]
    assert sum(outcome.verdict is Verdict.PASS for outcome in accepted) > 0.9 * len(accepted) > 25
    assert not any(outcome.verdict in (Verdict.ERROR, Verdict.UNDEFINED) for outcome in outcomes)


@pytest.mark.parametrize("op", CONTROL)
def test_a_bug_that_needs_no_control_flow_loses_it(op):
    def inner(case):
        return [name for name in all_ops(case) if name not in (*ops(case), "Identity", *CONTROL)]

    def runs(case, culprit):
        return any(node.op == culprit for node in Graph.of(case).evaluate().unrolled()[0].nodes)

    cases = [c for c in sample(80, ops=CONTROL) if op in ops(c) and inner(c) and runs(c, inner(c)[0])][:3]
    assert len(cases) == 3
    for case in cases:
        culprit = inner(case)[0]
        assert all_ops(shrunk(case, lambda c, culprit=culprit: runs(c, culprit))) == [culprit]


@pytest.mark.parametrize("op", CONTROL)
def test_a_bug_that_needs_a_body_keeps_little_else_in_it(op):
    def inner(case):
        nodes = everywhere([node for node in Graph.of(case).nodes if node.op == op])
        return [node.op for node in nodes if node.op not in (op, "Identity", "Less")]

    cases = [c for c in sample(80, ops=CONTROL) if inner(c) and sum(map(CONTROL.count, all_ops(c))) == 1]
    assert len(cases) >= 3
    for case in cases[:3]:
        culprit = inner(case)[0]
        small = shrunk(case, lambda c, culprit=culprit: culprit in inner(c))
        assert ops(small) == [op]
        # A loop without a trip count ends only by its condition.
        needed = set() if small.program.graph.node[0].input[0] else {"Less"}
        assert set(all_ops(small)) - {"Identity", *needed} == {op, culprit}


def test_a_bug_in_a_branch_that_never_runs_loses_the_branch():
    case = branching("a = Sin(x) b = Tan(a) p = Cos(b)", x=[1, 2], c=False)
    assert all_ops(shrunk(case, lambda c: "Tan" in all_ops(c))) == ["Tan"]


@pytest.mark.needs("onnxruntime")
def test_a_bug_that_shows_otherwise_in_a_body_is_filed_without_it(command, tmp_path):
    """ONNX Runtime gives a wrong shape for this slice, which is an error where a branch declares the right one."""
    text = """(float[2] x, bool c) => (float[0] y) <int64[1] zero = {0}, int64[1] end = {9223372036854775807},
        int64[1] back = {-1}> {y = If(c) <then_branch = a () => (float[0] p) {p = Slice(x, zero, end, zero, back)},
        else_branch = b () => (float[0] q) {q = Slice(x, zero, zero)}>}"""
    case = case_of(text, x=[1, 2], c=True)
    onnx.save(case.program, tmp_path / "model.onnx")
    np.savez(tmp_path / "inputs.npz", **case.inputs)
    status, out, _ = command("shrink", "model.onnx", "--inputs", "inputs.npz", "--compiler", "onnxruntime")
    assert status == 1
    assert "on Slice: wrong shape" in out


def test_symbolic_extents_stay_only_if_they_matter_and_stay_true():
    case = case_of(
        "(float[n,3] x, float[n,3] z) => (float[n,3] y) {y = Add(x, z)}", x=np.ones((4, 3)), z=np.ones((4, 3))
    )

    def symbols(case):
        graph = case.program.graph
        return [
            d.dim_param
            for v in (*graph.input, *graph.output)
            for d in v.type.tensor_type.shape.dim
            if d.dim_param
        ]

    assert symbols(shrunk(case, lambda c: True)) == []
    small = shrunk(case, lambda c: len(symbols(c)) > 1 and "x" in c.inputs and len(c.inputs["x"]) > 1)
    assert symbols(small) == ["n", "n"]
    format_of(small).bind(small.program, small.inputs, "")


def test_a_body_that_makes_a_sequence_can_be_shrunk():
    text = """(bool c, int64 at) => (float[2] y) {
        s = If(c) <
            then_branch = a () => (seq(float[2]) p) {u = Constant<value = float[2] {1, 2}>() p = SequenceConstruct(u)},
            else_branch = b () => (seq(float[2]) q) {v = Constant<value = float[2] {3, 4}>() q = SequenceConstruct(v)}>
        y = SequenceAt(s, at)
    }"""
    small = shrunk(case_of(text, c=True, at=0), lambda case: {"If", "SequenceAt"} <= set(ops(case)))
    assert all_ops(small).count("SequenceConstruct") == 2

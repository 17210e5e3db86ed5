"""Shrinking and blame, on predicates."""

import random

import onnx
import pytest
from models import case_of, ops, pairs, sample

import aifuzz
from pytest_aifuzz.core import registry
from pytest_aifuzz.core.outcome import Failure, FailureSite, Verdict
from pytest_aifuzz.core.settings import Limits
from pytest_aifuzz.core.target import FuzzTarget
from pytest_aifuzz.triage.blame import guilty
from pytest_aifuzz.triage.labels import label
from pytest_aifuzz.triage.shrink import Shrinker, Stop, minimise


def shrunk(case, fails):
    def valid_and_fails(candidate):
        onnx.checker.check_model(candidate.program, full_check=True)
        return fails(candidate)

    # A copy has no history, like a case that was read from disk.
    shrinker = Shrinker(aifuzz.Case(case.program, case.inputs), valid_and_fails)
    shrinker.shrink_structure()
    shrinker.shrink_details()
    return shrinker.best


@pytest.mark.parametrize("parts", [2, 3, 17, 200])
def test_the_mask_reaches_the_minimum_in_few_runs(parts):
    needed = set(random.Random(parts).sample(range(parts), 2))
    runs = []
    assert minimise(parts, lambda kept: runs.append(kept) or needed <= kept) == needed
    assert len(runs) == len(set(runs)) <= 8 * parts.bit_length()


@pytest.mark.slow
@pytest.mark.parametrize(
    "pair", [("Relu", "Clip"), ("Transpose", "MatMul"), ("Reshape", "Slice"), ("Conv", "Add")]
)
def test_a_two_operator_bug_shrinks_to_two_nodes(pair):
    cases = [case for case in sample(700) if pair in pairs(case)][:3]
    assert [ops(shrunk(case, lambda c: pair in pairs(c))) for case in cases] == [list(pair)] * 3


def test_a_removed_node_leaves_its_value_behind():
    case = case_of("(float[2] x) => (float[2] y) {a = Mul(x, x) b = Neg(a) y = Exp(b)}", x=[1, 3])
    best = shrunk(case, lambda c: "Neg" in ops(c) and any((y == -9).any() for y in c.expected))
    assert (ops(best), best.inputs["a"].tolist()) == (["Neg"], [9])


def test_shapes_attributes_and_values_shrink():
    text = "(float[4,3,5] x) => (float[4,3,5] y) {y = HardSigmoid<alpha = 0.3, beta = 0.7>(x)}"
    case = case_of(text, x=[[[0.123] * 5] * 3] * 4)
    best = shrunk(
        case, lambda c: any(a.name == "beta" for node in c.program.graph.node for a in node.attribute)
    )
    assert [attribute.name for attribute in best.program.graph.node[0].attribute] == ["beta"]
    assert best.inputs["x"].tolist() == [1]


def test_stopping_keeps_the_best_so_far():
    case = next(case for case in sample(400) if len(ops(case)) > 15)

    def fails(candidate):
        if shrinker.best is not case:
            raise Stop
        return True

    shrinker = Shrinker(case, fails)
    with pytest.raises(Stop):
        shrinker.shrink_structure()
    assert len(ops(shrinker.best)) < len(ops(case))


@pytest.mark.parametrize(
    ("cured", "blamed"),
    [
        (lambda off: "c" in off, "c"),
        (lambda off: "a" in off or "e" in off, "e"),
        (lambda off: {"b", "f"} <= {*off}, "bf"),
    ],
)
def test_blame_is_minimal_and_prefers_the_later_pass(cured, blamed):
    assert guilty("abcdefg", cured) == tuple(blamed)


def test_shrinking_stops_at_the_rank_that_the_standard_requires():
    case = case_of("(float[1,1,1,2] x) => (float[1,1,1,1] y) {y = GlobalMaxPool(x)}", x=[[[[1, 2]]]])
    assert shrunk(case, lambda c: ops(c) == ["GlobalMaxPool"]).inputs["x"].shape == (1, 1, 1)


def test_an_empty_reduction_is_one_bug_whichever_pass_lays_its_memory_out():
    case = case_of("(float[0] x) => (float[1] y) {y = ReduceSum(x)}", x=[])
    failure = Failure(Verdict.MISMATCH, FailureSite("tvm", None, "run"), "wrong values")
    subject = FuzzTarget("high", Limits(), registry.load_backend("tvm"))
    assert len({label(case, failure, blame, subject) for blame in ((), ("KillAfterLastUse",))}) == 1

"""The policies that stop a run from paying for what it knows already."""

import pytest
from models import case_of

import aifuzz
from pytest_aifuzz.core import registry
from pytest_aifuzz.core.case import Aim, with_aim
from pytest_aifuzz.core.context import RunContext
from pytest_aifuzz.core.format import format_of
from pytest_aifuzz.core.run_options import RunOptions
from pytest_aifuzz.engine.policies.declined_nodes import DeclinedNodes
from pytest_aifuzz.engine.policies.familiar_passes import FamiliarPasses
from pytest_aifuzz.engine.policies.policy import Attempt
from pytest_aifuzz.oracles.verdicts import judge

pytestmark = pytest.mark.needs("onnxruntime")


def attempted(policy, case):
    """Return the operators that reach ONNX Runtime and the outcome, or None if the policy skips the case."""
    if policy.skips(case):
        return None
    attempt = Attempt(0, 0, case, RunOptions())
    policy.prepare(attempt)
    compiler = aifuzz.Compiler(registry.loaded("onnxruntime"))
    outcome = policy.review(attempt, judge(compiler.check, attempt.case, RunContext(attempt.run_options)))
    return format_of(case).ops(attempt.case), outcome


def test_a_declined_kind_of_node_is_sent_once_and_its_operator_stays_in_other_dtypes():
    def graph(dtype, body="a = Atan(x) y = Abs(a)"):
        return case_of(f"({dtype}[2] x) => ({dtype}[2] y) {{{body}}}", x=[1, -2])

    policy = DeclinedNodes()
    assert attempted(policy, graph("double"))[0] == ["Atan", "Abs"]
    assert attempted(policy, graph("double"))[0] == ["Abs"]
    assert attempted(policy, graph("double", "y = Atan(x)")) is None
    assert attempted(policy, graph("float"))[0] == ["Atan", "Abs"]


def test_a_rule_that_has_often_fired_is_looked_for_only_where_it_is_meant_to_fire():
    def is_seen(aim):
        case = case_of("(float[2] x) => (float[2] y) {a = Identity(x) y = Abs(a)}", x=[1, -2])
        outcome = attempted(policy, with_aim(case, aim))[1]
        return "EliminateIdentity" in outcome.observations.fired["onnxruntime"]

    policy = FamiliarPasses()
    assert [is_seen(Aim()) for _ in range(22)] == [True] * 20 + [False] * 2
    assert is_seen(Aim(("EliminateIdentity",)))

"""Relax programs as data. None of this needs TVM."""

import random

import hypothesis
import pytest
from relax_cases import drawn, sample

import aifuzz
from pytest_aifuzz.core.case import definition
from pytest_aifuzz.core.errors import SolverError, UsageError
from pytest_aifuzz.core.format import format_of
from pytest_aifuzz.core.settings import Selection
from pytest_aifuzz.programs.relax import misprints, registry, storage
from pytest_aifuzz.programs.relax import nodes as n
from pytest_aifuzz.programs.tir.nodes import Arith
from pytest_aifuzz.stages.high.relax.typed import faults, solving
from pytest_aifuzz.stages.high.relax.typed.generator import TypedGenerator
from pytest_aifuzz.stages.high.relax.typed.policy import CONSTRUCTS
from pytest_aifuzz.stages.high.relax.typed.programs import programs, solvable

Policy, Solution = aifuzz.relax.Policy, aifuzz.relax.Solution


def constructs(program):
    """By the names that weights have."""
    found = set()
    reads = [x.name for b in program.bindings for x in n.operands(b.value) if isinstance(x, n.Var)]
    found |= {"reuse"} if len(set(reads)) < len(reads) else set()
    found |= {"parameter"} if program.main.parameters else set()
    for name, function in program.functions.items():
        found |= (
            set() if name == "main" else {"recursion" if name in n.reads(function) else "private function"}
        )
        kinds = {
            n.Const: "constant",
            n.Op: "operator",
            n.Item: "tuple",
            n.If: "if",
            n.Cast: "match_cast",
            n.CallTir: "call_tir",
        }
        found |= {
            kinds[type(part)]
            for part in n.parts(function)
            if type(part) in kinds and type(part) is not n.Item
        }
        kinds = {n.ShapeType: "shape", n.PrimType: "primitive"}
        found |= {kinds[type(t)] for t in function.parameters.values() if type(t) in kinds}
    for binding in program.bindings:
        found |= {"dataflow"} if binding.dataflow else {"ordinary"}
        found |= {"tuple"} if isinstance(binding.value, n.Tuple) else set()
        if isinstance(function := binding.value, n.Function):
            own = {
                *function.parameters,
                *(b.name for b in n.walk(function.body)),
                *program.functions,
                *program.kernels,
            }
            found.add("closure" if n.reads(function) - own else "local function")
    return found


@pytest.mark.slow
def test_every_operator_and_construct_is_generated():
    assert len(solvable()) >= 100
    cases = sample(None, 3000)
    assert {op for case in cases for op in format_of(case).ops(case)} >= set(solvable())
    assert {name for case in cases for name in constructs(definition(case))} == {*CONSTRUCTS, "ordinary"}
    for case in cases[:200]:
        storage.check(definition(case))


@pytest.mark.parametrize("name", solvable())
def test_a_solver_gives_what_its_reference_computes(name):
    g, operator, solved = (
        TypedGenerator(random.Random(0), Policy(shapes="symbolic"), {}, ()),
        registry.operators()[name],
        0,
    )
    for attempt in range(4000):
        g.symbols = ("n", "m") if attempt % 2 else ()
        goal, (solve, _) = g.random_tensor(), g.rng.choice(operator.solvers)
        if (solution := solve(goal, g.rng)) is not None:
            solving.verify(g, operator, solution, goal)
            if (solved := solved + 1) == 12:
                break
    assert solved == 12


def dims(case):
    return [d for binding in definition(case).bindings for d in n.dims_of(binding.type)]


@pytest.mark.slow
def test_policies_differ_in_their_shapes_and_failures():
    assert all(isinstance(d, int) for case in sample("static", 100) for d in dims(case))
    assert {type(d) for case in sample("symbolic", 200) for d in dims(case)} == {int, str, Arith}
    assert all(case.expected for policy in ("static", "symbolic") for case in sample(policy, 100))
    assert 5 < sum(not case.expected for case in sample("fallible", 200)) < 100
    assert all(
        sum(bool(b.fault) for b in definition(case).bindings) == 1 for case in sample("ill-typed", 200)
    )
    assert {definition(case).fault for case in sample("ill-typed", 200)} == set(faults.FAULTS)
    assert {definition(case).misprint.kind for case in sample("misprinted", 100)} == set(misprints.KINDS)


def test_weights_steer_constructs_and_operators():
    policy = Policy(constructs={"If": 30, "call_tir": 0}, operators={"add": 500, "sum": 0})
    ops = [
        op
        for case in drawn(aifuzz.strategies.relax_programs(policy=policy), 100)
        for op in format_of(case).ops(case)
    ]
    assert min(ops.count("if"), ops.count("add")) > 50
    assert not {"call_tir", "sum"} & set(ops)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: Policy(constructs={"goto": 1}), "unknown construct 'goto'"),
        (lambda: Policy(constructs={"if": -1}), "must be a number, zero or more"),
        (lambda: Policy(constructs=dict.fromkeys(CONSTRUCTS, 0)), "leave no construct"),
        (lambda: Policy(size=(5, 2)), "size must be"),
        (lambda: Policy(shapes="dynamic"), "valid choices: fallible, static, symbolic"),
        (lambda: aifuzz.strategies.relax_programs(policy="valid"), "unknown policy 'valid'"),
        (lambda: aifuzz.strategies.relax_programs(ops=["convolve"]), "unknown operator 'convolve'"),
        (
            lambda: aifuzz.strategies.relax_programs(policy=Policy(operators={"nope": 1})),
            "unknown operator 'nope'",
        ),
        (
            lambda: aifuzz.strategies.relax_programs(policy=Policy(operators={"add": float("nan")})),
            "must be a number",
        ),
        (
            lambda: aifuzz.strategies.relax_programs(policy=Policy(operators={"add": 0}), ops=["add"]),
            "leave no operator",
        ),
        (lambda: aifuzz.relax.solver("nn.new"), "has no reference yet"),
        (lambda: aifuzz.relax.solver("abs(x); print"), "is not the name of an operator"),
    ],
)
def test_mistakes(make, message):
    with pytest.raises(UsageError, match=message):
        make()


@pytest.mark.parametrize(
    ("solve", "message"),
    [
        (lambda goal, rng: Solution(goal.like([*goal.shape, 2])), "its solution gives"),
        (lambda goal, rng: Solution(goal, nothing=1), "the reference cannot run abs"),
        (lambda goal, rng: Solution("x"), "'x' cannot be an operand"),
        (lambda goal, rng: [goal], "and not a Solution"),
        (lambda goal, rng: 1 / 0, "ZeroDivisionError"),
    ],
)
def test_a_wrong_solver_is_named(monkeypatch, solve, message):
    monkeypatch.setattr(registry.operators()["abs"], "solvers", [])
    solve.__name__ = "mine"
    aifuzz.relax.solver("abs")(solve)
    with pytest.raises(SolverError, match=f"the solver mine for abs is wrong: .*{message}"):
        drawn(programs([Policy()], Selection(ops=("abs",))), 5)


def test_hypothesis_shrinks_a_program_to_the_binding_that_matters():
    settings = hypothesis.settings(max_examples=500, derandomize=True, database=None)
    strategy = aifuzz.strategies.relax_programs(policy=Policy(size=(4, 6)), ops=["add", "tanh"])
    sizes = []

    def fails(case):
        ops = format_of(case).ops(case)
        sizes.extend([len(ops)] * ("tanh" in ops))
        return "tanh" in ops

    assert format_of(case := hypothesis.find(strategy, fails, settings=settings)).ops(case) == ["tanh"]
    assert sizes[0] >= 4

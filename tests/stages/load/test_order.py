"""The order of recorded instances, and how runs and shards share it."""

import json
import random

import pytest
from models import sample

from pytest_aifuzz.core.outcome import Outcome, Verdict
from pytest_aifuzz.core.run_options import RunOptions
from pytest_aifuzz.engine.policies.import_sweep import ImportSweep
from pytest_aifuzz.engine.policies.policy import Attempt
from pytest_aifuzz.stages.load import archive
from pytest_aifuzz.stages.load.corpus import InstanceCorpus
from pytest_aifuzz.stages.load.diversity import Diversity
from pytest_aifuzz.stages.load.instance import Instance, subspace
from pytest_aifuzz.stages.load.order import Order
from pytest_aifuzz.triage.pipeline import TriageResult


def instances(op, *settings):
    return [
        Instance(op, b"", {}, each, (), "", hash((op, index)) % 2**40) for index, each in enumerate(settings)
    ]


def ordered(by_op, seed=0, tested=(), covered=None):
    own = InstanceCorpus(
        [
            archive.InstanceArchive(
                archive.encode(archive.ArchiveLabel(library="onnx", version="", source=""), tested)
            )
        ]
    )
    order = Order(
        {op: len(found) for op, found in by_op.items()}, by_op.__getitem__, seed, own, covered or {}
    )
    return [i for place in range(sum(map(len, by_op.values()))) if (i := order.at(place))]


def test_subspaces_are_operas():
    assert len({subspace(n) for n in (None, -7, -2, -1, 0, 1, 2, 9)}) == 6
    assert subspace(0.1) == subspace(7.0) != subspace(0.0) == subspace(-1.0)
    assert len({subspace(pair) for pair in ([2, 3], [3, 3], [3, 2], [3, 3, 3], [4, 9])}) == 4


def test_distance_counts_new_values_and_new_pairs():
    found = instances(
        "Op", {"a": "x", "b": "x"}, {"a": "y", "b": "y"}, {"a": "x", "b": "x"}, {"a": "x", "b": "y"}
    )
    diversity = Diversity(found, random.Random(0))
    diversity.see([0, 1])
    # Each value of the last has been seen, but not the pair: one new subspace, after the default and two more.
    assert diversity.best() == (3, pytest.approx(1 / 3))
    diversity.see([3])
    assert diversity.best() == (2, 0)


@pytest.mark.parametrize("seed", range(3))
def test_the_odd_one_out_comes_early_and_no_operator_waits_for_another(seed):
    by_op = {
        "Many": instances("Many", *[{"mode": "usual"}] * 200, {"mode": "odd"}),
        "Few": instances("Few", {}),
    }
    order = ordered(by_op, seed)
    assert sorted(i.id for i in order) == sorted(i.id for found in by_op.values() for i in found)
    assert by_op["Many"][-1] in [i for i in order if i.op == "Many"][:2]
    assert by_op["Few"][0] in order[:20]


def test_what_a_compiler_tests_itself_comes_late():
    by_op = {op: instances(op, *[{"a": a} for a in "wwxxyyzz"]) for op in ("Tested", "Untested")}
    order = ordered(by_op, tested=by_op["Tested"][::2])
    assert [i.op for i in order] == ["Untested"] * 8 + ["Tested"] * 8
    assert sorted(i.id for i in order[-4:]) == sorted(i.id for i in by_op["Tested"][::2])


def test_earlier_runs_count_as_seen():
    by_op = {"Run": instances("Run", {"a": "x"}, {"a": "x"}, {"a": "y"}), "New": instances("New", {}, {}, {})}
    order = ordered(by_op, covered={"Run": [by_op["Run"][0].id]})
    assert order[0].op == "New"
    assert [i for i in order if i.op == "Run"] == by_op["Run"][::-1]
    assert order[-1] == by_op["Run"][0]


LOGGING = """
@aifuzz.stage("load", format="onnx")
def test_fuzz(case):
    with open("cases", "a") as log:
        print(case.origin, hash(tuple(case.program.SerializeToString())), file=log)
    time.sleep({pause})
"""


def recorded(project):
    lines = project.lines("cases")
    (project.path / "cases").unlink()
    return lines, [line for line in lines if "varied" not in line]


@pytest.mark.slow
def test_shards_share_one_order_without_overlap(project):
    project.write(LOGGING.format(pause=0))
    project.run("--aifuzz-examples=200").assert_outcomes(passed=1)
    alone, plain = recorded(project)
    project.run("--aifuzz-examples=200", "-n2").assert_outcomes(passed=2)
    assert sorted(recorded(project)[0]) == sorted(alone)
    assert 80 < len(set(plain)) == len(plain) < 180
    assert not (project.path / ".aifuzz").exists()


@pytest.mark.slow
def test_a_budget_goes_on_where_the_last_one_ended(project):
    project.write(LOGGING.format(pause=0.02))
    project.run("--aifuzz-budget=2s", "--aifuzz-seed=1")
    first = set(recorded(project)[1])
    path = project.path / ".aifuzz/covered.json"
    path.write_bytes(
        b"\xef\xbb\xbf" + json.dumps(json.loads(path.read_text()), indent=1).replace("\n", "\r\n").encode()
    )
    project.run("--aifuzz-budget=2s", "--aifuzz-seed=1")
    second = set(recorded(project)[1])
    assert first
    assert second
    assert not first & second
    path.write_text("{")
    project.run("--aifuzz-budget=1s").stdout.fnmatch_lines(["warning: cannot read *covered.json*"])
    assert json.loads(path.read_text())["tests"]


def test_a_sweep_runs_ahead_and_every_case_that_imports_comes_again(monkeypatch):
    case = sample(1)[0]
    clock = [0.0]
    monkeypatch.setattr("time.monotonic", lambda: clock[0])
    policy, swept, whole = ImportSweep(), [], []
    for index in policy.schedule(range(300)):
        policy.prepare(attempt := Attempt(0, index, case, RunOptions()))
        sweep = attempt.run_options.import_only
        clock[0] += 1 if sweep else 50
        (swept if sweep else whole).append(index)
        policy.learn(
            attempt, TriageResult(Outcome(Verdict.IMPORTED if sweep and index % 2 else Verdict.PASS))
        )
        if len(whole) == 10 and not sweep:
            assert len(swept) > 150
    assert whole == sorted({*range(300)} - {index for index in swept if not index % 2})


@pytest.mark.needs("tvm")
def test_tvm_imports_more_cases_than_it_builds(project):
    project.write("""
        @aifuzz.stage("load", format="onnx", compilers=["tvm"], ops=["Abs", "Neg"], dtypes=["float32"])
        def test_fuzz(case, compiler):
            compiler.check(case)
    """)
    project.run("--aifuzz-budget=4s", "--aifuzz-seed=0")
    assert project.report["no_verdict"]["imported"] > project.report["verdicts"]["pass"] > 0

"""Runs with a budget are guided by what their cases reach."""

import os
import platform
import random
import signal
import sys
from collections import Counter
from types import SimpleNamespace

import msgspec
import numpy as np
import pytest

from pytest_aifuzz.core import notices
from pytest_aifuzz.core.case import Aim, Case, RecordedPattern, aim_of, with_aim
from pytest_aifuzz.core.errors import UsageError
from pytest_aifuzz.core.format import load_format
from pytest_aifuzz.core.outcome import Failure, FailureSite, Observations, Outcome, Verdict
from pytest_aifuzz.core.run_options import RunOptions
from pytest_aifuzz.core.settings import Limits, Selection
from pytest_aifuzz.core.target import FuzzTarget
from pytest_aifuzz.coverage.signals import Feedback, parse_feedback
from pytest_aifuzz.coverage.tracker import CoverageTracker
from pytest_aifuzz.engine.search import guided as search
from pytest_aifuzz.engine.search import targeted_draws as slants
from pytest_aifuzz.reporting.coverage import coverage_lines
from pytest_aifuzz.reporting.tally import Tally
from pytest_aifuzz.results import corpus

native = pytest.mark.skipif(
    (sys.platform, platform.machine()) != ("linux", "x86_64"), reason="needs Linux on x86-64"
)

#: Cases are twelve digits in base 4, and a mutant differs in one.
DIGITS = """
import numpy as np, onnx, aifuzz
from hypothesis import strategies as st
from pytest_aifuzz.stages import load_generator

MODEL = onnx.parser.parse_model('<ir_version: 7, opset_import: ["": 13]> g (float[12] x) => (float[12] y) {y = Abs(x)}')

def case_of(digits):
    return aifuzz.Case(MODEL, {"x": np.array(digits, "float32")})

def mutate(self, case, rng, selection):
    digits = case.inputs["x"].copy()
    digits[rng.randrange(12)] = rng.randrange(4)
    return case_of(digits)

Source = type(load_generator("high", "onnx"))
Source.strategy = lambda self, selection: st.binary(min_size=12, max_size=12).map(lambda b: case_of([n % 4 for n in b]))
Source.mutate, Source.dtypes, Source.can_focus, Source.has_lone_operators = mutate, (), False, False
"""


def maze(digits):
    """A pass that goes wrong on one draw in 4 ** len(digits)."""
    steps = "".join(f"    if x[{place}] != {digit}:\n        return\n" for place, digit in enumerate(digits))
    return f"def my_pass(model, x):\n{steps}    model.graph.node[0].op_type = 'Neg'\n"


@pytest.mark.slow
def test_feedback_reaches_a_bug_that_draws_do_not_and_its_corpus_lasts(project):
    project.pytester.makeconftest(DIGITS)
    project.pytester.makepyfile(maze=maze("312013221031"))
    project.write("""
        from maze import my_pass

        @aifuzz.stage("high", format="onnx")
        def test_pass(case):
            aifuzz.check_pass(case, lambda model: my_pass(model, case.inputs["x"]))
    """)
    folder = project.path / ".aifuzz" / "search"

    project.run("--aifuzz-budget=2m", "--aifuzz-seed=1", "-x").assert_outcomes(failed=1)
    assert [finding["verdict"] for finding in project.findings] == ["mismatch"]
    ((_, coverage),) = project.report["coverage"].items()
    entries = sorted(folder.glob("*/*"))
    assert 4 <= coverage["corpus"] == len(entries) <= 13
    assert coverage["reached"]["python"] >= 24

    # Draws alone find nothing. With a count, the corpus is neither read nor written.
    (damaged := entries[0].with_name("0.msgpack")).write_bytes(entries[0].read_bytes()[:-5])
    before = {path: path.stat().st_mtime_ns for path in folder.glob("*/*")}
    project.run("--aifuzz-examples=200", "--aifuzz-budget=2m", "-k", "not replay").assert_outcomes(passed=1)
    assert (project.report["coverage"], project.report["warnings"]) == ({}, [])
    assert {path: path.stat().st_mtime_ns for path in folder.glob("*/*")} == before

    # The pass has changed, and nothing but the stored cases can get far.
    project.pytester.makepyfile(maze="# Its lines have moved.\n" + maze("3120132"))
    project.pytester.makeconftest(DIGITS + "Source.mutate = lambda *arguments, **keywords: None")
    os.utime(damaged)
    project.run("--aifuzz-budget=1m", "--aifuzz-seed=1", "-x", "-k", "not replay").assert_outcomes(failed=1)
    assert project.report["cases"] < 200
    (warning,) = project.report["warnings"]
    assert f"{damaged.relative_to(project.path)} is skipped" in warning
    assert damaged.exists()


@pytest.mark.slow
def test_a_mutant_that_cannot_be_made_is_an_error_and_the_run_goes_on(project):
    project.pytester.makeconftest(DIGITS + "Source.mutate = lambda *arguments: 1 / 0")
    project.write("""
        @aifuzz.stage("high", format="onnx")
        def test_pass(case):
            pass
    """)
    result = project.run("--aifuzz-budget=3s", "--aifuzz-seed=1")
    result.assert_outcomes(failed=1)
    result.stdout.fnmatch_lines(["*ZeroDivisionError*"])
    assert project.report["no_verdict"]["error"] > 1
    assert project.findings == []


@pytest.mark.slow
@native
@pytest.mark.needs("onnxruntime")
def test_a_run_reports_its_coverage_and_the_passes_that_it_aimed_at(project):
    project.write("""
        @aifuzz.stage("high", format="onnx", compilers=["onnxruntime"], split="pass")
        def test_fuzz(case, compiler):
            compiler.run(case)

        @aifuzz.stage("high", format="onnx", compilers=["onnxruntime"], passes=["EmbedLayerNormFusion"])
        def test_never_compiles(case, compiler):
            pass
    """)
    aim = ("--aifuzz-pass=matmuladdfusion,EmbedLayerNormFusion", "-k", "MatMulAddFusion or never")
    result = project.run("--aifuzz-examples=20", *aim)
    report = project.report
    assert report["passes_never_fired"] == {"onnxruntime": ["EmbedLayerNormFusion"]}
    result.stdout.fnmatch_lines(["never fired in onnxruntime: 1 of 2 watched passes: EmbedLayerNormFusion"])
    assert 0 < report["aimed"]["onnxruntime"]["fired"] < report["aimed"]["onnxruntime"]["cases"] <= 40

    result = project.run("--aifuzz-budget=1s", "--aifuzz-seed=1", *aim)
    report = project.report
    coverage = report["coverage"]["onnxruntime"]
    assert coverage["reached"]["native"] > 1000
    assert coverage["unavailable"] == {}
    assert coverage["corpus"] == len([*project.path.glob(".aifuzz/search/*/*")]) > 0
    result.stdout.fnmatch_lines(["coverage of onnxruntime: * native functions; * in the corpus"])


@native
@pytest.mark.needs("onnxruntime")
def test_probes_work_in_another_interpreter_and_a_missing_signal_is_an_error(project, old_python):
    project.write("""
        @aifuzz.stage("high", format="onnx", compilers=["onnxruntime"], strategy=aifuzz.strategies.graphs(ops=["Abs"]))
        def test_compiler(case, compiler):
            compiler.check(case)

        @aifuzz.stage("high", format="onnx")
        def test_own(case):
            pass
    """)
    options = (
        "--aifuzz-budget=1s",
        "--aifuzz-seed=1",
        "--aifuzz-feedback=Native,python",
        f"--aifuzz-python=onnxruntime={old_python}",
    )
    result = project.run(*options)
    result.assert_outcomes(passed=1, failed=1)
    result.stdout.fnmatch_lines(
        ["*native is not available for *test_own: the test does not take the `compiler`*"]
    )
    coverage = project.report["coverage"]["onnxruntime"]
    assert coverage["reached"]["native"] > 1000
    assert coverage["reached"]["python"] > 10
    assert coverage["corpus"] == 0


@pytest.mark.slow
@native
@pytest.mark.needs("onnxruntime")
def test_probes_neither_cause_nor_change_findings(project):
    project.write("""
        import signal

        def fuzz(function):
            strategy = aifuzz.strategies.graphs(ops=["Abs"])
            return aifuzz.stage("high", format="onnx", compilers=["onnxruntime"], strategy=strategy)(function)

        @fuzz
        def test_real_trap(case, compiler):
            compiler.run(case)
            signal.raise_signal(signal.SIGTRAP)

        @fuzz
        def test_dies_only_of_probes(case, compiler):
            signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTRAP])
            compiler.run(case)
    """)
    project.run("--aifuzz-budget=2s", "--aifuzz-seed=1", "--aifuzz-feedback=native")
    (finding,) = project.findings
    assert "test_real_trap" in finding["title"]
    assert "SIGTRAP" in finding["title"]
    assert not finding["flaky"]
    assert set(project.report["no_verdict"]) <= {"interrupted"}


def test_signals_are_named_in_any_case_and_bad_ones_are_refused():
    with pytest.raises(UsageError, match="unknown feedback 'branches'; valid choices: auto, gcov"):
        parse_feedback("native,branches")
    with pytest.raises(UsageError, match="expected auto, none, or some of"):
        parse_feedback("none,native")
    assert (parse_feedback("AUTO"), parse_feedback("none").signals) == (Feedback(), ())


def numbered(number, size=2):
    return Case(load_format("onnx").trivial().program, {"x": np.full(size, number, "float32")})


@pytest.fixture
def warned():
    heard = []
    with notices.heard_by(lambda text, warning: heard.append(text)):
        yield heard


class Scripted:
    """A runner that fails under probes as its first list says, and without them as its second does."""

    def __init__(self, probed, plain):
        self.messages = {True: iter(probed), False: iter(plain)}

    def run(self, case, run_options, timeout):
        message = next(self.messages[bool(run_options.probes)])
        number = signal.SIGTRAP if "SIGTRAP" in message else 0
        return (
            Outcome.of(Failure(Verdict.CRASH, FailureSite(), message, message, signal=number))
            if message
            else Outcome(Verdict.PASS)
        )


@pytest.mark.parametrize(
    ("probed", "plain", "reported"),
    [
        (["altered"], ["real"], "real"),
        (["traced", "traced"], [""], None),
        (["killed by SIGTRAP"], [""], None),
        (["flaky", ""], [""], "flaky"),
    ],
)
def test_a_failure_counts_as_it_is_without_probes(probed, plain, reported):
    gauge = CoverageTracker(Feedback(), FuzzTarget("high", Limits()), Scripted(probed, plain), isolated=True)
    failure = gauge.run(numbered(0), RunOptions(), None).failure
    assert (failure and failure.message) == reported


@pytest.mark.parametrize(("disturbed", "verdict"), [(False, Verdict.PASS), (True, Verdict.UNSUPPORTED)])
def test_a_case_is_run_again_in_a_new_process_if_a_lost_probe_has_disturbed_it(disturbed, verdict):
    seen = Observations(missing={"python": "it is gone"}, disturbed_by_probes=disturbed)
    outcomes, restarts = [Outcome(Verdict.PASS, observations=seen), Outcome(Verdict.UNSUPPORTED)], []
    runner = SimpleNamespace(run=lambda *_: outcomes.pop(0), restart=lambda: restarts.append(True))
    tracker = CoverageTracker(Feedback(), FuzzTarget("high", Limits()), runner, isolated=True)
    assert tracker.run(numbered(0), RunOptions(), None).verdict is verdict
    assert bool(restarts) == disturbed


def test_auto_says_what_it_does_without(warned):
    target = FuzzTarget("high", Limits(), function="test_it")
    gauge = CoverageTracker(Feedback(), target, Scripted(["traced"] * 6, [""] * 4), isolated=True)
    assert [gauge.run(numbered(0), RunOptions(), None).verdict for _ in range(4)] == [Verdict.PASS] * 4
    assert warned == ["probes are off for test_it, since only with them: traced"]
    tally = Tally(
        coverage={"test_it": CoverageTracker(Feedback(), target, None, isolated=False).take_unreported()}
    )
    assert [*coverage_lines(tally, timed=True, verbose=False)][1:] == [
        "  without python feedback: probes need a child process, and isolation is off"
    ]


def test_long_lists_of_idle_passes_are_cut():
    names = [f"Pass{number:02}" for number in range(60)]
    tally = Tally(passes_fired={"it": {"Pass00": 1}}, watched={"it": set(names)})

    def text(timed, verbose):
        return " ".join(coverage_lines(tally, timed, verbose))

    assert text(False, False) == "never fired in it: 59 of 60 watched passes (-v names them)"
    assert text(True, False).endswith("Pass40, and 19 more")
    assert [name for name in names if name in text(False, True)] == names[1:]


def test_the_corpus_is_shared_bounded_and_keeps_what_was_of_use(tmp_path, monkeypatch):
    monkeypatch.setattr(corpus, "MAX_ENTRIES", 5)
    ours, theirs, other = (
        corpus.Corpus(tmp_path, "test", "onnx", Selection(passes=p)) for p in ((), (), ("P",))
    )
    aim = Aim(("Fusion",), True, (RecordedPattern("abc", numbered(7)),))
    names = [ours.add(with_aim(numbered(number), aim), 2.0) for number in range(8)]
    for age, name in enumerate(names):
        os.utime(ours.folder / name, (age, age))
    assert (ours.unread(), theirs.unread(), theirs.unread(), other.unread()) == ([], names, [], [])
    case, worth = theirs.read(names[1])
    (recorded,) = aim_of(case).mined_patterns
    assert (case.expected[0][0], worth, aim_of(case)[:2]) == (1, 2.0, aim[:2])
    assert (recorded.id, recorded.case.expected[0][0]) == ("abc", 7)

    theirs.touch(names[0])
    ours.close()
    assert ours.size == 5
    assert {path.name for path in ours.folder.iterdir()} == {names[0], *names[4:]}
    assert theirs.read(names[1]) is None
    assert ours.add(numbered(0, corpus.MAX_ENTRY_BYTES), 1.0) is None
    monkeypatch.setattr(corpus, "MAX_BYTES", (ours.folder / names[0]).stat().st_size)
    other.close()
    assert [path.name for path in ours.folder.iterdir()] == [names[0]]


def test_entries_that_cannot_be_trusted_are_skipped_and_left(tmp_path, warned):
    store = corpus.Corpus(tmp_path, "test", "onnx", Selection())
    good = (store.folder / store.add(numbered(1), 1.0)).read_bytes()
    invalid = numbered(1)
    invalid.program.graph.node[0].op_type = "NoSuchOperator"
    causes = {store.add(invalid, 1.0): "NoSuchOperator"}
    for name, data, cause in [
        ("a.msgpack", good.replace(b"user", b"used"), "its content has changed"),
        ("b.msgpack", msgspec.msgpack.encode({"schema": 2}), "needs a newer pytest-aifuzz"),
        ("c.msgpack", good + bytes(corpus.MAX_ENTRY_BYTES), "larger than the limit"),
        ("d.msgpack", b"", "truncated"),
    ]:
        (store.folder / name).write_bytes(data)
        causes[name] = cause
    for name, cause in causes.items():
        assert store.read(name) is None
        assert cause in warned.pop()
        assert (store.folder / name).exists()


@pytest.mark.parametrize("cheap", ["fresh", "mutant"])
def test_time_goes_to_what_yields_most_for_it_and_mutants_keep_their_mined_patterns(
    tmp_path, monkeypatch, cheap
):
    now, spent, counts = [0.0], Counter(), Counter()
    monkeypatch.setattr(search, "time", SimpleNamespace(monotonic=lambda: now[0]))
    mined_patterns = (RecordedPattern("abc", numbered(7)),)

    fresh = SimpleNamespace(case=lambda index: with_aim(numbered(0), Aim(mined_patterns=mined_patterns)))
    source = SimpleNamespace(
        dtypes=(), passes=(), has_lone_operators=False, mutate=lambda *arguments: numbered(1)
    )
    store = corpus.Corpus(tmp_path, "test", "onnx", Selection())
    guided = search.GuidedSearch(source, Selection(), lambda selection: fresh, store, "seed")
    for index in range(600):
        case = guided.case(index)
        assert aim_of(case).mined_patterns == mined_patterns
        way = "mutant" if case.inputs["x"][0] else "fresh"
        seconds = 0.01 if way == cheap else 0.04
        now[0] += seconds
        spent[way] += seconds
        guided.learn(case, Outcome(Verdict.PASS), {"native": int(counts[way] % 10 == 0)}, found=False)
        counts[way] += 1
    assert guided.take_unreported().cases == counts
    assert 0.62 < spent[cheap] / now[0] < 0.95


def test_slants_stay_in_the_selection_and_favour_fruitful_dtypes_and_idle_passes(monkeypatch):
    monkeypatch.setattr(slants, "_SET_UP_SHARE", 2)
    rng, drawn = random.Random(0), []

    def stream(selection):
        if selection.dtypes == ("bool",):
            raise UsageError("no graph can be made")
        return SimpleNamespace(case=lambda index: drawn.append(selection) or numbered(0))

    whole = Selection(ops=("Abs",), dtypes=("bool", "float32", "int8"))
    source = SimpleNamespace(dtypes=("int64", *whole.dtypes), passes=("Busy", "Foreign", "Idle"))
    slanted = slants.TargetedDraws(source, whole, stream)
    slanted.learn("fresh", Observations(watched=["Busy", "Idle"]), 0)
    for _ in range(100):
        count = len(drawn)
        slanted.case("dtype", rng)
        if drawn[count:]:
            slanted.learn("dtype", Observations(fired={"it": ["Busy"]}), 3 * (drawn[-1].dtypes == ("int8",)))
    dtypes = Counter(selection.dtypes for selection in drawn)
    assert set(dtypes) <= {("float32",), ("int8",)}
    assert dtypes["int8",] > 80
    for _ in range(10):
        slanted.case("pass", rng)
    assert [selection.passes for selection in drawn[-10:]] == [("Idle",)] * 10
    assert {selection.ops for selection in drawn} == {("Abs",)}

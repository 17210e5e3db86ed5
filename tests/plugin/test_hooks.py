"""Oracles, patterns and seeds from a conftest.py."""

import random
import subprocess
import sys
import textwrap

import numpy as np
import onnx
import pytest

import aifuzz
from pytest_aifuzz.core.case import aim_of, definition
from pytest_aifuzz.core.errors import UsageError
from pytest_aifuzz.core.format import format_of
from pytest_aifuzz.stages import custom, load_generator
from pytest_aifuzz.stages.draw import Stream
from pytest_aifuzz.stages.high.relax import imported
from pytest_aifuzz.stages.low.tir import legalised

HEADER = '<ir_version: 9, opset_import: ["": 19]> '
ONNX = HEADER + "main (float[2, 3] x) => (float[2, 3] y) {v1 = Neg(x) v2 = Softsign(v1) y = Neg(v2)}"
TIR = """
@T.prim_func(s_tir=True)
def main(A: T.Buffer((N,), "float32"), B: T.Buffer((N,), "float32")):
    for i in range(N):
        with T.sblock("B"):
            vi = T.axis.spatial(N, i)
            B[vi] = A[vi] * T.float32(7)
"""
RELAX = """
@R.function
def main(x: R.Tensor((2, 3), "float32")):
    a = R.sign(x)
    b = R.sign(x)
    y = R.maximum(a, b)
    return y
"""
CONFTEST = f"""
import os
import aifuzz

def pytest_aifuzz_patterns(format):
    if format == "onnx":
        return [aifuzz.Pattern("sandwich", {ONNX!r}, passes=["Mine"])]

def pytest_aifuzz_oracle(case, compiler, outputs):
    with open("calls", "a") as calls:
        print(os.getpid(), compiler and compiler.name, outputs is not None, file=calls)
    if outputs is not None:
        if [y.shape for y in outputs] != [y.shape for y in case.expected]:
            raise RuntimeError("these are the outputs of another case")
        assert "Softsign" not in [node.op_type for node in case.program.graph.node]

def pytest_sessionfinish():
    with open("parents", "a") as parents:
        print(os.getpid(), file=parents)
"""


@pytest.fixture
def source(tmp_path):
    """The source of a format, as it is when the hooks give these."""
    before = custom.supply(None)

    def source(format, patterns=(), seeds=()):
        custom.supply(lambda kind, asked: {"patterns": patterns, "seeds": seeds}[kind])
        return load_generator("low" if format == "tir" else "high", format, tmp_path)

    yield source
    custom.supply(before)


def drawn(source, count, **selection):
    stream = Stream(source.strategy(source.select(**selection)), 0, "test")
    return list(filter(None, map(stream.case, range(count))))


@pytest.mark.slow
@pytest.mark.needs("onnxruntime")
def test_an_oracle_fails_on_a_pattern_in_a_worker_and_is_shrunk_and_replayed(project):
    project.pytester.makeconftest(CONFTEST)
    suite = ("--pyargs", "aifuzz.suite", "--aifuzz-compiler=onnxruntime", "--aifuzz-stage=high")
    options = (*suite, "--aifuzz-pass=mine", "--aifuzz-format=onnx", "--aifuzz-examples=2")
    project.run("-n1", "--aifuzz-isolation=fresh", *options).assert_outcomes(failed=1)
    (finding,) = project.findings
    assert (finding["verdict"], finding["ops"], finding["nodes"]) == ("mismatch", ["Softsign"], 1)
    assert "the pattern sandwich" in finding["origin"]
    issue = (project.folders[0] / "issue.md").read_text()
    assert "in pytest_aifuzz_oracle" in issue
    assert "pluggy" not in issue
    calls = [line.split() for line in project.lines("calls")]
    assert {tuple(call[1:]) for call in calls} == {("onnxruntime", "True")}
    assert {call[0] for call in calls}.isdisjoint(project.lines("parents"))

    result = project.run(*suite, f"--aifuzz-replay={finding['id']}")
    result.assert_outcomes(failed=1)
    assert [each["id"] for each in project.findings] == [finding["id"]]


@pytest.mark.needs("onnxruntime")
def test_what_an_oracle_is_given(project):
    project.pytester.makeconftest("""
        import pytest

        def pytest_aifuzz_oracle(case, compiler, outputs):
            right = outputs and [y.tolist() for y in outputs] == [y.tolist() for y in case.expected]
            with open("calls", "a") as calls:
                print(compiler and compiler.name, right, file=calls)
            return False if case.origin == "returns" else None
    """)
    project.write(f"""
        import onnx
        from hypothesis import strategies as st

        def once(origin="user"):
            model = onnx.parser.parse_model({HEADER + "main (float[1] x) => (float[1] y) {y = Neg(x)}"!r})
            case = aifuzz.Case(model, dict(x=np.ones(1, "float32")), origin=origin)
            return aifuzz.stage("high", strategy=st.just(case), examples=1)

        @once()
        def test_nothing(case):
            pass

        @once()
        def test_outputs(case):
            outputs = [-case.inputs["x"]]
            aifuzz.check_outputs(case, outputs)
            outputs[0][:] = 5

        @once()
        def test_skipped(case):
            pytest.skip()

        @once()
        def test_run(case, compiler):
            compiler.run(case)

        @once("returns")
        def test_returns(case):
            pass
    """)
    result = project.run("--aifuzz-compiler=onnxruntime", "--aifuzz-isolation=none")
    result.assert_outcomes(passed=3, skipped=1, failed=1)
    result.stdout.fnmatch_lines(["*pytest_aifuzz_oracle returned a value, which checks nothing*"])
    assert project.lines("calls") == ["None None", "None True", "onnxruntime True", "None None"]
    assert not project.findings


def test_a_hook_that_fails_is_a_usage_error(project):
    project.pytester.makeconftest("def pytest_aifuzz_seeds():\n    yield {}['missing']")
    result = project.run("--aifuzz-pass=Mine")
    assert result.ret == pytest.ExitCode.USAGE_ERROR
    result.stderr.fnmatch_lines(
        ["*pytest_aifuzz_seeds('onnx') failed at *conftest.py:2: KeyError: 'missing'"]
    )


def test_a_hook_that_only_collection_finds_is_a_usage_error(project):
    project.pytester.makepyfile(**{"deep/conftest": CONFTEST, "deep/test_it": "def test_it(): pass"})
    result = project.run()
    assert result.ret == pytest.ExitCode.USAGE_ERROR
    result.stdout.fnmatch_lines(["*pytest_aifuzz_patterns in *conftest.py was found only during collection*"])


def test_hooks_cost_a_suite_without_fuzz_tests_no_import(tmp_path):
    (tmp_path / "conftest.py").write_text(CONFTEST)
    (tmp_path / "test_it.py").write_text(
        "import sys\ndef test_it(): assert not {'numpy', 'onnx'} & set(sys.modules)"
    )
    run = subprocess.run([sys.executable, "-m", "pytest"], cwd=tmp_path, capture_output=True, text=True)
    assert run.returncode == 0, run.stdout


def test_onnx_patterns_and_seeds_are_in_valid_cases(source):
    lookup = HEADER + "main (float[40] x, int64[2] i) => (float[2] y) {v1 = Gather(x, i) y = Asinh(v1)}"
    inputs = {"x": np.arange(40, dtype="float32"), "i": np.array([39, 17])}
    graphs = source(
        "onnx",
        [aifuzz.Pattern("sandwich", onnx.parser.parse_model(ONNX), passes="Mine")],
        [aifuzz.Seed("lookup", aifuzz.Case(onnx.parser.parse_model(lookup), inputs))],
    )
    cases = drawn(graphs, 30, passes=["mine"])
    for case in cases:
        format_of(case).validate(case.program)
        assert "the pattern sandwich" in case.origin
        assert not aim_of(case).mined_patterns  # Or its own failure would set it aside.
    assert sum("Softsign" in format_of(case).families(case) for case in cases) > 20
    seeded = [case for case in cases if "the seed lookup" in case.origin]
    assert sum("Asinh" in format_of(case).families(case) for case in seeded) > 4
    for case in drawn(graphs, 10, ops=["Add", "Neg"]):
        assert set(format_of(case).ops(case)) <= {"Add", "Neg"}
    assert "Mine" not in load_generator("high", "onnx").passes


@pytest.mark.needs("tvm")
def test_tir_patterns_and_seeds_are_drawn(source, monkeypatch):
    pattern = aifuzz.Pattern("sevenfold", TIR.replace("N", "8"), passes=["Mine"])
    monkeypatch.setattr(legalised, "seeds", list)
    programs = source("tir", [pattern], [aifuzz.Seed("scale", TIR)])
    aimed = drawn(programs, 8, passes=["Mine"])
    assert {aim_of(case).passes for case in aimed} == {("Mine",)}
    assert all("sevenfold" in case.origin for case in aimed)
    assert len({format_of(case).render(case) for case in aimed}) > 1
    seeded = drawn(programs, 8, ops=["scale"], passes=["UnrollLoop"])
    assert all("the seed scale" in case.origin for case in seeded)
    assert len({case.inputs["A"].shape for case in seeded}) > 1


@pytest.mark.needs("tvm")
def test_objects_and_scripts_of_tvm(source, monkeypatch):
    import tvm

    from pytest_aifuzz.stages.high.relax.recording import cutting

    monkeypatch.setattr(imported, "seeds", lambda models: [])
    monkeypatch.setattr(legalised, "seeds", list)
    module = tvm.IRModule({"main": tvm.script.from_source(RELAX.replace("sign", "atan"))})
    pattern = aifuzz.Pattern("twins", RELAX, passes=["Mine", "EliminateCommonSubexpr"])
    programs = source("relax", [pattern], [aifuzz.Seed("angles", module)])
    cases = drawn(programs, 15, passes=["Mine"])
    assert all("the pattern twins" in case.origin for case in cases)
    assert sum("sign" in format_of(case).ops(case) for case in cases) > 8
    assert any("the seed angles" in case.origin and "atan" in format_of(case).ops(case) for case in cases)
    assert not any(definition(case).steps for case in cases)
    stock = [c for c in drawn(programs, 15, passes=["EliminateCommonSubexpr"]) if "twins" in c.origin]
    assert any("EliminateCommonSubexpr" in [step.name for step in definition(c).steps] for c in stock)
    with pytest.raises(ValueError, match="ConvertLayout needs arguments"):
        cutting.given(tvm.ir.save_json(module), False, "ConvertLayout")

    kernel = format_of(aifuzz.Case(None, {}, format="tir")).trivial().program
    assert drawn(source("tir", [aifuzz.Pattern("object", kernel, passes=["Mine"])]), 1, passes=["Mine"])


@pytest.mark.parametrize(
    ("format", "program", "reason"),
    [
        ("onnx", "main (", "it is not ONNX text"),
        ("onnx", 3, "expected an onnx.ModelProto, got int"),
        ("onnx", ONNX.replace("Softsign", "Softsing"), "Softsing"),
        ("onnx", ONNX.replace("2, 3", "300, 300"), "65,536 elements"),
        ("onnx", aifuzz.Case(onnx.parser.parse_model(ONNX), {}), "takes the inputs"),
        ("tir", "import os\nos.abort()", "line 1"),
        ("tir", onnx.ModelProto(), "got ModelProto"),
        ("tir", TIR.replace("A[vi]", "A[vi + 1]"), "bounds"),
        ("relax", "import os\nos.abort()", "line 1"),
        ("relax", onnx.ModelProto(), "got ModelProto"),
    ],
    ids=lambda value: textwrap.shorten(value, 30) if isinstance(value, str) else "",
)
def test_a_bad_program_is_named(source, format, program, reason):
    for kind, entry in (
        ("pattern", aifuzz.Pattern("odd", program, passes=["Mine"])),
        ("seed", aifuzz.Seed("odd", program)),
    ):
        with pytest.raises(
            UsageError, match=f"(?s)the {format} {kind} 'odd' of .* cannot be used: .*{reason}"
        ):
            drawn(source(format, **{f"{kind}s": [entry]}), 1)


@pytest.mark.parametrize(
    ("patterns", "problem"),
    [
        ([ONNX], "must give aifuzz.Pattern objects, but gave str"),
        ([aifuzz.Pattern("", ONNX, passes=["A"])], "a name is one line of text"),
        ([aifuzz.Pattern("odd", ONNX, passes=["A"])] * 2, "'odd' .* the same name"),
        ([aifuzz.Pattern("odd", ONNX, passes=[])], "'odd' .* at least one name"),
        ([aifuzz.Pattern("odd", ONNX, passes=["A, B"])], "'odd' .* 'A, B' is not the name of a pass"),
        ([aifuzz.Pattern("odd", ONNX, passes=[random.random])], "'odd' .* is not the name of a pass"),
    ],
)
def test_a_bad_declaration_is_named(source, patterns, problem):
    with pytest.raises(UsageError, match=problem):
        source("onnx", patterns)

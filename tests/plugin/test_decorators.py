"""Hypothesis's decorators, and `pytest.param`, with the marker."""

import pytest
from folders import ROOT

HEAD = '''
    from hypothesis import Phase, example, reproduce_failure, seed, settings
    from hypothesis.database import InMemoryExampleDatabase

    def own(origin):
        text = """<ir_version: 8, opset_import: ["" : 18]>
        main (float[2] x) => (float[2] z) { y = Erf(x) z = Add(x, y) }"""
        return aifuzz.Case.from_text(text, {"x": np.array([1, 2], "float32")}, origin=origin)

    def note(name, case):
        with open(name, "a") as file:
            print(case.origin, file=file)

    relus = aifuzz.stage("high", format="onnx", ops=["Relu"])
'''


@pytest.mark.slow
def test_examples_run_first_and_once_in_either_order_of_decorators(project):
    project.write(f"""{HEAD}
    @relus
    @example(own("first"))
    @example(case=own("second"))
    @settings(max_examples=4)
    def test_above(case):
        note("above", case)

    @settings(max_examples=4)
    @example(own("first"))
    @example(case=own("second"))
    @relus
    def test_below(case):
        note("below", case)

    @aifuzz.stage("high", format="onnx", ops=["Relu", "Erf"], split="op")
    @settings(phases=[Phase.explicit])
    @example(own("first"))
    def test_only(case):
        note("only", case)
    """)
    result = project.run("-v")
    result.assert_outcomes(passed=3)
    result.stdout.fnmatch_lines(["*test_only?onnx-Erf-shard0? PASSED*"])
    for name in ("above", "below"):
        assert project.lines(name)[:2] == ["first", "second"]
        assert len(project.lines(name)) == 6
    assert project.lines("only") == ["first"]

    project.run("-n2", "--aifuzz-examples=2").assert_outcomes(passed=5)
    assert len(project.lines("above")[6:]) == 4
    assert project.lines("above")[6:].count("first") == 1
    assert project.lines("only") == ["first"] * 2

    project.run("--aifuzz-shard=2/2").assert_outcomes(passed=2)
    assert len(project.lines("above")[10:]) == 2


@pytest.mark.slow
def test_an_example_that_crashes_is_isolated_shrunk_and_saved(project):
    project.write(f"""{HEAD}
    @relus
    @example(own("mine"))
    @settings(max_examples=3, report_multiple_bugs=False)
    def test_it(case):
        if "Erf" in ops(case):
            ctypes.string_at(0)
    """)
    project.run("--aifuzz-isolation=fresh").assert_outcomes(failed=1)
    (finding,) = project.findings
    assert (finding["verdict"], finding["ops"], finding["nodes"]) == ("crash", ["Erf"], 1)
    assert [test["cases"] for test in project.report["tests"].values()] == [1]


@pytest.mark.slow
def test_the_seed_and_the_deadline_are_honoured_unless_an_option_is_given(project):
    project.write(f"""{HEAD}
    @aifuzz.stage("high", format="onnx", examples=4)
    @seed(7)
    def test_seeded(case):
        note("seeded", case)

    @relus
    @example(own("slow"))
    @settings(deadline=50, phases=[Phase.explicit])
    def test_slow(case):
        time.sleep(0.4)
    """)
    project.run().assert_outcomes(passed=1, failed=1)
    assert [finding["verdict"] for finding in project.findings] == ["hang"]
    project.run("--aifuzz-seed=7", "--aifuzz-timeout=10s").assert_outcomes(passed=2)
    project.run("--aifuzz-seed=0", "-k", "seeded").assert_outcomes(passed=1)
    origins = project.lines("seeded")
    assert origins[:4] == origins[4:8] != origins[8:]


def test_what_cannot_be_honoured_is_refused(project):
    refused = {
        "@example(3)": "takes one aifuzz.Case",
        "@example(own('a')).xfail()": "make it a known issue",
        "@example(aifuzz.Case('text', {}))": "not a valid onnx program",
        "@settings(phases=[Phase.generate])": "needs Phase.shrink",
        "@settings(phases=[Phase.explicit])": "leaves no case to run",
        "@settings(database=InMemoryExampleDatabase())": "findings go to --aifuzz-dir",
        "@settings(backend='hypothesis-urandom')": "draws the cases itself",
        "@settings(max_examples=9)": "either examples= or",
        "@reproduce_failure('1', b'')": "use @example or --aifuzz-replay",
        "@seed('x')": "takes a whole number",
    }
    for index, decorator in enumerate(refused):
        test = (
            f"@aifuzz.stage('high', format='onnx', examples=2)\n    {decorator}\n    def test_it(case): pass"
        )
        project.write(f"{HEAD}\n    {test}", f"test_{index}")
    result = project.run()
    assert result.ret != 0
    for index, message in enumerate(refused.values()):
        result.stdout.fnmatch_lines([f"*test_{index}.py::test_it: *{message}*"])


@pytest.mark.slow
def test_the_marker_on_a_parameter(project, run_module):
    project.write("""
    def only(op):
        return pytest.param(op, marks=aifuzz.stage("high", format="onnx", ops=[op], examples=3))

    @pytest.mark.parametrize("op", [only("Relu"), only("Abs")])
    def test_each(case, op):
        assert ops(case) == {op} and op != "Abs"

    @aifuzz.stage("high", format="onnx", ops=["Neg"], examples=3)
    @pytest.mark.parametrize("op", [only("Relu"), "Neg"])
    def test_overriding(case, op):
        assert ops(case) == {op}
    """)
    # With no option and no result directory, it is a parameter that shows that the project fuzzes.
    first = run_module("pytest", "-v", cwd=project.path).stdout
    assert "1 failed, 3 passed" in first
    assert "test_each[Abs-onnx-shard0] FAILED" in first
    again = project.run("-v")
    again.assert_outcomes(failed=2, passed=3)
    again.stdout.fnmatch_lines(["*test_each?Abs-onnx-replay-*FAILED*"])


@pytest.mark.slow
def test_the_example_with_its_own_strategy_catches_a_wrong_pass(project):
    source = (ROOT / "examples/test_my_own_strategy.py").read_text()
    wrong = source.replace(
        "first.attribute[0].ints[axis] for axis in perm", "perm[axis] for axis in first.attribute[0].ints"
    )
    project.pytester.makepyfile(test_right=source, test_wrong=wrong)
    result = project.run("--hypothesis-seed=0")
    result.assert_outcomes(passed=2, failed=2)
    result.stdout.fnmatch_lines(["*case=aifuzz.Case.from_text(", "*Transpose <perm*"])

"""Programs whose verdicts are known. See cases/README.md."""

import csv
import json

import pytest
from folders import TESTS

CASES = TESTS / "cases"
MODULES = {"onnxruntime": "onnxruntime", "tvm": "tvm", "openvino": "openvino", "tensorrt": "tensorrt_rtx"}
ROWS = list(csv.DictReader((CASES / "index.tsv").read_text().splitlines(), delimiter="\t"))
FALSE_ALARMS = [CASES / f"{row['name']}.onnxtxt" for row in ROWS if row["kind"] == "false-alarm"]
NO_FINDING = {"pass": 0, "unsupported": 125, "undefined": 125}


def on(compiler, *values, id):
    return pytest.param(compiler, *values, id=f"{id}-{compiler}", marks=pytest.mark.needs(MODULES[compiler]))


@pytest.fixture(params=["current", pytest.param("old", marks=pytest.mark.slow)])
def release(request):
    return request.param


@pytest.fixture
def check(command, release, request):
    python = [f"--python={request.getfixturevalue('old_python')}"] if release == "old" else []

    def check(model, compiler, *more):
        run = command(
            "check",
            model,
            "--compiler",
            compiler,
            "--inputs",
            model.with_suffix(".npz"),
            "--json",
            *python,
            *more,
        )
        return run.status, json.loads(run.out)

    return check


@pytest.mark.parametrize(
    ("compiler", "row"), [on(r["compiler"], r, id=r["name"]) for r in ROWS if r["compiler"] != "all"]
)
def test_bugs_get_their_verdict_and_blame(check, release, compiler, row):
    named = [] if row["apply_pass"] == "-" else ["--pass", row["apply_pass"]]
    status, result = check(CASES / f"{row['name']}.onnxtxt", compiler, *named)
    assert (result["verdict"], status) == (
        row[release],
        int(row[release] not in ("pass", "documented limit")),
    )
    assert result["blame"] == ([] if row["blame"] == "-" or row[release] == "pass" else [row["blame"]])
    assert bool(result["operator"]) == (status == 1 and not result["blame"])


@pytest.fixture
def verdicts(release, request, project):
    """What becomes of each model, with one start of the compiler for all."""

    def verdicts(models, compiler):
        project.write(f"""
            from pathlib import Path

            from hypothesis import strategies as st
            from pytest_aifuzz.core.format import load_format

            def read(path):
                onnx = load_format("onnx")
                return onnx.bind(onnx.read(path), dict(np.load(path.with_suffix(".npz"))), path.name)

            cases = (read(Path(path)) for path in {[*map(str, models)]!r})

            @aifuzz.stage("high", format="onnx", compilers=[{compiler!r}], examples={len(models)},
                          strategy=st.integers().map(lambda _: next(cases)))
            def test_each(case, compiler):
                compiler.check(case)
        """)
        old = release == "old" and request.getfixturevalue("old_python")
        project.run(*[f"--aifuzz-python={compiler}={old}"] * bool(old))
        assert (project.report["cases"], project.findings) == (len(models), [])
        return {name for name, count in project.report["verdicts"].items() if count}

    return verdicts


@pytest.mark.parametrize("compiler", [on(name, id="all") for name in ("onnxruntime", "openvino", "tvm")])
def test_false_alarms_are_no_finding(verdicts, compiler):
    assert verdicts(FALSE_ALARMS, compiler) <= set(NO_FINDING)


@pytest.mark.slow
@pytest.mark.needs("onnxruntime")
@pytest.mark.parametrize("release", ["current"])
def test_check_does_not_fail_for_a_false_alarm(check):
    for model in FALSE_ALARMS:
        status, result = check(model, "onnxruntime")
        assert NO_FINDING.get(result["verdict"]) == status, (model.name, result)


@pytest.mark.needs("onnxruntime")
def test_rounding_is_no_finding(verdicts):
    models = sorted(CASES.glob("rounding/*.onnx"))
    assert len(models) == 20
    assert verdicts(models, "onnxruntime") <= set(NO_FINDING)

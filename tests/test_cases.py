"""`aifuzz check` on programs whose verdicts are known. See cases/README.md."""

import csv
import json
from pathlib import Path

import pytest

CASES = Path(__file__).parent / "cases"
MODULES = {"onnxruntime": "onnxruntime", "tvm": "tvm", "openvino": "openvino", "tensorrt": "tensorrt_rtx"}
ROWS = list(csv.DictReader((CASES / "index.tsv").read_text().splitlines(), delimiter="\t"))
NO_FINDING = {"pass": 0, "unsupported": 125, "undefined": 125}


def on(compiler, *values, id):
    return pytest.param(compiler, *values, id=f"{id}-{compiler}", marks=pytest.mark.needs(MODULES[compiler]))


@pytest.fixture(params=["current", "old"])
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
    assert (result["verdict"], status) == (row[release], int(row[release] != "pass"))
    assert result["blame"] == ([] if row["blame"] == "-" or row[release] == "pass" else [row["blame"]])
    assert bool(result["operator"]) == (status == 1 and not result["blame"])


@pytest.mark.parametrize("compiler", [on(name, id="all") for name in ("onnxruntime", "openvino", "tvm")])
def test_false_alarms_are_no_finding(check, compiler):
    for row in (row for row in ROWS if row["kind"] == "false-alarm"):
        status, result = check(CASES / f"{row['name']}.onnxtxt", compiler)
        assert NO_FINDING.get(result["verdict"]) == status, (row["name"], result)


@pytest.mark.needs("onnxruntime")
def test_rounding_is_no_finding(check):
    models = sorted(CASES.glob("rounding/*.onnx"))
    results = {model.name: check(model, "onnxruntime") for model in models}
    assert len(results) == 20
    assert {
        name: result for name, (status, result) in results.items() if result["verdict"] not in NO_FINDING
    } == {}

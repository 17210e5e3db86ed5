"""Triton as users meet it: through pytest and the command, with planted faults and with real ones."""

import json
import os
import re
import shutil
import subprocess
import sys

import numpy as np
import pytest
from folders import SUPPORT
from triton_cases import case_of, counting, text_of, zeros

from pytest_aifuzz.core import registry
from pytest_aifuzz.core.pipeline import Pipeline

pytestmark = pytest.mark.needs("triton")
BUFFERS = {"x": counting(128 * 256, "float16") % 3, "y": zeros(128 * 128)}
PRODUCT = """
    a = tl.load(x + tl.arange(0, 128)[:, None] * K + tl.arange(0, K)[None, :])
    tl.store(y + tl.arange(0, 128)[:, None] * 128 + tl.arange(0, 128)[None, :], tl.dot(a, tl.trans(a)))
"""


def check(command, tmp_path, text, *options):
    (tmp_path / "kernel.py").write_text(text)
    run = command("check", "kernel.py", "--compiler=triton", "--json", *options)
    return run.status, json.loads(run.out)


def script(path):
    return subprocess.run([sys.executable, path], cwd=path.parent, capture_output=True, text=True)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("fault", "seed", "blame"),
    [
        ("index", "dequantise", "triton-reorder-broadcast"),
        ("mask", "broadcast", "tritongpu-optimize-thread-locality"),
        ("barrier", "softmax", "triton-licm"),
    ],
)
def test_a_wrong_result_that_is_planted_between_passes_is_caught_shrunk_and_blamed(
    project, fault, seed, blame
):
    shutil.copy(SUPPORT / "triton_faults.py", project.path)
    project.write(f"""
        import triton_faults

        triton_faults.{fault}()

        @aifuzz.stage("low", compilers=["triton"], ops=["{seed}"], examples=4)
        def test_triton(case, compiler):
            compiler.check(case)
    """)
    project.run("--aifuzz-seed=1", "-x").assert_outcomes(failed=1)
    finding = project.findings[0]
    assert (finding["blame"], finding["shrunk"]) == ([blame], True)
    assert len(finding["ops"]) <= 4
    # The reproducer has the real Triton, which gets the kernel right.
    assert script(project.folders[0] / "repro.py").returncode == 0


def test_a_saved_kernel_is_judged_on_every_target(command, tmp_path):
    text = text_of(
        "i = tl.arange(0, 64)\ntl.store(y + i, tl.cumsum(tl.load(x + i)))", x=counting(64), y=zeros(64)
    )
    status, result = check(command, tmp_path, text)
    assert (status, result["verdict"], result["elements"]) == (0, "pass", 10 * 64)


@pytest.mark.parametrize(
    ("body", "target", "verdict", "why"),
    [
        (PRODUCT.replace("K", "8"), "cuda:80", "unsupported", "Input shapes should have"),
        (PRODUCT.replace("K", "16"), "cuda:90", "not run", "the model of the GPU lacks"),
        ("tl.store(y + 20000, 1.0)", "cuda:80", "undefined", "a store is outside y"),
    ],
    ids=["diagnostic", "wgmma", "out of bounds"],
)
def test_what_is_not_the_fault_of_triton_is_no_finding(command, tmp_path, body, target, verdict, why):
    status, result = check(command, tmp_path, text_of(body, target=target, **BUFFERS))
    assert (status, result["verdict"]) == (125, verdict)
    assert why in result["title"]


def test_a_kernel_that_needs_too_much_shared_memory_is_unsupported(command, tmp_path):
    body = """
        i = tl.arange(0, 4096)
        a = tl.zeros([4096], tl.float32)
        for k in tl.range(n, num_stages=9):
            a += tl.load(x + i + k * 16)
        tl.store(y + i, a)
    """
    text = text_of(body, x=counting(4200), y=zeros(4096), values={"n": 2}, num_warps=16, target="cuda:89")
    status, result = check(command, tmp_path, text)
    assert (status, result["verdict"]) == (125, "unsupported")
    assert "shared memory" in result["title"]


@pytest.mark.slow
def test_a_real_crash_has_scripts_that_stand_alone_and_a_base_excuses_it(command, tmp_path):
    body = "i = tl.arange(0, 2)\ntl.store(y + i, tl.clamp(tl.load(x + i), -4.0, 4.0))"
    text = text_of(body, x=counting(2, "float64"), y=zeros(2, "float64"), target="cuda:90")
    assert check(command, tmp_path, text, "--base", sys.executable)[1]["verdict"] == "old"
    assert command("shrink", "kernel.py", "--compiler=triton").status == 1
    (folder,) = (tmp_path / ".aifuzz/findings").glob("[!.]*")
    assert (
        "only for float64; float32 gets through" in json.loads((folder / "finding.json").read_text())["needs"]
    )
    (folder / "short.py").write_text(
        re.search(r"```python\n(.*?)```", (folder / "issue.md").read_text(), re.DOTALL)[1]
    )
    for name in ("repro.py", "short.py"):
        assert "pytest_aifuzz" not in (folder / name).read_text()
        assert "failed to translate module to LLVM IR" in script(folder / name).stderr


@pytest.mark.needs("torch")
def test_the_launch_on_a_gpu_hands_over_buffers_and_values(tmp_path):
    """Triton's interpreter stands in for the GPU."""
    body = "i = tl.arange(0, 4)\ntl.store(y + i, tl.load(x + i) * n)"
    case = case_of(body, x=counting(4, "float16"), y=zeros(4, "int32"), values={"n": 3}, unaligned=["x"])
    source = registry.loaded("triton").script(Pipeline("gpu")).replace("'cuda'", "'cpu'")
    inputs = "{'x': np.arange(4, dtype='float16'), 'y': np.zeros(4, 'int32')}"
    (tmp_path / "gpu.py").write_text(f"{source}\nprint(run({case.program.text!r}, {inputs})[0].tolist())")
    environment = os.environ | {"TRITON_INTERPRET": "1"}
    run = subprocess.run(
        [sys.executable, "gpu.py"], cwd=tmp_path, env=environment, capture_output=True, text=True
    )
    assert run.stdout == f"{np.array(case.expected[0]).tolist()}\n", run.stderr

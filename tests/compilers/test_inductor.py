"""Whole programs on `torch.compile`: its real bugs, a planted one, its patterns, and the cost of its builds."""

import json
import os
import subprocess
import sys
import tempfile

import numpy as np
import pytest
from torch_programs import counting, line, program_of

from pytest_aifuzz.compilers.inductor import building
from pytest_aifuzz.compilers.inductor.promise import BuildRationing
from pytest_aifuzz.compilers.inductor.running import compile_and_run
from pytest_aifuzz.core.registry import load_backend
from pytest_aifuzz.remote.reuse import Overwritten

pytestmark = pytest.mark.needs("torch")


def test_a_lost_write_is_shrunk_blamed_and_reproduced_by_plain_torch(command, tmp_path):
    """torch 2.13 drops a write to a float64 scalar."""
    (tmp_path / "mine.py").write_text(
        "import torch\n"
        "def step(count, x):\n"
        "    count.add_(1)\n"
        "    return x.t()\n"
        "def example_inputs():\n"
        "    return torch.tensor(2.0, dtype=torch.float64), torch.ones(2, 3)\n"
    )
    assert command("shrink", "mine.py:step", "--compiler=inductor").status == 1
    (folder,) = (tmp_path / ".aifuzz/findings").iterdir()
    finding = json.loads((folder / "finding.json").read_text())
    assert (finding["ops"], finding["blame"], finding["verdict"]) == (["add_"], ["AOTAutograd"], "mismatch")
    assert "only for float64; float32 is right" in finding["needs"]
    issue = (folder / "issue.md").read_text()
    (folder / "short.py").write_text(issue.partition("```python\n")[2].partition("```")[0])
    blocked = (
        "import sys, runpy; sys.modules.update(aifuzz=None, pytest_aifuzz=None); runpy.run_path(sys.argv[1])"
    )
    for script, symptom in (("repro.py", "expected float64[] 3.0"), ("short.py", "AssertionError")):
        run = subprocess.run(
            [sys.executable, "-c", blocked, script], capture_output=True, text=True, cwd=folder
        )
        assert (run.returncode, symptom in run.stdout + run.stderr) == (1, True), run.stderr


def test_a_write_that_torch_compile_bans_is_unsupported(command, tmp_path):
    """It bans a write through `unfold` by the step alone, even where there is one window and nothing overlaps."""
    (tmp_path / "mine.py").write_text(
        "import torch\n"
        "def step(x):\n"
        "    return x.unfold(0, 3, 2).add_(1) * 2\n"
        "def example_inputs():\n"
        "    return (torch.ones(3),)\n"
    )
    result = command("check", "mine.py:step", "--compiler=inductor")
    assert (result.status, result.out.startswith("unsupported")) == (125, True), result.out


def test_an_input_that_the_compiled_model_overwrites_is_named():
    import torch

    def overwriting(graph, example_inputs):
        return lambda x: graph(x.add_(1))

    with pytest.raises(Overwritten, match=r"alone\nx was \[1 2\]\nand is now \[2 3\]"):
        compile_and_run(lambda x: torch.neg(x), {"x": np.array([1, 2])}, overwriting)


def test_a_bug_in_a_lowering_is_found_in_a_budget_and_blamed_on_that(project):
    project.write("""
        import torch
        from torch._inductor import lowering

        lowering.lowerings[torch.ops.aten.sin.default] = lowering.lowerings[torch.ops.aten.cos.default]

        @aifuzz.stage("high", format="torch", compilers=["inductor"], ops=["sin", "add", "t"], dtypes=["float32"], nodes=4)
        def test_planted(case, compiler):
            compiler.check(case)
    """)
    project.run("-x", "--aifuzz-budget=3m").assert_outcomes(failed=1)
    (finding,) = project.findings
    assert (finding["ops"], finding["blame"], finding["severity"]) == (["sin"], ["lowering.sin"], "high")


def test_each_pattern_makes_a_pass_of_its_own_fire(project):
    project.write("""
        import random
        from contextlib import suppress

        from pytest_aifuzz.core.case import aim_of
        from pytest_aifuzz.core.context import PastFocus, RunContext
        from pytest_aifuzz.core.registry import load_backend
        from pytest_aifuzz.core.run_options import RunOptions
        from pytest_aifuzz.core.settings import Selection
        from pytest_aifuzz.stages import load_generator
        from pytest_aifuzz.stages.high.torch import synthesis

        def fires(backend, passes, seed):
            selection = Selection(passes=passes)
            with (context := RunContext(RunOptions(fast_settings=True))).active():
                case = load_generator("high", "torch").case(random.Random(seed), selection, may_stray=False)
                context.last_phase = "compile"
                with suppress(PastFocus):
                    backend.run(case, backend.pipelines(case)[0], context)
            return not set(aim_of(case).passes).isdisjoint(context.observations.fired[""])

        def test_patterns(monkeypatch):
            backend, idle = load_backend("inductor"), []
            monkeypatch.setattr(synthesis._Synthesis, "_grow", lambda self, count: None)
            monkeypatch.setattr(synthesis, "_EARLIER_CALL", 0)
            for name, passes in dict(synthesis.PATTERNS).items():
                monkeypatch.setattr(synthesis, "PATTERNS", {name: passes})
                idle += [] if any(fires(backend, passes, seed) for seed in range(4)) else [name]
            assert idle == []
            assert set(load_generator("high", "torch").passes) <= set(backend.watched_passes("torch"))
    """)
    project.run().assert_outcomes(passed=1)


def test_builds_go_to_writes_and_reductions_and_to_operators_not_yet_built():
    def program(*methods):
        body = [
            line(None if name.endswith("_") else f"v{place}", name, "x0")
            for place, name in enumerate(methods)
        ]
        return program_of(body, [], {"x0": counting(2)})

    rationing = BuildRationing()
    for _ in range(10):
        rationing.is_promising(program("neg", "amax"))
    assert not rationing.is_promising(program("neg", "t", "squeeze"))
    assert rationing.is_promising(program("neg_", "amax"))
    assert rationing.is_promising(program("erf", "exp"))


SUMMARIES = {
    "the generated C++ does not compile: no match for 'operator&'": (
        "CppCompileError: C++ compile error\n\nCommand:\ng++ a.cpp -Werror: x\n\nOutput:\n"
        "vec.h:1:2: warning: overflow\nc123.main.cpp:20:5: error: no match for 'operator&'\n"
    ),
    "aten.unique_dim gives other sizes or strides than its meta function": (
        "expected size 2==2, stride 2==4 at dim=0\nError in op: torch.ops.aten.unique_dim.default\nThis error"
    ),
    "cov fails on fake tensors: Cannot call numel()": (
        "RuntimeError when making fake tensor call\n  Explanation: Dynamo failed to run FX node with fake tensors: "
        "call_function <built-in method cov of type object at 0x7f>(*(FakeTensor(..., size=(s1, s1)),), **{}): "
        "got RuntimeError('Cannot call numel()\\nException raised from')\n  Hint: none"
    ),
    "view fails on fake tensors: Cannot view": (
        "RuntimeError when making fake tensor call\n  Explanation: Dynamo failed to run FX node with fake tensors: "
        "call_method view(*(FakeTensor(..., size=(2, 3)), -1), **{}): got ValueError('Cannot view')\n  Hint: none"
    ),
}


@pytest.mark.parametrize("summary", SUMMARIES)
def test_errors_whose_first_lines_are_alike_are_told_apart_by_their_cause(summary):
    assert load_backend("inductor").summarise(SUMMARIES[summary]) == summary


def test_the_files_of_a_build_go_with_it_and_so_do_those_of_a_process_that_died(tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    with subprocess.Popen([sys.executable, "-c", ""]) as dead:
        (tmp_path / f"aifuzz-inductor-{dead.pid}-abc").mkdir()
    with building.scratch_cache():
        building.remove_leftovers()
        assert list(map(str, tmp_path.iterdir())) == [os.environ["TORCHINDUCTOR_CACHE_DIR"]]
    assert not list(tmp_path.iterdir())

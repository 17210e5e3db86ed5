"""`check_pass` with fx passes, back ends of `torch.compile`, and a user's own modules."""

import shutil
import subprocess
import sys

import pytest
from folders import ROOT

pytestmark = pytest.mark.needs("torch")
SMALL = 'format="torch", ops=["sub", "abs", "add_"], dtypes=["float32"], nodes=3'


def test_the_planted_bug_of_the_example_is_found_by_aiming_and_has_a_reproducer(project):
    shutil.copytree(ROOT / "examples/fx_pass", project.path, dirs_exist_ok=True)
    project.run("-x", "--aifuzz-budget=2m", "-k", "negations").assert_outcomes(failed=1)
    (finding,), (folder,) = project.findings, project.folders
    assert (finding["ops"], finding["blame"], finding["nodes"]) == (["floor", "neg"], ["sink_negations"], 2)
    assert "aifuzz" not in (folder / "repro.py").read_text()
    run = subprocess.run([sys.executable, folder / "repro.py"], capture_output=True, text=True)
    assert (run.returncode, "expected" in run.stdout) == (1, True), run.stderr


def test_right_passes_and_back_ends_are_green_and_each_kind_of_fault_is_red(project):
    project.write(f"""
        import operator
        import torch

        def swapped(graph):
            for node in graph.graph.nodes:
                if node.target in (operator.sub, torch.sub, "sub") and isinstance(node.args[1], torch.fx.Node):
                    node.args = node.args[1::-1]

        def without_writes(graph):
            for node in graph.graph.find_nodes(op="call_method", target="add_"):
                graph.graph.erase_node(node)

        def eager(graph, examples):
            return graph.forward

        def swapping(graph, examples):
            swapped(graph)
            graph.recompile()
            return graph.forward

        def failing(graph, examples):
            raise KeyError("no kernel")

        def copied(graph):
            return torch.fx.Transformer(graph).transform()

        @aifuzz.stage("high", format="torch", examples=8)
        def test_right(case):
            aifuzz.check_pass(case, copied)
            aifuzz.check_pass(case, eager)

        @pytest.mark.parametrize("passes", [[copied, swapped], without_writes, swapping, failing])
        @aifuzz.stage("high", {SMALL}, examples=8)
        def test_wrong(case, passes):
            aifuzz.check_pass(case, passes)
    """)
    project.run().assert_outcomes(passed=1, failed=4)
    found = {(finding["verdict"], *finding["blame"], *finding["ops"]) for finding in project.findings}
    assert {("mismatch", "swapped", "sub"), ("mismatch", "swapping", "sub")} <= found
    assert ("mismatch", "without_writes", "add_") in found
    assert any("KeyError: 'no kernel'" in finding["title"] for finding in project.findings)


def test_a_strategy_of_ones_own_modules_is_isolated_and_shrunk(project):
    project.write("""
        import numpy as np
        import torch
        from hypothesis import strategies as st

        @st.composite
        def networks(draw):
            torch.manual_seed(width := draw(st.integers(2, 40)))
            layers = torch.nn.Linear(width, width), torch.nn.Tanh(), torch.nn.Linear(width, 2)
            inputs = {"features": np.ones((3, width), "float32")}
            return aifuzz.Case(torch.nn.Sequential(*layers).eval(), inputs, format="torch")

        def without_tanh(graph):
            for node in graph.graph.find_nodes(op="call_function", target=torch.tanh):
                node.target = torch.sigmoid

        @aifuzz.stage("high", format="torch", strategy=networks(), examples=3)
        def test_outputs(case):
            aifuzz.check_outputs(case, case.program(torch.tensor(case.inputs["features"])))

        @aifuzz.stage("high", format="torch", strategy=networks(), examples=3)
        def test_pass(case):
            aifuzz.check_pass(case, without_tanh)
    """)
    project.run().assert_outcomes(passed=1, failed=1)
    (finding,) = project.findings
    assert (finding["ops"], finding["nodes"]) == (["tanh"], 1)

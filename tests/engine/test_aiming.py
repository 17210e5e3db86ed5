"""The search aims itself at a user's pass, and at a change."""

import json
import subprocess

import pytest

#: Random graphs seldom have these two in a row. Planted: the second axis is not checked.
MERGE_HARDMAXES = """
from onnx import numpy_helper

def merge(model):
    graph = model.graph
    made = {node.output[0]: node for node in graph.node}
    for node in graph.node:
        inner = made.get(node.input[0]) if node.op_type == "Hardmax" else None
        if inner is None or inner.op_type != "Hardmax":
            continue
        if GUARD and list(inner.attribute) != list(node.attribute):
            continue
        node.input[0] = inner.input[0]

@aifuzz.stage("high", format="onnx")
def test_it(case):
    aifuzz.check_pass(case, lambda model: merge(model))
"""


@pytest.mark.slow
def test_a_fixed_count_finds_a_missing_guard_without_hints_and_nothing_with_the_guard(project):
    project.write(MERGE_HARDMAXES.replace("GUARD", "False"))
    project.run("--aifuzz-examples=120")
    (finding,) = project.findings
    assert (finding["ops"], finding["nodes"]) == (["Hardmax"], 2)
    assert project.run("--aifuzz-examples=120", "--aifuzz-feedback=none", "--aifuzz-dir=unaimed").ret == 0
    project.write(MERGE_HARDMAXES.replace("GUARD", "True"))
    assert project.run("--aifuzz-examples=120").ret == 0
    assert project.report["own_passes"]["<lambda>"]["changed"] > 20


@pytest.mark.slow
def test_an_aimed_count_gives_the_same_cases_however_it_is_shared_out(project):
    project.pytester.makeconftest("""
        import hashlib
        from pytest_aifuzz.engine.policies.deadline import Deadline

        def review(self, attempt, outcome):
            with open("counted", "a") as log:
                print(attempt.index, hashlib.sha256(attempt.case.program.SerializeToString()).hexdigest(), file=log)
            return outcome

        Deadline.review = review
    """)
    project.write(MERGE_HARDMAXES.replace("GUARD", "True"))
    project.run("--aifuzz-examples=40")
    whole = project.lines("counted")
    (project.path / "counted").unlink()
    for shard in ("1/2", "2/2"):
        project.run("--aifuzz-examples=40", f"--aifuzz-shard={shard}")
    assert len(whole) == 40
    assert sorted(project.lines("counted")) == sorted(whole)


@pytest.mark.slow
def test_a_pass_whose_code_says_nothing_is_learnt_from_what_it_removes(project):
    project.write("""
        import codecs

        def native(model):
            hidden = codecs.decode("Genafcbfr", "rot13")
            for node in model.graph.node:
                if node.op_type == hidden and list(node.attribute) and not any(
                    axis != place for place, axis in enumerate(node.attribute[0].ints)
                ):
                    node.op_type = codecs.decode("Vqragvgl", "rot13")
                    del node.attribute[:]

        @aifuzz.stage("high", format="onnx", examples=150)
        def test_it(case):
            aifuzz.check_pass(case, native)
    """)
    project.run("--aifuzz-feedback=none")
    unaimed = project.report["own_passes"]["native"]["changed"]
    project.run()
    assert project.report["own_passes"]["native"]["changed"] > 3 * unaimed > 0


@pytest.mark.needs("tvm")
def test_symbolic_extents_that_only_look_equal_are_found_in_relax(project):
    project.write("""
        from tvm import relax

        def looks(tensor):
            return [int(d) if hasattr(d, "value") else "?" for d in tensor.ty.shape.values]

        @relax.expr_functor.mutator
        class Undo(relax.PyExprMutator):
            def visit_call_(self, call):
                call = self.visit_expr_post_order(call)
                if getattr(call.op, "name", "") == "relax.permute_dims" and isinstance(call.ty.shape, relax.ShapeExpr):
                    extents = looks(call)
                    if extents == looks(call.args[0]) == ["?", "?"] and not call.ty.shape[0].same_as(call.ty.shape[1]):
                        return call.args[0]
                return call

        @relax.transform.function_pass(opt_level=0, name="Undo")
        def undo(function, module, context):
            return Undo(module).visit_expr(function)

        @aifuzz.stage("high", format="relax", examples=1500)
        def test_it(case):
            aifuzz.check_pass(case, undo)
    """)
    project.run("-x")
    (finding,) = project.findings
    assert (finding["blame"], finding["ops"]) == (["Undo"], ["permute_dims"])


@pytest.mark.needs("tvm")
def test_a_remainder_of_a_remainder_is_found_in_tir_and_its_script_stands_alone(project):
    source = """
        import tvm_ffi
        from tvm import tirx

        def merge(outer):
            inner = outer.a
            if isinstance(inner, tirx.FloorMod) and all(isinstance(x.b, tirx.IntImm) for x in (inner, outer)):
                if {}:
                    return tirx.FloorMod(inner.a, outer.b)
            return outer

        @tirx.transform.prim_func_pass(opt_level=0, name="Merge")
        def merge_remainders(function, module, context):
            return tvm_ffi.structural_map(function, (tirx.FloorMod, merge))

        @aifuzz.stage("low", examples=100)
        def test_it(case):
            aifuzz.check_pass(case, merge_remainders)
    """
    project.write(source.format("True"))
    project.run("-x")
    script = project.folders[0] / "repro.py"
    assert "pytest" not in script.read_text().replace("pytest-aifuzz", "")
    assert project.pytester.runpython(script).ret == 1
    project.write(source.format("inner.b.value % outer.b.value == 0"))
    assert project.pytester.runpython(script).ret == 0


def git(project, *arguments):
    settings = ["-c", "user.name=test", "-c", "user.email=", "-c", "commit.gpgsign=false"]
    subprocess.run(["git", *settings, *arguments], cwd=project.path, check=True, capture_output=True)


def commit(project, **files):
    git(project, "init")
    project.pytester.makepyfile(**files)
    git(project, "add", ".")
    git(project, "commit", "-m", "Start")


KERNELS = """
def run(case):
    for node in case.program.graph.node:
        if node.op_type == "ReverseSequence":
            reverse_sequence(node)
    return case.expected


def reverse_sequence(node):
    steps = len(node.input)
{}    return steps
"""
CHANGED_LINES = """\
    if steps > 9:
        steps = 0
"""


def test_a_change_in_python_is_aimed_at_and_its_unreached_lines_are_listed(project):
    project.write("""
        import kernels

        @aifuzz.stage("high", format="onnx", examples=20)
        def test_it(case):
            aifuzz.check_outputs(case, kernels.run(case))
    """)
    commit(project, kernels=KERNELS.format(""))
    project.pytester.makepyfile(kernels=KERNELS.format(CHANGED_LINES))
    result = project.run("--aifuzz-changed=HEAD")
    result.stdout.fnmatch_lines(
        [
            "aimed at the operators of the change since HEAD: ReverseSequence",
            "reached 1 of 2 Python lines of the change since HEAD; no case ran",
            "  kernels.py: 11",
        ]
    )
    assert (project.report["change"]["unreached"], result.ret) == ({"kernels.py": [11]}, 0)


@pytest.mark.needs("onnxruntime")
def test_a_native_file_aims_at_the_pass_that_it_is_named_for(project):
    project.write("""
        @aifuzz.stage("high", format="onnx", compilers=["onnxruntime"], examples=30)
        def test_it(case, compiler):
            compiler.check(case)
    """)
    commit(project, unchanged="")
    (project.path / "not_where_fusion.cc").write_text("// new\n")
    project.run("--aifuzz-changed=HEAD").stdout.fnmatch_lines(["aimed at the passes of *: NotWhereFusion"])
    assert project.report["change"]["operators"] == ["Not", "Where"]
    assert project.report["passes_fired"]["onnxruntime"]["NotWhereFusion"] >= 4


def test_a_revision_that_git_does_not_know_or_a_change_without_code_is_said_plainly(project, command):
    project.write("""
        @aifuzz.stage("high", format="onnx", examples=2)
        def test_it(case):
            aifuzz.check_outputs(case, case.expected)
    """)
    result = project.run("--aifuzz-changed=HEAD")
    assert result.ret == pytest.ExitCode.USAGE_ERROR
    result.stderr.fnmatch_lines(["*--aifuzz-changed: * is not in a git repository*"])
    commit(project, notes="def note():\n    return 1")
    for revision in ("nowhere", "--output=written"):
        result = project.run(f"--aifuzz-changed={revision}")
        result.stderr.fnmatch_lines([f"*git does not know the revision {revision!r}*"])
    project.pytester.makepyfile(notes="def note():\n    # Only a comment.\n    return 1")
    result = project.run("--aifuzz-changed=HEAD")
    result.stdout.fnmatch_lines(["nothing to aim at in the change since HEAD*"])
    assert (result.ret, json.dumps(project.report["change"]["lines"])) == (0, "{}")

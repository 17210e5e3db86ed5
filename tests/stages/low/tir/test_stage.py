"""Stage low on the real TVM: the shipped corpus, the strategy, blame, reproducers and the commands."""

import json
import os
import random
import subprocess
import sys
from contextlib import closing

import pytest
from kernels import SUM

import aifuzz
from pytest_aifuzz.compilers.tvm.messages import TIR_LIMITS
from pytest_aifuzz.compilers.tvm.tir.tools import has_pocl
from pytest_aifuzz.core.case import aim_of, definition
from pytest_aifuzz.core.settings import Selection
from pytest_aifuzz.llm.validation import ValidationError, Validator
from pytest_aifuzz.programs.tir import program as programs
from pytest_aifuzz.stages import load_generator
from pytest_aifuzz.stages.draw import Stream
from pytest_aifuzz.stages.low.tir import llm_store, shipped
from pytest_aifuzz.stages.low.tir.edits import VERBS
from pytest_aifuzz.stages.low.tir.seed import TirSeed

pytestmark = pytest.mark.needs("tvm")
SPLIT = "# step: sch.split(sch.get_loops('C')[0], [None, 3])\n"
PARTITION = "# step: sch.annotate(sch.get_loops('C')[1], 'pragma_loop_partition_hint', 1)\n"
LAUNCH = "# step: sch.bind(sch.get_loops('C')[0], 'threadIdx.x')\n"


def refusals(check, entries):
    found = {}
    for entry in entries:
        try:
            check(entry)
        except ValidationError as refused:
            found[entry.name] = f"{refused.check}: {refused}"
    return found


def test_every_shipped_seed_is_valid():
    assert len({seed.source for seed in shipped.seeds()}) >= 100
    with closing(Validator()) as validator:
        assert refusals(validator.seed, shipped.seeds()) == {}
        wrong = TirSeed(name="wrong", operator="sum", source=SUM, formula="max(A, [1], False)")
        assert refusals(validator.seed, [wrong])["wrong"].startswith("reference: ")


def test_every_shipped_pattern_is_valid():
    assert len(shipped.patterns()) >= 40
    with closing(Validator()) as validator:
        assert refusals(lambda pattern: validator.pattern(pattern, shipped.seeds()), shipped.patterns()) == {}


def drawn(count, **options):
    return list(map(Stream(aifuzz.strategies.tir_programs(**options), 0, "test").case, range(count)))


def test_cases_are_varied_repeatable_and_survive_their_files():
    cases = drawn(150, directory=None)
    assert None not in cases
    texts = [programs.render(definition(case)) for case in cases]
    assert len(set(texts)) == len(texts)
    assert texts[:5] == [programs.render(definition(case)) for case in drawn(5, directory=None)]
    assert [programs.render(programs.from_text(text)) for text in texts] == texts
    assert {"Claude", "LegalizeOps"} == {case.origin.split(", by ")[1].split(",")[0] for case in cases}

    source, rng = load_generator("low", "tir"), random.Random(0)
    relatives = [source.mutate(case, rng, Selection()) for case in cases[:60]]
    assert sum(relative is not None for relative in relatives) > 30


def test_every_edit_is_drawn_or_is_in_a_pattern():
    in_patterns = {edit.do for pattern in shipped.patterns() for edit in pattern.edits}
    assert [name for name, verb in VERBS.items() if not verb.weight and name not in in_patterns] == []


def test_options_narrow_the_cases():
    for case in drawn(10, ops=["matmul"], dtypes=["int32"], passes=["UnrollLoop"], targets=["c"]):
        assert (aim_of(case).passes, definition(case).target) == (("UnrollLoop",), "c")
        assert {x.dtype.name for x in case.inputs.values()} == {"int32"}
    with pytest.raises(Exception, match="no TIR program for BF16ComputeLegalize can be made"):
        drawn(1, passes=["BF16ComputeLegalize"], dtypes=["int32"])


def test_what_a_model_has_made_is_fuzzed_and_a_damaged_line_is_set_aside(tmp_path, capsys):
    llm_store.add(tmp_path, TirSeed(name="mine", operator="my_sum", source=SUM, model="my-model"))
    path = llm_store.path_of(tmp_path, TirSeed)
    path.write_bytes(
        b"\xef\xbb\xbf\r\n" + path.read_bytes().replace(b"A[vi", b"open(A)[vi") + path.read_bytes()
    )
    assert all(
        "the seed mine, by my-model" in case.origin for case in drawn(3, ops=["my_sum"], directory=tmp_path)
    )
    assert "line 2 of" in capsys.readouterr().err


@pytest.fixture
def check(command, tmp_path):
    def check(text, *options):
        (tmp_path / "program.py").write_text(text)
        return json.loads(command("check", "program.py", "--compiler=tvm", "--json", *options).out)

    return check


def test_samples_can_be_checked(command):
    assert (
        command("sample", "--stage=low", "-n1", "--op=matmul", "--pass=UnrollLoop", "--out=out").status == 0
    )
    run = command("check", "out/0/program.py", "--inputs=out/0/inputs.npz", "--compiler=tvm")
    assert (run.status, run.out.split()[0]) == (0, "pass")


#: In the child, a planted fault replaces a primitive or a pass of the real TVM.
PLANTED = """
import tvm, tvm_ffi
from tvm.s_tir import Schedule, transform

def unroll(sch, loop):
    # It loses the last iteration.
    def shorten(node):
        return tvm.tirx.For(node.loop_var, node.min, node.extent - 1, node.kind, node.body)

    wanted = sch.get(loop).loop_var
    change = (tvm.tirx.For, lambda node: shorten(node) if node.loop_var.same_as(wanted) else node)
    sch.__init__(tvm.IRModule({"main": tvm_ffi.structural_map(sch.mod["main"], change)}))

Schedule.unroll = unroll

@aifuzz.stage("low", ops=["matmul"], dtypes=["float32"], passes=["UnrollLoop"], examples=8)
def test_it(case, compiler):
    compiler.check(case)
"""


def test_a_planted_step_is_blamed_once_and_shrunk(project):
    project.write(PLANTED)
    project.run().assert_outcomes(failed=1)
    # In a loop with `continue`, any step's fault counts as the real bug that all steps have there.
    (finding,) = [each for each in project.findings if "continue" not in each["ops"]]
    assert (finding["verdict"], finding["blame"], finding["nodes"]) == ("mismatch", ["unroll"], 1)
    # The reproducer has the real TVM, in which that bug is fixed.
    script = project.folders[0].with_name(finding["id"]) / "repro.py"
    assert "aifuzz" not in script.read_text()
    assert subprocess.run([sys.executable, script]).returncode == 0


def test_a_real_wrong_result_has_a_reproducer_that_fails(command, tmp_path):
    """The partial sums of rfactor lack the predicate of an uneven split."""
    loops = [f"sch.get_loops('C')[{depth}]" for depth in range(4)]
    steps = f"""
# step: sch.split({loops[0]}, [None, 2])
# step: sch.split({loops[2]}, [None, 2])
# step: sch.reorder({loops[2]}, {loops[1]})
# step: sch.rfactor({loops[1]}, -1)
# step: sch.unroll({loops[0]})
"""
    (tmp_path / "program.py").write_text(steps + SUM.replace("2, 3", "1, 1").replace("(2,)", "(1,)"))
    assert command("shrink", "program.py", "--compiler=tvm").status == 1
    (folder,) = (tmp_path / ".aifuzz/findings").iterdir()
    assert json.loads((folder / "finding.json").read_text())["blame"] == ["rfactor"]
    assert "unroll" not in (folder / "program.py").read_text()
    assert subprocess.run([sys.executable, folder / "repro.py"]).returncode == 1


OUTCOMES = """
from pytest_aifuzz.core.outcome import Failed
from pytest_aifuzz.core.context import RunContext
from pytest_aifuzz.core.format import load_format
from pytest_aifuzz.oracles.compiler import Compiler
from pytest_aifuzz.core import registry
from pytest_aifuzz.programs.tir import format, program
import json, sys, aifuzz

backend, results = registry.load_backend("tvm"), []
backend.load()
for text in json.load(sys.stdin):
    case, trace = load_format("tir").bind(program.from_text(text), None, ""), RunContext()
    try:
        with trace.active():
            Compiler(backend).check(case)
        results.append(["pass", trace.observations.elements, trace.observations.fired.get("tvm", [])])
    except aifuzz.Unsupported as error:
        results.append(["unsupported", str(error)])
    except Failed as failed:
        results.append([failed.failure.verdict, failed.failure.key, failed.failure.blame])
print(json.dumps(results))
"""


def outcomes(*texts):
    """In one process of their own, since TVM starts threads."""
    run = subprocess.run(
        [sys.executable, "-c", OUTCOMES], input=json.dumps(texts), capture_output=True, text=True
    )
    assert run.returncode == 0, run.stderr
    return json.loads(run.stdout)


@pytest.mark.skipif(not (has_pocl() or "AIFUZZ_REQUIRE_POCL" in os.environ), reason="needs pyopencl and PoCL")
def test_each_target_is_built_and_those_that_can_be_are_run():
    names = ("llvm", "c", "opencl", "cuda", "metal", "webgpu")
    found = outcomes(
        *(
            f"# target: {name}\n{LAUNCH * (name not in names[:2])}{SPLIT * (name == 'llvm')}{SUM}"
            for name in names
        )
    )
    # Two elements are compared for the unscheduled build, and two more where the target runs.
    assert [outcome[:2] for outcome in found] == [["pass", 4]] * 3 + [["pass", 2]] * 3
    assert ["SplitHostDevice" in outcome[2] for outcome in found] == [False] * 2 + [True] * 4


def test_refusals_and_unsound_schedules_are_no_findings():
    refused, pipeline, unbound = outcomes(
        f"# step: sch.parallel(sch.get_loops('C')[1])\n# step: sch.cache_read(sch.get_sblock('C'), 'X', 'local')\n{SUM}",
        f"# step: sch.annotate(sch.get_loops('C')[0], 'software_pipeline_stage', [0, 1])\n{SUM}",
        f"# target: cuda\n{SUM}",
    )
    assert [refused[0], pipeline[0], unbound[0]] == ["pass", "unsupported", "unsupported"]


@pytest.mark.parametrize(
    "message",
    [
        "InternalError: Check failed: (w_pos.empty() || w_pos.back() < r_pos.front()) is false:",
        "ValueError: cp_async_wait_group: immediate operands must become compile-time constants before CUDA codegen",
    ],
)
def test_a_request_that_tvm_cannot_grant_is_a_limit(message):
    assert TIR_LIMITS.search(message)


def test_blame_and_firing_name_whoever_did_the_work():
    stepped = SUM.replace("i, k in T.grid(2, 3):", "i in range(2):\n      for k in T.serial(0, 6, step=2):")
    stepped = stepped.replace(
        'vi, vk = T.axis.remap("SR", [i, k])', "vi = T.axis.spatial(2, i); vk = T.axis.reduce(3, k // 2)"
    )
    split, plain, hoisted = outcomes(
        SPLIT.replace("[0]", "[1]") + "# step: sch.unroll(sch.get_loops('C')[2])\n" + stepped,
        f"{SPLIT.replace('[0]', '[1]').replace('3]', '2]')}{PARTITION}# step: sch.unroll(sch.get_loops('C')[2])\n{SUM}",
        """
def main(C: T.Buffer((4, 4), "int32")):
    for i, j in T.grid(4, 4):
        if i == 0:
            C[i, j] = j
        else:
            C[i, j] = 1
""",
    )
    assert split == ["mismatch", "schedule steps ignore the step of a loop", ["split"]]
    assert {"UnrollLoop", "LoopPartition"} <= set(plain[2])
    assert not {"InjectVirtualThread", "FP8StorageLegalize"} & set(plain[2])
    assert "HoistIfThenElse" in hoisted[2]


def test_a_program_without_a_meaning_is_not_judged(check):
    result = check(SUM.replace("A[vi, vk]", "A[vi, vk + 1]"))
    assert (result["verdict"], result["title"][:13]) == ("undefined", "out of bounds")


def test_an_older_release_runs_in_its_own_interpreter(check, old_python):
    result = check(SPLIT + SUM, f"--python={old_python}")
    assert (result["verdict"], result["versions"]["apache-tvm"]) == ("pass", "0.25.0")

"""The scripts of TVM's handlers do what the checks in this process do."""

import subprocess
import sys
from contextlib import closing

import numpy as np
import pytest
from kernels import SUM
from msgspec.structs import replace
from relax_cases import sample

from pytest_aifuzz.compilers.tvm import Tvm
from pytest_aifuzz.compilers.tvm.relax import standalone
from pytest_aifuzz.compilers.tvm.relax.oracles import ORACLES
from pytest_aifuzz.core.backend import Setup
from pytest_aifuzz.core.case import Case, definition
from pytest_aifuzz.core.context import RunContext
from pytest_aifuzz.core.format import load_format
from pytest_aifuzz.core.outcome import Failed
from pytest_aifuzz.programs.relax import nodes as n
from pytest_aifuzz.programs.relax import passes
from pytest_aifuzz.programs.tir.program import from_text
from pytest_aifuzz.programs.tvmscript.answers import WrongAnswer

pytestmark = pytest.mark.needs("tvm")

LOST_EXTENT = """
@I.ir_module
class Module:
    @R.function
    def main(x: R.Tensor(("n + 1",), "float32"), size: R.Shape(["n"])):
        n = T.int64()
        @R.function
        def same(y: R.Tensor((n + 1,), "float32")) -> R.Tensor((n + 1,), "float32"):
            return y
        a = same(x)
        return R.multiply(a, a)
"""


@pytest.fixture(scope="module")
def remote():
    with closing(Tvm(Setup(python=sys.executable))) as backend:
        yield backend


def trivial(**fields):
    case = load_format("relax").trivial()
    return Case(replace(definition(case), **fields), case.inputs, format="relax")


def test_each_oracle_has_a_script_that_passes_what_it_passes(remote):
    here, named = Tvm(), Tvm()
    named.relax_passes = ["FoldConstant"]
    steps = (n.Step("BindParams", {"func_name": "main", "params": ["x"]}), n.Step("Normalize"))
    faulty = next(case for case in sample("ill-typed", 200) if definition(case).fault == "escape")
    cases = [trivial(), trivial(steps=steps), trivial(misprint=n.Misprint("unknown name", "y", 0)), faulty]
    tried = set()
    for case in cases:
        for pipeline in (*here.pipelines(case), *named.pipelines(case)):
            if pipeline.name not in tried:
                tried.add(pipeline.name)
                for backend in (here, remote):
                    np.testing.assert_equal(backend.run(case, pipeline, RunContext()), case.expected)
    assert tried == {oracle.name for oracle in ORACLES}


def test_a_wrong_answer_keeps_its_key_and_its_blame_in_another_interpreter(remote):
    program = replace(
        definition(trivial()), verbatim=n.RelaxScript(text=LOST_EXTENT, unrunnable="it is a test")
    )
    case, failures = Case(program, {}, format="relax"), []
    for backend in (Tvm(), remote):
        with pytest.raises(Failed) as failed:
            backend.run(case, backend._plainest(case), RunContext())
        failures.append(failed.value.failure)
    assert failures[0] == failures[1]
    assert (failures[0].verdict, failures[0].blame) == ("mismatch", ("LambdaLift",))


def test_a_wrong_answer_keeps_its_fields_on_its_way_out_of_a_pipeline(monkeypatch):
    def refuse(name, module):
        raise WrongAnswer("ill-formed", name, quotes_program=True)

    monkeypatch.setattr(standalone, passes.must_be_well_formed_after.__name__, refuse)
    with pytest.raises(WrongAnswer) as wrong:
        standalone.lowered(trivial().program, "llvm", ["FoldConstant"])
    assert vars(wrong.value) == {"pass_name": "FoldConstant", "quotes_program": True}


def test_choosing_pipelines_notes_nothing_and_running_one_does():
    program = from_text("# target: cuda\n# passes: DefaultGPUSchedule\n" + SUM)
    case, backend = Case(program, {"A": np.ones((2, 3), "int32")}, format="tir"), Tvm()
    with (context := RunContext()).active():
        _, scheduled, *_ = backend.pipelines(case)
    assert context.observations.notes == []
    backend.run(case, scheduled, context)
    assert context.observations.notes == ["only its source for cuda was generated"]


def test_the_backend_is_imported_without_tvm_and_without_its_formats():
    code = "import sys, pytest_aifuzz.compilers.tvm; print(*sys.modules)"
    modules = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout
    costly = {"tvm", "onnx", "pytest_aifuzz.programs.relax.nodes", "pytest_aifuzz.programs.tir.nodes"}
    assert costly.isdisjoint(modules.split())

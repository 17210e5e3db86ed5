"""TVM's base gets a script, which shows less than our own checks of the change do."""

import json
import sys

import pytest

pytestmark = pytest.mark.needs("tvm")
BASE = f"--aifuzz-base=tvm={sys.executable}"
#: TVM prints the type of this result in a way that it cannot parse.
PRIMITIVE_RESULT = """
@I.ir_module
class Module:
    @R.function
    def main(x: R.Tensor((2,), "float32")):
        y = R.negative(x)
        return (y, R.prim_value(T.float32(1.0)))
"""
#: A published bug of a pass, with a wrong annotation. TVM's builder does not see that, and its parser refuses it.
NOT_IN_A_SCRIPT = """
from hypothesis import strategies as st
from msgspec.structs import replace
from pytest_aifuzz.core.case import definition
from pytest_aifuzz.results import known
from pytest_aifuzz.results.findings.store import load_case
from pytest_aifuzz.results.known import shipped_bugs

published = load_case(known.unpack(next(issue for issue in shipped_bugs.issues() if issue.id == "73dfd6620c")))
program = definition(published)
first, *rest = program.main.body.bindings
first = replace(first, type=replace(first.type, dtype="int8"))
main = replace(program.main, body=replace(program.main.body, bindings=(first, *rest)))
CASE = aifuzz.Case(replace(program, functions={"main": main}), published.inputs, format="relax")

@aifuzz.stage("high", format="relax", strategy=st.just(CASE), examples=1)
def test_it(case, compiler):
    compiler.check(case)
"""
#: The steps make the kernel write past its output, which a build shows only by chance. Here the change's always does.
STRAY_WRITE = """
from pathlib import Path

from hypothesis import strategies as st
from pytest_aifuzz.compilers.tvm.tir.compilation import Compilation
from pytest_aifuzz.compilers.tvm.tir.handler import TirHandler
from pytest_aifuzz.core.format import load_format

tir = load_format("tir")
CASE = tir.bind(tir.read(Path("kernel.py")), {"A": np.float32([4, 0, -1, -1])}, "kernel.py")
TirHandler._suits_production = lambda self, case, route: False
Compilation._differ = lambda self, outputs: True
Compilation._builds_right = lambda self, module: module is not self._history[-1][1]

@aifuzz.stage("low", strategy=st.just(CASE), examples=1)
def test_it(case, compiler):
    compiler.check(case)
"""
KERNEL = """
# step: sch.split(sch.get_loops('compute')[0], [None, 4])
# step: sch.cache_write(sch.get_sblock('compute'), 'compute', 'local')
@T.prim_func(s_tir=True)
def main(A: T.Buffer((4,), "float32"), compute: T.Buffer((4,), "float32")):
    for i in range(5):
        if i >= 4:
            break
        with T.sblock("compute"):
            v = T.axis.spatial(4, i)
            compute[v] = T.asinh(A[v])
"""
BROKEN_PRINTER = """
import tvm

script = tvm.IRModule.script
tvm.IRModule.script = lambda *arguments, **keywords: script(*arguments, **keywords).replace("R.abs", "R.negative")

@aifuzz.stage("high", format="relax", strategy=aifuzz.strategies.relax_programs(ops=["abs"]), examples=5)
def test_it(case, compiler):
    aifuzz.relax.check_round_trip(case, compiler)
"""


def test_a_diagnostic_about_tvms_own_print_is_no_refusal_in_another_interpreter(command, tmp_path):
    (tmp_path / "a.py").write_text(PRIMITIVE_RESULT)
    result = json.loads(
        command("check", "a.py", "--compiler=tvm", f"--python={sys.executable}", "--json").out
    )
    assert (result["verdict"], result["pipeline"]) == ("crash", "round trip")


def test_a_failure_that_no_script_shows_is_old_if_the_base_has_it(project):
    project.write(NOT_IN_A_SCRIPT)
    assert (project.run(BASE).ret, project.findings) == (0, [])
    assert project.report["verdicts"]["old"] == 1


def test_a_spoilt_schedule_is_old_even_if_the_bases_build_happens_not_to_show_it(project):
    (project.path / "kernel.py").write_text(KERNEL)
    project.write(STRAY_WRITE)
    assert (project.run(BASE).ret, project.findings) == (0, [])
    assert project.report["verdicts"]["old"] == 1


def test_a_base_that_cannot_take_our_checks_excuses_nothing(project, old_python):
    project.write(NOT_IN_A_SCRIPT)
    assert project.run(f"--aifuzz-base=tvm={old_python}").ret == 1
    assert [finding["regression"] for finding in project.findings] == [False]


def test_our_checks_run_on_the_bases_own_tvm(project):
    project.write(BROKEN_PRINTER)
    assert project.run(BASE).ret == 1
    assert any(finding["regression"] for finding in project.findings)

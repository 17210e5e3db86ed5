"""Faults that are planted in TVM's builds of Relax and TIR, and show only at a size or as in production."""

import subprocess
import sys

import pytest

pytestmark = [pytest.mark.needs("tvm"), pytest.mark.slow]

PLANT = """
import os
import tvm

def spoil(tensor):
    x = tensor.numpy()
    x.reshape(-1)[-1] += 7
    tensor.copyfrom(x)

def faulty(main, target):
    shapes = []
    def run(*arguments):
        result = main(*arguments)
        shapes.append([tuple(getattr(x, "shape", ())) for x in arguments])
        threads = int(os.environ.get("TVM_NUM_THREADS", 1))
        if {when}:
            spoil({victim})
        return result
    return run

if {is_tir}:
    build = tvm.tirx.build
    tvm.tirx.build = lambda module, target, *more: {{"main": faulty(build(module, target, *more)["main"], target)}}
else:
    Machine = tvm.relax.VirtualMachine
    tvm.relax.VirtualMachine = lambda *given, **more: {{"main": faulty(Machine(*given, **more)["main"], None)}}
"""
TIR = '"low", format="tir", examples=1, strategy=st.just(PARALLEL)'
RELAX = """"high", format="relax", strategy=aifuzz.strategies.relax_programs(
    policy=aifuzz.relax.Policy(shapes="symbolic", size=(1, 1), constructs=ONLY), ops=["negative"], dtypes=["float32"], {})"""
TEST = """
import random
import plant
from hypothesis import strategies as st
from pytest_aifuzz.programs.tir import cases, program

KERNEL = '''
@T.prim_func(s_tir=True)
def main(A: T.Buffer((N,), "float32"), C: T.Buffer((N,), "float32")):
    for i in T.parallel(N):
        C[i] = A[i]
'''
PARALLEL = cases.with_inputs(program.Program(source=KERNEL, sizes={{"N": 203}}), random.Random(0), "")
ONLY = dict.fromkeys(["tuple", "if", "match_cast", "private function", "local function", "closure", "recursion",
                      "call_tir", "shape", "primitive", "constant"], 0)

@aifuzz.stage({marker}, compilers=["tvm"])
def test_it(case, compiler):
    compiler.check(case)
"""
LONG = "any(n > 64 and n % 16 for n in shapes[-1][0])"
#: When a run goes wrong, the keywords of the strategy, and what the finding must say that it needs.
FAULTS = {
    "tir long axis": (LONG, "", ["with a long axis, here of 65"]),
    "tir second run": ("len(shapes) > 1 and 'mcpu' in target", "", ["opt-level 3", "is run again"]),
    "tir threads": ("threads > 1", "", ["on several threads"]),
    "relax long axis": (LONG, "elements=(100, 300)", ["with a long axis, here of 65"]),
    "relax other sizes": ("shapes[0] != shapes[-1]", "", ["is run with changing sizes"]),
}


def find(project, format, when, keywords):
    """Fuzz TVM with a fault, and return the one finding."""
    victim = "arguments[-1]" if format == "tir" else "result"
    project.pytester.makepyfile(plant=PLANT.format(when=when, victim=victim, is_tir=format == "tir"))
    project.write(TEST.format(marker=(TIR if format == "tir" else RELAX).format(keywords)))
    project.run("-x")
    (finding,) = project.findings
    return finding


def reproduce(project, planted):
    (folder,) = project.folders
    code = f"import runpy{', plant' * planted}; runpy.run_path({str(folder / 'repro.py')!r}, run_name='__main__')"
    return subprocess.run([sys.executable, "-c", code], cwd=project.path, capture_output=True).returncode


@pytest.mark.parametrize("name", FAULTS)
def test_a_finding_says_what_it_needs(project, name):
    when, keywords, needs = FAULTS[name]
    finding = find(project, name.split()[0], when, keywords)
    assert [need for need in needs if need in " ".join(finding["needs"])] == needs
    assert ("long axis" in str(finding["needs"])) == ("long axis" in name)
    if "long axis" not in name:
        assert (reproduce(project, planted=True), reproduce(project, planted=False)) == (1, 0)

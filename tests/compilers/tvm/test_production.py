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
TIR = """"low", format="tir", strategy=aifuzz.strategies.tir_programs(
    ops=["add"], dtypes=["float32"], targets=["llvm"], {}).filter(is_plainly_parallel)"""
RELAX = """"high", format="relax", strategy=aifuzz.strategies.relax_programs(
    policy=aifuzz.relax.Policy(shapes="symbolic", size=(1, 1), constructs=ONLY), ops=["negative"], dtypes=["float32"], {})"""
TEST = """
import plant
from pytest_aifuzz.core.format import format_of

def is_plainly_parallel(case):
    # Most other steps have real bugs.
    return "parallel" in (ops := format_of(case).ops(case)) and set(ops) <= set("store parallel split fuse".split())

ONLY = dict.fromkeys(["tuple", "if", "match_cast", "private function", "local function", "closure", "recursion",
                      "call_tir", "shape", "primitive", "constant"], 0)

@aifuzz.stage({marker}, compilers=["tvm"], examples=60)
def test_it(case, compiler):
    compiler.check(case)
"""
LONG = "any(n > 64 and n % 16 for n in shapes[-1][0])"
AS_SHIPPED = "threads > 1 and len(shapes) > 1 and 'mcpu' in target"
#: When a run goes wrong, the keywords of the strategy, and what the finding must say that it needs.
FAULTS = {
    "tir long axis": (LONG, "elements=(100, 300)", ["with a long axis, here of 6"]),
    "tir as shipped": (AS_SHIPPED, "elements=(100, 300)", ["opt-level 3", "several threads", "is run again"]),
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

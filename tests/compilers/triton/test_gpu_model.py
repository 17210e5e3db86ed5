"""The model of a GPU: it agrees with the reference on every seed, catches faults, and never guesses."""

import random
import re
from types import SimpleNamespace

import pytest
from triton_cases import case_of, counting, zeros

from pytest_aifuzz.compilers.triton.compiling import compile_kernel, load_kernel
from pytest_aifuzz.compilers.triton.model.machine import Machine
from pytest_aifuzz.compilers.triton.model.traps import DeviceFault, NotModelled
from pytest_aifuzz.core import registry
from pytest_aifuzz.core.case import definition
from pytest_aifuzz.core.context import RunContext
from pytest_aifuzz.core.outcome import FailureSite, Tolerance
from pytest_aifuzz.core.pipeline import Pipeline
from pytest_aifuzz.core.settings import Selection
from pytest_aifuzz.oracles.outputs import compare
from pytest_aifuzz.stages.low.triton.seeds import SEEDS
from pytest_aifuzz.stages.low.triton.synthesis import draw_case

pytestmark = pytest.mark.needs("triton")
#: Those whose matrix instructions and descriptors the model has.
NVIDIA, AMD = ("cuda:80", "cuda:89"), ("hip:gfx942", "hip:gfx950", "hip:gfx1100", "hip:gfx1201", "hip:gfx90a")
TRANSPOSE = """
    i = tl.arange(0, 32)[:, None] * 32 + tl.arange(0, 32)[None, :]
    tl.store(y + i, tl.trans(tl.load(x + i)))
"""
PIPELINED = """
    i = tl.arange(0, 128)
    a = tl.zeros([128], tl.float32)
    for k in tl.range(4, num_stages=3):
        a += tl.load(x + k * 128 + i)
    tl.store(y + i, a)
"""


@pytest.mark.parametrize("targets", [NVIDIA, AMD], ids=["nvidia", "amd"])
@pytest.mark.parametrize("seed", SEEDS)
def test_it_agrees_with_the_reference_on_a_seed(seed, targets):
    target = targets[list(SEEDS).index(seed) % len(targets)]
    case = draw_case(random.Random(0), Selection((seed,), targets=(target,)), patterns=0)
    outputs = registry.loaded("triton").run(case, Pipeline("model"), context := RunContext())
    compare(case, outputs, FailureSite(), Tolerance(), context)
    assert context.observations.elements > 0
    assert not context.undefined


def run_edited(case, pattern="^$", replacement=""):
    """Run the case with its final IR edited, and say whether the outputs are right."""
    kernel, launch = load_kernel(definition(case).text)
    compiled = compile_kernel(kernel, launch)
    llir, count = re.subn(pattern, replacement, compiled.asm["llir"], flags=re.MULTILINE)
    assert count
    edited = SimpleNamespace(metadata=compiled.metadata, src=compiled.src, asm={"llir": llir})
    return Machine(edited, launch, case.inputs).run()[0].tolist() == case.expected[0].tolist()


@pytest.mark.parametrize("target", ["cuda:80", "hip:gfx942"])
def test_a_missing_barrier_gives_a_wrong_result(target):
    case = case_of(TRANSPOSE, x=counting(1024), y=zeros(1024), target=target)
    assert run_edited(case)
    assert not run_edited(case, r".*call void @llvm.\w+.(s.)?barrier.*")


def test_waiting_for_too_few_copies_gives_a_wrong_result():
    case = case_of(PIPELINED, x=counting(512), y=zeros(128))
    assert run_edited(case)
    assert not run_edited(case, r"wait.group\(i32 1\)", "wait.group(i32 2)")


@pytest.mark.parametrize(("offset", "why"), [(16, "reads outside its buffers"), (-4, "misaligned address")])
def test_a_stray_access_is_a_fault(offset, why):
    body = "i = tl.arange(0, 512)\ntl.store(y + i, tl.load(x + 4 + i))"
    with pytest.raises(DeviceFault, match=why):
        run_edited(case_of(body, x=counting(516), y=zeros(512)), r"(ld.global.*\$4) \+ 0", rf"\1 + {offset}")


def test_a_load_of_llvm_needs_only_the_alignment_that_it_states():
    """LLVM joins two of these loads from shared memory into a vector at an odd element."""
    body = """
        acc = tl.zeros([64, 8], dtype=tl.float64)
        for k in range(n):
            a = tl.load(x + (tl.arange(0, 64)[:, None] + tl.arange(0, 16)[None, :]))
            acc = tl.dot(a, tl.load(w + (tl.arange(0, 16)[:, None] + tl.arange(0, 8)[None, :])))
        tl.store(y + (tl.arange(0, 64)[:, None] * 8 + tl.arange(0, 8)[None, :]), acc)
    """
    buffers = {"x": counting(79, "float64"), "w": counting(23, "float64"), "y": zeros(512, "float64")}
    case = case_of(body, values={"n": 2}, target="cuda:120", **buffers)
    assert run_edited(case, r"(load <2 x double>.*align 8)", r"\1")


def test_vectors_of_bfloat16_arrive_whole():
    body = "i = tl.arange(0, 2048)\ntl.store(y + i, tl.abs(tl.load(x + i)))"
    buffers = {"x": -counting(2048, "bfloat16"), "y": zeros(2048, "bfloat16")}
    assert run_edited(case_of(body, target="hip:gfx1100", huge_buffers=True, **buffers))


def test_an_unknown_instruction_is_not_guessed():
    with pytest.raises(NotModelled, match=r"llvm\.nvvm\.barrier\.of\.tomorrow"):
        run_edited(
            case_of(TRANSPOSE, x=counting(1024), y=zeros(1024)), r"barrier.cta[\w.]+", "barrier.of.tomorrow"
        )

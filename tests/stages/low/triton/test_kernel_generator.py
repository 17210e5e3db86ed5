"""The generator of Triton kernels."""

import random

import pytest

from pytest_aifuzz.core.case import Case, definition
from pytest_aifuzz.core.errors import UsageError
from pytest_aifuzz.core.format import load_format
from pytest_aifuzz.core.settings import Selection
from pytest_aifuzz.stages import load_generator
from pytest_aifuzz.stages.low.triton.patterns import PATTERNS
from pytest_aifuzz.stages.low.triton.synthesis import draw_case, mutant_of

FORMAT = load_format("triton")


def test_kernels_and_their_mutants_pass_the_screen_and_give_their_outputs_again_from_their_files():
    cases = [draw_case(random.Random(seed), Selection()) for seed in range(25)]
    mutants = [*filter(None, (mutant_of(case, random.Random(0), Selection()) for case in cases))]
    assert len(mutants) > 18
    for case in (*cases, *mutants):
        again = Case(FORMAT.decode(FORMAT.encode(definition(case))), case.inputs, format="triton")
        assert [y.tobytes() for y in again.expected] == [y.tobytes() for y in case.expected]
    assert definition(draw_case(random.Random(3), Selection())) == definition(cases[3])


@pytest.mark.parametrize("name", PATTERNS)
def test_each_pattern_gives_a_kernel_with_one_right_answer(name, monkeypatch):
    monkeypatch.setattr("pytest_aifuzz.stages.low.triton.synthesis.PATTERNS", {name: PATTERNS[name]})
    origins = (draw_case(random.Random(seed), Selection(), patterns=1).origin for seed in range(60))
    assert any(origin.endswith(f"with {name}") for origin in origins)


def test_a_selection_is_kept_to_or_refused():
    selection = Selection(("matmul",), ("float16",), ("tritonamdgpu-pipeline",))
    for seed in range(5):
        case = draw_case(random.Random(seed), selection)
        assert "dot" in FORMAT.ops(case)
        assert definition(case).target.startswith("hip")
        assert {x.dtype.name for x in case.inputs.values()} <= {"float16", "float32", "int32"}
    with pytest.raises(UsageError, match="no Triton kernel can be made from softmax, int8"):
        load_generator("low", "triton").strategy(Selection(("softmax",), ("int8",)))


@pytest.mark.parametrize(
    ("op", "status"), [("atomics", pytest.ExitCode.OK), ("atomix", pytest.ExitCode.USAGE_ERROR)]
)
@pytest.mark.needs("tvm")
def test_without_triton_its_seeds_are_skipped_and_a_misspelt_one_is_refused(project, op, status):
    project.write(f"""
        @aifuzz.stage("low", ops=["{op}"])
        def test_it(case, compiler):
            compiler.check(case)
    """)
    result = project.run("-rs")
    assert result.ret == status
    assert ("triton is not installed" in result.stdout.str()) == (status == pytest.ExitCode.OK)

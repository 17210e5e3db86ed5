"""While fuzzing, constants are folded with kernels that are built cheaply and kept."""

import pytest
from models import case_of

import aifuzz
from pytest_aifuzz.core import registry
from pytest_aifuzz.core.context import RunContext
from pytest_aifuzz.core.outcome import Verdict
from pytest_aifuzz.core.run_options import RunOptions
from pytest_aifuzz.oracles.verdicts import judge

pytestmark = [pytest.mark.needs("tvm"), pytest.mark.slow]


@pytest.fixture
def levels():
    """Gives the opt-level of each build that goes through TVM's global function."""
    import tvm_ffi

    registry.loaded("tvm")
    usual, seen = tvm_ffi.get_global_func("tirx.build"), []

    def build(function, target):
        seen.append(target.attrs.get("opt-level"))
        return usual(function, target)

    tvm_ffi.register_global_func("tirx.build", build, override=True)
    yield seen
    tvm_ffi.register_global_func("tirx.build", usual, override=True)


def test_a_kernel_serves_other_constants_and_the_default_settings_build_their_own(levels):
    def verdict(op, constant, fast):
        graph = f"(float[7] x) => (float[7] y) <float[7] c = {{{constant}, 2, 3, 4, 5, 6, 7}}>"
        case = case_of(f"{graph} {{a = {op}(c) y = Add(x, a)}}", x=[1] * 7)
        options = RunOptions(fast_settings=fast, skip_baseline=True, skip_production=True)
        return judge(aifuzz.Compiler(registry.loaded("tvm")).check, case, RunContext(options)).verdict

    runs = [("Softsign", 1, True), ("Softsign", -3, True), ("Sigmoid", 1, True)]
    counts = []
    for run in runs:
        assert verdict(*run) is Verdict.PASS
        counts.append(len(levels))
    assert 0 < counts[0] == counts[1] < counts[2]
    assert set(levels) == {0}
    assert verdict("Softsign", 1, False) is Verdict.PASS
    assert set(levels[counts[2] :]) == {None}

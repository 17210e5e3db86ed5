"""The work that a campaign and the shrinker leave out, and that it changes no finding."""

import pytest
from models import case_of

import aifuzz
from pytest_aifuzz.core.context import RunContext
from pytest_aifuzz.core.outcome import FailureSite, Verdict
from pytest_aifuzz.core.run_options import RunOptions
from pytest_aifuzz.oracles.verdicts import judge


class Twice(aifuzz.Backend):
    """Each pipeline does as `faults` says."""

    name, module = "twice", "onnx"

    def pipelines(self, case):
        return [aifuzz.Pipeline("plain"), aifuzz.Pipeline("fast")]

    def is_unsupported(self, phase, message):
        return "declines" in message

    def run(self, case, pipeline, trace):
        self.ran.append(pipeline.name)
        if (fault := self.faults.get(pipeline.name)) in ("crashes", "declines"):
            raise ValueError(fault)
        return [y + (fault == "errs") for y in case.expected]


def checked(run_options, **faults):
    backend = Twice()
    backend.ran, backend.faults = [], faults
    case = case_of("(float[1] x) => (float[1] y) {y = Neg(x)}", x=[1])
    return judge(aifuzz.Compiler(backend).check, case, RunContext(run_options)), backend.ran


def test_skimming_builds_a_sound_case_once():
    assert checked(RunOptions(skip_baseline=True))[1] == ["fast"]
    assert checked(RunOptions())[1] == ["plain", "fast"]


@pytest.mark.parametrize("plain", [None, "errs", "crashes", "declines"])
@pytest.mark.parametrize("fast", ["errs", "crashes", "declines"])
def test_skimming_blames_the_same_pipeline(plain, fast):
    skimmed, whole = (
        checked(RunOptions(skip_baseline=skip_baseline), plain=plain, fast=fast)[0]
        for skip_baseline in (True, False)
    )
    assert skimmed.verdict is whole.verdict is not Verdict.PASS
    assert (skimmed.failure and skimmed.failure.symptom) == (whole.failure and whole.failure.symptom)


@pytest.mark.parametrize(
    ("plain", "fast", "verdict"),
    [(None, "errs", Verdict.PASS), (None, "crashes", Verdict.CRASH), ("errs", "crashes", Verdict.MISMATCH)],
)
def test_while_a_crash_is_shrunk_only_outputs_that_would_hide_it_are_compared(plain, fast, verdict):
    run_options = RunOptions(skip_comparison=True, focus=FailureSite("twice", aifuzz.Pipeline("fast"), "run"))
    assert checked(run_options, plain=plain, fast=fast)[0].verdict is verdict

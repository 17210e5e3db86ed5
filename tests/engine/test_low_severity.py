"""The policy that spends less on kinds of input whose findings are of low severity."""

import time

import pytest
from models import case_of
from msgspec.structs import replace

from pytest_aifuzz.core.finding import Need, StoredFinding, Trigger
from pytest_aifuzz.core.outcome import Outcome, Verdict
from pytest_aifuzz.core.run_options import RunOptions
from pytest_aifuzz.engine.policies.low_severity import LowSeverityThinning
from pytest_aifuzz.engine.policies.policy import Attempt
from pytest_aifuzz.results import known
from pytest_aifuzz.results.known import shipped_bugs
from pytest_aifuzz.triage.pipeline import TriageResult
from pytest_aifuzz.triage.sightings import Sighting

USUAL, FLOAT64, UINT16 = (
    case_of(f"({name}[1] x) => ({name}[1] y) {{y = Abs(x)}}", x=[1]) for name in ("float", "double", "uint16")
)


def spend(policy, case, seconds, verdict=None):
    """With a `verdict`, the case meets a finding that needs float64."""
    sighting = None
    if verdict:
        model = next(known.unpack(i).finding for i in shipped_bugs.issues() if i.id == "cd2e13d107")
        finding = replace(model, verdict=verdict, trigger=Trigger((Need("dtype", ("float64",)),)))
        sighting = Sighting(StoredFinding(finding, ""), case)
    attempt = Attempt(0, 0, case, RunOptions(), started=time.monotonic() - seconds)
    policy.learn(attempt, TriageResult(Outcome(verdict or Verdict.PASS), sighting))


def kept(policy, *cases):
    """The share of each case that runs, if they are drawn in turn."""
    rounds = [[not policy.skips(case) for case in cases] for _ in range(400)]
    return [sum(column) / 400 for column in zip(*rounds, strict=True)]


def test_only_the_kind_with_low_findings_is_thinned_out_and_never_dropped():
    policy = LowSeverityThinning()
    spend(policy, FLOAT64, 100, Verdict.CRASH)
    assert kept(policy, USUAL, UINT16, FLOAT64) == [1, 1, pytest.approx(1 / 3, abs=0.08)]


def test_a_kind_recovers_once_its_share_of_the_time_is_small():
    policy = LowSeverityThinning()
    spend(policy, FLOAT64, 100, Verdict.CRASH)
    spend(policy, USUAL, 10_000)
    assert kept(policy, USUAL, UINT16, FLOAT64) == [1, 1, 1]


def test_wrong_results_cost_their_kind_nothing():
    policy = LowSeverityThinning()
    spend(policy, FLOAT64, 100, Verdict.MISMATCH)
    assert kept(policy, USUAL, UINT16, FLOAT64) == [1, 1, 1]


def test_a_run_that_is_narrowed_to_the_kind_keeps_all_its_cases():
    policy = LowSeverityThinning()
    spend(policy, FLOAT64, 100, Verdict.CRASH)
    assert kept(policy, FLOAT64) == [1]

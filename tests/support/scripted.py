"""Triage with a runner that follows a script, so that no process and no compiler is needed."""

import math

from msgspec.structs import replace

from pytest_aifuzz.core.format import format_of
from pytest_aifuzz.core.outcome import Failure, FailureSite, Outcome, Verdict
from pytest_aifuzz.core.pipeline import Build
from pytest_aifuzz.core.run_options import RunOptions
from pytest_aifuzz.core.settings import Limits
from pytest_aifuzz.core.target import FuzzTarget
from pytest_aifuzz.results import known
from pytest_aifuzz.results.findings.records import DirectoryRecords
from pytest_aifuzz.results.findings.store import FindingStore, case_files
from pytest_aifuzz.triage.pipeline import Triager

WRONG = Failure(Verdict.MISMATCH, FailureSite(), "wrong values", blame=("my_pass",))


class Scripted:
    """A script takes a case, and gives a failure, an outcome, or whether the case has wrong values."""

    cutoff = math.inf

    def __init__(self, script, base=None):
        self.scripts = {Build.CHANGE: script, Build.BASE: base}
        self.runs = 0
        self.last_options = None

    def run(self, case, run_options, timeout=None):
        self.runs += 1
        self.last_options = run_options
        result = self.scripts[run_options.build](case)
        if isinstance(result, Outcome):
            return result
        if not result:
            return Outcome(Verdict.PASS)
        failure = result if isinstance(result, Failure) else WRONG
        place = FailureSite(has_base=self.scripts[Build.BASE] is not None)
        return Outcome.of(replace(failure, site=place))

    def restart(self):
        pass


class Triage:
    """One run of one test."""

    def __init__(self, directory, script, issues=(), base=None, format="onnx"):
        self.runner = Scripted(script, base)
        self.store = FindingStore(directory)
        target = FuzzTarget("high", Limits(), function="test_it", test="test_it", format=format)
        self.triager = Triager(target, self.runner, DirectoryRecords(target, self.store, issues))

    def result(self, case):
        return self.triager.triage(case, self.runner.run(case, RunOptions()))

    def sighting(self, case):
        return self.result(case).sighting

    def finding(self, case):
        return self.sighting(case).stored.finding

    def issue(self, case):
        """An entry for the case's bug, as `aifuzz known add` writes it."""
        stored, shrunk = self.sighting(case)
        return known.Issue(
            reason="old", id=stored.finding.id, reproducer=known.pack(stored.finding, case_files(shrunk))
        )

    @property
    def saved(self):
        return [stored.finding for stored in self.store.findings()]


def ops(case):
    return set(format_of(case).ops(case))


def dtypes(case):
    return set(format_of(case).data_dtypes(case))

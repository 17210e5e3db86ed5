"""What the engine asks of one run of a test body, and the protocol of whatever runs it."""

from __future__ import annotations

from typing import Protocol

import msgspec

from .case import Case
from .outcome import FailureSite, Outcome, Tolerance
from .pipeline import Build


class Tracing(msgspec.Struct, frozen=True):
    """Asks for the branches that a case takes in Python code."""

    #: Trace the passes under test. What they rewrite is noted either way.
    passes: bool = True
    #: The test is known to have a pass, so the probe for Python lines would only cost time.
    replaces_probe: bool = False
    #: Trace all that the test body runs, but for the libraries that passes are written with.
    body: bool = False
    #: Trace the files whose paths end like these, wherever in the test they run.
    files: tuple[str, ...] = ()
    #: Miss no branch, however long it takes.
    exhaustive: bool = False
    #: Look for these operators in the code of the passes, and fill in `Observations.leads`.
    vocabulary: tuple[str, ...] = ()


class RunOptions(msgspec.Struct, frozen=True):
    """What the engine asks of the oracles for one run."""

    #: Passes to leave out.
    disabled: tuple[str, ...] = ()
    #: Only a failure here matters, so whatever cannot lead to one may be skipped.
    focus: FailureSite | None = None
    tolerance: Tolerance = Tolerance()
    #: Stop after the import.
    import_only: bool = False
    #: Leave out the optimising pipelines.
    skip_optimised: bool = False
    #: Speed matters more than the compiler's default settings. A failure is confirmed without this.
    fast_settings: bool = False
    #: Even with `fast_settings`, generate code as for a release.
    as_shipped: bool = False
    skip_production: bool = False
    #: Those of the production pipeline. None leaves them to the oracle.
    conditions: tuple[str, ...] | None = None
    #: Run the program's equivalents, even if the reference seems to have all its operators.
    equivalents: bool = False
    #: The model is too large for the reference, so the compiler's unoptimised run takes its place.
    without_reference: bool = False
    #: At the focus, wrong outputs do not matter. Before it they do, since they would hide a failure there.
    skip_comparison: bool = False
    #: The unoptimised pipeline may be left out if the others pass.
    skip_baseline: bool = False
    #: The case was found inside one of another format, so it is for the compiler and not for the test.
    bypass_test_body: bool = False
    #: Declining the program, or a node of it, is a crash, because the base takes it.
    must_accept: bool = False
    build: Build = Build.CHANGE
    #: Another interpreter is to load this package and run the case as this one would, in place of a script.
    without_script: bool = False
    #: The kinds of code coverage to gather. All other probes are taken out before the case runs.
    probes: tuple[str, ...] = ()
    #: These have often fired. A compiler need not report them, if it costs something to find out.
    familiar_passes: tuple[str, ...] = ()
    #: Fill in `Observations.watched`.
    list_passes: bool = False
    tracing: Tracing | None = None
    #: Fill in `Observations.pass_details`.
    describe_pass: bool = False


class Runner(Protocol):
    """Runs a test body on cases."""

    #: When, by `time.monotonic`, to interrupt a case without judging it.
    cutoff: float

    def run(self, case: Case, run_options: RunOptions, timeout: float | None = None) -> Outcome: ...

    def restart(self) -> None:
        """Give the next case a process that no other case has touched, if there are processes."""

"""Defines what can come of running one case. `oracles.verdicts` decides which it is."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from enum import StrEnum

import msgspec

from .errors import Unsupported
from .pipeline import THREADS, Pipeline
from .settings import Lead

# Messages of a mismatch.
WRONG_SHAPE = "wrong shape"
WRONG_VALUES = "wrong values"


class Verdict(StrEnum):
    """How a case ended. The values are stored in findings and reports."""

    PASS = "pass"
    CRASH = "crash"
    MISMATCH = "mismatch"
    HANG = "hang"
    MEMORY = "memory"
    UNSUPPORTED = "unsupported"
    UNDEFINED = "undefined"
    #: The compiler has built the case, but nothing here can run what it has built.
    NOT_RUN = "not run"
    #: The case fails, but in the same way on the base, so the change is not to blame.
    OLD = "old"
    #: The result differs from the reference's, but another compiler gives it too.
    DISPUTED = "disputed"
    #: The result differs from the reference's only as far as the compiler's vendor documents.
    LIMIT = "documented limit"
    # The rest say why a case got no verdict on the code under test.
    EXPORT_FAILED = "export failed"
    #: The case was only swept through the importer, which took it.
    IMPORTED = "imported"
    REJECTED = "rejected"
    #: A mined pattern in the case fails by itself.
    SET_ASIDE = "set aside"
    SKIPPED = "skipped"
    XFAILED = "xfailed"
    INTERRUPTED = "interrupted"
    #: A limit was passed once, or the process was killed from outside, and it did not happen again.
    UNCONFIRMED = "unconfirmed"
    ERROR = "error"


FAILURES = frozenset({Verdict.CRASH, Verdict.MISMATCH, Verdict.HANG, Verdict.MEMORY})
#: The code under test has done all that it promises.
RIGHT = frozenset({Verdict.PASS, Verdict.LIMIT})
JUDGED = FAILURES | RIGHT | {Verdict.OLD}
VERDICTS = JUDGED | {Verdict.UNSUPPORTED, Verdict.UNDEFINED, Verdict.NOT_RUN, Verdict.DISPUTED}


class FailureSite(msgspec.Struct, frozen=True):
    """Says which compiler, pipeline and phase were at work. Without a compiler it was the test's own code."""

    compiler: str = ""
    pipeline: Pipeline | None = None
    phase: str = ""
    #: The test was inside a `check_pass` that has a base.
    has_base: bool = False
    #: A pass of a `check_pass` was running, or its result was being judged.
    in_pass: bool = False
    #: Which of several named passes was running.
    own_pass: str = ""

    @property
    def blame(self) -> tuple[str, ...]:
        """The pass that is to blame for an error, a crash or a hang here, if that is known."""
        return (self.own_pass,) if self.own_pass else ()


class Failure(msgspec.Struct, frozen=True):
    """Describes one crash, mismatch, hang or excess of memory, before triage has made a finding of it."""

    verdict: Verdict
    site: FailureSite = msgspec.field(name="place")
    #: One line for people.
    message: str
    #: The normalised stack and message, or "" where only the shrunk program can tell bugs apart.
    key: str = ""
    #: The traceback, or expected against actual.
    detail: str = ""
    #: Passes known to be guilty without a search.
    blame: tuple[str, ...] = ()
    #: The number of the signal that killed the process, if one did.
    signal: int = 0
    #: If one compiled model gave different results for the case's inputs: how often it ran, and how often wrongly.
    runs: int = 0
    wrong_runs: int = 0

    @property
    def conditions(self) -> tuple[str, ...]:
        """The conditions of production under which it was met."""
        return self.site.pipeline.conditions if self.site.pipeline else ()

    @property
    def is_race(self) -> bool:
        """Whether the same inputs have given different results, on several threads."""
        return THREADS in self.conditions and self.runs > 0

    @property
    def symptom(self) -> tuple[str, ...]:
        """The fields that must stay the same while a case shrinks."""
        pipeline = self.site.pipeline
        return (self.verdict, self.site.compiler, pipeline.name if pipeline else "", self.key, *self.blame)


class Tolerance(msgspec.Struct, frozen=True):
    """The user's limits, as in `np.isclose`, for a difference that needs no explanation."""

    rtol: float | None = None
    atol: float | None = None


class Rewrite(msgspec.Struct, frozen=True):
    """The operators of which a program has fewer after a pass, and those of which it has more."""

    removed: tuple[str, ...]
    added: tuple[str, ...]


class PassOutput(msgspec.Struct, frozen=True):
    """The program that a failing pass has given."""

    #: The contents of its file.
    stored: bytes
    #: How it differs from the program that the pass got, as a unified diff.
    difference: str


class PassSource(msgspec.Struct, frozen=True):
    """Python that sets `PASSES` to the passes that `check_pass` was given."""

    text: str
    #: The files or folders of the top-level modules that it imports.
    modules: tuple[str, ...]


class PassDetails(msgspec.Struct):
    """What a finding tells about the passes that have failed."""

    names: list[str] = []
    #: Those of the packages whose code they have run.
    versions: dict[str, str] = {}
    output: PassOutput | None = None
    #: None if no script could stand alone.
    source: PassSource | None = None


class Observations(msgspec.Struct):
    """What the oracles and compilers noted on the way, whatever the verdict."""

    #: By compiler, the passes that changed the program.
    fired: dict[str, list[str]] = {}
    #: By pipeline, the passes that can be disabled. Only given on request.
    passes: dict[str, tuple[str, ...]] = {}
    #: Output elements compared, and how many of them were too unstable to decide anything.
    elements: int = 0
    undecided: int = 0
    #: Sentences on how the case was judged, where that is not the usual way.
    notes: list[str] = []
    #: The compiler has stood in for the reference on some node.
    beyond_reference: bool = False
    #: The case was ended because the reference took too much time or memory.
    reference_passed_limit: bool = False
    #: After a mismatch, the name of the first output that is wrong.
    wrong_output: str = ""
    #: Nodes that were cut out because the compiler does not support them.
    trimmed: int = 0
    #: What a compiler's support for those nodes depends on, as `Format.support_keys` gives it.
    declined: list[str] = []
    #: The test ended inside a `check_pass` that has a base.
    has_base: bool = False
    #: After a mismatch, the wrong outputs, for those of other runs to be compared with.
    outputs: list[tuple[str, tuple[int, ...], bytes]] = []
    #: By `SIGNAL:FILE`, the places in the code that this case was the first in its process to reach.
    reached: dict[str, list[int]] = {}
    #: By signal, why it cannot be had.
    missing: dict[str, str] = {}
    #: A probe has failed in a way that may have changed what the case did.
    disturbed_by_probes: bool = False
    #: Every pass that the compiler can report as fired. Only given on request.
    watched: list[str] | None = None
    #: By each pass that `check_pass` was given, whether it changed the program's structure. Only judged results count.
    own_passes: dict[str, bool] = {}
    #: The case has left its process unfit for another, as a fault on a GPU does.
    needs_new_process: bool = False
    # These are only given on request.
    #: By file, each step from one line to another that traced code has taken.
    branches: dict[str, set[int]] = {}
    leads: list[Lead] = []
    #: By each pass that has changed the program, what it has changed.
    rewrites: dict[str, Rewrite] = {}
    pass_details: PassDetails | None = None

    def add_branches(self, branches: Mapping[str, Collection[int]]) -> None:
        for file, taken in branches.items():
            self.branches.setdefault(file, set()).update(taken)


class Outcome(msgspec.Struct):
    """The verdict on one run of a case, with its failure or its reason, and what was observed on the way."""

    verdict: Verdict
    failure: Failure | None = None
    #: Why there is neither a pass nor a failure.
    reason: str = ""
    #: The end of what the case printed.
    output: str = ""
    observations: Observations = msgspec.field(default_factory=Observations)
    #: The process died by a signal that no fault of its own is known to have raised.
    signal_was_sent: bool = False

    @classmethod
    def of(cls, failure: Failure) -> Outcome:
        return cls(failure.verdict, failure)


class NoVerdict(Exception):
    """The test body gives no verdict on this case."""

    def __init__(self, verdict: Verdict, reason: str) -> None:
        super().__init__(reason)
        self.verdict = verdict


class CompilerDeclined(Unsupported):
    """A compiler says that it does not take a program."""

    def __init__(self, message: str, site: FailureSite) -> None:
        super().__init__(message)
        self.site = site


class Failed(AssertionError):
    """An oracle found a bug."""

    def __init__(self, failure: Failure) -> None:
        super().__init__(f"{failure.message}\n{failure.detail}".rstrip())
        self.failure = failure

"""Compares a failure with what the base, the build from before a change, does with the same case."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import suppress
from enum import Enum
from functools import cached_property

from msgspec.structs import replace

from ..core.case import Case, definition
from ..core.context import PHASES
from ..core.errors import Unevaluable
from ..core.format import format_of
from ..core.outcome import RIGHT, Outcome, Verdict
from ..core.pipeline import Build
from ..core.run_options import Runner, RunOptions
from ..core.target import FuzzTarget
from ..oracles.likeness import fail_alike, symptoms_alike
from .dismissals import drop_if_environment
from .investigation import FLAKY_TRIES, Investigation
from .shrink import Stop

_START_SECONDS = 300
#: A bug that reads or damages memory can miss the base by chance, so the base must pass this many times.
_CONFIRMATIONS = 3


class BaseResult(Enum):
    """What the base does with a case that the change fails."""

    #: The base fails in the same way.
    OLD = "old"
    #: The base gets the case right.
    REGRESSION = "regression"
    #: There is no base, or it cannot judge the case, or it fails in another way.
    OPEN = "open"


class BaseComparison:
    """Runs failing cases on the base, to tell regressions from old bugs."""

    def __init__(
        self, target: FuzzTarget, change: Runner, new_runner: Callable[[], Runner] | None = None
    ) -> None:
        """A compiler's base gets a `new_runner`, so that a crash of the change does not cost a start of the base."""
        self._target = target
        self._change = change
        self._new_runner = new_runner
        self._of_compiler = bool(target.backend and target.backend._setup.base)
        self._started: set[Build] = set()
        #: The kinds of node that the change has declined, and that the base has been asked about.
        self._declined: set[str] = set()

    @cached_property
    def _runner(self) -> Runner:
        return self._new_runner() if self._of_compiler and self._new_runner else self._change

    def applies(self, outcome: Outcome) -> bool:
        """Say whether there is a base for whatever gave this outcome."""
        in_pass = outcome.failure.site.has_base if outcome.failure else outcome.observations.has_base
        return self._of_compiler or in_pass

    def _run(self, case: Case, run_options: RunOptions, build: Build = Build.BASE) -> Outcome:
        """Run a case on the base.

        A base that is ended from outside is run once more, since its failure would excuse the change's.
        """
        outcome = self._run_once(case, run_options, build)
        return self._run_once(case, run_options, build) if outcome.signal_was_sent else outcome

    def _run_once(self, case: Case, run_options: RunOptions, build: Build) -> Outcome:
        """Run a case on one build, after a trivial one if that build's interpreter has yet to start."""
        runner = self._runner
        runner.cutoff = self._change.cutoff
        if self._of_compiler and build not in self._started:
            # Starting the interpreter must not count against the case.
            runner.run(
                format_of(case).trivial(),
                RunOptions(bypass_test_body=True, build=build, skip_optimised=True),
                _START_SECONDS,
            )
            self._started.add(build)
        outcome = drop_if_environment(case, runner.run(case, replace(run_options, build=build)))
        if outcome.verdict is Verdict.INTERRUPTED:
            self._started.clear()
            raise Stop
        if outcome.failure and (outcome.failure.signal or outcome.verdict in (Verdict.HANG, Verdict.MEMORY)):
            self._started.clear()
        return outcome

    def _restart(self) -> None:
        self._runner.restart()
        self._started.clear()

    def base_result(self, case: Case, outcome: Outcome, run_options: RunOptions) -> BaseResult:
        """Say what the base does with a case that the change has failed with `outcome`."""
        assert outcome.failure
        if not self.applies(outcome):
            return BaseResult.OPEN
        result = self._usual_result(case, outcome, run_options)
        if result is not BaseResult.OLD and self._is_old_without_script(case, outcome, run_options):
            return BaseResult.OLD
        return result

    def _is_old_without_script(self, case: Case, outcome: Outcome, run_options: RunOptions) -> bool:
        """Say whether the base fails alike when it gets our own checks, which see more than the script that it gets."""
        assert outcome.failure
        backend, site = self._target.backend, outcome.failure.site
        if not (self._of_compiler and backend and site.pipeline):
            return False
        if case.format not in backend._checked_beyond_scripts:
            return False
        asked = replace(run_options, focus=replace(site, phase=PHASES[-1]), without_script=True)
        return fail_alike(outcome, self._run(case, asked))

    def _usual_result(self, case: Case, outcome: Outcome, run_options: RunOptions) -> BaseResult:
        """Say what the base does with the case when it is run as any other interpreter is."""
        assert outcome.failure
        site = outcome.failure.site
        tries = [run_options]
        if site.pipeline:
            # The failing pipeline settles most cases, but to get a case right the base must pass them all.
            tries.insert(0, replace(run_options, focus=replace(site, phase=PHASES[-1]), fast_settings=True))
        for asked in tries:
            theirs = self._run(case, asked)
            if fail_alike(outcome, theirs):
                return BaseResult.OLD
            if theirs.failure:
                return (
                    BaseResult.OLD
                    if self._only_seems_different(case, asked, outcome, theirs)
                    else BaseResult.OPEN
                )
        judged = theirs.verdict in RIGHT and theirs.observations.trimmed <= outcome.observations.trimmed
        return BaseResult.REGRESSION if judged else BaseResult.OPEN

    def _only_seems_different(
        self, case: Case, run_options: RunOptions, ours: Outcome, theirs: Outcome
    ) -> bool:
        """Say whether two failures differ because of how the builds are run, or because they differ on every run."""
        assert ours.failure
        assert theirs.failure
        # A program that needs a library reaches another interpreter as a script, which reports errors differently.
        scripted = bool(ours.failure.site.pipeline and ours.failure.site.pipeline.export)
        # What a stray read or write does depends on how the process has laid out its memory.
        stray = symptoms_alike(ours.failure, theirs.failure) or bool(
            ours.failure.signal or theirs.failure.signal
        )
        if (
            self._of_compiler
            and (scripted or stray)
            and fail_alike(self._run(case, run_options, Build.CHANGE_APART), theirs)
        ):
            return True
        if not stray:
            return False
        self._restart()
        return not fail_alike(theirs, self._run(case, run_options))

    def guard(self, investigation: Investigation) -> None:
        """Keep an investigation to cases that are not old, and to regressions once it has met one."""

        def admits(case: Case, outcome: Outcome) -> bool:
            base_result = self.base_result(case, outcome, investigation.run_options)
            return base_result is BaseResult.REGRESSION or (
                base_result is BaseResult.OPEN and not investigation.regression
            )

        investigation.admits = admits

    def confirmed_result(self, investigation: Investigation) -> BaseResult:
        """Say what the base does with an investigation's case over several runs in a new process."""
        self._restart()
        results = set()
        for _ in range(FLAKY_TRIES if investigation.flaky else _CONFIRMATIONS):
            results.add(
                self.base_result(investigation.case, investigation.outcome, investigation.run_options)
            )
            # If the base is right only now and then, it has a bug of its own here that comes and goes.
            if BaseResult.OLD in results or len(results) > 1:
                return BaseResult.OLD
        return results.pop()

    def newly_declined(self, case: Case, outcome: Outcome, run_options: RunOptions) -> Iterator[Case]:
        """Yield the case, or each of its nodes, that the change has declined and the base gets right."""
        keys = set(outcome.observations.declined)
        if (
            outcome.failure
            or not (keys or outcome.verdict is Verdict.UNSUPPORTED)
            or not self.applies(outcome)
        ):
            return
        parts = self._nodes_of(case, keys - self._declined) if keys else [case]
        self._declined |= keys
        for part in parts:
            if self._run(_as_saved(part), replace(run_options, must_accept=True)).verdict is Verdict.PASS:
                yield part

    def _nodes_of(self, case: Case, keys: set[str]) -> list[Case]:
        """Return one node of the case, by itself, for each of these support keys."""
        format = format_of(case)
        with suppress(Unevaluable):
            places = (
                {key: index for index, key in enumerate(format.support_keys(case)) if key in keys}
                if keys
                else {}
            )
            return [part for index in places.values() if (part := format.cut(case).build({index}))]
        return []


def _as_saved(case: Case) -> Case:
    """Return the case without its outputs on record.

    If only those could judge it, no saved finding could show that the base is right.
    """
    return Case(definition(case), case.inputs, origin=case.origin, format=case.format)

"""Mines patterns from models: for each pass that a model fires, the part of it that does."""

from __future__ import annotations

import multiprocessing
import time
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from contextlib import AbstractContextManager, suppress
from functools import partial
from pathlib import Path
from typing import NamedTuple

import onnx

from ..core.arrays import pack, read_npz
from ..core.case import Array, Case
from ..core.errors import HarnessError, Unevaluable, UsageError
from ..core.outcome import Outcome, Verdict
from ..core.run_options import Runner, RunOptions
from ..core.settings import Limits
from ..core.units import format_duration
from ..programs.onnx.graph.graph import Graph
from ..programs.onnx.reduction import reducers
from ..programs.onnx.user_models import binding, drawing, storage
from ..stages.high.mined import PatternRecord
from ..stages.high.onnx.library import spliceable
from ..triage.shrink import Shrinker, Stop

#: Test models are small, and each step of cutting compiles one anew.
MAX_BYTES = 64 * 2**20
_MEMORY = 2**30
#: After these, other inputs would fare no better. A crash may come of an index that was drawn out of range.
_FINAL_VERDICTS = (Verdict.HANG, Verdict.MEMORY, Verdict.UNSUPPORTED, Verdict.MISMATCH)
#: Starts the compiler in a child. It is sent to other processes.
Opener = Callable[[Limits], AbstractContextManager[Runner]]


class ModelPatterns(NamedTuple):
    """What one model has given."""

    file: Path
    patterns: list[PatternRecord]
    #: Why the model, or one of its passes, gave no pattern.
    problems: list[str]


class _Unusable(Exception):
    """The compiler is not right on the model, with any inputs that were tried."""


def mine(
    root: Path, files: Sequence[Path], opener: Opener, jobs: int, timeout: float
) -> Iterator[ModelPatterns]:
    """Yield the patterns of each file, in order.

    onnx's own code can crash on a damaged model too, so none is read in this process.
    """
    work = partial(_mine_model, root=root, opener=opener, timeout=timeout)
    waiting, alone = deque(files), False
    while waiting:
        batch = [waiting[0]] if alone else list(waiting)
        pool = ProcessPoolExecutor(min(jobs, len(batch)), multiprocessing.get_context("spawn"))
        try:
            for found in pool.map(work, batch):
                waiting.popleft()
                yield found
            alone = False
        except BrokenProcessPool:
            # Any of the models that were under way may have done it.
            if alone:
                yield ModelPatterns(waiting.popleft(), [], ["the process that read it died"])
            alone = not alone
        finally:
            pool.shutdown(cancel_futures=True)


def _mine_model(file: Path, root: Path, opener: Opener, timeout: float) -> ModelPatterns:
    """Mine one model within `timeout`. What goes wrong is listed among its problems."""
    found = ModelPatterns(file, [], [])
    try:
        model = storage.read(file, MAX_BYTES)
        origin = file.name if file == root else file.relative_to(root).as_posix()
        with opener(Limits(timeout, _MEMORY)) as runner:
            runner.cutoff = time.monotonic() + timeout
            _cut_all(*_passing_case(model, _candidate_inputs(model, file), origin, runner), runner, found)
    except (UsageError, HarnessError, Unevaluable, _Unusable) as error:
        found.problems.append(str(error))
    except Stop:
        found.problems.append(f"it was not done within {format_duration(timeout)}")
    return found


def _run(case: Case, runner: Runner) -> Outcome:
    """Run a case. Raise `Stop` once the model's time is up."""
    if time.monotonic() > runner.cutoff:
        raise Stop
    if (outcome := runner.run(case, RunOptions(fast_settings=True))).verdict is Verdict.INTERRUPTED:
        raise Stop
    return outcome


def _fired(outcome: Outcome) -> list[str]:
    """Return the passes that changed the model. Those that only apply rewrite rules add nothing to the rules' names."""
    names = (name for passes in outcome.observations.fired.values() for name in passes)
    return sorted(name for name in names if not name.endswith("RuleBasedTransformer"))


def _candidate_inputs(model: onnx.ModelProto, file: Path) -> Iterator[dict[str, Array]]:
    """Yield the inputs that a finding or a sample has beside its model, and else some that are drawn."""
    if file.name == "model.onnx" and (stored := file.with_name("inputs.npz")).is_file():
        yield binding.bind(model, read_npz(stored), "").inputs
    else:
        yield from drawing.small_inputs(model)


def _passing_case(
    model: onnx.ModelProto, tries: Iterator[dict[str, Array]], origin: str, runner: Runner
) -> tuple[Case, list[str]]:
    """Return the model with inputs that the compiler is right on, and the passes that it fires.

    The case is run before its reference is asked here, so that the child's limits guard the reference too.
    """
    reasons = []
    for inputs in tries:
        case = Case(model, inputs, origin=origin)
        outcome = _run(case, runner)
        if outcome.verdict is Verdict.PASS:
            if not (reason := next(filter(None, Graph.of(case).undefined().outputs), "")):
                return case, _fired(outcome)
            reasons.append(f"undefined: {reason}")
        else:
            reasons.append(
                f"{outcome.verdict}: {outcome.failure.message if outcome.failure else outcome.reason}"
            )
        if not inputs or outcome.verdict in _FINAL_VERDICTS:
            raise _Unusable(reasons[-1])
    raise _Unusable(reasons[0])


def _cut_all(case: Case, passes: list[str], runner: Runner, found: ModelPatterns) -> None:
    """Add a pattern for each pass to `found`. Passes that the same part fires share one."""
    for name in passes:
        small = _cut(case, name, runner)
        try:
            spliceable(small)
        except Unevaluable as error:
            found.problems.append(f"the part that fires {name}: {error}")
            continue
        program, inputs = small.program.SerializeToString(), {k: pack(x) for k, x in small.inputs.items()}
        also: tuple[str, ...] = ()
        with suppress(ValueError):
            also = found.patterns.pop([pattern.program for pattern in found.patterns].index(program)).passes
        found.patterns.append(PatternRecord((*also, name), program, case.origin, inputs))


def _cut(case: Case, name: str, runner: Runner) -> Case:
    """Shrink a case to the smallest that still passes and fires this pass."""

    def fires(candidate: Case) -> bool:
        outcome = _run(candidate, runner)
        return outcome.verdict is Verdict.PASS and name in _fired(outcome)

    shrinker = Shrinker(case, fires)
    shrinker.shrink_with(reducers.EXCERPTING)
    shrinker.shrink_with([reducers.downsize])
    return shrinker.best

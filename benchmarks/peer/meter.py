"""A pytest plugin that takes the same measurements of both fuzzers, and writes them to `meter.json`.

With AIFUZZ_PEER_MODELS, the models in that folder take the place of our generator's. They get all the rest: the
oracle, shrinking, and the steering around bugs that are on record. It needs one process, and forked children.
"""

import dataclasses
import itertools
import json
import mmap
import os
import time
from collections import Counter, defaultdict
from pathlib import Path

import numpy as np

from pytest_aifuzz.compilers.driven import DrivenBackend
from pytest_aifuzz.core.format import format_of, load_format
from pytest_aifuzz.core.outcome import JUDGED
from pytest_aifuzz.coverage.signals import Feedback
from pytest_aifuzz.engine.policies.policy import Policy
from pytest_aifuzz.engine.run import Engine
from pytest_aifuzz.isolation.runners import IsolatedRunner
from pytest_aifuzz.programs.onnx.user_models import binding, storage

START = time.monotonic()
#: Shared with the children: the seconds inside the compiler, and when the call in progress began.
INSIDE = memoryview(mmap.mmap(-1, 16)).cast("d")
STAGES = defaultdict(lambda: {"wall": 0.0, "nodes": Counter(), "elements": Counter()})
FOUND, FUNCTIONS = {}, set()


class Models:
    """NNSmith's models in their order. Their clock is what each would have cost in a fuzzer that made them."""

    def __init__(self, folder, seconds, own_loop):
        self.folder, self.seconds, self.own_loop, self.charged = folder, seconds, own_loop, 0.0
        self.records = iter(json.loads((folder / "cases.json").read_text())["cases"])

    def clock(self):
        return self.charged + (0 if self.own_loop else time.monotonic() - START)

    def names(self):
        for record in self.records:
            if self.clock() >= self.seconds:
                return
            self.charged += record["drawing"] + record["judging"] * self.own_loop
            if record["name"]:
                yield record["name"]

    def case(self, name):
        with np.load(self.folder / f"{name}.npz") as inputs:
            model = storage.read(self.folder / f"{name}.onnx")
            fed = {info.name: inputs[info.name] for info in model.graph.input if info.name in inputs}
            return binding.bind(model, fed, f"NNSmith's model {name}")


class Trivial:
    """What this reaches is reached by any model."""

    def __init__(self):
        self.indices = itertools.repeat(0, 20)

    def clock(self):
        return 0.0

    def names(self):
        return self.indices

    def case(self, name):
        return load_format("onnx").trivial()


def stand_in():
    if not (setting := os.environ.get("AIFUZZ_PEER_MODELS")):
        return None
    folder, seconds, own_loop = json.loads(setting)
    return Models(Path(folder), seconds, own_loop) if folder else Trivial()


MODELS = stand_in()


def around(owner, name):
    def install(function):
        original = getattr(owner, name)
        setattr(owner, name, lambda *arguments, **keywords: function(original, *arguments, **keywords))

    return install


class Meter(Policy):
    """Notes the size of each case that is judged, and when each finding is first met."""

    def __init__(self, stage):
        self.stage = STAGES[stage]

    def schedule(self, indices):
        return MODELS.names() if MODELS else indices

    def learn(self, attempt, result):
        """Nodes that the compiler declined do not count."""
        case, outcome = attempt.case, result.outcome
        if outcome.verdict in JUDGED:
            self.stage["nodes"][len(format_of(case).ops(case)) - outcome.observations.trimmed] += 1
            self.stage["elements"][max((np.size(x) for x in case.inputs.values()), default=0)] += 1

    def note_finding(self, finding):
        FOUND.setdefault(finding.id, MODELS.clock() if MODELS else time.monotonic() - START)


@around(Engine, "fuzz")
def _(fuzz, engine, settings, time_slice):
    stage, start = engine.target.stage, time.monotonic()
    feedback = settings.feedback
    if MODELS or stage == "load":  # These would not be measured otherwise.
        feedback = Feedback(("passes", "native"), named=True)
    settings = dataclasses.replace(settings, cases=MODELS, feedback=feedback, policies=[Meter(stage)])
    fuzz(engine, settings, time_slice)
    STAGES[stage]["wall"] += time.monotonic() - start
    for unit, places in engine.progress.tally.coverage[engine.target.name].reached.items():
        if unit.startswith("native:"):
            FUNCTIONS.update(f"{unit} {place}" for place in places)


@around(DrivenBackend, "_call")
def _(call, backend, function, *arguments, **keywords):
    if function != "run" or backend._python:
        return call(backend, function, *arguments, **keywords)
    INSIDE[1], start = time.monotonic(), time.process_time()
    try:
        return call(backend, function, *arguments, **keywords)
    finally:
        INSIDE[0], INSIDE[1] = INSIDE[0] + time.process_time() - start, 0.0


@around(IsolatedRunner, "_stop")
def _(stop, runner):
    """A call that crashed or hung never returns, and is charged by the wall clock."""
    if INSIDE[1]:
        INSIDE[0], INSIDE[1] = INSIDE[0] + time.monotonic() - INSIDE[1], 0.0
    return stop(runner)


def pytest_sessionfinish():
    readings = {
        "stages": STAGES,
        "found": FOUND,
        "functions": sorted(FUNCTIONS),
        "inside": INSIDE[0],
        "charged": MODELS.charged if isinstance(MODELS, Models) else 0.0,
    }
    Path("meter.json").write_text(json.dumps(readings))

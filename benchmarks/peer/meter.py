"""A pytest plugin that takes the same measurements of each fuzzer, and writes them to `meter.json`.

AIFUZZ_SIDE has the side's name, the folder of NNSmith's models, and the seconds of the run. The sides whose cases are
not ours get all the rest: the oracle, shrinking, and the steering around bugs that are on record. A sample of the
cases that pass goes into the folder `sample`, for `floor.py`. It needs one process, and forked children.
"""

import dataclasses
import itertools
import json
import os
import random
import time
from collections import Counter
from pathlib import Path

import msgspec
import numpy as np

from pytest_aifuzz.core.format import format_of, load_format
from pytest_aifuzz.core.outcome import JUDGED, Verdict
from pytest_aifuzz.core.run_options import RunOptions
from pytest_aifuzz.core.settings import Selection
from pytest_aifuzz.coverage.signals import Feedback
from pytest_aifuzz.engine.policies.policy import Policy
from pytest_aifuzz.engine.run import Engine
from pytest_aifuzz.programs import large
from pytest_aifuzz.programs.onnx.user_models import binding, storage
from pytest_aifuzz.remote.request import Request
from pytest_aifuzz.stages import load_generator

START = time.monotonic()
SIDE, MODEL_FOLDER, SECONDS = json.loads(os.environ["AIFUZZ_SIDE"])
NODES, ELEMENTS = Counter(), Counter()
FOUND, FUNCTIONS, SAMPLE = {}, set(), []
SAMPLE_SIZE = 200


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


class Conformance:
    """ONNX's node tests, each once and as it is."""

    def __init__(self):
        self.pool = load_generator("load", "onnx").pool(Selection(vary=False))
        self.instances = [instance for op in self.pool.ops for instance in self.pool.fitting(op)]
        random.Random(0).shuffle(self.instances)

    def clock(self):
        return time.monotonic() - START

    def names(self):
        return range(len(self.instances))

    def case(self, name):
        return self.pool.make(self.instances[name])


def stand_in(compiler):
    """Return the cases that take the place of our generator's, if any do."""
    if SIDE == "nnsmith":
        # NNSmith has a loop of its own for ONNX Runtime, so there our runner's time is not charged to it.
        return Models(Path(MODEL_FOLDER), SECONDS, own_loop=compiler == "onnxruntime")
    return {"trivial": Trivial, "conformance": Conformance}.get(SIDE, lambda: None)()


class Meter(Policy):
    """Notes the size of each case that is judged, and when each finding is first met."""

    def __init__(self, models):
        self.models, self.passed, self.rng = models, 0, random.Random(0)

    def schedule(self, indices):
        return self.models.names() if self.models else indices

    def learn(self, attempt, result):
        """Nodes that the compiler declined do not count."""
        case, outcome = attempt.case, result.outcome
        if outcome.verdict in JUDGED:
            NODES[len(format_of(case).ops(case)) - outcome.observations.trimmed] += 1
            ELEMENTS[max((np.size(x) for x in case.inputs.values()), default=0)] += 1
        if outcome.verdict is Verdict.PASS and not outcome.observations.trimmed:
            self.sample(case)

    def sample(self, case):
        """Keep each case with the same chance, however many come."""
        self.passed += 1
        if len(SAMPLE) < SAMPLE_SIZE:
            SAMPLE.append(case)
        elif (place := self.rng.randrange(self.passed)) < SAMPLE_SIZE:
            SAMPLE[place] = case

    def note_finding(self, finding):
        FOUND.setdefault(finding.id, self.models.clock() if self.models else time.monotonic() - START)


def metered_fuzz(engine, settings, time_slice, fuzz=Engine.fuzz):
    models, feedback = stand_in(engine.target.name), settings.feedback
    if models or engine.target.stage == "load":  # These would not be measured otherwise.
        feedback = Feedback(("passes", "native"), named=True)
    settings = dataclasses.replace(settings, cases=models, feedback=feedback, policies=[Meter(models)])
    fuzz(engine, settings, time_slice)
    for unit, places in engine.progress.tally.coverage[engine.target.name].reached.items():
        if unit.startswith("native:"):
            FUNCTIONS.update(f"{unit} {place}" for place in places)
    readings = {
        "nodes": NODES,
        "elements": ELEMENTS,
        "found": FOUND,
        "functions": sorted(FUNCTIONS),
        "charged": getattr(models, "charged", 0.0),
    }
    Path("meter.json").write_text(json.dumps(readings))
    Path("sample").mkdir()
    for number, case in enumerate(SAMPLE):
        Path("sample", str(number)).write_bytes(msgspec.msgpack.encode(Request.of(case, RunOptions())))


Engine.fuzz = metered_fuzz
if SIDE == "small":
    large.SHARE = 0

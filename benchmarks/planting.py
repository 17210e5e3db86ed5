"""A pytest plugin that plants the fault which AIFUZZ_PLANTED describes in a compiler. See `second_faults.py`."""

import json
import os
from pathlib import Path

import numpy as np

from pytest_aifuzz.compilers.driven import DrivenBackend

FAULT = json.loads(os.environ["AIFUZZ_PLANTED"])
_run = DrivenBackend.run


def is_at_work(case, pipeline):
    """Whether the case has the operators of the published bug, and the pipeline has its pass."""
    present = {node.op_type for node in case.program.graph.node}
    if FAULT["passes"] and (pipeline.name == "unoptimised" or set(FAULT["passes"]) & set(pipeline.disabled)):
        return False
    return present.issuperset(FAULT["ops"])


def downstream(graph):
    """The places of the outputs that depend on the faulty operators."""
    tainted = set()
    for node in graph.node:
        if node.op_type in FAULT["ops"] or tainted.intersection(node.input):
            tainted.update(node.output)
    return [place for place, info in enumerate(graph.output) if info.name in tainted]


def spoilt(y):
    kind = FAULT["kind"]
    applies = {
        "every element": True,
        "the last of more than four elements": y.size > 4,
        "float32 only": y.dtype == np.float32,
        "the published dtype only": y.dtype.name == FAULT["dtype"],
        "rank 3 and more": y.ndim >= 3,
    }[kind]
    if not applies or not y.size or y.dtype.kind not in "fiub":
        return y
    Path("triggered").touch()
    wrong = np.asarray(~y if y.dtype == bool else np.where(np.abs(y) < 50, y + 3, 1), y.dtype)
    if kind == "the last of more than four elements":
        wrong.flat[:-1] = y.flat[:-1]
    return wrong


def run(backend, case, pipeline, trace):
    outputs = _run(backend, case, pipeline, trace)
    if backend.name == FAULT["compiler"] and is_at_work(case, pipeline):
        for place in downstream(case.program.graph):
            if place < len(outputs) and isinstance(outputs[place], np.ndarray):
                outputs[place] = spoilt(outputs[place])
    return outputs


DrivenBackend.run = run

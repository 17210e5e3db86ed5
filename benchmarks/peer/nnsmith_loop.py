"""Runs NNSmith's own loop on ONNX Runtime, in NNSmith's environment, and keeps each model with what it cost.

Writing the models is not charged to it, nor is its start, nor a case that is cut off for time or memory.
"""

import argparse
import contextlib
import functools
import json
import logging
import os
import random
import resource
import signal
import time
import warnings
from pathlib import Path

import nnsmith
import numpy as np
import onnx
import torch
from nnsmith.cli.fuzz import FuzzingLoop
from nnsmith.error import InternalError
from nnsmith.materialize import BugReport
from nnsmith.util import set_seed
from omegaconf import OmegaConf

SET_UP_TRIES = 10
STALL_SECONDS = 5
MEMORY_BYTES = 8 * 2**30


def configured(nodes: int, folder: Path) -> FuzzingLoop:
    # Without these two it finds no operator that works, and tests nothing.
    torch.onnx.export = functools.partial(torch.onnx.export, dynamo=False)
    onnx._serialize = onnx.ModelProto.SerializeToString
    torch.set_num_threads(1)
    logging.disable()
    warnings.simplefilter("ignore")
    config = OmegaConf.load(Path(nnsmith.__file__).parent / "config" / "main.yaml")
    config.model.type, config.backend.type, config.mgen.max_nodes = "onnx", "onnxruntime", nodes
    config.fuzz.root = str(folder / "reports")
    # It probes each operator with random arguments, and some of those fail its own assertions.
    for seed in range(SET_UP_TRIES):
        set_seed(seed)
        with contextlib.suppress(InternalError):
            return FuzzingLoop(config)
    raise SystemExit("NNSmith cannot find out which operators work")


def one_case(loop: FuzzingLoop, folder: Path, index: int) -> dict:
    start = time.process_time()
    try:
        case = loop.make_testcase(random.getrandbits(32))
    except Exception:
        return {"drawing": time.process_time() - start, "judging": 0.0, "name": "", "report": ""}
    drawn = time.process_time()
    result = loop.factory.checked_compile_and_exec(case)
    if not isinstance(result, BugReport):
        result = loop.factory.verify_results(result, case)
    judged = time.process_time()
    (folder / f"{index}.onnx").write_bytes(case.model.native_model.SerializeToString())
    np.savez(folder / f"{index}.npz", **case.oracle.input)
    report = result.symptom.value if result else ""
    return {"drawing": drawn - start, "judging": judged - drawn, "name": str(index), "report": report}


def until_it_stalls(loop: FuzzingLoop, folder: Path, seed: int, records: list[dict], seconds: float) -> None:
    """In a child, since the solver cannot be interrupted."""
    spent = sum(record["drawing"] + record["judging"] for record in records)
    reading, writing = os.pipe()
    if not (child := os.fork()):
        try:
            resource.setrlimit(resource.RLIMIT_DATA, (MEMORY_BYTES, MEMORY_BYTES))
            set_seed(seed)
            for index in range(len(records), 2**62):
                signal.setitimer(signal.ITIMER_PROF, STALL_SECONDS)
                record = one_case(loop, folder, index)
                os.write(writing, json.dumps(record).encode() + b"\n")
                if (spent := spent + record["drawing"] + record["judging"]) >= seconds:
                    break
        finally:
            os._exit(0)
    os.close(writing)
    with open(reading) as lines:
        records += map(json.loads, lines)
    os.waitpid(child, 0)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--seconds", type=float, required=True, help="of CPU time")
    parser.add_argument("--seed", type=int, required=True)
    parser.add_argument("--nodes", type=int, default=10)
    options = parser.parse_args()
    loop, records, seeds = configured(options.nodes, options.folder), [], random.Random(options.seed)
    starts = 0
    while sum(record["drawing"] + record["judging"] for record in records) < options.seconds:
        until_it_stalls(loop, options.folder, seeds.getrandbits(31), records, options.seconds)
        if (starts := starts + 1) > 20 + len(records):
            raise SystemExit("NNSmith ends on nearly every case")
    (options.folder / "cases.json").write_text(json.dumps({"cut_off": starts - 1, "cases": records}))

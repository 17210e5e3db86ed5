"""Runs NNSmith's models and ONNX's conformance tests on the mutants, with no time limit.

To be cheap, each model first runs once on the original, whose guards note the mutants that would have decided otherwise.
Only such a model can kill a mutant, so only those run on it.
"""

import ast
import json
import os
import re
import shutil
import subprocess
import warnings
from collections import defaultdict
from contextlib import suppress
from functools import partial
from pathlib import Path

import numpy as np
import onnx

import aifuzz
from pytest_aifuzz.core.arrays import npz_bytes, read_npz
from pytest_aifuzz.core.format import load_format

from .catalogue import FAMILIES, Mutant, files_of, mutants_in, mutants_of, source_of
from .forks import in_forks
from .judging import arguments, imported
from .kills import apply, first_kill, preload
from .versions import MAKERS, execute

NNSMITH_LOOP = Path(__file__).absolute().parent.parent / "peer" / "nnsmith_loop.py"
NNSMITH_SECONDS = 30


def generate_nnsmith(folder: Path, python: Path) -> None:
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir(parents=True)
    # It caches which operators work, and a cache from another run may be empty.
    setup = {"XDG_CACHE_HOME": str(folder / "cache"), "OMP_NUM_THREADS": "1"}
    command = [python, NNSMITH_LOOP, folder, f"--seconds={NNSMITH_SECONDS}", "--seed=0"]
    subprocess.run(command, env=os.environ | setup, check=True)


def generate_conformance(folder: Path) -> None:
    """Write each of ONNX's node tests whose inputs are all tensors, as NNSmith's models are written."""
    from onnx.backend.test.case import node

    folder.mkdir(parents=True, exist_ok=True)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        tests = node.collect_testcases()
    written = []
    for test in tests:
        if not all(info.type.HasField("tensor_type") for info in test.model.graph.input):
            continue
        inputs = {}
        for info, value in zip(test.model.graph.input, test.data_sets[0][0], strict=False):
            is_proto = isinstance(value, onnx.TensorProto)
            inputs[info.name] = onnx.numpy_helper.to_array(value) if is_proto else np.asarray(value)
        onnx.save(test.model, folder / f"{test.name}.onnx")
        (folder / f"{test.name}.npz").write_bytes(npz_bytes(inputs))
        written.append({"name": test.name})
    (folder / "cases.json").write_text(json.dumps({"left_out": len(tests) - len(written), "cases": written}))


def names_in(folder: Path) -> list[str]:
    return [case["name"] for case in json.loads((folder / "cases.json").read_text())["cases"] if case["name"]]


def read_case(folder: Path, family: str, name: str) -> aifuzz.Case:
    """Return a model with its inputs, or for the legalisers the module that TVM imports it as."""
    model, inputs = onnx.load(folder / f"{name}.onnx"), read_npz(folder / f"{name}.npz")
    fed = {info.name: inputs[info.name] for info in model.graph.input if info.name in inputs}
    case = load_format("onnx").bind(model, fed, name)
    if family != "legalisers":
        return case
    from tvm.relax.frontend.onnx import from_onnx

    module = imported(case, from_onnx)
    return aifuzz.Case(module, arguments(case, module), format="relax")


def load_probed(family: str, diverging: set[str], file: str):
    """Return the original module, whose guards add to `diverging` the mutants that would decide otherwise."""

    def probe(value, tests):
        for id, test in tests.items():
            with suppress(Exception):
                if id in diverging or bool(test()) == bool(value):
                    continue
            diverging.add(id)
        return value

    tree, by_guard = ast.parse(source_of(file)), defaultdict(list)
    for mutant in mutants_in(family, file, tree):
        by_guard[mutant.guard].append(f"{mutant.id!r}: lambda: ({ast.unparse(mutant.test)})")
    for guard, tests in by_guard.items():
        call = ast.parse(f"probe_guard(None, {{{', '.join(tests)}}})", mode="eval").body
        call.args[0] = guard.test
        setattr(guard.owner, guard.field, call)
    return execute(file, ast.unparse(tree), "<probed>", probe_guard=probe)


def pass_of(mutant: Mutant) -> tuple[str, list[str]]:
    """Return a name for the pass that the mutant is in, and the files of that pass."""
    if FAMILIES[mutant.family].optimiser:
        return ".".join(mutant.id.split(".")[:2]), [mutant.file]
    return mutant.family, files_of(mutant.family)


def may_match(mutant: Mutant, folder: Path) -> list[str]:
    """Return the models, but for a file of patterns only those that mention an operator which it does."""
    if not any(part in mutant.file for part in ("/rules/", "/pattern/")):
        return names_in(folder)
    words = set(re.findall(r"\w+", source_of(mutant.file))) - {"Constant"}
    operators = re.compile("|".join(filter(onnx.defs.has, words)).encode())
    return [name for name in names_in(folder) if operators.search((folder / f"{name}.onnx").read_bytes())]


def candidates(mutant: Mutant, folder: Path) -> list[str]:
    """Return the models on which the mutated guard decides otherwise. That is recorded once for each pass."""
    (name, files), family = pass_of(mutant), mutant.family
    record = folder / "diverging" / f"{name}.json"

    def prepare():
        diverging = set()
        version = MAKERS[family](files, partial(load_probed, family, diverging))

        def run(model: str) -> list[str]:
            diverging.clear()
            try:
                apply(family, read_case(folder, family, model), version)
            except Exception:
                # The original does not get it right.
                return []
            return sorted(diverging)

        return run

    if not record.exists():
        preload(family)
        models, by_mutant = (
            may_match(mutant, folder),
            {id: [] for id, each in mutants_of(family).items() if each.file in files},
        )
        for model, ids in zip(models, in_forks(prepare, models), strict=True):
            # If the process died, nothing is known, so every mutant gets the model.
            for id in by_mutant if ids is None else ids:
                by_mutant[id].append(model)
        record.parent.mkdir(exist_ok=True)
        (partial_record := record.with_suffix(f".{os.getpid()}")).write_text(json.dumps(by_mutant))
        partial_record.replace(record)
    return json.loads(record.read_text())[mutant.id]


def run_baseline(mutant: Mutant, folder: Path) -> dict:
    models = candidates(mutant, folder)
    killer = first_kill(mutant, models, partial(read_case, folder, mutant.family))
    return {"killed": killer is not None, "candidates": len(models), "by": killer}

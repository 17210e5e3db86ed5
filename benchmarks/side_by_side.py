"""Runs pytest-aifuzz and NNSmith for equal CPU time on each compiler, then prints the figures and plots them.

Each run has a folder in OUT. One that is finished is not run again, so this can be stopped and taken up later.
"""

import argparse
import json
import os
import shutil
import subprocess
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

from measure import run_suite
from peer import figures

PEER = Path(__file__).absolute().parent / "peer"


def generate(options: argparse.Namespace, seed: int) -> None:
    folder = options.out / f"models-{seed}"
    if not (folder / "cases.json").exists():
        shutil.rmtree(folder, ignore_errors=True)
        folder.mkdir(parents=True)
        # It caches which operators work, and a cache from another run may be empty.
        setup = {"XDG_CACHE_HOME": str(folder / "cache"), "OMP_NUM_THREADS": "1"}
        limits = [f"--seconds={options.seconds}", f"--seed={seed}"]
        command = [options.nnsmith_python, PEER / "nnsmith_loop.py", folder, *limits]
        subprocess.run(command, env=os.environ | setup, check=True)


def fuzz(options: argparse.Namespace, side: str, compiler: str, seed: int) -> None:
    folder = options.out / f"{side}-{compiler}-{seed}"
    if (folder / "cpu.json").exists():
        return
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir(parents=True)
    path = os.pathsep.join(filter(None, [str(PEER), os.environ.get("PYTHONPATH")]))
    setup = {"PYTEST_PLUGINS": "meter", "PYTHONPATH": path}
    arguments = ["--aifuzz-format=onnx", f"--aifuzz-compiler={compiler}", f"--aifuzz-seed={seed}"]
    if side == "ours":
        arguments += ["--aifuzz-stage=load,high", f"--aifuzz-budget={options.seconds}s"]
    else:
        # NNSmith has a loop of its own for ONNX Runtime, so there our runner's time is not charged to it.
        models = str(options.out / f"models-{seed}") if side == "nnsmith" else ""
        setup["AIFUZZ_PEER_MODELS"] = json.dumps([models, options.seconds, compiler == "onnxruntime"])
        arguments += ["--aifuzz-stage=high", f"--aifuzz-budget={20 * options.seconds}s"]
    run = run_suite(*arguments, folder=folder, environment=setup)
    (folder / "cpu.json").write_text(json.dumps(run.cpu))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("out", type=lambda text: Path(text).absolute())
    parser.add_argument("--nnsmith-python", required=True, help="an interpreter that has NNSmith")
    parser.add_argument("--seconds", type=int, default=600, help="for each run")
    parser.add_argument("--seeds", type=int, nargs="+", default=[1, 2, 3])
    parser.add_argument("--compilers", nargs="+", default=list(figures.COMPILERS), choices=figures.COMPILERS)
    parser.add_argument("--sides", nargs="+", default=list(figures.SIDES), choices=figures.SIDES)
    parser.add_argument("--jobs", type=int, default=os.cpu_count())
    options = parser.parse_args()
    runs = [("trivial", compiler, 0) for compiler in options.compilers]
    runs += [(side, c, seed) for seed in options.seeds for c in options.compilers for side in options.sides]
    # Processes, since each counts the CPU time of its own children.
    with ProcessPoolExecutor(options.jobs) as pool:
        seeds = options.seeds if "nnsmith" in options.sides else []
        for job in [pool.submit(generate, options, seed) for seed in seeds]:
            job.result()
        for job in [pool.submit(fuzz, options, *run) for run in runs]:
            job.result()
    figures.show(options.out, options.seconds)

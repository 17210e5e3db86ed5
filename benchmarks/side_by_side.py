"""Runs pytest-aifuzz beside its like for equal time on each compiler, then prints the figures and plots them.

Stage high runs beside NNSmith, stage load beside a replay of ONNX's conformance tests, and both beside the last release.
Each run has a folder in OUT. One that is finished is not run again, so this can be stopped and taken up later.
"""

import argparse
import json
import os
import shutil
import subprocess
import sys
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

from measure import run_suite
from peer import figures

PEER = Path(__file__).absolute().parent / "peer"
STAGES = {
    **dict.fromkeys(["high", "small", "nnsmith", "trivial"], "high"),
    **dict.fromkeys(["load", "conformance"], "load"),
    **dict.fromkeys(["both", "release"], "load,high"),
}
#: The meter cannot be put into the release, so neither of that pair has it.
UNMETERED = ("both", "release")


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


def warm_up(python: str) -> None:
    """Fill the cache of stage load, so that no run pays for that."""
    selection = ["--aifuzz-stage=load", "--aifuzz-format=onnx", "--aifuzz-compiler=onnxruntime"]
    run_suite(*selection, "--aifuzz-examples=1", python=python)


def fuzz(options: argparse.Namespace, side: str, compiler: str, seed: int) -> None:
    folder = options.out / f"{side}-{compiler}-{seed}"
    if (folder / "cpu.json").exists():
        return
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir(parents=True)
    setup = {}
    if side not in UNMETERED:
        setup = {
            "PYTEST_PLUGINS": "meter",
            "PYTHONPATH": os.pathsep.join(filter(None, [str(PEER), os.environ.get("PYTHONPATH")])),
            "AIFUZZ_SIDE": json.dumps([side, str(options.out / f"models-{seed}"), options.seconds]),
        }
    # NNSmith's models have a clock of their own.
    seconds = options.seconds * (20 if side == "nnsmith" else 1)
    run = run_suite(
        f"--aifuzz-stage={STAGES[side]}",
        "--aifuzz-format=onnx",
        f"--aifuzz-compiler={compiler}",
        f"--aifuzz-seed={seed}",
        f"--aifuzz-budget={seconds}s",
        folder=folder,
        environment=setup,
        python=options.release_python if side == "release" else sys.executable,
    )
    if side in ("high", "small", "nnsmith"):
        subprocess.run([sys.executable, PEER / "floor.py", compiler, folder / "sample"], capture_output=True)
    (folder / "cpu.json").write_text(json.dumps(run.cpu))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("out", type=lambda text: Path(text).absolute())
    parser.add_argument("--nnsmith-python", help="an interpreter that has NNSmith")
    parser.add_argument("--release-python", help="an interpreter that has the last release")
    parser.add_argument("--seconds", type=int, default=600, help="for each run")
    parser.add_argument("--seeds", type=int, nargs="+", default=[1, 2, 3])
    parser.add_argument("--compilers", nargs="+", default=list(figures.COMPILERS), choices=figures.COMPILERS)
    parser.add_argument("--sides", nargs="+", default=list(figures.SIDES), choices=figures.SIDES)
    parser.add_argument("--jobs", type=int, default=os.cpu_count())
    options = parser.parse_args()
    for side, python in {"nnsmith": options.nnsmith_python, "release": options.release_python}.items():
        if side in options.sides and not python:
            parser.error(f"the side {side} needs --{side}-python")
    for python in filter(None, [sys.executable, options.release_python]):
        warm_up(python)
    runs = [("trivial", compiler, 0) for compiler in options.compilers]
    runs += [
        (side, compiler, seed)
        for seed in options.seeds
        for compiler in options.compilers
        for side in options.sides
        if side != "small" or compiler == "onnxruntime"
    ]
    # Processes, since each counts the CPU time of its own children.
    with ProcessPoolExecutor(options.jobs) as pool:
        seeds = options.seeds if "nnsmith" in options.sides else []
        for job in [pool.submit(generate, options, seed) for seed in seeds]:
            job.result()
        for job in [pool.submit(fuzz, options, *run) for run in runs]:
            job.result()
    figures.show(options.out, options.seconds)

"""The functions with which `repro.py` ends. Their source is copied into it, so they use nothing of ours.

Each returns the script's exit status: 1 while the bug is there, 0 once it is fixed, and 125 if it cannot tell.
Comments are not copied, so what a reader of the script must know is in the docstrings.
"""

from __future__ import annotations

import ctypes
import faulthandler
import os
import resource
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from ..core.case import Array

Arrays = Mapping[str, Array]
#: The `run(model, inputs)` that a backend's script defines.
Runner = Callable[[Any, Arrays], Sequence[Any]]


def check_outputs(run: Runner, model: Any, inputs: Arrays, expected: Arrays, tolerance: Arrays) -> int:
    """Print each output that is wrong, and return 1 if any is."""
    fill_new_memory()
    return 1 if prints_as_wrong(run(model, inputs), expected, tolerance) else 0


def check_runs(run: Runner, model: Any, inputs: Arrays, expected: Arrays, tolerance: Arrays) -> int:
    """Print the first wrong result of several runs, and how many were wrong. Return 1 if any was."""
    fill_new_memory()
    results, wrong = run(model, inputs), 0
    for outputs, count in results:
        if prints_as_wrong(outputs, expected, tolerance, quiet=wrong > 0):
            wrong += count
    print(f"{wrong} of {sum(count for _, count in results)} runs on these inputs are wrong")
    return 1 if wrong else 0


def prints_as_wrong(outputs: Sequence[Any], expected: Arrays, tolerance: Arrays, quiet: bool = False) -> bool:
    """Say whether any output is wrong, and print those that are."""
    wrong = len(outputs) != len(expected)
    for output, want, allowed in zip(outputs, expected.values(), tolerance.values()):  # noqa: B905
        got = np.asarray(output)
        if got.dtype.kind == "U":
            got = got.astype(object)
        if not is_as_expected(got, want, allowed):
            wrong = True
            if not quiet:
                print(f"expected {want.dtype}{list(want.shape)} {want}")
                print(f"got      {got.dtype}{list(got.shape)} {got}")
    return wrong


def fill_new_memory() -> None:
    """Have malloc fill what it gives out (M_PERTURB), so that an output that is never written shows."""
    if sys.platform == "linux":
        ctypes.CDLL(None).mallopt(-6, 191)


def is_as_expected(got: Array, want: Array, allowed: Array) -> bool:
    """Compare one output. `allowed` is how far each element may be off, and inf where any value will do."""
    if (got.shape, got.dtype) != (want.shape, want.dtype):
        return False
    same = (got == want) | (allowed == np.inf)
    if want.dtype == object:
        return bool(np.all(same))
    with np.errstate(all="ignore"):
        near = (allowed > 0) & (abs(got.astype(float) - want.astype(float)) <= allowed)
    both_nan = (got != got) & (want != want)
    return bool(np.all(same | near | both_nan))


def check_time(run: Runner, model: Any, inputs: Arrays, seconds: float) -> int:
    """If the run takes longer than this, print where it is and exit with 1."""
    faulthandler.dump_traceback_later(seconds, exit=True)
    run(model, inputs)
    return 0


def check_memory(run: Runner, model: Any, inputs: Arrays, growth: int) -> int:
    """If the run makes the process grow by this many bytes, exit with 1."""
    limit = peak_memory() + growth
    threading.Thread(target=exit_at_memory, args=[limit], daemon=True).start()
    run(model, inputs)
    return 1 if peak_memory() >= limit else 0


def peak_memory() -> int:
    """Return the most bytes that the process has held so far."""
    unit = 1 if sys.platform == "darwin" else 1024
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit


def exit_at_memory(limit: int) -> None:
    while peak_memory() < limit:
        time.sleep(0.01)
    print("out of memory", flush=True)
    os._exit(1)


def find_modules(folder: Path, paths: Sequence[str]) -> None:
    """Let Python import these modules of the project that the script is run in, or else lies in."""
    for path in paths:
        places = [root / path for root in (Path.cwd(), *folder.parents) if (root / path).exists()]
        sys.path[:0] = [str(place.parent) for place in places[:1]]


def replay_with_pytest(folder: Path, arguments: Sequence[str]) -> int:
    """The failure needs the test's own code and fixtures, so pytest replays it, in the root of the project."""
    root = Path.cwd()
    if arguments[0] != "--pyargs":
        file = arguments[0].partition("::")[0]
        roots = [place for place in (*folder.parents, root, *root.parents) if os.path.isfile(place / file)]
        if not roots:
            print(f"run this in the project that has {file}", file=sys.stderr)
            return 125
        root = roots[0]
    command = [sys.executable, "-m", "pytest", *arguments, f"--aifuzz-replay={folder}"]
    status = subprocess.call(command, cwd=root)
    return status if status in (0, 1) else 125


def replay_with_command(folder: Path) -> int:
    """The compiler has no script of its own, so `aifuzz replay` runs the case."""
    return subprocess.call([sys.executable, "-m", "aifuzz", "replay", str(folder)])

"""Writes `repro.py`. Text from programs and compilers enters it only through `repr`."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from ..core.arrays import npz_bytes, npz_key
from ..core.case import Array, Case
from ..core.finding import Finding
from ..core.format import format_of
from ..core.installation.built_ins import NO_TELEMETRY
from ..core.outcome import Verdict

_INLINE_ELEMENTS = 600

_HEAD = f'''\
"""Exits with status 1, or dies, while the bug is there, and with 0 once it is fixed."""

import os
import sys
from pathlib import Path

HERE = Path(__file__).resolve().parent
os.environ.update({NO_TELEMETRY!r})
'''

_THROUGH_PYTEST = """
import subprocess

# The failure needs the test's own code and fixtures, so pytest replays it.
arguments = {arguments!r}
root = Path.cwd()
if arguments[0] != "--pyargs":  # The test's file is given as seen from the project's root.
    file = arguments[0].partition("::")[0]
    root = next((folder for folder in (*HERE.parents, root, *root.parents) if (folder / file).is_file()), None)
    if root is None:
        print(f"run this in the project that has {{file}}", file=sys.stderr)
        sys.exit(125)
status = subprocess.call([sys.executable, "-m", "pytest", *arguments, f"--aifuzz-replay={{HERE}}"], cwd=root)
sys.exit(status if status in (0, 1) else 125)
"""

_COMPARE = """\
if sys.platform == "linux":  # Fill new memory, so that an output that is never written shows.
    __import__("ctypes").CDLL(None).mallopt(-6, 191)
outputs = run(model, inputs)
wrong = len(outputs) != len(expected)
for got, want, allowed in zip(outputs, expected.values(), tolerance.values()):
    got = np.asarray(got)
    got = got.astype(object) if got.dtype.kind == "U" else got
    same = (got.shape, got.dtype) == (want.shape, want.dtype)
    if same and want.dtype == object:
        same = np.all((got == want) | (allowed == inf))
    elif same:
        with np.errstate(all="ignore"):
            near = (allowed > 0) & (abs(got.astype(float) - want.astype(float)) <= allowed)
        same = np.all((got == want) | ((got != got) & (want != want)) | near | (allowed == inf))
    if not same:
        wrong = True
        print(f"expected {want.dtype}{list(want.shape)} {want}\\ngot      {got.dtype}{list(got.shape)} {got}")
sys.exit(1 if wrong else 0)"""

_HANG = """\
import faulthandler

faulthandler.dump_traceback_later({timeout!r}, exit=True)
run(model, inputs)"""

_MEMORY = """\
import resource
import threading
import time


def peak():
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)


def watch(limit):
    while peak() < limit:
        time.sleep(0.01)
    print("out of memory", flush=True)
    os._exit(1)


limit = peak() + {memory!r}
threading.Thread(target=watch, args=[limit], daemon=True).start()
run(model, inputs)
sys.exit(1 if peak() >= limit else 0)"""


def _literal(array: Array) -> str:
    # `str` gives the shortest digits that read back as the same value of the array's own type.
    values = f"[{', '.join(map(repr, map(str, array.ravel())) if array.dtype.hasobject else map(str, array.ravel()))}]"
    reshape = "" if array.ndim == 1 else f".reshape({array.shape!r})"
    return f"np.array({values}, {array.dtype.name!r}){reshape}"


def _loaded(file: str, key: str, array: Array) -> str:
    """The .npy format forgets bfloat16 and its kin, and holds strings at a fixed width."""
    cast = ".astype(object)" if array.dtype.hasobject else f".view({array.dtype.name!r})" * _is_exotic(array)
    return f"np.load(HERE / {file!r})[{npz_key(key)!r}]{cast}"


def _is_exotic(array: Array) -> bool:
    return array.dtype.isbuiltin == 2


def _arrays(name: str, arrays: Mapping[str, Array], files: dict[str, bytes]) -> str:
    texts = {key: _loaded(f"{name}.npz", key, array) for key, array in arrays.items()}
    if sum(array.size for array in arrays.values()) > _INLINE_ELEMENTS:
        files[f"{name}.npz"] = npz_bytes(arrays)
    else:
        texts = {key: _literal(array) for key, array in arrays.items()}
    entries = "".join(f"    {key!r}: {text},\n" for key, text in texts.items())
    imports = "import ml_dtypes\n\n" * any(map(_is_exotic, arrays.values()))
    return f"{imports}{name} = {{\n{entries}}}"


def standalone(finding: Finding, case: Case, runner: str, tolerances: Sequence[Array]) -> dict[str, bytes]:
    """`repro.py` around a backend's `runner` script, and the files that it reads.

    `tolerances` gives, for a mismatch, how far each element of each output may be from the expected one.
    """
    format = format_of(case)
    files: dict[str, bytes] = {}
    parts = [
        _HEAD.rstrip(),
        "import numpy as np\nfrom numpy import inf, nan",
        format.script(case),
        _arrays("inputs", case.inputs, files),
    ]
    ending = {Verdict.HANG: _HANG, Verdict.MEMORY: _MEMORY}.get(finding.verdict)
    ending = ending.format(timeout=finding.timeout, memory=finding.memory) if ending else "run(model, inputs)"
    if finding.verdict is Verdict.MISMATCH:
        names = format.output_names(case)
        parts.append(_arrays("expected", dict(zip(names, case.expected, strict=True)), files))
        parts.append(_arrays("tolerance", dict(zip(names, tolerances, strict=True)), files))
        ending = _COMPARE
    files["repro.py"] = "\n\n".join([*parts, f"\n{runner}\n", ending + "\n"]).encode()
    return files


def rootdir_in(arguments: Sequence[str]) -> str:
    """The rootdir that a finding's arguments for pytest name, or "" if they name none."""
    return arguments[-1].partition("--rootdir=")[2] if arguments else ""


def through_pytest(arguments: Sequence[str]) -> dict[str, bytes]:
    return {"repro.py": (_HEAD + _THROUGH_PYTEST.format(arguments=list(arguments))).encode()}


def through_command() -> dict[str, bytes]:
    """For a compiler that has no script of its own, outside any test."""
    call = 'sys.exit(subprocess.call([sys.executable, "-m", "aifuzz", "replay", str(HERE)]))'
    return {"repro.py": f"{_HEAD}\nimport subprocess\n\n{call}\n".encode()}

"""Serves a driver in another interpreter, which gets this file's text as its program.

That interpreter may be old and has nothing of ours, so this needs only Python 3.8 and NumPy. Messages are
JSON followed by raw buffers: pickled arrays do not cross NumPy versions.
"""

from __future__ import annotations

import ctypes
import importlib.util
import json
import linecache
import os
import signal
import struct
import sys
import traceback
from typing import IO, Any

_LENGTH = struct.Struct("<Q")
_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD, _M_PERTURB = -1, -3, -6
_PR_SET_PDEATHSIG = 1
#: The byte that fresh memory is filled with. Four of them are the float 3.0039.
POISON = 0x40
DRIVER_FILE = "<driver>"


def poison_heap() -> None:
    """Make an output that a kernel forgot to write look wrong every time, and not like zeros."""
    if sys.platform == "linux" and hasattr(ctypes.CDLL(None), "mallopt"):
        ctypes.CDLL(None).mallopt(_M_PERTURB, POISON ^ 0xFF)
        # Filling memory that has just gone back to the system would fault on each page, for each case.
        ctypes.CDLL(None).mallopt(_M_MMAP_THRESHOLD, 2**25)
        ctypes.CDLL(None).mallopt(_M_TRIM_THRESHOLD, 2**26)


def send(file: IO[bytes], message: Any) -> None:
    buffers: list[bytes] = []

    def refer(value: Any) -> Any:
        if isinstance(value, bytes):
            buffers.append(value)
            return {"": ["bytes", len(buffers) - 1]}
        if value.dtype.hasobject:
            return {"": ["strings", [str(text) for text in value.ravel()], value.shape]}
        buffers.append(value.tobytes())
        return {"": [value.dtype.name, len(buffers) - 1, value.shape]}

    text = json.dumps(message, default=refer).encode()
    file.write(_LENGTH.pack(len(buffers)))
    for part in (*buffers, text):
        file.write(_LENGTH.pack(len(part)))
        file.write(part)
    file.flush()


def receive(file: IO[bytes]) -> Any:
    import numpy as np

    def read(size: int) -> bytes:
        data = file.read(size)
        if len(data) < size:
            raise EOFError
        return data

    def length() -> int:
        return int(_LENGTH.unpack(read(_LENGTH.size))[0])

    def resolve(entry: dict[str, Any]) -> Any:
        if "" not in entry:
            return entry
        kind, content, *shape = entry[""]
        if kind == "bytes":
            return parts[content]
        if kind == "strings":
            return np.array(content, object).reshape(*shape)
        if not hasattr(np, kind) and kind != "bool":
            __import__("ml_dtypes")
        return np.frombuffer(parts[content], kind).reshape(*shape).copy()

    parts = [read(length()) for _ in range(length() + 1)]
    return json.loads(parts[-1], object_hook=resolve)


class _Trace:
    def __init__(self, file: IO[bytes]) -> None:
        self._file = file

    def phase(self, name: str) -> None:
        send(self._file, ["phase", name])

    def fired(self, passes: Any) -> None:
        send(self._file, ["fired", list(passes)])


def run_script(source: str, inputs: dict[str, Any], trace: Any) -> Any:
    """`source` is of our own making, and sets `model` and `run`."""
    scope: dict[str, Any] = {"__name__": "script", "phase": trace.phase}
    # Tracers ask for the source of what they trace.
    linecache.cache[DRIVER_FILE] = (len(source), None, source.splitlines(True), DRIVER_FILE)
    exec(compile(source, DRIVER_FILE, "exec"), scope)
    return scope["run"](scope["model"], inputs)


def hide_torch() -> None:
    """TVM imports torch wherever it is installed, which takes twice as long as TVM itself."""
    sys.modules["torch"] = None  # type: ignore[assignment]


def _probes(path: str, code: Any) -> Any:
    """`path` is the `__init__.py` of our package of probes."""
    spec: Any = importlib.util.spec_from_file_location("aifuzz_probes", path)
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module.Probes(*code)


def _serve(requests: IO[bytes], replies: IO[bytes]) -> None:
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, 9)
    poison_heap()
    # A compiler can turn KeyboardInterrupt into an error of its own.
    signal.signal(signal.SIGINT, signal.SIG_DFL)

    def load_probes(path: str, code: Any) -> None:
        probes = _probes(path, code)
        driver.update(watch_probes=probes.watch, collect_probes=probes.collect)

    driver: dict[str, Any] = {"__name__": "driver"}
    driver.update(run_script=run_script, load_probes=load_probes, hide_torch=hide_torch)
    exec(compile(receive(requests), DRIVER_FILE, "exec"), driver)
    while True:
        function, arguments, traced = receive(requests)
        try:
            reply = ["result", driver[function](*arguments, *[_Trace(replies)] * traced)]
        except Exception as error:
            frames = [
                [f.filename, f.lineno, f.name, f.line] for f in traceback.extract_tb(error.__traceback__)
            ]
            reply = ["error", [type(error).__name__, str(error), frames[1:]]]
        send(replies, reply)


if __name__ == "__main__":
    try:
        _serve(open(int(sys.argv[1]), "rb"), open(int(sys.argv[2]), "wb"))  # noqa: SIM115
    except (EOFError, BrokenPipeError):
        os._exit(0)

"""Serves a driver in another interpreter, which gets this file's text as its program.

That interpreter may be old and has nothing of ours, so this needs only Python 3.8 and NumPy. Messages are
JSON followed by raw buffers: pickled arrays do not cross NumPy versions.
"""

from __future__ import annotations

import ast
import builtins
import ctypes
import dis
import importlib.util
import json
import linecache
import os
import re
import signal
import struct
import sys
import sysconfig
import traceback
from collections.abc import Callable, Iterable
from types import TracebackType
from typing import IO, Any

#: The kinds of reply. Any number of the first two come before one of the last two.
PHASE, FIRED, RESULT, ERROR = "phase", "fired", "result", "error"
_LENGTH = struct.Struct("<Q")
_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD, _M_PERTURB = -1, -3, -6
_PR_SET_PDEATHSIG = 1
#: The byte that fresh memory is filled with. Four of them are the float 3.0039.
POISON = 0x40
#: The names under which our code appears in that interpreter's tracebacks: the driver, `reuse`, and a script.
_DRIVER_FILE, _REUSE_FILE, _SCRIPT_FILE = _OUR_FILES = ("<driver>", "<reuse>", "<script>")
#: What Python raises when code does not fit the objects that it is given.
_SLIPS = (AttributeError, ImportError, LookupError, NameError, SyntaxError, TypeError, ValueError)
_WRONG_CALL = re.compile(
    r"unexpected keyword argument|missing \d+ required|takes .{1,40} arguments?|multiple values for|"
    r"incompatible (function|constructor) arguments|object is not callable"
)


def poison_heap() -> None:
    """Make an output that a kernel forgot to write look wrong every time, and not like zeros."""
    if sys.platform == "linux" and hasattr(ctypes.CDLL(None), "mallopt"):
        ctypes.CDLL(None).mallopt(_M_PERTURB, POISON ^ 0xFF)
        # Filling memory that has just gone back to the system would fault on each page, for each case.
        ctypes.CDLL(None).mallopt(_M_MMAP_THRESHOLD, 2**25)
        ctypes.CDLL(None).mallopt(_M_TRIM_THRESHOLD, 2**26)


def send(file: IO[bytes], message: Any) -> None:
    """Write a message of JSON values, bytes and arrays. In the JSON, `{"": ...}` stands for one of the last two."""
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
    """Read a message that `send` has written, or raise `EOFError`."""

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
        # Imported only now, so that an interpreter without it can still say what it lacks.
        import numpy as np

        if kind == "strings":
            return np.array(content, object).reshape(*shape)
        if not hasattr(np, kind) and kind != "bool":
            __import__("ml_dtypes")
        return np.frombuffer(parts[content], kind).reshape(*shape).copy()

    parts = [read(length()) for _ in range(length() + 1)]
    return json.loads(parts[-1], object_hook=resolve)


def is_drivers_fault(error: BaseException, is_ours: Callable[[str], bool]) -> bool:
    """Return whether our own code has failed, and not the compiler that it called. `is_ours` takes a file name.

    Native code has no frames, so its errors start at our line too. The instruction there tells them apart.
    """
    entries, entry = [], error.__traceback__
    while entry:
        entries.append(entry)
        entry = entry.tb_next
    ours = [index for index, entry in enumerate(entries) if is_ours(entry.tb_frame.f_code.co_filename)]
    if not ours or isinstance(error, (MemoryError, RecursionError)):
        return False
    last, deeper = entries[ours[-1]], entries[ours[-1] + 1 :]
    instruction = [i for i in dis.get_instructions(last.tb_frame.f_code) if i.offset <= last.tb_lasti][-1]
    if "RAISE" in instruction.opname:  # The driver reports what it has seen the compiler do.
        return False
    if _asked_for_missing_name(error, instruction):
        return True
    if deeper:
        return all(_is_general(entry.tb_frame.f_code.co_filename) for entry in deeper)
    return _is_slip(error, last, instruction)


def _asked_for_missing_name(error: BaseException, instruction: dis.Instruction) -> bool:
    """Return whether we asked for a name that is not there, which the compiler's `__getattr__` may be first to notice."""
    if instruction.opname not in ("LOAD_ATTR", "LOAD_METHOD", "IMPORT_NAME", "IMPORT_FROM"):
        return False
    asked = str(instruction.argval).rpartition(".")[2]
    return isinstance(error, (AttributeError, ImportError)) and asked in str(error)


def _is_slip(error: BaseException, entry: TracebackType, instruction: dis.Instruction) -> bool:
    """Return whether an error that starts at our line comes from Python or NumPy, and not from native code."""
    if type(error).__module__.partition(".")[0] not in ("builtins", "numpy"):
        return False
    if "CALL" not in instruction.opname:
        return isinstance(error, (*_SLIPS, ArithmeticError))
    if isinstance(error, TypeError) and _WRONG_CALL.search(str(error)):
        return True
    return isinstance(error, _SLIPS) and _calls_python_or_numpy(entry, instruction)


def _is_general(filename: str) -> bool:
    """Return whether the file is part of Python or NumPy."""
    if re.search(r"[/\\](site|dist)-packages[/\\]", filename):
        return bool(re.search(r"-packages[/\\]numpy[/\\]", filename))
    return filename.startswith(sysconfig.get_path("stdlib"))


def _calls_python_or_numpy(entry: TracebackType, instruction: dis.Instruction) -> bool:
    """Return whether the call is of a built-in function, or of one of NumPy."""
    frame = entry.tb_frame
    call = _call_at(frame.f_code.co_filename, instruction)
    if call is None:
        return False
    root = call.func
    while isinstance(root, (ast.Attribute, ast.Subscript)):
        root = root.value
    scope = {**vars(builtins), **frame.f_globals, **frame.f_locals}
    if not isinstance(root, ast.Name) or root.id not in scope:
        return False
    owner = scope[root.id]
    if root is call.func:
        return owner is getattr(builtins, root.id, None)
    return type(owner).__module__ == "numpy" or getattr(owner, "__name__", "") == "numpy"


def _call_at(filename: str, instruction: dis.Instruction) -> ast.Call | None:
    """Return the call in the source that an instruction makes. Before Python 3.11 that is not known."""
    span = getattr(instruction, "positions", None)
    if span is None:
        return None
    for node in ast.walk(ast.parse("".join(linecache.getlines(filename)))):
        if isinstance(node, ast.Call) and (node.end_lineno, node.end_col_offset) == (
            span.end_lineno,
            span.end_col_offset,
        ):
            return node
    return None


class _RemoteContext:
    """Stands in for the caller's `RunContext`, and sends it what the driver reports."""

    def __init__(self, file: IO[bytes]) -> None:
        self._file = file

    def phase(self, name: str) -> None:
        send(self._file, [PHASE, name])

    def fired(self, passes: Any) -> None:
        send(self._file, [FIRED, list(passes)])


def run_script(source: str, inputs: dict[str, Any], trace: Any) -> Any:
    """Run a script of our own making, which sets `model` and `run`, and return the outputs."""
    scope: dict[str, Any] = {"__name__": "script", "phase": trace.phase}
    _execute(source, _SCRIPT_FILE, scope)
    return scope["run"](scope["model"], inputs)


def _execute(source: str, filename: str, scope: dict[str, Any]) -> None:
    # Tracers ask for the source of what they trace, and so does `is_drivers_fault`.
    linecache.cache[filename] = (len(source), None, source.splitlines(True), filename)
    exec(compile(source, filename, "exec"), scope)


def _description(error: Exception) -> list[Any]:
    """Return an error's type, its text, its frames, and the other fields of a `RemoteError`."""
    ours = is_drivers_fault(error, _OUR_FILES.__contains__)
    frames = traceback.extract_tb(error.__traceback__)
    fields = {"is_drivers_fault": ours}
    this_file = sys._getframe().f_code.co_filename
    while frames and frames[0].filename == this_file:
        del frames[0]
    shown = [[f.filename, f.lineno, f.name, f.line] for f in frames if ours or f.filename not in _OUR_FILES]
    return [type(error).__name__, str(error), shown, fields]


def hide_modules(names: Iterable[str]) -> None:
    """Make importing these modules fail, for a library that imports slow ones wherever they are installed."""
    for name in names:
        sys.modules[name] = None  # type: ignore[assignment]


def _probes(path: str, code: Any) -> Any:
    """Return the coverage probes of this process. `path` is the `__init__.py` of our package of probes."""
    spec: Any = importlib.util.spec_from_file_location("aifuzz_probes", path)
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module.Probes(*code)


def _serve(requests: IO[bytes], replies: IO[bytes]) -> None:
    """Load the driver and `reuse`, which are the first message, and answer calls until the other side hangs up."""
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, int(signal.SIGKILL))
    poison_heap()
    # A compiler can turn KeyboardInterrupt into an error of its own.
    signal.signal(signal.SIGINT, signal.SIG_DFL)

    def load_probes(path: str, code: Any) -> None:
        probes = _probes(path, code)
        driver.update(watch_probes=probes.watch, collect_probes=probes.collect)

    driver: dict[str, Any] = {"__name__": "driver"}
    # These can be called like the driver's own functions.
    driver.update(run_script=run_script, load_probes=load_probes, hide_modules=hide_modules)
    driver_source, reuse_source = receive(requests)
    reuse: dict[str, Any] = {"__name__": "reuse"}
    _execute(reuse_source, _REUSE_FILE, reuse)
    driver["run_in_turn"] = lambda *arguments: reuse["compile_and_run_in_turn"](
        driver["compiled"], *arguments
    )
    _execute(driver_source, _DRIVER_FILE, driver)
    while True:
        function, arguments, traced = receive(requests)
        if traced:
            arguments.append(_RemoteContext(replies))
        try:
            reply = [RESULT, driver[function](*arguments)]
        except Exception as error:
            reply = [ERROR, _description(error)]
        send(replies, reply)


if __name__ == "__main__":
    try:
        _serve(open(int(sys.argv[1]), "rb"), open(int(sys.argv[2]), "wb"))  # noqa: SIM115
    except (EOFError, BrokenPipeError):
        os._exit(0)

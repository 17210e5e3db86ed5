"""Makes seeds of ONNX graphs with TVM's own importer. They are made once for each release, and cached."""

from __future__ import annotations

import hashlib
from contextlib import closing, suppress
from importlib import metadata
from pathlib import Path

import msgspec

from ....core import notices
from ....core.case import definition
from ....core.errors import InvalidProgram
from ....core.files import write_atomically
from ....core.files.cache import folder, making
from ....core.format import format_of
from ....core.settings import Selection
from ....programs.relax import storage
from ....programs.relax.nodes import Program
from ....programs.tvm_process import tvm_process
from ....remote.helper import HelperFailed
from ... import load_generator
from ...draw import Stream

_WANTED = 150
_DRAWS = 600
_MAX_NODES = 8
_MAX_BINDINGS = 20


def _path(models: Path | None) -> Path:
    """Return the cache file for these releases and these models."""
    key = [metadata.version(name) for name in ("pytest-aifuzz", "apache-tvm", "onnx")]
    files = sorted(models.rglob("*")) if models else []
    for file in files:
        with suppress(OSError):
            key.append(f"{file} {file.stat().st_size} {file.stat().st_mtime_ns}")
    return folder() / f"relax-seeds-{hashlib.sha256(repr(key).encode()).hexdigest()[:12]}.json"


def _read(path: Path) -> list[Program] | None:
    """Return the cached seeds, or None if they are missing or damaged."""
    with suppress(OSError, RecursionError, msgspec.MsgspecError, InvalidProgram):
        programs = msgspec.json.decode(path.read_bytes(), type=list[Program])
        for program in programs:
            storage.check(program)
        return programs
    return None


def _import(models: Path | None) -> list[Program]:
    """Import the beginnings of generated ONNX graphs, until there are enough small programs."""
    notices.say("importing ONNX graphs as seeds for Relax, once")
    graphs = Stream(load_generator("high", "onnx").strategy(Selection(models=models)), 0, "seeds")
    programs: list[Program] = []
    with closing(tvm_process()) as tvm:
        for case in filter(None, map(graphs.case, range(_DRAWS))):
            reduction = format_of(case).cut(case)
            with suppress(HelperFailed):  # The stages for ONNX find what the importer gets wrong.
                if start := reduction.build(range(_MAX_NODES)):
                    data = tvm.call(
                        f"{__package__}.recording.cutting",
                        "imported",
                        format_of(start).encode(definition(start)),
                    )
                    program = msgspec.json.decode(data, type=Program)
                    if len(program.bindings) <= _MAX_BINDINGS:
                        programs.append(program)
            if len(programs) >= _WANTED:
                break
    return programs


def seeds(models: Path | None) -> list[Program]:
    """Return the seeds. `models` is the folder that the graphs take their slices of real models from."""
    path = _path(models)
    with making(path):
        if (programs := _read(path)) is None:
            programs = _import(models)
            with suppress(OSError):
                write_atomically(path, msgspec.json.encode(programs))
    return programs

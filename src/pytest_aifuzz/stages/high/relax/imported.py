"""Makes seeds of ONNX graphs with TVM's own importer. They are made once for each release, and cached."""

from __future__ import annotations

import sys
from contextlib import closing, suppress
from functools import partial
from importlib import metadata
from pathlib import Path

import msgspec

from ....core import notices
from ....core.case import definition
from ....core.errors import InvalidProgram
from ....core.files.cache import Entry, cached
from ....core.format import format_of
from ....core.settings import Selection
from ....programs import onnx, relax
from ....programs.relax import storage
from ....programs.relax.nodes import Program
from ....programs.tvm_process import tvm_process
from ....remote.helper import HelperFailed
from ... import load_generator
from ...draw import Stream
from .. import onnx as onnx_generator
from . import recording

_WANTED = 150
_DRAWS = 600
_MAX_NODES = 8
_MAX_BINDINGS = 20


def _versions(models: Path | None) -> list[str]:
    """Return the releases and the state of the models that the seeds depend on."""
    versions = [metadata.version(name) for name in ("pytest-aifuzz", "apache-tvm", "onnx")]
    files = sorted(models.rglob("*")) if models else []
    for file in files:
        with suppress(OSError):
            versions.append(f"{file} {file.stat().st_size} {file.stat().st_mtime_ns}")
    return versions


def _decode(data: bytes) -> list[Program]:
    programs = msgspec.json.decode(data, type=list[Program])
    for program in programs:
        storage.check(program)
    return programs


def _import(models: Path | None, reason: str) -> bytes:
    """Import the beginnings of generated ONNX graphs until there are enough small programs, and return those as JSON."""
    notices.say(f"importing ONNX graphs as seeds for Relax, {reason}")
    graphs = Stream(load_generator("high", "onnx").strategy(Selection(models=models)), 0, "seeds")
    programs: list[Program] = []
    with closing(tvm_process()) as tvm:
        for case in filter(None, map(graphs.case, range(_DRAWS))):
            reduction = format_of(case).cut(case)
            # The stages for ONNX find what the importer gets wrong.
            with suppress(HelperFailed, InvalidProgram):
                if start := reduction.build(range(_MAX_NODES)):
                    data = tvm.call(
                        f"{__package__}.recording.cutting",
                        "imported",
                        format_of(start).encode(definition(start)),
                    )
                    program = msgspec.json.decode(data, type=Program)
                    if len(program.bindings) <= _MAX_BINDINGS:
                        storage.check(program)
                        programs.append(program)
            if len(programs) >= _WANTED:
                break
    return msgspec.json.encode(programs)


def entry(models: Path | None) -> Entry:
    """Return where the seeds are cached. `models` is the folder that the graphs take their slices from."""
    code = [sys.modules[__name__], recording, onnx_generator, onnx, relax]
    return Entry("relax-seeds.json", _versions(models), code)


def seeds(models: Path | None) -> list[Program]:
    """Return the seeds, from the cache if it has them."""
    return cached(entry(models), make=partial(_import, models), decode=_decode)

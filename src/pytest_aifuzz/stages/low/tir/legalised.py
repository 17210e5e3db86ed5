"""Seeds that TVM has made itself, by legalising Relax operators. They are made once for each release, and cached."""

from __future__ import annotations

import hashlib
import random
from collections.abc import Iterator
from contextlib import closing, suppress
from importlib import metadata

import msgspec

from ....core import notices
from ....core.errors import InvalidProgram, Unevaluable
from ....core.files import write_atomically
from ....core.files.cache import folder, making
from ....programs.relax import calls
from ....programs.relax.registry import operators
from ....programs.tir import cases
from ....programs.tir.program import from_text
from ....programs.tvm_process import tvm_process
from ....remote.helper import HelperFailed
from .seed import TirSeed

_EACH = 2


def _kernels(program: bytes) -> list[str]:
    """Runs in a process of its own."""
    import tvm

    from ....programs.relax.builder import build
    from ....programs.relax.nodes import Program

    module = tvm.relax.transform.LegalizeOps()(build(msgspec.json.decode(program, type=Program)))
    return [
        function.script() for function in module.functions.values() if isinstance(function, tvm.tirx.PrimFunc)
    ]


def _make() -> Iterator[TirSeed]:
    notices.say("legalising Relax operators as seeds for TIR, once")
    rng = random.Random(0)
    with closing(tvm_process()) as tvm:
        for name in sorted(operators()):
            for number in range(_EACH):
                # Stage high finds what legalising gets wrong. Here a kernel need only have a meaning.
                with suppress(HelperFailed, InvalidProgram, Unevaluable):
                    for text in tvm.call(
                        __name__, _kernels.__name__, msgspec.json.encode(calls.draw(name, rng).program)
                    ):
                        cases.with_inputs(program := from_text(text), rng, "", thorough=True)
                        yield TirSeed(
                            name=f"legalised {name} {number + 1}",
                            operator=name,
                            source=program.source,
                            model="LegalizeOps",
                        )


def seeds() -> list[TirSeed]:
    key = repr([metadata.version(name) for name in ("pytest-aifuzz", "apache-tvm")])
    path = folder() / f"tir-seeds-{hashlib.sha256(key.encode()).hexdigest()[:12]}.json"
    with making(path):
        with suppress(OSError, RecursionError, msgspec.MsgspecError):
            return msgspec.json.decode(path.read_bytes(), type=list[TirSeed])
        made = list(_make())
        with suppress(OSError):
            write_atomically(path, msgspec.json.encode(made))
    return made

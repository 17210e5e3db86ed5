"""Seeds that TVM has made itself, by legalising Relax operators. They are made once for each release, and cached."""

from __future__ import annotations

import random
import sys
from collections.abc import Iterator
from contextlib import closing, suppress
from importlib import metadata

import msgspec

from ....core import notices
from ....core.errors import InvalidProgram, Unevaluable
from ....core.files.cache import Entry, cached
from ....programs import relax, tir, tvmscript
from ....programs.relax import calls
from ....programs.relax.registry import operators
from ....programs.tir import cases
from ....programs.tir.program import from_text
from ....programs.tvm_process import tvm_process
from ....remote.helper import HelperFailed, HelperProcess
from . import seed
from .seed import TirSeed

_CALLS_PER_OPERATOR = 2


def _kernels(program: bytes) -> list[str]:
    """In the helper process: return the kernels that TVM legalises a Relax program to, as TVMScript."""
    import tvm

    from ....programs.relax.builder import build
    from ....programs.relax.nodes import Program

    module = tvm.relax.transform.LegalizeOps()(build(msgspec.json.decode(program, type=Program)))
    return [
        function.script() for function in module.functions.values() if isinstance(function, tvm.tirx.PrimFunc)
    ]


def _seeds_of(operator: str, number: int, tvm: HelperProcess, rng: random.Random) -> Iterator[TirSeed]:
    """Draw one call of an operator, and yield its kernels until one has no inputs on which it is defined."""
    call = msgspec.json.encode(calls.draw(operator, rng).program)
    for text in tvm.call(__name__, _kernels.__name__, call):
        program = from_text(text)
        cases.with_inputs(program, rng, "", thorough=True)
        yield TirSeed(
            name=f"legalised {operator} {number}",
            operator=operator,
            source=program.source,
            model="LegalizeOps",
        )


def _make(reason: str) -> bytes:
    """Legalise a few calls of every operator, and return the seeds as JSON."""
    notices.say(f"legalising Relax operators as seeds for TIR, {reason}")
    rng = random.Random(0)
    made = []
    with closing(tvm_process()) as tvm:
        for operator in sorted(operators()):
            for number in range(1, _CALLS_PER_OPERATOR + 1):
                # Stage high finds what legalising gets wrong. Here a kernel need only have a meaning.
                with suppress(HelperFailed, InvalidProgram, Unevaluable):
                    for kernel in _seeds_of(operator, number, tvm, rng):
                        made.append(kernel)
    return msgspec.json.encode(made)


def entry() -> Entry:
    """Return where the seeds are cached."""
    versions = [metadata.version(name) for name in ("pytest-aifuzz", "apache-tvm")]
    return Entry("tir-seeds.json", versions, [sys.modules[__name__], seed, relax, tir, tvmscript])


def seeds() -> list[TirSeed]:
    """Return the seeds, from the cache if it has them."""
    return cached(entry(), make=_make, decode=msgspec.json.Decoder(list[TirSeed]).decode)

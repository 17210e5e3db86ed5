"""Runs calls with their own library. Importing this imports torch.

A `program` is an encoded call or, for what a user's pass returned, a model. Arguments and results are
plain data, because the functions may run in another process.
"""

from __future__ import annotations

import contextlib
import functools
import io
import traceback
import warnings
from collections.abc import Iterator
from typing import Any

import msgspec
import numpy as np
import torch
from msgspec.structs import replace

from ...core.case import Array
from ...core.errors import HarnessError, InvalidProgram
from ...core.messages import headline
from ..torch import aten, jitter, undefined
from ..torch.values import to_numpy
from .call import Call, Output
from .library import LibraryError, build, library, screen

_MAX_OUTPUT_ELEMENTS = 2**20
_MAX_OUTPUTS = 32

Inputs = dict[str, Array]


def _is_ours(error: Exception) -> bool:
    """Our dispatch modes run inside the library's call. Only their own calls of `func` are the library's."""
    last = traceback.extract_tb(error.__traceback__)[-1]
    return last.filename in (undefined.__file__, jitter.__file__, aten.__file__) and "func(" not in (
        last.line or ""
    )


@contextlib.contextmanager
def _in_library(seed: int = 0) -> Iterator[None]:
    with warnings.catch_warnings(action="ignore"), torch.no_grad(), torch.random.fork_rng(devices=()):
        torch.default_generator.manual_seed(seed)
        try:
            yield
        except (InvalidProgram, HarnessError, LibraryError):
            raise
        except Exception as error:
            if _is_ours(error):
                raise
            # The outer errors only say at which step it happened.
            cause: BaseException = error
            while cause.__cause__:
                cause = cause.__cause__
            raise LibraryError(headline(cause)) from error


@functools.lru_cache(maxsize=2)
def _built(program: bytes) -> Any:
    with _in_library():
        return build(msgspec.json.decode(program, type=Call))


def _run(name: str, program: Any, inputs: Inputs, mode: Any = None, seed: int = 0) -> list[Array]:
    model = _built(program) if isinstance(program, bytes) else program
    tensors = [torch.from_numpy(x.copy()) for x in inputs.values()]
    with _in_library(seed), mode or contextlib.nullcontext():
        result = library(name).invoke(model, tensors)
    with _in_library():
        return to_numpy(result)


def validate(name: str, program: bytes, inputs: Inputs) -> None:
    screen(msgspec.json.decode(program, type=Call))


def evaluate(name: str, program: Any, inputs: Inputs) -> list[Array]:
    return _run(name, program, inputs)


def _outputs(result: Any, path: tuple[int, ...] = ()) -> Iterator[Output]:
    if isinstance(result, torch.Tensor):
        yield Output(
            path, "complex" if result.is_complex() else "bfloat16" * (result.dtype == torch.bfloat16)
        )
    elif isinstance(result, list | tuple):
        for index, item in enumerate(result):
            yield from _outputs(item, (*path, index))
    elif result is not None:
        raise InvalidProgram(f"it returns {type(result).__name__}, and no tensor")


def try_out(name: str, program: bytes, inputs: Inputs) -> tuple[bytes, list[Array]]:
    """The call, with what a torch template must know of its results and writes, and its outputs."""
    call = msgspec.json.decode(program, type=Call)
    if name == "torch":
        with _in_library():
            model = build(replace(call, outputs=None))
            tensors = {key: torch.from_numpy(x.copy()) for key, x in inputs.items()}
            watched = tensors | dict(model.named_buffers(recurse=False))
            before = {key: (x._version, x.clone()) for key, x in watched.items()}
            found = list(_outputs(model(*tensors.values())))
            written = {
                key
                for key, (version, x) in before.items()
                if watched[key]._version != version or watched[key].numpy().tobytes() != x.numpy().tobytes()
            }
        kept = [output for output in found if output in (call.outputs or ())] or found
        described = {key: replace(t, written=t.written or key in written) for key, t in call.tensors.items()}
        program = msgspec.json.encode(replace(call, outputs=kept, tensors=described))
    outputs = _run(name, program, inputs)
    if not 0 < len(outputs) <= _MAX_OUTPUTS or sum(y.size for y in outputs) > _MAX_OUTPUT_ELEMENTS:
        raise InvalidProgram("it has no outputs, or too many")
    return program, outputs


def why_undefined(name: str, program: Any, inputs: Inputs) -> tuple[list[str], bool]:
    """For each output why it has no single right answer, and whether unsigned arithmetic wraps."""
    watch, other = undefined.Watch(filler=1), undefined.Watch(filler=0)
    outputs, again = _run(name, program, inputs, watch), _run(name, program, inputs, other, seed=1)
    reasons = [
        watch.reason
        or (watch.tie if y.dtype.kind in "iu" else "")
        or ("it is random, or never written" if y.tobytes() != z.tobytes() else "")
        for y, z in zip(outputs, again, strict=True)
    ]
    return reasons, watch.wraps


def jittered(
    name: str, program: Any, inputs: Inputs, run: int, amplitude: float, single: bool
) -> list[Array]:
    try:
        outputs = _run(name, program, inputs, jitter.Noise(run, amplitude, single))
    except LibraryError:  # The noise took a value out of the operator's domain.
        return []
    return [jitter.unsettled(y, np.random.default_rng(run)) for y in outputs]


def parts(name: str, program: Any, inputs: Inputs) -> list[tuple[bytes, Inputs]]:
    recorder = aten.Recorder()
    _run(name, program, inputs, recorder)
    return [(msgspec.json.encode(call), arrays) for call, arrays in recorder.calls]


def to_onnx(name: str, program: Any, inputs: Inputs) -> bytes:
    with _in_library(), contextlib.redirect_stdout(io.StringIO()):
        model = build(msgspec.json.decode(program, type=Call)) if isinstance(program, bytes) else program
        return library(name).to_onnx(model, inputs)

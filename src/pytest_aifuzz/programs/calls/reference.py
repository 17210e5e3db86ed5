"""Runs calls with their own library. torch is imported only once one of these functions is called.

A `program` is an encoded call or, for what a user's pass returned, a model. Arguments and results are
plain data, because `helper.ask` may run the functions in another process.
"""

from __future__ import annotations

import contextlib
import functools
import io
import traceback
import warnings
from collections.abc import Iterator
from types import ModuleType
from typing import Any

import msgspec
import numpy as np
from msgspec.structs import replace

from ...core.case import Array
from ...core.errors import HarnessError, InvalidProgram
from ...core.messages import headline
from .call import Call, Output
from .library import LibraryError, adapter_of, build, screen

_MAX_OUTPUT_ELEMENTS = 2**20
_MAX_OUTPUTS = 32

Inputs = dict[str, Array]


def load() -> list[ModuleType]:
    """Import torch, and return our modules that hook into its dispatcher."""
    from ..torch import aten, jitter, undefined

    return [aten, jitter, undefined]


def _is_ours(error: Exception) -> bool:
    """Return whether an error has started in one of our dispatch modes, which run inside the library's call.

    They call the operators themselves through `semantics.run_operator`, so an operator's error never starts there.
    """
    last = traceback.extract_tb(error.__traceback__)[-1]
    return any(last.filename == module.__file__ for module in load())


@contextlib.contextmanager
def in_library(seed: int = 0) -> Iterator[None]:
    """Run a block quietly and reproducibly, and turn the library's errors in it into `LibraryError`."""
    import torch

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
    with in_library():
        return build(msgspec.json.decode(program, type=Call))


def _run(library: str, program: Any, inputs: Inputs, mode: Any = None, seed: int = 0) -> list[Array]:
    """Return the outputs of a run, under one of torch's dispatch modes if `mode` is given."""
    import torch

    from ..torch.values import to_numpy

    model = _built(program) if isinstance(program, bytes) else program
    tensors = [torch.from_numpy(x.copy()) for x in inputs.values()]
    with in_library(seed), mode or contextlib.nullcontext():
        result = adapter_of(library).invoke(model, tensors)
    with in_library():
        return to_numpy(result)


def validate(library: str, program: bytes, inputs: Inputs) -> None:
    """Raise `InvalidProgram` unless the call names only operators that may be run."""
    screen(msgspec.json.decode(program, type=Call))


def evaluate(library: str, program: Any, inputs: Inputs) -> list[Array]:
    """Return the outputs that the library itself computes."""
    return _run(library, program, inputs)


def try_out(library: str, program: bytes, inputs: Inputs) -> tuple[bytes, list[Array]]:
    """Run a call for the first time. Return it, completed with what the run has shown, and its outputs."""
    if library == "torch":
        program = msgspec.json.encode(_with_effects(msgspec.json.decode(program, type=Call), inputs))
    outputs = _run(library, program, inputs)
    if not 0 < len(outputs) <= _MAX_OUTPUTS or sum(y.size for y in outputs) > _MAX_OUTPUT_ELEMENTS:
        raise InvalidProgram("it has no outputs, or too many")
    return program, outputs


def _with_effects(call: Call, inputs: Inputs) -> Call:
    """Return a torch call that says where the tensors in its result are, and which operands it writes to."""
    import torch

    with in_library():
        model = build(replace(call, outputs=None))
        tensors = {name: torch.from_numpy(x.copy()) for name, x in inputs.items()}
        watched = tensors | dict(model.named_buffers(recurse=False))
        before = {name: (x._version, x.clone()) for name, x in watched.items()}
        found = list(_outputs(model(*tensors.values())))
        written = {
            name
            for name, (version, x) in before.items()
            if watched[name]._version != version or watched[name].numpy().tobytes() != x.numpy().tobytes()
        }
    kept = [output for output in found if output in (call.outputs or ())] or found
    described = {name: replace(t, written=t.written or name in written) for name, t in call.tensors.items()}
    return replace(call, outputs=kept, tensors=described)


def _outputs(result: Any, path: tuple[int, ...] = ()) -> Iterator[Output]:
    """Yield each tensor's place in a result, however nested."""
    import torch

    if isinstance(result, torch.Tensor):
        if result.is_complex():
            yield Output(path, "complex")
        else:
            yield Output(path, "bfloat16" if result.dtype == torch.bfloat16 else "")
    elif isinstance(result, list | tuple):
        for index, item in enumerate(result):
            yield from _outputs(item, (*path, index))
    elif result is not None:
        raise InvalidProgram(f"it returns {type(result).__name__}, and no tensor")


def why_undefined(library: str, program: Any, inputs: Inputs) -> tuple[list[str], bool]:
    """Return for each output why it has no single right answer, and whether unsigned arithmetic wraps."""
    from ..torch.undefined import UndefinedDetector

    detector = UndefinedDetector(filler=1)
    outputs = _run(library, program, inputs, detector)
    again = _run(library, program, inputs, UndefinedDetector(filler=0), seed=1)

    def reason(y: Array, second: Array) -> str:
        if detector.reason:
            return detector.reason
        if detector.tie and y.dtype.kind in "iu":
            return detector.tie
        return "it is random, or never written" if y.tobytes() != second.tobytes() else ""

    return [reason(y, second) for y, second in zip(outputs, again, strict=True)], detector.wraps


def reads_unwritten(library: str, program: Any, inputs: Inputs) -> bool:
    """Say whether the outputs depend on memory that nothing has written."""
    from ..torch.undefined import UndefinedDetector

    ones, zeros = (_run(library, program, inputs, UndefinedDetector(filler)) for filler in (1, 0))
    return any(y.tobytes() != other.tobytes() for y, other in zip(ones, zeros, strict=True))


def jittered(
    library: str, program: Any, inputs: Inputs, run: int, amplitude: float, single: bool
) -> list[Array]:
    """Return the outputs of a run with rounding noise, or none if the noise has left an operator's domain."""
    from ..torch import jitter

    try:
        outputs = _run(library, program, inputs, jitter.RoundingNoise(run, amplitude, single))
    except LibraryError:
        return []
    return [jitter.unsettled(y, np.random.default_rng(run)) for y in outputs]


def aten_calls(library: str, program: Any, inputs: Inputs) -> list[tuple[bytes, Inputs]]:
    """Return the ATen operators that a run calls, each as an encoded call with the values of its tensors."""
    from ..torch.aten import AtenRecorder

    recorder = AtenRecorder()
    _run(library, program, inputs, recorder)
    return [(msgspec.json.encode(call), arrays) for call, arrays in recorder.calls]


def to_onnx(library: str, program: Any, inputs: Inputs) -> bytes:
    """Return the model as the library exports it to ONNX."""
    with in_library(), contextlib.redirect_stdout(io.StringIO()):
        model = build(msgspec.json.decode(program, type=Call)) if isinstance(program, bytes) else program
        return adapter_of(library).to_onnx(model, inputs)

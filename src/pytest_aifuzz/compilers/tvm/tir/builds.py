"""Builds and runs a scheduled TIR module.

These functions go into reproducers and to other interpreters, so they must work with every supported release of TVM.
"""

from __future__ import annotations

import subprocess
import tempfile
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from ....core.case import Array
from ....programs.tvmscript.answers import WrongAnswer
from .threads import on_threads

#: The name, shape and dtype of each parameter, and whether it is an output. A shape of None means a number.
Buffers = Sequence[Sequence[Any]]
#: The byte that fills an output before the run.
SENTINEL = 64
#: How many elements follow each buffer, to show a write past its end.
_GUARD = 64


def built(
    module: Any,
    target: Any,
    pipeline: str = "default",
    passes: Iterable[str] = (),
    config: Mapping[str, Any] | None = None,
    disabled: Sequence[str] = (),
    instruments: Sequence[Any] = (),
) -> Any:
    """Run `passes` by hand, and then build the module with one of TVM's pipelines."""
    import tvm

    with tvm.transform.PassContext(
        config=config, disabled_pass=list(disabled), instruments=list(instruments)
    ):
        for name in passes:
            with tvm.target.Target(target):
                make = getattr(tvm.s_tir.transform, name, None) or getattr(tvm.tirx.transform, name)
                module = make()(module)
        return tvm.tirx.build(module, target, pipeline)


def filled(buffers: Buffers, inputs: Mapping[str, Array]) -> list[Array]:
    """Return a flat array for each buffer. A sentinel fills the outputs, and some elements past each end."""
    arrays = []
    for name, shape, dtype, _ in buffers:
        if not hasattr(np, dtype) and dtype != "bool":
            __import__("ml_dtypes")
        size = int(np.prod(shape or ()))
        byte = 1 if dtype == "bool" else SENTINEL
        array = np.full((size + _GUARD) * np.dtype(dtype).itemsize, byte, "uint8").view(dtype)
        if name in inputs:
            array[:size] = inputs[name].ravel()
        arrays.append(array)
    return arrays


def results(buffers: Buffers, before: Sequence[Array], after: Sequence[Array]) -> list[Array]:
    """Return the outputs of a run. Raises `WrongAnswer` if anything else has changed."""
    outputs = []
    for (name, shape, _, is_output), old, new in zip(buffers, before, after, strict=True):
        writable = int(np.prod(shape or ())) if is_output else 0
        if old[writable:].tobytes() != new[writable:].tobytes():
            raise WrongAnswer(f"it writes outside its outputs\n{name} has changed where it must not")
        if is_output:
            outputs.append(new[:writable].reshape(shape))
    return outputs


def launched(
    library: Any, buffers: Buffers, inputs: Mapping[str, Array], device: str = "cpu", threads: int = 1
) -> Callable[[], list[Array]]:
    """Run `main` of a library, and return a function that reads its outputs."""
    import tvm

    before = filled(buffers, inputs)
    tensors = [tvm.runtime.tensor(array, tvm.device(device)) for array in before]
    arguments = [
        array[0].item() if shape is None else tensor._create_view(shape)
        for (_, shape, _, _), array, tensor in zip(buffers, before, tensors, strict=True)
    ]
    with on_threads(threads):
        library["main"](*arguments)
    return lambda: results(buffers, before, [tensor.numpy() for tensor in tensors])


def executed(library: Any, buffers: Buffers, inputs: Mapping[str, Array], device: str = "cpu") -> list[Array]:
    """Run `main` of a library on one thread, and return its outputs."""
    return launched(library, buffers, inputs, device)()


def executor(library: Any, layouts: Sequence[Buffers], threads: int) -> Any:
    """Return the function with which `run_in_turn` runs `main`. `layouts` has the buffers for each size of inputs."""

    def execute(inputs: Mapping[str, Array]) -> Callable[[], list[Array]]:
        def fit(buffers: Buffers) -> bool:
            return all(inputs[name].shape == (shape or ()) for name, shape, _, _ in buffers if name in inputs)

        return launched(library, next(filter(fit, layouts)), inputs, threads=threads)

    return execute


def through_c(library: Any) -> Any:
    """Compile the C source of a library, and load the result."""
    import tvm

    with tempfile.TemporaryDirectory() as folder:
        try:
            library.export_library(f"{folder}/kernel.so", options=["-O0", "-w"])
        except RuntimeError as error:
            first = str(error).partition(" error: ")[2].partition("\n")[0].partition(";")[0]
            first = first.replace("\u2018", "'").replace("\u2019", "'")
            raise RuntimeError(f"the C compiler refuses the source: {first}\n{error}") from None
        return tvm.runtime.load_module(f"{folder}/kernel.so")


def through_nvcc(source: str) -> None:
    """Raise `RuntimeError` if nvcc refuses the CUDA source."""
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "kernel.cu").write_text(source)
        command = ["nvcc", "-w", "-arch=sm_89", "-cubin", "kernel.cu"]
        run = subprocess.run(command, cwd=folder, capture_output=True, text=True)
    if run.returncode:
        first = next((line for line in run.stderr.splitlines() if "error" in line), run.stderr)
        raise RuntimeError(
            f"nvcc refuses the source: {first.partition('error')[2].strip(' :')}\n{run.stderr}"
        )

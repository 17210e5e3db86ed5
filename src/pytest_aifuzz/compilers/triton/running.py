"""The two ways to run a kernel: in the model, and on a GPU. The code stands alone."""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping
from typing import Any

import numpy as np

from ...core.case import Array
from ...programs.triton.targets import SHARED_MEMORY
from .compiling import compile_kernel, load_kernel, options_of
from .model.machine import Machine
from .stepping import stepping

_TENSOR_MEMORY_COLUMNS = 512
_AMD_OPTIONS = ("kpack", "matrix_instr_nonkdim", "waves_per_eu")


def run_in_model(
    text: str,
    inputs: Mapping[str, Array],
    disabled: Collection[str],
    fired: list[str],
    enter: Callable[[str], None],
) -> list[Array]:
    """Compile a kernel's file for its target, and run that on the CPU. `enter` is told of each phase."""
    import triton

    kernel, launch = load_kernel(text)
    enter("compile")
    with stepping(disabled, fired):
        compiled = compile_kernel(kernel, launch)
    limit = SHARED_MEMORY[launch["target"]]
    if compiled.metadata.shared > limit:
        raise triton.OutOfResources(compiled.metadata.shared, limit, "shared memory")
    if (columns := getattr(compiled.metadata, "tmem_size", 0) or 0) > _TENSOR_MEMORY_COLUMNS:
        raise triton.OutOfResources(columns, _TENSOR_MEMORY_COLUMNS, "tensor memory")
    enter("translate")
    machine = Machine(compiled, launch, inputs)
    enter("run")
    return machine.run()


def on_device(x: Array, is_unaligned: bool, device: str) -> Any:
    """Return a buffer as a tensor of torch, which may start one element after an aligned address."""
    import torch

    padded = np.concatenate([x[:1], x]) if is_unaligned else x.copy()
    return (
        torch.from_numpy(padded.view(np.uint8))
        .to(device)
        .view(getattr(torch, x.dtype.name))[int(is_unaligned) :]
    )


def run_on_gpu(
    text: str,
    inputs: Mapping[str, Array],
    disabled: Collection[str],
    fired: list[str],
    enter: Callable[[str], None],
    device: str = "cuda",
) -> list[Array]:
    """Launch a kernel as its user would, on the GPU that is there, whatever its own target is."""
    import tempfile

    import torch
    import triton

    kernel, launch = load_kernel(text)
    tensors = {name: on_device(x, name in launch.get("unaligned", ()), device) for name, x in inputs.items()}
    foreign = ("num_ctas", *(() if torch.version.hip else _AMD_OPTIONS))
    options = {name: value for name, value in options_of(launch).items() if name not in foreign}
    triton.set_allocator(lambda size, alignment, stream: torch.empty(size, dtype=torch.int8, device=device))
    enter("compile")
    with stepping(disabled, fired), tempfile.TemporaryDirectory() as folder, triton.knobs.cache.scope():
        triton.knobs.cache.dir = folder
        kernel[tuple(launch["grid"])](**tensors, **launch.get("values", {}), **options)
    enter("run")
    return [
        tensors[name].cpu().view(torch.uint8).numpy().view(inputs[name].dtype) for name in launch["outputs"]
    ]

"""Runs OpenCL kernels on the processor, with PoCL. These functions go into reproducers.

TVM's wheel has no OpenCL runtime, so the launches are read from the text of the host's function.
"""

from __future__ import annotations

import os
import re
from collections.abc import Mapping
from typing import Any

import numpy as np

from ....core.case import Array
from .builds import SENTINEL, Buffers, filled, results

#: The size of a buffer that the host allocates for its kernels.
_WORKSPACE_BYTES = 2**22


def keeping_host(texts: list[str]) -> Any:
    """Return an instrument that appends the host's function to `texts`, as it is once the kernels have left it."""
    import tvm

    @tvm.instrument.pass_instrument
    class KeepHost:
        def run_after_pass(self, module: Any, info: Any) -> None:
            if info.name.endswith("SplitHostDevice"):
                texts.append(module["main"].script())

    return KeepHost()


def on_pocl(library: Any, host: str, buffers: Buffers, inputs: Mapping[str, Array]) -> list[Array]:
    """Launch the kernels of `library` as the function `host` would, and return the outputs."""
    os.environ.update(POCL_KERNEL_CACHE="0", PYOPENCL_NO_CACHE="1", POCL_WORK_GROUP_SPECIALIZATION="0")
    import pyopencl as cl

    launches = _launches(host)
    context = cl.Context(next(p for p in cl.get_platforms() if "Portable" in p.name).get_devices()[:1])
    queue, before = cl.CommandQueue(context), filled(buffers, inputs)
    flags = cl.mem_flags.READ_WRITE | cl.mem_flags.COPY_HOST_PTR
    memory = {
        b[0]: cl.Buffer(context, flags, hostbuf=x.view("uint8")) for b, x in zip(buffers, before, strict=True)
    }
    program = _opencl_program(context, library.imports[0].inspect_source())
    for kernel, arguments, tags in launches:
        names = _buffer_names(arguments, host)
        for name in names:
            if name not in memory:
                memory[name] = cl.Buffer(context, flags, hostbuf=np.full(_WORKSPACE_BYTES, SENTINEL, "uint8"))
        total, local = _work_sizes(arguments.split(", ")[len(names) :], tags)
        cl.Kernel(program, kernel)(queue, total, local, *(memory[name] for name in names))
    after = [array.copy() for array in before]
    for buffer, array in zip(buffers, after, strict=True):
        cl.enqueue_copy(queue, array.view("uint8"), memory[buffer[0]])
    return results(buffers, before, after)


def _launches(host: str) -> list[tuple[str, str, str]]:
    """Return the kernel of each launch, and the texts of its arguments and of its thread tags."""
    calls = re.findall(r'(?m)^    T\.call_ffi_kernel\("(\w+)", (.*?), launch_params=\[(.*?)\]', host)
    arguments = [word for _, words, _ in calls for word in words.split(", ")]
    plain = all(re.fullmatch(r"\w+\.data|\d+|T\.int64\(\d+\)", word) for word in arguments)
    if not (calls and plain) or len(calls) != host.count("call_ffi_kernel") or "dyn_shared" in host:
        raise NotImplementedError("only kernels that are launched once, with constant sizes, are run")
    return calls


def _opencl_program(context: Any, source: str) -> Any:
    """Compile the kernels. Raises `RuntimeError` if PoCL refuses them."""
    import pyopencl as cl

    if "half" in source and "cl_khr_fp16" not in context.devices[0].extensions:
        raise NotImplementedError("this PoCL has no float16")
    try:
        return cl.Program(context, source).build(["-w"])
    except cl.RuntimeError as error:
        first = re.search(r"error: (?:\S+:\d+: )?(.*)", str(error))
        raise RuntimeError(f"PoCL refuses the source: {first and first[1]}\n{error}") from None


def _buffer_names(arguments: str, host: str) -> list[str]:
    """Return the buffers that own the memory of a launch's arguments, which may be views."""
    views = dict(
        re.findall(r"(?m)^    (\w+)(?::.*?)? = (?:T\.decl_buffer\(.*data=)?(\w+)\.(?:data|view)", host)
    )
    names = []
    for name in re.findall(r"(\w+)\.data", arguments):
        while name in views:
            name = views[name]
        names.append(name)
    return names


def _work_sizes(extents: list[str], tags: str) -> tuple[list[int], list[int]]:
    """Return the global and the local size of a launch, from the extent of each of its thread tags."""
    numbers = [int(word.removeprefix("T.int64(").rstrip(")")) for word in extents]
    sizes = dict(zip(re.findall(r"[\w.]+", tags), numbers, strict=True))
    local = [sizes.get(f"threadIdx.{axis}", 1) for axis in "xyz"]
    return [sizes.get(f"blockIdx.{axis}", 1) * size for axis, size in zip("xyz", local, strict=True)], local

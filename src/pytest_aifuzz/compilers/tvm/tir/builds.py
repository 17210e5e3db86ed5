"""Builds and runs a scheduled TIR module. Each function stands alone, because its source goes into reproducers.

`buffers` has the name, shape and dtype of each parameter, and whether it is an output. A shape of None is a number.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from ....core.case import Array

Buffers = Sequence[Sequence[Any]]


def after_passes(module: Any, target: Any, names: Sequence[str]) -> Any:
    import tvm

    with tvm.target.Target(target):
        for name in names:
            module = (getattr(tvm.s_tir.transform, name, None) or getattr(tvm.tirx.transform, name))()(module)
    return module


def filled(buffers: Buffers, inputs: Mapping[str, Array]) -> list[Array]:
    """Outputs start as a sentinel. More of it follows each buffer, to show a write past the end."""
    import numpy as np

    arrays = []
    for name, shape, dtype, _ in buffers:
        if not hasattr(np, dtype) and dtype != "bool":
            __import__("ml_dtypes")
        size = int(np.prod(shape or ()))
        array = np.full((size + 64) * np.dtype(dtype).itemsize, 1 if dtype == "bool" else 64, "uint8").view(
            dtype
        )
        if name in inputs:
            array[:size] = inputs[name].ravel()
        arrays.append(array)
    return arrays


def results(buffers: Buffers, before: Sequence[Array], after: Sequence[Array]) -> list[Array]:
    import numpy as np

    outputs = []
    for (name, shape, _, written), old, new in zip(buffers, before, after, strict=True):
        size = int(np.prod(shape or ())) * written
        if old[size:].tobytes() != new[size:].tobytes():
            raise AssertionError(f"it writes outside its outputs\n{name} has changed where it must not")
        if written:
            outputs.append(new[:size].reshape(shape))
    return outputs


def executed(library: Any, buffers: Buffers, inputs: Mapping[str, Array], device: str = "cpu") -> list[Array]:
    import tvm

    before = filled(buffers, inputs)
    tensors = [tvm.runtime.tensor(array, tvm.device(device)) for array in before]
    library["main"](
        *(
            array[0].item() if shape is None else tensor._create_view(shape)
            for (_, shape, _, _), array, tensor in zip(buffers, before, tensors, strict=True)
        )
    )
    return results(buffers, before, [tensor.numpy() for tensor in tensors])


def through_c(library: Any) -> Any:
    import tempfile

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
    import pathlib
    import subprocess
    import tempfile

    with tempfile.TemporaryDirectory() as folder:
        pathlib.Path(folder, "kernel.cu").write_text(source)
        command = ["nvcc", "-w", "-arch=sm_89", "-cubin", "kernel.cu"]
        run = subprocess.run(command, cwd=folder, capture_output=True, text=True)
    if run.returncode:
        first = next((line for line in run.stderr.splitlines() if "error" in line), run.stderr)
        raise RuntimeError(
            f"nvcc refuses the source: {first.partition('error')[2].strip(' :')}\n{run.stderr}"
        )


def launches(texts: list[str]) -> Any:
    """An instrument that appends the host's function, as it is once the kernels have left it."""
    import tvm

    @tvm.instrument.pass_instrument
    class Keep:
        def run_after_pass(self, module: Any, info: Any) -> None:
            if info.name.endswith("SplitHostDevice"):
                texts.append(module["main"].script())

    return Keep()


def on_pocl(library: Any, host: str, buffers: Buffers, inputs: Mapping[str, Array]) -> list[Array]:
    """TVM's wheel has no OpenCL runtime, so this launches the kernels that `host` would."""
    import os
    import re

    import numpy as np

    os.environ.update(POCL_KERNEL_CACHE="0", PYOPENCL_NO_CACHE="1", POCL_WORK_GROUP_SPECIALIZATION="0")
    import pyopencl as cl

    calls = re.findall(r'(?m)^    T\.call_ffi_kernel\("(\w+)", (.*?), launch_params=\[(.*?)\]', host)
    arguments = [word for _, words, _ in calls for word in words.split(", ")]
    plain = all(re.fullmatch(r"\w+\.data|\d+|T\.int64\(\d+\)", word) for word in arguments)
    if not (calls and plain) or len(calls) != host.count("call_ffi_kernel") or "dyn_shared" in host:
        raise NotImplementedError("only kernels that are launched once, with constant sizes, are run")
    context = cl.Context(next(p for p in cl.get_platforms() if "Portable" in p.name).get_devices()[:1])
    queue, before = cl.CommandQueue(context), filled(buffers, inputs)
    flags = cl.mem_flags.READ_WRITE | cl.mem_flags.COPY_HOST_PTR
    memory = {
        b[0]: cl.Buffer(context, flags, hostbuf=x.view("uint8")) for b, x in zip(buffers, before, strict=True)
    }
    views = dict(
        re.findall(r"(?m)^    (\w+)(?::.*?)? = (?:T\.decl_buffer\(.*data=)?(\w+)\.(?:data|view)", host)
    )
    source = library.imports[0].inspect_source()
    if "half" in source and "cl_khr_fp16" not in context.devices[0].extensions:
        raise NotImplementedError("this PoCL has no float16")
    try:
        program = cl.Program(context, source).build(["-w"])
    except cl.RuntimeError as error:
        first = re.search(r"error: (?:\S+:\d+: )?(.*)", str(error))
        raise RuntimeError(f"PoCL refuses the source: {first and first[1]}\n{error}") from None
    for name, words, tags in calls:
        pointers = []
        for buffer in re.findall(r"(\w+)\.data", words):
            while buffer in views:
                buffer = views[buffer]
            if buffer not in memory:
                memory[buffer] = cl.Buffer(context, flags, hostbuf=np.full(2**22, 64, "uint8"))
            pointers.append(memory[buffer])
        extents = [
            int(word.removeprefix("T.int64(").rstrip(")")) for word in words.split(", ")[len(pointers) :]
        ]
        sizes = dict(zip(re.findall(r"[\w.]+", tags), extents, strict=True))
        local = [sizes.get(f"threadIdx.{axis}", 1) for axis in "xyz"]
        total = [sizes.get(f"blockIdx.{axis}", 1) * size for axis, size in zip("xyz", local, strict=True)]
        cl.Kernel(program, name)(queue, total, local, *pointers)
    after = [array.copy() for array in before]
    for buffer, array in zip(buffers, after, strict=True):
        cl.enqueue_copy(queue, array.view("uint8"), memory[buffer[0]])
    return results(buffers, before, after)


def unsound(sch: Any, gpu: bool) -> str:
    """Why the schedule is its author's mistake, of a kind that TVM does not promise to notice, or ""."""
    users: dict[Any, list[tuple[Any, list[tuple[Any, str]], bool]]] = {}
    blocks = list(sch.get_child_blocks(sch.get_sblock("root"))) if "sblock" in sch.mod.script() else []
    tags: dict[Any, set[str]] = {}
    extents: dict[tuple[Any, str], str] = {}
    for block in blocks:
        loops = [sch.get(loop) for loop in sch.get_loops(block)]
        bound = [
            (loop, str(loop.thread_binding.thread_tag)) for loop in loops if loop.thread_binding is not None
        ]
        threads = [(loop, tag) for loop, tag in bound if not tag.startswith("vthread")]
        if bool(threads) != gpu:
            return "a block runs on no thread of the GPU" if gpu else "a loop is bound to a thread of a GPU"
        if any(
            extents.setdefault((loops[0], tag), str(loop.extent)) != str(loop.extent) for loop, tag in threads
        ):
            return "the loops of one thread have different extents"
        node = sch.get(block)
        for region in (*node.reads, *node.writes) if gpu else ():
            users.setdefault(region.source, []).append((loops[0], bound, region in list(node.writes)))
        scopes = {region.source.scope() for region in node.writes}
        if len({tag for _, tag in threads}) < len(threads) and scopes & {"global", "local"}:
            return "two nested loops are bound to one thread"
        own = {tag for _, tag in threads}
        if gpu and scopes == {"global"} and tags.setdefault(loops[0], own) != own:
            return "some threads of a kernel repeat the work of others"
        if gpu and any("shared" in scope for scope in scopes) and any(v.iter_type for v in node.iter_vars):
            return "threads reduce into shared memory"
    for buffer, uses in users.items():
        scope = buffer.scope()
        owners = {
            (
                kernel,
                *(loop for loop, tag in bound if scope in ("global", "local") or tag.startswith("block")),
            )
            for kernel, bound, _ in uses
        }
        if scope != "global" and len(owners) > 1:
            return f"a buffer in {scope} memory is used by threads that do not share it"
        written = any(writes for _, _, writes in uses)
        if scope == "global" and written and len(owners) > len({kernel for kernel, _, _ in uses}):
            return "threads of one kernel exchange values through global memory"
        if scope == "global" and buffer not in list(sch.mod["main"].params) and len(owners) == 1:
            return "a kernel allocates global memory"
    return ""

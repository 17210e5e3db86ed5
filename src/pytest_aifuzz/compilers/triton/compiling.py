"""Compiles a kernel for a GPU that need not be there, as a launch on that GPU would. The code stands alone."""

from __future__ import annotations

import linecache
import tempfile
from collections.abc import Mapping
from typing import Any

from ...programs.triton.targets import warp_size

KERNEL_FILE = "<kernel.py>"
_ALIGNMENT = 16


def load_kernel(text: str) -> tuple[Any, dict[str, Any]]:
    """Execute the screened file of a kernel, and return its last `@triton.jit` function and its launch."""
    import triton

    linecache.cache[KERNEL_FILE] = (len(text), None, text.splitlines(True), KERNEL_FILE)
    scope: dict[str, Any] = {"__name__": "kernel"}
    exec(compile(text, KERNEL_FILE, "exec"), scope)
    kernels = [each for each in scope.values() if isinstance(each, triton.KernelInterface)]
    return kernels[-1], scope["LAUNCH"]


def specialisation(parameters: Mapping[str, bool], launch: Mapping[str, Any]) -> dict[str, Any]:
    """Return the arguments of `ASTSource` that a launch would derive. `parameters` says which are `tl.constexpr`."""
    signature, constexprs, attrs = {}, {}, {}
    for place, (name, is_constexpr) in enumerate(parameters.items()):
        value, hints = launch.get("values", {}).get(name), []
        if name in launch["buffers"]:
            dtype = launch["buffers"][name].partition("[")[0]
            for long, short in (("bfloat", "bf"), ("float", "fp"), ("uint", "u"), ("int", "i")):
                dtype = dtype.replace(long, short)
            signature[name] = f"*{dtype}"
            if name not in launch.get("unaligned", ()):
                hints.append(["tt.divisibility", _ALIGNMENT])
            if launch["target"].startswith("hip") and not launch.get("huge_buffers"):
                hints.append(["tt.pointer_range", 32])
        elif is_constexpr or (type(value) is int and value == 1):
            signature[name], constexprs[name] = "constexpr", value
        elif type(value) is int:
            signature[name] = "i32" if -(2**31) <= value < 2**31 else "i64"
            if value % _ALIGNMENT == 0:
                hints.append(["tt.divisibility", _ALIGNMENT])
        else:
            signature[name] = "u1" if isinstance(value, bool) else "fp32"
        if hints:
            attrs[place,] = hints
    return {"signature": signature, "constexprs": constexprs, "attrs": attrs}


def gpu_target(target: str) -> tuple[str, int | str, int]:
    """Return the arguments of `GPUTarget`."""
    backend, _, arch = target.partition(":")
    return backend, int(arch) if backend == "cuda" else arch, warp_size(target)


def options_of(launch: Mapping[str, Any]) -> dict[str, Any]:
    """Return Triton's options. Its default for fusing floats differs between releases, so that is always given."""
    stages = {"num_stages": launch["num_stages"]} if launch.get("num_stages") else {}
    return {
        "num_warps": launch.get("num_warps", 4),
        **stages,
        "enable_fp_fusion": True,
        **launch.get("options", {}),
    }


def compile_kernel(kernel: Any, launch: Mapping[str, Any]) -> Any:
    """Compile down to the binary, without reading or filling Triton's cache."""
    import triton
    from triton.backends.compiler import GPUTarget

    parameters = {parameter.name: parameter.is_constexpr for parameter in kernel.params}
    source = triton.compiler.ASTSource(kernel, **specialisation(parameters, launch))
    with tempfile.TemporaryDirectory(prefix="aifuzz-triton-") as folder, triton.knobs.cache.scope():
        triton.knobs.cache.dir = folder
        return triton.compile(source, GPUTarget(*gpu_target(launch["target"])), options_of(launch))

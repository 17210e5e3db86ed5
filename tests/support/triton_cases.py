"""Makes cases of Triton kernels from a few lines."""

import textwrap

import numpy as np

from pytest_aifuzz.core.format import load_format


def text_of(body, outputs="y", values=None, before="", **launch):
    """The file of a kernel. Each keyword that is an array is a buffer, and the others go into its launch."""
    buffers = {name: launch.pop(name) for name in list(launch) if isinstance(launch[name], np.ndarray)}
    fields = {
        "grid": [1],
        "buffers": {name: f"{x.dtype.name}[{len(x)}]" for name, x in buffers.items()},
        "outputs": outputs.split(),
        "values": values or {},
        **launch,
    }
    lines = textwrap.indent(textwrap.dedent(body).strip(), "    ")
    kernel = f"@triton.jit\ndef kernel({', '.join([*buffers, *(values or ())])}):\n{lines}"
    return f"import triton\nimport triton.language as tl\n{textwrap.dedent(before)}\n{kernel}\n\nLAUNCH = {fields!r}\n"


def case_of(body, **keywords):
    format = load_format("triton")
    buffers = {name: x for name, x in keywords.items() if isinstance(x, np.ndarray)}
    return format.bind(format.from_text(text_of(body, **keywords)), buffers, "a test")


def counting(length, dtype="float32"):
    return np.arange(length).astype(dtype)


def zeros(length, dtype="float32"):
    return np.zeros(length, dtype)

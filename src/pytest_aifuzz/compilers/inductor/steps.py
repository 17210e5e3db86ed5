"""The steps of `torch.compile` that can be blamed, and the public ways to leave one out."""

from __future__ import annotations

from collections.abc import Collection
from typing import Any

#: The layers in running order, each with the backend that stops just before it.
LAYERS = {"AOTAutograd": "eager", "Decompositions": "aot_eager", "Inductor": "aot_eager_decomp_partition"}
#: The steps after lowering in running order, each with the options that switch it off.
SWITCHES: dict[str, dict[str, Any]] = {
    "Fusion": {"max_fusion_size": 1},
    "BufferReuse": {"inplace_buffers": False, "allow_buffer_reuse": False},
    "Vectorisation": {"cpp.simdlen": 1},
}
#: An operator's name follows these.
DECOMPOSITION, LOWERING = "decomposition.", "lowering."


def arguments_without(disabled: Collection[str]) -> dict[str, Any]:
    """Return the arguments of `compile_and_run` that leave out these layers and switches."""
    backend = next((before for name, before in LAYERS.items() if name in disabled), "inductor")
    options = {key: value for name in SWITCHES if name in disabled for key, value in SWITCHES[name].items()}
    return {"backend": backend, "options": options} if options else {"backend": backend}

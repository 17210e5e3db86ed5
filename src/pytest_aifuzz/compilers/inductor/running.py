"""Calls `torch.compile` as its users do. This is copied into reproducers; see `Route` for what it may use."""

from __future__ import annotations

from typing import Any

from ...core.case import Array
from ...remote.reuse import Overwritten
from ..route import phase


def compile_and_run(
    model: Any, inputs: dict[str, Array], backend: str = "inductor", options: Any = None
) -> list[Array]:
    """Compile a module as one graph, without caches, and return its outputs. Of a caller, only the callee is compiled."""
    import copy

    import torch
    import torch._inductor.config

    torch.compiler.reset()
    tensors = list(map(torch.tensor, inputs.values()))
    for tensor, axes in zip(tensors, getattr(model, "free_axes", ()), strict=False):
        torch._dynamo.maybe_mark_dynamic(tensor, axes)
    arguments: Any = {"backend": backend, "fullgraph": True, "dynamic": getattr(model, "dynamic", False)}
    settings = {
        "compile_threads": 1,
        "fx_graph_cache": False,
        **getattr(model, "inductor_options", {}),
        **(options or {}),
    }
    phase("compile")
    if hasattr(model, "callee"):
        model = copy.deepcopy(model)
        model.callee = torch.compile(model.callee, **arguments)
    else:
        model = torch.compile(model, **arguments)
    # Dynamo must know of freezing too, and it does not see the options of `torch.compile`.
    with torch.no_grad(), torch._inductor.config.patch(settings):
        results = model(*tensors)
    for (name, before), x in zip(inputs.items(), tensors, strict=True):
        if x.numpy().tobytes() != before.tobytes():
            raise Overwritten(
                f"an input is overwritten, which eager leaves alone\n{name} was {before.ravel()}\nand is now {x.numpy().ravel()}"
            )
    return [y.numpy(force=True) for y in (results if isinstance(results, tuple) else [results])]

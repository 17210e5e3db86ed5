"""Inductor's part of the short script in `issue.md`."""

from __future__ import annotations

from ...core.backend import Backend
from ..short_scripts import programs
from ..short_scripts.recipe import Recipe, Request
from . import _LAYERS


def recipe(backend: Backend, request: Request) -> Recipe:
    """Return the lines that call `torch.compile`, which compiles only when its result is called."""
    script = programs.with_library_model(request.case)
    layer = next((_LAYERS[name] for name in _LAYERS if name in request.pipeline.disabled), "inductor")
    script.importing = [programs.TENSORS]
    if programs.has_free_axes(request.case):
        script.importing += [
            "for tensor, axes in zip(tensors, model.free_axes):",
            "    torch._dynamo.maybe_mark_dynamic(tensor, axes)",
        ]
    script.importing += [
        "with torch.no_grad():",
        f"    results = torch.compile(model, backend={layer!r}, fullgraph=True, dynamic=False)(*tensors)",
    ]
    script.running = ["outputs = [y.numpy() for y in (results if isinstance(results, tuple) else [results])]"]
    return script

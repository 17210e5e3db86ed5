"""The compilers' parts of the short script in `issue.md`, which calls nothing but a compiler's public interface.

Each built-in compiler that has one writes it in its own module `short_script`.
"""

from __future__ import annotations

from importlib import import_module

from ...core.backend import Backend
from ...core.format import format_of
from .recipe import Recipe, Request

#: By compiler, its package.
_PACKAGES = {
    **{name: name for name in ("onnxruntime", "openvino", "tvm", "inductor", "triton")},
    **dict.fromkeys(("onnxoptimizer", "onnxsim", "onnxslim", "onnxscript"), "optimisers"),
}


def recipe_for(backend: Backend, request: Request) -> Recipe | None:
    """Return the lines that take a case through a pipeline, or None if a few plain ones cannot do that."""
    package = _PACKAGES.get(backend.name)
    if package is None or request.pipeline.equivalent or not format_of(request.case).script(request.case):
        return None
    module = import_module(f"..{package}.short_script", __package__)
    recipe: Recipe | None = module.recipe(backend, request)
    return recipe

"""Seeds cut from real models: a few connected layers, with small extents and new weights."""

from __future__ import annotations

from functools import cache
from pathlib import Path

import onnx

from .....core import notices
from .....core.errors import InvalidProgram, UsageError
from .....programs.onnx.generation.builder import Builder
from .....programs.onnx.operators.node_builder import Invalid
from .....programs.onnx.user_models import storage
from .. import mutants
from .copier import SliceCopier
from .outline import Outline, outline_of

BUNDLED = Path(onnx.__file__).parent / "backend/test/data/light"
MAX_BYTES = storage.MAX_MODEL_BYTES


class Models:
    """The models that seeds are cut from. Each is read when it is first drawn."""

    def __init__(self, folder: Path | None) -> None:
        self._files = storage.find_models(folder) if folder else sorted(BUNDLED.glob("*.onnx"))

    def slice(self, context: Builder, nodes: int) -> tuple[Builder, str] | None:
        """Return a builder that holds about this many connected layers of some model, and the model's name."""
        if not self._files or (outline := _outline(context.rng.choice(self._files))) is None:
            return None
        if outline.has_shape_arithmetic:
            # Exporters write one layer of a transformer as many nodes.
            nodes *= context.one_of(1, 2, 3)
        chosen = [context.rng.randrange(len(outline.layers))]
        for _ in range(nodes - 1):
            if near := [n for index in chosen for n in outline.neighbours[index] if n not in chosen]:
                chosen.append(context.rng.choice(near))
        b = SliceCopier(context, outline).copy([outline.layers[index] for index in sorted(chosen)])
        try:
            if b.graph.nodes and mutants.documented(b.graph):
                mutants.check(b.graph)
                return b, outline.name
        except Invalid:
            pass
        return None


@cache
def _outline(path: Path) -> Outline | None:
    """Return a model's outline, or warn and return None if nothing can be cut from it."""
    try:
        outline = outline_of(storage.read_unchecked(path, MAX_BYTES), path.name)
    except (UsageError, InvalidProgram, ValueError, TypeError, KeyError, RuntimeError) as error:
        notices.warn(f"no seeds are sliced from {path}: {error}")
        return None
    if not outline.layers:
        notices.warn(f"no seeds are sliced from {path}: it has no known operator with known shapes")
        return None
    return outline

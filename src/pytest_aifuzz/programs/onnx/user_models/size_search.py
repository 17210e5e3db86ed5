"""Finds sizes and values of inputs that a user's model accepts, by seeing how far the reference gets with them."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import onnx

from ....core.case import Array, Case
from ....core.errors import TooLarge, Unevaluable
from ..graph.graph import Graph
from . import drawing, symbols

#: The sizes of a first axis, which is usually the batch. Each comes with larger sizes of the other axes.
_BATCHES = (1, 2, 3)
_FIRST_SIZE = 5
#: Small sizes, and those that image and audio models are commonly made for.
_COMMON_SIZES = (3, 4, 8, 16, 28, 32, 64, 96, 128, 224, 256, 299, 384, 512, 640, 1024, 4096, 16000)
#: No size is tried that makes the inputs larger than this, unless the user has chosen it.
_MAX_ELEMENTS = 2**21
#: If the tensors of a run take more than this, judging it takes so long that no larger one follows.
_LARGE_RUN_BYTES = 2**28
_MAX_TRIES = 1500


@dataclass(frozen=True)
class Trial:
    """How the reference fared on inputs of these sizes and of this style."""

    sizes: dict[str, int]
    style: int
    inputs: dict[str, Array]
    #: The tensors that it computed, with the inputs and constants.
    values: dict[str, Any]
    #: The bytes of those that it computed.
    work: int
    #: Why it stopped, or "" if it reached the end.
    problem: str
    too_large: bool
    #: All outputs have one right value.
    defined: bool
    #: The extents of the operands of the node at which it stopped.
    hints: tuple[int, ...]

    @property
    def score(self) -> tuple[int, bool, bool]:
        return len(self.values), not self.problem, self.defined


class SizeSearch:
    """Tries sizes for the symbols that are not `fixed`, and styles of values, until the model runs."""

    def __init__(self, model: onnx.ModelProto, fixed: Mapping[str, int]) -> None:
        self._model = model
        self._inputs = drawing.free_inputs(model)
        self._axes = symbols.of(self._inputs)
        self._fixed = {name: size for name, size in fixed.items() if name in self._axes}
        self._free = [name for name in self._axes if name not in fixed]
        self._graph: Graph | None = None
        self._tried: set[tuple[object, ...]] = set()

    def first(self) -> Trial:
        """Return the smallest inputs that are accepted, or else the try that got furthest."""
        return self._improved(self._run(self._start(_BATCHES[0], None), drawing.STYLES[0]), None)

    def trials(self) -> list[Trial]:
        """Return the `first`, and if that is accepted, up to two with larger sizes."""
        best = self.first()
        found = [best]
        if best.problem or not self._free:
            return found
        for batch in _BATCHES[1:]:
            if found[-1].work > _LARGE_RUN_BYTES:
                break
            sizes = self._start(batch, found[-1].sizes)
            if not self._is_affordable(sizes):
                sizes = found[-1].sizes | {name: batch for name in self._free if not self._axes[name]}
            if self._is_affordable(sizes):
                trial = self._improved(self._run(sizes, best.style), found[-1])
                if not trial.problem and all(trial.sizes != earlier.sizes for earlier in found):
                    found.append(trial)
        return found

    def _start(self, batch: int, smaller: Mapping[str, int] | None) -> dict[str, int]:
        """Return the sizes to try first. Different symbols get different sizes, so that mixing two up shows."""
        sizes, offsets = {}, itertools.count()
        for name, axis in self._axes.items():
            if axis or self._is_only_axis(name):
                sizes[name] = 2 * smaller[name] + 7 if smaller else _FIRST_SIZE + next(offsets)
            else:
                sizes[name] = batch
        return sizes | self._fixed

    def _is_only_axis(self, name: str) -> bool:
        """Say whether the symbol is the length of a vector, and of nothing that has a batch."""
        return all(
            len(info.type.tensor_type.shape.dim) == 1 for info in self._inputs if name in symbols.of([info])
        )

    def _improved(self, best: Trial, accepted: Trial | None) -> Trial:
        """Change one thing at a time, as long as that gets the reference further."""
        while not (best.defined or best.too_large):
            changes = itertools.takewhile(
                lambda _: len(self._tried) < _MAX_TRIES, self._changes(best, accepted)
            )
            trials = (self._run(*change) for change in changes if _key(*change) not in self._tried)
            score = best.score
            if (better := next((trial for trial in trials if trial.score > score), None)) is None:
                break
            best = better
        return accepted if accepted and best.problem else best

    def _changes(self, trial: Trial, accepted: Trial | None) -> Iterator[tuple[dict[str, int], int]]:
        """Yield other sizes if the reference has stopped, and then other values unless some have been accepted."""
        if trial.problem:
            for sizes in self._other_sizes(trial, accepted):
                if self._is_affordable(sizes):
                    yield sizes, trial.style
        if accepted is None:
            for style in drawing.STYLES:
                yield trial.sizes, style

    def _other_sizes(self, trial: Trial, accepted: Trial | None) -> Iterator[dict[str, int]]:
        """Yield sizes to try after a failure, the likeliest first."""
        inner = [name for name in self._free if self._axes[name]]
        spatial = [name for name in inner if self._axes[name] > 1]
        groups = [*([name] for name in self._free), spatial, inner, self._free]
        if accepted:
            for group in groups:
                yield trial.sizes | {name: accepted.sizes[name] for name in group}
        # An extent may have to equal another, such as the channels of the weights that it meets.
        matched = [trial.sizes | {name: n} for n in sorted(set(trial.hints) - {0, 1}) for name in self._free]
        yield from sorted(matched, key=self._elements)
        # A stride halves an extent before it meets a table of fixed length.
        sizes = {*trial.hints, *(2 * n for n in trial.hints), *_COMMON_SIZES} - {0, 1, 2}
        changed = [trial.sizes | dict.fromkeys(group, size) for size in sorted(sizes) for group in groups]
        yield from sorted(changed, key=self._elements)
        # One node may refuse both the channels and the size of an image.
        both = [other | dict.fromkeys(spatial, size) for other in matched for size in _COMMON_SIZES]
        yield from sorted(both, key=self._elements)
        # These come last, since they broadcast to anything and so are accepted where they make no sense.
        yield from (trial.sizes | dict.fromkeys(group, size) for size in (2, 1) for group in groups)

    def _elements(self, sizes: Mapping[str, int]) -> int:
        return sum(math.prod(symbols.shape(info, sizes)) for info in self._inputs)

    def _is_affordable(self, sizes: Mapping[str, int]) -> bool:
        least = self._elements(dict.fromkeys(self._free, _BATCHES[-1]) | self._fixed)
        return self._elements(sizes) <= max(_MAX_ELEMENTS, least)

    def _run(self, sizes: dict[str, int], style: int) -> Trial:
        """Run the reference on inputs of these sizes and this style, as far as it gets."""
        self._tried.add(_key(sizes, style))
        inputs = drawing.inputs(self._model, sizes, style)
        graph, too_large, defined = Graph(()), False, False
        try:
            # Reading the weights is the costly part, so it is done once.
            self._graph = self._graph or Graph.of(Case(self._model, inputs))
            graph = replace(self._graph, inputs=inputs)
            undefined = graph.undefined()
            problem, defined = undefined.trap, not any(undefined.outputs)
        except Unevaluable as error:
            problem, too_large = str(error), isinstance(error, TooLarge)
        values = graph.values
        stuck = next((node.reads for node in graph.nodes if values.keys().isdisjoint(node.outputs)), ())
        hints = tuple(
            n for name in stuck if isinstance(values.get(name), np.ndarray) for n in values[name].shape
        )
        work = sum(getattr(x, "nbytes", 0) for name, x in values.items() if name not in graph.constants)
        return Trial(sizes, style, inputs, values, work, problem, too_large, defined, hints)


def _key(sizes: Mapping[str, int], style: int) -> tuple[object, ...]:
    return *sizes.items(), style

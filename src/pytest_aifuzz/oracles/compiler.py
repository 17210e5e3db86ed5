"""The `compiler` fixture: the crash and differential oracles around a backend."""

from __future__ import annotations

import msgspec

from ..core.backend import Backend, Pipeline
from ..core.case import Array, Case, format_of, pristine
from ..core.errors import HarnessError, Unsupported
from ..core.messages import failure_of, headline
from ..core.outcome import Failed, Place
from ..core.trace import ALL_PASSES, current_trace
from .outputs import compare


class Compiler:
    """A compiler under test."""

    def __init__(self, backend: Backend) -> None:
        self._backend = backend
        #: Whether the compiler takes a node, by the node's traits.
        self._supports: dict[str, bool] = {}

    @property
    def name(self) -> str:
        return self._backend.name

    def __repr__(self) -> str:
        return f"<Compiler {self.name}>"

    def run(self, case: Case) -> list[Array]:
        """Compile with full optimisation, run, and return the outputs.

        Raises `Unsupported` if the compiler declines the program, and an `AssertionError` if it crashes.
        """
        pipelines = self._backend.pipelines(case)
        try:
            return self._execute(case, pipelines[-1])
        except Unsupported:
            if len(pipelines) == 1:
                raise
        self._baseline(case)
        return self._execute(case, pipelines[-1], accepted=True)

    def check(self, case: Case) -> None:
        """Compare each of the compiler's pipelines, the unoptimised one first, with the reference.

        Nodes that the compiler does not support are cut out, so that the rest is still judged.
        """
        case = pristine(case)
        first = self._backend.pipelines(case)[0]
        try:
            outputs = self._execute(case, first)
        except Unsupported:
            supported = self._trim(case, first)
            if supported is None:
                raise
            case, outputs = supported, self._execute(supported, first)
        compare(case, outputs, Place(self.name, first, "run"))
        for pipeline in self._backend.pipelines(case)[1:]:
            compare(case, self._execute(case, pipeline, accepted=True), Place(self.name, pipeline, "run"))

    def _baseline(self, case: Case) -> list[Array]:
        return self._execute(case, self._backend.pipelines(case)[0])

    def _execute(self, case: Case, pipeline: Pipeline, accepted: bool = False) -> list[Array]:
        """Once a program is `accepted` unoptimised, declining it means that a pass broke it."""
        trace = current_trace()
        with trace.at(Place(self.name, pipeline, "import")):
            try:
                disabled = trace.disabled
                if disabled == ALL_PASSES:
                    disabled = tuple(self._backend.passes(pipeline))
                    trace.observations.passes[pipeline.name] = disabled
                return self._backend.run(case, msgspec.structs.replace(pipeline, disabled=disabled), trace)
            except (HarnessError, Unsupported):
                raise
            except Exception as error:
                message = f"{type(error).__name__}: {error}"
                summary = self._backend.summarise(str(error))
                if not accepted and self._backend.is_unsupported(trace.place.phase, message):
                    raise Unsupported(headline(error, summary)) from error
                raise Failed(failure_of(error, case, trace.place, self._backend)) from error

    def _trim(self, case: Case, pipeline: Pipeline) -> Case | None:
        """Try each kind of node alone, once, and keep the kinds that the compiler takes."""
        format = format_of(case)
        cut = format.cut(case)
        if cut.parts < 2:
            return None
        traits = format.traits(case)
        for index, trait in enumerate(traits):
            if trait not in self._supports and (alone := cut.build({index})):
                self._supports[trait] = self._takes(alone, pipeline)
        kept = {index for index, trait in enumerate(traits) if self._supports.get(trait, True)}
        return cut.build(kept) if len(kept) < len(traits) else None

    def _takes(self, case: Case, pipeline: Pipeline) -> bool:
        try:
            self._execute(case, pipeline)
        except Unsupported:
            return False
        except Failed:
            pass  # The whole case will show it.
        return True

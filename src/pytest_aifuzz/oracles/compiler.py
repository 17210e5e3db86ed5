"""The object that a test gets from the `compiler` fixture."""

from __future__ import annotations

from collections import defaultdict
from functools import partial

from ..core.backend import Backend
from ..core.case import Array, Case, original_of
from ..core.context import RunContext, current_context
from ..core.format.fallback import falling_back_on
from ..core.pipeline import Build
from . import results
from .differential import DifferentialCheck
from .outputs import tolerance_of
from .pipeline_runner import PipelineRunner, stand_in_for_reference
from .support import Support


class Compiler:
    """A compiler under test."""

    def __init__(self, backend: Backend, *, trim: bool = True) -> None:
        self._backend = backend
        self._trim = trim
        #: For the change and for the base, what it has been seen to decline.
        self._supports: dict[Build, Support] = defaultdict(Support)

    @property
    def name(self) -> str:
        return self._backend.name

    def __repr__(self) -> str:
        return f"<Compiler {self.name}>"

    def run(self, case: Case) -> list[Array]:
        """Compile with full optimisation, run, and return the outputs.

        Raises `Unsupported` if the compiler declines the program or cannot run any here, and an
        `AssertionError` if it crashes.
        """
        runner = self._runner(current_context())
        case = runner.admitted(case)
        outputs = runner.run_optimised(case)
        results.note(case, outputs)
        return outputs

    def check(self, case: Case, *, rtol: float | None = None, atol: float | None = None) -> None:
        """Compare each of the compiler's pipelines, the unoptimised one first, with the reference.

        Nodes that the compiler does not support are cut out, so that the rest is still judged. `rtol` and
        `atol` are as for `check_outputs`.
        """
        context = current_context()
        runner, options = self._runner(context), context.run_options
        case = runner.admitted(original_of(case))
        support = self._supports[options.build] if self._trim and not options.must_accept else None
        with falling_back_on(partial(stand_in_for_reference, runner.backend)):
            DifferentialCheck(runner, tolerance_of(rtol, atol, options), support).check(case)

    def _runner(self, context: RunContext) -> PipelineRunner:
        """Return a runner of the build that the engine has asked for."""
        return PipelineRunner(self._backend._build(context.run_options.build), context)
